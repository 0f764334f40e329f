/// <reference lib="esnext.disposable" preserve="true" />

// The package's whole public face. docs/node.md is its manual.
//
//   const pool = await connect();
//   const product = device("/gpu:1", () => matMul([[1, 2]], [[3], [4]]));
//   const { outputs, placement } = await pool.run({ product });

// This comes first, before anything loads one of Node's modules.
import { removeGlobalRequire } from "./bundled_require";
import "./methods";

export type { CallOptions } from "./call_limits";
export type { NodeOptions, Operand } from "./define_op";
export { DetachedJob } from "./detached";
export type { Device, DeviceList, DeviceType, GpuHolder, GpuProcess } from "./devices";
export type { DType, OutputDType, Scalar, TensorData } from "./dtype";
export {
  AbortedError,
  AlreadyExistsError,
  CancelledError,
  DataLossError,
  DeadlineExceededError,
  type ErrorCode,
  FailedPreconditionError,
  GpuyardError,
  InternalError,
  InvalidArgumentError,
  NotFoundError,
  PermissionDeniedError,
  ResourceExhaustedError,
  UnauthenticatedError,
  UnavailableError,
} from "./errors";
export { Graph, type Outputs } from "./graph";
export { loadGraph } from "./graph_file";
export type { Integers } from "./integers";
export type {
  ComputeOptions,
  Inputs,
  IterationOptions,
  JobOptions,
  KeepOptions,
  PlacementOptions,
  PlanInputs,
  PlanningOptions,
  PlanOptions,
  PutOptions,
  RunOptions,
  SubmitOptions,
  TransferOptions,
} from "./job_options";
export type { CommandInfo, CommandsOptions } from "./command_info";
export { Lease } from "./lease";
export type { GpuWish, LeasedGpu, LeaseInfo, LeaseNotice } from "./lease_info";
export type { BookingOptions, LeaseOptions } from "./lease_queue";
export type { LeaseKeyOptions, WatchOptions } from "./machine";
export type { Axes, KeepDimsOptions, SpreadOptions, SumOptions } from "./methods";
export { Model, model, type ModelOptions } from "./model";
export type { ModelInfo } from "./model_calls";
export type {
  ModelSettings,
  ModelVersion,
  NamedModelInfo,
  NamedModelsOptions,
  PublishOptions,
} from "./named_models";
export { Node } from "./node";
export type { ModelPort } from "./onnx_file";
export * from "./ops/generated";
export * from "./ops/special";
export { placementLog } from "./placement_log";
export {
  connect,
  type ConnectOptions,
  local,
  type LoadOptions,
  type LocalOptions,
  Pool,
} from "./pool";
export type { PreparedGraph, PrepareOptions } from "./prepared";
export { ResidentTensor } from "./resident";
export type {
  Copy,
  DeviceSummary,
  MemoryUse,
  Placement,
  Plan,
  Progress,
  Report,
  Result,
} from "./results";
export { colocateWith, device } from "./scopes";
export type { NodeShape } from "./shape";
export type { Finding, JobInfo, ServerInfo } from "./status";
export type { TimeSpan } from "./time_text";
export type { Usage, UsageOptions } from "./usage";
export type { NestedArray, NestedStrings, NumericTensor, Tensor, TensorType } from "./tensor";
export { tensor, type TensorLike } from "./values";

removeGlobalRequire();
