import { show } from "./arguments";
import { invalid } from "./errors";
import { HalfFormat } from "./half";

/** The typed array that holds each dtype. The half types are held as their bits. */
export interface TensorData {
  float32: Float32Array;
  float64: Float64Array;
  float16: Uint16Array;
  bfloat16: Uint16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  uint8: Uint8Array;
  int8: Int8Array;
  int16: Int16Array;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
  bool: Uint8Array;
}

export type DType = keyof TensorData;
/** Only a model's output can be of strings. */
export type OutputDType = DType | "string";
export type Scalar = number | bigint | boolean;

interface ElementFormat {
  array: {
    new (length: number): TensorData[DType];
    new (buffer: ArrayBuffer, offset: number, length: number): TensorData[DType];
    readonly BYTES_PER_ELEMENT: number;
    readonly name: string;
  };
  /** What the array stores for a value. It throws where an integer would change. */
  store: (value: Scalar) => number | bigint;
  load: (stored: number | bigint) => Scalar;
}

const asStored = (stored: number | bigint) => stored;

function half(exponentBits: number): ElementFormat {
  const format = new HalfFormat(exponentBits);
  return {
    array: Uint16Array,
    store: (value) => format.encode(Number(value)),
    load: (bits) => format.decode(Number(bits)),
  };
}

function storeInteger(dtype: DType, least: number, most: number): ElementFormat["store"] {
  return (value) => {
    const number = Number(value);
    if (Number.isInteger(number) && number >= least && number <= most) return number;
    throw invalid(
      "INVALID_TENSOR",
      `${dtype} holds whole numbers from ${least} to ${most}, not ${show(value)}`,
    );
  };
}

export function toInt64(value: Scalar, dtype: "int64" | "uint64" = "int64"): bigint {
  if (typeof value === "number" && !Number.isSafeInteger(value)) {
    throw invalid(
      "INVALID_TENSOR",
      Number.isInteger(value)
        ? `the number ${value} is outside JavaScript's safe range, so it may already be rounded; write it as a bigint, such as 9007199254740993n`
        : `${dtype} holds whole numbers, not ${value}`,
    );
  }
  const integer = BigInt(value);
  const wrapped = dtype === "int64" ? BigInt.asIntN(64, integer) : BigInt.asUintN(64, integer);
  if (wrapped === integer) return integer;
  throw invalid("INVALID_TENSOR", `${integer} does not fit in ${dtype}`);
}

export const FORMATS: Readonly<Record<DType, ElementFormat>> = {
  float32: { array: Float32Array, store: Number, load: asStored },
  float64: { array: Float64Array, store: Number, load: asStored },
  float16: half(5),
  bfloat16: half(8),
  int32: {
    array: Int32Array,
    store: storeInteger("int32", -(2 ** 31), 2 ** 31 - 1),
    load: asStored,
  },
  int64: { array: BigInt64Array, store: toInt64, load: asStored },
  uint8: {
    array: Uint8Array,
    store: storeInteger("uint8", 0, 255),
    load: asStored,
  },
  int8: {
    array: Int8Array,
    store: storeInteger("int8", -128, 127),
    load: asStored,
  },
  int16: {
    array: Int16Array,
    store: storeInteger("int16", -32768, 32767),
    load: asStored,
  },
  uint16: {
    array: Uint16Array,
    store: storeInteger("uint16", 0, 65535),
    load: asStored,
  },
  uint32: {
    array: Uint32Array,
    store: storeInteger("uint32", 0, 2 ** 32 - 1),
    load: asStored,
  },
  uint64: {
    array: BigUint64Array,
    store: (value) => toInt64(value, "uint64"),
    load: asStored,
  },
  bool: { array: Uint8Array, store: storeInteger("bool", 0, 1), load: Boolean },
};

/** The dtypes that an op takes. */
export type DTypes = readonly DType[];

export const FLOATS: DTypes = ["float32", "float64", "float16", "bfloat16"];
export const INTEGERS: DTypes = [
  "int8",
  "int16",
  "int32",
  "int64",
  "uint8",
  "uint16",
  "uint32",
  "uint64",
];
export const NUMBERS: DTypes = [...FLOATS, ...INTEGERS];
export const INDICES: DTypes = ["int32", "int64"];

export function isDType(name: unknown): name is DType {
  return typeof name === "string" && Object.hasOwn(FORMATS, name);
}

export function isOutputDType(name: unknown): name is OutputDType {
  return name === "string" || isDType(name);
}

export function checkDType(name: unknown): DType {
  if (isDType(name)) return name;
  const known = Object.keys(FORMATS).join(", ");
  throw invalid("INVALID_TENSOR", `unknown dtype ${show(name)}; the dtypes are ${known}`);
}
