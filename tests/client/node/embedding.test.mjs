// The client in the places where applications put it: bundles, worker threads and JSON.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import "@tensorflow/tfjs-backend-cpu";
import * as tf from "@tensorflow/tfjs-core";
import { build } from "esbuild";
import * as gy from "gpuyard";
import { newFolder, ROOT, run, shared, until } from "./harness.mjs";

const the = shared();
tf.enableProdMode();

for (const [format, name] of [
  ["esm", "app.mjs"],
  ["cjs", "app.cjs"],
]) {
  test(`a minified ${format} bundle runs, and its errors keep their names`, async () => {
    const contents = `
      import * as gy from "gpuyard";
      gy.connect(process.argv[2]).then(async (pool) => {
        const { outputs } = await pool.run({ y: gy.add([1, 2], 1) });
        const error = await pool.releaseLease("none").catch((it) => it);
        console.log(outputs.y.toArray(), error.name, "require" in globalThis);
      });`;
    const outfile = join(newFolder(), name);
    const stdin = { contents, resolveDir: ROOT };
    await build({ stdin, outfile, format, bundle: true, minify: true, platform: "node" });
    const { stdout } = await run(process.execPath, [outfile, the.server.address]);
    assert.equal(stdout, "[ 2, 3 ] NotFoundError false\n");
  });
}

test("the lease of a terminated worker thread ends, even if it was blocked", async () => {
  const source = `
    const { parentPort, workerData } = require("node:worker_threads");
    require(workerData.root).connect(workerData.address).then(async (pool) => {
      parentPort.postMessage((await pool.lease()).id);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
    });`;
  const workerData = { root: ROOT, address: the.server.address };
  const worker = new Worker(source, { eval: true, workerData });
  const [id] = await once(worker, "message");
  const [lease] = await the.pool.leases();
  assert.deepEqual([lease.id, lease.state, lease.holderPid], [id, "held", process.pid]);
  await worker.terminate();
  await until(async () => (await the.pool.leases()).length === 0);
});

test("a model may be bytes, which the caller may then reuse", async () => {
  const path = join(ROOT, "examples/tiny_model.onnx");
  const bytes = readFileSync(path);
  const model = await gy.model(bytes);
  assert.equal((await gy.model(new Uint8Array(bytes).buffer)).id, (await gy.model(path)).id);
  bytes.fill(0);
  const { outputs } = await the.pool.run(model, { inputs: { x: [[3, 1]] } });
  assert.deepEqual(outputs.y.toArray(), [[5, 0]]);
  await assert.rejects(gy.model(bytes), { reason: "INVALID_MODEL" });
});

test("a TensorFlow.js model is told how to convert", async () => {
  const folder = newFolder();
  const file = join(folder, "model.json");
  writeFileSync(file, '{"format": "graph-model", "modelTopology": {}, "weightsManifest": []}');
  for (const from of [file, folder, readFileSync(file)])
    await assert.rejects(gy.model(from), /TensorFlow\.js model.*tf2onnx/);
});

test("int64 results convert for TensorFlow.js and JSON", async () => {
  const { outputs } = await the.pool.run({
    small: gy.constant([[1n, -2n]]),
    large: gy.constant([2n ** 60n + 1n, 7n]),
    odd: gy.constant([NaN, 1.5]),
  });
  const { data, shape, dtype } = outputs.small.astype("int32");
  assert.deepEqual(await tf.tensor(data, shape, dtype).array(), [[1, -2]]);
  assert.throws(() => outputs.large.astype("int32"), /int32 holds whole numbers/);
  assert.deepEqual(JSON.parse(JSON.stringify(outputs)), {
    small: { dtype: "int64", shape: [1, 2], data: [1, -2] },
    large: { dtype: "int64", shape: [2], data: ["1152921504606846977", 7] },
    odd: { dtype: "float32", shape: [2], data: ["NaN", 1.5] },
  });
});
