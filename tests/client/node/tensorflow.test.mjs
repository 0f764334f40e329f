import assert from "node:assert/strict";
import { test } from "node:test";
import "@tensorflow/tfjs-backend-cpu";
import * as tf from "@tensorflow/tfjs-core";
import * as gy from "gpuyard";
import { shared } from "./harness.mjs";

const the = shared();
tf.enableProdMode(); // Silences its advice to install a faster back end.
const toTensorFlow = ({ data, shape, dtype }) => tf.tensor(data, shape, dtype);

test("TensorFlow.js tensors go in and come out", async () => {
  for (const x of [
    tf.scalar(1.5),
    tf.tensor([[1, -2]], [1, 2], "int32"),
    tf.tensor([true, false]),
    tf.zeros([2, 0]),
  ]) {
    const resident = await the.pool.put(x);
    const nodes = { fed: gy.identity(gy.input("x", x.dtype)), fixed: gy.constant(x) };
    const { outputs } = await the.pool.run(nodes, { inputs: { x } });
    for (const back of [outputs.fed, outputs.fixed, await resident.download()].map(toTensorFlow)) {
      assert.deepEqual(
        [back.dtype, back.shape, await back.data()],
        [x.dtype, x.shape, await x.data()],
      );
    }
    assert.deepEqual((await the.pool.plan(nodes, { inputs: { x } })).outputs.fed.shape, x.shape);
    await resident.free();
  }
});

test("a product agrees with TensorFlow.js, and a transposed view is read in its own order", async () => {
  const a = tf.randomUniform([40, 30], 0, 1, "float32", 1);
  const b = tf.transpose(a);
  const out = gy.device("/gpu:1", () => gy.matMul(gy.input("a", "float32"), b));
  const { outputs } = await the.pool.run(
    { out },
    { inputs: { a: { data: await a.data(), shape: a.shape } } },
  );
  assert.ok(tf.max(tf.abs(tf.sub(toTensorFlow(outputs.out), tf.matMul(a, b)))).arraySync() < 1e-4);
});

test("dtypes that gpuyard lacks are refused", async () => {
  await assert.rejects(the.pool.put(tf.tensor(["a"])), /strings can only be a model's output/);
  assert.throws(() => gy.constant(tf.complex([1], [2])), /unknown dtype 'complex64'/);
});
