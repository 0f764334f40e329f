// Starts and stops the server behind `local()`.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { accessSync, constants, statSync } from "node:fs";
import type { Socket } from "node:net";
import { delimiter, dirname, join } from "node:path";
import { createInterface } from "node:readline";
import type { CallLimits } from "./call_limits";
import { makeError } from "./errors";

/** The server's flags of the same names. A size is bytes, or text such as "2GiB". */
export interface ServerOptions {
  /** The GPUs to own, written like CUDA_VISIBLE_DEVICES. */
  gpus?: string;
  cpuDevices?: number;
  emulateGpus?: number;
  emulatedGpuMemory?: number | string;
  splitGpus?: number;
  hostMemory?: number | string;
}

export const SERVER_OPTIONS = {
  gpus: "text",
  cpuDevices: "count",
  emulateGpus: "count",
  emulatedGpuMemory: "size",
  splitGpus: "count",
  hostMemory: "size",
} as const satisfies Record<keyof ServerOptions, string>;

const PROGRAM = "gpuyard-server";
const STOP_TIMEOUT_MS = 10_000;

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

function findProgram(): string {
  const { GPUYARD_SERVER: chosen, PATH = "" } = process.env;
  const folders = [dirname(process.execPath), ...PATH.split(delimiter).filter(Boolean)];
  const found = (chosen ? [chosen] : folders.map((folder) => join(folder, PROGRAM))).find(
    isProgram,
  );
  if (found !== undefined) return found;
  const problem = chosen
    ? `GPUYARD_SERVER is ${chosen}, which is not a program`
    : `${PROGRAM} is not installed: it is neither beside ${process.execPath} nor on the PATH`;
  const advice =
    process.platform === "linux"
      ? "build it with `make build` in a gpuyard checkout, and set GPUYARD_SERVER to build/release/bin/gpuyard-server"
      : "it runs only on Linux";
  throw makeError(
    "FAILED_PRECONDITION",
    "SERVER_NOT_INSTALLED",
    `${problem}; ${advice}. Use connect() to reach a server that is running`,
  );
}

function toFlags(options: ServerOptions): string[] {
  return (Object.keys(SERVER_OPTIONS) as (keyof ServerOptions)[]).flatMap((name) => {
    const flag = `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
    return options[name] === undefined ? [] : [flag, String(options[name])];
  });
}

/** It exits when its standard input closes, so it cannot outlive this process. */
export class PrivateServer {
  readonly #program = findProgram();
  readonly #child: ChildProcessWithoutNullStreams;
  /** Says how the process ended. */
  readonly #ended: Promise<string>;

  constructor(options: ServerOptions) {
    // Detached, so that Ctrl-C reaches only this process, which may want to handle it.
    const child = spawn(this.#program, ["--private", ...toFlags(options)], { detached: true });
    child.stdin.on("error", () => {}); // It is closed already if the server has ended.
    this.#child = child;
    this.#ended = new Promise((resolve) => {
      child.on("error", (error) => resolve(error.message));
      child.on("close", (code, signal) => resolve(signal ?? `exit status ${code}`));
    });
  }

  /** Waits for the server's address. From then on it does not keep this process alive. */
  async ready(limits: CallLimits): Promise<string> {
    const { stdout, stderr } = this.#child;
    let log = "";
    const collect = (text: string) => (log += text);
    stderr.setEncoding("utf8").on("data", collect);
    limits.waitingFor = "the private server to start";
    const address = await limits.guard<string>((resolve, reject) => {
      createInterface({ input: stdout }).on("line", (line) => {
        const address = /^listening on (.+)/.exec(line)?.[1];
        if (address !== undefined) resolve(address);
      });
      void this.#ended.then((how) => {
        const message = `${this.#program} did not start (${how}): ${log.trim()}`;
        reject(makeError("FAILED_PRECONDITION", "SERVER_DID_NOT_START", message));
      });
      return undefined;
    });
    if (log !== "") process.stderr.write(log);
    stderr.off("data", collect).on("data", (text: string) => process.stderr.write(text));
    for (const handle of this.#handles()) handle.unref();
    return address;
  }

  async stop(): Promise<void> {
    // The timer also keeps this process alive until the server has gone.
    const timer = setTimeout(() => this.#kill(), STOP_TIMEOUT_MS);
    this.#child.stdin.end();
    this.#child.kill("SIGCONT"); // One that is stopped could not exit.
    await this.#ended;
    clearTimeout(timer);
  }

  #kill(): void {
    this.#child.ref();
    this.#child.kill("SIGKILL");
    for (const pipe of this.#child.stdio) pipe?.destroy();
  }

  #handles(): { unref(): unknown }[] {
    const { stdin, stdout, stderr } = this.#child;
    return [this.#child, ...([stdin, stdout, stderr] as Socket[])];
  }
}
