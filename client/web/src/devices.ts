// What several pages work out about a device.
import type { Device, DeviceHistory, Lease, Series } from "./types";

/** CPUs and emulated GPUs have no sensors, so their readings are absent and not unknown. */
export const hasSensors = (device: Device) => device.type === "GPU" && !device.emulated;

export function memoryUsed(device: Device): number | null {
  const outside = hasSensors(device) ? device.memory_outside_bytes : 0;
  return outside === null ? null : outside + device.memory_live_bytes + device.memory_cached_bytes;
}

export function memoryParts(device: Device): [string, number][] {
  return [
    ["live", device.memory_live_bytes],
    ["cached", device.memory_cached_bytes],
    ["outside", device.memory_outside_bytes ?? 0],
  ];
}

export function loadHistory(device: Device, history: DeviceHistory): Series {
  return hasSensors(device) ? history.utilization_percent : history.busy_percent;
}

/** The number of its node, or undefined if there is no cluster. */
export const taskOf = (device: Device) => /^\/task:(\d+)/.exec(device.name)?.[1];

export const isOn = (lease: Lease, device: Device) =>
  lease.gpus.some((it) => it.name === device.name);

export interface Standing {
  /** The device's own, or "booked" if it is idle but kept for somebody. */
  state: string;
  users: string[];
  /** What they use it for, or else why it is in that state. */
  note: string;
  /** When it will be free, if that is known. */
  until?: string;
}

export function standingOf(device: Device, leases: Lease[], now: number): Standing {
  const { state, holders, state_cause: cause } = device;
  const here = leases.filter((it) => isOn(it, device));
  const unique = (texts: string[]) => [...new Set(texts)].filter(Boolean);
  if (holders.length > 0) {
    const ends = here.filter((it) => it.state !== "booked").map((it) => it.expire_time);
    const purposes = unique(holders.map((it) => it.purpose)).join(", ");
    return {
      state,
      users: unique(holders.map((it) => it.user)),
      note: state === "leased" ? purposes : cause,
      until: ends.includes(null) ? undefined : (ends.sort().at(-1) ?? undefined),
    };
  }
  if (state === "occupied") {
    const strays = (device.processes ?? []).filter((it) => it.kind === "unleased");
    const programs = unique(strays.map((it) => it.command)).join(", ") || "a program";
    return {
      state,
      users: unique(strays.map((it) => it.user)),
      note: `${programs}, with no lease`,
    };
  }
  const booking = here.find((it) => it.state === "booked" && Date.parse(it.start_time!) <= now);
  if (booking && (state === "idle" || state === "busy")) {
    const { group, owner, purpose, expire_time } = booking;
    return { state: "booked", users: [group || owner], note: purpose, until: expire_time! };
  }
  return { state, users: [], note: cause };
}
