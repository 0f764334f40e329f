// Carries one job: in a single message if it is small, else in a stream (docs/api.md).
import { Readable, type Writable } from "node:stream";
import { type ClientReadableStream, status, type StatusObject } from "@grpc/grpc-js";
import type { CallLimits, Work } from "./call_limits";
import { type Attempt, clientStream, type Connection, isUnavailable, unary } from "./connection";
import { hasReason } from "./errors";
import type { Progress__Output } from "./generated/gpuyard/v1/Progress";
import type { RunRequest } from "./generated/gpuyard/v1/RunRequest";
import type { RunResponse__Output } from "./generated/gpuyard/v1/RunResponse";
import type { RunStreamRequest } from "./generated/gpuyard/v1/RunStreamRequest";
import type { RunStreamResponse__Output as AnswerPart } from "./generated/gpuyard/v1/RunStreamResponse";
import type { NumericTensor } from "./tensor";
import {
  badResponse,
  chunksOf,
  Download,
  inlineTensor,
  isSmall,
  streamedTensor,
  totalBytes,
} from "./tensor_bytes";
import { detachedService, jobService } from "./wire";

const MAX_UNARY_INPUT_BYTES = 1024 * 1024;
// How often a job is sent again whose inputs were lost with a worker.
const MAX_RESENDS = 2;
const AS_JOB = { isJob: true };

export interface JobMessage {
  /** Its inputs are only the resident ones. */
  readonly request: RunRequest;
  readonly uploads: ReadonlyMap<string, NumericTensor>;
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

/** The same job for one try, during which `limits` knows which transfer it is waiting for. */
function noting(connection: Connection, job: JobMessage, limits: CallLimits): JobMessage {
  const { title, itsAnswer } = connection;
  const onProgress = (progress: Progress__Output) => {
    if (progress.state === "downloading") limits.waitingFor = `the outputs from ${title}`;
    if (progress.state === "uploading")
      limits.waitingFor = progress.fraction < 1 ? `${title} to take the inputs` : itsAnswer;
    job.onProgress?.(progress);
  };
  return { ...job, onProgress };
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

/** Reads a call that gives a job's result, and sends it `parts` if there are any. */
function receiveAnswer(
  call: ClientReadableStream<AnswerPart>,
  onProgress: JobMessage["onProgress"],
  parts?: Readable,
): Work<JobAnswer> {
  return (resolve, reject) => {
    let stopped = false;
    const stop = () => {
      stopped = true;
      parts?.destroy();
      call.cancel();
    };
    const fail = (error: unknown) => {
      reject(error);
      stop();
    };

    let answer: JobAnswer | undefined;
    const receive = ({ progress, result, chunk }: AnswerPart) => {
      if (progress) onProgress?.(progress);
      if (result) answer = { response: result, download: new Download(result.outputs) };
      if (!chunk) return;
      if (!answer) throw badResponse("a chunk came before the result");
      answer.download.add(chunk.data);
      onProgress?.(transferring("downloading", answer.download.fraction));
    };

    call.on("data", (part: AnswerPart) => {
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
      parts?.destroy();
      if (answer?.download.isComplete) resolve(answer);
      else reject(badResponse("the stream ended before the outputs did"));
    };
    call.on("end", finish);
    call.on("status", ({ code }: StatusObject) => code === status.OK && finish());
    call.on("error", fail);
    parts?.on("error", fail).pipe(call as unknown as Writable);
    return stop;
  };
}

/** The pipe makes a chunk only when the call has room for it. */
function readableParts(job: JobMessage): Readable {
  return Readable.from(streamParts(job), { highWaterMark: 1 });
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
    return receiveAnswer(call, job.onProgress, readableParts(job))(resolve, reject);
  };
}

export async function submitJob(
  connection: Connection,
  job: JobMessage,
  limits: CallLimits,
): Promise<string> {
  const answer = await connection.retrying(limits, (attempt) =>
    clientStream(attempt, detachedService.SubmitJob, () =>
      readableParts(noting(connection, job, limits)),
    ),
  );
  return answer.job!.id;
}

export async function fetchAnswer(
  connection: Connection,
  id: string,
  onProgress: JobMessage["onProgress"],
  limits: CallLimits,
): Promise<JobAnswer> {
  const { path, requestSerialize, responseDeserialize } = detachedService.GetJobResult;
  for (;;) {
    let heard = false;
    const hear = (progress: Progress__Output) => {
      heard = true;
      const { state, detail } = progress;
      limits.waitingFor =
        state === "downloading"
          ? `the outputs from ${connection.title}`
          : `job ${id}, which is ${state}${detail && ` (${detail})`}`;
      onProgress?.(progress);
    };
    try {
      return await connection.retrying<JobAnswer>(
        limits,
        ({ client, metadata, options }) =>
          (resolve, reject) => {
            const call = client.makeServerStreamRequest(
              path,
              requestSerialize,
              responseDeserialize,
              { id },
              metadata,
              options,
            );
            return receiveAnswer(call, hear)(resolve, reject);
          },
      );
    } catch (error) {
      // The job outlives any number of restarts, so each outage gets its own retries.
      if (!heard || !isUnavailable(error)) throw error;
    }
  }
}

async function sendOnce(
  connection: Connection,
  job: JobMessage,
  limits: CallLimits,
): Promise<JobAnswer> {
  if (totalBytes(job.uploads.values()) <= MAX_UNARY_INPUT_BYTES) {
    const request = { ...withUploads(job, inlineTensor), quickOnly: job.onProgress !== undefined };
    try {
      const response = await connection.retrying(
        limits,
        (attempt) => unary(attempt, jobService.Run, request),
        AS_JOB,
      );
      const download = new Download(response.outputs);
      if (!download.isComplete) throw badResponse("an output has no bytes");
      return { response, download };
    } catch (error) {
      if (!hasReason(error, "USE_STREAM")) throw error;
    }
  }
  return connection.retrying(
    limits,
    (attempt) => stream(attempt, noting(connection, job, limits)),
    AS_JOB,
  );
}

export async function sendJob(
  connection: Connection,
  job: JobMessage,
  limits: CallLimits,
): Promise<JobAnswer> {
  for (let resends = 0; ; resends++) {
    try {
      return await sendOnce(connection, job, limits);
    } catch (error) {
      if (!hasReason(error, "INPUTS_LOST") || resends === MAX_RESENDS) throw error;
    }
  }
}
