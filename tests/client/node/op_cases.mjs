// A use of each op and each option, with the elements that it must give.
import * as gy from "gpuyard";

const M = [1, 2, 3, 4, 5, 6];
const V = [-1.5, 0, 2.5];
const P = [0.25, 1, 4];
const SPECIAL = [NaN, Infinity, -Infinity, 1];
const sigmoid = (x) => 1 / (1 + Math.exp(-x));
const total = (list) => list.reduce((a, b) => a + b);
const softmax = (list) => list.map((x) => Math.exp(x) / total(list.map(Math.exp)));

/**
 * `input(values, shape, dtype)` makes an operand, which is of the dtype being tried unless one is
 * given. Each case is a function that gives a node, and its elements for float32.
 */
export function opCases(input) {
  const m = () => input(M, [2, 3]);
  const v = () => input(V);
  const p = () => input(P);
  const image = () => input([1, 2, 3, 4, 5, 6, 7, 8, 9], [1, 1, 3, 3]);
  const line = () => input([1, 2, 3, 4, 5], [1, 1, 5]);
  const truths = (...values) => input(values, undefined, "bool");
  const list = (...values) => input(values, undefined, "int64");
  const unary = (op, values, reference) => [() => op(input(values)), values.map(reference)];
  const against = (op, expected) => [() => op(m(), input([3, 2, 1])), expected];
  const layerNorm = () =>
    gy.layerNormalization(input([1, 3, 2, 6], [2, 2]), input([2, 2]), input([1, 1]), {
      epsilon: 0,
    });

  return [
    [() => gy.constant(M, { shape: [3, 2], dtype: "int8" }), M],
    [() => gy.constantOfShape([2]), [0, 0]],
    [() => gy.constantOfShape([], true), [1]],
    [() => gy.constantOfShape(gy.shape(v()), 7, { dtype: "uint8" }), [7, 7, 7]],
    [() => gy.range(5, 0, -2), [5, 3, 1]],
    [() => gy.range(3, 0), []],
    [() => gy.range(0, 1, 0.25), [0, 0.25, 0.5, 0.75]],
    [() => gy.range(0, 0.3, 0.1), [0, 0.1, 0.2]],
    [() => gy.range(0, 2, 1, { dtype: "float64" }), [0, 1]],
    [() => gy.range(1, gy.gather(gy.shape(m()), 1)), [1, 2]],
    [() => gy.eyeLike(m(), { k: 1, dtype: "int32" }), [0, 1, 0, 0, 0, 1]],
    [() => gy.eyeLike(m()), [1, 0, 0, 0, 1, 0]],
    [() => gy.randomUniform(list(2), { low: 5, high: 5.00001 }), [5, 5]],
    [() => gy.randomNormal([1, 2], { mean: 3, scale: 1e-7, dtype: "float64", seed: 1 }), [3, 3]],

    against(gy.add, [4, 4, 4, 7, 7, 7]),
    against(gy.sub, [-2, 0, 2, 1, 3, 5]),
    against(gy.mul, [3, 4, 3, 12, 10, 6]),
    against(gy.div, [1 / 3, 1, 3, 4 / 3, 2.5, 6]),
    against(gy.pow, [1, 4, 3, 64, 25, 6]),
    [() => gy.pow(p(), input([2], [], "int32")), [0.0625, 1, 16]],
    [() => gy.pow(2, input([1, 3])), [2, 8]],
    [() => gy.mod(v(), 2), [0.5, 0, 0.5]],
    [() => gy.mod(v(), 2, { fmod: true }), [-1.5, 0, 0.5]],
    [() => gy.sum([v(), p(), 1]), [-0.25, 2, 7.5]],
    [() => gy.mean([v(), 1]), [-0.25, 0.5, 1.75]],
    [() => gy.min([v(), 1]), [-1.5, 0, 1]],
    [() => gy.max([1, v()]), [1, 1, 2.5]],
    [() => gy.minimum(v(), 1), [-1.5, 0, 1]],
    [() => gy.maximum(1, v()), [1, 1, 2.5]],
    [() => gy.clip(v(), 0, 1), [0, 0, 1]],
    [() => gy.clip(v(), null, input([1], [])), [-1.5, 0, 1]],
    [() => gy.clip(v(), 1), [1, 1, 2.5]],
    unary(gy.identity, V, (x) => x),
    unary(gy.neg, V, (x) => -x),
    ...["abs", "sign", "exp", "sin", "cos", "tanh", "floor", "ceil"].map((name) =>
      unary(gy[name], V, Math[name]),
    ),
    unary(gy.sqrt, P, Math.sqrt),
    unary(gy.log, P, Math.log),
    unary(gy.reciprocal, P, (x) => 1 / x),
    unary(gy.relu, V, (x) => Math.max(x, 0)),
    unary(gy.sigmoid, V, sigmoid),
    unary(gy.softplus, V, (x) => Math.log1p(Math.exp(x))),
    [() => gy.round(v()), [-2, 0, 2]],
    [() => gy.erf(input([1])), [0.8427008]],
    [() => gy.leakyRelu(v(), { alpha: 0.5 }), [-0.75, 0, 2.5]],
    [() => gy.elu(v(), { alpha: 2 }), [2 * Math.expm1(-1.5), 0, 2.5]],
    [() => gy.gelu(input([1])), [0.8413447]],
    [() => gy.gelu(input([1]), { approximate: "tanh" }), [0.841192]],

    against(gy.equal, [0, 1, 0, 0, 0, 0]),
    against(gy.less, [1, 0, 0, 0, 0, 0]),
    against(gy.lessOrEqual, [1, 1, 0, 0, 0, 0]),
    against(gy.greater, [0, 0, 1, 1, 1, 1]),
    against(gy.greaterOrEqual, [0, 1, 1, 1, 1, 1]),
    [() => gy.and(truths(0, 1, 1), truths(0, 0, 1)), [0, 0, 1]],
    [() => gy.or(truths(0, 1, 1), truths(0, 0, 1)), [0, 1, 1]],
    [() => gy.xor(truths(0, 1), true), [1, 0]],
    [() => gy.not(truths(0, 1)), [1, 0]],
    [() => gy.isNaN(input(SPECIAL)), [1, 0, 0, 0]],
    [() => gy.isInf(input(SPECIAL), { detectNegative: false }), [0, 1, 0, 0]],
    [() => gy.isInf(input(SPECIAL), { detectPositive: false }), [0, 0, 1, 0]],
    [() => gy.where([[true], [false]], 1, v()), [1, 1, 1, ...V]],
    [() => gy.cast(v(), "int32"), [-1, 0, 2]],
    [() => gy.castLike(v(), truths(1)), [1, 0, 1]],

    [() => gy.reduceSum(m()), [21]],
    [() => gy.reduceSum(m(), []), M],
    [() => gy.reduceSum(m(), list(-1)), [6, 15]],
    [() => gy.reduceProd(m(), 0), [4, 10, 18]],
    [() => gy.reduceMean(m(), [1], { keepDims: true }), [2, 5]],
    [() => gy.reduceMax(m(), null, { keepDims: true }), [6]],
    [() => gy.reduceMin(m(), list(0), { keepDims: true }), [1, 2, 3]],
    [() => gy.argMax(m()), [1, 1, 1]],
    [() => gy.argMin(input([1, 1, 2]), -1, { keepDims: true, selectLastIndex: true }), [1]],
    [() => gy.softmax(m()), [...softmax([1, 2, 3]), ...softmax([4, 5, 6])]],
    [() => gy.logSoftmax(m(), 0), [-3, -3, -3, 3, 3, 3].map((x) => Math.log(sigmoid(x)))],
    [layerNorm, [-1, 3, -1, 3]],
    [() => layerNorm().output(1), [2, 4]],
    [() => layerNorm().output(2), [1, 0.5]],
    [() => gy.layerNormalization(m(), 1, null, { axis: 0 }).output(1), [3.5]],
    [
      () =>
        gy.batchNormalization(
          m(),
          Float64Array.of(2, 2, 2),
          [1, 1, 1],
          input([1, 2, 3]),
          [3, 3, 8],
          {
            epsilon: 1,
          },
        ),
      [1, 1, 1, 4, 4, 3],
    ],

    [() => gy.matMul(m(), input([1, 0, 1])), [4, 10]],
    [
      () => gy.gemm(m(), m(), input([1, 2]), { transB: true, alpha: 2, beta: 3 }),
      [31, 70, 67, 160],
    ],
    [() => gy.gemm(m(), input([1, 1], [2, 1]), null, { transA: true }), [5, 7, 9]],
    [() => gy.einsum("ij, kj -> ki", [m(), input([1, 0, 1], [1, 3])]), [4, 10]],
    [() => gy.einsum("ba", [m()]), [1, 4, 2, 5, 3, 6]],
    [() => gy.einsum("...ii->...i", [image()]), [1, 5, 9]],
    [() => gy.einsum("...j,...j", [m(), input([1, 0, 1])]), [4, 10]],

    [() => gy.conv(image(), input([1, 1, 1, 1], [1, 1, 2, 2]), input([1])), [13, 17, 25, 29]],
    [
      () =>
        gy.conv(line(), input([1, 1], [1, 1, 2]), null, {
          strides: [2],
          dilations: [2],
          pads: [1, 0],
        }),
      [2, 6],
    ],
    [
      () =>
        gy.conv(line(), input([1, 1], [1, 1, 2]), null, { autoPad: "SAME_LOWER", strides: [2] }),
      [1, 5, 9],
    ],
    [
      () => gy.conv(input(M, [1, 2, 3]), input([1, 2], [2, 1, 1]), null, { group: 2 }),
      [1, 2, 3, 8, 10, 12],
    ],
    [() => gy.maxPool(image(), [2, 2]), [5, 6, 8, 9]],
    [() => gy.maxPool(image(), [2, 2], { storageOrder: 1 }).output(1), [4, 7, 5, 8]],
    [() => gy.maxPool(line(), [2], { strides: [2], ceilMode: true }), [2, 4, 5]],
    [() => gy.maxPool(line(), [1], { strides: [3], ceilMode: true }), [1, 4]],
    [() => gy.averagePool(line(), [3], { strides: [3], pads: [1, 0] }), [1.5, 4]],
    [
      () => gy.averagePool(line(), [3], { strides: [3], pads: [1, 0], countIncludePad: true }),
      [1, 4],
    ],
    [() => gy.globalMaxPool(image()), [9]],
    [() => gy.globalAveragePool(line()), [3]],

    [() => gy.reshape(m(), [0, -1, 1]), M],
    [() => gy.reshape(input([], [2, 0]), [0, 5], { allowZero: true }), []],
    [() => gy.reshape(m(), list(3, -1)), M],
    [() => gy.reshape(m(), gy.constant([-1, 2], { dtype: "int64" })), M],
    [() => gy.reshape(input(M), gy.shape(m())), M],
    [() => gy.flatten(image(), -1), [1, 2, 3, 4, 5, 6, 7, 8, 9]],
    [() => gy.flatten(m(), 2), M],
    [() => gy.squeeze(line()), [1, 2, 3, 4, 5]],
    [() => gy.squeeze(line(), [-2]), [1, 2, 3, 4, 5]],
    [() => gy.squeeze(line(), list(0)), [1, 2, 3, 4, 5]],
    [() => gy.unsqueeze(m(), [0, -1]), M],
    [() => gy.unsqueeze(m(), list(1)), M],
    [() => gy.transpose(m()), [1, 4, 2, 5, 3, 6]],
    [() => gy.transpose(input(M, [1, 2, 3]), [2, 0, 1]), [1, 4, 2, 5, 3, 6]],
    [() => gy.concat([m(), [[1], [0]]], -1), [1, 2, 3, 1, 4, 5, 6, 0]],
    [() => gy.split(m(), 2)[0], [1, 2, 3]],
    [() => gy.split(m(), 2, 1)[1], [3, 6]],
    [() => gy.split(m(), [1, 0, 2], -1)[2], [2, 3, 5, 6]],
    [() => gy.split(m(), gy.reshape(list(2, 1), [2]), 1)[1], [3, 6]],
    [() => gy.slice(m(), [1, -2], [Infinity, 99]), [5, 6]],
    [() => gy.slice(m(), [-1], [-Infinity], { axes: [-1], steps: [-2] }), [3, 1, 6, 4]],
    [() => gy.slice(m(), [1], list(3), { axes: [1] }), [2, 3, 5, 6]],
    [() => gy.slice(m(), list(0), list(3), { axes: list(1), steps: list(2) }), [1, 3, 4, 6]],
    [() => gy.gather(m(), -1), [4, 5, 6]],
    [() => gy.gather(m(), input([2, 0], [1, 2], "int32"), 1), [3, 1, 6, 4]],
    [() => gy.expand(3, gy.gather(list(2), 0)), [3, 3]],
    [() => gy.expand(v(), [2, 1]), [...V, ...V]],
    [() => gy.expand(1, gy.shape(m(), { end: -1 })), [1, 1]],
    [() => gy.pad(v(), [1, -1], { constantValue: 1 }), [1, -1.5, 0]],
    [() => gy.pad(m(), [1, 0], { mode: "reflect", axes: [1] }), [2, 1, 2, 3, 5, 4, 5, 6]],
    [() => gy.pad(m(), list(0, 1), { mode: "wrap", axes: list(-1) }), [1, 2, 3, 1, 4, 5, 6, 4]],
    [() => gy.shape(image(), { start: -3 }), [1, 3, 3]],
  ];
}
