// Starts `gpuyard lease watch`, which keeps a lease while a process that was given it lives.

import { spawnSync } from "node:child_process";
import { delimiter, dirname } from "node:path";

const PROGRAM = "gpuyard";
const START_TIMEOUT_MS = 30_000;

/** Returns once the watcher has reported to the server. Gives the cause if it did not start. */
export function startWatcher(
  address: string,
  lease: { id: string; key: string; timed: boolean },
): string | undefined {
  const { GPUYARD_SERVER: server, PATH: path } = process.env;
  const folders = [server && dirname(server), dirname(process.execPath), path, "/usr/bin"];
  const holder = lease.timed ? [] : [`--pid=${process.pid}`];
  const done = spawnSync(PROGRAM, ["lease", "watch", lease.id, "--address", address, ...holder], {
    // Anyone can read a command line, so the key goes here.
    env: {
      ...process.env,
      PATH: folders.filter(Boolean).join(delimiter),
      GPUYARD_LEASE_KEY: lease.key,
    },
    stdio: ["ignore", "ignore", "pipe"],
    encoding: "utf8",
    timeout: START_TIMEOUT_MS,
  });
  if (done.error) return `the program ${PROGRAM} could not be run: ${done.error.message}`;
  return done.status === 0 ? undefined : `${PROGRAM} failed: ${done.stderr.trim()}`;
}
