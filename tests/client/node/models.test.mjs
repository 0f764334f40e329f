import assert from "node:assert/strict";
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import * as gy from "gpuyard";
import { newFolder, ROOT, run, shared } from "./harness.mjs";

const the = shared();
const TINY = join(ROOT, "examples/tiny_model.onnx");
const inputs = { x: [[3, 1]] };

for (const way of ["whole", "split"]) {
  test(`a model runs ${way} on the GPU of its hint`, async () => {
    const model = await gy.model(TINY, { run: way });
    const { outputs, placement } = await the.pool.run(model, {
      inputs,
      device: "/gpu:1",
    });
    assert.deepEqual([outputs.y.toArray(), outputs.before.toArray()], [[[5, 0]], [[5, -2]]]);
    const call = placement.find(({ node }) => node === "model");
    assert.deepEqual([call.device, call.modelRun], ["/device:GPU:1", way]);
  });

  test(`a prepared graph uploads its ${way} model again when it must`, async () => {
    const model = await gy.model(TINY, { run: way });
    const out = gy.neg(model.call([model.call([gy.input("x", "float32")])]).output(1));
    const step = await the.pool.prepare({ out });
    for (let turn = 0; turn < 2; turn++) {
      await the.pool.unload(model);
      assert.deepEqual((await step(inputs)).outputs.out.toArray(), [[-5, 5]]);
    }
  });
}

test("models are loaded, listed and unloaded", async () => {
  const model = await gy.model(TINY);
  await the.pool.load(model, { keepLoaded: true });
  const [info] = await the.pool.models();
  assert.deepEqual([info.id, info.name, info.keepLoaded], [model.id, "tiny_model.onnx", true]);
  assert.deepEqual(info.inputs, model.inputPorts);
  assert.equal((await the.pool.load(model)).keepLoaded, true);
  assert.equal((await the.pool.load(model, { keepLoaded: false })).keepLoaded, false);
  await the.pool.unload(info);
  assert.deepEqual(await the.pool.models(), []);
});

test("external data is sent, but only from the model's folder", async () => {
  const [folder, other] = [newFolder(), newFolder()];
  const save = `import onnx
m = onnx.load(${JSON.stringify(TINY)}); w = m.graph.initializer[0]
w.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(w), w.name))
onnx.save(m, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)`;
  await run("python", ["-c", save], { cwd: folder });
  const { outputs } = await the.pool.run(await gy.model(join(folder, "m.onnx")), { inputs });
  assert.deepEqual(outputs.y.toArray(), [[5, 0]]);

  writeFileSync(join(other, "m.onnx"), readFileSync(join(folder, "m.onnx")));
  await assert.rejects(gy.model(join(other, "m.onnx")), /m\.data/);
  symlinkSync(join(folder, "m.data"), join(other, "m.data"));
  await assert.rejects(gy.model(join(other, "m.onnx")), /not inside the model's folder/);
});

test("bad files and calls are named", async () => {
  const cut = join(newFolder(), "cut.onnx");
  await assert.rejects(gy.model(cut), /cut\.onnx/);
  writeFileSync(cut, readFileSync(TINY).subarray(0, 50));
  await assert.rejects(gy.model(cut), { reason: "INVALID_MODEL" });
  const model = await gy.model(TINY);
  assert.throws(() => model.call([]), /a list of its inputs: \[x\]/);
});

/** Saves a model of tests/models/samples.py, and gives it with what `report` prints as JSON. */
async function sample(expression, report = "None") {
  const path = join(newFolder(), "m.onnx");
  const script = `import json, sys, onnx
from samples import *
m = ${expression}
onnx.save(getattr(m, "proto", m), sys.argv[1])
print(json.dumps(${report}, default=lambda array: array.tolist()))`;
  const env = {
    PYTHONPATH: ["tests", "tests/models"].map((folder) => join(ROOT, folder)).join(":"),
  };
  const { stdout } = await run("python", ["-c", script, path], { env });
  return [await gy.model(path), JSON.parse(stdout)];
}

for (const classes of [
  ["virginica", "", "größe 😀"],
  [7, 3, 5],
]) {
  test(`a classifier gives its ${typeof classes[0]} labels and its probabilities`, async () => {
    const [model, [x, labels, odds]] = await sample(
      `Classifier(${JSON.stringify(classes)})`,
      "[m.x, *m.expected(m.x)]",
    );
    assert.deepEqual(model.outputPorts, (await the.pool.load(model)).outputs);
    const dtype = typeof classes[0] === "string" ? "string" : "int64";
    assert.equal(
      (await the.pool.plan(model, { inputs: { X: x } })).outputs.output_label.dtype,
      dtype,
    );
    // So many rows that the outputs are streamed.
    for (const copies of [1, 60_000]) {
      const repeated = (rows) => Array(copies).fill(rows).flat();
      const given = { inputs: { X: repeated(x) } };
      const detached = await the.pool.submit(model, given);
      for (const { outputs } of [await the.pool.run(model, given), await detached.result()]) {
        const { output_label: label, output_probability: probability } = outputs;
        assert.deepEqual(
          [label.dtype, label.toArray()],
          [dtype, repeated(dtype === "string" ? labels : labels.map(BigInt))],
        );
        assert.deepEqual(probability.shape, [copies * x.length, 3]);
        assert.ok(
          repeated(odds.flat()).every((odd, i) => Math.abs(odd - probability.data[i]) < 1e-5),
        );
      }
      await detached.delete();
    }
    const call = model.call([x]);
    const { outputs } = await the.pool.run({
      best: gy.argMax(call.output(1), 1),
    });
    assert.deepEqual(
      outputs.best.toArray().map((column) => classes[column]),
      labels,
    );
    if (dtype === "string") assert.throws(() => gy.reshape(call, [-1]), /no op takes strings/);
    await the.pool.unload(model);
  });
}

test("an output that cannot be returned is named, and the others can be picked", async () => {
  const [model] = await sample("WITH_A_SEQUENCE");
  await assert.rejects(the.pool.run(model, { inputs: { x: [1, 2] } }), /pieces/);
  const { outputs } = await the.pool.run({ y: model.call([[1, 2]]).output(1) });
  assert.deepEqual(outputs.y.toArray(), [-1, -2]);
  await the.pool.unload(model);
});

test("a model's ports may have the names that the client gives its nodes", async () => {
  const source = `m (float[1] "model:1", float[1] Model_1) => (float[1] model, float[1] "__proto__") {
    model = Add("model:1", Model_1)
    "__proto__" = Sub("model:1", Model_1) }`;
  const [model] = await sample(`parsed(${JSON.stringify(source)})`);
  const { outputs } = await the.pool.run(model, {
    inputs: { "model:1": [10], Model_1: [1] },
  });
  assert.deepEqual(
    Object.entries(outputs).map(([name, { data }]) => [name, data[0]]),
    [
      ["model", 11],
      ["__proto__", 9],
    ],
  );
  await the.pool.unload(model);
});

test("an input that has a default can be fed", async () => {
  // y = x + b, where b is an input and also the initializer [3].
  const file =
    "CAk6VwoQCgF4CgFiEgF5IgNBZGQ6ABIBbSoNCAEQAUIBYkoEAABAQFoPCgF4EgoKCAgBEgQKAggBWg8K" +
    "AWISCgoICAESBAoCCAFiDwoBeRIKCggIARIECgIIAUIECgAQEg==";
  const path = join(newFolder(), "sum.onnx");
  writeFileSync(path, Buffer.from(file, "base64"));
  for (const way of ["whole", "split"]) {
    const model = await gy.model(path, { run: way });
    const sum = async (inputs) => (await the.pool.run(model, { inputs })).outputs.y.toArray();
    assert.deepEqual([await sum({ x: [1] }), await sum({ x: [1], b: [5] })], [[4], [6]]);
  }
});

test("a model is published, called by name, rolled back and removed", async () => {
  const { pool } = the;
  const first = await pool.publish(await gy.model(TINY), "tiny", {
    device: "/gpu:1",
  });
  assert.deepEqual([first.version, first.versions[0].replicas], [1, ["/device:GPU:1"]]);
  const named = await pool.model("tiny");
  assert.deepEqual((await pool.run(named, { inputs })).outputs.y.toArray(), [[5, 0]]);

  await pool.publish(await gy.model(TINY, { run: "split" }), "tiny", {
    shared: true,
  });
  const out = gy.neg(named.call([gy.input("x", "float32")], { name: "call" }).output(1));
  const way = async () => {
    const { outputs, placement } = await pool.run({ out }, { inputs });
    assert.deepEqual(outputs.out.toArray(), [[-5, 2]]);
    return placement.find(({ node }) => node === "call").modelRun;
  };
  assert.equal(await way(), "split");
  assert.equal((await pool.rollback("tiny")).version, 1);
  await assert.rejects(pool.rollback("tiny"), { reason: "NO_EARLIER_VERSION" });
  assert.equal((await pool.updateModel("tiny", { keepLoaded: true })).keepLoaded, true);
  await assert.rejects(pool.publish(named, "copy"), {
    reason: "INVALID_REQUEST",
  });
  await pool.removeModel("tiny:2");
  const [listed] = await pool.namedModels();
  assert.deepEqual([listed.shared, listed.versions.length], [true, 1]);
  await pool.removeModel("tiny");
  await assert.rejects(way(), { reason: "MODEL_NAME_NOT_FOUND" });
  await assert.rejects(pool.removeModel("tiny"), {
    reason: "MODEL_NAME_NOT_FOUND",
  });
});
