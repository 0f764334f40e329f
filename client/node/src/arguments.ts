// Checks for callers who have no compiler to make them.
import { inspect } from "node:util";
import { invalid } from "./errors";

/** A short form of any value, for a message. */
export function show(value: unknown): string {
  return inspect(value, {
    depth: 0,
    maxArrayLength: 8,
    maxStringLength: 80,
    breakLength: Infinity,
  });
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === "[object Object]";
}

/** `Array.isArray`, without its loss of the elements' type. */
export function isList(value: unknown): value is readonly unknown[] {
  return Array.isArray(value);
}

export function isIntegerList(value: unknown): value is readonly number[] {
  return isList(value) && [...value].every(Number.isSafeInteger);
}

export function expect(
  holds: boolean,
  name: string,
  wanted: string,
  value: unknown,
): asserts holds {
  if (!holds) throw invalid("INVALID_REQUEST", `${name} must be ${wanted}, not ${show(value)}`);
}

/** Timers treat a longer delay as 1 ms. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

const KINDS = {
  text: ["a string", (value) => typeof value === "string"],
  flag: ["true or false", (value) => typeof value === "boolean"],
  number: ["a number", (value) => typeof value === "number"],
  integer: [
    "a whole number or a bigint",
    (value) => typeof value === "bigint" || Number.isInteger(value),
  ],
  count: ["a whole number", (value) => Number.isSafeInteger(value) && Number(value) >= 0],
  priority: [
    "a whole number from -10 to 10",
    (value) => Number.isInteger(value) && Math.abs(Number(value)) <= 10,
  ],
  index: ["a whole number", Number.isSafeInteger],
  integers: ["a list of whole numbers", isIntegerList],
  size: ['bytes, or a size such as "2GiB"', (value) => ["number", "string"].includes(typeof value)],
  milliseconds: ["milliseconds, 0 or more", (value) => typeof value === "number" && value >= 0],
  time: [
    'milliseconds, 0 or more, or a time such as "90min"',
    (value) => typeof value === "string" || (typeof value === "number" && value >= 0),
  ],
  callback: ["a function", (value) => typeof value === "function"],
  record: ["an object of names and values", isRecord],
  signal: [
    "an AbortSignal",
    (value) => typeof (value as AbortSignal | null)?.aborted === "boolean",
  ],
  checkedLater: ["anything", () => true],
} satisfies Record<string, [wanted: string, accepts: (value: unknown) => boolean]>;

export type OptionKinds = Readonly<Record<string, keyof typeof KINDS>>;

/** Refuses unknown options too, since a misspelt `device` would otherwise be a silent unpin. */
export function checkOptions(options: unknown, kinds: OptionKinds): void {
  expect(isRecord(options), "options", "an object", options);
  for (const [name, value] of Object.entries(options)) {
    const kind = Object.hasOwn(kinds, name) ? kinds[name] : undefined;
    if (kind === undefined) {
      const known = Object.keys(kinds).join(", ");
      throw invalid("INVALID_REQUEST", `unknown option ${show(name)}; the options are ${known}`);
    }
    const [wanted, accepts] = KINDS[kind];
    expect(value === undefined || accepts(value), name, wanted, value);
  }
}
