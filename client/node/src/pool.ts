import { defaultAddress } from "./address";
import { checkOptions, expect } from "./arguments";
import { CALL_OPTIONS, CallLimits, type CallOptions } from "./call_limits";
import { Connection } from "./connection";
import { hasReason } from "./errors";
import { compile, type Outputs } from "./graph";
import {
  COMPUTE_OPTIONS,
  JOB_OPTIONS,
  KEEP_OPTIONS,
  PLACEMENT_OPTIONS,
  PLANNING_OPTIONS,
  type PlanOptions,
  type PutOptions,
  type RunOptions,
  TRANSFER_OPTIONS,
} from "./job_options";
import { MachineCalls } from "./machine";
import { Model } from "./model";
import { type ModelInfo, readModelInfo, uploadModel } from "./model_calls";
import { prepare, type PreparedGraph, type PrepareOptions } from "./prepared";
import { PrivateServer, SERVER_OPTIONS, type ServerOptions } from "./private_server";
import { ResidentTensor } from "./resident";
import type { Plan, Result } from "./results";
import { Runner } from "./runner";
import { readTensor, type TensorLike } from "./tensor";
import { checkByteOrder } from "./tensor_bytes";
import { warnOnce } from "./warnings";
import { allPages, modelService, tensorService } from "./wire";

/** `signal` and `timeoutMs` apply to connecting alone. */
export interface ConnectOptions extends CallOptions {
  /** Gets each warning of each job and lease. By default, each new one becomes a process warning. */
  onWarning?: (warning: string) => void;
  /** How long a server may take to say who it is. The default is 5 seconds. */
  connectTimeoutMs?: number;
  /** How long calls wait for a server that has gone away to come back. The default is 3 seconds. */
  reconnectMs?: number;
  /** How often a quiet call checks that the server is still there. The default is a minute. */
  keepaliveMs?: number;
}

export interface LocalOptions extends ConnectOptions, ServerOptions {}

export interface LoadOptions extends CallOptions {
  /** It is not evicted when memory is short. */
  keepLoaded?: boolean;
}

const CONNECT_OPTIONS = {
  ...CALL_OPTIONS,
  onWarning: "callback",
  connectTimeoutMs: "milliseconds",
  reconnectMs: "milliseconds",
  keepaliveMs: "milliseconds",
} as const;

/**
 * The devices of one server, from `connect` or `local`. Any number of calls may be in flight. An
 * idle pool does not keep the process alive.
 */
export class Pool extends MachineCalls {
  readonly address: string;
  readonly #connection: Connection;
  readonly #runner: Runner;
  readonly #server: PrivateServer | undefined;
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(connection: Connection, options: ConnectOptions, server?: PrivateServer) {
    const { onWarning = warnOnce() } = options;
    super(connection, onWarning);
    this.address = connection.address;
    this.#connection = connection;
    this.#runner = new Runner(connection, (warnings) =>
      warnings.forEach((text) => onWarning(text)),
    );
    this.#server = server;
  }

  /** Who the server takes the caller for: an operating-system user, or "anonymous". */
  get user(): string {
    return this.#connection.server.user;
  }

  get serverVersion(): string {
    return this.#connection.server.version;
  }

  /** Computes `outputs`. The inputs are not copied, so leave them alone until the call settles. */
  async run<Name extends string = string, Kept extends Name = never>(
    outputs: Outputs<Name>,
    options: RunOptions<Kept> = {},
  ): Promise<Result<Name, Kept>> {
    checkOptions(options, { inputs: "record", ...JOB_OPTIONS });
    const result = await this.#runner.run(compile(outputs), options.inputs ?? {}, options);
    this.#runner.warn(result.warnings);
    return result as Result<Name, Kept>;
  }

  /** Says where each node would run now, and why, without running anything. */
  async plan<Name extends string = string>(
    outputs: Outputs<Name>,
    options: PlanOptions = {},
  ): Promise<Plan<Name>> {
    checkOptions(options, { inputs: "record", ...PLANNING_OPTIONS });
    return this.#runner.plan(compile(outputs), options.inputs ?? {}, options);
  }

  /** Sends a graph and its large constants once, and gives a function that runs it. */
  async prepare<Name extends string = string>(
    outputs: Outputs<Name>,
    options: PrepareOptions = {},
  ): Promise<PreparedGraph<Name>> {
    checkOptions(options, { ...COMPUTE_OPTIONS, ...TRANSFER_OPTIONS });
    return prepare(this.#runner, compile(outputs), options);
  }

  /** Uploads a tensor, to stay on the server for later jobs. */
  async put(value: TensorLike, options: PutOptions = {}): Promise<ResidentTensor> {
    checkOptions(options, { ...PLACEMENT_OPTIONS, ...KEEP_OPTIONS, ...TRANSFER_OPTIONS });
    const { resident, warnings } = await this.#runner.put(
      "tensor",
      await readTensor(value),
      options,
    );
    this.#runner.warn(warnings);
    return resident;
  }

  /** Lists the caller's resident tensors. These handles do not keep unnamed ones alive. */
  async tensors(options: CallOptions = {}): Promise<ResidentTensor[]> {
    const limits = this.limits(options);
    const pages = await allPages((pageToken) =>
      this.#connection.call(tensorService.ListTensors, { pageToken }, limits),
    );
    return pages
      .flatMap((page) => page.tensors)
      .map((message) => new ResidentTensor(message, this.#runner));
  }

  /** Finds the caller's resident tensor of this name. */
  async tensor(name: string, options: CallOptions = {}): Promise<ResidentTensor> {
    expect(typeof name === "string" && name !== "", "a tensor's name", "a string", name);
    const { tensor } = await this.#connection.call(
      tensorService.GetTensor,
      { name },
      this.limits(options),
    );
    return new ResidentTensor(tensor!, this.#runner);
  }

  /** Uploads a model ahead of its first job, unless the server has it. */
  async load(model: Model, options: LoadOptions = {}): Promise<ModelInfo> {
    expect(model instanceof Model, "a model", "what `await model(path)` gives", model);
    checkOptions(options, { keepLoaded: "flag", ...CALL_OPTIONS });
    const { keepLoaded = false, ...rest } = options;
    const limits = this.limits(rest);
    try {
      const request = { id: model.id, keepLoaded };
      const held = await this.#connection.call(modelService.UpdateModel, request, limits);
      return readModelInfo(held.model!);
    } catch (error) {
      if (!hasReason(error, "MODEL_NOT_FOUND")) throw error;
      return uploadModel(this.#connection, model.source, keepLoaded, limits);
    }
  }

  /** Lists the caller's models. */
  async models(options: CallOptions = {}): Promise<ModelInfo[]> {
    const limits = this.limits(options);
    const pages = await allPages((pageToken) =>
      this.#connection.call(modelService.ListModels, { pageToken }, limits),
    );
    return pages.flatMap((page) => page.models).map(readModelInfo);
  }

  /** Frees a model's memory once its jobs have ended. One that the server lacks is no error. */
  async unload(model: Model | ModelInfo | string, options: CallOptions = {}): Promise<void> {
    const id: unknown = typeof model === "string" ? model : (model as ModelInfo | undefined)?.id;
    expect(typeof id === "string", "what to unload", "a model or its id", model);
    await this.#connection.call(modelService.UnloadModels, { ids: [id] }, this.limits(options));
  }

  /** Ends its calls, unnamed tensors and untimed leases, and stops a server that `local` started. */
  close(): Promise<void> {
    return (this.#closing ??= this.closeLeases()
      .then(() => this.#runner.close())
      .then(() => this.#server?.stop()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

async function open(
  address: string,
  options: ConnectOptions,
  server?: PrivateServer,
): Promise<Pool> {
  checkByteOrder();
  const connection = new Connection(address, options);
  await connection.open(options);
  return new Pool(connection, options, server);
}

/** Connects to `host:port` or `unix:PATH`: by default $GPUYARD_ADDRESS, else 127.0.0.1:7460. */
export async function connect(
  address: string = defaultAddress(),
  options: ConnectOptions = {},
): Promise<Pool> {
  checkOptions(options, CONNECT_OPTIONS);
  return open(address, options);
}

/** Starts a private server, which ends with the pool or with this process. */
export async function local(options: LocalOptions = {}): Promise<Pool> {
  checkOptions(options, { ...SERVER_OPTIONS, ...CONNECT_OPTIONS });
  const server = new PrivateServer(options);
  try {
    const address = await server.ready(new CallLimits(new AbortController().signal, options));
    // Nothing will restart it, so there is no point in waiting for that.
    return await open(address, { reconnectMs: 0, ...options }, server);
  } catch (error) {
    await server.stop();
    throw error;
  }
}
