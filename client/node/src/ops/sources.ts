// The ops that bring tensors into a graph.
import { expect } from "../arguments";
import {
  checkTakes,
  constantCall,
  defineOp,
  type NodeOptions,
  nodeOptions,
  type Operand,
  type Slot,
} from "../define_op";
import { checkDType, type DType, FLOATS, NUMBERS, type Scalar, toInt64 } from "../dtype";
import { invalid } from "../errors";
import { type Integers, listArgument } from "../integers";
import { Node } from "../node";
import {
  checkPartialShape,
  checkScalar,
  checkShape,
  mismatch,
  type NodeShape,
  shapeText,
} from "../shape";
import { snapshot, tensor, type TensorLike } from "../values";

/** A value that each job supplies. In `shape`, null is a size that the job chooses. */
export const input = defineOp(
  "Input",
  (name: string, dtype: DType = "float32", shape?: NodeShape) => {
    expect(typeof name === "string" && name !== "", "an input's name", "a string", name);
    const sizes = shape === undefined || shape === null ? undefined : checkPartialShape(shape);
    return {
      options: { name },
      attributes: { dtype, shape: sizes },
      dtype: checkDType(dtype),
      shape: () => sizes ?? null,
    };
  },
);

export interface DTypeOptions extends NodeOptions {
  dtype?: DType;
}

export interface ConstantOptions extends DTypeOptions {
  /** Arranges the elements in this shape. */
  shape?: readonly number[];
}

/** A fixed value of any size, which is copied now. */
export const constant = defineOp("Constant", (value: TensorLike, options?: ConstantOptions) => {
  const { name, dtype, shape } = nodeOptions(options, { dtype: "text", shape: "checkedLater" });
  return constantCall(snapshot(value, { shape, dtype }), { name });
});

/** What the ops that make a tensor of a given shape have in common. */
function ofShape(shape: Integers) {
  const { slot, attribute, known } = listArgument(
    "shape",
    shape instanceof Node ? shape : checkShape(shape),
  );
  const operands: Slot[] = [slot];
  return { operands, sizes: attribute, shape: () => known && checkPartialShape(known) };
}

/** Filled with `value`, whose dtype it has unless one is given. */
export const constantOfShape = defineOp(
  "ConstantOfShape",
  (shape: Integers, value: Scalar = 0, options?: DTypeOptions) => {
    const { name, dtype } = nodeOptions(options, { dtype: "text" });
    expect(typeof value !== "object", "value", "a number, a bigint or a boolean", value);
    const filler = tensor(value, [], dtype);
    const { sizes, ...call } = ofShape(shape);
    return {
      ...call,
      options: { name },
      attributes: { shape: sizes, value: filler.toArray(), dtype: filler.dtype },
      dtype: filler.dtype,
    };
  },
);

export interface RandomOptions extends DTypeOptions {
  /** Gives the same values on every device and in every job. */
  seed?: number | bigint;
}

function random<Parameter extends string>(op: string, parameters: Record<Parameter, "number">) {
  return defineOp(
    op,
    (shape: Integers, options?: RandomOptions & Partial<Record<Parameter, number>>) => {
      const kinds = { dtype: "text", ...parameters, seed: "integer" } as const;
      const {
        name,
        dtype = "float32",
        seed,
        ...given
      } = nodeOptions<RandomOptions>(options, kinds);
      checkTakes("its dtype", checkDType(dtype), FLOATS);
      const { sizes, ...call } = ofShape(shape);
      return {
        ...call,
        options: { name },
        attributes: {
          shape: sizes,
          dtype,
          ...given,
          seed: seed === undefined ? seed : toInt64(seed),
        },
        dtype,
      };
    },
  );
}

/** Values from `low` (0) up to but not including `high` (1). */
export const randomUniform = random("RandomUniform", { low: "number", high: "number" });
/** Values with this `mean` (0), and `scale` (1) as their standard deviation. */
export const randomNormal = random("RandomNormal", { mean: "number", scale: "number" });

type Bound = number | bigint | Node;

function rangeLength(bounds: readonly (number | bigint)[]): number {
  const [start = 0, limit = 0, delta = 1] = bounds;
  // Bigints are subtracted as they are, since large ones may differ by little.
  const span = typeof start === "bigint" ? Number(BigInt(limit) - start) : Number(limit) - start;
  const length = Math.ceil(span / Number(delta));
  if (Number.isFinite(length)) return Math.max(length, 0);
  throw invalid("INVALID_GRAPH", "start, limit and delta must be finite, and delta cannot be 0");
}

/** From `start` up to but not including `limit`. Plain numbers give int64 if whole, else float32. */
export const range = defineOp(
  "Range",
  (start: Bound, limit: Bound, delta: Bound = 1, options?: DTypeOptions) => {
    const { name, dtype: wanted } = nodeOptions(options, { dtype: "text" });
    const bounds = [start, limit, delta];
    for (const bound of bounds) {
      expect(
        bound instanceof Node || ["number", "bigint"].includes(typeof bound),
        "start, limit and delta",
        "numbers or nodes",
        bound,
      );
    }
    if (bounds.some((bound) => bound instanceof Node)) {
      return {
        operands: bounds,
        takes: wanted === undefined ? NUMBERS : [checkDType(wanted)],
        options: { name },
        shape: (shapes) => {
          for (const shape of shapes) checkScalar("each of start, limit and delta", shape);
          return [null];
        },
      };
    }
    const dtype =
      wanted ?? (bounds.every((bound) => Number.isInteger(Number(bound))) ? "int64" : "float32");
    checkTakes("its dtype", checkDType(dtype), NUMBERS);
    const exact = tensor(
      bounds as (number | bigint)[],
      [3],
      FLOATS.includes(dtype) ? "float64" : dtype,
    ).toArray() as (number | bigint)[];
    return {
      options: { name },
      attributes: { start: exact[0], limit: exact[1], delta: exact[2], dtype },
      dtype,
      shape: () => [rangeLength(exact)],
    };
  },
);

export interface EyeLikeOptions extends DTypeOptions {
  /** How far the diagonal of ones lies above the main one. */
  k?: number;
}

/** An identity matrix of the shape of `x`, and by default of its dtype. */
export const eyeLike = defineOp("EyeLike", (x: Operand, options?: EyeLikeOptions) => {
  const { name, dtype, k } = nodeOptions(options, { dtype: "text", k: "index" });
  return {
    operands: [x],
    options: { name },
    attributes: { dtype, k },
    dtype: dtype === undefined ? dtype : checkDType(dtype),
    shape: ([shape]) => {
      if (shape && shape.length !== 2) throw mismatch(`it takes a matrix, not ${shapeText(shape)}`);
      return shape ?? [null, null];
    },
  };
});
