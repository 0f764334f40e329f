import assert from "node:assert/strict";
import { existsSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import * as gy from "gpuyard";
import {
  assertSameBytes,
  connect,
  connectByForward,
  holdGpu,
  listen,
  newFolder,
  randomFloats,
  runScript,
  shared,
  smallJob,
  startServer,
  until,
} from "./harness.mjs";

const the = shared();

test("an unreachable server is an error that says what to do", async (t) => {
  const server = await startServer(t);
  const pool = await connect(t, server, { reconnectMs: 100 });
  await server.kill();
  for (const address of [server.address, `unix:${join(newFolder(), "none")}`]) {
    await assert.rejects(gy.connect(address), {
      name: "UnavailableError",
      fields: { address },
      message: /start gpuyard-server/,
    });
  }
  await assert.rejects(pool.run(smallJob()), { reason: "SERVER_UNREACHABLE" });
  await server.start();
  await until(() => pool.run(smallJob()).catch(() => false));
});

test("a listener that never answers does not hang connect", async (t) => {
  const { address } = await listen(t, (socket) => t.after(() => socket.destroy()));
  await assert.rejects(gy.connect(address, { connectTimeoutMs: 100 }), {
    reason: "SERVER_UNREACHABLE",
  });
});

test("a server that has fallen silent is not waited for again", async (t) => {
  const { forward, pool } = await connectByForward(t, the.server, {
    reconnectMs: 3_600_000,
  });
  forward.target = await listen(t, (socket) => t.after(() => socket.destroy()));
  forward.cut();
  await assert.rejects(pool.listDevices("GPU", { timeoutMs: 60_000 }), {
    reason: "SERVER_UNREACHABLE",
  });
});

test("a malformed address is refused", async () => {
  const good = the.server.address;
  for (const address of ["", "unix:", `http://${good}`, `${good}/path`, [], 7460]) {
    await assert.rejects(gy.connect(address), { reason: "INVALID_ADDRESS" });
  }
});

test("a call whose answer is lost is repeated, and keeps one tensor", async (t) => {
  const { forward, pool } = await connectByForward(t, the.server, { reconnectMs: 60_000 });
  for (const value of [randomFloats(10), randomFloats(2 ** 20)]) {
    let cuts = 0;
    forward.intercept = (bytes) => bytes.includes("/device:GPU:1") && cuts++ === 0;
    const resident = await pool.put(value, { device: "/gpu:1" });
    assert.ok(cuts > 1);
    assert.deepEqual(
      (await pool.tensors()).map(({ id }) => id),
      [resident.id],
    );
    assertSameBytes((await resident.download()).data, value);
    await resident.free();
  }
});

test("a transfer that is cut midway starts again", async (t) => {
  const { forward, pool } = await connectByForward(t, the.server, { reconnectMs: 60_000 });
  const x = Buffer.alloc(2 ** 26, new Uint8Array(randomFloats(1009).buffer));
  const uncut = new Set(["uploading", "downloading"]);
  const onProgress = ({ state }) => uncut.delete(state) && forward.cut();
  const { outputs } = await pool.run({ x: gy.input("x", "uint8") }, { inputs: { x }, onProgress });
  assertSameBytes(outputs.x.data, x);
  assert.equal(forward.connections, 3);
});

test("a token that the server does not know is replaced", async (t) => {
  const { forward, pool } = await connectByForward(t, the.server, { reconnectMs: 60_000 });
  forward.target = await startServer(t);
  forward.cut();
  await sleep(100); // Once the pool has seen the cut, it reconnects with its old token.
  assert.equal((await pool.put(1)).owner, the.pool.user);
  assert.deepEqual(await the.pool.tensors(), []);
});

test("a job that is running when its server starts to drain still ends", async (t) => {
  const server = await startServer(t, { drainSeconds: 600 });
  const pool = await connect(t, server, { reconnectMs: 0 });
  const release = await holdGpu(t, pool);
  const job = pool.run(smallJob());
  await until(async () => (await pool.jobs({ activeOnly: true })).length > 0);
  server.process.kill();
  await until(() =>
    pool.run(smallJob("/gpu:1")).then(
      () => false,
      () => true,
    ),
  );
  release();
  assert.deepEqual((await job).outputs.out.toArray(), [[11]]);
  await server.ended;
});

test("a watch carries on across a restart", async (t) => {
  const server = await startServer(t);
  const pool = await connect(t, server, { reconnectMs: 60_000 });
  const ends = ["kill", "stop"];
  for await (const gpus of pool.watchDevices("GPU")) {
    assert.equal(gpus.length, 2);
    if (ends.length === 0) break;
    await server[ends.pop()]();
    await server.start();
  }
  assert.deepEqual(ends, []);
});

test("an idle pool lets the process end, and its private server ends too", async () => {
  const script = `
    import * as gy from "gpuyard";
    const pools = [await gy.connect(), await gy.local()];
    for (const pool of pools) {
      const step = await pool.prepare({ out: gy.neg(gy.input("x", "float32")) });
      globalThis.kept = await pool.put(new Float32Array(2 ** 20));
      await step({ x: kept }, { timeoutMs: 3_600_000 });
      for await (const devices of pool.watchDevices()) break;
    }
    for (const tensor of await pools[0].tensors()) await tensor.free();
    console.log(pools[1].address);`;
  const { stdout } = await runScript(script, { env: { GPUYARD_ADDRESS: the.server.address } });
  assert.match(stdout, /^unix:/);
  await until(() => !existsSync(stdout.trim().replace("unix:", "")));
});

test("a pool whose server has gone lets the process end", async (t) => {
  const server = await startServer(t, { flags: ["--tensor-grace", "0.1"] });
  const script = `
    import * as gy from "gpuyard";
    const pool = await gy.connect("${server.address}", { reconnectMs: 0 });
    globalThis.kept = await pool.put(1);
    process.kill(${server.process.pid}, "SIGKILL");
    while (await pool.listDevices().catch((error) => console.log(error.code)));`;
  assert.equal((await runScript(script)).stdout, "UNAVAILABLE\n");
  await server.ended;
});

test("local takes the server's flags, and close stops it", async () => {
  const pool = await gy.local({ emulateGpus: 3, emulatedGpuMemory: 2 ** 26 });
  const gpus = await pool.listDevices("GPU");
  assert.deepEqual(
    gpus.map((gpu) => gpu.memoryTotalBytes),
    [2 ** 26, 2 ** 26, 2 ** 26],
  );
  assert.deepEqual((await pool.run(smallJob("/gpu:2"))).outputs.out.toArray(), [[11]]);
  await pool.close();
  await assert.rejects(gy.connect(pool.address), gy.UnavailableError);
  await assert.rejects(gy.local({ hostMemory: "plenty" }), {
    reason: "SERVER_DID_NOT_START",
    message: /plenty/,
  });
});

test("local finds the server on the PATH, or says that it is missing", async (t) => {
  if (existsSync(join(dirname(process.execPath), "gpuyard-server")))
    return t.skip("a server is installed beside node");
  const script = `require("gpuyard").local().then((pool) => pool.serverVersion, (error) => error.message).then(console.log)`;
  const folder = newFolder();
  const tryLocal = async (GPUYARD_SERVER) =>
    (await runScript(script, { env: { GPUYARD_SERVER, PATH: folder } })).stdout;
  assert.match(await tryLocal(""), /gpuyard-server is not installed.*make build/);
  assert.match(await tryLocal(folder), /GPUYARD_SERVER is .* not a program/);
  symlinkSync(process.env.GPUYARD_SERVER, join(folder, "gpuyard-server"));
  assert.equal(await tryLocal(""), `${the.pool.serverVersion}\n`);
});
