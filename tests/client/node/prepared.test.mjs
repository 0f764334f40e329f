import assert from "node:assert/strict";
import { test } from "node:test";
import * as gy from "gpuyard";
import { connect, randomFloats, shared, startForward, startServer } from "./harness.mjs";

const the = shared();
const weights = randomFloats(100_000);

/** `out` is x times the first weight. */
function scaled(hint = "/gpu:1") {
  const large = gy.constant(weights);
  return {
    out: gy.device(hint, () => gy.mul(gy.slice(large, [0], [1]), gy.input("x", "float32", []))),
  };
}

async function assertScales(step, x) {
  assert.deepEqual((await step({ x })).outputs.out.toArray(), [Math.fround(x * weights[0])]);
}

test("a large constant travels once, to its consumer's device", async (t) => {
  const forward = await startForward(t, the.server);
  const pool = await connect(t, forward);
  const step = await pool.prepare(scaled());
  for (const x of [1, 2, 3]) await assertScales(step, x);
  assert.deepEqual((await step.plan()).outputs.out.shape, [1]);
  assert.ok(forward.sentBytes < 1.1 * weights.byteLength);
  assert.deepEqual(
    (await pool.tensors()).map(({ device }) => device),
    ["/device:GPU:1"],
  );

  await step.free();
  assert.deepEqual(await pool.tensors(), []);
  await assert.rejects(step({ x: 1 }), { reason: "GRAPH_FREED" });
});

test("prepare's device is each call's default, and closing frees the constants", async (t) => {
  const pool = await connect(t, the.server);
  const step = await pool.prepare(scaled(null), { device: "/gpu:1" });
  assert.equal((await step({ x: 1 })).placement.at(-1).device, "/device:GPU:1");
  assert.equal(
    (await step({ x: 1 }, { device: "/gpu:0" })).placement.at(-1).device,
    "/device:GPU:0",
  );
  await pool.close();
  assert.deepEqual(await the.pool.tensors(), []);
});

test("a bad graph is refused by prepare", async () => {
  await assert.rejects(the.pool.prepare(scaled("/gpu:one")), {
    reason: "INVALID_DEVICE",
    location: /prepared\.test/,
  });
  assert.deepEqual(await the.pool.tensors(), []);
});

test("a lost constant is put again, but a lost input is the caller's error", async (t) => {
  const pool = await connect(t, the.server);
  const step = await pool.prepare(scaled());
  const x = await pool.put(2);
  for (const resident of await pool.tensors()) await resident.free();
  await assertScales(step, 2);
  await assert.rejects(step({ x }), { reason: "TENSOR_NOT_FOUND" });
});

test("concurrent calls recover from each restart with one upload", async (t) => {
  const server = await startServer(t);
  const forward = await startForward(t, server);
  const pool = await connect(t, forward, { reconnectMs: 60_000 });
  const step = await pool.prepare(scaled());
  for (const end of ["kill", "stop"]) {
    await server[end]();
    forward.sentBytes = 0;
    await Promise.all([...[1, 2, 3, 4, 5].map((x) => assertScales(step, x)), server.start()]);
    assert.equal((await pool.tensors()).length, 1);
    assert.ok(forward.sentBytes < 1.5 * weights.byteLength);
  }
});
