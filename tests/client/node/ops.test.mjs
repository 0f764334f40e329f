// Every op, through a real server.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as gy from "gpuyard";
import { run, shared } from "./harness.mjs";
import { opCases } from "./op_cases.mjs";

const the = shared();

/** Builds the cases that take `dtype`, on inputs that state as much of their shapes as `declare` gives. */
function build(dtype, declare = (shape) => shape) {
  const inputs = {};
  let own;
  const input = (values, shape = [values.length], fixed) => {
    const name = `in${Object.keys(inputs).length + Object.keys(own).length}`;
    const elements = fixed || dtype === "float32" ? values : values.map(() => 1);
    own[name] = gy.tensor(elements, shape, fixed ?? dtype);
    return gy.input(name, fixed ?? dtype, declare(shape));
  };
  const cases = opCases(input).flatMap(([make, expected], index) => {
    own = {};
    try {
      const node = make();
      Object.assign(inputs, own);
      return [{ key: `case${index}`, node, expected, label: `${node.op} of ${dtype}: ${make}` }];
    } catch (error) {
      if (dtype !== "float32" && error.reason === "DTYPE_MISMATCH") return [];
      throw error;
    }
  });
  return { cases, inputs, outputs: Object.fromEntries(cases.map(({ key, node }) => [key, node])) };
}

test("each of the server's ops has a function", async () => {
  const { stdout } = await run(process.env.GPUYARD_SERVER, ["--list-ops-json"]);
  const names = new Set(Object.keys(gy).map((name) => name.toLowerCase()));
  for (const { op } of JSON.parse(stdout)) assert.ok(names.has(op.toLowerCase()), op);
});

test("each op computes what it should", async () => {
  const { cases, inputs, outputs } = build("float32");
  const result = await the.pool.run(outputs, { inputs });
  for (const { key, expected, label } of cases) {
    const actual = Array.from(result.outputs[key].data, Number);
    const close = expected.every(
      (value, i) => Math.abs(actual[i] - value) <= 2e-5 * Math.max(1, Math.abs(value)),
    );
    assert.ok(close && actual.length === expected.length, `${label} gave ${actual}`);
  }
});

test("the inferred types are the server's, for every dtype that an op accepts", async () => {
  const floats = ["float32", "float64", "float16", "bfloat16"];
  for (const dtype of [...floats, "int32", "int64", "uint8", "int8", "bool"]) {
    const { cases, inputs, outputs } = build(dtype);
    const plan = await the.pool.plan(outputs, { inputs });
    for (const { key, node, label } of cases) {
      const actual = plan.outputs[key];
      // A size may stay unknown only if a node's value decides it.
      const open = /list\(|gy\.range\(1/.test(label);
      const shape = node.shape.map((size, axis) => (open ? (size ?? actual.shape[axis]) : size));
      assert.deepEqual({ dtype: node.dtype, shape }, actual, label);
    }
  }
});

test("what is inferred from unknown sizes or ranks is true", async () => {
  for (const declare of [
    (shape) => shape.map(() => null),
    (shape) => shape.map((size, axis) => (axis ? size : null)),
    () => null,
  ]) {
    const { cases, inputs, outputs } = build("float32", declare);
    const plan = await the.pool.plan(outputs, { inputs });
    for (const { key, node, label } of cases) {
      const { shape } = plan.outputs[key];
      assert.deepEqual(node.shape?.map((size, axis) => size ?? shape[axis]) ?? shape, shape, label);
    }
  }
});

test("large integers are exact", async () => {
  const odd = 2n ** 53n + 1n;
  const sum = gy.add(gy.range(odd, odd + 2n), gy.constantOfShape([1], odd));
  assert.deepEqual(sum.shape, [2]);
  assert.deepEqual((await the.pool.run({ sum })).outputs.sum.toArray(), [2n * odd, 2n * odd + 1n]);
});

test("outputs of one op can be returned twice, kept, and colocated with", async () => {
  const [a, b, c] = gy.device("/gpu:1", () => gy.split(gy.input("x", "float32"), 3));
  const sum = gy.colocateWith(c, () => gy.add(b, c));
  const { outputs, placement } = await the.pool.run(
    { b, again: b, a, sum },
    { inputs: { x: [1, 2, 3] }, keep: ["again"] },
  );
  const again = await outputs.again.download();
  await outputs.again.free();
  assert.deepEqual(
    [outputs.a, outputs.b, again, outputs.sum].map((each) => each.toArray()),
    [[1], [2], [2], [5]],
  );
  assert.equal(placement.filter(({ op }) => op === "Split").length, 1);
  assert.equal(placement.find(({ node }) => node === "sum").device, "/device:GPU:1");
});

test("a small input decides a shape beside a streamed one, and in a plan", async () => {
  const out = gy.reduceSum(gy.reshape(gy.input("x", "uint8"), gy.input("sizes", "int64")), 1);
  const x = new Uint8Array(3 << 20);
  assert.deepEqual(
    (await the.pool.run({ out }, { inputs: { x, sizes: [3, -1] } })).outputs.out.shape,
    [3],
  );
  const step = await the.pool.prepare({ out });
  const sizes = gy.tensor([6n, -1n]);
  assert.deepEqual((await step.plan({ x, sizes })).outputs.out.shape, [6]);
  await assert.rejects(step.plan({ x, sizes: { dtype: "int64", shape: [2] } }), {
    reason: "SHAPE_NOT_STATIC",
    location: /ops\.test/,
  });
});

test("a fault in the data points at the line that made its node", async () => {
  const x = gy.input("x", "int32");
  for (const [out, reason] of [
    [gy.div(1, x), "DIVISION_BY_ZERO"],
    [gy.gather([1, 2], gy.add(x, 2)), "INDEX_OUT_OF_RANGE"],
  ]) {
    await assert.rejects(the.pool.run({ out }, { inputs: { x: [0] } }), {
      reason,
      location: /ops\.test/,
    });
  }
});

test("fusion shows in partOf, unless it is turned off", async () => {
  const x = gy.input("x", "float32");
  const inputs = { x: new Float32Array(5000) };
  const step = await the.pool.prepare(
    { out: gy.reduceSum(gy.exp(x, { name: "inner" })) },
    { unfused: true },
  );
  const partOf = ({ placement }) => placement.find(({ node }) => node === "inner").partOf;
  assert.equal(partOf(await step(inputs)), "");
  assert.equal(partOf(await step.plan(inputs)), "");
  assert.equal(partOf(await step(inputs, { unfused: false })), "out");
});

test("fast precision says which shortcuts it took", async () => {
  const m = gy.input("m", "float32");
  const outputs = { power: Array(11).fill(m).reduce(gy.matMul) };
  const inputs = { m: gy.tensor(new Float32Array(64 * 64), [64, 64]) };
  assert.deepEqual((await the.pool.run(outputs, { inputs })).shortcuts, []);
  for (const call of ["run", "plan"]) {
    assert.notDeepEqual(
      (await the.pool[call](outputs, { inputs, precision: "fast" })).shortcuts,
      [],
    );
  }
  await assert.rejects(the.pool.run(outputs, { inputs, precision: "quick" }), /precision/);
});

test("sums, products and means of integers are NumPy's", async () => {
  const cases = [
    ["uint8", Array(1000).fill(200)],
    ["int8", [-100, -100, 7]],
    ["int32", [2 ** 31 - 1, 2 ** 31 - 1]],
    ["int64", [1, 0, 1, 1]],
    ["bool", [true, false, true, true]],
  ];
  const script = `import json, sys, numpy as np
for dtype, values in json.loads(sys.argv[1]):
    x = np.array(values, dtype)
    print(x.sum(), x[:4].prod(), x.mean())`;
  const lines = (await run("python", ["-c", script, JSON.stringify(cases)])).stdout.split("\n");
  for (const [index, [dtype, values]] of cases.entries()) {
    const x = gy.input("x", dtype);
    const nodes = {
      sum: gy.reduceSum(x),
      product: gy.reduceProd(gy.slice(x, [0], [4])),
      mean: gy.reduceMean(x),
    };
    const { outputs } = await the.pool.run(nodes, { inputs: { x: values } });
    const [sum, product, mean] = lines[index].split(" ");
    assert.deepEqual(
      [outputs.sum.toArray(), outputs.product.toArray()],
      [BigInt(sum), BigInt(product)],
    );
    assert.ok(Math.abs(outputs.mean.toArray() / mean - 1) < 1e-15, `the mean of ${dtype}`);
  }
});

test("a reduction's dtype chooses what it computes in", async () => {
  const { outputs } = await the.pool.run({
    wrapped: gy.reduceSum(new Uint8Array(1000).fill(200), null, { dtype: "uint8" }),
    exact: gy.reduceSum([1700000001.5, 1], null, { dtype: "float64" }),
  });
  assert.deepEqual([outputs.wrapped.toArray(), outputs.exact.toArray()], [64, 1700000002.5]);
});

test("settings, options and outputs of each kind reach the server", async () => {
  const x = gy.constant([[3, 1, 2]]);
  const top = gy.topK(x, 2);
  const bytes = gy.quantizeLinear(x, 0.5, 10);
  const cell = gy.constant([[[1]]]);
  const cases = [
    [top.output(1), "int64", [0, 2]],
    [gy.topK(x, gy.constant([1n]), -1, { largest: false }), "float32", [1]],
    [gy.resize(x, { scales: [1, 2] }), "float32", [3, 3, 1, 1, 2, 2]],
    [gy.resize(x, { scales: gy.constant([2, 1]) }), "float32", [3, 1, 2, 3, 1, 2]],
    [bytes, "uint8", [16, 12, 14]],
    [gy.dequantizeLinear(bytes, 0.5, 10), "float32", [3, 1, 2]],
    [gy.oneHot([1], 2, [0.5, 7]), "float32", [0.5, 7]],
    [gy.rnn([[[3]]], cell, cell, { activations: ["Relu"] }).output(1), "float32", [3]],
  ];
  const { outputs } = await the.pool.run({ ...cases.map(([node]) => node) });
  cases.forEach(([node, dtype, values], index) => {
    const actual = [node.dtype, outputs[index].dtype, Array.from(outputs[index].data, Number)];
    assert.deepEqual(actual, [dtype, dtype, values], node.op);
  });
});
