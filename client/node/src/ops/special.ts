// The op functions that do more than pass their arguments on, and other names for some.
import { expect, isList, isRecord } from "../arguments";
import {
  checkTakes,
  constantCall,
  defineOp,
  defineOpGiving,
  type NodeOptions,
  nodeOptions,
  type Operand,
  operandList,
} from "../define_op";
import { checkDType, type DType, FLOATS, NUMBERS, type Scalar } from "../dtype";
import { invalid } from "../errors";
import type { Integers } from "../integers";
import { Node } from "../node";
import { checkPartialShape, checkScalar, type NodeShape } from "../shape";
import { isPlain, snapshot, tensor, type TensorLike } from "../values";
import { describeCall, type OpSpec } from "./applying";
import type { AveragePoolOptions, RandomUniformOptions, ReduceOptions } from "./generated";
import * as table from "./table";

export type AccumulateOptions = ReduceOptions;
export type PoolOptions = Omit<AveragePoolOptions, "countIncludePad">;
export type RandomOptions = Omit<RandomUniformOptions, "low" | "high">;

/** A value that each job supplies. In `shape`, null is a size that the job chooses. */
export const input = defineOp(
  "Input",
  (name: string, dtype: DType = "float32", shape?: NodeShape) => {
    expect(typeof name === "string" && name !== "", "an input's name", "a string", name);
    const sizes = shape === undefined || shape === null ? undefined : checkPartialShape(shape);
    return {
      options: { name },
      attributes: { dtype, shape: sizes },
      outputs: () => [{ dtype: checkDType(dtype), shape: sizes ?? null }],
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

/** Filled with `value`, whose dtype it has unless one is given. */
export const constantOfShape = defineOp(
  "ConstantOfShape",
  (shape: Integers, value: Scalar = 0, options?: DTypeOptions) => {
    const { name, dtype } = nodeOptions(options, { dtype: "text" });
    expect(typeof value !== "object", "value", "a number, a bigint or a boolean", value);
    const filler = tensor(value, [], dtype);
    const given = { shape, value: filler.toArray(), dtype: filler.dtype };
    return describeCall(table.ConstantOfShape, given, { name });
  },
);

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
        outputs: (inputs, dtype) => {
          for (const each of inputs) checkScalar("each of start, limit and delta", each!.shape);
          return [{ dtype: dtype!, shape: [null] }];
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
      outputs: () => [{ dtype, shape: [rangeLength(exact)] }],
    };
  },
);

/** Whether NumPy or TensorFlow.js would take these arguments for one tensor and its axes. */
function readsAsReduction(operands: unknown, options: unknown): boolean {
  const isOneTensor = !isList(operands) || (operands.some(isList) && isPlain(operands));
  if (isOneTensor || options === undefined) return isOneTensor;
  return !isRecord(options) || "axis" in options || "axes" in options;
}

/** An op on a list of tensors, whose name means a reduction elsewhere. */
function across(spec: OpSpec, elementwise: string) {
  const { op } = spec;
  return defineOp(op, (data: readonly Operand[], options?: NodeOptions) => {
    if (!readsAsReduction(data, options)) return describeCall(spec, { data }, nodeOptions(options));
    throw invalid(
      "INVALID_GRAPH",
      `this could mean two things. To reduce a tensor, write reduce${op}(x) or reduce${op}(x, axis); to work element by element, write ${elementwise}`,
    );
  });
}

function ofTwo(spec: OpSpec) {
  return defineOp(spec.op, (a: Operand, b: Operand, options?: NodeOptions) =>
    describeCall(spec, { data: [a, b] }, nodeOptions(options)),
  );
}

/** The elementwise sum of a list of tensors. `reduceSum` sums the elements of one. */
export const sum = across(table.Sum, "add(x, y) or addN([x, y])");
/** TensorFlow's name for `sum`, which nobody takes for a reduction. */
export const addN = defineOp("Sum", (operands: readonly Operand[], options?: NodeOptions) =>
  describeCall(table.Sum, { data: operandList(operands) }, nodeOptions(options)),
);
/** The elementwise mean of a list of tensors. */
export const mean = across(table.Mean, "mean([x, y]) of nodes or tensors");
/** The elementwise least of a list of tensors. */
export const min = across(table.Min, "minimum(x, y)");
/** The elementwise greatest of a list of tensors. */
export const max = across(table.Max, "maximum(x, y)");
/** The elementwise lesser of two tensors. */
export const minimum = ofTwo(table.Min);
/** The elementwise greater of two tensors. */
export const maximum = ofTwo(table.Max);

/** Of one or two operands, with an equation such as "bij,bjk->bik". */
export const einsum = defineOp(
  "Einsum",
  (equation: string, operands: readonly Operand[], options?: NodeOptions) => {
    expect(typeof equation === "string", "the equation", "a string", equation);
    const [A, B, ...more] = operandList(operands);
    if (A === undefined || more.length > 0)
      throw invalid("INVALID_GRAPH", "it takes one or two operands");
    return describeCall(table.Einsum, { A, B, equation }, nodeOptions(options));
  },
);

/** Cuts `x` along `axis` (0), into parts of these sizes or into this many. The last may be smaller. */
export const split = defineOpGiving(
  "Split",
  (first) => [...first.details.outputs],
  (x: Operand, parts: number | Integers, axis: number = 0, options?: NodeOptions) => {
    const given = typeof parts === "number" ? { num_outputs: parts } : { split: parts };
    return describeCall(table.Split, { data: x, axis, ...given }, nodeOptions(options));
  },
);
