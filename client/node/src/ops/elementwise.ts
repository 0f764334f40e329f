// The ops that work element by element. Their operands broadcast as in NumPy.
import { expect, isList, isRecord, type OptionKinds } from "../arguments";
import type { Attributes } from "../attributes";
import {
  Apart,
  defineOp,
  dtypeOf,
  firstShape,
  flag,
  type NodeOptions,
  nodeOptions,
  type Operand,
  operandList,
  SKIPPED,
} from "../define_op";
import { checkDType, type DType, type DTypes, FLOATS, NUMBERS } from "../dtype";
import { invalid } from "../errors";
import { Node } from "../node";
import { broadcastShape, checkScalar, type NodeShape } from "../shape";
import { isPlain } from "../values";

const BOOL: DTypes = ["bool"];

const broadcastAll = (shapes: NodeShape[]) => shapes.reduce(broadcastShape);

/** `kinds` are its options, which have the names of its attributes. */
function unary<Options extends NodeOptions = NodeOptions>(
  op: string,
  takes?: DTypes,
  kinds?: OptionKinds,
) {
  return defineOp(op, (x: Operand, options?: Options) => {
    const { name, ...attributes } = nodeOptions<NodeOptions>(options, kinds);
    return {
      operands: [x],
      takes,
      options: { name },
      attributes: kinds && (attributes as Attributes),
      shape: firstShape,
    };
  });
}

function binary(op: string, takes?: DTypes, dtype?: DType) {
  return defineOp(op, (a: Operand, b: Operand, options?: NodeOptions) => ({
    operands: [a, b],
    takes,
    options: nodeOptions(options),
    dtype,
    shape: broadcastAll,
  }));
}

function variadicCall(operands: readonly Operand[], takes: DTypes, options?: NodeOptions) {
  return {
    operands: operandList(operands),
    takes,
    options: nodeOptions(options),
    shape: broadcastAll,
  };
}

/** Whether NumPy or TensorFlow.js would take these arguments for one tensor and its axes. */
function readsAsReduction(operands: unknown, options: unknown): boolean {
  const isOneTensor = !isList(operands) || (operands.some(isList) && isPlain(operands));
  if (isOneTensor || options === undefined) return isOneTensor;
  return !isRecord(options) || "axis" in options || "axes" in options;
}

/** An op on a list of tensors, whose name means a reduction elsewhere. */
function variadic(op: string, takes: DTypes, elementwise: string) {
  return defineOp(op, (operands: readonly Operand[], options?: NodeOptions) => {
    if (!readsAsReduction(operands, options)) return variadicCall(operands, takes, options);
    throw invalid(
      "INVALID_GRAPH",
      `this could mean two things. To reduce a tensor, write reduce${op}(x) or reduce${op}(x, axis); to work element by element, write ${elementwise}`,
    );
  });
}

// Arithmetic

export const add = binary("Add", NUMBERS);
export const sub = binary("Sub", NUMBERS);
export const mul = binary("Mul", NUMBERS);
/** The quotient of integers is truncated. */
export const div = binary("Div", NUMBERS);
export const neg = unary("Neg", NUMBERS);
export const abs = unary("Abs", NUMBERS);
export const sign = unary("Sign", NUMBERS);

export interface ModOptions extends NodeOptions {
  /** Gives the sign of `a`, as JavaScript's `%` does, instead of that of `b`. */
  fmod?: boolean;
}

export const mod = defineOp("Mod", (a: Operand, b: Operand, options?: ModOptions) => {
  const { name, fmod } = nodeOptions(options, { fmod: "flag" });
  return {
    operands: [a, b],
    takes: NUMBERS,
    options: { name },
    attributes: { fmod: flag(fmod) },
    shape: broadcastAll,
  };
});

/** The result has the dtype of `base`, from which that of `exponent` may differ. */
export const pow = defineOp("Pow", (base: Operand, exponent: Operand, options?: NodeOptions) => ({
  operands: [base, isPlain(base) ? exponent : new Apart("the exponent", exponent, NUMBERS)],
  takes: NUMBERS,
  options: nodeOptions(options),
  shape: broadcastAll,
}));

/** The elementwise sum of a list of tensors. `reduceSum` sums the elements of one. */
export const sum = variadic("Sum", NUMBERS, "add(x, y) or addN([x, y])");
/** TensorFlow's name for `sum`, which nobody takes for a reduction. */
export const addN = defineOp("Sum", (operands: readonly Operand[], options?: NodeOptions) =>
  variadicCall(operands, NUMBERS, options),
);
/** The elementwise mean of a list of tensors. */
export const mean = variadic("Mean", FLOATS, "mean([x, y]) of nodes or tensors");
/** The elementwise least of a list of tensors. */
export const min = variadic("Min", NUMBERS, "minimum(x, y)");
/** The elementwise greatest of a list of tensors. */
export const max = variadic("Max", NUMBERS, "maximum(x, y)");
/** The elementwise lesser of two tensors. */
export const minimum = binary("Min", NUMBERS);
/** The elementwise greater of two tensors. */
export const maximum = binary("Max", NUMBERS);

/** Each bound is a scalar, or null for none. */
export const clip = defineOp(
  "Clip",
  (x: Operand, least?: Operand | null, most?: Operand | null, options?: NodeOptions) => ({
    operands: [x, least ?? SKIPPED, most ?? SKIPPED],
    takes: NUMBERS,
    options: nodeOptions(options),
    shape: ([shape = null, ...bounds]) => {
      for (const bound of bounds) checkScalar("a bound", bound);
      return shape;
    },
  }),
);

// Functions of floats

export const sqrt = unary("Sqrt", FLOATS);
export const reciprocal = unary("Reciprocal", FLOATS);
export const exp = unary("Exp", FLOATS);
export const log = unary("Log", FLOATS);
export const sin = unary("Sin", FLOATS);
export const cos = unary("Cos", FLOATS);
export const tanh = unary("Tanh", FLOATS);
export const erf = unary("Erf", FLOATS);
export const floor = unary("Floor", FLOATS);
export const ceil = unary("Ceil", FLOATS);
/** Halves go to the even neighbour. */
export const round = unary("Round", FLOATS);

// Activations

export interface AlphaOptions extends NodeOptions {
  /** Scales the negative side. The default is 0.01 for `leakyRelu`, and 1 for `elu`. */
  alpha?: number;
}

export interface GeluOptions extends NodeOptions {
  approximate?: "none" | "tanh";
}

export const relu = unary("Relu", NUMBERS);
export const sigmoid = unary("Sigmoid", FLOATS);
export const softplus = unary("Softplus", FLOATS);
export const leakyRelu = unary<AlphaOptions>("LeakyRelu", FLOATS, { alpha: "number" });
export const elu = unary<AlphaOptions>("Elu", FLOATS, { alpha: "number" });

export const gelu = defineOp("Gelu", (x: Operand, options?: GeluOptions) => {
  const { name, approximate = "none" } = nodeOptions(options, { approximate: "text" });
  expect(["none", "tanh"].includes(approximate), "approximate", '"none" or "tanh"', approximate);
  return {
    operands: [x],
    takes: FLOATS,
    options: { name },
    attributes: { approximate },
    shape: firstShape,
  };
});

// Comparisons and logic

export const equal = binary("Equal", undefined, "bool");
export const less = binary("Less", NUMBERS, "bool");
export const lessOrEqual = binary("LessOrEqual", NUMBERS, "bool");
export const greater = binary("Greater", NUMBERS, "bool");
export const greaterOrEqual = binary("GreaterOrEqual", NUMBERS, "bool");
export const and = binary("And", BOOL);
export const or = binary("Or", BOOL);
export const xor = binary("Xor", BOOL);
export const not = unary("Not", BOOL);

export const isNaN = defineOp("IsNaN", (x: Operand, options?: NodeOptions) => ({
  operands: [x],
  takes: FLOATS,
  options: nodeOptions(options),
  dtype: "bool",
  shape: firstShape,
}));

/** Both are true by default. */
export interface IsInfOptions extends NodeOptions {
  detectNegative?: boolean;
  detectPositive?: boolean;
}

export const isInf = defineOp("IsInf", (x: Operand, options?: IsInfOptions) => {
  const { name, detectNegative, detectPositive } = nodeOptions(options, {
    detectNegative: "flag",
    detectPositive: "flag",
  });
  return {
    operands: [x],
    takes: FLOATS,
    options: { name },
    attributes: { detect_negative: flag(detectNegative), detect_positive: flag(detectPositive) },
    dtype: "bool",
    shape: firstShape,
  };
});

/** Takes from `x` where `condition` is true, and from `y` elsewhere. */
export const where = defineOp(
  "Where",
  (condition: Operand, x: Operand, y: Operand, options?: NodeOptions) => ({
    operands: [new Apart("the condition", condition, BOOL, "bool"), x, y],
    options: nodeOptions(options),
    shape: broadcastAll,
  }),
);

// Conversions

export const identity = unary("Identity");

export const cast = defineOp("Cast", (x: Operand, to: DType, options?: NodeOptions) => ({
  operands: [x],
  options: nodeOptions(options),
  attributes: { to },
  dtype: checkDType(to),
  shape: firstShape,
}));

/** Casts `x` to the dtype of `like`. */
export const castLike = defineOp("CastLike", (x: Operand, like: Node, options?: NodeOptions) => {
  expect(like instanceof Node, "the second operand", "a node", like);
  return {
    operands: [x, new Apart("the second operand", like, [dtypeOf(like)])],
    options: nodeOptions(options),
    dtype: like.dtype,
    shape: firstShape,
  };
});
