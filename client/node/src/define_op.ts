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
import { checkRank, type NodeShape } from "./shape";
import { copyTensor, isUntyped, type Tensor, tensor, type TensorLike } from "./tensor";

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
    /** The dtype of plain numbers, if not that of the other operands. */
    readonly untypedAs?: DType,
  ) {}
}

export type Slot = Operand | Apart | typeof SKIPPED;

/** One use of an op. */
interface OpCall {
  operands?: readonly Slot[];
  /** The dtypes that the operands may share. The default is all. */
  takes?: DTypes;
  options: NodeOptions;
  attributes?: Attributes;
  value?: Tensor;
  model?: ModelSource;
  /** The operands' dtype, unless given. */
  dtype?: DType;
  /** A skipped operand has a shape of null. */
  shape: (operands: NodeShape[]) => NodeShape;
  laterOutputs?: (first: OutputType, operands: NodeShape[]) => OutputType[];
}

/** Checks an op's options, of which `name` is always one. */
export function nodeOptions<Options extends NodeOptions>(
  options: Options | undefined,
  kinds?: OptionKinds,
): Partial<Options> {
  // `nodes.map(neg)` and `nodes.reduce(add)` pass an index here.
  if (options === undefined || typeof options === "number") return {};
  checkOptions(options, { name: "text", ...kinds });
  return options;
}

export function operandList(operands: readonly Operand[]): readonly Operand[] {
  expect(isList(operands), "the operands", "in one list", operands);
  return operands;
}

/** ONNX's switches are integers. */
export function flag(value: boolean | undefined): number | undefined {
  return value === undefined ? undefined : Number(value);
}

export const firstShape = ([shape = null]: NodeShape[]) => shape;

/** The value is copied, since a graph may be sent long after it is built, and more than once. */
export function constantCall(value: Tensor, options: NodeOptions = {}): OpCall {
  return { options, value: copyTensor(value), dtype: value.dtype, shape: () => value.shape };
}

export function checkTakes(role: string, dtype: DType, takes: DTypes | undefined): void {
  if (takes === undefined || takes.includes(dtype)) return;
  throw invalid("DTYPE_MISMATCH", `${role} must be one of ${takes.join(", ")}, not ${dtype}`);
}

function toNode(operand: Operand, site: CallSite, untypedAs?: DType): Node {
  if (operand instanceof Node) return operand;
  if (operand instanceof ResidentTensor) {
    throw invalid(
      "INVALID_GRAPH",
      "a resident tensor is not a node; feed it to an input() when the job runs",
    );
  }
  const value = tensor(operand, undefined, isUntyped(operand) ? untypedAs : undefined);
  return makeNode("Constant", constantCall(value), site);
}

/** The inputs, and the dtype that those which are not apart share. */
function readOperands(
  { operands = [], takes }: OpCall,
  site: CallSite,
): [inputs: (Node | null)[], shared: DType | undefined] {
  const shares = (slot: Slot): slot is Operand => slot !== SKIPPED && !(slot instanceof Apart);
  const inputs = Array.from(operands, (slot) =>
    shares(slot) && !isUntyped(slot) ? toNode(slot, site) : null,
  );
  // If all are plain values, the first decides.
  const first = operands.findIndex(shares);
  const decider =
    inputs.find((input) => input !== null) ??
    (first < 0 ? undefined : (inputs[first] = toNode(operands[first] as Operand, site)));
  const shared = decider?.dtype;
  if (shared !== undefined) checkTakes("its dtype", shared, takes);
  operands.forEach((slot, index) => {
    if (slot instanceof Apart) {
      const input = (inputs[index] = toNode(slot.operand, site, slot.untypedAs ?? shared));
      checkTakes(slot.role, input.dtype, slot.takes);
    } else if (shares(slot)) {
      const { dtype } = (inputs[index] ??= toNode(slot, site, shared));
      if (dtype === shared) return;
      throw invalid(
        "DTYPE_MISMATCH",
        `the operands are ${shared} and ${dtype}, and nothing is converted silently`,
      );
    }
  });
  return [inputs, shared];
}

function makeNode(op: string, call: OpCall, site: CallSite): Node {
  const { device, colocateWith } = currentScope();
  const [inputs, shared] = readOperands(call, site);
  const dtype = call.dtype ?? shared;
  if (dtype === undefined) throw invalid("INVALID_GRAPH", "it needs at least one operand");
  const shapes = inputs.map((input) => input?.shape ?? null);
  const first = { dtype, shape: call.shape(shapes) };
  checkRank(first.shape?.length ?? 0);
  while (inputs.at(-1) === null) inputs.pop();

  const outputs: Node[] = [];
  const { attributes, value, model } = call;
  const details = { attributes, value, model, colocateWith, site, outputs };
  for (const { dtype, shape } of [first, ...(call.laterOutputs?.(first, shapes) ?? [])]) {
    const outputIndex = outputs.length;
    outputs.push(
      new Node({ op, name: call.options.name, inputs, outputIndex, dtype, shape, device }, details),
    );
  }
  return outputs[0]!;
}

/** Like `defineOp`, for a function that gives something other than the first output. */
export function defineOpGiving<Args extends unknown[], Given>(
  op: string,
  give: (first: Node) => Given,
  describe: (...args: Args) => OpCall,
): (...args: Args) => Given {
  return function opFunction(...args) {
    const site = new CallSite(opFunction);
    let name: string | undefined;
    try {
      const call = describe(...args);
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
