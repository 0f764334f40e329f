// Asking who has used the GPUs, and adding up the nodes of a cluster.
import { expect } from "./arguments";
import type { CallOptions } from "./call_limits";
import type { ListUsageRequest } from "./generated/gpuyard/v1/ListUsageRequest";
import type { Usage__Output } from "./generated/gpuyard/v1/Usage";
import { readTimeSpan, type TimeSpan } from "./time_text";
import { toDuration } from "./wire";

/** Usage is stored by the hour, so each time is rounded down to one. */
export interface UsageOptions extends CallOptions {
  /** Count only this far back. */
  periodMs?: TimeSpan;
  /** Or count from this time. */
  start?: Date;
  /** Count up to this time. The default is now. */
  end?: Date;
}

/** One user's GPU time. */
export interface Usage {
  readonly user: string;
  /** What graph jobs' kernels took. */
  readonly jobGpuHours: number;
  /** The length of leases. A share counts as its part of the GPU's memory. */
  readonly leasedGpuHours: number;
  /** How long their programs were on a GPU with no lease. */
  readonly unleasedGpuHours: number;
  /** The leased hours with load. Null if the load was never known. */
  readonly usedGpuHours: number | null;
  /** The leased hours without load. Null if the load was never known. */
  readonly idleGpuHours: number | null;
  /** The other leased hours. */
  readonly unmeasuredGpuHours: number;
  /** Null if the GPUs' power was never known. */
  readonly energyKwh: number | null;
  /** The hours that `energyKwh` leaves out. */
  readonly unmeteredGpuHours: number;
}

function toTimestamp(time: Date | undefined, name: string) {
  if (time === undefined) return undefined;
  expect(time instanceof Date && !Number.isNaN(+time), name, "a Date", time);
  return { seconds: Math.floor(+time / 1000) };
}

/** @internal */
export function usageRequest({ periodMs, start, end }: UsageOptions): ListUsageRequest {
  return {
    period: periodMs === undefined ? undefined : toDuration(readTimeSpan(periodMs, "periodMs")),
    startTime: toTimestamp(start, "start"),
    endTime: toTimestamp(end, "end"),
  };
}

function sum(user: string, parts: Usage__Output[]): Usage {
  const total = (field: Exclude<keyof Usage, "user">) =>
    parts.reduce((sum, part) => sum + (part[field] ?? 0), 0);
  const loadKnown =
    total("usedGpuHours") + total("idleGpuHours") > 0 || total("leasedGpuHours") === 0;
  const powerKnown = parts.some((part) => part.energyKwh !== undefined);
  return {
    user,
    jobGpuHours: total("jobGpuHours"),
    leasedGpuHours: total("leasedGpuHours"),
    unleasedGpuHours: total("unleasedGpuHours"),
    usedGpuHours: loadKnown ? total("usedGpuHours") : null,
    idleGpuHours: loadKnown ? total("idleGpuHours") : null,
    unmeasuredGpuHours: total("unmeasuredGpuHours"),
    energyKwh: powerKnown ? total("energyKwh") : null,
    unmeteredGpuHours: total("unmeteredGpuHours"),
  };
}

/** One for each user, with the heaviest first. @internal */
export function addUp(entries: Usage__Output[]): Usage[] {
  const byUser = new Map<string, Usage__Output[]>();
  for (const entry of entries) byUser.set(entry.user, [...(byUser.get(entry.user) ?? []), entry]);
  const hours = (it: Usage) => it.jobGpuHours + it.leasedGpuHours + it.unleasedGpuHours;
  return [...byUser].map(([user, parts]) => sum(user, parts)).sort((a, b) => hours(b) - hours(a));
}
