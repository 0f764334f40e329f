// The shapes of convolutions and pools, whose input is a batch, channels and spatial dimensions.
import { invalid } from "../errors";
import { mismatch, type NodeShape, shapeText, type Size, sizesFit, unknownSizes } from "../shape";

/** The attributes that say how a window slides. */
interface Window {
  strides?: readonly number[];
  dilations?: readonly number[];
  pads?: readonly number[];
  auto_pad?: string;
}

function listOf(
  name: string,
  given: readonly number[] | undefined,
  count: number,
  least: number,
): readonly number[] {
  const list = given ?? Array<number>(count).fill(least);
  if (list.length === count && list.every((number) => number >= least)) return list;
  throw mismatch(`for this input, ${name} needs ${count} numbers of ${least} or more`);
}

function checkSpatialRank(shape: readonly Size[]): void {
  if (shape.length >= 3 && shape.length <= 5) return;
  throw mismatch(
    `it takes a batch, channels and one to three more dimensions, not ${shapeText(shape)}`,
  );
}

function sweptSizes(
  sizes: readonly Size[],
  kernel: readonly Size[],
  window: Window,
  ceilMode: boolean,
): Size[] {
  const { auto_pad: autoPad = "NOTSET" } = window;
  const strides = listOf("strides", window.strides, sizes.length, 1);
  const dilations = listOf("dilations", window.dilations, sizes.length, 1);
  const pads = listOf("pads", window.pads, 2 * sizes.length, 0);
  if (autoPad !== "NOTSET" && pads.some((pad) => pad > 0)) {
    throw invalid("INVALID_GRAPH", "it takes pads or autoPad, but not both");
  }
  const roundsUp = ceilMode && autoPad === "NOTSET";
  return sizes.map((size, axis) => {
    const [taps = null, stride, before] = [kernel[axis], strides[axis]!, pads[axis]!];
    if (size === null || taps === null) return null;
    if (autoPad.startsWith("SAME")) return Math.ceil(size / stride);
    const reach = (taps - 1) * dilations[axis]! + 1;
    const padded = before + size + pads[sizes.length + axis]!;
    const count = (roundsUp ? Math.ceil : Math.floor)((padded - reach) / stride) + 1;
    if (count < 1)
      throw mismatch(`a window that spans ${reach} does not fit in a padded size of ${padded}`);
    // Rounding up adds no window that would start after the input.
    return roundsUp && (count - 1) * stride >= size + before ? count - 1 : count;
  });
}

export function poolShape(
  given: NodeShape,
  kernel: readonly number[],
  window: Window,
  ceilMode: boolean,
): NodeShape {
  const shape = given ?? unknownSizes(kernel.length + 2)!;
  checkSpatialRank(shape);
  const taps = listOf("kernelShape", kernel, shape.length - 2, 1);
  return [...shape.slice(0, 2), ...sweptSizes(shape.slice(2), taps, window, ceilMode)];
}

export function globalPoolShape(shape: NodeShape): NodeShape {
  if (shape === null) return null;
  if (shape.length >= 3) return shape.map((size, axis) => (axis < 2 ? size : 1));
  throw mismatch(`it takes a batch, channels and more dimensions, not ${shapeText(shape)}`);
}

export function convShape(
  givenShape: NodeShape,
  givenWeights: NodeShape,
  group: number,
  window: Window,
): NodeShape {
  const shape = givenShape ?? unknownSizes(givenWeights?.length);
  if (shape === null) return null;
  const weights = givenWeights ?? unknownSizes(shape.length)!;
  checkSpatialRank(shape);
  const refuse = (why: string) =>
    mismatch(
      `weights ${shapeText(weights)} do not suit the input ${shapeText(shape)} with group ${group}: ${why}`,
    );
  const [batch = null, channels = null, ...sizes] = shape;
  const [filters = null, depth = null, ...kernel] = weights;
  if (weights.length !== shape.length) throw refuse("they need as many dimensions");
  if (group < 1 || (filters ?? 0) % group !== 0)
    throw refuse("their first size must be a multiple of group");
  if (!sizesFit(channels, depth && depth * group)) {
    throw refuse("their second size times group must be the input's channels");
  }
  if (kernel.includes(0)) throw refuse("their window is empty");
  return [batch, filters, ...sweptSizes(sizes, kernel, window, false)];
}
