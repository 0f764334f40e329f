// The methods of NumPy's arrays, with NumPy's results and dtypes. They are written in terms of the op
// functions, which are written in terms of Node, so they are added to the class here.
import { checkOptions, expect, isIntegerList, isList, type OptionKinds } from "./arguments";
import { asCalledFrom, dtypeOf, type Operand } from "./define_op";
import { type DType, FLOATS } from "./dtype";
import { invalid } from "./errors";
import { Node } from "./node";
import * as ops from "./ops/generated";
import { maximum, minimum } from "./ops/special";
import { elementCount, isKnown, mismatch, normalAxis } from "./shape";

/** Null or undefined stands for all. */
export type Axes = number | readonly number[] | null;

export interface KeepDimsOptions {
  /** Leaves the reduced axes in the result, with size 1. */
  keepDims?: boolean;
}

export interface SumOptions extends KeepDimsOptions {
  /** The dtype to compute in, and of the result. */
  dtype?: DType;
}

export interface SpreadOptions extends SumOptions {
  /** The divisor is the number of elements minus this. The default is 0. */
  ddof?: number;
}

interface Attributes {
  /** Null if the rank depends on the inputs. */
  readonly ndim: number | null;
  /** The number of elements, or null if that depends on the inputs. */
  readonly size: number | null;
  readonly T: Node;
  /** With the last two axes swapped. */
  readonly mT: Node;
}

interface Methods {
  sum(axes?: Axes, options?: SumOptions): Node;
  prod(axes?: Axes, options?: SumOptions): Node;
  mean(axes?: Axes, options?: SumOptions): Node;
  var(axes?: Axes, options?: SpreadOptions): Node;
  std(axes?: Axes, options?: SpreadOptions): Node;
  max(axes?: Axes, options?: KeepDimsOptions): Node;
  min(axes?: Axes, options?: KeepDimsOptions): Node;
  any(axes?: Axes, options?: KeepDimsOptions): Node;
  all(axes?: Axes, options?: KeepDimsOptions): Node;
  /** Without an axis, it searches the flattened tensor. */
  argmax(axis?: number | null, options?: KeepDimsOptions): Node;
  argmin(axis?: number | null, options?: KeepDimsOptions): Node;
  /** Along the last axis by default. Null flattens first. Equal elements keep their order. */
  argsort(axis?: number | null): Node;
  /** Without an axis, it runs over the flattened tensor. */
  cumsum(axis?: number | null, options?: Pick<SumOptions, "dtype">): Node;
  cumprod(axis?: number | null, options?: Pick<SumOptions, "dtype">): Node;
  astype(dtype: DType): Node;
  /** The bounds broadcast. Null leaves one out. */
  clip(least?: Operand | null, most?: Operand | null): Node;
  /** Halves go to the even neighbour. */
  round(decimals?: number): Node;
  /** `other` is a scalar, a vector or a matrix. */
  dot(other: Operand): Node;
  /** Takes the sizes one by one, or in a list or a node. One may be -1. */
  reshape(...shape: (number | readonly number[] | Node)[]): Node;
  /** Gives a vector, unlike the function `flatten`. */
  flatten(): Node;
  ravel(): Node;
  /** Takes the axes one by one, or in a list. Without any, it reverses them. */
  transpose(...axes: (number | readonly number[])[]): Node;
  swapaxes(first: number, second: number): Node;
  squeeze(axes?: Axes): Node;
  /** Without an axis, it indexes the flattened tensor. */
  take(indices: Operand, axis?: number | null): Node;
}

declare module "./node" {
  interface Node extends Attributes, Methods {}
}

const KEEP_DIMS: OptionKinds = { keepDims: "flag" };

const isFloat = (x: Node) => FLOATS.includes(dtypeOf(x));
const as = (x: Node, dtype: DType) => (x.dtype === dtype ? x : ops.cast(x, dtype));
const flat = (x: Node) => (x.ndim === 1 ? x : ops.reshape(x, [-1]));
const withoutBools = (x: Node) => (x.dtype === "bool" ? as(x, "uint8") : x);

function accumulator(x: Node): DType {
  return isFloat(x) ? dtypeOf(x) : x.dtype.startsWith("uint") ? "uint64" : "int64";
}

function rankOf(x: Node): number {
  if (x.ndim !== null) return x.ndim;
  throw invalid(
    "INVALID_GRAPH",
    "the rank must be known here; give the input a shape, such as [null, null]",
  );
}

function total(reduce: typeof ops.reduceSum) {
  return (x: Node, axes?: Axes, options: SumOptions = {}) => {
    checkOptions(options, { ...KEEP_DIMS, dtype: "text" });
    return reduce(x, axes, { ...options, dtype: options.dtype ?? accumulator(x) });
  };
}

function extreme(reduce: typeof ops.reduceMax) {
  return (x: Node, axes?: Axes, options?: KeepDimsOptions) => {
    const found = reduce(x, axes, options);
    const sizes =
      axes === undefined || axes === null
        ? x.shape
        : [axes].flat().map((axis) => x.shape?.at(axis));
    if (sizes?.includes(0)) throw mismatch("a maximum or minimum needs at least one element");
    return found;
  };
}

function spread(root: boolean) {
  return (x: Node, axes?: Axes, options: SpreadOptions = {}) => {
    checkOptions(options, { ...KEEP_DIMS, dtype: "text", ddof: "number" });
    const { keepDims, ddof = 0, dtype = isFloat(x) ? dtypeOf(x) : "float64" } = options;
    expect(FLOATS.includes(dtype), "dtype", "one of floats", dtype);
    const wide = as(x, dtype === "float64" ? dtype : "float32");
    const deviation = ops.sub(wide, ops.reduceMean(wide, axes, { keepDims: true }));
    const squares = ops.reduceSum(ops.mul(deviation, deviation), axes, { keepDims });
    const sizes =
      axes === undefined || axes === null ? ops.shape(x) : ops.gather(ops.shape(x), [axes].flat());
    const count = as(ops.reduceProd(sizes), dtypeOf(wide));
    const variance = ops.div(squares, ops.relu(ops.sub(count, ddof)));
    return as(root ? ops.sqrt(variance) : variance, dtype);
  };
}

function position(find: typeof ops.argMax) {
  return (x: Node, axis?: number | null, options: KeepDimsOptions = {}) => {
    checkOptions(options, KEEP_DIMS);
    if (axis !== undefined && axis !== null) return find(withoutBools(x), axis, options);
    const found = find(flat(withoutBools(x)), 0);
    return options.keepDims ? ops.reshape(found, Array<number>(rankOf(x)).fill(1)) : found;
  };
}

function scan(accumulate: typeof ops.cumsum) {
  return (x: Node, axis?: number | null, options: SumOptions = {}) => {
    checkOptions(options, { dtype: "text" });
    const wide = as(x, options.dtype ?? accumulator(x));
    return accumulate(axis === undefined || axis === null ? flat(wide) : wide, axis ?? 0);
  };
}

function round(x: Node, decimals = 0): Node {
  expect(Number.isSafeInteger(decimals), "decimals", "a whole number", decimals);
  if (decimals >= 0 && !isFloat(x)) return x;
  if (decimals === 0) return ops.round(x);
  const [scale, back] = decimals > 0 ? [ops.mul, ops.div] : [ops.div, ops.mul];
  const factor = 10 ** Math.abs(decimals);
  return as(back(ops.round(scale(isFloat(x) ? x : as(x, "float64"), factor)), factor), dtypeOf(x));
}

function dot(x: Node, other: Operand): Node {
  const isScalar = typeof other === "object" ? other instanceof Node && other.ndim === 0 : true;
  if (isScalar || x.ndim === 0) return ops.mul(x, other);
  const product = ops.matMul(x, other);
  if (rankOf(product.inputs[1]!) <= 2) return product;
  throw invalid(
    "INVALID_GRAPH",
    "dot is not supported with more than two axes on its right; use matMul or einsum",
  );
}

function swapaxes(x: Node, first: number, second: number): Node {
  expect(isIntegerList([first, second]), "the axes", "two whole numbers", [first, second]);
  const rank = rankOf(x);
  const [a, b] = [normalAxis(first, rank), normalAxis(second, rank)];
  return ops.transpose(
    x,
    Array.from({ length: rank }, (_, axis) => (axis === a ? b : axis === b ? a : axis)),
  );
}

const inOneList = <Whole>(items: readonly unknown[]) =>
  (items.length === 1 && (isList(items[0]) || items[0] instanceof Node)
    ? items[0]
    : items) as Whole;

const METHODS: { [Name in keyof Methods]: (x: Node, ...args: Parameters<Methods[Name]>) => Node } =
  {
    sum: total(ops.reduceSum),
    prod: total(ops.reduceProd),
    mean: (x, axes, options) => ops.reduceMean(x, axes, options),
    var: spread(false),
    std: spread(true),
    max: extreme(ops.reduceMax),
    min: extreme(ops.reduceMin),
    any: (x, axes, options) => ops.reduceMax(as(x, "bool"), axes, options),
    all: (x, axes, options) => ops.reduceMin(as(x, "bool"), axes, options),
    argmax: position(ops.argMax),
    argmin: position(ops.argMin),
    argsort: (x, axis = -1) => ops.argsort(axis === null ? flat(x) : x, axis ?? 0),
    cumsum: scan(ops.cumsum),
    cumprod: scan(ops.cumprod),
    astype: (x, dtype) => ops.cast(x, dtype),
    clip(x, least, most) {
      const raised = least === undefined || least === null ? x : maximum(x, least);
      return most === undefined || most === null ? raised : minimum(raised, most);
    },
    round,
    dot,
    reshape: (x, ...shape) => ops.reshape(x, inOneList<number[]>(shape), { allowZero: true }),
    flatten: flat,
    ravel: flat,
    transpose: (x, ...axes) =>
      ops.transpose(x, axes.length === 0 ? null : inOneList<number[]>(axes)),
    swapaxes,
    squeeze: (x, axes) => ops.squeeze(x, axes),
    take: (x, indices, axis) =>
      axis === undefined || axis === null
        ? ops.gather(flat(x), indices)
        : ops.gather(x, indices, axis),
  };

const ATTRIBUTES: { [Name in keyof Attributes]: (x: Node) => Attributes[Name] } = {
  ndim: (x) => x.shape?.length ?? null,
  size: (x) => (isKnown(x.shape) ? elementCount(x.shape) : null),
  T: (x) => ops.transpose(x),
  mT: (x) => swapaxes(x, -1, -2),
};

function asMethod(body: (x: Node, ...args: never[]) => unknown) {
  return function method(this: Node, ...args: never[]): unknown {
    return asCalledFrom(method, () => body(this, ...args));
  };
}

for (const [name, body] of Object.entries(METHODS)) {
  Object.defineProperty(Node.prototype, name, { value: asMethod(body) });
}
for (const [name, body] of Object.entries(ATTRIBUTES)) {
  Object.defineProperty(Node.prototype, name, { get: asMethod(body) });
}
