// The API's methods, and its forms of errors and times.
import type { ServiceError } from "@grpc/grpc-js";
import { fromJSON, type MessageTypeDefinition } from "@grpc/proto-loader";
import { codeName, type GpuyardError, makeError } from "./errors";
import type { Duration, Duration__Output } from "./generated/google/protobuf/Duration";
import type { Model__Output } from "./generated/gpuyard/onnx/v1/Model";
import type { CommandServiceDefinition } from "./generated/gpuyard/v1/CommandService";
import type { DetachedJobServiceDefinition } from "./generated/gpuyard/v1/DetachedJobService";
import type { DeviceServiceDefinition } from "./generated/gpuyard/v1/DeviceService";
import type { ErrorInfo__Output } from "./generated/gpuyard/v1/ErrorInfo";
import type { ErrorStatus__Output } from "./generated/gpuyard/v1/ErrorStatus";
import type { JobServiceDefinition } from "./generated/gpuyard/v1/JobService";
import type { LeaseServiceDefinition } from "./generated/gpuyard/v1/LeaseService";
import type { ModelServiceDefinition } from "./generated/gpuyard/v1/ModelService";
import type { StatusServiceDefinition } from "./generated/gpuyard/v1/StatusService";
import type { TensorServiceDefinition } from "./generated/gpuyard/v1/TensorService";
import { schema } from "./generated/schema";

const definitions = fromJSON(schema, { longs: Number, defaults: true, oneofs: true });
const definition = (name: string): unknown => definitions[`gpuyard.v1.${name}`];

/** gRPC's standard health check, from a short name to whether that is serving. */
export const healthCheck = {
  path: "/grpc.health.v1.Health/Check",
  requestSerialize: (name: string) => Buffer.from([0x0a, name.length, ...Buffer.from(name)]),
  responseDeserialize: (bytes: Buffer) => ({ serving: bytes.equals(Buffer.from([0x08, 0x01])) }),
};
export const commandService = definition("CommandService") as CommandServiceDefinition;
export const detachedService = definition("DetachedJobService") as DetachedJobServiceDefinition;
export const deviceService = definition("DeviceService") as DeviceServiceDefinition;
export const jobService = definition("JobService") as JobServiceDefinition;
export const leaseService = definition("LeaseService") as LeaseServiceDefinition;
export const modelService = definition("ModelService") as ModelServiceDefinition;
export const statusService = definition("StatusService") as StatusServiceDefinition;
export const tensorService = definition("TensorService") as TensorServiceDefinition;
export const onnxModel = definitions["gpuyard.onnx.v1.Model"] as MessageTypeDefinition<
  never,
  Model__Output
>;
const errorStatus = definition("ErrorStatus") as MessageTypeDefinition<never, ErrorStatus__Output>;
const errorInfo = definition("ErrorInfo") as MessageTypeDefinition<never, ErrorInfo__Output>;

export function isServiceError(error: unknown): error is ServiceError {
  return error instanceof Error && "metadata" in error && "details" in error && "code" in error;
}

function readErrorInfo(error: ServiceError): ErrorInfo__Output | undefined {
  const [trailer] = error.metadata.get("grpc-status-details-bin");
  if (!Buffer.isBuffer(trailer)) return undefined;
  try {
    const { details } = errorStatus.deserialize(trailer);
    const detail = details.find(({ typeUrl }) => typeUrl.endsWith("/google.rpc.ErrorInfo"));
    return detail && errorInfo.deserialize(detail.value);
  } catch {
    return undefined; // The code and the message are still worth reporting.
  }
}

export function fromServiceError(error: ServiceError): GpuyardError {
  const info = readErrorInfo(error);
  return makeError(codeName(error.code), info?.reason ?? "", error.details, {
    fields: info?.metadata,
  });
}

// Ten thousand years, the most that a Duration holds.
const MAX_DURATION_MS = 315_576_000_000_000;

export function toDuration(milliseconds: number): Duration {
  const held = Math.min(milliseconds, MAX_DURATION_MS);
  return { seconds: Math.floor(held / 1000), nanos: Math.floor((held % 1000) * 1e6) };
}

/** Reads a Timestamp too. */
export function toMilliseconds(time: Duration__Output | null): number {
  return time === null ? 0 : time.seconds * 1000 + time.nanos / 1e6;
}

export function toDate(timestamp: Duration__Output | null): Date {
  return new Date(toMilliseconds(timestamp));
}

/** The pages of a list, given the call that fetches one. */
export async function allPages<Page extends { nextPageToken: string }>(
  fetchPage: (pageToken: string) => Promise<Page>,
): Promise<Page[]> {
  const pages = [await fetchPage("")];
  for (let token; (token = pages.at(-1)?.nextPageToken);) pages.push(await fetchPage(token));
  return pages;
}
