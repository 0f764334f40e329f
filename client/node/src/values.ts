// Makes tensors of the values that users write.
import { isList, isRecord, show } from "./arguments";
import { checkDType, type DType, FORMATS, isDType, type Scalar } from "./dtype";
import { invalid, makeError } from "./errors";
import { holdsAll, narrowestHolder } from "./promotion";
import { checkRank, checkShape, elementCount, shapeText } from "./shape";
import { allocateTensor, type NumericTensor, type Tensor, wrapTensor } from "./tensor";

type TypedArray = ArrayBufferView & ArrayLike<number | bigint>;

interface FlatTensor {
  readonly data: TypedArray | readonly Scalar[];
  readonly shape: readonly number[];
  readonly dtype?: string;
}

interface TensorFlowTensor {
  readonly shape: readonly number[];
  readonly dtype: string;
  data(): Promise<TypedArray>;
  dataSync(): TypedArray;
}

/** A scalar, a typed array, `{ data, shape, dtype }`, a TensorFlow.js tensor, or lists of those. */
export type TensorLike =
  Scalar | TypedArray | Tensor | FlatTensor | TensorFlowTensor | readonly TensorLike[];

/** How to read a value. */
export interface Reading {
  readonly shape?: readonly number[];
  /** The dtype that the user asked for, which may round floats. */
  readonly dtype?: DType;
  /** The dtype that the value's use needs. Plain numbers take it, as does a list that fits it. */
  readonly usedAs?: DType;
  /** Gives a tensor that shares no memory with the value. */
  readonly copies?: boolean;
}

// By name, since `instanceof` fails for arrays from another realm, such as a test runner's.
const DTYPE_OF_ARRAY: Partial<Record<string, DType>> = {
  Float32Array: "float32",
  Float64Array: "float64",
  Float16Array: "float16",
  Int32Array: "int32",
  BigInt64Array: "int64",
  Uint8Array: "uint8",
  Uint8ClampedArray: "uint8",
  Int8Array: "int8",
  Int16Array: "int16",
  Uint16Array: "uint16",
  Uint32Array: "uint32",
  BigUint64Array: "uint64",
};

// No float dtype overflows on a number up to this.
const LARGEST_FLOAT16 = 65504;

const arrayName = (array: TypedArray) => String(Reflect.get(array, Symbol.toStringTag));
const isTypedArray = (value: unknown): value is TypedArray =>
  ArrayBuffer.isView(value) && "length" in value;
const hasData = (value: unknown): value is FlatTensor | TensorFlowTensor =>
  isRecord(value) && "data" in value;
const refuse = (message: string) => invalid("INVALID_TENSOR", message);
const noDType = (name: string) =>
  refuse(`a ${name} has no dtype; choose one with tensor(data, shape, dtype)`);

function isScalar(value: unknown): value is Scalar {
  return typeof value === "number" || typeof value === "bigint" || typeof value === "boolean";
}

/** Scalars and lists can take the dtype that their use needs. */
export function isAdaptable(value: unknown): boolean {
  return isScalar(value) || isList(value);
}

/** Whether it is a scalar or lists of scalars, and so has no dtype of its own. */
export function isPlain(value: unknown, depth = 0): boolean {
  checkRank(depth);
  return isScalar(value) || (isList(value) && value.every((each) => isPlain(each, depth + 1)));
}

/** It looks at every element, so that their order does not matter. */
function dtypeOfList(values: unknown, usedAs: DType | undefined): DType {
  const found = new Set<string>();
  let [hasNumber, hasBigint, hasBoolean] = [false, false, false];
  const visit = (value: unknown, depth: number): void => {
    if (typeof value === "number") hasNumber = true;
    else if (typeof value === "bigint") hasBigint = true;
    else if (typeof value === "boolean") hasBoolean = true;
    else if (isTypedArray(value)) found.add(DTYPE_OF_ARRAY[arrayName(value)] ?? arrayName(value));
    else if (hasData(value)) found.add(fromRecord(value, {}).dtype);
    else if (isList(value)) {
      checkRank(depth + 1);
      for (const each of value) visit(each, depth + 1);
    } else throw notANumber(value);
  };
  visit(values, 0);

  const types = [...found];
  if (usedAs !== undefined && holdsAll(usedAs, types)) return usedAs;
  if (types.length === 0)
    return hasBigint ? "int64" : hasBoolean && !hasNumber ? "bool" : "float32";
  if (types.every(isDType)) return narrowestHolder(types);
  throw noDType(types.find((type) => !isDType(type))!);
}

function notANumber(value: unknown): Error {
  return refuse(`a tensor holds numbers, bigints or booleans, not ${show(value)}`);
}

/** The shape that the first elements imply. */
function shapeOfList(values: unknown): number[] {
  const shape: number[] = [];
  let first = values;
  for (; isList(first) || isTypedArray(first); first = first[0])
    checkRank(shape.push(first.length));
  return hasData(first) ? checkShape([...shape, ...checkShape(first.shape)]) : shape;
}

/** A float dtype that the user did not ask for may round a number, but no more than that. */
function checkHeld(value: number | bigint, held: Scalar, dtype: DType): void {
  const overflowed = !Number.isFinite(Number(held)) && Math.abs(Number(value)) < Infinity;
  if (!overflowed && (typeof value === "number" || value == held)) return;
  throw refuse(
    `${dtype} cannot hold ${show(value)}, which would become ${held}; use a wider dtype, or convert it with tensor(values, shape, dtype)`,
  );
}

function fromList(values: unknown, reading: Reading): NumericTensor {
  const dtype = reading.dtype ?? dtypeOfList(values, reading.usedAs);
  const shape = shapeOfList(values);
  const result = allocateTensor({ dtype, shape });
  const { store, load } = FORMATS[dtype];
  const elements: Record<number, number | bigint> = result.data;
  const ragged = (value: unknown) =>
    refuse(`the lists are ragged: ${show(value)} does not fit the shape ${shapeText(shape)}`);
  let next = 0;

  const fill = (value: unknown, axis: number): void => {
    if (isScalar(value)) {
      if (axis !== shape.length) throw ragged(value);
      elements[next] = store(value);
      const isAtRisk = typeof value === "bigint" || Math.abs(Number(value)) > LARGEST_FLOAT16;
      if (isAtRisk && !reading.dtype) checkHeld(value as number, load(elements[next]!), dtype);
      next++;
    } else if (isList(value)) {
      if (value.length !== shape[axis]) throw ragged(value);
      for (const each of value) fill(each, axis + 1);
    } else if (isTypedArray(value) || hasData(value)) {
      const part = readValue(value, { dtype });
      if (shapeText(part.shape) !== shapeText(shape.slice(axis))) throw ragged(value);
      result.data.set(part.data as never, next);
      next += part.data.length;
    } else {
      throw notANumber(value);
    }
  };
  fill(values, 0);
  return result;
}

function fromTypedArray(array: TypedArray, reading: Reading): NumericTensor {
  const name = arrayName(array);
  const dtype = reading.dtype ?? DTYPE_OF_ARRAY[name];
  if (dtype === undefined) throw noDType(name);
  const format = FORMATS[dtype];
  const sameBytes = dtype === DTYPE_OF_ARRAY[name] || name === format.array.name;
  // Bytes are only bools once each is known to be 0 or 1.
  if (sameBytes && dtype !== "bool") {
    const view = new format.array(array.buffer as ArrayBuffer, array.byteOffset, array.length);
    return wrapTensor(dtype, [array.length], reading.copies ? view.slice() : view);
  }
  const result = allocateTensor({ dtype, shape: [array.length] });
  const elements: Record<number, number | bigint> = result.data;
  for (let index = 0; index < array.length; index++) elements[index] = format.store(array[index]!);
  return result;
}

/** The arrays of `ndarray` and stdlib have these fields too, and may be views of their `data`. */
function checkRowMajor(source: FlatTensor, shape: readonly number[]): void {
  const { stride, strides = stride, offset } = source as unknown as Record<string, unknown>;
  const skips = (step: unknown, axis: number) =>
    shape[axis]! > 1 && step !== elementCount(shape.slice(axis + 1));
  if (!offset && !(isList(strides) && strides.some(skips))) return;
  throw refuse("its offset or strides are not those of a row-major array; copy it into one");
}

function fromRecord(source: FlatTensor | TensorFlowTensor, reading: Reading): NumericTensor {
  if (source.dtype === "string")
    throw refuse("strings can only be a model's output; no input or op takes them");
  const own = source.dtype === undefined ? undefined : checkDType(source.dtype);
  const shape = checkShape(source.shape ?? reading.shape);
  const isTensorFlow = "dataSync" in source;
  if (!isTensorFlow) checkRowMajor(source, shape);
  // `data()` would give the elements later, when the array behind them may have been refilled.
  const data = isTensorFlow ? source.dataSync() : source.data;
  const { dtype = own, copies } = reading;
  if (own === undefined || own === dtype) return readValue(data, { shape, dtype, copies });
  const whole = readValue(data, { shape, dtype: own });
  // Half types are held as bits, so their values are read out first.
  const elements = whole.data instanceof Uint16Array ? whole.toArray() : whole.data;
  return readValue(elements, { shape, dtype, copies });
}

export function readValue(value: TensorLike, reading: Reading): NumericTensor {
  if (reading.dtype !== undefined) checkDType(reading.dtype);
  let found: NumericTensor;
  if (isTypedArray(value)) found = fromTypedArray(value, reading);
  else found = hasData(value) ? fromRecord(value, reading) : fromList(value, reading);
  if (reading.shape === undefined) return found;
  const sizes = checkShape(reading.shape);
  if (elementCount(sizes) === found.data.length) return wrapTensor(found.dtype, sizes, found.data);
  throw refuse(
    `the shape ${shapeText(sizes)} needs ${elementCount(sizes)} elements, but there are ${found.data.length}`,
  );
}

/** The value as it is now. A typed array is copied once, and what is converted is not copied again. */
export function snapshot(value: TensorLike, reading: Reading = {}): NumericTensor {
  try {
    return readValue(value, { ...reading, copies: true });
  } catch (cause) {
    if (!(cause instanceof RangeError)) throw cause;
    const message = "Node.js has no memory for a copy of this tensor; send it in slices";
    throw makeError("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", message, { cause });
  }
}

/**
 * Makes a tensor, with the arguments of `tf.tensor`. Without `dtype`, typed arrays and tensors keep
 * their own, also in lists; numbers are float32, bigints int64 and booleans bool. A typed array of
 * the right dtype is shared, not copied.
 */
export function tensor<D extends DType = DType>(
  values: TensorLike,
  shape?: readonly number[],
  dtype?: D,
): Tensor<D>;
export function tensor(
  values: TensorLike,
  shape?: readonly number[],
  dtype?: DType,
): NumericTensor {
  return readValue(values, { shape, dtype });
}
