// The `gpuyard` processes that look after a lease where this process cannot.

import { spawn, spawnSync } from "node:child_process";
import type { Socket } from "node:net";
import { delimiter, dirname } from "node:path";

const PROGRAM = "gpuyard";
const START_TIMEOUT_MS = 30_000;

function environmentWith(key: string) {
  const { GPUYARD_SERVER: server, PATH: path } = process.env;
  const folders = [server && dirname(server), dirname(process.execPath), path, "/usr/bin"];
  // Anyone can read a command line, so the key goes here.
  return { ...process.env, PATH: folders.filter(Boolean).join(delimiter), GPUYARD_LEASE_KEY: key };
}

/**
 * A worker thread that is terminated runs no more code, and its process lives on. But its pipes
 * close, so a child that waits on one can release the lease. Gives what calls that off.
 */
export function releaseWithThread(address: string, id: string, key: string): () => void {
  const script = `read -r dismissal || exec ${PROGRAM} lease release "$0" --address "$1"`;
  const child = spawn("/bin/sh", ["-c", script, id, address], {
    env: environmentWith(key),
    stdio: ["pipe", "ignore", "ignore"],
  });
  // Without it, the lease still ends with the process.
  child.on("error", () => {}).unref();
  (child.stdin as Socket).on("error", () => {}).unref();
  return () => void child.stdin.end("\n");
}

/**
 * Starts `gpuyard lease watch`, which keeps a lease while a process that was given it lives. Returns
 * once it has reported to the server, or gives the cause if it did not start.
 */
export function startWatcher(
  address: string,
  lease: { id: string; key: string; timed: boolean },
): string | undefined {
  const holder = lease.timed ? [] : [`--pid=${process.pid}`];
  const done = spawnSync(PROGRAM, ["lease", "watch", lease.id, "--address", address, ...holder], {
    env: environmentWith(lease.key),
    stdio: ["ignore", "ignore", "pipe"],
    encoding: "utf8",
    timeout: START_TIMEOUT_MS,
  });
  if (done.error) return `the program ${PROGRAM} could not be run: ${done.error.message}`;
  return done.status === 0 ? undefined : `${PROGRAM} failed: ${done.stderr.trim()}`;
}
