// Making nodes. No server is needed.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import * as gy from "gpuyard";

const x = (...shape) => gy.input("x", "float32", shape);

test("import and require share one copy", () => {
  const required = createRequire(import.meta.url)("gpuyard");
  for (const name of Object.keys(required)) assert.equal(gy[name], required[name], name);
  assert.equal(gy.device("/gpu:1", () => required.constant(1)).device, "/gpu:1");
});

test("an operator on a node is an error, not NaN", () => {
  for (const misuse of [() => x(2) * 2, () => x(2) + 1, () => -x(2), () => x(2) > 0]) {
    assert.throws(misuse, /mul\(x, 2\)/);
  }
  assert.equal(`${x(2)}`, "[Node x]");
});

test("shapes are inferred as far as they are known", () => {
  for (const [node, shape] of [
    [gy.add(x(null, 1, 3), x(4, null)), [null, 4, 3]],
    [gy.add(x(0), x(1)), [0]],
    [gy.add(gy.input("any", "float32"), 1), null],
    [gy.matMul(x(5, 1, null, 3), x(7, null, 2)), [5, 7, null, 2]],
    [gy.matMul(x(3), x(3)), []],
    [gy.reshape(x(null, 6), [0, -1, 2]), [null, null, 2]],
    [gy.slice(x(null, 6), [1, 1], [2, -1]), [null, 4]],
    [gy.squeeze(x(null, 1)), null],
    [gy.squeeze(x(null, 1), [0]), [1]],
    [gy.unsqueeze(x(null), [-1, 0]), [1, null, 1]],
    [gy.reduceSum(gy.input("any", "float32")), []],
    [gy.conv(x(null, 3, 8, null), x(5, 3, 3, 3)), [null, 5, 6, null]],
    [gy.einsum("...ij,...jk->...ik", [x(null, 2, 3), x(3, null)]), [null, 2, null]],
    [gy.concat([x(null, 2), x(3, null)], 1), [3, null]],
    [gy.split(x(null, 5), 2, 1)[1], [null, 2]],
    [gy.randomNormal(gy.shape(x(null, 4))), [null, 4]],
    [gy.slice(x(4, 5), [0], gy.input("ends", "int64")), [null, 5]],
  ]) {
    assert.deepEqual(node.shape, shape);
  }
});

test("mistakes are raised on the line that makes them", () => {
  for (const [build, reason, message] of [
    [() => gy.matMul(x(2, 3), x(2, 3)), "SHAPE_MISMATCH", /^MatMul: .*\[2, 3\] by \[2, 3\]/],
    [() => gy.matMul(x(2, 1, 1), x(3, 1, 1)), "SHAPE_MISMATCH", /batch/],
    [() => gy.matMul(x(2), 2), "SHAPE_MISMATCH", /scalar/],
    [() => gy.add(x(2), x(3), { name: "total" }), "SHAPE_MISMATCH", /^Add "total": /],
    [() => gy.add(x(2), new Float64Array(2)), "DTYPE_MISMATCH", /float32 and float64/],
    [() => gy.add(gy.input("i", "int32"), 0.5), "INVALID_TENSOR", /whole numbers/],
    [() => gy.add(x(2)), "INVALID_TENSOR", /not undefined/],
    [() => gy.addN([]), "INVALID_GRAPH", /at least one/],
    [() => gy.addN(x(2), x(2)), "INVALID_REQUEST", /in one list/],
    [() => gy.reshape(x(2, 3), [4, -1]), "SHAPE_MISMATCH", /6 elements/],
    [() => gy.reshape(x(2, 3), [-1, -1]), "SHAPE_MISMATCH", /only one/],
    [() => gy.squeeze(x(2, 1), [0]), "SHAPE_MISMATCH", /not of size 1/],
    [() => gy.unsqueeze(x(2), [2]), "SHAPE_MISMATCH", /out of range/],
    [() => gy.slice(x(2), [0], [1], { steps: [0] }), "INVALID_GRAPH", /step/],
    [() => gy.slice(x(2), [0.5], [1]), "INVALID_REQUEST", /whole numbers/],
    [() => gy.input("x", "float32", [-1]), "INVALID_TENSOR", /null/],
    [() => gy.randomUniform([1], { seed: 2 ** 53 }), "INVALID_TENSOR", /bigint/],
    [() => gy.neg(x(1), { device: "/gpu:0" }), "INVALID_REQUEST", /unknown option 'device'/],
    [() => gy.sqrt(gy.input("i", "int32")), "DTYPE_MISMATCH", /^Sqrt: .*bfloat16, not int32/],
    [() => gy.where(x(2), 1, 2), "DTYPE_MISMATCH", /the condition/],
    [() => gy.gather(x(2), x(1)), "DTYPE_MISMATCH", /indices/],
    [() => gy.reshape(x(2), x(1)), "DTYPE_MISMATCH", /shape must be/],
    [() => gy.randomNormal([1], { dtype: "int8" }), "DTYPE_MISMATCH", /not int8/],
    [() => gy.cast(x(2), "float"), "INVALID_TENSOR", /unknown dtype/],
    [() => gy.expand(x(2), [-1]), "INVALID_TENSOR", /0 or more/],
    [() => gy.constantOfShape([2], 300, { dtype: "uint8" }), "INVALID_TENSOR", /255/],
    [() => gy.reduceSum(x(2), { keepDims: true }), "INVALID_REQUEST", /axes must be/],
    [() => gy.pad(x(2), [1, 1], { mode: "zero" }), "INVALID_REQUEST", /reflect/],
    [() => gy.reduceSum(x(2, 3), [1, -1]), "SHAPE_MISMATCH", /repeat an axis/],
    [() => gy.softmax(x(2), 1), "SHAPE_MISMATCH", /out of range/],
    [() => gy.clip(x(2), [0, 1]), "SHAPE_MISMATCH", /scalar/],
    [() => gy.layerNormalization(x(2, 3), x(2)), "SHAPE_MISMATCH", /scale has shape/],
    [() => gy.gemm(x(2, 3), x(3, 4), x(3)), "SHAPE_MISMATCH", /does not broadcast/],
    [() => gy.einsum("ij,jk", [x(2, 3), x(2, 3)]), "SHAPE_MISMATCH", /size of 'j'/],
    [() => gy.einsum("ii", [x(2, 3)]), "SHAPE_MISMATCH", /does not suit/],
    [() => gy.conv(x(1, 3, 5), x(4, 2, 1)), "SHAPE_MISMATCH", /channels/],
    [() => gy.conv(x(1, 3, 5), x(4, 3, 1), x(3)), "SHAPE_MISMATCH", /bias/],
    [() => gy.maxPool(x(1, 1, 2), [3]), "SHAPE_MISMATCH", /does not fit/],
    [() => gy.transpose(x(2, 3), [0]), "SHAPE_MISMATCH", /perm/],
    [() => gy.concat([x(2, 3), x(2, 4)]), "SHAPE_MISMATCH", /cannot join/],
    [() => gy.split(x(5), [2, 2]), "SHAPE_MISMATCH", /cannot split/],
    [() => gy.split(x(5), gy.input("s", "int64")), "SHAPE_MISMATCH", /length/],
    [() => gy.pad(x(2), [-3, 5]), "SHAPE_MISMATCH", /crop/],
    [() => gy.einsum("ij->k", [x(2, 3)]), "INVALID_GRAPH", /letter/],
    [() => gy.range(0, 1, 0), "INVALID_GRAPH", /delta/],
  ]) {
    assert.throws(build, {
      code: "INVALID_ARGUMENT",
      reason,
      message,
      location: /building\.test\.mjs:\d+:\d+$/,
    });
  }
});

test("plain numbers take the other operand's dtype", () => {
  const wide = gy.input("wide", "float64");
  for (const node of [gy.sub(1, wide), gy.div(wide, [1, 2]), gy.addN([1, wide, 2])]) {
    assert.deepEqual(
      new Set([node, ...node.inputs].map(({ dtype }) => dtype)),
      new Set(["float64"]),
    );
  }
});

test("op functions can be passed to map and reduce", () => {
  assert.deepEqual([x(2, 3), x(3, 4), x(4, 5)].map(gy.neg).reduce(gy.matMul).shape, [2, 5]);
  assert.throws(() => [x(2), x(3)].reduce(gy.add), { location: /building\.test\.mjs/ });
});

test("the innermost scope wins, and ends with its function", () => {
  const hint = () => gy.constant(1).device;
  gy.device("/gpu:0", () => {
    assert.equal(gy.device("/cpu:0", hint), "/cpu:0");
    assert.equal(gy.device(null, hint), undefined);
    assert.equal(gy.colocateWith(x(1), hint), undefined);
    assert.throws(() => gy.device("/gpu:1", () => gy.addN([])));
    assert.equal(hint(), "/gpu:0");
  });
  assert.equal(hint(), undefined);
  assert.throws(() => gy.device("/gpu:0"), /must be a function/);
  assert.throws(() => gy.device(0, hint), /a hint like/);
});

test("scopes survive await, and do not leak between tasks", async () => {
  const hints = Array.from({ length: 20 }, (_, index) => `/gpu:${index}`);
  const tasks = hints.map((hint, index) =>
    gy.device(hint, async () => {
      for (let turn = 0; turn <= index % 3; turn++) await nextTurn();
      return gy.constant(1).device;
    }),
  );
  await nextTurn();
  assert.equal(gy.constant(1).device, undefined);
  assert.deepEqual(await Promise.all(tasks), hints);
});

test("an operand's list is never rounded to suit the other operand", () => {
  const rows = [Float64Array.of(1700000001.5)];
  assert.equal(gy.add(1, rows).dtype, "float64");
  assert.equal(gy.add(x(1), [Uint8Array.of(1)]).dtype, "float32");
  assert.throws(() => gy.add(x(1), rows), /float32 and float64/);
  assert.throws(() => gy.add(x(1), 2n ** 53n + 1n), /float32 cannot hold/);
  assert.throws(() => gy.mul(gy.input("h", "float16"), 1e6), /float16 cannot hold/);
});

test("a call that reads as a reduction is refused, with both spellings", () => {
  for (const [op, message] of [
    [gy.max, /reduceMax\(x, axis\).*maximum\(x, y\)/],
    [gy.min, /reduceMin\(x, axis\).*minimum\(x, y\)/],
    [gy.sum, /reduceSum\(x, axis\).*addN\(\[x, y\]\)/],
    [gy.mean, /reduceMean\(x, axis\).*mean\(\[x, y\]\)/],
  ]) {
    const [m, pair] = [x(2, 2), [x(2), x(2)]];
    for (const args of [
      [m],
      [m, 1],
      [m, [0, 1]],
      [pair, 1],
      [pair, { axis: 0 }],
      [
        [
          [1, 2],
          [3, 4],
        ],
      ],
      [new Float32Array(2)],
    ]) {
      assert.throws(() => op(...args), { reason: "INVALID_GRAPH", message });
    }
    assert.deepEqual(
      [pair, [m, 1]].map(op).map(({ shape }) => shape),
      [[2], [2, 2]],
    );
  }
  assert.deepEqual(
    gy.addN([
      [1, 2],
      [3, 4],
    ]).shape,
    [2],
  );
});

test("a number in the place of options is not ignored", () => {
  for (const build of [
    () => gy.leakyRelu(x(2), 0.2),
    () => gy.round(x(2), 2),
    () => gy.add(x(2), 1, 2),
    () => gy.reduceSum(x(2, 2), 0, 1),
    () => gy.randomUniform([2], 5, 10),
    () => gy.maxPool(x(1, 1, 4), [2], 2),
  ]) {
    assert.throws(build, /options must be an object/);
  }
});
