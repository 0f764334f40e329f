// What jobs and plans give back.
import type { Scalar } from "./dtype";
import type { ResidentTensor } from "./resident";
import type { Tensor, TensorType } from "./tensor";

/** Where one node ran, and why. */
export interface Placement {
  readonly node: string;
  readonly op: string;
  /** Such as "/device:GPU:1". Empty if `rule` is "unused" or "folded". */
  readonly device: string;
  /** A sentence for people. */
  readonly reason: string;
  /** The same for programs, such as "pinned" or "earliest_finish". */
  readonly rule: string;
  /** True if the device is an emulated GPU. */
  readonly emulated: boolean;
  /** If the node had no kernel of its own, the node whose kernel did its work. Otherwise empty. */
  readonly partOf: string;
  /** If the node was split, the device of each part. `device` is the first. */
  readonly splitOver: readonly string[];
  /** For a Model node, "whole" or "split". Otherwise empty. */
  readonly modelRun: string;
}

/** A tensor's move between two memories, each a GPU's name or "host". */
export interface Copy {
  /** The node that made the tensor. */
  readonly node: string;
  readonly source: string;
  readonly destination: string;
  readonly sizeBytes: number;
}

/** What a job reserves in one memory, which is a GPU's name or "host". */
export interface MemoryUse {
  readonly device: string;
  readonly peakBytes: number;
}

/** One device's part in a job. */
export interface DeviceSummary {
  readonly device: string;
  readonly emulated: boolean;
  /** The nodes that run there, whole or in part. */
  readonly nodes: number;
  /** The time of its kernels. A plan has measured none. */
  readonly predictedSeconds: number;
  readonly measuredSeconds: number | null;
  /** Copied to and from its memory, in one iteration. */
  readonly bytesIn: number;
  readonly bytesOut: number;
}

/** The scheduler's account of a job. */
export interface Report {
  /** One entry for each node, unless the report is `summarized`. */
  readonly placement: Placement[];
  /** Things the user should see, such as heavy work that fell to the CPU. */
  readonly warnings: string[];
  readonly copies: Copy[];
  readonly memory: MemoryUse[];
  /** An estimate, counting the work queued ahead of the job. */
  readonly predictedSeconds: number;
  /** A sentence for each liberty that `precision: "fast"` took. */
  readonly shortcuts: string[];
  readonly devices: DeviceSummary[];
  /** True if `placement` and `copies` were left out for the graph's size. See `detail`. */
  readonly summarized: boolean;
}

export interface Plan<Name extends string = string> extends Report {
  readonly outputs: Record<Name, TensorType>;
  /** If asked for: the graph in Graphviz's language, coloured by device. */
  readonly dot: string | undefined;
}

export interface Result<Name extends string = string, Kept extends string = never> extends Report {
  readonly jobId: string;
  /** The node of the cluster that ran it. */
  readonly task: number;
  /** Those named in `keep` are resident tensors. */
  readonly outputs: Record<Exclude<Name, Kept>, Tensor> & Record<Kept, ResidentTensor>;
  /** From arrival until the job's memory was reserved. */
  readonly waitSeconds: number;
  /** From then until its last stage ended, including any upload. */
  readonly runSeconds: number;
  /** How many times the graph ran. */
  readonly iterations: number;
  /** If asked for: a timeline in JSON. Perfetto opens a file that holds it. */
  readonly trace: string | undefined;
}

/** How far a job has come. Uploading may overlap waiting and running. */
export interface Progress {
  /** "waiting", "uploading", "running" or "downloading". */
  readonly state: string;
  /** What a waiting job waits for. */
  readonly detail: string;
  /** How much of that state's work is done, from 0 to 1. */
  readonly fraction: number;
  /** While a job that repeats is running, how many iterations have ended. Otherwise 0. */
  readonly iterations: number;
  /** The last of those iterations' outputs of rank 0, by name. */
  readonly scalars: Record<string, Scalar>;
  /** The place of a waiting job or lease, from 1. Otherwise 0. */
  readonly queuePosition: number;
  /** When a waiting lease should start, if that is known. */
  readonly expectedStartTime?: Date;
}
