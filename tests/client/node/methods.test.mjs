// The methods of nodes, against those of NumPy's arrays.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as gy from "gpuyard";
import { run, shared } from "./harness.mjs";

const the = shared();

const SHAPE = [2, 3, 4];
const REDUCTIONS = ["sum", "prod", "mean", "var", "std", "max", "min", "any", "all"];
const CALLS = [
  ...REDUCTIONS.flatMap((name) => [
    [name, []],
    [name, [-1]],
    [name, [[0, 2]], { keepDims: true }],
  ]),
  ...["argmax", "argmin"].flatMap((name) => [
    [name, []],
    [name, [1]],
    [name, [null], { keepDims: true }],
  ]),
  ["std", [1], { ddof: 1 }],
  ["sum", [0], { dtype: "float64" }],
  ["argsort", []],
  ["argsort", [null]],
  ["cumsum", []],
  ["cumsum", [-2]],
  ["cumprod", [1]],
  ["astype", ["float64"]],
  ["reshape", [4, -1]],
  ["reshape", [[-1]]],
  ["flatten", []],
  ["transpose", []],
  ["transpose", [1, -1, 0]],
  ["swapaxes", [0, -2]],
  ["take", [[5, -1]]],
  ["take", [1, 1]],
];
const OF_NUMBERS = [
  ["clip", [1, 3]],
  ["clip", [null, 2]],
  ["round", []],
  ["round", [-1]],
];

const SCRIPT = `import json, sys, numpy as np
dtype, shape, calls = json.loads(sys.argv[1])
x = np.random.default_rng(0).uniform(0 if dtype[0] == "u" else -7, 7, shape)
x = x > 0 if dtype == "bool" else x.astype(dtype)
results = []
for name, args, *options in calls:
    args = [tuple(it) if isinstance(it, list) and name != "take" else it for it in args]
    options = {key.lower(): value for it in options for key, value in it.items()}
    y = getattr(x, name)(*args, **options, **({"kind": "stable"} if name == "argsort" else {}))
    results.append([y.dtype.name, y.shape, y.astype(float).ravel().tolist()])
print(json.dumps([x.tolist(), results]))`;

for (const dtype of ["float32", "float64", "int32", "uint8", "bool"]) {
  test(`the methods of ${dtype} give NumPy's results`, async () => {
    const calls = dtype === "bool" ? CALLS : [...CALLS, ...OF_NUMBERS];
    // Here plain numbers take the node's dtype, where NumPy's dot would widen it.
    if (dtype === "float64") calls.push(["dot", [2]], ["dot", [[1, 0, -2, 3]]]);
    const { stdout } = await run("python", ["-c", SCRIPT, JSON.stringify([dtype, SHAPE, calls])]);
    const [data, expected] = JSON.parse(stdout);
    const x = gy.input("x", dtype, [null, 3, 4]);
    const nodes = calls.map(([name, args, ...options]) => x[name](...args, ...options));
    const { outputs } = await the.pool.run({ ...nodes }, { inputs: { x: data } });
    expected.forEach(([type, shape, values], index) => {
      const [actual, label] = [outputs[index], JSON.stringify(calls[index])];
      assert.deepEqual(
        [actual.dtype, nodes[index].dtype, actual.shape],
        [type, type, shape],
        label,
      );
      const isClose = (value, at) =>
        Math.abs(Number(actual.data[at]) - value) <= 1e-5 * (1 + Math.abs(value));
      assert.ok(values.every(isClose), label);
    });
  });
}

test("the attributes say what is known", () => {
  const [x, open, any] = [SHAPE, [null, 3], null].map((shape) => gy.input("x", "float32", shape));
  assert.deepEqual([x.ndim, x.size, x.T.shape, x.mT.shape], [3, 24, [4, 3, 2], [2, 4, 3]]);
  assert.deepEqual([open.ndim, open.size, any.ndim], [2, null, null]);
});

test("a mistake in a method names the caller's line", () => {
  const x = gy.input("x", "float32", [2, 0]);
  for (const [misuse, message] of [
    [() => x.std(2), /axis 2/],
    [() => x.max(1), /at least one element/],
    [() => x.var(0, { axis: 1 }), /unknown option 'axis'/],
    [() => x.dot(gy.input("y", "float32", [3, 0, 3])), /dot is not supported/],
  ]) {
    assert.throws(misuse, { message, location: /methods\.test\.mjs/ });
  }
});
