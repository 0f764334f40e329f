// A real server with stand-in GPUs, its CLI and its web page, for the browser tests.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const BIN = resolve(process.env.GPUYARD_BIN_DIR ?? join(ROOT, "build/release/bin"));

/** The limit only ends a test that has already failed. */
export async function until(condition) {
  for (const end = Date.now() + 120_000; !(await condition()); await sleep(100)) {
    assert.ok(Date.now() < end, `never true: ${condition}`);
  }
}

async function end(child, signal = "SIGTERM") {
  if (child.exitCode !== null || child.signalCode !== null) return;
  child.kill(signal);
  await once(child, "exit");
}

export class Machine {
  folder = mkdtempSync(join(tmpdir(), "gpuyard-web-"));
  address = `unix:${this.folder}/socket`;
  children = [];
  env = {
    ...process.env,
    GPUYARD_ADDRESS: this.address,
    GPUYARD_BIN_DIR: BIN,
    STANDIN_STATE_DIR: this.folder,
    XDG_STATE_HOME: join(this.folder, "home"),
    CUDA_VISIBLE_DEVICES: undefined,
  };

  constructor(gpus, ...flags) {
    this.command = [
      ...[String(gpus), join(BIN, "gpuyard-server"), "--listen", this.address, "--fixed-costs"],
      ...["--state-dir", join(this.folder, "state"), "--drain-timeout", "0", ...flags],
    ];
  }

  /** Starts a program that `close` ends, and gives it with a way to read its lines. */
  spawn(program, words, env = this.env) {
    const child = spawn(program, words, { env, cwd: ROOT, stdio: ["ignore", "pipe", "pipe"] });
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    child.log = "";
    child.stderr.on("data", (text) => (child.log += text));
    child.lastWord = async () => {
      const { value, done } = await lines.next();
      assert.ok(!done, child.log);
      return value.split(" ").at(-1);
    };
    this.children.push(child);
    return child;
  }

  async start() {
    this.server = this.spawn(join(ROOT, "tests/standin/with-gpus"), this.command);
    await this.server.lastWord();
    return this;
  }

  /** Starts it with a second user, and gives the flags with which commands run as that user. */
  async startWithUser(user) {
    const [access, file] = [join(this.folder, "access"), join(this.folder, `${user}.json`)];
    const where = ["--access-dir", access, "--server", "127.0.0.1:1", "--output", file];
    await this.cli("access", "add", user, ...where);
    this.command.push("--access-dir", access, "--listen", "tls:127.0.0.1:0");
    await this.start();
    const addresses = [await this.server.lastWord()];
    writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file)), addresses }));
    return ["--address", file];
  }

  stop(signal) {
    return end(this.server, signal);
  }

  /** Changes what the stand-in driver reports, as in `set({ UTILIZATION: "0:80" })`. */
  set(settings) {
    for (const [name, value] of Object.entries(settings)) {
      renameSync(this.write("setting", String(value)), join(this.folder, `STANDIN_${name}`));
    }
  }

  write(name, content) {
    writeFileSync(join(this.folder, name), content);
    return join(this.folder, name);
  }

  async cli(...words) {
    const options = { env: this.env, cwd: ROOT, maxBuffer: Infinity };
    return (await promisify(execFile)(join(BIN, "gpuyard"), words, options)).stdout;
  }

  async json(...words) {
    return JSON.parse(await this.cli(...words, "--json"));
  }

  background(...words) {
    return this.spawn(join(BIN, "gpuyard"), words);
  }

  /** Gives the URL that `gpuyard web` prints. */
  web(...flags) {
    const listen = flags.includes("--listen") ? [] : ["--listen", "127.0.0.1:0"];
    this.page = this.background("web", "--no-open", ...listen, ...flags);
    return this.page.lastWord();
  }

  stopWeb() {
    return end(this.page);
  }

  async close() {
    await Promise.all(this.children.filter((it) => it !== this.server).map((it) => end(it)));
    // A lease's watcher would outlive the test, waiting for its server to come back.
    if (this.server?.exitCode === null && this.server.signalCode === null) {
      const { leases } = await this.json("lease", "list");
      // A lease may have ended by itself meanwhile.
      await Promise.allSettled(leases.map(({ id }) => this.cli("lease", "release", id)));
    }

    if (this.server) await this.stop();
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
    assert.doesNotMatch(this.server?.log ?? "", /Sanitizer|runtime error:|stand-in violation/);
  }
}
