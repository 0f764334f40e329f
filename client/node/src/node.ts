import type { Attributes } from "./attributes";
import type { CallSite } from "./call_site";
import type { OutputDType } from "./dtype";
import { invalid } from "./errors";
import type { ModelSource } from "./onnx_file";
import type { NodeShape } from "./shape";
import type { NumericTensor } from "./tensor";

export interface OutputType {
  readonly dtype: OutputDType;
  readonly shape: NodeShape;
}

/** @internal */
export interface NodeDetails {
  readonly attributes?: Attributes;
  /** A constant's elements. */
  readonly value?: NumericTensor;
  readonly model?: ModelSource;
  readonly colocateWith: readonly Node[];
  readonly site: CallSite;
  /** The op's outputs, from the first. */
  readonly outputs: readonly Node[];
}

/** An op applied to other nodes. Nodes never change, and may be used in any number of graphs. */
export class Node {
  /** Such as "MatMul". */
  readonly op: string;
  /** As given. A node without one is named in each graph, after its output's key or its op. */
  readonly name: string | undefined;
  /** Null stands for an optional input that is skipped. */
  readonly inputs: readonly (Node | null)[];
  /** Which of the op's outputs this is, from 0. */
  readonly outputIndex: number;
  readonly dtype: OutputDType;
  readonly shape: NodeShape;
  /** The hint of the `device` scope that the node was made in. */
  readonly device: string | undefined;
  readonly #details: NodeDetails;

  /** @internal */
  constructor(
    facts: Pick<Node, "op" | "name" | "inputs" | "outputIndex" | "dtype" | "shape" | "device">,
    details: NodeDetails,
  ) {
    this.op = facts.op;
    this.name = facts.name;
    this.inputs = facts.inputs;
    this.outputIndex = facts.outputIndex;
    this.dtype = facts.dtype;
    this.shape = facts.shape;
    this.device = facts.device;
    this.#details = details;
  }

  /** Another output of the same op, such as the indices of a `maxPool`. */
  output(index: number): Node {
    const { outputs } = this.#details;
    const found = Number.isInteger(index) ? outputs[index] : undefined;
    if (found !== undefined) return found;
    throw invalid(
      "INVALID_GRAPH",
      `this ${this.op} has no output ${index}; its last is ${outputs.length - 1}`,
    );
  }

  /** JavaScript has no operator overloading, so `x * 2` would quietly be NaN. @internal */
  [Symbol.toPrimitive](hint: string): string {
    if (hint === "string") return `[Node ${this.name ?? this.op}]`;
    throw invalid("INVALID_GRAPH", "operators do not work on nodes; write mul(x, 2) for x * 2");
  }

  /** @internal */
  get details(): NodeDetails {
    return this.#details;
  }
}
