// Remembers which account serves each local address, since any user may take a port while its
// server is down (docs/security.md).
import { hostname } from "node:os";
import { makeError } from "./errors";
import { readOrCreate, statePath } from "./state_folder";
import { printable } from "./text";

/** By endpoint, the accounts that could not be written to the state folder. */
const unstored = new Map<string, string>();

function describe(account: string): string {
  return account === "unknown" ? "an unknown account" : `uid ${printable(account)}`;
}

/** Remembers `uids` at the first contact with an endpoint, and refuses any others later. */
export async function checkAccount(
  address: string,
  endpoint: string,
  uids: readonly number[],
): Promise<void> {
  const found = [...new Set(uids)].sort((a, b) => a - b).join(",") || "unknown";
  const file = statePath("servers", hostname(), endpoint);
  const first = unstored.get(endpoint) ?? found;
  const stored = await readOrCreate(file, first);
  if (stored === undefined) unstored.set(endpoint, first);
  else unstored.delete(endpoint);
  const expected = stored ?? first;
  if (expected === found) return;
  const remedy =
    stored === undefined
      ? "start this program again"
      : `run \`gpuyard trust ${address}\`, or delete ${file}`;
  throw makeError(
    "FAILED_PRECONDITION",
    "SERVER_CHANGED",
    `${address} was served by ${describe(expected)} and is now served by ${describe(found)}, so nothing was sent to it; if the change is expected, ${remedy}`,
    { fields: { address, expected, found } },
  );
}
