// Convolutions and pools. Their input is a batch, channels, and one to three spatial dimensions.
import { expect, isIntegerList } from "../arguments";
import { defineOp, flag, type NodeOptions, nodeOptions, type Operand, SKIPPED } from "../define_op";
import { FLOATS } from "../dtype";
import { convShape, globalPoolShape, poolShape, type Window } from "../rules/windows";
import { checkPerChannel, type NodeShape } from "../shape";

const WINDOW_OPTIONS = {
  strides: "integers",
  dilations: "integers",
  pads: "integers",
  autoPad: "text",
} as const;
const POOL_OPTIONS = { ...WINDOW_OPTIONS, ceilMode: "flag" } as const;

function windowAttributes({ strides, dilations, pads, autoPad }: Window) {
  return {
    strides: strides?.slice(),
    dilations: dilations?.slice(),
    pads: pads?.slice(),
    auto_pad: autoPad,
  };
}

export interface ConvOptions extends NodeOptions, Window {
  /** How many separate groups the channels form. */
  group?: number;
}

/** `weights` has the shape [output channels, input channels / group, ...window]. */
export const conv = defineOp(
  "Conv",
  (x: Operand, weights: Operand, bias?: Operand | null, options?: ConvOptions) => {
    const {
      name,
      group = 1,
      ...window
    } = nodeOptions(options, { ...WINDOW_OPTIONS, group: "count" });
    return {
      operands: [x, weights, bias ?? SKIPPED],
      takes: FLOATS,
      options: { name },
      attributes: { ...windowAttributes(window), group },
      shape: ([from = null, weightsShape = null, biasShape = null]) => {
        const shape = convShape(from, weightsShape, group, window);
        checkPerChannel("bias", biasShape, shape);
        return shape;
      },
    };
  },
);

export interface PoolOptions extends NodeOptions, Window {
  /** Keeps a last window that reaches past the padding. */
  ceilMode?: boolean;
}

/** What both pools have in common, with `extra` as the attributes of one. */
function poolCall(
  x: Operand,
  kernelShape: readonly number[],
  options: PoolOptions,
  extra: Record<string, number | undefined>,
) {
  expect(isIntegerList(kernelShape), "kernelShape", "a list of whole numbers", kernelShape);
  const { name, ceilMode = false } = options;
  return {
    operands: [x],
    options: { name },
    attributes: {
      ...windowAttributes(options),
      kernel_shape: [...kernelShape],
      ceil_mode: flag(ceilMode),
      ...extra,
    },
    shape: ([from = null]: NodeShape[]) => poolShape(from, kernelShape, options, ceilMode),
  };
}

export interface MaxPoolOptions extends PoolOptions {
  /** 1 makes the indices count the spatial axes in column-major order. */
  storageOrder?: 0 | 1;
}

/** Strides are 1 unless given. Its `output(1)` is the flat index in `x` of each maximum. */
export const maxPool = defineOp(
  "MaxPool",
  (x: Operand, kernelShape: readonly number[], options?: MaxPoolOptions) => {
    const given = nodeOptions(options, { ...POOL_OPTIONS, storageOrder: "count" });
    return {
      ...poolCall(x, kernelShape, given, { storage_order: given.storageOrder }),
      takes: [...FLOATS, "uint8", "int8"],
      laterOutputs: ({ shape }) => [{ dtype: "int64", shape }],
    };
  },
);

export interface AveragePoolOptions extends PoolOptions {
  /** Counts the padding among a window's elements. */
  countIncludePad?: boolean;
}

/** Strides are 1 unless given. */
export const averagePool = defineOp(
  "AveragePool",
  (x: Operand, kernelShape: readonly number[], options?: AveragePoolOptions) => {
    const given = nodeOptions(options, { ...POOL_OPTIONS, countIncludePad: "flag" });
    return {
      ...poolCall(x, kernelShape, given, { count_include_pad: flag(given.countIncludePad) }),
      takes: FLOATS,
    };
  },
);

function globalPool(op: string) {
  return defineOp(op, (x: Operand, options?: NodeOptions) => ({
    operands: [x],
    takes: FLOATS,
    options: nodeOptions(options),
    shape: ([from = null]) => globalPoolShape(from),
  }));
}

// Each leaves the spatial dimensions with size 1.
export const globalMaxPool = globalPool("GlobalMaxPool");
export const globalAveragePool = globalPool("GlobalAveragePool");
