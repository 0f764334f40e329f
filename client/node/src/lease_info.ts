// Leases as the server describes them.
import type { Lease__Output } from "./generated/gpuyard/v1/Lease";
import { toDate, toMilliseconds } from "./wire";

/** What a lease asks for. */
export interface GpuWish {
  readonly count: number;
  readonly minMemoryBytes: number;
  readonly model: string;
  readonly devices: readonly string[];
  /** Its share of each GPU, or 0 for whole ones. */
  readonly memoryBytes: number;
}

export interface LeasedGpu {
  /** Such as "/device:GPU:1", or "/task:0/device:GPU:1" in a cluster. */
  readonly name: string;
  readonly uuid: string;
  readonly model: string;
}

/** Something that a lease's holder should know. */
export interface LeaseNotice {
  /** "intruder", "idle_gpu", "ending", "lost" or "unreleased". Expect more in later releases. */
  readonly kind: string;
  readonly message: string;
}

/** A lease, a place in the queue for one, or a booking, at one moment. */
export interface LeaseInfo {
  readonly id: string;
  /** "waiting", "held", "ending" (processes are still on its GPUs), "ended" or "booked". */
  readonly state: string;
  /** What it waits for, or why it ends. */
  readonly stateCause: string;
  readonly owner: string;
  readonly purpose: string;
  readonly wish: GpuWish;
  /** In granted order. Empty while it waits. */
  readonly gpus: readonly LeasedGpu[];
  /** From 1, while it waits. */
  readonly queuePosition: number;
  /** 0 if no process holds it. */
  readonly holderPid: number;
  readonly createTime: Date;
  readonly grantTime: Date | null;
  /** Null if it lasts as long as its holder. */
  readonly expireTime: Date | null;
  readonly notices: readonly LeaseNotice[];
  /** While it waits, if that is known. */
  readonly expectedStartTime: Date | null;
  /** The time limit or duration that it asked for. */
  readonly timeLimitMs: number | null;
  /** When a booking begins. */
  readonly startTime: Date | null;
  /** Whose booking it is, if not its owner's alone. */
  readonly group: string;
  /** 0 while one of its GPUs is in use. This and the next two are null if they are unknown. */
  readonly idleSeconds: number | null;
  readonly peakMemoryBytes: number | null;
  readonly meanUtilizationPercent: number | null;
}

/** The key is left out, so that the result can be logged. @internal */
export function readLease(message: Lease__Output, prefix: string): LeaseInfo {
  return {
    id: message.id,
    state: message.state,
    stateCause: message.stateCause,
    owner: message.owner,
    purpose: message.purpose,
    wish: message.wish!,
    gpus: message.gpus.map((gpu) => ({ ...gpu, name: prefix + gpu.name })),
    queuePosition: message.queuePosition,
    holderPid: message.holderPid,
    createTime: toDate(message.createTime),
    grantTime: message.grantTime && toDate(message.grantTime),
    expireTime: message.expireTime && toDate(message.expireTime),
    notices: message.notices,
    expectedStartTime: message.expectedStartTime && toDate(message.expectedStartTime),
    timeLimitMs: message.timeLimit && toMilliseconds(message.timeLimit),
    startTime: message.startTime && toDate(message.startTime),
    group: message.group,
    idleSeconds: message.idleDuration && toMilliseconds(message.idleDuration) / 1000,
    peakMemoryBytes: message.peakMemoryBytes ?? null,
    meanUtilizationPercent: message.meanUtilizationPercent ?? null,
  };
}
