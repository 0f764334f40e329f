import assert from "node:assert/strict";
import { test } from "node:test";
import * as gy from "gpuyard";
import {
  assertSameBytes,
  connect,
  liveBytes,
  randomFloats,
  runScript,
  shared,
  startServer,
  until,
} from "./harness.mjs";

const the = shared();
const SHORT_GRACE = { flags: ["--tensor-grace", "1"] };

test("a tensor is put, used, downloaded and freed", async () => {
  const { pool } = the;
  const value = gy.tensor(randomFloats(1024 * 1024), [1024, 1024]);
  const x = await pool.put(value, { device: "/gpu:1" });
  assert.deepEqual(
    [x.device, x.dtype, x.shape, x.sizeBytes],
    ["/device:GPU:1", "float32", [1024, 1024], 2 ** 22],
  );
  assert.ok((await pool.listDevices("GPU"))[1].memoryLiveBytes >= x.sizeBytes);
  assert.deepEqual(
    (await pool.tensors()).map(({ id }) => id),
    [x.id],
  );

  assert.throws(() => gy.neg(x), /feed it to an input/);
  const input = gy.input("x", "float32");
  const { placement } = await pool.plan({ out: gy.reduceSum(input) }, { inputs: { x } });
  assert.equal(placement.at(-1).device, "/device:GPU:1");
  assertSameBytes((await x.download()).data, value.data);

  await x.free();
  await x[Symbol.asyncDispose]();
  await assert.rejects(x.download(), { name: "NotFoundError", reason: "TENSOR_NOT_FOUND" });
  await until(async () => (await liveBytes(pool)) === 0);
});

test("a kept output stays where it was made, and feeds the next job", async () => {
  const doubled = gy.device("/gpu:0", () => gy.mul(gy.input("x", "float32"), 2));
  const step = await the.pool.prepare({ kept: doubled, returned: doubled });
  const first = (await step({ x: [1, 2] }, { keep: ["kept"] })).outputs;
  assert.ok(first.kept instanceof gy.ResidentTensor);
  assert.deepEqual([first.kept.device, first.returned.toArray()], ["/device:GPU:0", [2, 4]]);
  assert.deepEqual((await step({ x: first.kept })).outputs.kept.toArray(), [4, 8]);
  await first.kept.free();
});

test("a named tensor outlives its pool, and its name is taken", async (t) => {
  const maker = await connect(t, the.server);
  const naming = { name: "weights", lifetimeMs: 3_600_000 };
  await maker.run({ out: gy.add([1, 2], 1) }, { keep: { out: naming } });
  await maker.close();

  const found = await the.pool.tensor("weights");
  assert.deepEqual([found.name, (await found.download()).toArray()], ["weights", [2, 3]]);
  assert.ok(found.expireTime > Date.now() + 1_800_000);
  await assert.rejects(the.pool.put(1, naming), gy.AlreadyExistsError);
  await assert.rejects(the.pool.put(1, { name: "other" }), /both a name and a lifetimeMs/);
  await found.free();
  await assert.rejects(the.pool.tensor("weights"), gy.NotFoundError);
});

test("an unnamed tensor is renewed while its pool is open, and freed when it closes", async (t) => {
  const server = await startServer(t, SHORT_GRACE);
  const [pool, observer] = [await connect(t, server), await connect(t, server)];
  const resident = await pool.put([7]);
  const clock = await pool.put(0, {
    name: "clock",
    lifetimeMs: resident.expireTime - Date.now() + 1500,
  });
  await until(async () => !(await observer.tensors()).some(({ id }) => id === clock.id));
  assert.deepEqual((await resident.download()).toArray(), [7]);
  await pool.close();
  assert.deepEqual(await observer.tensors(), []);
});

test("an unnamed tensor expires once its client has died", async (t) => {
  const server = await startServer(t, SHORT_GRACE);
  const script = `
    import { connect } from "gpuyard";
    const pool = await connect("${server.address}");
    await pool.put([1]);
    process.kill(process.pid, "SIGKILL");`;
  await assert.rejects(runScript(script), { signal: "SIGKILL" });
  const observer = await connect(t, server);
  await until(
    async () => (await observer.tensors()).length === 0 && (await liveBytes(observer)) === 0,
  );
});

test("a tensor is freed once its handle is collected", async () => {
  const script = `
    import { setTimeout } from "node:timers/promises";
    import { connect } from "gpuyard";
    const pool = await connect("${the.server.address}");
    await Promise.all([pool.put([0]), pool.put([1])]).then(() => {});
    const held = await pool.put([2]);
    for (let i = 0; i < 200 && (await pool.tensors()).length > 1; i++) gc(await setTimeout(20, false));
    console.log((await pool.tensors()).length, (await held.download()).toArray());
    await pool.close();`;
  assert.equal((await runScript(script, { flags: ["--expose-gc"] })).stdout, "1 [ 2 ]\n");
});
