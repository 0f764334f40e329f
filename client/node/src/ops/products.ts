// Matrix products, and their generalization.
import { expect } from "../arguments";
import {
  defineOp,
  flag,
  type NodeOptions,
  nodeOptions,
  type Operand,
  operandList,
  SKIPPED,
} from "../define_op";
import { NUMBERS } from "../dtype";
import { invalid } from "../errors";
import { einsumShape, gemmShape, matMulShape } from "../rules/products";
import { checkBroadcastsTo } from "../shape";

/** The matrix product. Leading dimensions are batches. */
export const matMul = defineOp("MatMul", (a: Operand, b: Operand, options?: NodeOptions) => ({
  operands: [a, b],
  takes: NUMBERS,
  options: nodeOptions(options),
  shape: (shapes) => shapes.reduce(matMulShape),
}));

export interface GemmOptions extends NodeOptions {
  alpha?: number;
  beta?: number;
  transA?: boolean;
  transB?: boolean;
}

/** `alpha` (1) times the product of two matrices, plus `beta` (1) times `c`. */
export const gemm = defineOp(
  "Gemm",
  (a: Operand, b: Operand, c?: Operand | null, options?: GemmOptions) => {
    const kinds = { alpha: "number", beta: "number", transA: "flag", transB: "flag" } as const;
    const { name, alpha, beta, transA = false, transB = false } = nodeOptions(options, kinds);
    return {
      operands: [a, b, c ?? SKIPPED],
      takes: NUMBERS,
      options: { name },
      attributes: { alpha, beta, transA: flag(transA), transB: flag(transB) },
      shape: ([left = null, right = null, added = null]) => {
        const shape = gemmShape(left, right, transA, transB);
        checkBroadcastsTo("c", added, shape);
        return shape;
      },
    };
  },
);

/** Of one or two operands, with an equation such as "bij,bjk->bik". */
export const einsum = defineOp(
  "Einsum",
  (equation: string, operands: readonly Operand[], options?: NodeOptions) => {
    expect(typeof equation === "string", "the equation", "a string", equation);
    if (operandList(operands).length > 2)
      throw invalid("INVALID_GRAPH", "it takes one or two operands");
    return {
      operands,
      takes: NUMBERS,
      options: nodeOptions(options),
      attributes: { equation },
      shape: (shapes) => einsumShape(equation, shapes),
    };
  },
);
