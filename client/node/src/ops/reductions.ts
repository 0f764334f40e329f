// The ops that reduce or normalize along axes.
import { checkAxis, type OptionKinds } from "../arguments";
import {
  Apart,
  defineOp,
  flag,
  type NodeOptions,
  nodeOptions,
  type Operand,
  SKIPPED,
} from "../define_op";
import { checkDType, type DType, FLOATS, NUMBERS } from "../dtype";
import { type Integers, optionalList } from "../integers";
import { reduceShape } from "../rules/rearranging";
import { checkBroadcastsTo, checkPerChannel, mismatch, type NodeShape, normalAxis } from "../shape";

export interface ReduceOptions extends NodeOptions {
  /** Leaves the reduced axes in the result, with size 1. */
  keepDims?: boolean;
}

export interface AccumulateOptions extends ReduceOptions {
  /** The dtype to compute in, and of the result. The operand is cast to it. */
  dtype?: DType;
}

/** As in NumPy, a sum, product or mean of integers or bools is computed in `integersAs`. */
function reduction<Options extends ReduceOptions>(op: string, integersAs?: DType) {
  const kinds: OptionKinds = integersAs
    ? { keepDims: "flag", dtype: "text" }
    : { keepDims: "flag" };
  return defineOp(op, (x: Operand, axes?: number | Integers | null, options?: Options) => {
    const { name, keepDims = false, dtype } = nodeOptions<AccumulateOptions>(options, kinds);
    if (dtype !== undefined) checkDType(dtype);
    const { slot, attribute, known } = optionalList(
      "axes",
      typeof axes === "number" ? [axes] : axes,
    );
    return {
      operands: [x, slot],
      takes: integersAs && NUMBERS,
      untypedAs: dtype,
      castTo: (own) => dtype ?? (FLOATS.includes(own) ? own : (integersAs ?? own)),
      options: { name },
      // As in NumPy, an empty list reduces nothing.
      attributes: {
        axes: attribute,
        keepdims: flag(keepDims),
        noop_with_empty_axes: flag(known !== undefined),
      },
      shape: ([shape = null]) => reduceShape(shape, known, keepDims),
    };
  });
}

// Each reduces the given axes, or else all.
export const reduceSum = reduction<AccumulateOptions>("ReduceSum", "int64");
export const reduceProd = reduction<AccumulateOptions>("ReduceProd", "int64");
export const reduceMean = reduction<AccumulateOptions>("ReduceMean", "float64");
export const reduceMax = reduction("ReduceMax");
export const reduceMin = reduction("ReduceMin");

export interface ArgReduceOptions extends ReduceOptions {
  /** Of equal elements, picks the last instead of the first. */
  selectLastIndex?: boolean;
}

function argReduction(op: string) {
  return defineOp(op, (x: Operand, axis: number = 0, options?: ArgReduceOptions) => {
    const {
      name,
      keepDims = false,
      selectLastIndex,
    } = nodeOptions(options, { keepDims: "flag", selectLastIndex: "flag" });
    return {
      operands: [x],
      takes: NUMBERS,
      options: { name },
      attributes: {
        axis: checkAxis(axis),
        keepdims: flag(keepDims),
        select_last_index: flag(selectLastIndex),
      },
      dtype: "int64",
      shape: ([shape = null]) => reduceShape(shape, [axis], keepDims),
    };
  });
}

/** The index of the greatest element along `axis` (0). */
export const argMax = argReduction("ArgMax");
/** The index of the least element along `axis` (0). */
export const argMin = argReduction("ArgMin");

function alongAxis(op: string) {
  return defineOp(op, (x: Operand, axis: number = -1, options?: NodeOptions) => ({
    operands: [x],
    takes: FLOATS,
    options: nodeOptions(options),
    attributes: { axis: checkAxis(axis) },
    shape: ([shape = null]) => {
      if (shape !== null) normalAxis(axis, shape.length);
      return shape;
    },
  }));
}

/** Along `axis`, by default the last. */
export const softmax = alongAxis("Softmax");
/** Along `axis`, by default the last. */
export const logSoftmax = alongAxis("LogSoftmax");

export interface NormalizationOptions extends NodeOptions {
  /** Added to the variance. The default is 1e-5. */
  epsilon?: number;
}

export interface LayerNormalizationOptions extends NormalizationOptions {
  /** The first of the axes to normalize over. The default is the last. */
  axis?: number;
}

function statisticsShape(shape: NodeShape, axis: number): NodeShape {
  if (shape === null) return null;
  const first = normalAxis(axis, shape.length);
  return shape.map((size, at) => (at < first ? size : 1));
}

/** Its `output(1)` is the mean and its `output(2)` the inverse standard deviation, in float32. */
export const layerNormalization = defineOp(
  "LayerNormalization",
  (x: Operand, scale: Operand, bias?: Operand | null, options?: LayerNormalizationOptions) => {
    const { name, axis = -1, epsilon } = nodeOptions(options, { axis: "index", epsilon: "number" });
    return {
      operands: [x, scale, bias ?? SKIPPED],
      takes: FLOATS,
      options: { name },
      attributes: { axis, epsilon },
      shape: ([shape = null, scaleShape = null, biasShape = null]) => {
        checkBroadcastsTo("scale", scaleShape, shape);
        checkBroadcastsTo("bias", biasShape, shape);
        return shape;
      },
      laterOutputs: ({ shape }) => {
        const statistics = { dtype: "float32", shape: statisticsShape(shape, axis) } as const;
        return [statistics, statistics];
      },
    };
  },
);

/** For inference. Each operand after `x` has one element for each channel, which is axis 1. */
export const batchNormalization = defineOp(
  "BatchNormalization",
  (
    x: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    options?: NormalizationOptions,
  ) => {
    const { name, epsilon } = nodeOptions(options, { epsilon: "number" });
    const perChannel = Object.entries({ scale, bias, mean, variance }).map(
      ([role, operand]) => new Apart(role, operand, FLOATS),
    );
    return {
      operands: [x, ...perChannel],
      takes: FLOATS,
      options: { name },
      attributes: { epsilon },
      shape: ([shape = null, ...others]) => {
        if (shape?.length === 0) throw mismatch("it takes a batch, not a scalar");
        perChannel.forEach(({ role }, at) => checkPerChannel(role, others[at]!, shape));
        return shape;
      },
    };
  },
);
