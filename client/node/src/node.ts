import type { Attributes } from "./attributes";
import type { CallSite } from "./call_site";
import type { DType } from "./dtype";
import type { NodeShape } from "./shape";
import type { Tensor } from "./tensor";

/** @internal */
export interface NodeDetails {
  readonly attributes?: Attributes;
  /** A constant's elements. */
  readonly value?: Tensor;
  readonly colocateWith: readonly Node[];
  readonly site: CallSite;
}

/** An op applied to other nodes. Nodes never change, and may be used in any number of graphs. */
export class Node {
  /** Such as "MatMul". */
  readonly op: string;
  /** As given. A node without one is named in each graph, after its output's key or its op. */
  readonly name: string | undefined;
  readonly inputs: readonly Node[];
  readonly dtype: DType;
  readonly shape: NodeShape;
  /** The hint of the `device` scope that the node was made in. */
  readonly device: string | undefined;
  readonly #details: NodeDetails;

  /** @internal */
  constructor(facts: Omit<Node, "details">, details: NodeDetails) {
    this.op = facts.op;
    this.name = facts.name;
    this.inputs = facts.inputs;
    this.dtype = facts.dtype;
    this.shape = facts.shape;
    this.device = facts.device;
    this.#details = details;
  }

  /** @internal */
  get details(): NodeDetails {
    return this.#details;
  }
}
