import { defaultAddress } from "./address";
import { checkOptions, expect } from "./arguments";
import { CALL_OPTIONS, CallLimits, type CallOptions } from "./call_limits";
import { DetachedJob } from "./detached";
import { hasReason } from "./errors";
import { compile, type Graph, type Outputs } from "./graph";
import { readInputs } from "./inputs";
import { Job } from "./job";
import {
  COMPUTE_OPTIONS,
  JOB_OPTIONS,
  KEEP_OPTIONS,
  PLACEMENT_OPTIONS,
  PLANNING_OPTIONS,
  type PlanOptions,
  type PutOptions,
  type RunOptions,
  SUBMIT_OPTIONS,
  type SubmitOptions,
  TRANSFER_OPTIONS,
} from "./job_options";
import type { Model } from "./model";
import { type ModelInfo, readModelInfo, uploadModel } from "./model_calls";
import { NamedModelCalls, requireFiles } from "./named_models";
import { Nodes } from "./nodes";
import { prepare, type PreparedGraph, type PrepareOptions } from "./prepared";
import { PrivateServer, SERVER_OPTIONS, type ServerOptions } from "./private_server";
import { ResidentTensor } from "./resident";
import type { Plan, Result } from "./results";
import { putJob } from "./runner";
import { Runners } from "./runners";
import { checkByteOrder } from "./tensor_bytes";
import { findTensor } from "./tensor_names";
import { snapshot, type TensorLike } from "./values";
import { warnOnce } from "./warnings";
import { modelService, tensorService } from "./wire";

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
  /** Whether to spare it when memory is short. By default that stays as it is. */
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
 * The devices of a server or a cluster, from `connect` or `local`. Any number of calls may be in flight. An
 * idle pool does not keep the process alive.
 */
export class Pool extends NamedModelCalls {
  readonly address: string;
  readonly #nodes: Nodes;
  readonly #runners: Runners;
  readonly #server: PrivateServer | undefined;
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(nodes: Nodes, options: ConnectOptions, server?: PrivateServer) {
    const { onWarning = warnOnce() } = options;
    super(nodes, onWarning);
    this.address = nodes.address;
    this.#nodes = nodes;
    this.#runners = new Runners(nodes, (warnings) => warnings.forEach((text) => onWarning(text)));
    this.#server = server;
  }

  /** Who the server takes the caller for: a local user, a token's, or a guest. */
  get user(): string {
    return this.#nodes.identity.user;
  }

  /** What the caller may do: "none", "viewer", "user" or "admin". */
  get role(): string {
    return this.#nodes.identity.role;
  }

  get serverVersion(): string {
    return this.#nodes.identity.version;
  }

  // Each call that takes outputs has an overload for a Graph. Without it, TypeScript would take the
  // members of that class for the names of the outputs.

  /** Computes `outputs`. The inputs are copied now, so their arrays may be refilled at once. */
  run<Kept extends string = never>(
    graph: Graph,
    options?: RunOptions<Kept>,
  ): Promise<Result<string, Kept>>;
  /** Computes `outputs`. The inputs are copied now, so their arrays may be refilled at once. */
  run<Name extends string = string, Kept extends Name = never>(
    outputs: Outputs<Name>,
    options?: RunOptions<Kept>,
  ): Promise<Result<Name, Kept>>;
  async run<Name extends string = string, Kept extends Name = never>(
    outputs: Outputs<Name>,
    options: RunOptions<Kept> = {},
  ): Promise<Result<Name, Kept>> {
    checkOptions(options, { inputs: "record", ...JOB_OPTIONS });
    const graph = compile(outputs, options.inputs);
    const job = new Job(graph, readInputs(graph, options.inputs), options);
    return (await this.#runners.run(job)) as Result<Name, Kept>;
  }

  /** Resolves once the job is on the server's disk. It then needs no client, and survives restarts. */
  submit(graph: Graph, options?: SubmitOptions): Promise<DetachedJob>;
  /** Resolves once the job is on the server's disk. It then needs no client, and survives restarts. */
  submit<Name extends string = string>(
    outputs: Outputs<Name>,
    options?: SubmitOptions,
  ): Promise<DetachedJob<Name>>;
  async submit<Name extends string = string>(
    outputs: Outputs<Name>,
    options: SubmitOptions = {},
  ): Promise<DetachedJob<Name>> {
    checkOptions(options, SUBMIT_OPTIONS);
    const graph = compile(outputs, options.inputs);
    const job = new Job(graph, readInputs(graph, options.inputs), options);
    const [id, node] = await this.#runners.submit(job, options.requestId);
    return new DetachedJob(id, node, this.#runners.warn);
  }

  /** The job of that id, from any client of this user. The server is not asked yet. */
  async job(id: string, options: CallOptions = {}): Promise<DetachedJob> {
    expect(typeof id === "string", "a job's id", "a string", id);
    return new DetachedJob(
      id,
      await this.#nodes.ownerOf(id, this.limits(options)),
      this.#runners.warn,
    );
  }

  /** Says where each node would run now, and why, without running anything. */
  plan(graph: Graph, options?: PlanOptions): Promise<Plan>;
  /** Says where each node would run now, and why, without running anything. */
  plan<Name extends string = string>(
    outputs: Outputs<Name>,
    options?: PlanOptions,
  ): Promise<Plan<Name>>;
  async plan<Name extends string = string>(
    outputs: Outputs<Name>,
    options: PlanOptions = {},
  ): Promise<Plan<Name>> {
    checkOptions(options, { inputs: "record", ...PLANNING_OPTIONS });
    return this.#runners.plan(compile(outputs, options.inputs), options.inputs, options);
  }

  /** Sends a graph and its large constants once, and gives a function that runs it. */
  prepare(graph: Graph, options?: PrepareOptions): Promise<PreparedGraph>;
  /** Sends a graph and its large constants once, and gives a function that runs it. */
  prepare<Name extends string = string>(
    outputs: Outputs<Name>,
    options?: PrepareOptions,
  ): Promise<PreparedGraph<Name>>;
  async prepare<Name extends string = string>(
    outputs: Outputs<Name>,
    options: PrepareOptions = {},
  ): Promise<PreparedGraph<Name>> {
    checkOptions(options, { ...COMPUTE_OPTIONS, ...TRANSFER_OPTIONS });
    return prepare(this.#runners, compile(outputs), options);
  }

  /** Uploads a tensor, to stay on the server for later jobs. */
  async put(value: TensorLike, options: PutOptions = {}): Promise<ResidentTensor> {
    checkOptions(options, {
      ...PLACEMENT_OPTIONS,
      ...KEEP_OPTIONS,
      ...TRANSFER_OPTIONS,
    });
    const { outputs } = await this.#runners.run(putJob("tensor", snapshot(value), options));
    return outputs.tensor as unknown as ResidentTensor;
  }

  /** Lists the caller's resident tensors. These handles do not keep unnamed ones alive. */
  async tensors(options: CallOptions = {}): Promise<ResidentTensor[]> {
    const limits = this.limits(options);
    return this.#nodes.list(
      limits,
      (node, pageToken) => node.call(tensorService.ListTensors, { pageToken }, limits),
      (page, node) => page.tensors.map((it) => new ResidentTensor(it, this.#runners.of(node))),
    );
  }

  /** Finds the caller's resident tensor of this name. */
  async tensor(name: string, options: CallOptions = {}): Promise<ResidentTensor> {
    expect(typeof name === "string" && name !== "", "a tensor's name", "a string", name);
    const { node, tensor } = await findTensor(this.#nodes, name, this.limits(options));
    return new ResidentTensor(tensor, this.#runners.of(node));
  }

  /** Uploads a model ahead of its first job, unless the server has it. */
  async load(model: Model, options: LoadOptions = {}): Promise<ModelInfo> {
    requireFiles(model);
    checkOptions(options, { keepLoaded: "flag", ...CALL_OPTIONS });
    const { keepLoaded, ...rest } = options;
    const limits = this.limits(rest);
    const loaded = await this.#nodes.onEach(limits, async (node) => {
      try {
        const held = await node.call(
          modelService.UpdateModel,
          { id: model.id, keepLoaded },
          limits,
        );
        return readModelInfo(held.model!);
      } catch (error) {
        if (!hasReason(error, "MODEL_NOT_FOUND")) throw error;
        return uploadModel(node, model.source, keepLoaded ?? false, limits);
      }
    });
    return loaded[0]!;
  }

  /** Lists the caller's models. */
  async models(options: CallOptions = {}): Promise<ModelInfo[]> {
    const limits = this.limits(options);
    const copies = await this.#nodes.list(
      limits,
      (node, pageToken) => node.call(modelService.ListModels, { pageToken }, limits),
      ({ models }, { prefix }) =>
        models.map((it) => ({
          ...it,
          replicas: it.replicas.map((name) => prefix + name),
        })),
    );
    const models = new Map<string, ModelInfo>();
    for (const copy of copies) {
      copy.replicas.unshift(...(models.get(copy.id)?.replicas ?? []));
      models.set(copy.id, readModelInfo(copy));
    }
    return [...models.values()];
  }

  /** Frees a model's memory once its jobs have ended. One that the server lacks is no error. */
  async unload(model: Model | ModelInfo | string, options: CallOptions = {}): Promise<void> {
    const id: unknown = typeof model === "string" ? model : (model as ModelInfo | undefined)?.id;
    expect(typeof id === "string", "what to unload", "a model or its id", model);
    const limits = this.limits(options);
    await this.#nodes.onEach(limits, (node) =>
      node.call(modelService.UnloadModels, { ids: [id] }, limits),
    );
  }

  /** Ends its calls, unnamed tensors and untimed leases, and stops a server that `local` started. */
  close(): Promise<void> {
    return (this.#closing ??= this.closeLeases()
      .then(() => Promise.all(this.#runners.all.map((runner) => runner.close())))
      .then(() => this.#server?.stop()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** For the steps that come before there is a pool to close. */
function openingLimits(options: CallOptions): CallLimits {
  return new CallLimits(new AbortController().signal, options);
}

async function open(
  address: string,
  options: ConnectOptions,
  limits: CallLimits,
  server?: PrivateServer,
): Promise<Pool> {
  checkByteOrder();
  return new Pool(
    await Nodes.open(address, { ...options, isPrivate: server !== undefined }, limits),
    options,
    server,
  );
}

/**
 * Connects to `host:port`, `unix:PATH`, a list of those, `dns:NAME:PORT` for each host of that name,
 * or a connection file, `FILE.json`. The default is $GPUYARD_ADDRESS, else 127.0.0.1:7460.
 */
export async function connect(
  address: string | readonly string[] = defaultAddress(),
  options: ConnectOptions = {},
): Promise<Pool> {
  checkOptions(options, CONNECT_OPTIONS);
  const text = Array.isArray(address) ? address.join(",") : (address as string);
  return open(text, options, openingLimits(options));
}

/** Starts a private server, which ends with the pool or with this process. */
export async function local(options: LocalOptions = {}): Promise<Pool> {
  checkOptions(options, { ...SERVER_OPTIONS, ...CONNECT_OPTIONS });
  const server = new PrivateServer(options);
  try {
    const limits = openingLimits(options);
    const address = await server.ready(limits);
    // Nothing will restart it, so there is no point in waiting for that.
    return await open(address, { reconnectMs: 0, ...options }, limits, server);
  } catch (error) {
    await server.stop();
    throw error;
  }
}
