// Arrays in this process.
import {
  checkDType,
  type DType,
  FORMATS,
  type OutputDType,
  type Scalar,
  type TensorData,
} from "./dtype";
import { invalid } from "./errors";
import { elementCount } from "./shape";

export type NestedArray = Scalar | NestedArray[];
export type NestedStrings = string | NestedStrings[];

/** What a tensor is, without its elements. */
export interface TensorType<D extends OutputDType = OutputDType> {
  readonly dtype: D;
  readonly shape: readonly number[];
}

/**
 * An array in this process. `data` is in row-major order, and testing `dtype` narrows its type.
 * The fields are the arguments of TensorFlow.js's `tf.tensor(data, shape, dtype)`.
 */
export type Tensor<D extends OutputDType = OutputDType> = {
  [K in D]: {
    readonly dtype: K;
    readonly shape: number[];
    readonly data: K extends DType ? TensorData[K] : string[];
    /** The elements as nested lists: bigints for 64-bit integers, booleans for bool, else as in `data`. */
    toArray(): K extends DType ? NestedArray : NestedStrings;
    /** A copy in another dtype, such as int32 for TensorFlow.js. An integer that does not fit throws. */
    astype<To extends DType>(dtype: To): Tensor<To>;
    /** For JSON.stringify. Values that JSON would change, such as 2n ** 60n and NaN, are strings. */
    toJSON(): { dtype: K; shape: number[]; data: (number | string | boolean)[] };
  };
}[D];

/** Any tensor but one of strings. Only these can go to a server. */
export type NumericTensor = Tensor<DType>;

class HostTensor {
  constructor(
    readonly dtype: OutputDType,
    readonly shape: number[],
    readonly data: TensorData[DType] | string[],
  ) {}

  toArray(): unknown {
    const load = this.dtype === "string" ? String : FORMATS[this.dtype].load;
    let next = 0;
    const nest = (axis: number): unknown =>
      axis === this.shape.length
        ? load(this.data[next++] as number | bigint)
        : Array.from({ length: this.shape[axis]! }, () => nest(axis + 1));
    return nest(0);
  }

  astype(dtype: DType): NumericTensor {
    if (this.dtype === "string") throw invalid("INVALID_TENSOR", "strings cannot become numbers");
    const { load } = FORMATS[this.dtype];
    const { array, store } = FORMATS[checkDType(dtype)];
    const data = new array(this.data.length);
    for (let i = 0; i < data.length; i++) data[i] = store(load(this.data[i] as number | bigint));
    return wrapTensor(dtype, [...this.shape], data);
  }

  toJSON(): object {
    const load = this.dtype === "string" ? String : FORMATS[this.dtype].load;
    const data = Array.from(this.data as ArrayLike<number | bigint>, (stored) => {
      const value = load(stored);
      if (typeof value === "bigint")
        return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
      return typeof value === "number" && !Number.isFinite(value) ? String(value) : value;
    });
    return { dtype: this.dtype, shape: this.shape, data };
  }
}

/** The tensor shares `data`, which must suit `dtype` and `shape`. */
export function wrapTensor(dtype: DType, shape: number[], data: TensorData[DType]): NumericTensor {
  return new HostTensor(dtype, shape, data) as NumericTensor;
}

export function stringTensor(shape: number[], data: string[]): Tensor<"string"> {
  return new HostTensor("string", shape, data) as Tensor<"string">;
}

export function allocateTensor({ dtype, shape }: TensorType<DType>): NumericTensor {
  return wrapTensor(dtype, [...shape], new FORMATS[dtype].array(elementCount(shape)));
}
