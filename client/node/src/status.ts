// What the machine is used for, and what is wrong with it.
import type { Job__Output } from "./generated/gpuyard/v1/Job";
import { toDate } from "./wire";

/** A pool's server, or one node of its cluster, as it last answered. */
export interface ServerInfo {
  readonly task: number;
  readonly address: string;
  /** "serving", "stopping" or "unreachable". */
  readonly state: string;
  readonly stateCause: string;
  readonly version: string;
  /** The ids of its jobs, tensors and leases start with this. */
  readonly nodeId: string;
  readonly user: string;
  readonly role: string;
  readonly jobs: number;
  readonly queuedSeconds: number;
}

/** A job that is waiting or running, or ended lately. */
export interface JobInfo {
  readonly id: string;
  readonly owner: string;
  /** "waiting", "running", "done", "failed" or "cancelled". */
  readonly state: string;
  /** What it waits for, or why it failed. */
  readonly stateCause: string;
  readonly priority: number;
  /** From 1, while it waits. */
  readonly queuePosition: number;
  readonly devices: readonly string[];
  readonly nodes: number;
  /** How much of the predicted work is done, from 0 to 1. */
  readonly fraction: number;
  readonly createTime: Date;
  readonly waitSeconds: number;
  readonly runSeconds: number;
  readonly predictedSeconds: number;
  /** Why its heavy work fell to the CPU. Empty if none did. */
  readonly fallbackCause: string;
  readonly detached: boolean;
  /** How often a detached job has been started. */
  readonly attempts: number;
  /** When the server forgets a detached job that has ended. */
  readonly expireTime: Date | null;
}

/** @internal */
export function readJob(job: Job__Output, prefix: string): JobInfo {
  return {
    ...job,
    devices: job.devices.map((name) => prefix + name),
    createTime: toDate(job.createTime),
    expireTime: job.expireTime && toDate(job.expireTime),
  };
}

/** A cause of idle GPUs, or of ill health. */
export interface Finding {
  /** Stable, such as "gpus_hidden". */
  readonly code: string;
  /** "error" (the machine is unfit for GPU work), "warning" or "note". */
  readonly severity: string;
  /** Empty if it concerns no one device. */
  readonly device: string;
  readonly message: string;
  readonly fix: string;
}
