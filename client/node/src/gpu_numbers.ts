// GPUs by number, for programs that cannot read UUIDs in CUDA_VISIBLE_DEVICES.
import { accessSync, constants, existsSync } from "node:fs";
import type { CallLimits } from "./call_limits";
import type { Connection } from "./connection";
import { makeError } from "./errors";
import { statusService } from "./wire";

// The numbers above these belong to the driver's control files.
const DEVICE_FILES = [...Array(254).keys()];

function mayOpen(path: string): boolean {
  if (!existsSync(path)) return false;
  try {
    accessSync(path, constants.R_OK | constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** Each UUID's number in PCI order. `forHere` says that our own children will use them. @internal */
export async function fetchNumbers(
  connection: Connection,
  limits: CallLimits,
  forHere: boolean,
): Promise<Map<string, number>> {
  const { gpus, deviceFiles } = await connection.call(statusService.GetGpuNumbers, {}, limits);
  const own = DEVICE_FILES.filter((minor) => mayOpen(`/dev/nvidia${minor}`)).join();
  if (forHere && own !== deviceFiles.join()) {
    throw makeError(
      "FAILED_PRECONDITION",
      "NO_GPU_NUMBERS",
      `the server's GPU numbers would be wrong here: this process may open /dev/nvidia[${own}], and the server /dev/nvidia[${deviceFiles.join()}], as happens in a container or a Slurm job; use UUIDs, or give both the same GPUs`,
    );
  }
  return new Map(gpus.map(({ uuid, pciOrder }) => [uuid, pciOrder]));
}
