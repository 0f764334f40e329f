// The ops of docs/ops.md. The server judges which dtypes each one takes.
import { expect, isList } from "./arguments";
import { constantCall, defineOp, type NodeOptions, nodeOptions, type Operand } from "./define_op";
import { checkDType, type DType, toInt64 } from "./dtype";
import * as shapes from "./shape";
import { tensor, type TensorLike } from "./tensor";

function unary(op: string) {
  return defineOp(op, (x: Operand, options?: NodeOptions) => ({
    operands: [x],
    options: nodeOptions(options),
    shape: ([shape = null]) => shape,
  }));
}

function binary(op: string, rule = shapes.broadcastShape) {
  return defineOp(op, (a: Operand, b: Operand, options?: NodeOptions) => ({
    operands: [a, b],
    options: nodeOptions(options),
    shape: (operands) => operands.reduce(rule),
  }));
}

function variadic(op: string) {
  return defineOp(op, (operands: readonly Operand[], options?: NodeOptions) => {
    expect(isList(operands), "the operands", "in one list", operands);
    return {
      operands,
      options: nodeOptions(options),
      shape: (all) => all.reduce(shapes.broadcastShape, []),
    };
  });
}

/** Returns a copy. */
function integers(name: string, list: readonly number[]): number[] {
  expect(
    isList(list) && [...list].every(Number.isSafeInteger),
    name,
    "a list of whole numbers",
    list,
  );
  return [...list];
}

/** Slices clamp their bounds, so the largest safe integer does the work of infinity. */
function bounds(name: string, list: readonly number[]): number[] {
  const finite = (bound: number) =>
    Math.abs(bound) === Infinity ? Math.sign(bound) * Number.MAX_SAFE_INTEGER : bound;
  return integers(name, isList(list) ? list.map(finite) : list);
}

// Sources

/** A value that each job supplies. In `shape`, null is a size that the job chooses. */
export const input = defineOp(
  "Input",
  (name: string, dtype: DType = "float32", shape?: shapes.NodeShape) => {
    expect(typeof name === "string" && name !== "", "an input's name", "a string", name);
    const sizes =
      shape === undefined || shape === null ? undefined : shapes.checkPartialShape(shape);
    return {
      options: { name },
      attributes: { dtype, shape: sizes },
      dtype: checkDType(dtype),
      shape: () => sizes ?? null,
    };
  },
);

export interface ConstantOptions extends NodeOptions {
  dtype?: DType;
  /** Arranges the elements in this shape. */
  shape?: readonly number[];
}

/** A fixed value of any size, which is copied now. */
export const constant = defineOp("Constant", (value: TensorLike, options?: ConstantOptions) => {
  const { name, dtype, shape } = nodeOptions(options, { dtype: "text", shape: "checkedLater" });
  return constantCall(tensor(value, shape, dtype), { name });
});

export interface RandomUniformOptions extends NodeOptions {
  dtype?: DType;
  low?: number;
  high?: number;
  /** Gives the same values on every device and in every job. */
  seed?: number | bigint;
}

/** Values from `low` (0) up to but not including `high` (1). */
export const randomUniform = defineOp(
  "RandomUniform",
  (shape: readonly number[], options?: RandomUniformOptions) => {
    const kinds = { dtype: "text", low: "number", high: "number", seed: "integer" } as const;
    const { name, dtype = "float32", low, high, seed } = nodeOptions(options, kinds);
    const sizes = shapes.checkShape(shape);
    return {
      options: { name },
      attributes: {
        shape: sizes,
        dtype,
        low,
        high,
        seed: seed === undefined ? seed : toInt64(seed),
      },
      dtype: checkDType(dtype),
      shape: () => sizes,
    };
  },
);

// Arithmetic, which broadcasts as in NumPy

export const identity = unary("Identity");
export const neg = unary("Neg");
export const add = binary("Add");
export const sub = binary("Sub");
export const mul = binary("Mul");
export const div = binary("Div");
/** The matrix product. Leading dimensions are batches. */
export const matMul = binary("MatMul", shapes.matMulShape);
/** The elementwise sum of a list of tensors. */
export const sum = variadic("Sum");
/** TensorFlow's name for `sum`. */
export const addN = sum;

// Shapes

export interface ReshapeOptions extends NodeOptions {
  /** Makes a size of 0 mean 0. */
  allowZero?: boolean;
}

/** One size may be -1, for what is left. A size of 0 copies that of `x`. */
export const reshape = defineOp(
  "Reshape",
  (x: Operand, shape: readonly number[], options?: ReshapeOptions) => {
    const { name, allowZero = false } = nodeOptions(options, { allowZero: "flag" });
    const target = integers("shape", shape);
    return {
      operands: [x],
      options: { name },
      attributes: { shape: target, allowzero: allowZero ? 1 : undefined },
      shape: ([from = null]) => shapes.reshapeShape(from, target, allowZero),
    };
  },
);

export interface SliceOptions extends NodeOptions {
  /** The axes that the bounds are for. The default is the first ones. */
  axes?: readonly number[];
  steps?: readonly number[];
}

/** From `starts` up to `ends`. Negative bounds count from the end, and they may be infinite. */
export const slice = defineOp(
  "Slice",
  (x: Operand, starts: readonly number[], ends: readonly number[], options?: SliceOptions) => {
    const { name, axes, steps } = nodeOptions(options, {
      axes: "checkedLater",
      steps: "checkedLater",
    });
    const cut = {
      starts: bounds("starts", starts),
      ends: bounds("ends", ends),
      axes: axes === undefined ? axes : integers("axes", axes),
      steps: steps === undefined ? steps : integers("steps", steps),
    };
    return {
      operands: [x],
      options: { name },
      attributes: cut,
      shape: ([from = null]) => shapes.sliceShape(from, cut.starts, cut.ends, cut.axes, cut.steps),
    };
  },
);

/** Removes the given axes, or else all of size 1. */
export const squeeze = defineOp(
  "Squeeze",
  (x: Operand, axes?: readonly number[], options?: NodeOptions) => ({
    operands: [x],
    options: nodeOptions(options),
    attributes: { axes: axes === undefined ? axes : integers("axes", axes) },
    shape: ([from = null]) => shapes.squeezeShape(from, axes),
  }),
);

/** Adds axes of size 1, at these places in the result. */
export const unsqueeze = defineOp(
  "Unsqueeze",
  (x: Operand, axes: readonly number[], options?: NodeOptions) => ({
    operands: [x],
    options: nodeOptions(options),
    attributes: { axes: integers("axes", axes) },
    shape: ([from = null]) => shapes.unsqueezeShape(from, axes),
  }),
);
