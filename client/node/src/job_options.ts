// What callers may say about a job.
import { CALL_OPTIONS, type CallOptions } from "./call_limits";
import type { ResidentTensor } from "./resident";
import type { Progress } from "./results";
import type { TensorType } from "./tensor";
import type { TimeSpan } from "./time_text";
import type { TensorLike } from "./values";

/** A value for each input node, by name. Scalars and lists take the node's dtype. */
export type Inputs = Readonly<Record<string, TensorLike | ResidentTensor>>;

/** `{ dtype, shape }` will do for an input whose value decides no shape. */
export type PlanInputs = Readonly<Record<string, TensorLike | ResidentTensor | TensorType>>;

export interface PlacementOptions {
  /** The device hint for nodes that have none. */
  device?: string;
  /** Moves a node whose pin cannot be met, with a warning, instead of failing. */
  softPlacement?: boolean;
}

export interface ComputeOptions extends PlacementOptions {
  /** "fast" allows TF32 and reordered chains of products. The result's `shortcuts` say if it did. */
  precision?: "strict" | "fast";
  /** Runs each node by itself, which is slower and helps to find a fault. */
  unfused?: boolean;
  /** From -10 to 10. Higher goes first, but a job that is kept waiting rises. */
  priority?: number;
  /** Reports and draws each node and copy, however large the graph is. */
  detail?: boolean;
}

/** Runs a graph many times on the server. The outputs are those of the last iteration. */
export interface IterationOptions {
  /** The most times to run it. */
  repeat?: number;
  /** From an output to the input that takes its value in the next iteration. */
  carry?: Readonly<Record<string, string>>;
  /** An output of one element. The first iteration that makes it true, or not zero, is the last. */
  until?: string;
}

export interface TransferOptions extends CallOptions {
  /** Called as a long job or transfer advances. If it throws, the job stops with that error. */
  onProgress?: (progress: Progress) => void;
}

/** With a name and a lifetime (both or neither), a resident tensor outlives its client. */
export interface KeepOptions {
  name?: string;
  lifetimeMs?: TimeSpan;
}

export interface JobOptions<Kept extends string = never>
  extends ComputeOptions, IterationOptions, TransferOptions {
  /** Outputs that stay on the server, as resident tensors. */
  keep?: readonly Kept[] | Readonly<Record<Kept, KeepOptions>>;
  /** Gives the result a `trace`. */
  trace?: boolean;
}

export interface RunOptions<Kept extends string = never> extends JobOptions<Kept> {
  inputs?: Inputs;
}

export interface SubmitOptions extends Omit<RunOptions, "keep"> {
  /** A repeat of the request gives the first job. Another request with this id is refused. */
  requestId?: string;
}

export interface PlanningOptions extends ComputeOptions, CallOptions {
  /** Gives the plan a `dot`. */
  dot?: boolean;
}

export interface PlanOptions extends PlanningOptions {
  inputs?: PlanInputs;
}

export interface PutOptions extends PlacementOptions, TransferOptions, KeepOptions {}

export const PLACEMENT_OPTIONS = { device: "text", softPlacement: "flag" } as const;
export const COMPUTE_OPTIONS = {
  ...PLACEMENT_OPTIONS,
  precision: "text",
  unfused: "flag",
  priority: "priority",
  detail: "flag",
} as const;
export const PLANNING_OPTIONS = { ...COMPUTE_OPTIONS, ...CALL_OPTIONS, dot: "flag" } as const;
export const TRANSFER_OPTIONS = { ...CALL_OPTIONS, onProgress: "callback" } as const;
export const KEEP_OPTIONS = { name: "text", lifetimeMs: "time" } as const;
const RUNNING_OPTIONS = {
  ...COMPUTE_OPTIONS,
  ...TRANSFER_OPTIONS,
  repeat: "count",
  carry: "record",
  until: "text",
  trace: "flag",
} as const;
export const JOB_OPTIONS = { ...RUNNING_OPTIONS, keep: "checkedLater" } as const;
export const SUBMIT_OPTIONS = { ...RUNNING_OPTIONS, inputs: "record", requestId: "text" } as const;
