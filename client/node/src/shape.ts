// Shapes, which are inferred so that mistakes show on the line that makes them. What is unknown here passes,
// and the server checks it once the inputs are bound.
import { isList, show } from "./arguments";
import { invalid } from "./errors";

export type Size = number | null;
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
export const isKnown = (shape: NodeShape): shape is readonly number[] =>
  shape?.includes(null) === false;
export const sizesFit = (a: Size, b: Size) => a === null || b === null || a === b;
export const mismatch = (message: string) => invalid("SHAPE_MISMATCH", message);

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
export function broadcast(a: readonly Size[], b: readonly Size[]): Size[] | undefined {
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

/** A shape of which only the rank may be known. */
export function unknownSizes(rank: number | undefined): NodeShape {
  if (rank === undefined) return null;
  checkRank(rank);
  return Array<Size>(Math.max(rank, 0)).fill(null);
}

/** `role` names the operand. */
export function checkBroadcastsTo(role: string, operand: NodeShape, target: NodeShape): void {
  if (operand === null || target === null) return;
  const fits = (size: Size, axis: number) =>
    size === 1 || sizesFit(size, target.at(axis - operand.length)!);
  if (operand.length <= target.length && operand.every(fits)) return;
  throw mismatch(
    `${role} has shape ${shapeText(operand)}, which does not broadcast to ${shapeText(target)}`,
  );
}

export function checkScalar(role: string, operand: NodeShape): void {
  if (operand === null || operand.every((size) => sizesFit(size, 1))) return;
  throw mismatch(`${role} must be a scalar, not of shape ${shapeText(operand)}`);
}

/** `operand` must have one element for each channel of `target`. */
export function checkPerChannel(role: string, operand: NodeShape, target: NodeShape): void {
  const channels = target !== null && target.length < 2 ? 1 : (target?.[1] ?? null);
  if (operand === null || (operand.length === 1 && sizesFit(operand[0]!, channels))) return;
  throw mismatch(`${role} must have shape ${shapeText([channels])}, not ${shapeText(operand)}`);
}

/** Counts a negative axis from the end. */
export function normalAxis(axis: number, rank: number): number {
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  throw mismatch(`axis ${axis} is out of range for rank ${rank}`);
}

export function normalAxes(axes: readonly number[], rank: number): number[] {
  const normal = axes.map((axis) => normalAxis(axis, rank));
  if (new Set(normal).size === normal.length) return normal;
  throw mismatch(`axes ${shapeText(axes)} repeat an axis`);
}
