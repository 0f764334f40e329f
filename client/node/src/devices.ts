import { expect, isRecord } from "./arguments";
import type { Device__Output } from "./generated/gpuyard/v1/Device";

/** A process that has memory on a GPU. */
export interface GpuProcess {
  readonly pid: number;
  /** These two are empty if the server cannot see the process. */
  readonly user: string;
  readonly command: string;
  readonly memoryBytes: number | null;
  /** "worker" (the server's own), "leased", "unleased", "display" or "mps". */
  readonly kind: string;
}

/** A lease on a GPU. */
export interface GpuHolder {
  readonly leaseId: string;
  readonly user: string;
  readonly purpose: string;
  /** The size of its share, or 0 if it has the whole GPU. */
  readonly memoryBytes: number;
}

/** A GPU, or a set of CPU cores. A reading that is unknown is null. */
export interface Device {
  /** Such as "/device:GPU:1". Empty for a GPU that another server owns. */
  readonly name: string;
  /** "GPU" or "CPU". */
  readonly type: string;
  /** A GPU's lasting identity, which is also a device hint. */
  readonly uuid: string;
  readonly model: string;
  /** "idle", "busy", "leased", "occupied", "draining", "faulty", "owned_elsewhere", or a later one. */
  readonly state: string;
  /** Why the device is in that state, where that needs saying. */
  readonly stateCause: string;
  /** True for CPU cores that stand in for a GPU. */
  readonly emulated: boolean;
  readonly memoryTotalBytes: number;
  /** Held by the server's jobs and resident tensors. */
  readonly memoryLiveBytes: number;
  /** Held by the server for reuse. */
  readonly memoryCachedBytes: number;
  /** Jobs that have work left on this device. */
  readonly jobs: number;
  /** The predicted time of that work. */
  readonly queuedSeconds: number;
  /** The device's worker process, or 0 while it has none. */
  readonly workerPid: number;
  readonly pciId: string;
  readonly computeCapability: string;
  /** The GPUs whose memory this one can access directly. */
  readonly peers: readonly string[];
  readonly cores: number;
  readonly vectorInstructions: string;
  /** Held by other programs. */
  readonly memoryOutsideBytes: number | null;
  readonly utilizationPercent: number | null;
  readonly temperatureCelsius: number | null;
  readonly powerWatts: number | null;
  readonly powerLimitWatts: number | null;
  /** Since the driver was loaded. */
  readonly eccCorrectedErrors: number | null;
  readonly eccUncorrectedErrors: number | null;
  /** Since the server started. */
  readonly xidErrors: number | null;
  readonly lastXid: number;
  readonly processes: readonly GpuProcess[] | null;
  readonly holders: readonly GpuHolder[];
  /** The waiting leases that could use it. */
  readonly queuedLeases: number;
  /** Why there are no readings, if the driver gives none or does not answer. */
  readonly readingError: string;
  /** For a MIG instance, its card's UUID. Its sensors, clocks and ECC counts are that card's. */
  readonly migParentUuid: string;
  readonly clockMhz: number | null;
  readonly maxClockMhz: number | null;
  readonly memoryClockMhz: number | null;
  readonly maxMemoryClockMhz: number | null;
  /** What holds the clocks down now, such as "power_cap" or "temperature". */
  readonly throttleCauses: readonly string[] | null;
  /** Used since the driver was loaded. */
  readonly energyJoules: number | null;
  /** What the GPU receives and sends. */
  readonly pcieRxBytesPerSecond: number | null;
  readonly pcieTxBytesPerSecond: number | null;
  readonly pcieGeneration: number | null;
  readonly pcieLanes: number | null;
  readonly maxPcieLanes: number | null;
}

export type DeviceType = "GPU" | "CPU" | "gpu" | "cpu";

/** The GPUs, then the CPUs. `notes` says why GPUs are hidden, missing or unusable, if any are. */
export type DeviceList = Device[] & { readonly notes: readonly string[] };

const READINGS = [
  "memoryOutsideBytes",
  "utilizationPercent",
  "temperatureCelsius",
  "powerWatts",
  "powerLimitWatts",
  "eccCorrectedErrors",
  "eccUncorrectedErrors",
  "xidErrors",
  "clockMhz",
  "maxClockMhz",
  "memoryClockMhz",
  "maxMemoryClockMhz",
  "energyJoules",
  "pcieRxBytesPerSecond",
  "pcieTxBytesPerSecond",
  "pcieGeneration",
  "pcieLanes",
  "maxPcieLanes",
] as const;

/** The decoder leaves out an absent `optional` field, and puts `_name` beside a present one. */
function withNulls<Message extends object, Name extends keyof Message & string>(
  message: Message,
  names: readonly Name[],
) {
  const fields = Object.entries(message).filter(([name]) => !name.startsWith("_"));
  const optional = names.map((name) => [name, message[name] ?? null]);
  return Object.fromEntries([...fields, ...optional]) as Omit<Message, Name> &
    Record<Name, number | null>;
}

/** @internal */
export function readDevice(device: Device__Output): Device {
  const { processes, processesKnown, throttleCauses, throttleCausesKnown, ...message } = device;
  return {
    ...withNulls(message, READINGS),
    throttleCauses: throttleCausesKnown ? throttleCauses : null,
    processes: processesKnown ? processes.map((each) => withNulls(each, ["memoryBytes"])) : null,
  };
}

export function hintText(hint: string | Device): string {
  // A GPU that another server owns has only a UUID, which this server then refuses.
  const text = isRecord(hint) ? hint.name || hint.uuid : hint;
  expect(typeof text === "string", "a device", 'a hint like "/gpu:1", or a Device', hint);
  return text;
}

/** `notes` is not enumerable, so the list compares and prints as a plain array. @internal */
export function deviceList(messages: Device__Output[], notes: readonly string[]): DeviceList {
  const devices = messages.map(readDevice);
  return Object.defineProperty(devices, "notes", { value: notes }) as DeviceList;
}
