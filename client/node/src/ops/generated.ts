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

export interface CeluOptions extends NodeOptions {
  /** The default is 1.0. */
  alpha?: number;
}

export interface ShrinkOptions extends NodeOptions {
  /** The default is 0.0. */
  bias?: number;
  /** The default is 0.5. */
  lambd?: number;
}

export interface GatherNDOptions extends NodeOptions {
  /** The default is 0. */
  batchDims?: number;
}

export interface ScatterElementsOptions extends NodeOptions {
  /** The default is "none". */
  reduction?: "none" | "add" | "mul" | "max" | "min";
}

export interface ScatterNDOptions extends NodeOptions {
  /** The default is "none". */
  reduction?: "none" | "add" | "mul" | "max" | "min";
}

export interface TensorScatterOptions extends NodeOptions {
  /** The default is -2. */
  axis?: number;
  /** The default is "linear". */
  mode?: "linear" | "circular";
}

export interface ReverseSequenceOptions extends NodeOptions {
  /** The default is 1. */
  batchAxis?: number;
  /** The default is 0. */
  timeAxis?: number;
}

export interface CumSumOptions extends NodeOptions {
  /** The default is false. */
  exclusive?: boolean;
  /** The default is false. */
  reverse?: boolean;
}

export interface CumProdOptions extends NodeOptions {
  /** The default is false. */
  exclusive?: boolean;
  /** The default is false. */
  reverse?: boolean;
}

export interface TopKOptions extends NodeOptions {
  /** The default is true. */
  largest?: boolean;
  /** The default is true. */
  sorted?: boolean;
}

export interface SortOptions extends NodeOptions {
  /** The default is false. */
  descending?: boolean;
}

export interface ArgSortOptions extends NodeOptions {
  /** The default is false. */
  descending?: boolean;
}

export interface TriluOptions extends NodeOptions {
  /** The default is true. */
  upper?: boolean;
}

export interface DepthToSpaceOptions extends NodeOptions {
  /** The default is "DCR". */
  mode?: "DCR" | "CRD";
}

export interface HardSigmoidOptions extends NodeOptions {
  /** The default is 0.2. */
  alpha?: number;
  /** The default is 0.5. */
  beta?: number;
}

export interface SwishOptions extends NodeOptions {
  /** The default is 1.0. */
  alpha?: number;
}

export interface SeluOptions extends NodeOptions {
  /** The default is 1.6732631921768188. */
  alpha?: number;
  /** The default is 1.0507010221481323. */
  gamma?: number;
}

export interface ThresholdedReluOptions extends NodeOptions {
  /** The default is 1.0. */
  alpha?: number;
}

export interface InstanceNormalizationOptions extends NodeOptions {
  /** The default is 1e-05. */
  epsilon?: number;
}

export interface GroupNormalizationOptions extends NodeOptions {
  /** The default is 1e-05. */
  epsilon?: number;
}

export interface RMSNormalizationOptions extends NodeOptions {
  /** The default is 1e-05. */
  epsilon?: number;
}

export interface LpNormalizationOptions extends NodeOptions {
  /** The default is 2. */
  p?: number;
}

export interface LRNOptions extends NodeOptions {
  /** The default is 0.0001. */
  alpha?: number;
  /** The default is 0.75. */
  beta?: number;
  /** The default is 1.0. */
  bias?: number;
}

export interface LpPoolOptions extends NodeOptions {
  /** The default is 2. */
  p?: number;
  /** Keeps a last window that reaches past the padding. The default is false. */
  ceilMode?: boolean;
  strides?: readonly number[];
  dilations?: readonly number[];
  /** The padding before each spatial axis, and then that after each. */
  pads?: readonly number[];
  /** It stands in place of pads. The default is "NOTSET". */
  autoPad?: "NOTSET" | "VALID" | "SAME_UPPER" | "SAME_LOWER";
}

export interface ConvTransposeOptions extends NodeOptions {
  /** The default is 1. */
  group?: number;
  kernelShape?: readonly number[];
  strides?: readonly number[];
  dilations?: readonly number[];
  /** The padding before each spatial axis, and then that after each. */
  pads?: readonly number[];
  outputPadding?: readonly number[];
  outputShape?: readonly number[];
  /** It stands in place of pads. The default is "NOTSET". */
  autoPad?: "NOTSET" | "VALID" | "SAME_UPPER" | "SAME_LOWER";
}

export interface ResizeOptions extends NodeOptions {
  roi?: readonly number[] | Node;
  scales?: readonly number[] | Node;
  sizes?: number | Integers;
  /** The default is "nearest". */
  mode?: "nearest" | "linear" | "cubic";
  axes?: readonly number[];
  /** The default is "half_pixel". */
  coordinateTransformationMode?: "half_pixel" | "half_pixel_symmetric" | "pytorch_half_pixel" | "align_corners" | "asymmetric" | "tf_crop_and_resize" | "tf_half_pixel_for_nn";
  /** The default is "round_prefer_floor". */
  nearestMode?: "round_prefer_floor" | "round_prefer_ceil" | "floor" | "ceil";
  /** The default is "stretch". */
  keepAspectRatioPolicy?: "stretch" | "not_larger" | "not_smaller";
  /** The default is false. */
  antialias?: boolean;
  /** The default is false. */
  excludeOutside?: boolean;
  /** The default is -0.75. */
  cubicCoeffA?: number;
  /** The default is 0.0. */
  extrapolationValue?: number;
}

export interface GridSampleOptions extends NodeOptions {
  /** The default is "linear". */
  mode?: "linear" | "nearest" | "cubic";
  /** The default is "zeros". */
  paddingMode?: "zeros" | "border" | "reflection";
  /** The default is false. */
  alignCorners?: boolean;
}

export interface CenterCropPadOptions extends NodeOptions {
  axes?: readonly number[];
}

export interface AttentionOptions extends NodeOptions {
  attnMask?: Operand;
  pastKey?: Operand;
  pastValue?: Operand;
  nonpadKvSeqlen?: Operand;
  /** The default is false. */
  isCausal?: boolean;
  scale?: number;
  qNumHeads?: number;
  kvNumHeads?: number;
  /** The default is 0.0. */
  softcap?: number;
  /** The default is 0. */
  qkMatmulOutputMode?: number;
  softmaxPrecision?: number;
}

export interface RotaryEmbeddingOptions extends NodeOptions {
  /** The default is false. */
  interleaved?: boolean;
  /** The default is 0. */
  rotaryEmbeddingDim?: number;
  numHeads?: number;
}

export interface RNNOptions extends NodeOptions {
  bias?: Operand;
  sequenceLens?: Operand;
  initialH?: Operand;
  /** The default is "forward". */
  direction?: "forward" | "reverse" | "bidirectional";
  hiddenSize?: number;
  /** The default is 0. */
  layout?: number;
  clip?: number;
  activations?: readonly ("Sigmoid" | "Tanh" | "Relu" | "Softsign" | "Softplus" | "Elu" | "LeakyRelu" | "ThresholdedRelu" | "HardSigmoid" | "Affine" | "ScaledTanh")[];
  activationAlpha?: readonly number[];
  activationBeta?: readonly number[];
}

export interface GRUOptions extends NodeOptions {
  bias?: Operand;
  sequenceLens?: Operand;
  initialH?: Operand;
  /** The default is "forward". */
  direction?: "forward" | "reverse" | "bidirectional";
  hiddenSize?: number;
  /** The default is 0. */
  layout?: number;
  clip?: number;
  activations?: readonly ("Sigmoid" | "Tanh" | "Relu" | "Softsign" | "Softplus" | "Elu" | "LeakyRelu" | "ThresholdedRelu" | "HardSigmoid" | "Affine" | "ScaledTanh")[];
  activationAlpha?: readonly number[];
  activationBeta?: readonly number[];
  /** The default is false. */
  linearBeforeReset?: boolean;
}

export interface LSTMOptions extends NodeOptions {
  bias?: Operand;
  sequenceLens?: Operand;
  initialH?: Operand;
  initialC?: Operand;
  p?: Operand;
  /** The default is "forward". */
  direction?: "forward" | "reverse" | "bidirectional";
  hiddenSize?: number;
  /** The default is 0. */
  layout?: number;
  clip?: number;
  activations?: readonly ("Sigmoid" | "Tanh" | "Relu" | "Softsign" | "Softplus" | "Elu" | "LeakyRelu" | "ThresholdedRelu" | "HardSigmoid" | "Affine" | "ScaledTanh")[];
  activationAlpha?: readonly number[];
  activationBeta?: readonly number[];
  /** The default is false. */
  inputForget?: boolean;
}

export interface NegativeLogLikelihoodLossOptions extends NodeOptions {
  /** The default is "mean". */
  reduction?: "mean" | "sum" | "none";
  ignoreIndex?: number;
}

export interface SoftmaxCrossEntropyLossOptions extends NodeOptions {
  /** The default is "mean". */
  reduction?: "mean" | "sum" | "none";
  ignoreIndex?: number;
}

export interface QuantizeLinearOptions extends NodeOptions {
  /** The default is 1. */
  axis?: number;
  /** The default is 0. */
  blockSize?: number;
  outputDtype?: DType;
  precision?: DType;
}

export interface DequantizeLinearOptions extends NodeOptions {
  /** The default is 1. */
  axis?: number;
  /** The default is 0. */
  blockSize?: number;
  outputDtype?: DType;
}

/** The sizes of the axes from `start` up to `end`. They may decide other shapes. */
export const shape: (x: Operand, options?: ShapeOptions) => Node =
  opFunction(table.Shape, ["data"]);

/** The number of elements. */
export const size: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Size, ["data"]);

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

/** The tangent of each element. */
export const tan: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Tan, ["X"]);

/** The inverse sine of each element. */
export const asin: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Asin, ["X"]);

/** The inverse cosine of each element. */
export const acos: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Acos, ["X"]);

/** The inverse tangent of each element. */
export const atan: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Atan, ["X"]);

/** The hyperbolic sine of each element. */
export const sinh: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Sinh, ["X"]);

/** The hyperbolic cosine of each element. */
export const cosh: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Cosh, ["X"]);

/** The inverse hyperbolic sine of each element. */
export const asinh: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Asinh, ["X"]);

/** The inverse hyperbolic cosine of each element. */
export const acosh: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Acosh, ["X"]);

/** The inverse hyperbolic tangent of each element. */
export const atanh: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Atanh, ["X"]);

/** `log(1 + x)`, which stays accurate near 0. */
export const log1p: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Log1p, ["X"]);

/** `exp(x) - 1`, which stays accurate near 0. */
export const expm1: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Expm1, ["X"]);

/** The angle whose tangent is `x / y`, in the quadrant that their signs give. */
export const atan2: (x: Operand, y: Operand, options?: NodeOptions) => Node =
  opFunction(table.Atan2, ["X", "Y"]);

/** `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere. */
export const celu: (x: Operand, options?: CeluOptions) => Node =
  opFunction(table.Celu, ["X"]);

/** 0 where `x` is within `lambd` of 0. Elsewhere it moves `x` towards 0 by `bias`. */
export const shrink: (x: Operand, options?: ShrinkOptions) => Node =
  opFunction(table.Shrink, ["X"]);

/** The logarithm of the sum of `exp(x)` over `axes`, with no overflow on the way. */
export const reduceLogSumExp: (
  x: Operand,
  axes?: number | Integers | null,
  options?: ReduceOptions,
) => Node =
  opFunction(table.ReduceLogSumExp, ["data", "axes"]);

/** The bits that are set in both integers. */
export const bitwiseAnd: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.BitwiseAnd, ["A", "B"]);

/** The bits that are set in either integer. */
export const bitwiseOr: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.BitwiseOr, ["A", "B"]);

/** The bits that are set in just one of two integers. */
export const bitwiseXor: (a: Operand, b: Operand, options?: NodeOptions) => Node =
  opFunction(table.BitwiseXor, ["A", "B"]);

/** Flips every bit. */
export const bitwiseNot: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.BitwiseNot, ["X"]);

/** Shifts `x` by `y` bits, as NumPy does. A shift to the right keeps the sign. */
export const bitShift: (
  x: Operand,
  y: Operand,
  direction: "LEFT" | "RIGHT",
  options?: NodeOptions,
) => Node =
  opFunction(table.BitShift, ["X", "Y", "direction"]);

/** The same bits, read as another dtype of the same size. */
export const bitCast: (x: Operand, to: DType, options?: NodeOptions) => Node =
  opFunction(table.BitCast, ["input", "to"]);

/**
 * Picks an element along `axis` for each of `indices`, like NumPy's `takeAlongAxis`. The default
 * `axis` is 0.
 */
export const gatherElements: (
  x: Operand,
  indices: Operand,
  axis?: number,
  options?: NodeOptions,
) => Node =
  opFunction(table.GatherElements, ["data", "indices", "axis"]);

/** The slices of `x` at the coordinates in the last axis of `indices`. */
export const gatherND: (x: Operand, indices: Operand, options?: GatherNDOptions) => Node =
  opFunction(table.GatherND, ["data", "indices"]);

/**
 * `x` with each update merged in at its index along `axis`. With no reduction the last wins. The
 * default `axis` is 0.
 */
export const scatterElements: (
  x: Operand,
  indices: Operand,
  updates: Operand,
  axis?: number,
  options?: ScatterElementsOptions,
) => Node =
  opFunction(table.ScatterElements, ["data", "indices", "updates", "axis"]);

/** `x` with slices merged in at the coordinates in the last axis of `indices`. */
export const scatterND: (
  x: Operand,
  indices: Operand,
  updates: Operand,
  options?: ScatterNDOptions,
) => Node =
  opFunction(table.ScatterND, ["data", "indices", "updates"]);

/** The cache `x`, with each sample's `update` written along `axis` from its write index. */
export const tensorScatter: (
  x: Operand,
  update: Operand,
  writeIndices?: Operand | null,
  options?: TensorScatterOptions,
) => Node =
  opFunction(table.TensorScatter, ["past_cache", "update", "write_indices"]);

/** Reverses the first `sequenceLens` steps of each sequence in a batch. */
export const reverseSequence: (
  x: Operand,
  sequenceLens: Operand,
  options?: ReverseSequenceOptions,
) => Node =
  opFunction(table.ReverseSequence, ["input", "sequence_lens"]);

/**
 * A new axis of size `depth`, with `values[1]` at each index in `x` and `values[0]` elsewhere.
 * The default `axis` is -1.
 */
export const oneHot: (
  x: Operand,
  depth: number | Node,
  values: Operand,
  axis?: number,
  options?: NodeOptions,
) => Node =
  opFunction(table.OneHot, ["indices", "depth", "values", "axis"]);

/** The running sums along `axis`. With `exclusive`, each leaves out its own element. */
export const cumsum: (x: Operand, axis: number | Node, options?: CumSumOptions) => Node =
  opFunction(table.CumSum, ["x", "axis"]);

/** The running products along `axis`. With `exclusive`, each leaves out its own element. */
export const cumprod: (x: Operand, axis: number | Node, options?: CumProdOptions) => Node =
  opFunction(table.CumProd, ["x", "axis"]);

/**
 * The `k` largest or smallest elements along `axis`, in order, and their indices. Its output(1)
 * is Indices. The default `axis` is -1.
 */
export const topK: (x: Operand, k: number | Node, axis?: number, options?: TopKOptions) => Node =
  opFunction(table.TopK, ["X", "k", "axis"]);

/** Sorts along `axis`. NaN is the greatest value. The default `axis` is -1. */
export const sort: (x: Operand, axis?: number, options?: SortOptions) => Node =
  opFunction(table.Sort, ["X", "axis"]);

/**
 * The indices that sort `x` along `axis`. Equal elements keep their order. The default `axis` is
 * -1.
 */
export const argsort: (x: Operand, axis?: number, options?: ArgSortOptions) => Node =
  opFunction(table.ArgSort, ["X", "axis"]);

/** 1 at the first greatest element along `axis`, and 0 elsewhere. The default `axis` is -1. */
export const hardmax: (x: Operand, axis?: number, options?: NodeOptions) => Node =
  opFunction(table.Hardmax, ["input", "axis"]);

/** Repeats `x` along each axis, as many times as `repeats` says. */
export const tile: (x: Operand, repeats: number | Integers, options?: NodeOptions) => Node =
  opFunction(table.Tile, ["input", "repeats"]);

/** Keeps the upper or lower triangle of each matrix, from diagonal `k`. The rest is 0. */
export const trilu: (x: Operand, k?: Operand | null, options?: TriluOptions) => Node =
  opFunction(table.Trilu, ["input", "k"]);

/** Moves channels into square blocks of pixels. The mode CRD is PyTorch's `pixelShuffle`. */
export const depthToSpace: (x: Operand, blocksize: number, options?: DepthToSpaceOptions) => Node =
  opFunction(table.DepthToSpace, ["input", "blocksize"]);

/** Moves square blocks of pixels into channels. */
export const spaceToDepth: (x: Operand, blocksize: number, options?: NodeOptions) => Node =
  opFunction(table.SpaceToDepth, ["input", "blocksize"]);

/** `alpha` * x + `beta`, kept between 0 and 1. */
export const hardSigmoid: (x: Operand, options?: HardSigmoidOptions) => Node =
  opFunction(table.HardSigmoid, ["X"]);

/** x times x / 6 + 0.5, which is kept between 0 and 1. */
export const hardSwish: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.HardSwish, ["X"]);

/** x * tanh(softplus(x)). */
export const mish: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Mish, ["X"]);

/** x / (1 + abs(x)). */
export const softsign: (x: Operand, options?: NodeOptions) => Node =
  opFunction(table.Softsign, ["X"]);

/** x * sigmoid(`alpha` * x), which is also called SiLU. */
export const swish: (x: Operand, options?: SwishOptions) => Node =
  opFunction(table.Swish, ["X"]);

/** `gamma` * elu(x, `alpha`). */
export const selu: (x: Operand, options?: SeluOptions) => Node =
  opFunction(table.Selu, ["X"]);

/** x where it is greater than `alpha`, and 0 elsewhere. */
export const thresholdedRelu: (x: Operand, options?: ThresholdedReluOptions) => Node =
  opFunction(table.ThresholdedRelu, ["X"]);

/** `slope` * x where x is negative, and x elsewhere. */
export const prelu: (x: Operand, slope: Operand, options?: NodeOptions) => Node =
  opFunction(table.PRelu, ["X", "slope"]);

/** The sum of the absolute values over `axes`. */
export const reduceL1: (
  x: Operand,
  axes?: number | Integers | null,
  options?: ReduceOptions,
) => Node =
  opFunction(table.ReduceL1, ["data", "axes"]);

/** The Euclidean norm over `axes`. */
export const reduceL2: (
  x: Operand,
  axes?: number | Integers | null,
  options?: ReduceOptions,
) => Node =
  opFunction(table.ReduceL2, ["data", "axes"]);

/** The sum of the squares over `axes`. */
export const reduceSumSquare: (
  x: Operand,
  axes?: number | Integers | null,
  options?: ReduceOptions,
) => Node =
  opFunction(table.ReduceSumSquare, ["data", "axes"]);

/** The logarithm of the sum over `axes`. */
export const reduceLogSum: (
  x: Operand,
  axes?: number | Integers | null,
  options?: ReduceOptions,
) => Node =
  opFunction(table.ReduceLogSum, ["data", "axes"]);

/** Gives each channel of each sample mean 0 and variance 1, then scales it. */
export const instanceNormalization: (
  x: Operand,
  scale: Operand,
  bias: Operand,
  options?: InstanceNormalizationOptions,
) => Node =
  opFunction(table.InstanceNormalization, ["X", "scale", "bias"]);

/** Gives each group of channels mean 0 and variance 1, then scales each channel. */
export const groupNormalization: (
  x: Operand,
  scale: Operand,
  bias: Operand,
  numGroups: number,
  options?: GroupNormalizationOptions,
) => Node =
  opFunction(table.GroupNormalization, ["X", "scale", "bias", "num_groups"]);

/**
 * Divides by the root mean square over the axes from `axis` on, then scales. The default `axis`
 * is -1.
 */
export const rmsNormalization: (
  x: Operand,
  scale: Operand,
  axis?: number,
  options?: RMSNormalizationOptions,
) => Node =
  opFunction(table.RMSNormalization, ["X", "scale", "axis"]);

/** Divides by the norm along `axis`. Zeros stay zeros. The default `axis` is -1. */
export const lpNormalization: (
  x: Operand,
  axis?: number,
  options?: LpNormalizationOptions,
) => Node =
  opFunction(table.LpNormalization, ["X", "axis"]);

/** Local response normalization, over `size` neighbouring channels. */
export const lrn: (x: Operand, size: number, options?: LRNOptions) => Node =
  opFunction(table.LRN, ["X", "size"]);

/** Each window's `p`-norm. */
export const lpPool: (x: Operand, kernelShape: readonly number[], options?: LpPoolOptions) => Node =
  opFunction(table.LpPool, ["X", "kernel_shape"]);

/** A transposed convolution, whose weights are [channels, output channels / group, ...]. */
export const convTranspose: (
  x: Operand,
  weights: Operand,
  bias?: Operand | null,
  options?: ConvTransposeOptions,
) => Node =
  opFunction(table.ConvTranspose, ["X", "W", "B"]);

/** Resamples to `sizes`, or by `scales`, which have a number for each of `axes`. */
export const resize: (x: Operand, options?: ResizeOptions) => Node =
  opFunction(table.Resize, ["X"]);

/** Samples each channel at the points of `grid`, whose coordinates run from -1 to 1. */
export const gridSample: (x: Operand, grid: Operand, options?: GridSampleOptions) => Node =
  opFunction(table.GridSample, ["X", "grid"]);

/** Crops `axes`, or pads them with zeros, to `shape`, keeping the centre. */
export const centerCropPad: (
  x: Operand,
  shape: number | Integers,
  options?: CenterCropPadOptions,
) => Node =
  opFunction(table.CenterCropPad, ["data", "shape"]);

/**
 * Scaled dot-product attention. The queries `q` are [batch, heads, length, size]. Its output(1)
 * is present_key. Its output(2) is present_value. Its output(3) is qk_matmul_output.
 */
export const attention: (q: Operand, k: Operand, v: Operand, options?: AttentionOptions) => Node =
  opFunction(table.Attention, ["Q", "K", "V"]);

/** Rotates pairs of each head's elements by the angles of their position. */
export const rotaryEmbedding: (
  x: Operand,
  cosCache: Operand,
  sinCache: Operand,
  positionIds?: Operand | null,
  options?: RotaryEmbeddingOptions,
) => Node =
  opFunction(table.RotaryEmbedding, ["X", "cos_cache", "sin_cache", "position_ids"]);

/**
 * A plain recurrent layer over [time, batch, size]: all states, and the last. Its output(1) is
 * Y_h.
 */
export const rnn: (x: Operand, weights: Operand, r: Operand, options?: RNNOptions) => Node =
  opFunction(table.RNN, ["X", "W", "R"]);

/** A GRU layer over [time, batch, size]: all states, and the last. Its output(1) is Y_h. */
export const gru: (x: Operand, weights: Operand, r: Operand, options?: GRUOptions) => Node =
  opFunction(table.GRU, ["X", "W", "R"]);

/**
 * An LSTM layer over [time, batch, size]: all states, the last, and the last cell. Its output(1)
 * is Y_h. Its output(2) is Y_c.
 */
export const lstm: (x: Operand, weights: Operand, r: Operand, options?: LSTMOptions) => Node =
  opFunction(table.LSTM, ["X", "W", "R"]);

/** Minus each label's entry in `x`, which is [batch, classes, ...]. */
export const negativeLogLikelihoodLoss: (
  x: Operand,
  labels: Operand,
  weights?: Operand | null,
  options?: NegativeLogLikelihoodLossOptions,
) => Node =
  opFunction(table.NegativeLogLikelihoodLoss, ["scores", "labels", "weights"]);

/**
 * The cross entropy of the logits `x`, which are [batch, classes, ...]. Its output(1) is
 * log_prob.
 */
export const softmaxCrossEntropyLoss: (
  x: Operand,
  labels: Operand,
  weights?: Operand | null,
  options?: SoftmaxCrossEntropyLossOptions,
) => Node =
  opFunction(table.SoftmaxCrossEntropyLoss, ["scores", "labels", "weights"]);

/** x / `scale`, rounded to even, plus `zeroPoint`, and kept within its dtype. */
export const quantizeLinear: (
  x: Operand,
  scale: Operand,
  zeroPoint?: Operand | null,
  options?: QuantizeLinearOptions,
) => Node =
  opFunction(table.QuantizeLinear, ["x", "scale", "zero_point"]);

/** (x - `zeroPoint`) * `scale`. */
export const dequantizeLinear: (
  x: Operand,
  scale: Operand,
  zeroPoint?: Operand | null,
  options?: DequantizeLinearOptions,
) => Node =
  opFunction(table.DequantizeLinear, ["x", "scale", "zero_point"]);
