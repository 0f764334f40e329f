// Chooses the dtype of a list, so that no typed array or tensor in it loses a value.
import type { DType } from "./dtype";
import { invalid } from "./errors";

const FROM_16_BITS = ["uint16", "int16", "uint32", "int32", "uint64", "int64"] as const;

/** For each dtype, the dtypes that hold all of its values. The narrowest comes first. */
const HOLDERS: Partial<Record<string, readonly DType[]>> = {
  bool: ["bool", "uint8", "int8", ...FROM_16_BITS, "float16", "bfloat16", "float32", "float64"],
  uint8: ["uint8", ...FROM_16_BITS, "float16", "bfloat16", "float32", "float64"],
  int8: ["int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"],
  uint16: ["uint16", "uint32", "int32", "uint64", "int64", "float32", "float64"],
  int16: ["int16", "int32", "int64", "float32", "float64"],
  uint32: ["uint32", "uint64", "int64", "float64"],
  int32: ["int32", "int64", "float64"],
  uint64: ["uint64"],
  int64: ["int64"],
  float16: ["float16", "float32", "float64"],
  bfloat16: ["bfloat16", "float32", "float64"],
  float32: ["float32", "float64"],
  float64: ["float64"],
};

/** Whether `dtype` holds every value of each of these types. */
export function holdsAll(dtype: DType, types: readonly string[]): boolean {
  return types.every((type) => HOLDERS[type]?.includes(dtype));
}

export function narrowestHolder(dtypes: readonly DType[]): DType {
  const found = HOLDERS[dtypes[0]!]!.find((dtype) => holdsAll(dtype, dtypes));
  if (found !== undefined) return found;
  throw invalid(
    "INVALID_TENSOR",
    `the list mixes ${dtypes.join(" and ")}, and no dtype holds them all exactly; choose one with tensor(values, shape, dtype)`,
  );
}
