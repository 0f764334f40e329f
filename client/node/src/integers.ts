// Arguments that decide a shape. Plain ones travel as attributes, and nodes as inputs.
import { expect, isIntegerList } from "./arguments";
import { Apart, SKIPPED, type Slot } from "./define_op";
import { INDICES } from "./dtype";
import { Node } from "./node";
import { mismatch, shapeText, type Size } from "./shape";

/** A list, or a node that holds one and can be worked out before the job is planned. */
export type Integers = readonly number[] | Node;

/** What is known of a list while building. Null stands for an unknown entry, or an unknown length. */
export type KnownList = readonly Size[] | null;

interface ListArgument {
  readonly slot: Slot;
  readonly attribute: readonly number[] | undefined;
  readonly known: KnownList;
}

// No op takes a longer list: Split makes at most this many parts.
const MAX_LENGTH = 65_536;

function knownList(name: string, node: Node): KnownList {
  // A scalar counts as a list of one.
  const [length = 1, ...others] = node.shape ?? [null];
  if (others.length > 0 || (length ?? 0) > MAX_LENGTH) {
    throw mismatch(`${name} must be a short vector, not of shape ${shapeText(node.shape!)}`);
  }
  const { value, attributes } = node.details;
  if (value !== undefined) return Array.from<number | bigint, number>(value.data, Number);
  if (length === null) return null;
  const measured = node.op === "Shape" ? node.inputs[0]?.shape : undefined;
  const { start, end } = (attributes ?? {}) as { start?: number; end?: number };
  return measured?.slice(start, end) ?? Array<Size>(length).fill(null);
}

export function listArgument(name: string, list: Integers): ListArgument {
  if (list instanceof Node) {
    return {
      slot: new Apart(name, list, INDICES),
      attribute: undefined,
      known: knownList(name, list),
    };
  }
  expect(isIntegerList(list), name, "a list of whole numbers, or a node", list);
  const copy = [...list];
  return { slot: SKIPPED, attribute: copy, known: copy };
}
