// Turns the nodes that some outputs need into the message that the server takes.
import { expect, isRecord } from "./arguments";
import { encodeAttributes } from "./attributes";
import type { CallSite } from "./call_site";
import type { DType } from "./dtype";
import { invalid, GpuyardError, reword } from "./errors";
import type { Graph as GraphMessage } from "./generated/gpuyard/v1/Graph";
import type { Node as NodeMessage } from "./generated/gpuyard/v1/Node";
import { Node } from "./node";
import type { ModelSource } from "./onnx_file";
import type { NumericTensor } from "./tensor";
import { inlineTensor, isSmall } from "./tensor_bytes";

const LARGE_CONSTANT_BYTES = 256 * 1024;
// A graph is one message, so past this total even middling constants travel as tensors.
const INLINE_BUDGET_BYTES = 64 * 1024 * 1024;

/** @internal A constant that travels beside the graph, as if it were an input. */
export interface LargeConstant {
  readonly name: string;
  readonly value: NumericTensor;
  /** Its own hint, or else that of a node that uses it. */
  readonly device: string | undefined;
}

/** @internal */
export interface GraphParts {
  readonly message: GraphMessage;
  /** From the user's name for each output to the server's, in the message's order. */
  readonly outputs: ReadonlyMap<string, string>;
  readonly inputDTypes: ReadonlyMap<string, DType>;
  readonly constants: readonly LargeConstant[];
  /** Whether this client chose the name for a node that the user left without one. */
  readonly isMadeUp?: (name: string) => boolean;
  /** By id. */
  readonly models?: ReadonlyMap<string, ModelSource>;
  readonly sites: ReadonlyMap<string, CallSite>;
}

/** A whole graph, from `loadGraph`. It goes wherever an object of output nodes does. */
export class Graph {
  /** The names of its outputs. */
  readonly outputs: readonly string[];
  readonly #parts: GraphParts;

  /** @internal */
  constructor(parts: GraphParts) {
    this.outputs = [...parts.outputs.keys()];
    this.#parts = parts;
  }

  /** @internal */
  get parts(): GraphParts {
    return this.#parts;
  }

  /** @internal A model's parts depend on which of its defaults a job's inputs replace. */
  partsFor?(inputs: object): GraphParts;
}

/** What to compute: nodes under the names that their results will have, or a loaded graph. */
export type Outputs<Name extends string = string> = Readonly<Record<Name, Node>> | Graph;

/** In a graph, an op is its first output. */
const producers = (nodes: readonly (Node | null)[]) =>
  nodes
    .filter((node) => node !== null)
    .map((node) => (node.outputIndex === 0 ? node : node.output(0)));

/** Each node comes after those that it follows. There is no recursion, since graphs can be deep. */
function reachable(roots: readonly Node[], follows: (node: Node) => readonly Node[]): Node[] {
  const order: Node[] = [];
  const seen = new Set<Node>();
  const path: { node?: Node; rest: Iterator<Node, undefined> }[] = [{ rest: roots.values() }];
  for (let top = path.at(-1); top !== undefined; top = path.at(-1)) {
    const next = top.rest.next().value;
    if (next === undefined) {
      path.pop();
      if (top.node) order.push(top.node);
    } else if (!seen.has(next)) {
      seen.add(next);
      path.push({ node: next, rest: follows(next).values() });
    }
  }
  return order;
}

/** The same code always gives the same names, so the server's caches know a rebuilt graph. */
class Names {
  readonly #names = new Map<Node, string>();
  readonly #owners = new Map<string, Node>();
  readonly #counts = new Map<string, number>();
  /** "a" for each name of the user's such as "a:1", which would hide that output of a node "a". */
  readonly #hidden = new Set<string>();

  constructor(nodes: readonly Node[], outputs: readonly [string, Node][]) {
    for (const { name = "" } of nodes) {
      const stem = /^(.*):\d+$/s.exec(name)?.[1];
      if (stem !== undefined) this.#hidden.add(stem);
    }
    const suits = (node: Node, name: string) =>
      node.details.outputs.length === 1 || !this.#hidden.has(name);
    for (const node of nodes)
      if (node.name !== undefined && suits(node, node.name)) this.#give(node, node.name);
    for (const [key, node] of outputs) {
      const usable = /^[\w./-]{1,200}$/.test(key) && !this.#owners.has(key) && suits(node, key);
      if (usable && node.outputIndex === 0 && !this.#names.has(node)) this.#give(node, key);
    }
    for (const node of nodes) if (!this.#names.has(node)) this.#give(node, this.fresh(node.op));
  }

  isMadeUp(name: string): boolean {
    const owner = this.#owners.get(name);
    return owner !== undefined && owner.name !== name;
  }

  of(node: Node): string {
    return this.#names.get(node)!;
  }

  reference(node: Node): string {
    return node.outputIndex === 0
      ? this.of(node)
      : `${this.of(node.output(0))}:${node.outputIndex}`;
  }

  fresh(op: string): string {
    let count = this.#counts.get(op) ?? 0;
    let name: string;
    do name = `${op}_${++count}`;
    while (this.#owners.has(name) || this.#hidden.has(name));
    this.#counts.set(op, count);
    return name;
  }

  #give(node: Node, name: string): void {
    const other = this.#owners.get(name);
    if (other !== undefined) {
      const [first, location] = [other, node].map((each) => each.details.site.locate());
      const error = invalid("INVALID_GRAPH", `two nodes are named "${name}"`, { node: name });
      throw reword(error, (message) => `${message}: one made at ${first}, and one at ${location}`, {
        location,
      });
    }
    this.#owners.set(name, node);
    this.#names.set(node, name);
  }
}

function pinOf(node: Node): string | undefined {
  return node.device ?? node.details.colocateWith.find((other) => other.device)?.device;
}

/** Takes the constants that are too large for the graph's message. */
function pickLargeConstants(nodes: readonly Node[]): Set<Node> {
  let inlineBytes = 0;
  const isLarge = ({ details: { value } }: Node) => {
    if (value === undefined) return false;
    const bytes = value.data.byteLength;
    if (inlineBytes < INLINE_BUDGET_BYTES ? bytes >= LARGE_CONSTANT_BYTES : !isSmall(value))
      return true;
    inlineBytes += bytes;
    return false;
  };
  return new Set(nodes.filter(isLarge));
}

/** Those that only `colocateWith` mentions are never run, so their values stay here. */
function neededConstants(
  roots: readonly Node[],
  large: ReadonlySet<Node>,
  names: Names,
): LargeConstant[] {
  if (large.size === 0) return [];
  const devices = new Map<Node, string | undefined>();
  for (const node of reachable(roots, (each) => producers(each.inputs))) {
    for (const used of producers([node, ...node.inputs])) {
      if (large.has(used)) devices.set(used, devices.get(used) ?? pinOf(node));
    }
  }
  return [...devices].map(([node, device]) => ({
    name: names.of(node),
    value: node.details.value!,
    device,
  }));
}

function encodeNode(node: Node, names: Names, isLarge: boolean): NodeMessage {
  const { value, colocateWith } = node.details;
  const attributes = isLarge ? { dtype: node.dtype, shape: node.shape } : node.details.attributes;
  return {
    name: names.of(node),
    op: node.op,
    inputs: node.inputs.map((input) => (input === null ? "" : names.reference(input))),
    device: node.device,
    colocateWith: producers(colocateWith).map((other) => names.of(other)),
    attributes: attributes && encodeAttributes(attributes),
    value: value && !isLarge ? inlineTensor("", value) : undefined,
  };
}

/** @internal */
export function compile(outputs: Outputs, inputs: object = {}): GraphParts {
  if (outputs instanceof Graph) return outputs.partsFor?.(inputs) ?? outputs.parts;
  const isNamed =
    isRecord(outputs) && !(outputs instanceof Node) && Object.keys(outputs).length > 0;
  expect(isNamed, "the outputs", "nodes by name, such as { out: node }", outputs);
  const entries = Object.entries(outputs);
  for (const [key, node] of entries)
    expect(node instanceof Node, `output "${key}"`, "a node", node);

  const roots = producers(entries.map(([, node]) => node));
  const nodes = reachable(roots, (node) =>
    producers([...node.inputs, ...node.details.colocateWith]),
  );
  const names = new Names(nodes, entries);
  const large = pickLargeConstants(nodes);
  const messages = nodes.map((node) => encodeNode(node, names, large.has(node)));

  const references = new Map<string, string>();
  const returned = new Set<Node>();
  for (const [key, node] of entries) {
    let name = names.reference(node);
    // A node under two keys gets a twin, so that one can be kept and the other returned.
    if (returned.has(node)) {
      const inputs = [name];
      name = names.fresh("Identity");
      messages.push({ name, op: "Identity", inputs, colocateWith: [names.of(node.output(0))] });
    }
    returned.add(node);
    references.set(key, name);
  }

  return {
    message: { nodes: messages, outputs: [...references.values()] },
    outputs: references,
    inputDTypes: new Map(
      nodes
        .filter((node) => node.op === "Input")
        .map((node) => [names.of(node), node.dtype as DType]),
    ),
    constants: neededConstants(roots, large, names),
    isMadeUp: (name) => names.isMadeUp(name),
    models: new Map(nodes.flatMap(({ details: { model } }) => (model ? [[model.id, model]] : []))),
    sites: new Map(nodes.map((node) => [names.of(node), node.details.site])),
  };
}

/** @internal Adds the line of the user's code that made the node which an error names. */
export function pointAtNode(error: unknown, graph: GraphParts): unknown {
  const node =
    error instanceof GpuyardError && error.location === undefined ? error.fields.node : undefined;
  const location = node === undefined ? undefined : graph.sites.get(node)?.locate();
  if (location === undefined) return error;
  return reword(error, (message) => `${message}\n  node "${node}" was made at ${location}`, {
    location,
  });
}
