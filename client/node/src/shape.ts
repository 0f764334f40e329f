// Shape rules, so that mistakes show on the line that makes them. What is unknown here passes,
// and the server checks it once the inputs are bound.
import { isList, show } from "./arguments";
import { invalid } from "./errors";

type Size = number | null;
/** A size is null if only a job's inputs decide it. The whole is null if the rank is too. */
export type NodeShape = readonly Size[] | null;

export const MAX_RANK = 16;

export function shapeText(shape: readonly Size[]): string {
  return `[${shape.map((size) => size ?? "?").join(", ")}]`;
}

export function elementCount(shape: readonly number[]): number {
  return shape.reduce((count, size) => count * size, 1);
}

const isSize = (size: unknown) => Number.isSafeInteger(size) && Number(size) >= 0;
const isKnown = (shape: readonly Size[]): shape is readonly number[] => !shape.includes(null);
const mismatch = (message: string) => invalid("SHAPE_MISMATCH", message);

export function checkRank(rank: number): void {
  if (rank <= MAX_RANK) return;
  throw invalid("LIMIT_EXCEEDED", `a tensor may have at most ${MAX_RANK} dimensions`, {
    limit: "rank",
  });
}

function checkSizes(
  shape: unknown,
  accepts: (size: unknown) => boolean,
  wanted: string,
): unknown[] {
  if (!isList(shape) || ![...shape].every(accepts)) {
    throw invalid("INVALID_TENSOR", `a shape is a list of ${wanted}, not ${show(shape)}`);
  }
  checkRank(shape.length);
  return [...shape];
}

/** Returns a copy. */
export function checkShape(shape: unknown): number[] {
  return checkSizes(shape, isSize, "sizes of 0 or more") as number[];
}

/** Returns a copy. */
export function checkPartialShape(shape: unknown): Size[] {
  const wanted = "sizes of 0 or more, with null for one that each job chooses";
  return checkSizes(shape, (size) => size === null || isSize(size), wanted) as Size[];
}

/** Undefined if the shapes do not broadcast. */
function broadcast(a: readonly Size[], b: readonly Size[]): Size[] | undefined {
  const result: Size[] = [];
  for (let back = Math.max(a.length, b.length); back > 0; back--) {
    const [x = 1, y = 1] = [a.at(-back), b.at(-back)];
    if (x === 1 || y === 1) result.push(x === 1 ? y : x);
    else if (x === null || y === null || x === y) result.push(x ?? y);
    else return undefined;
  }
  return result;
}

export function broadcastShape(a: NodeShape, b: NodeShape): NodeShape {
  if (a === null || b === null) return null;
  const result = broadcast(a, b);
  if (result === undefined)
    throw mismatch(`shapes ${shapeText(a)} and ${shapeText(b)} do not broadcast`);
  return result;
}

export function matMulShape(a: NodeShape, b: NodeShape): NodeShape {
  if (a?.length === 0 || b?.length === 0)
    throw mismatch("an operand is a scalar; use mul to scale");
  if (a === null || b === null) return null;
  const refuse = (why: string) =>
    mismatch(`cannot multiply ${shapeText(a)} by ${shapeText(b)}: ${why}`);
  const [left, right] = [a.at(-1), b.at(b.length === 1 ? -1 : -2)];
  if (left !== null && right !== null && left !== right) {
    throw refuse(`the inner sizes ${left} and ${right} differ`);
  }
  const batch = broadcast(a.slice(0, -2), b.slice(0, -2));
  if (batch === undefined) throw refuse("the batch dimensions do not broadcast");
  return [...batch, ...a.slice(-2, -1), ...(b.length === 1 ? [] : b.slice(-1))];
}

/** Counts negative axes from the end. */
function normalAxes(axes: readonly number[], rank: number): number[] {
  const normal = axes.map((axis) => {
    if (axis < -rank || axis >= rank)
      throw mismatch(`axis ${axis} is out of range for rank ${rank}`);
    return axis < 0 ? axis + rank : axis;
  });
  if (new Set(normal).size < normal.length)
    throw mismatch(`axes ${shapeText(axes)} repeat an axis`);
  return normal;
}

export function squeezeShape(shape: NodeShape, axes?: readonly number[]): NodeShape {
  if (shape === null) return null;
  if (axes === undefined) return isKnown(shape) ? shape.filter((size) => size !== 1) : null;
  const dropped = normalAxes(axes, shape.length);
  const wide = dropped.find((axis) => (shape[axis] ?? 1) !== 1);
  if (wide !== undefined) throw mismatch(`axis ${wide} of ${shapeText(shape)} is not of size 1`);
  return shape.filter((_, axis) => !dropped.includes(axis));
}

export function unsqueezeShape(shape: NodeShape, axes: readonly number[]): NodeShape {
  if (shape === null) return null;
  const result = [...shape];
  const added = normalAxes(axes, shape.length + axes.length).sort((a, b) => a - b);
  for (const axis of added) result.splice(axis, 0, 1);
  return result;
}

export function reshapeShape(
  shape: NodeShape,
  target: readonly number[],
  allowZero: boolean,
): NodeShape {
  const refuse = (why: string) =>
    mismatch(
      `cannot reshape ${shape ? shapeText(shape) : "a tensor"} to ${shapeText(target)}: ${why}`,
    );
  const free = target.indexOf(-1);
  if (target.some((size, axis) => size < 0 && axis !== free)) {
    throw refuse("only one size may be negative, and it must be -1");
  }
  const sizes = target.map((size, axis) => {
    if (size !== 0 || allowZero) return axis === free ? 1 : size;
    if (shape !== null && axis >= shape.length) throw refuse(`axis ${axis} has no size to copy`);
    return shape?.[axis] ?? null;
  });
  if (free >= 0 && sizes.includes(0)) throw refuse("beside a size of 0, -1 could be anything");
  if (shape === null || !isKnown(shape) || !isKnown(sizes))
    return free < 0 ? sizes : sizes.with(free, null);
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
  starts: readonly number[],
  ends: readonly number[],
  axes: readonly number[] = starts.map((_, axis) => axis),
  steps: readonly number[] = starts.map(() => 1),
): NodeShape {
  if ([ends, axes, steps].some((list) => list.length !== starts.length)) {
    throw invalid("INVALID_GRAPH", "starts, ends, axes and steps must have the same length");
  }
  if (steps.includes(0)) throw invalid("INVALID_GRAPH", "a step cannot be 0");
  if (shape === null) return null;
  const sliced = normalAxes(axes, shape.length);
  return shape.map((size, axis) => {
    const at = sliced.indexOf(axis);
    return at < 0 || size === null ? size : sliceSize(size, starts[at]!, ends[at]!, steps[at]!);
  });
}
