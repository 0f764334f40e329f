// What every op function does: wrap its operands, check them, and note its scope and its caller.
import { checkOptions, expect, isList, type OptionKinds } from "./arguments";
import type { Attributes } from "./attributes";
import { CallSite } from "./call_site";
import type { DType, DTypes } from "./dtype";
import { invalid, reword } from "./errors";
import { Node, type OutputType } from "./node";
import type { ModelSource } from "./onnx_file";
import { ResidentTensor } from "./resident";
import { currentScope } from "./scopes";
import { checkRank } from "./shape";
import type { NumericTensor } from "./tensor";
import { isAdaptable, isPlain, snapshot, type TensorLike } from "./values";

/** Anything but a node becomes a constant. Plain numbers take the other operands' dtype. */
export type Operand = Node | TensorLike;

export interface NodeOptions {
  /** The node's name in placement logs and errors. It must be unique in a graph. */
  name?: string;
}

/** In place of an optional operand that is not given. */
export const SKIPPED = Symbol("skipped");

/** An operand whose dtype need not be that of the others. */
export class Apart {
  constructor(
    readonly role: string,
    readonly operand: Operand,
    readonly takes: DTypes,
    /** The dtype of plain numbers, given that of the other operands. */
    readonly untypedAs?: DType | ((shared: DType | undefined) => DType | undefined),
  ) {}
}

export type Slot = Operand | Apart | typeof SKIPPED;

/** One use of an op. */
export interface OpCall {
  operands?: readonly Slot[];
  /** The dtypes that the operands may share. The default is all. */
  takes?: DTypes;
  /** The dtype of plain operands, if none has a dtype of its own. */
  untypedAs?: DType;
  /** For an op of one operand: the dtype to cast it to, given its own. */
  castTo?: (own: DType) => DType;
  options: NodeOptions;
  attributes?: Attributes;
  value?: NumericTensor;
  model?: ModelSource;
  /** A skipped operand is null. `shared` is the dtype of those that are not apart. */
  outputs: (inputs: readonly (Node | null)[], shared: DType | undefined) => readonly OutputType[];
}

/** Checks an op's options, of which `name` is always one. */
export function nodeOptions<Options extends NodeOptions>(
  options: Options | undefined,
  kinds?: OptionKinds,
): Partial<Options> {
  if (options === undefined) return {};
  checkOptions(options, { name: "text", ...kinds });
  return options;
}

export function operandList(operands: readonly Operand[]): readonly Operand[] {
  expect(isList(operands), "the operands", "in one list", operands);
  return operands;
}

/** `value` must be a snapshot, since a graph may be sent long after it is built. */
export function constantCall(value: NumericTensor, options: NodeOptions = {}): OpCall {
  return { options, value, outputs: () => [{ dtype: value.dtype, shape: [...value.shape] }] };
}

export function checkTakes(role: string, dtype: DType, takes: DTypes | undefined): void {
  if (takes === undefined || takes.includes(dtype)) return;
  throw invalid("DTYPE_MISMATCH", `${role} must be one of ${takes.join(", ")}, not ${dtype}`);
}

/** The dtype of a node that an op takes. */
export function dtypeOf({ dtype }: Node): DType {
  if (dtype !== "string") return dtype;
  throw invalid("DTYPE_MISMATCH", "no op takes strings; they can only be an output of the job");
}

function toNode(operand: Operand, site: CallSite, usedAs?: DType): Node {
  if (operand instanceof Node) return operand;
  if (operand instanceof ResidentTensor) {
    throw invalid(
      "INVALID_GRAPH",
      "a resident tensor is not a node; feed it to an input() when the job runs",
    );
  }
  return makeNode("Constant", constantCall(snapshot(operand, { usedAs })), site);
}

function converted(node: Node, to: DType | undefined, site: CallSite): Node {
  if (to === undefined || to === node.dtype) return node;
  const outputs = () => [{ dtype: to, shape: node.shape }];
  return makeNode("Cast", { operands: [node], options: {}, attributes: { to }, outputs }, site);
}

const shares = (slot: Slot): slot is Operand => slot !== SKIPPED && !(slot instanceof Apart);

/** The operand that decides the dtype: a typed one, else a list of typed ones, else the first. */
function findDecider(operands: readonly Slot[]): number {
  let index = operands.findIndex((slot) => shares(slot) && !isAdaptable(slot));
  if (index < 0) index = operands.findIndex((slot) => shares(slot) && !isPlain(slot));
  return index < 0 ? operands.findIndex(shares) : index;
}

/** The inputs, and the dtype that those which are not apart share. */
function readOperands(
  { operands = [], takes, untypedAs, castTo }: OpCall,
  site: CallSite,
): [inputs: (Node | null)[], shared: DType | undefined] {
  const inputs = Array<Node | null>(operands.length).fill(null);
  const decider = findDecider(operands);
  let shared: DType | undefined;
  if (decider >= 0) {
    const given = toNode(operands[decider] as Operand, site, untypedAs);
    shared = dtypeOf((inputs[decider] = converted(given, castTo?.(dtypeOf(given)), site)));
    checkTakes("its dtype", shared, takes);
  }
  for (const [index, slot] of operands.entries()) {
    if (slot instanceof Apart) {
      const usedAs = typeof slot.untypedAs === "function" ? slot.untypedAs(shared) : slot.untypedAs;
      const input = (inputs[index] = toNode(slot.operand, site, usedAs));
      checkTakes(slot.role, dtypeOf(input), slot.takes);
    } else if (shares(slot)) {
      const dtype = dtypeOf((inputs[index] ??= toNode(slot, site, shared)));
      if (dtype === shared) continue;
      throw invalid(
        "DTYPE_MISMATCH",
        `the operands are ${shared} and ${dtype}, and nothing is converted silently`,
      );
    }
  }
  return [inputs, shared];
}

function makeNode(op: string, call: OpCall, site: CallSite): Node {
  const { device, colocateWith } = currentScope();
  const [inputs, shared] = readOperands(call, site);
  const types = call.outputs(inputs, shared);
  checkRank(types[0]!.shape?.length ?? 0);
  while (inputs.at(-1) === null) inputs.pop();

  const outputs: Node[] = [];
  const { attributes, value, model } = call;
  const details = { attributes, value, model, colocateWith, site, outputs };
  for (const { dtype, shape } of types) {
    const outputIndex = outputs.length;
    outputs.push(
      new Node({ op, name: call.options.name, inputs, outputIndex, dtype, shape, device }, details),
    );
  }
  return outputs[0]!;
}

/**
 * `nodes.map(neg)` and `nodes.reduce(add)` also pass an index and the list. Any other number in the
 * place of options, as in `leakyRelu(x, 0.2)`, means something to its writer, and is refused.
 */
function withoutCallbackArguments<Args extends unknown[]>(args: Args): Args {
  const [element, index, list] = [args.at(-3), args.at(-2), args.at(-1)];
  const isCallback =
    args.length > 2 &&
    typeof index === "number" &&
    isList(list) &&
    index in list &&
    Object.is(list[index], element);
  return isCallback ? (args.slice(0, -2) as Args) : args;
}

let methodSite: CallSite | undefined;

/** The nodes that `body` makes, and its mistakes, point at the line that called `method`. */
export function asCalledFrom<Given>(method: (...args: never) => unknown, body: () => Given): Given {
  const outer = methodSite;
  const site = (methodSite ??= new CallSite(method));
  try {
    return body();
  } catch (error) {
    throw reword(error, (message) => message, { location: site.locate() });
  } finally {
    methodSite = outer;
  }
}

/** Like `defineOp`, for a function that gives something other than the first output. */
export function defineOpGiving<Args extends unknown[], Given>(
  op: string,
  give: (first: Node) => Given,
  describe: (...args: Args) => OpCall,
): (...args: Args) => Given {
  return function opFunction(...args) {
    const site = methodSite ?? new CallSite(opFunction);
    let name: string | undefined;
    try {
      const call = describe(...withoutCallbackArguments(args));
      name = call.options.name;
      return give(makeNode(op, call, site));
    } catch (error) {
      const label = name === undefined ? op : `${op} "${name}"`;
      throw reword(error, (message) => `${label}: ${message}`, {
        fields: { node: name ?? op },
        location: site.locate(),
      });
    }
  };
}

/** Makes the function for `op`, given what its arguments mean. */
export function defineOp<Args extends unknown[]>(
  op: string,
  describe: (...args: Args) => OpCall,
): (...args: Args) => Node {
  return defineOpGiving(op, (first) => first, describe);
}
