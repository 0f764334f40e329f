// A call uses what it was given as that was at the call, whatever its caller does next.
import assert from "node:assert/strict";
import { test } from "node:test";
import "@tensorflow/tfjs-backend-cpu";
import * as tf from "@tensorflow/tfjs-core";
import * as gy from "gpuyard";
import { connect, connectByForward, shared, startServer } from "./harness.mjs";

const the = shared();
tf.enableProdMode();
const echo = { out: gy.identity(gy.input("x", "float32")) };
const out = async (result) => (await result).outputs.out;

/** Refills one buffer for each of several calls, and expects each call to give back its own filling. */
async function refill(size, call, label) {
  const buffer = new Float32Array(size);
  const calls = [1, 2].map((value) => call(buffer.fill(value)));
  buffer.fill(-1);
  for (const [index, { data }] of (await Promise.all(calls)).entries())
    assert.ok(
      data.length === size && data.every((value) => value === index + 1),
      `${label} of ${size}`,
    );
}

async function tryEachRoute(pool) {
  const step = await pool.prepare(echo);
  const routes = {
    run: (x) => out(pool.run(echo, { inputs: { x } })),
    prepared: (x) => out(step({ x })),
    submit: async (x) => out((await pool.submit(echo, { inputs: { x } })).result()),
    put: async (x) => (await pool.put(x)).download(),
    constant: (x) => out(pool.run({ out: gy.constant(x) })),
    "prepared operand": async (x) => out((await pool.prepare({ out: gy.identity(x) }))()),
  };
  // In the request, as a large constant, and in several chunks.
  for (const size of [4, 2 ** 16, 2 ** 19])
    for (const [route, call] of Object.entries(routes)) await refill(size, call, route);
}

test("every route takes the values at the call", (t) => connect(t, the.server).then(tryEachRoute));

test("so does every route of a cluster", async (t) => {
  await tryEachRoute(
    await connect(t, { address: [the.server.address, (await startServer(t)).address] }),
  );
});

test("every form of a value is taken at the call", async () => {
  for (const form of [
    (data) => gy.tensor(data),
    (data) => ({ data, shape: [data.length] }),
    (data) => ({ data, shape: [data.length], dtype: "float32" }),
    (data) => [data],
    (data) => tf.tensor(data),
  ]) {
    await refill(2 ** 16, (x) => out(the.pool.run(echo, { inputs: { x: form(x) } })), form);
  }
  const bytes = Buffer.from([1, 2]);
  const resident = the.pool.put(bytes);
  bytes.fill(0);
  assert.deepEqual((await (await resident).download()).toArray(), [1, 2]);
});

test("a retry sends the values of the first try", async (t) => {
  const { forward, pool } = await connectByForward(t, the.server, { reconnectMs: 60_000 });
  const x = new Float32Array(2 ** 22).fill(1);
  const onProgress = () => x[0] === 1 && forward.cut(x.fill(2));
  const { data } = await out(pool.run(echo, { inputs: { x }, onProgress }));
  assert.equal(forward.connections, 2);
  assert.ok(data.every((value) => value === 1));
});

test("a plan's small inputs, and a call's options, are taken at the call too", async () => {
  const sizes = Int32Array.of(2, 3);
  const plan = the.pool.plan(
    { out: gy.randomUniform(gy.input("sizes", "int32")) },
    { inputs: { sizes } },
  );
  sizes.fill(1);
  assert.deepEqual((await plan).outputs.out.shape, [2, 3]);

  const options = { inputs: {} };
  const jobs = [0, 1].map((gpu) => {
    options.inputs.x = gpu;
    return the.pool.submit(
      echo,
      Object.assign(options, { device: `/gpu:${gpu}`, requestId: `id ${gpu}` }),
    );
  });
  for (const [gpu, job] of (await Promise.all(jobs)).entries()) {
    const { outputs, placement } = await job.result();
    assert.deepEqual([outputs.out.toArray(), placement.at(-1).device], [gpu, `/device:GPU:${gpu}`]);
  }
});

test("an input's list keeps its dtype, unless the input's holds it exactly", async () => {
  const rows = [Float64Array.of(1700000001.5)];
  assert.deepEqual((await (await the.pool.put(rows)).download()).toArray(), [[1700000001.5]]);
  await assert.rejects(the.pool.run(echo, { inputs: { x: rows } }), /float64/);
  const widened = await out(the.pool.run(echo, { inputs: { x: [Int16Array.of(-3)] } }));
  assert.deepEqual(widened.toArray(), [[-3]]);
});
