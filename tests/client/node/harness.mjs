// Starts real servers, port forwards and Node.js processes for the tests.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { connect as connectSocket, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { after, before } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import * as gy from "gpuyard";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
const BIN = resolve(process.env.GPUYARD_BIN_DIR ?? join(ROOT, "build/release/bin"));

// Private servers use this build too, and no server sees a real GPU.
process.env.GPUYARD_SERVER = join(BIN, "gpuyard-server");
process.env.CUDA_VISIBLE_DEVICES = "";
delete process.env.GPUYARD_ADDRESS;

const scratch = mkdtempSync(join(tmpdir(), "gpuyard-node-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

export const newFolder = () => mkdtempSync(join(scratch, "t"));

// Clients store their key, and who serves each address, under this folder.
process.env.XDG_STATE_HOME = newFolder();

/** A gpuyard-server with two emulated GPUs. `prefix` is a command to start it under. */
export class Server {
  constructor({ flags = [], listen = "127.0.0.1:0", prefix = [], drainSeconds = 0 } = {}) {
    this.address = listen;
    this.command = [
      ...prefix,
      process.env.GPUYARD_SERVER,
      "--state-dir",
      newFolder(),
      "--emulate-gpus",
      "2",
      "--fixed-costs",
      `--drain-timeout=${drainSeconds}`,
      ...flags,
    ];
  }

  /** A second start takes the address of the first. */
  async start() {
    const [program, ...words] = this.command;
    this.process = spawn(program, [...words, "--listen", this.address], {
      stdio: ["ignore", "pipe", "pipe"],
    });
    this.log = "";
    this.process.stderr.on("data", (text) => (this.log += text));
    this.ended = once(this.process, "exit");
    const [line] = await Promise.race([
      once(createInterface(this.process.stdout), "line"),
      this.ended,
    ]);
    assert.match(String(line), /^listening on /, this.log);
    this.address = line.replace("listening on ", "");
    return this;
  }

  async kill() {
    this.process.kill("SIGKILL");
    await this.ended;
  }

  /** Fails if the server ends badly, or a sanitizer reported a fault. */
  async stop() {
    if (this.process.signalCode === "SIGKILL") return;
    this.process.kill();
    assert.deepEqual(await this.ended, [0, null], this.log);
    assert.doesNotMatch(this.log, /Sanitizer|runtime error:/);
  }
}

/** A server for one test. */
export async function startServer(t, options) {
  const server = await new Server(options).start();
  t.after(() => server.stop());
  return server;
}

/** A pool for one test. */
export async function connect(t, { address }, options) {
  const pool = await gy.connect(address, options);
  t.after(() => pool.close());
  return pool;
}

/** A server and a pool for a file's tests, which must leave them as they found them. */
export function shared() {
  const both = {};
  let starting;
  const start = async () => {
    both.server = await new Server().start();
    both.pool = await gy.connect(both.server.address);
  };
  before(() => (starting ??= start()));
  after(async () => {
    await both.pool?.close();
    await both.server?.stop();
  });
  return both;
}

/** A TCP listener on loopback for one test. */
export async function listen(t, onConnection) {
  const listener = createServer({ noDelay: true }, onConnection);
  await once(listener.listen(0, "127.0.0.1"), "listening");
  t.after(() => listener.close());
  return { address: `127.0.0.1:${listener.address().port}` };
}

/** A TCP port forward to `target.address`. `intercept` may return true to cut at an answer. */
export async function startForward(t, target) {
  const sockets = new Set();
  const forward = {
    target,
    connections: 0,
    sentBytes: 0,
    onSent: () => {},
    intercept: () => false,
    cut: () => sockets.forEach((socket) => socket.destroy()),
  };
  const { address } = await listen(t, (near) => {
    const [host, port] = forward.target.address.split(":");
    const far = connectSocket(host === "unix" ? { path: port } : { host, port, noDelay: true });
    forward.connections++;
    near.on("data", (bytes) => {
      forward.sentBytes += bytes.length;
      forward.onSent(bytes);
    });
    far.on("data", (bytes) => forward.intercept(bytes) && forward.cut());
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from);
      from
        .on("error", () => {})
        .on("close", () => to.destroy())
        .pipe(to);
    }
  });
  t.after(forward.cut);
  forward.address = address;
  return forward;
}

/** A pool for one test, and the port forward through which it reaches `server`. */
export async function connectByForward(t, server, options) {
  const forward = await startForward(t, server);
  return { forward, pool: await connect(t, forward, options) };
}

/** Stops the worker of /gpu:0, so that its jobs hang until the returned function is called. */
export async function holdGpu(t, pool) {
  await pool.run(smallJob());
  const [{ workerPid }] = await pool.listDevices("GPU");
  assert.ok(workerPid > 0);
  let held = process.kill(workerPid, "SIGSTOP");
  const release = () => {
    if (held && isRunning(workerPid)) process.kill(workerPid, "SIGCONT");
    held = false;
  };
  t.after(release);
  return release;
}

/** Its output `out` is [[11]]. */
export function smallJob(hint = "/gpu:0") {
  return { out: gy.device(hint, () => gy.matMul([[1, 2]], [[3], [4]])) };
}

export function isRunning(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** The limit only ends a test that has already failed. */
export async function until(condition) {
  for (let tries = 0; !(await condition()); tries++) {
    assert.ok(tries < 6000, `never true: ${condition}`);
    await sleep(10);
  }
}

export async function liveBytes(pool) {
  return (await pool.listDevices()).reduce((total, each) => total + each.memoryLiveBytes, 0);
}

/** Seeded values in [0, 1). */
export function randomFloats(count, seed = 1) {
  return new Float32Array(count).map(() => (seed = (seed * 48271) % 2147483647) / 2147483647);
}

export function assertSameBytes(actual, expected) {
  const bytes = ({ buffer, byteOffset, byteLength }) => Buffer.from(buffer, byteOffset, byteLength);
  assert.ok(bytes(actual).equals(bytes(expected)), "the bytes differ");
}

/** Runs a program to its end, from the repository's root by default. It must exit with 0. */
export function run(program, words, { env, cwd = ROOT } = {}) {
  return promisify(execFile)(program, words, {
    cwd,
    env: { ...process.env, ...env },
    timeout: 600_000,
  });
}

export function runScript(source, { flags = [], ...options } = {}) {
  const type = /^\s*import /m.test(source) ? "module" : "commonjs";
  return run(process.execPath, [...flags, `--input-type=${type}`, "--eval", source], options);
}
