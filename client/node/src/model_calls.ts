// Uploads models, and reads what the server says of those that it holds.
import { createReadStream } from "node:fs";
import { Readable } from "node:stream";
import type { CallLimits } from "./call_limits";
import { clientStream, type Connection } from "./connection";
import { hasReason, invalid } from "./errors";
import type { Model__Output } from "./generated/gpuyard/v1/Model";
import type { ModelPort__Output } from "./generated/gpuyard/v1/ModelPort";
import type { UploadModelRequest } from "./generated/gpuyard/v1/UploadModelRequest";
import type { GraphParts } from "./graph";
import type { ModelPort, ModelSource } from "./onnx_file";
import { modelService, toDate } from "./wire";

const CHUNK_BYTES = 1024 * 1024;
// A model may be evicted again before its job arrives.
const UPLOADS_PER_MODEL = 3;

/** A model that the server holds. */
export interface ModelInfo {
  readonly id: string;
  readonly name: string;
  readonly owner: string;
  readonly sizeBytes: number;
  readonly inputs: readonly ModelPort[];
  readonly outputs: readonly ModelPort[];
  /** What keeps it from running op by op. */
  readonly unsupportedOps: readonly string[];
  /** The devices on which it is ready to run. */
  readonly replicas: readonly string[];
  readonly keepLoaded: boolean;
  readonly lastUseTime: Date;
  /** Whether its waiting calls run as one batch. `batchingReason` says why. */
  readonly batched: boolean;
  readonly batchingReason: string;
}

/** @internal */
export function readPort({ name, dtype, shape, anyShape }: ModelPort__Output): ModelPort {
  return { name, dtype, shape: anyShape ? null : shape.map((size) => (size < 0 ? null : size)) };
}

/** @internal */
export function readModelInfo(message: Model__Output): ModelInfo {
  const { id, name, owner, sizeBytes, unsupportedOps, replicas, keepLoaded } = message;
  return {
    ...{ id, name, owner, sizeBytes, unsupportedOps, replicas, keepLoaded },
    inputs: message.inputs.map(readPort),
    outputs: message.outputs.map(readPort),
    lastUseTime: toDate(message.lastUseTime),
    batched: message.batchingVerdict?.batched ?? false,
    batchingReason: message.batchingVerdict?.reason ?? "",
  };
}

async function* uploadParts(
  { name, files }: ModelSource,
  keepLoaded: boolean,
): AsyncGenerator<UploadModelRequest> {
  yield { start: { name, files: [...files], keepLoaded } };
  try {
    for (const { content } of files) {
      if (typeof content === "string") {
        for await (const data of createReadStream(content, { highWaterMark: CHUNK_BYTES })) {
          yield { chunk: { data: data as Buffer } };
        }
      } else {
        for (let start = 0; start < content.length; start += CHUNK_BYTES) {
          yield { chunk: { data: content.subarray(start, start + CHUNK_BYTES) } };
        }
      }
    }
  } catch (error) {
    throw invalid("BAD_FILE", `cannot read model "${name}" again: ${(error as Error).message}`);
  }
}

/** @internal */
export async function uploadModel(
  connection: Connection,
  source: ModelSource,
  keepLoaded: boolean,
  limits: CallLimits,
): Promise<ModelInfo> {
  const parts = () => {
    limits.waitingFor = `${connection.title} to take the model`;
    return Readable.from(uploadParts(source, keepLoaded), { highWaterMark: 1 });
  };
  const { model } = await connection.retrying(limits, (attempt) =>
    clientStream(attempt, modelService.UploadModel, parts),
  );
  return readModelInfo(model!);
}

/** @internal Makes `send` upload each of the graph's models that the server lacks. */
export function withModels<Args extends unknown[], T>(
  connection: Connection,
  { models }: GraphParts,
  limits: CallLimits,
  send: (...args: Args) => Promise<T>,
): (...args: Args) => Promise<T> {
  if (models === undefined || models.size === 0) return send;
  return async (...args) => {
    for (let uploads = 0; ; uploads++) {
      try {
        return await send(...args);
      } catch (error) {
        const missing = hasReason(error, "MODEL_NOT_FOUND") && models.get(error.fields.model ?? "");
        if (!missing || uploads === UPLOADS_PER_MODEL * models.size) throw error;
        await uploadModel(connection, missing, false, limits);
      }
    }
  };
}
