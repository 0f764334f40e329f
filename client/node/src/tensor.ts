// Arrays in this process, and the ways that users may write them.
import { isList, isRecord, show } from "./arguments";
import { checkDType, type DType, FORMATS, type Scalar, type TensorData } from "./dtype";
import { invalid } from "./errors";
import { checkRank, checkShape, elementCount, shapeText } from "./shape";

export type NestedArray = Scalar | NestedArray[];

/** What a tensor is, without its elements. */
export interface TensorType {
  readonly dtype: DType;
  readonly shape: readonly number[];
}

/**
 * An array in this process. `data` is in row-major order, and testing `dtype` narrows its type.
 * The fields are the arguments of TensorFlow.js's `tf.tensor(data, shape, dtype)`.
 */
export type Tensor<D extends DType = DType> = {
  [K in D]: {
    readonly dtype: K;
    readonly shape: number[];
    readonly data: TensorData[K];
    /** The elements as nested lists: bigints for int64, booleans for bool, else numbers. */
    toArray(): NestedArray;
  };
}[D];

type TypedArray = ArrayBufferView & ArrayLike<number | bigint>;
type Values = Scalar | TypedArray | readonly Values[];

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

/** A scalar, nested lists, a typed array, `{ data, shape, dtype }` or a TensorFlow.js tensor. */
export type TensorLike = Values | FlatTensor | TensorFlowTensor;

class HostTensor {
  constructor(
    readonly dtype: DType,
    readonly shape: number[],
    readonly data: TensorData[DType],
  ) {}

  toArray(): NestedArray {
    const { load } = FORMATS[this.dtype];
    let next = 0;
    const nest = (axis: number): NestedArray =>
      axis === this.shape.length
        ? load(this.data[next++]!)
        : Array.from({ length: this.shape[axis]! }, () => nest(axis + 1));
    return nest(0);
  }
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
};

const arrayName = (array: TypedArray) => String(Reflect.get(array, Symbol.toStringTag));
const isTypedArray = (value: unknown): value is TypedArray =>
  ArrayBuffer.isView(value) && "length" in value;
const isSequence = (value: unknown) => isList(value) || isTypedArray(value);

function isScalar(value: unknown): value is Scalar {
  return typeof value === "number" || typeof value === "bigint" || typeof value === "boolean";
}

function isTensorFlowTensor(value: unknown): value is TensorFlowTensor {
  return isRecord(value) && typeof value.dataSync === "function";
}

/** Scalars and lists have no dtype of their own, so they take the one that their use needs. */
export function isUntyped(value: unknown): boolean {
  return isScalar(value) || isList(value);
}

export function allocateTensor({ dtype, shape }: TensorType): Tensor {
  return new HostTensor(dtype, [...shape], new FORMATS[dtype].array(elementCount(shape))) as Tensor;
}

export function copyTensor({ dtype, shape, data }: Tensor): Tensor {
  return new HostTensor(dtype, [...shape], data.slice()) as Tensor;
}

function fromTypedArray(array: TypedArray, wanted: DType | undefined): Tensor {
  const name = arrayName(array);
  const dtype = wanted ?? DTYPE_OF_ARRAY[name];
  if (dtype === undefined) {
    throw invalid(
      "INVALID_TENSOR",
      `a ${name} has no dtype; choose one with tensor(data, shape, dtype)`,
    );
  }
  const format = FORMATS[dtype];
  const sameBytes = dtype === DTYPE_OF_ARRAY[name] || name === format.array.name;
  // Bytes are only bools once each is known to be 0 or 1.
  if (!sameBytes || dtype === "bool") return fromValues(array, dtype);
  const data = new format.array(array.buffer as ArrayBuffer, array.byteOffset, array.length);
  return new HostTensor(dtype, [array.length], data) as Tensor;
}

function fromValues(values: unknown, wanted: DType | undefined): Tensor {
  const shape: number[] = [];
  let dtype = wanted;
  let first = values;
  for (; isSequence(first); first = first[0]) {
    checkRank(shape.push(first.length));
    if (isTypedArray(first)) dtype ??= DTYPE_OF_ARRAY[arrayName(first)];
  }
  dtype ??= typeof first === "bigint" ? "int64" : typeof first === "boolean" ? "bool" : "float32";

  const result = allocateTensor({ dtype, shape });
  const { store } = FORMATS[dtype];
  const elements: Record<number, number | bigint> = result.data;
  let next = 0;
  const fill = (value: unknown, axis: number): void => {
    if (axis === shape.length && isScalar(value)) {
      elements[next++] = store(value);
    } else if (isSequence(value) && value.length === shape[axis]) {
      for (let index = 0; index < value.length; index++) fill(value[index], axis + 1);
    } else if (isSequence(value) || isScalar(value)) {
      throw invalid(
        "INVALID_TENSOR",
        `the lists are ragged: ${show(value)} does not fit the shape ${shapeText(shape)}`,
      );
    } else {
      throw invalid(
        "INVALID_TENSOR",
        `a tensor holds numbers, bigints or booleans, not ${show(value)}`,
      );
    }
  };
  fill(values, 0);
  return result;
}

/**
 * Makes a tensor, with the arguments of `tf.tensor`. Without `dtype`, a typed array keeps its own,
 * numbers are float32, bigints int64 and booleans bool. A typed array of the right dtype is shared,
 * not copied.
 */
export function tensor<D extends DType = DType>(
  values: TensorLike,
  shape?: readonly number[],
  dtype?: D,
): Tensor<D>;
export function tensor(values: TensorLike, shape?: readonly number[], dtype?: DType): Tensor {
  if (dtype !== undefined) checkDType(dtype);
  if (isRecord(values) && "data" in values) {
    const source = values as FlatTensor | TensorFlowTensor;
    const own = source.dtype === undefined ? undefined : checkDType(source.dtype);
    const data = isTensorFlowTensor(source) ? source.dataSync() : source.data;
    const whole = tensor(data, source.shape, own ?? dtype);
    const converts = dtype !== undefined && dtype !== whole.dtype;
    // Half types are held as bits, so their values are read out first.
    const elements = converts && whole.data instanceof Uint16Array ? whole.toArray() : whole.data;
    return tensor(elements, shape ?? whole.shape, dtype ?? whole.dtype);
  }
  const found = isTypedArray(values) ? fromTypedArray(values, dtype) : fromValues(values, dtype);
  if (shape === undefined) return found;
  const sizes = checkShape(shape);
  if (elementCount(sizes) !== found.data.length) {
    throw invalid(
      "INVALID_TENSOR",
      `the shape ${shapeText(sizes)} needs ${elementCount(sizes)} elements, but there are ${found.data.length}`,
    );
  }
  return new HostTensor(found.dtype, sizes, found.data) as Tensor;
}

/** Like `tensor`, but it does not block on a TensorFlow.js tensor that is still being computed. */
export async function readTensor(value: TensorLike, untypedAs?: DType): Promise<Tensor> {
  if (!isTensorFlowTensor(value))
    return tensor(value, undefined, isUntyped(value) ? untypedAs : undefined);
  return tensor(await value.data(), value.shape, checkDType(value.dtype));
}
