// The rules for shapes that rows of the op table name. tests/client/shape_cases.json holds the cases
// on which they, the other clients' rules and the server must agree.
import type { Attributes } from "../attributes";
import type { KnownList } from "../integers";
import type { Node } from "../node";
import {
  broadcastShape,
  checkBroadcastsTo,
  checkPartialShape,
  checkPerChannel,
  checkScalar,
  mismatch,
  type NodeShape,
  normalAxis,
  shapeText,
} from "../shape";
import { einsumShape, gemmShape, matMulShape } from "./products";
import * as rearranging from "./rearranging";
import { convShape, globalPoolShape, poolShape } from "./windows";

/** What is known of an op's arguments while building, by the server's names. */
interface Facts {
  readonly inputs: readonly (Node | null)[];
  /** A skipped input has null. */
  readonly shapes: readonly NodeShape[];
  readonly attributes: Attributes;
  /** One that was not given is undefined. */
  readonly lists: Readonly<Record<string, KnownList | undefined>>;
}

/** It gives one shape for all outputs, or a shape for each. */
type Rule = (facts: Facts) => NodeShape | { each: NodeShape[] };

const givenShapes = ({ inputs }: Facts) => inputs.flatMap((input) => (input ? [input.shape] : []));
const axisOf = (attributes: Attributes) => Number(attributes.axis);
const sizesOf = ({ shape = null }: Facts["lists"]) => shape && checkPartialShape(shape);

export const RULES: Partial<Record<string, Rule>> = {
  same({ shapes: [x = null, ...others], attributes }) {
    // Beside other inputs, the axis may count only for some of their shapes.
    const hasAxis = others.length === 0 && attributes.axis !== undefined;
    if (x !== null && hasAxis) normalAxis(axisOf(attributes), x.length);
    return x;
  },
  broadcast: (facts) => givenShapes(facts).reduce(broadcastShape),
  clip({ shapes: [x = null, ...bounds] }) {
    for (const bound of bounds) checkScalar("a bound", bound);
    return x;
  },
  sizes: ({ lists }) => sizesOf(lists),
  matrix({ shapes: [x] }) {
    if (x && x.length !== 2) throw mismatch(`it takes a matrix, not ${shapeText(x)}`);
    return x ?? [null, null];
  },
  shape({ shapes: [x], attributes }) {
    const { start, end } = attributes as { start: number; end?: number };
    return [x?.slice(start, end).length ?? null];
  },

  reduce: ({ shapes: [x = null], lists, attributes }) =>
    rearranging.reduceShape(x, lists.axes, Boolean(attributes.keepdims)),
  position({ shapes: [x = null], attributes }) {
    const axis = axisOf(attributes);
    if (x?.at(axis) === 0) throw mismatch(`axis ${axis} of ${shapeText(x)} is empty`);
    return rearranging.reduceShape(x, [axis], Boolean(attributes.keepdims));
  },
  layer_normalization({ shapes: [x = null, scale = null, bias = null], attributes }) {
    checkBroadcastsTo("scale", scale, x);
    checkBroadcastsTo("bias", bias, x);
    const first = x === null ? 0 : normalAxis(axisOf(attributes), x.length);
    const statistics = x && x.map((size, axis) => (axis < first ? size : 1));
    return { each: [x, statistics, statistics] };
  },
  batch_normalization({ shapes: [x = null, ...others] }) {
    ["scale", "bias", "mean", "variance"].forEach((role, at) =>
      checkPerChannel(role, others[at]!, x),
    );
    return x;
  },

  mat_mul: ({ shapes }) => shapes.reduce(matMulShape),
  gemm({ shapes: [a = null, b = null, c = null], attributes: { transA, transB } }) {
    const shape = gemmShape(a, b, Boolean(transA), Boolean(transB));
    checkBroadcastsTo("c", c, shape);
    return shape;
  },
  einsum: (facts) => einsumShape(facts.attributes.equation as string, givenShapes(facts)),

  conv({ shapes: [x = null, weights = null, bias = null], attributes }) {
    const shape = convShape(x, weights, Number(attributes.group), attributes);
    checkPerChannel("bias", bias, shape);
    return shape;
  },
  pool: ({ shapes: [x = null], attributes }) =>
    poolShape(x, attributes.kernel_shape as number[], attributes, Boolean(attributes.ceil_mode)),
  global_pool: ({ shapes: [x = null] }) => globalPoolShape(x),

  reshape: ({ shapes: [x = null], lists, attributes }) =>
    rearranging.reshapeShape(x, lists.shape ?? null, Boolean(attributes.allowzero)),
  flatten: ({ shapes: [x = null], attributes }) => rearranging.flattenShape(x, axisOf(attributes)),
  squeeze: ({ shapes: [x = null], lists }) => rearranging.squeezeShape(x, lists.axes),
  unsqueeze: ({ shapes: [x = null], lists }) => rearranging.unsqueezeShape(x, lists.axes ?? null),
  transpose: ({ shapes: [x = null], attributes }) =>
    rearranging.transposeShape(x, attributes.perm as number[] | undefined),
  expand: ({ shapes: [x = null], lists }) => broadcastShape(x, sizesOf(lists)),
  concat: ({ shapes, attributes }) => rearranging.concatShape(shapes, axisOf(attributes)),
  split({ shapes: [x = null], lists, attributes }) {
    const parts = (attributes.num_outputs as number | undefined) ?? lists.split ?? null;
    return { each: rearranging.splitShapes(x, parts, axisOf(attributes)) };
  },
  slice: ({ shapes: [x = null], lists: { starts = null, ends = null, axes, steps } }) =>
    rearranging.sliceShape(x, starts, ends, axes, steps),
  gather: ({ shapes: [x = null, indices = null], attributes }) =>
    rearranging.gatherShape(x, indices, axisOf(attributes)),
  pad({ shapes: [x = null, , filler = null], lists: { pads = null, axes } }) {
    checkScalar("constantValue", filler);
    return rearranging.padShape(x, pads, axes);
  },
};
