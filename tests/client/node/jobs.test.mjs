import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import * as gy from "gpuyard";
import { connect, randomFloats, runScript, shared, smallJob } from "./harness.mjs";

const the = shared();
const deviceOf = ({ placement }, name) => placement.find(({ node }) => node === name).device;

test("devices are listed, by type too", async () => {
  const gpus = await the.pool.listDevices("GPU");
  assert.deepEqual(
    gpus.map(({ name, emulated }) => [name, emulated]),
    [
      ["/device:GPU:0", true],
      ["/device:GPU:1", true],
    ],
  );
  const all = await the.pool.listDevices();
  assert.equal(all.at(-1).type, "CPU");
  assert.ok(all.at(-1).memoryTotalBytes > 0);
  assert.match(all.notes.join(), /CUDA_VISIBLE_DEVICES/);
});

test("a watch shows a change, and ends on abort", async () => {
  const controller = new AbortController();
  const watch = the.pool.watchDevices("GPU", { intervalMs: 10, signal: controller.signal });
  let [, gpu] = (await watch.next()).value;
  assert.equal(gpu.memoryLiveBytes, 0);
  const resident = await the.pool.put(new Float32Array(1000), { device: "/gpu:1" });
  while (gpu.memoryLiveBytes < 4000) [, gpu] = (await watch.next()).value;
  await resident.free();
  controller.abort();
  await assert.rejects(watch.next(), { name: "AbortError" });
});

test("a seed is exact, and gives the same values on every device", async () => {
  const draw = (hint, seed) =>
    gy.device(hint, () => gy.randomUniform([50], { seed, low: 2, high: 3 }));
  const seed = 2n ** 53n + 1n;
  const { outputs } = await the.pool.run({
    a: draw("cpu", seed),
    b: draw("gpu", seed),
    c: draw("cpu", seed - 1n),
  });
  assert.deepEqual(outputs.a.data, outputs.b.data);
  assert.notDeepEqual(outputs.a.data, outputs.c.data);
  assert.ok(outputs.a.data.every((value) => value >= 2 && value < 3));
});

test("reference program B matches a float64 reference", async () => {
  const n = 24;
  const inputs = {
    A: gy.tensor(randomFloats(n * n, 1), [n, n]),
    B: gy.tensor(randomFloats(n * n, 2), [n, n]),
  };
  const power = (m, times) =>
    Array(10)
      .fill(m)
      .reduce((product) => times(m, product), m);
  const multiply = (a, b) =>
    a.map((row) => row.map((_, j) => row.reduce((total, value, k) => total + value * b[k][j], 0)));
  const [a, b] = [inputs.A, inputs.B].map((m) => power(m.toArray(), multiply).flat());
  const chains = ["A", "B"].map((name, gpu) =>
    gy.device(`/gpu:${gpu}`, () => power(gy.input(name, "float32"), gy.matMul)),
  );
  const result = await the.pool.run(
    { sum: gy.device("/cpu:0", () => gy.addN(chains)) },
    { inputs },
  );
  assert.ok(
    a.every((value, i) => Math.abs(result.outputs.sum.data[i] / (value + b[i]) - 1) < 1e-4),
  );
  assert.equal(deviceOf(result, "sum"), "/device:CPU:0");
  assert.ok(
    result.copies.some(
      ({ source, sizeBytes }) => source === "/device:GPU:1" && sizeBytes === n * n * 4,
    ),
  );
  assert.ok(result.runSeconds > 0 && result.jobId !== "");
});

test("colocated nodes follow one that no output needs", async () => {
  const anchor = gy.device("/gpu:1", () => gy.constant(new Float32Array(100_000)));
  const out = gy.device("/gpu:0", () => gy.colocateWith(anchor, () => gy.add(1, 2)));
  assert.equal(deviceOf(await the.pool.run({ out }), "out"), "/device:GPU:1");
});

test("a listed device is a hint, and null lifts a colocation", async () => {
  const [, gpu] = await the.pool.listDevices("GPU");
  const anchor = gy.device(gpu, () => gy.constant(1));
  const out = gy.colocateWith(anchor, () => gy.device(null, () => gy.neg(anchor)));
  const result = await the.pool.run({ anchor, out }, { device: "/gpu:0" });
  assert.deepEqual(
    [deviceOf(result, "anchor"), deviceOf(result, "out")],
    [gpu.name, "/device:GPU:0"],
  );
});

test("concurrent HTTP requests each keep their own scope", async (t) => {
  const web = createServer(async (request, response) => {
    const out = await gy.device(request.url, async () =>
      gy.add(await nextTurn(1), await nextTurn(2)),
    );
    response.end(deviceOf(await the.pool.run({ out }), "out"));
  });
  await once(web.listen(0, "127.0.0.1"), "listening");
  t.after(() => web.close().closeAllConnections());
  const hints = Array.from(
    { length: 30 },
    (_, i) => `/device:${["GPU:0", "GPU:1", "CPU:0"][i % 3]}`,
  );
  const ask = async (hint) => (await fetch(`http://127.0.0.1:${web.address().port}${hint}`)).text();
  assert.deepEqual(await Promise.all(hints.map(ask)), hints);
});

test("a chain of 100,000 nodes runs", async () => {
  const one = gy.constant(1);
  let out = one;
  for (let i = 0; i < 100_000; i++) out = gy.add(out, one);
  const result = await the.pool.run({ out }, { device: "/cpu:0" });
  assert.equal(result.outputs.out.toArray(), 100_001);
  assert.deepEqual([result.summarized, result.placement], [true, []]);
  assert.equal(result.devices[0].nodes, 100_001);
});

test("outputs may have any keys, and share a node", async () => {
  const x = gy.input("x", "float32");
  const y = gy.neg(x);
  const nodes = { x: y, "a:1": y, ["__proto__"]: gy.neg(y), Neg_1: x, "": gy.add(y, y) };
  const { outputs } = await the.pool.run(nodes, { inputs: { x: 3 } });
  assert.deepEqual(Object.keys(outputs), Object.keys(nodes));
  assert.deepEqual(
    Object.values(outputs).map((value) => value.toArray()),
    [-3, -3, 3, 3, -6],
  );
});

test("a constant keeps the value that it was made with", async () => {
  const data = Float32Array.of(1);
  const out = gy.constant(data);
  data[0] = 2;
  assert.deepEqual((await the.pool.run({ out })).outputs.out.toArray(), [1]);
});

test("a plan needs only the inputs' types", async () => {
  const out = gy.device("/gpu:1", () =>
    gy.matMul(gy.input("x", "float32"), gy.tensor(new Float32Array(90_000), [300, 300])),
  );
  for (const x of [{ dtype: "float32", shape: [1, 300] }, [Array(300).fill(0)]]) {
    const plan = await the.pool.plan({ out }, { inputs: { x } });
    assert.deepEqual(plan.outputs, { out: { dtype: "float32", shape: [1, 300] } });
    assert.equal(deviceOf(plan, "out"), "/device:GPU:1");
    assert.ok(plan.predictedSeconds > 0);
  }
});

test("the server's errors are typed, and point at the line that made the node", async () => {
  const faulty = gy.matMul(gy.input("a", "float32"), [[1, 2]], { name: "faulty" });
  const outputs = { out: gy.neg(faulty) };
  const step = await the.pool.prepare(outputs);
  const inputs = { a: [[1, 2]] };
  for (const call of [
    () => the.pool.run(outputs, { inputs }),
    () => the.pool.plan(outputs, { inputs }),
    () => step(inputs),
  ]) {
    const error = await call().catch((thrown) => thrown);
    assert.ok(error instanceof gy.InvalidArgumentError && error instanceof gy.GpuyardError);
    assert.deepEqual(
      [error.code, error.reason, error.fields.node],
      ["INVALID_ARGUMENT", "SHAPE_MISMATCH", "faulty"],
    );
    const [, file, line] = /^(.*):(\d+):\d+$/.exec(error.location);
    assert.match(readFileSync(file, "utf8").split("\n")[line - 1], /const faulty =/);
    assert.ok(error.message.includes(error.location));
  }
});

test("a job that cannot fit is refused with its facts", async () => {
  const out = gy.add(gy.randomUniform([1e6, 1]), gy.randomUniform([1, 1e6]));
  const error = await the.pool.run({ out }).catch((thrown) => thrown);
  assert.ok(error instanceof gy.ResourceExhaustedError);
  assert.equal(error.fields.node, "out");
  assert.ok(Number(error.fields.needed_bytes) >= 4e12);
});

test("bad calls are refused by name", async () => {
  const x = gy.input("x", "int64");
  for (const [args, expected] of [
    [[x], /such as \{ out: node \}/],
    [[{ out: 1 }], /output "out" must be a node/],
    [[{ x }], { reason: "MISSING_INPUT", location: /jobs\.test/ }],
    [[{ x }, { x: 1 }], /unknown option 'x'; the options are inputs/],
    [[{ x }, { inputs: { x: "1" } }], /input "x": /],
    [[{ x }, { inputs: { x: 1 }, keep: ["y"] }], /cannot keep 'y'/],
    [[{ x }, { timeoutMs: NaN }], /timeoutMs must be/],
    [[{ x, y: gy.input("x", "int64") }], /two nodes are named "x"/],
    [[smallJob("/gpu:9")], { name: "FailedPreconditionError", reason: "DEVICE_NOT_FOUND" }],
  ]) {
    await assert.rejects(the.pool.run(...args), expected);
  }
});

test("warnings are in the result, and go to onWarning", async (t) => {
  const heard = [];
  const pool = await connect(t, the.server, { onWarning: (warning) => heard.push(warning) });
  const { warnings } = await pool.run(smallJob("/gpu:9"), { softPlacement: true });
  assert.ok(warnings.length > 0);
  assert.deepEqual(heard, warnings);
});

test("by default each warning is shown once", async () => {
  const script = `
    import * as gy from "gpuyard";
    const pool = await gy.connect("${the.server.address}");
    const out = gy.device("/gpu:9", () => gy.constant(1));
    for (let i = 0; i < 3; i++) await pool.run({ out }, { softPlacement: true });`;
  assert.equal((await runScript(script)).stderr.match(/GpuyardWarning: /g).length, 1);
});
