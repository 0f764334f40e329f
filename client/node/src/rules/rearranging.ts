// The shapes of the ops that rearrange or reduce a tensor. An optional list is undefined if absent.
import { invalid } from "../errors";
import type { KnownList } from "../integers";
import {
  elementCount,
  isKnown,
  mismatch,
  type NodeShape,
  normalAxes,
  normalAxis,
  shapeText,
  type Size,
  sizesFit,
  unknownSizes,
} from "../shape";

const MAX_SPLIT_PARTS = 65_536;

const leadingAxes = (count: number) => Array.from({ length: count }, (_, axis) => axis);
const sumOf = (sizes: readonly Size[]) =>
  isKnown(sizes) ? sizes.reduce((a, b) => a + b, 0) : null;
const productOf = (sizes: NodeShape) => (isKnown(sizes) ? elementCount(sizes) : null);

export function reduceShape(
  shape: NodeShape,
  axes: KnownList | undefined,
  keepDims: boolean,
): NodeShape {
  if (axes === undefined) return keepDims ? (shape?.map(() => 1) ?? null) : [];
  if (shape === null) return null;
  if (!isKnown(axes)) {
    if (keepDims) return unknownSizes(shape.length);
    return axes && unknownSizes(shape.length - axes.length);
  }
  const reduced = normalAxes(axes, shape.length);
  return shape.flatMap((size, axis) => (!reduced.includes(axis) ? [size] : keepDims ? [1] : []));
}

export function squeezeShape(shape: NodeShape, axes: KnownList | undefined): NodeShape {
  if (axes === undefined) return isKnown(shape) ? shape.filter((size) => size !== 1) : null;
  if (shape !== null && isKnown(axes)) {
    const wide = normalAxes(axes, shape.length).find((axis) => (shape[axis] ?? 1) !== 1);
    if (wide !== undefined) throw mismatch(`axis ${wide} of ${shapeText(shape)} is not of size 1`);
  }
  return reduceShape(shape, axes, false);
}

export function unsqueezeShape(shape: NodeShape, axes: KnownList): NodeShape {
  if (shape === null || axes === null) return null;
  const rank = shape.length + axes.length;
  if (!isKnown(axes)) return unknownSizes(rank);
  const result = [...shape];
  for (const axis of normalAxes(axes, rank).sort((a, b) => a - b)) result.splice(axis, 0, 1);
  return result;
}

export function reshapeShape(shape: NodeShape, target: KnownList, allowZero: boolean): NodeShape {
  if (target === null) return null;
  const refuse = (why: string) =>
    mismatch(
      `cannot reshape ${shape ? shapeText(shape) : "a tensor"} to ${shapeText(target)}: ${why}`,
    );
  const free = target.indexOf(-1);
  if (target.some((size, axis) => (size ?? 0) < 0 && axis !== free)) {
    throw refuse("only one size may be negative, and it must be -1");
  }
  const sizes = target.map((size, axis) => {
    if (size !== 0 || allowZero) return axis === free ? 1 : size;
    if (shape !== null && axis >= shape.length) throw refuse(`axis ${axis} has no size to copy`);
    return shape?.[axis] ?? null;
  });
  if (free >= 0 && sizes.includes(0)) throw refuse("beside a size of 0, -1 could be anything");
  if (!isKnown(shape) || !isKnown(sizes)) return free < 0 ? sizes : sizes.with(free, null);
  const [count, fixed] = [elementCount(shape), elementCount(sizes)];
  if (free < 0 ? count !== fixed : count % fixed !== 0) throw refuse(`it has ${count} elements`);
  return free < 0 ? sizes : sizes.with(free, count / fixed);
}

function sliceSize(size: number, start: number, end: number, step: number): number {
  if (size === 0) return 0;
  const clamp = (index: number, least: number, most: number) =>
    Math.min(Math.max(index < 0 ? index + size : index, least), most);
  const span =
    step > 0
      ? clamp(end, 0, size) - clamp(start, 0, size)
      : clamp(start, 0, size - 1) - clamp(end, -1, size - 1);
  return Math.max(Math.ceil(span / Math.abs(step)), 0);
}

export function sliceShape(
  shape: NodeShape,
  starts: KnownList,
  ends: KnownList,
  givenAxes: KnownList | undefined,
  steps: KnownList | undefined,
): NodeShape {
  const lengths = new Set([starts, ends, givenAxes, steps].flatMap((list) => list?.length ?? []));
  if (lengths.size > 1) {
    throw invalid("INVALID_GRAPH", "starts, ends, axes and steps must have the same length");
  }
  if (steps?.includes(0)) throw invalid("INVALID_GRAPH", "a step cannot be 0");
  const [length] = lengths;
  const axes =
    givenAxes === undefined && length !== undefined ? leadingAxes(length) : (givenAxes ?? null);
  if (shape === null || !isKnown(axes)) return unknownSizes(shape?.length);
  const sliced = normalAxes(axes, shape.length);
  return shape.map((size, axis) => {
    const at = sliced.indexOf(axis);
    if (at < 0) return size;
    const facts = [
      size,
      ...[starts, ends].map((list) => list?.[at] ?? null),
      steps === undefined ? 1 : (steps?.[at] ?? null),
    ];
    return isKnown(facts) ? sliceSize(...(facts as [number, number, number, number])) : null;
  });
}

export function flattenShape(shape: NodeShape, axis: number): NodeShape {
  if (shape === null) return [null, null];
  const at = axis === shape.length ? axis : normalAxis(axis, shape.length);
  return [productOf(shape.slice(0, at)), productOf(shape.slice(at))];
}

export function transposeShape(shape: NodeShape, perm: readonly number[] | undefined): NodeShape {
  if (perm === undefined) return shape?.toReversed() ?? null;
  if (shape !== null && shape.length !== perm.length) {
    throw mismatch(`perm lists ${perm.length} axes, but the input has ${shape.length}`);
  }
  return normalAxes(perm, perm.length).map((axis) => shape?.[axis] ?? null);
}

export function concatShape(shapes: readonly NodeShape[], axis: number): NodeShape {
  const ranked = shapes.filter((shape) => shape !== null);
  const [first] = ranked;
  if (first === undefined) return null;
  const joined = normalAxis(axis, first.length);
  const result = [...first];
  for (const shape of ranked) {
    const fits = (size: Size, at: number) => at === joined || sizesFit(size, shape[at]!);
    if (shape.length !== result.length || !result.every(fits)) {
      throw mismatch(
        `cannot join ${shapeText(first)} and ${shapeText(shape)} on axis ${joined}: all their other sizes must be equal`,
      );
    }
    shape.forEach((size, at) => (result[at] ??= size));
  }
  return result.with(joined, sumOf(shapes.map((shape) => shape?.[joined] ?? null)));
}

function splitSizes(size: Size, parts: number | readonly Size[]): readonly Size[] {
  const count = typeof parts === "number" ? parts : parts.length;
  if (count < 1 || count > MAX_SPLIT_PARTS) {
    throw mismatch(`it can make 1 to ${MAX_SPLIT_PARTS} parts, not ${count}`);
  }
  if (typeof parts !== "number") {
    if (parts.every((part) => (part ?? 0) >= 0) && sizesFit(sumOf(parts), size)) return parts;
    throw mismatch(`cannot split a size of ${size ?? "?"} into ${shapeText(parts)}`);
  }
  if (size === null) return Array<Size>(count).fill(null);
  const each = Math.ceil(size / count);
  const last = size - each * (count - 1);
  if (last >= 0) return Array<Size>(count).fill(each).with(-1, last);
  throw mismatch(
    `a size of ${size} does not make ${count} parts of which only the last is smaller; give their sizes`,
  );
}

export function splitShapes(
  shape: NodeShape,
  parts: number | KnownList,
  axis: number,
): NodeShape[] {
  if (parts === null)
    throw mismatch("the length of split must be known, since it is the number of outputs");
  const at = shape === null ? 0 : normalAxis(axis, shape.length);
  return splitSizes(shape?.[at] ?? null, parts).map((size) => shape?.with(at, size) ?? null);
}

export function gatherShape(shape: NodeShape, indices: NodeShape, axis: number): NodeShape {
  if (shape === null) return null;
  const at = normalAxis(axis, shape.length);
  return indices && shape.toSpliced(at, 1, ...indices);
}

export function padShape(
  shape: NodeShape,
  pads: KnownList,
  givenAxes: KnownList | undefined,
): NodeShape {
  if (shape === null) return null;
  const axes = givenAxes === undefined ? leadingAxes(shape.length) : givenAxes;
  if (pads !== null && axes !== null && pads.length !== 2 * axes.length) {
    throw mismatch(
      `pads has ${pads.length} numbers, but needs two for each of ${axes.length} axes`,
    );
  }
  if (!isKnown(axes)) return unknownSizes(shape.length);
  const padded = normalAxes(axes, shape.length);
  return shape.map((size, axis) => {
    const at = padded.indexOf(axis);
    if (at < 0) return size;
    const sides = [pads?.[at] ?? null, pads?.[axes.length + at] ?? null];
    if ((sumOf([size, ...sides.map((side) => Math.min(side ?? 0, 0))]) ?? 0) < 0) {
      throw mismatch(`its pads crop more than all of axis ${axis} of ${shapeText(shape)}`);
    }
    return sumOf([size, ...sides]);
  });
}
