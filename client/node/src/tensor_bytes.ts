// Tensors to and from the wire. Views are made piece by piece, since Node 20 has none over 4 GiB.
import { endianness } from "node:os";
import { checkDType, type DType, INDICES } from "./dtype";
import { makeError } from "./errors";
import type { Tensor as TensorMessage, Tensor__Output } from "./generated/gpuyard/v1/Tensor";
import { elementCount } from "./shape";
import {
  allocateTensor,
  type NumericTensor,
  stringTensor,
  type Tensor,
  type TensorType,
} from "./tensor";

const CHUNK_BYTES = 1024 * 1024;

/**
 * Such a tensor always travels in the request, since its value may decide a shape. The server folds
 * up to 4,096 elements, but only lists of indices come near that.
 */
export function isSmall({ dtype, shape }: TensorType<DType>): boolean {
  return elementCount(shape) <= (INDICES.includes(dtype) ? 4096 : 1024);
}

export function checkByteOrder(): void {
  if (endianness() === "LE") return;
  throw makeError("UNIMPLEMENTED", "BIG_ENDIAN", "this client needs a little-endian machine");
}

function bytesOf({ data }: NumericTensor, start: number, length: number): Uint8Array {
  return new Uint8Array(data.buffer, data.byteOffset + start, length);
}

export function inlineTensor(name: string, tensor: NumericTensor): TensorMessage {
  return {
    name,
    dtype: tensor.dtype,
    shape: tensor.shape,
    data: bytesOf(tensor, 0, tensor.data.byteLength),
  };
}

export function streamedTensor(name: string, { dtype, shape }: NumericTensor): TensorMessage {
  return { name, dtype, shape, streamed: true };
}

export function totalBytes(tensors: Iterable<NumericTensor>): number {
  let total = 0;
  for (const { data } of tensors) total += data.byteLength;
  return total;
}

export function* chunksOf(tensors: Iterable<NumericTensor>): Generator<Uint8Array> {
  for (const tensor of tensors) {
    const size = tensor.data.byteLength;
    for (let start = 0; start < size; start += CHUNK_BYTES) {
      yield bytesOf(tensor, start, Math.min(CHUNK_BYTES, size - start));
    }
  }
}

export function badResponse(message: string): Error {
  return makeError("INTERNAL", "BAD_RESPONSE", `the server's answer is malformed: ${message}`);
}

/** Strings travel as bytes, with one more axis. */
function allocateOutput({ name, dtype, shape, stringBytes }: Tensor__Output): NumericTensor {
  try {
    if (dtype === "string")
      return allocateTensor({ dtype: "uint8", shape: [...shape, stringBytes] });
    return allocateTensor({ dtype: checkDType(dtype), shape });
  } catch (cause) {
    if (!(cause instanceof RangeError)) throw cause;
    const message = `Node.js cannot hold output "${name}", ${dtype}[${shape.join(", ")}]; keep it on the server, and fetch it in slices`;
    throw makeError("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", message, {
      fields: { node: name },
      cause,
    });
  }
}

/** Each string is UTF-8, padded with zero bytes to the size of the last axis. */
function decodeStrings(padded: NumericTensor): Tensor {
  const [shape, width] = [padded.shape.slice(0, -1), padded.shape.at(-1)!];
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const strings = Array.from({ length: elementCount(shape) }, (_, index) => {
    const bytes = bytesOf(padded, index * width, width);
    return decoder.decode(bytes.subarray(0, bytes.findLastIndex((byte) => byte !== 0) + 1));
  });
  return stringTensor(shape, strings);
}

/** A job's outputs, which fill as their chunks arrive. */
export class Download {
  readonly #tensors = new Map<string, NumericTensor>();
  readonly #ofStrings = new Set<string>();
  /** The next to fill is last. */
  readonly #unfilled: NumericTensor[] = [];
  readonly #streamedBytes: number;
  #receivedBytes = 0;
  #offset = 0;

  constructor(outputs: readonly Tensor__Output[]) {
    for (const output of outputs) {
      const tensor = allocateOutput(output);
      const size = tensor.data.byteLength;
      this.#tensors.set(output.name, tensor);
      if (output.dtype === "string") this.#ofStrings.add(output.name);
      if (size === 0) continue;
      if (output.streamed) this.#unfilled.push(tensor);
      else if (output.data?.length === size) bytesOf(tensor, 0, size).set(output.data);
      else throw badResponse(`the bytes of "${output.name}" do not match its shape`);
    }
    this.#unfilled.reverse();
    this.#streamedBytes = totalBytes(this.#unfilled);
  }

  get isComplete(): boolean {
    return this.#unfilled.length === 0;
  }

  get fraction(): number {
    return this.#receivedBytes / this.#streamedBytes;
  }

  /** The outputs by name, once the download is complete. */
  finish(): Map<string, Tensor> {
    const tensors: Map<string, Tensor> = new Map(this.#tensors);
    for (const name of this.#ofStrings) tensors.set(name, decodeStrings(this.#tensors.get(name)!));
    return tensors;
  }

  add(chunk: Uint8Array): void {
    const tensor = this.#unfilled.at(-1);
    if (tensor === undefined || this.#offset + chunk.length > tensor.data.byteLength) {
      throw badResponse("a chunk runs past the end of its tensor");
    }
    bytesOf(tensor, this.#offset, chunk.length).set(chunk);
    this.#receivedBytes += chunk.length;
    this.#offset += chunk.length;
    if (this.#offset === tensor.data.byteLength) {
      this.#unfilled.pop();
      this.#offset = 0;
    }
  }
}
