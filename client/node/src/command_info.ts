// Queued commands as the server describes them.
import type { CallOptions } from "./call_limits";
import type { QueuedCommand__Output } from "./generated/gpuyard/v1/QueuedCommand";
import type { GpuWish } from "./lease_info";
import { toDate, toMilliseconds } from "./wire";

export interface CommandsOptions extends CallOptions {
  /** Only this user's. */
  owner?: string;
  /** Only those in these states. */
  states?: readonly string[];
}

/** A command from `gpuyard queue add`. The server never has its text or its log. */
export interface CommandInfo {
  readonly id: number;
  /**
   * "waiting", "running", "succeeded", "failed", "cancelled", "stopped", "interrupted" or
   * "skipped".
   */
  readonly state: string;
  /** What it waits for, or why it ended as it did. */
  readonly stateCause: string;
  readonly owner: string;
  readonly name: string;
  readonly wish: GpuWish;
  readonly priority: number;
  readonly timeLimitMs: number | null;
  /** It starts only after these commands have succeeded. */
  readonly after: readonly number[];
  readonly createTime: Date;
  readonly startTime: Date | null;
  readonly endTime: Date | null;
  readonly expectedStartTime: Date | null;
  readonly exitStatus: number | null;
  /** Such as "/device:GPU:1". */
  readonly gpus: readonly string[];
  readonly leaseId: string;
  readonly peakMemoryBytes: number | null;
  readonly meanUtilizationPercent: number | null;
  /** 0 means none, here and in `retriedAs`. */
  readonly retryOf: number;
  readonly retriedAs: number;
}

/** @internal */
export function readCommand(message: QueuedCommand__Output): CommandInfo {
  return {
    id: message.id,
    state: message.state,
    stateCause: message.stateCause,
    owner: message.owner,
    name: message.name,
    wish: message.wish!,
    priority: message.priority,
    timeLimitMs: message.timeLimit && toMilliseconds(message.timeLimit),
    after: message.after,
    createTime: toDate(message.createTime),
    startTime: message.startTime && toDate(message.startTime),
    endTime: message.endTime && toDate(message.endTime),
    expectedStartTime: message.expectedStartTime && toDate(message.expectedStartTime),
    exitStatus: message.exitStatus ?? null,
    gpus: message.gpus,
    leaseId: message.leaseId,
    peakMemoryBytes: message.peakMemoryBytes ?? null,
    meanUtilizationPercent: message.meanUtilizationPercent ?? null,
    retryOf: message.retryOf,
    retriedAs: message.retriedAs,
  };
}
