// Asking for a lease, and waiting in the queue for it (docs/leases.md).
import { randomUUID } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { expect, isList } from "./arguments";
import { CALL_OPTIONS, type CallLimits, type CallOptions } from "./call_limits";
import type { Attempt, Connection } from "./connection";
import { type Device, hintText } from "./devices";
import { makeError } from "./errors";
import type { AcquireLeaseRequest } from "./generated/gpuyard/v1/AcquireLeaseRequest";
import type { GpuWish } from "./generated/gpuyard/v1/GpuWish";
import type { Lease__Output } from "./generated/gpuyard/v1/Lease";
import type { ProcessIdentity } from "./generated/gpuyard/v1/ProcessIdentity";
import { fetchNumbers } from "./gpu_numbers";
import type { LeaseNotice } from "./lease_info";
import type { Progress } from "./results";
import { followStream } from "./server_stream";
import { badResponse } from "./tensor_bytes";
import { readTimeSpan, type TimeSpan } from "./time_text";
import { leaseService, toDate, toDuration } from "./wire";

/** `signal` and `timeoutMs` apply to the wait alone. */
export interface LeaseOptions extends CallOptions {
  /** How many GPUs. The default is one, or as many as `devices` names. */
  count?: number;
  /** Only these GPUs, as hints. */
  devices?: readonly (string | Device)[];
  /** Only GPUs with this much memory in all: bytes, or a size such as "16GiB". */
  minMemory?: number | string;
  /** Only GPUs whose model contains this text. */
  model?: string;
  /** Share each GPU with others, and use this much of it. */
  memory?: number | string;
  /** The longest to wait in the queue. The default is for ever, and 0 is not at all. */
  waitMs?: TimeSpan;
  /** Hold the GPUs for this long, whatever becomes of this process. */
  durationMs?: TimeSpan;
  /** Or hold them for no longer than this, which lets the lease use a gap before a larger one. */
  timeLimitMs?: TimeSpan;
  /** What others see in listings. Without one, they see only this program's name. */
  purpose?: string;
  /** Have `env()` name the GPUs by number, for launchers that cannot read UUIDs. */
  numbers?: boolean;
  /**
   * Whether to refuse a server on another machine. By default a lease with no duration refuses it,
   * and one with a duration gets the notice "elsewhere".
   */
  sameMachine?: boolean;
  /** Called when its place in the queue changes. If it throws, the wait ends with that error. */
  onProgress?: (progress: Progress) => void;
  /** Gets each new notice. By default its message goes to the pool's `onWarning`. */
  onNotice?: (notice: LeaseNotice) => void;
}

export const LEASE_OPTIONS = {
  ...CALL_OPTIONS,
  count: "count",
  devices: "checkedLater",
  minMemory: "size",
  model: "text",
  memory: "size",
  waitMs: "time",
  durationMs: "time",
  timeLimitMs: "time",
  purpose: "text",
  numbers: "flag",
  sameMachine: "flag",
  onProgress: "callback",
  onNotice: "callback",
} as const;

export interface BookingOptions
  extends CallOptions, Pick<LeaseOptions, "count" | "devices" | "minMemory" | "model" | "purpose"> {
  /** Its members may use the GPUs too. */
  group?: string;
}

export const BOOKING_OPTIONS = {
  count: "count",
  devices: "checkedLater",
  minMemory: "size",
  model: "text",
  purpose: "text",
  group: "text",
} as const;

const FAREWELL_MS = 2000;
// How long after the end of its wait a request gives up on a server that says nothing. With
// no wait at all, the server takes some time to clear the GPUs that are free.
const VERDICT_MS = 2000;
const CLEARING_MS = 8000;
// The server refuses a wait of over a century.
const ENDLESS_MS = 1e12;
const SIZE = /^(\d+\.?\d*|\.\d+) *(?:([KMGT])(I?B?)|B?)$/;

/** Reads sizes as the server's flags do. */
function sizeBytes(size: number | string | undefined, name: string): number | undefined {
  if (size === undefined) return undefined;
  const [, digits, prefix, suffix] = SIZE.exec(String(size).toUpperCase()) ?? [];
  const unit = (suffix === "B" ? 1000 : 1024) ** (prefix ? "KMGT".indexOf(prefix) + 1 : 0);
  const bytes = Math.floor(Number(digits) * unit);
  expect(bytes > 0 && Number.isSafeInteger(bytes), name, 'bytes, or a size such as "4GiB"', size);
  expect(
    bytes >= 2 ** 20 || /[a-z]$/i.test(String(size)),
    name,
    'given with a unit, as in "4GiB"',
    size,
  );
  return bytes;
}

/** @internal */
export function encodeWish({
  count,
  devices = [],
  minMemory,
  model,
  memory,
}: LeaseOptions): GpuWish {
  expect(count === undefined || (count > 0 && count < 2 ** 31), "count", "1 or more", count);
  expect(isList(devices), "devices", "a list of device hints", devices);
  return {
    count,
    devices: devices.map(hintText),
    minMemoryBytes: sizeBytes(minMemory, "minMemory"),
    model,
    memoryBytes: sizeBytes(memory, "memory"),
  };
}

/** Undefined if there is no such process, or no /proc that shows it. @internal */
export function processIdentity(pid: number): ProcessIdentity | undefined {
  try {
    // /proc may be another PID namespace's.
    const status = readFileSync(`/proc/${pid === process.pid ? "self" : pid}/stat`, "latin1");
    // The name, which comes before the 3rd field, may itself hold spaces and brackets.
    const fields = status.slice(status.lastIndexOf(") ") + 2).split(" ");
    return {
      bootId: readFileSync("/proc/sys/kernel/random/boot_id", "latin1").trim(),
      pidNamespace: statSync("/proc/self/ns/pid").ino,
      pid,
      startTime: Number(fields[22 - 3]),
    };
  } catch {
    return undefined;
  }
}

/** Releases a lease if that is quickly done. Otherwise it ends with its holder. @internal */
export async function giveBack(connection: Connection, id: string, key: string): Promise<void> {
  const limits = connection.limits({ timeoutMs: connection.cleanupMs(FAREWELL_MS) });
  await connection.call(leaseService.ReleaseLease, { id, key }, limits, 0).catch(() => {});
}

/** The cause of a refusal or a notice, for a server that is not on this machine. */
function elsewhere({ title }: Connection): string {
  return `${title} is on another machine, or in another network namespace, so its GPUs may not be here`;
}

/** @internal */
export type Grant = Lease__Output & { numbers: number[] | null };

/** Gives the lease once it is held and confirmed. On failure it leaves nothing behind. @internal */
export async function acquire(
  connection: Connection,
  options: LeaseOptions,
  limits: CallLimits,
): Promise<Grant> {
  const { durationMs, timeLimitMs, onProgress } = options;
  const waitMs = readTimeSpan(options.waitMs ?? Infinity, "waitMs");
  const giveUp = performance.now() + waitMs;
  limits.limit(waitMs, waitMs > 0 ? VERDICT_MS : CLEARING_MS);
  // A wait that has run out must end as a timeout, and not as a refusal to wait.
  const waitLeft = () => Math.max(giveUp - performance.now(), Math.min(waitMs, 1));
  // All tries share the id, and so get one lease.
  const request = {
    requestId: randomUUID(),
    wish: encodeWish(options),
    duration:
      durationMs === undefined ? undefined : toDuration(readTimeSpan(durationMs, "durationMs")),
    timeLimit:
      timeLimitMs === undefined ? undefined : toDuration(readTimeSpan(timeLimitMs, "timeLimitMs")),
    purpose: options.purpose,
    commandLine: [process.argv0, ...process.argv.slice(1)],
  };
  const requestFor = ({ isLocal }: Attempt): AcquireLeaseRequest => ({
    ...request,
    wait: waitMs < ENDLESS_MS ? toDuration(waitLeft()) : undefined,
    // A pid means nothing to a server elsewhere, which asks for heartbeats instead.
    holder: isLocal && durationMs === undefined ? processIdentity(process.pid) : undefined,
  });

  const { sameMachine } = options;
  const isElsewhere = sameMachine !== false && !(await connection.isHere(limits));
  if (isElsewhere && (sameMachine ?? durationMs === undefined)) {
    const message = `${elsewhere(connection)}; run this on the server's machine, or pass sameMachine: false`;
    const fields = { address: connection.address };
    throw makeError("FAILED_PRECONDITION", "SERVER_NOT_LOCAL", message, { fields });
  }

  const numbering = () => fetchNumbers(connection, limits, sameMachine !== false && !isElsewhere);
  // A refusal should not cost a turn in the queue.
  if (options.numbers) await numbering();

  let lease: Lease__Output | null = null;
  try {
    const answers = followStream(connection, leaseService.AcquireLease, requestFor, limits);
    for await ({ lease } of answers) {
      if (lease?.state !== "waiting") continue;
      const { state, stateCause: detail, queuePosition } = lease;
      limits.waitingFor = `a lease (${detail})`;
      const progress = { state, detail, fraction: 0, iterations: 0, scalars: {}, queuePosition };
      const start = lease.expectedStartTime;
      onProgress?.(start === null ? progress : { ...progress, expectedStartTime: toDate(start) });
    }
    if (lease === null) throw badResponse("the stream ended without a lease");
    const { id, key } = lease;
    const confirmed = await connection.call(leaseService.RenewLease, { id, key }, limits);
    if (isElsewhere)
      confirmed.lease!.notices.push({ kind: "elsewhere", message: elsewhere(connection) });
    // The server may have restarted with other GPUs during the wait.
    const byUuid = options.numbers ? await numbering() : null;
    const numbers = byUuid && lease.gpus.map(({ uuid }) => byUuid.get(uuid)!);
    return { ...confirmed.lease!, key, numbers };
  } catch (error) {
    // The grant may have crossed the cancellation.
    if (lease !== null) await giveBack(connection, lease.id, lease.key);
    throw error;
  }
}
