// Carries one job: in a single message if it is small, else in a stream (docs/api.md).
import { Readable, type Writable } from "node:stream";
import { status, type StatusObject } from "@grpc/grpc-js";
import type { CallLimits, Work } from "./call_limits";
import type { Attempt, Connection } from "./connection";
import { hasReason } from "./errors";
import type { Progress__Output } from "./generated/gpuyard/v1/Progress";
import type { RunRequest } from "./generated/gpuyard/v1/RunRequest";
import type { RunResponse__Output } from "./generated/gpuyard/v1/RunResponse";
import type { RunStreamRequest } from "./generated/gpuyard/v1/RunStreamRequest";
import type { RunStreamResponse__Output } from "./generated/gpuyard/v1/RunStreamResponse";
import type { Tensor } from "./tensor";
import {
  badResponse,
  chunksOf,
  Download,
  inlineTensor,
  isSmall,
  streamedTensor,
  totalBytes,
} from "./tensor_bytes";
import { jobService } from "./wire";

const MAX_UNARY_INPUT_BYTES = 1024 * 1024;

export interface JobMessage {
  /** Its inputs are only the resident ones. */
  readonly request: RunRequest;
  readonly uploads: ReadonlyMap<string, Tensor>;
  readonly onProgress?: (progress: Progress__Output) => void;
}

export interface JobAnswer {
  readonly response: RunResponse__Output;
  readonly download: Download;
}

function withUploads({ request, uploads }: JobMessage, encode: typeof inlineTensor): RunRequest {
  const encoded = [...uploads].map(([name, tensor]) => encode(name, tensor));
  return { ...request, inputs: [...(request.inputs ?? []), ...encoded] };
}

function transferring(state: string, fraction: number): Progress__Output {
  return { state, detail: "", fraction, iterations: 0, scalars: [], queuePosition: 0 };
}

function* streamParts(job: JobMessage): Generator<RunStreamRequest> {
  yield {
    start: withUploads(job, (name, tensor) =>
      (isSmall(tensor) ? inlineTensor : streamedTensor)(name, tensor),
    ),
  };
  const streamed = [...job.uploads.values()].filter((tensor) => !isSmall(tensor));
  const total = totalBytes(streamed);
  let sent = 0;
  for (const data of chunksOf(streamed)) {
    yield { chunk: { data } };
    sent += data.length;
    job.onProgress?.(transferring("uploading", sent / total));
  }
}

function stream({ client, metadata, options }: Attempt, job: JobMessage): Work<JobAnswer> {
  return (resolve, reject) => {
    const { path, requestSerialize, responseDeserialize } = jobService.RunStream;
    const call = client.makeBidiStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      metadata,
      options,
    );
    // The pipe makes a chunk only when the call has room for it.
    const parts = Readable.from(streamParts(job), { highWaterMark: 1 });
    let stopped = false;
    const stop = () => {
      stopped = true;
      parts.destroy();
      call.cancel();
    };
    const fail = (error: unknown) => {
      reject(error);
      stop();
    };

    let answer: JobAnswer | undefined;
    const receive = ({ progress, result, chunk }: RunStreamResponse__Output) => {
      if (progress) job.onProgress?.(progress);
      if (result) answer = { response: result, download: new Download(result.outputs) };
      if (!chunk) return;
      if (!answer) throw badResponse("a chunk came before the result");
      answer.download.add(chunk.data);
      job.onProgress?.(transferring("downloading", answer.download.fraction));
    };

    call.on("data", (part: RunStreamResponse__Output) => {
      try {
        if (!stopped) receive(part);
      } catch (error) {
        fail(error);
      }
    });
    // The status and the last message may be told in either order.
    let endsToCome = 2;
    const finish = () => {
      if (--endsToCome > 0) return;
      parts.destroy();
      if (answer?.download.isComplete) resolve(answer);
      else reject(badResponse("the stream ended before the outputs did"));
    };
    call.on("end", finish);
    call.on("status", ({ code }: StatusObject) => code === status.OK && finish());
    call.on("error", fail);
    parts.on("error", fail).pipe(call as Writable);
    return stop;
  };
}

export async function sendJob(
  connection: Connection,
  job: JobMessage,
  limits: CallLimits,
): Promise<JobAnswer> {
  if (totalBytes(job.uploads.values()) <= MAX_UNARY_INPUT_BYTES) {
    const request = { ...withUploads(job, inlineTensor), quickOnly: job.onProgress !== undefined };
    try {
      const response = await connection.call(jobService.Run, request, limits);
      const download = new Download(response.outputs);
      if (!download.isComplete) throw badResponse("an output has no bytes");
      return { response, download };
    } catch (error) {
      if (!hasReason(error, "USE_STREAM")) throw error;
    }
  }
  return connection.retrying(limits, (attempt) => stream(attempt, job));
}
