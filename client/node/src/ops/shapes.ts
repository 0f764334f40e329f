// The ops that rearrange tensors of any dtype.
import { checkAxis, expect, isIntegerList, isList } from "../arguments";
import {
  Apart,
  defineOp,
  defineOpGiving,
  flag,
  type NodeOptions,
  nodeOptions,
  type Operand,
  operandList,
  SKIPPED,
} from "../define_op";
import { INDICES } from "../dtype";
import { type Integers, listArgument, optionalList } from "../integers";
import * as rules from "../rules/rearranging";
import { broadcastShape, checkPartialShape, checkScalar, type NodeShape } from "../shape";

export interface ReshapeOptions extends NodeOptions {
  /** Makes a size of 0 mean 0. */
  allowZero?: boolean;
}

/** One size may be -1, for what is left. A size of 0 copies that of `x`. */
export const reshape = defineOp(
  "Reshape",
  (x: Operand, shape: Integers, options?: ReshapeOptions) => {
    const { name, allowZero } = nodeOptions(options, { allowZero: "flag" });
    const { slot, attribute, known } = listArgument("shape", shape);
    return {
      operands: [x, slot],
      options: { name },
      attributes: { shape: attribute, allowzero: flag(allowZero) },
      shape: ([from = null]) => rules.reshapeShape(from, known, allowZero ?? false),
    };
  },
);

/** Makes a matrix, whose rows are the axes before `axis` (1). */
export const flatten = defineOp(
  "Flatten",
  (x: Operand, axis: number = 1, options?: NodeOptions) => ({
    operands: [x],
    options: nodeOptions(options),
    attributes: { axis: checkAxis(axis) },
    shape: ([from = null]) => rules.flattenShape(from, axis),
  }),
);

/** Removes the given axes, or else all of size 1. */
export const squeeze = defineOp(
  "Squeeze",
  (x: Operand, axes?: Integers | null, options?: NodeOptions) => {
    const { slot, attribute, known } = optionalList("axes", axes);
    return {
      operands: [x, slot],
      options: nodeOptions(options),
      attributes: { axes: attribute },
      shape: ([from = null]) => rules.squeezeShape(from, known),
    };
  },
);

/** Adds axes of size 1, at these places in the result. */
export const unsqueeze = defineOp(
  "Unsqueeze",
  (x: Operand, axes: Integers, options?: NodeOptions) => {
    const { slot, attribute, known } = listArgument("axes", axes);
    return {
      operands: [x, slot],
      options: nodeOptions(options),
      attributes: { axes: attribute },
      shape: ([from = null]) => rules.unsqueezeShape(from, known),
    };
  },
);

/** `perm` gives the axis of `x` for each of the result's. Without it they are reversed. */
export const transpose = defineOp(
  "Transpose",
  (x: Operand, perm?: readonly number[] | null, options?: NodeOptions) => {
    perm ??= undefined;
    expect(perm === undefined || isIntegerList(perm), "perm", "a list of whole numbers", perm);
    return {
      operands: [x],
      options: nodeOptions(options),
      attributes: { perm: perm?.slice() },
      shape: ([from = null]) => rules.transposeShape(from, perm),
    };
  },
);

/** Joins a list of tensors along `axis` (0). */
export const concat = defineOp(
  "Concat",
  (operands: readonly Operand[], axis: number = 0, options?: NodeOptions) => ({
    operands: operandList(operands),
    options: nodeOptions(options),
    attributes: { axis: checkAxis(axis) },
    shape: (shapes) => rules.concatShape(shapes, axis),
  }),
);

/** Cuts `x` along `axis` (0), into parts of these sizes or into this many. The last may be smaller. */
export const split = defineOpGiving(
  "Split",
  (first) => [...first.details.outputs],
  (x: Operand, parts: number | Integers, axis: number = 0, options?: NodeOptions) => {
    const count = Number.isSafeInteger(parts) ? (parts as number) : undefined;
    const sizes = count === undefined ? listArgument("split", parts as Integers) : undefined;
    const shapes = ([from = null]: NodeShape[]) =>
      rules.splitShapes(from, count ?? sizes!.known, axis);
    return {
      operands: [x, sizes?.slot ?? SKIPPED],
      options: nodeOptions(options),
      attributes: { axis: checkAxis(axis), num_outputs: count, split: sizes?.attribute },
      shape: (operands) => shapes(operands)[0]!,
      laterOutputs: ({ dtype }, operands) =>
        shapes(operands)
          .slice(1)
          .map((shape) => ({ dtype, shape })),
    };
  },
);

export interface SliceOptions extends NodeOptions {
  /** The axes that the bounds are for. The default is the first ones. */
  axes?: Integers;
  steps?: Integers;
}

/** Slices clamp their bounds, so the largest safe integer does the work of infinity. */
function bounds(name: string, list: Integers) {
  const finite = (bound: number) =>
    bound === Infinity || bound === -Infinity ? Math.sign(bound) * Number.MAX_SAFE_INTEGER : bound;
  return listArgument(name, isList(list) ? list.map(finite) : list);
}

/** From `starts` up to `ends`. Negative bounds count from the end, and they may be infinite. */
export const slice = defineOp(
  "Slice",
  (x: Operand, starts: Integers, ends: Integers, options?: SliceOptions) => {
    const given = nodeOptions(options, { axes: "checkedLater", steps: "checkedLater" });
    const [from, to] = [bounds("starts", starts), bounds("ends", ends)];
    const [axes, steps] = [optionalList("axes", given.axes), optionalList("steps", given.steps)];
    return {
      operands: [x, from.slot, to.slot, axes.slot, steps.slot],
      options: { name: given.name },
      attributes: {
        starts: from.attribute,
        ends: to.attribute,
        axes: axes.attribute,
        steps: steps.attribute,
      },
      shape: ([whole = null]) =>
        rules.sliceShape(whole, from.known, to.known, axes.known, steps.known),
    };
  },
);

/** The entries of `x` at `indices` along `axis` (0). Negative indices count from the end. */
export const gather = defineOp(
  "Gather",
  (x: Operand, indices: Operand, axis: number = 0, options?: NodeOptions) => ({
    operands: [x, new Apart("indices", indices, INDICES, "int64")],
    options: nodeOptions(options),
    attributes: { axis: checkAxis(axis) },
    shape: ([from = null, picks = null]) => rules.gatherShape(from, picks, axis),
  }),
);

/** Broadcasts `x` with `shape`. */
export const expand = defineOp("Expand", (x: Operand, shape: Integers, options?: NodeOptions) => {
  const { slot, attribute, known } = listArgument("shape", shape);
  return {
    operands: [x, slot],
    options: nodeOptions(options),
    attributes: { shape: attribute },
    shape: ([from = null]) => broadcastShape(from, known && checkPartialShape(known)),
  };
});

const PAD_MODES = ["constant", "reflect", "edge", "wrap"] as const;

export interface PadOptions extends NodeOptions {
  mode?: (typeof PAD_MODES)[number];
  /** The scalar that the default mode, "constant", pads with. The default is 0. */
  constantValue?: Operand;
  /** The axes that `pads` is for. The default is all. */
  axes?: Integers;
}

/** `pads` has first the amount before each axis, then the amount after each. A negative one crops. */
export const pad = defineOp("Pad", (x: Operand, pads: Integers, options?: PadOptions) => {
  const kinds = { mode: "text", constantValue: "checkedLater", axes: "checkedLater" } as const;
  const { name, mode = "constant", constantValue, axes: givenAxes } = nodeOptions(options, kinds);
  expect(PAD_MODES.includes(mode), "mode", `one of ${PAD_MODES.join(", ")}`, mode);
  const [amounts, axes] = [listArgument("pads", pads), optionalList("axes", givenAxes)];
  return {
    operands: [x, amounts.slot, constantValue ?? SKIPPED, axes.slot],
    options: { name },
    attributes: { pads: amounts.attribute, axes: axes.attribute, mode },
    shape: ([from = null, , filler = null]) => {
      checkScalar("constantValue", filler);
      return rules.padShape(from, amounts.known, axes.known);
    },
  };
});

/** They pick some of the axes, as the arguments of `Array.slice` do. */
export interface ShapeOptions extends NodeOptions {
  start?: number;
  end?: number;
}

/** The sizes of `x`, as an int64 vector. It is worked out while planning, so it may decide shapes. */
export const shape = defineOp("Shape", (x: Operand, options?: ShapeOptions) => {
  const { name, start, end } = nodeOptions(options, { start: "index", end: "index" });
  return {
    operands: [x],
    options: { name },
    attributes: { start, end },
    dtype: "int64",
    shape: ([from]) => [from?.slice(start, end).length ?? null],
  };
});
