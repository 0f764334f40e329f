// What every op function does: wrap its operands, check them, and note its scope and its caller.
import { checkOptions, type OptionKinds } from "./arguments";
import type { Attributes } from "./attributes";
import { CallSite } from "./call_site";
import type { DType } from "./dtype";
import { invalid, reword } from "./errors";
import { Node } from "./node";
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

/** One use of an op. */
interface OpCall {
  operands?: readonly Operand[];
  options: NodeOptions;
  attributes?: Attributes;
  value?: Tensor;
  /** The operands' dtype, unless given. */
  dtype?: DType;
  shape: (operands: NodeShape[]) => NodeShape;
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

/** The value is copied, since a graph may be sent long after it is built, and more than once. */
export function constantCall(value: Tensor, options: NodeOptions = {}): OpCall {
  return { options, value: copyTensor(value), dtype: value.dtype, shape: () => value.shape };
}

function toNodes(operands: readonly Operand[], site: CallSite): Node[] {
  if (operands.some((operand) => operand instanceof ResidentTensor)) {
    throw invalid(
      "INVALID_GRAPH",
      "a resident tensor is not a node; feed it to an input() when the job runs",
    );
  }
  const toNode = (operand: Operand, dtype?: DType) =>
    operand instanceof Node
      ? operand
      : makeNode("Constant", constantCall(tensor(operand, undefined, dtype)), site);
  const typed = operands.map((operand) => (isUntyped(operand) ? undefined : toNode(operand)));
  const dtype = typed.find((node) => node !== undefined)?.dtype;
  return Array.from(operands, (operand, index) => typed[index] ?? toNode(operand, dtype));
}

function sharedDType(inputs: readonly Node[]): DType {
  const dtype = inputs[0]?.dtype;
  if (dtype === undefined) throw invalid("INVALID_GRAPH", "it needs at least one operand");
  const other = inputs.find((input) => input.dtype !== dtype)?.dtype;
  if (other === undefined) return dtype;
  throw invalid(
    "DTYPE_MISMATCH",
    `the operands are ${dtype} and ${other}, and nothing is converted silently`,
  );
}

function makeNode(op: string, call: OpCall, site: CallSite): Node {
  const { device, colocateWith } = currentScope();
  const inputs = toNodes(call.operands ?? [], site);
  const dtype = call.dtype ?? sharedDType(inputs);
  const shape = call.shape(inputs.map((input) => input.shape));
  checkRank(shape?.length ?? 0);
  return new Node(
    { op, name: call.options.name, inputs, dtype, shape, device },
    { attributes: call.attributes, value: call.value, colocateWith, site },
  );
}

/** Makes the function for `op`, given what its arguments mean. */
export function defineOp<Args extends unknown[]>(
  op: string,
  describe: (...args: Args) => OpCall,
): (...args: Args) => Node {
  return function opFunction(...args) {
    const site = new CallSite(opFunction);
    let name: string | undefined;
    try {
      const call = describe(...args);
      name = call.options.name;
      return makeNode(op, call, site);
    } catch (error) {
      const label = name === undefined ? op : `${op} "${name}"`;
      throw reword(error, (message) => `${label}: ${message}`, {
        fields: { node: name ?? op },
        location: site.locate(),
      });
    }
  };
}
