// A node's attributes, which travel as a google.protobuf.Struct.
import { isList } from "./arguments";
import type { Struct } from "./generated/google/protobuf/Struct";
import type { Value } from "./generated/google/protobuf/Value";

type Attribute = null | boolean | number | bigint | string | readonly Attribute[] | Attributes;

/** Undefined ones are left out. */
export interface Attributes {
  readonly [name: string]: Attribute | undefined;
}

function encodeValue(value: Attribute): Value {
  if (value === null) return { nullValue: "NULL_VALUE" };
  if (typeof value === "boolean") return { boolValue: value };
  if (typeof value === "object") {
    return isList(value)
      ? { listValue: { values: value.map(encodeValue) } }
      : { structValue: encodeAttributes(value) };
  }
  // What a JSON number cannot hold goes as text.
  const fits =
    typeof value === "bigint" ? Number.isSafeInteger(Number(value)) : Number.isFinite(value);
  return fits ? { numberValue: Number(value) } : { stringValue: String(value) };
}

/** @internal */
export function encodeAttributes(attributes: Attributes): Struct {
  const fields = Object.entries(attributes).flatMap(([name, value]) =>
    value === undefined ? [] : [[name, encodeValue(value)] as const],
  );
  return { fields: Object.fromEntries(fields) };
}
