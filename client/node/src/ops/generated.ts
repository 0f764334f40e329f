// Generated from the server's op table by `make generate`. Do not edit.
import type { NodeOptions, Operand } from "../define_op";
import type { DType } from "../dtype";
import type { Integers } from "../integers";
import type { Node } from "../node";
import { opFunction } from "./applying";
import * as table from "./table";

export interface ShapeOptions extends NodeOptions {
  /** The default is 0. */
  start?: number;
  end?: number;
}

export interface EyeLikeOptions extends NodeOptions {
  dtype?: DType;
  /** The default is 0. */
  k?: number;
}

export interface RandomUniformOptions extends NodeOptions {
  /** The default is "float32". */
  dtype?: DType;
  /** The default is 0.0. */
  low?: number;
  /** The default is 1.0. */
  high?: number;
  seed?: number | bigint;
}

export interface RandomNormalOptions extends NodeOptions {
  /** The default is "float32". */
  dtype?: DType;
  /** The default is 0.0. */
  mean?: number;
  /** The default is 1.0. */
  scale?: number;
  seed?: number | bigint;
}

export interface ModOptions extends NodeOptions {
  /** The default is false. */
  fmod?: boolean;
}

export interface IsInfOptions extends NodeOptions {
  /** The default is true. */
  detectNegative?: boolean;
  /** The default is true. */
  detectPositive?: boolean;
}

export interface AlphaOptions extends NodeOptions {
  /** The default is 0.01 for `leakyRelu`, and 1.0 for `elu`. */
  alpha?: number;
}

export interface GeluOptions extends NodeOptions {
  /** The default is "none". */
  approximate?: "none" | "tanh";
}

export interface ReduceOptions extends NodeOptions {
  /** Leaves the reduced axes in the result, with size 1. The default is false. */
  keepDims?: boolean;
  /** The dtype to compute in. */
  dtype?: DType;
}

export interface ArgReduceOptions extends NodeOptions {
  /** Leaves the reduced axes in the result, with size 1. The default is false. */
  keepDims?: boolean;
  /** Of equal elements, picks the last instead of the first. The default is false. */
  selectLastIndex?: boolean;
}

export interface LayerNormalizationOptions extends NodeOptions {
  /** The default is -1. */
  axis?: number;
  /** The default is 1e-05. */
  epsilon?: number;
}

export interface NormalizationOptions extends NodeOptions {
  /** The default is 1e-05. */
  epsilon?: number;
}

export interface GemmOptions extends NodeOptions {
  /** The default is 1.0. */
  alpha?: number;
  /** The default is 1.0. */
  beta?: number;
  /** The default is false. */
  transA?: boolean;
  /** The default is false. */
  transB?: boolean;
}

export interface ConvOptions extends NodeOptions {
  /** The default is 1. */
  group?: number;
  strides?: readonly number[];
  dilations?: readonly number[];
  /** The padding before each spatial axis, and then that after each. */
  pads?: readonly number[];
  /** It stands in place of pads. The default is "NOTSET". */
  autoPad?: "NOTSET" | "VALID" | "SAME_UPPER" | "SAME_LOWER";
}

export interface MaxPoolOptions extends NodeOptions {
  /** Keeps a last window that reaches past the padding. The default is false. */
  ceilMode?: boolean;
  /** 1 counts the indices in column-major order. The default is 0. */
  storageOrder?: number;
  strides?: readonly number[];
  dilations?: readonly number[];
  /** The padding before each spatial axis, and then that after each. */
  pads?: readonly number[];
  /** It stands in place of pads. The default is "NOTSET". */
  autoPad?: "NOTSET" | "VALID" | "SAME_UPPER" | "SAME_LOWER";
}

export interface AveragePoolOptions extends NodeOptions {
  /** Keeps a last window that reaches past the padding. The default is false. */
  ceilMode?: boolean;
  /** The default is false. */
  countIncludePad?: boolean;
  strides?: readonly number[];
  dilations?: readonly number[];
  /** The padding before each spatial axis, and then that after each. */
  pads?: readonly number[];
  /** It stands in place of pads. The default is "NOTSET". */
  autoPad?: "NOTSET" | "VALID" | "SAME_UPPER" | "SAME_LOWER";
}

export interface ReshapeOptions extends NodeOptions {
  /** The default is false. */
  allowZero?: boolean;
}

export interface SliceOptions extends NodeOptions {
  axes?: number | Integers;
  steps?: number | Integers;
}

export interface PadOptions extends NodeOptions {
  constantValue?: Operand;
  axes?: number | Integers;
  /** The default is "constant". */
  mode?: "constant" | "reflect" | "edge" | "wrap";
}

/** The sizes of the axes from `start` up to `end`. They may decide other shapes. */
export const shape: (x: Operand, options?: ShapeOptions) => Node =
  opFunction(table.Shape, ["data"]);

/** A matrix of the shape of `x`, with ones on diagonal `k` and zeros elsewhere. */
export const eyeLike: (x: Operand, options?: EyeLikeOptions) => Node =
  opFunction(table.EyeLike, ["input"]);

/** Values in [low, high). A seed gives the same ones in every job and on every device. */
export const randomUniform: (shape: number | Integers, options?: RandomUniformOptions) => Node =
  opFunction(table.RandomUniform, ["shape"]);

/** Normal values with the standard deviation `scale`. A seed fixes them. */
export const randomNormal: (shape: number | Integers, options?: RandomNormalOptions) => Node =
  opFunction(table.RandomNormal, ["shape"]);

/** `a + b`. */
export const add: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.Add, ["A", "B"]);

/** `a - b`. */
export const sub: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.Sub, ["A", "B"]);

/** `a * b`. */
export const mul: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.Mul, ["A", "B"]);

/** `a / b`. For integers it rounds toward zero. */
export const div: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.Div, ["A", "B"]);

/** `a < b`. */
export const less: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.Less, ["A", "B"]);

/** `a <= b`. */
export const lessOrEqual: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.LessOrEqual, ["A", "B"]);

/** `a > b`. */
export const greater: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.Greater, ["A", "B"]);

/** `a >= b`. */
export const greaterOrEqual: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.GreaterOrEqual, ["A", "B"]);

/** `a == b`. */
export const equal: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.Equal, ["A", "B"]);

/** The remainder, with the sign of `b`. With `fmod` it has that of `a`, as in C. */
export const mod: (a: Operand, b: Operand, options?: ModOptions) => Node =
  opFunction(table.Mod, ["A", "B"]);

/** `base` to a power, in its own dtype. The exponent may have another. */
export const pow: (base: Operand, exponent: Operand, options?: NodeOptions) => Node =
  opFunction(table.Pow, ["X", "Y"]);

/** `x`, held between two scalars. */
export const clip: (
  x: Operand,
  min?: Operand | null,
  max?: Operand | null,
  options?: NodeOptions,
) => Node =
  opFunction(table.Clip, ["input", "min", "max"]);

/** `-x`. */
export const neg: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Neg, ["X"]);

/** The absolute value. */
export const abs: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Abs, ["X"]);

/** -1, 0 or 1. */
export const sign: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Sign, ["X"]);

/** `max(x, 0)`. */
export const relu: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Relu, ["X"]);

/** The square root. */
export const sqrt: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Sqrt, ["X"]);

/** `1 / x`. */
export const reciprocal: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Reciprocal, ["X"]);

/** e to the power `x`. */
export const exp: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Exp, ["X"]);

/** The natural logarithm. */
export const log: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Log, ["X"]);

/** The sine. */
export const sin: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Sin, ["X"]);

/** The cosine. */
export const cos: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Cos, ["X"]);

/** The hyperbolic tangent. */
export const tanh: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Tanh, ["X"]);

/** The error function. */
export const erf: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Erf, ["X"]);

/** Rounds down. */
export const floor: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Floor, ["X"]);

/** Rounds up. */
export const ceil: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Ceil, ["X"]);

/** Rounds halves to the even neighbour. */
export const round: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Round, ["X"]);

/** `1 / (1 + exp(-x))`. */
export const sigmoid: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Sigmoid, ["X"]);

/** `log(1 + exp(x))`. */
export const softplus: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Softplus, ["X"]);

/** Whether each element is NaN. */
export const isNaN: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.IsNaN, ["X"]);

/** Whether each element is infinite. */
export const isInf: (x: Operand, options?: IsInfOptions) => Node =
  opFunction(table.IsInf, ["X"]);

/** `x` where it is positive, and `alpha * x` elsewhere. */
export const leakyRelu: (x: Operand, options?: AlphaOptions) => Node =
  opFunction(table.LeakyRelu, ["X"]);

/** `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere. */
export const elu: (x: Operand, options?: AlphaOptions) => Node =
  opFunction(table.Elu, ["X"]);

/** `x` times the normal distribution function of `x`. */
export const gelu: (x: Operand, options?: GeluOptions) => Node =
  opFunction(table.Gelu, ["X"]);

/** Whether both are true. */
export const and: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.And, ["A", "B"]);

/** Whether either is true. */
export const or: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.Or, ["A", "B"]);

/** Whether just one is true. */
export const xor: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.Xor, ["A", "B"]);

/** Whether `x` is false. */
export const not: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Not, ["X"]);

/** `a` where `condition` holds, and `b` elsewhere. Both are computed throughout. */
export const where: (condition: Operand, a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.Where, ["condition", "X", "Y"]);

/** `x` in another dtype. */
export const cast: (x: Operand, dtype: DType, options?: NodeOptions) => Node =
  opFunction(table.Cast, ["input", "to"]);

/** `x` in the dtype of `like`. */
export const castLike: (x: Operand, like: Operand, options?: NodeOptions) => Node =
  opFunction(table.CastLike, ["input", "target_type"]);

/** The sum over `axes`, by default all. */
export const reduceSum: (
  x: Operand,
  axes?: number | Integers | null,
  options?: ReduceOptions,
) => Node =
  opFunction(table.ReduceSum, ["data", "axes"]);

/** The mean over `axes`, by default all. */
export const reduceMean: (
  x: Operand,
  axes?: number | Integers | null,
  options?: ReduceOptions,
) => Node =
  opFunction(table.ReduceMean, ["data", "axes"]);

/** The product over `axes`, by default all. */
export const reduceProd: (
  x: Operand,
  axes?: number | Integers | null,
  options?: ReduceOptions,
) => Node =
  opFunction(table.ReduceProd, ["data", "axes"]);

/** The greatest element over `axes`, by default all. */
export const reduceMax: (
  x: Operand,
  axes?: number | Integers | null,
  options?: ReduceOptions,
) => Node =
  opFunction(table.ReduceMax, ["data", "axes"]);

/** The least element over `axes`, by default all. */
export const reduceMin: (
  x: Operand,
  axes?: number | Integers | null,
  options?: ReduceOptions,
) => Node =
  opFunction(table.ReduceMin, ["data", "axes"]);

/** Where the greatest element is along `axis`. The default `axis` is 0. */
export const argMax: (x: Operand, axis?: number, options?: ArgReduceOptions) => Node =
  opFunction(table.ArgMax, ["data", "axis"]);

/** Where the least element is along `axis`. The default `axis` is 0. */
export const argMin: (x: Operand, axis?: number, options?: ArgReduceOptions) => Node =
  opFunction(table.ArgMin, ["data", "axis"]);

/** `exp(x)` divided by its sum along `axis`, without overflow. The default `axis` is -1. */
export const softmax: (x: Operand, axis?: number, options?: NodeOptions) => Node =
  opFunction(table.Softmax, ["input", "axis"]);

/** The logarithm of `softmax`, without underflow. The default `axis` is -1. */
export const logSoftmax: (x: Operand, axis?: number, options?: NodeOptions) => Node =
  opFunction(table.LogSoftmax, ["input", "axis"]);

/**
 * Standardises over the axes from `axis` on, and then scales and shifts. Its output(1) is Mean.
 * Its output(2) is InvStdDev.
 */
export const layerNormalization: (
  x: Operand,
  scale: Operand,
  bias?: Operand | null,
  options?: LayerNormalizationOptions,
) => Node =
  opFunction(table.LayerNormalization, ["X", "Scale", "B"]);

/** For inference. The operands after `x` have a value for each channel, which is axis 1. */
export const batchNormalization: (
  x: Operand,
  scale: Operand,
  bias: Operand,
  mean: Operand,
  variance: Operand,
  options?: NormalizationOptions,
) => Node =
  opFunction(table.BatchNormalization, ["X", "scale", "B", "input_mean", "input_var"]);

/** The matrix product. Leading axes are batches. */
export const matMul: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.MatMul, ["A", "B"]);

/** `alpha` times the product of two matrices, plus `beta` times `c`. */
export const gemm: (a: Operand, b: Operand, c?: Operand | null, options?: GemmOptions) => Node =
  opFunction(table.Gemm, ["A", "B", "C"]);

/** Convolves with `weights`, which are [output channels, channels / group, ...]. */
export const conv: (
  x: Operand,
  weights: Operand,
  bias?: Operand | null,
  options?: ConvOptions,
) => Node =
  opFunction(table.Conv, ["X", "W", "B"]);

/** Each window's greatest element, and its index in the flattened `x`. Its output(1) is Indices. */
export const maxPool: (
  x: Operand,
  kernelShape: readonly number[],
  options?: MaxPoolOptions,
) => Node =
  opFunction(table.MaxPool, ["X", "kernel_shape"]);

/** Each window's mean. */
export const averagePool: (
  x: Operand,
  kernelShape: readonly number[],
  options?: AveragePoolOptions,
) => Node =
  opFunction(table.AveragePool, ["X", "kernel_shape"]);

/** Each channel's greatest element. The other axes stay, with size 1. */
export const globalMaxPool: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.GlobalMaxPool, ["X"]);

/** Each channel's mean. The other axes stay, with size 1. */
export const globalAveragePool: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.GlobalAveragePool, ["X"]);

/** `x`, on the device of the current scope. */
export const identity: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Identity, ["data"]);

/** One size may be -1. A 0 copies the size that `x` has there, unless `allowZero` is set. */
export const reshape: (x: Operand, shape: number | Integers, options?: ReshapeOptions) => Node =
  opFunction(table.Reshape, ["data", "shape"]);

/** A matrix whose rows are the axes before `axis`. The default `axis` is 1. */
export const flatten: (x: Operand, axis?: number, options?: NodeOptions) => Node =
  opFunction(table.Flatten, ["data", "axis"]);

/** Drops axes of size 1: those given, or all. */
export const squeeze: (x: Operand, axes?: number | Integers | null, options?: NodeOptions) => Node =
  opFunction(table.Squeeze, ["data", "axes"]);

/** Inserts axes of size 1, at these places in the result. */
export const unsqueeze: (x: Operand, axes: number | Integers, options?: NodeOptions) => Node =
  opFunction(table.Unsqueeze, ["data", "axes"]);

/** Axis `i` of the result is axis `perm[i]` of `x`. The default reverses them. */
export const transpose: (
  x: Operand,
  perm?: readonly number[] | null,
  options?: NodeOptions,
) => Node =
  opFunction(table.Transpose, ["data", "perm"]);

/** `x` broadcast with a tensor of that shape. */
export const expand: (x: Operand, shape: number | Integers, options?: NodeOptions) => Node =
  opFunction(table.Expand, ["data", "shape"]);

/** From `starts` up to `ends`. Negative bounds count from the end, and all are clamped. */
export const slice: (
  x: Operand,
  starts: number | Integers,
  ends: number | Integers,
  options?: SliceOptions,
) => Node =
  opFunction(table.Slice, ["data", "starts", "ends"]);

/** Joins tensors along `axis`. The default `axis` is 0. */
export const concat: (tensors: readonly Operand[], axis?: number, options?: NodeOptions) => Node =
  opFunction(table.Concat, ["inputs", "axis"]);

/**
 * The entries at `indices` along `axis`. Negative indices count from the end. The default `axis`
 * is 0.
 */
export const gather: (x: Operand, indices: Operand, axis?: number, options?: NodeOptions) => Node =
  opFunction(table.Gather, ["data", "indices", "axis"]);

/** `pads` has the amount before each axis, and then that after each. A negative one cuts. */
export const pad: (x: Operand, pads: number | Integers, options?: PadOptions) => Node =
  opFunction(table.Pad, ["data", "pads"]);
