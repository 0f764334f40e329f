/** A GPU, or a set of CPU cores. */
export interface Device {
  /** Such as "/device:GPU:1". Empty for a GPU that another server owns. */
  readonly name: string;
  /** "GPU" or "CPU". */
  readonly type: string;
  /** A GPU's lasting identity, which is also a device hint. */
  readonly uuid: string;
  readonly model: string;
  /** "idle", "busy", "faulty" or "owned_elsewhere". Expect more in later releases. */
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
}

export type DeviceType = "GPU" | "CPU" | "gpu" | "cpu";

/** The GPUs, then the CPUs. `notes` says why GPUs are hidden, missing or unusable, if any are. */
export type DeviceList = Device[] & { readonly notes: readonly string[] };

/** `notes` is not enumerable, so the list compares and prints as a plain array. */
export function deviceList(devices: Device[], notes: readonly string[]): DeviceList {
  return Object.defineProperty(devices, "notes", { value: notes }) as DeviceList;
}
