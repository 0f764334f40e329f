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
    const { outputs, placement } = await the.pool.run(model, { inputs, device: "/gpu:1" });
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
