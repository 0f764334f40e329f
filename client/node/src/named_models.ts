// The calls of a Pool that publish models under names, and look after those.
import { randomUUID } from "node:crypto";
import { checkOptions, expect } from "./arguments";
import { CALL_OPTIONS, type CallLimits, type CallOptions } from "./call_limits";
import type { Connection } from "./connection";
import { hasReason, invalid, makeError } from "./errors";
import type { NamedModel__Output } from "./generated/gpuyard/v1/NamedModel";
import type { UpdateNamedModelRequest } from "./generated/gpuyard/v1/UpdateNamedModelRequest";
import { MachineCalls } from "./machine";
import { Model } from "./model";
import { readPort, withModels } from "./model_calls";
import type { Nodes } from "./nodes";
import type { ModelPort } from "./onnx_file";
import { modelService, toDate } from "./wire";

const BATCHING = ["auto", "always", "never"] as const;

/** A setting that is not given stays as it is. */
export interface ModelSettings extends CallOptions {
  /** Lets every user call it. */
  shared?: boolean;
  /** Loads it when the server starts, and spares it when memory is short. */
  keepLoaded?: boolean;
}

export interface PublishOptions extends ModelSettings {
  /** The hint for calls that give none. By default it is that of the current version. */
  device?: string;
  /** It must be above all earlier ones. By default it is the next. */
  version?: number;
  /** "always" vouches that its rows are independent, so that calls may be batched. */
  batching?: (typeof BATCHING)[number];
  /** The most rows that a batch may have. */
  maxBatchSize?: number;
}

export interface NamedModelsOptions extends CallOptions {
  /** For admins: also lists other users' private models. */
  allUsers?: boolean;
}

export interface ModelVersion {
  readonly version: number;
  readonly publishTime: Date;
  readonly sizeBytes: number;
  readonly inputs: readonly ModelPort[];
  readonly outputs: readonly ModelPort[];
  readonly device: string;
  readonly batching: string;
  readonly maxBatchSize: number;
  /** The devices on which it is ready to run. */
  readonly replicas: readonly string[];
  /** The settings of its config.pbtxt that have no effect. */
  readonly ignoredSettings: readonly string[];
  /** Those that have succeeded since the server started. */
  readonly calls: number;
  readonly failures: number;
  /** How many runs those calls took. A batch is one run. */
  readonly executions: number;
  /** Whether its waiting calls run as one batch. `batchingReason` says why. */
  readonly batched: boolean;
  readonly batchingReason: string;
}

/** A model that the server stores under a name. */
export interface NamedModelInfo {
  readonly name: string;
  readonly owner: string;
  readonly shared: boolean;
  readonly keepLoaded: boolean;
  /** The current one, or 0 if none can be served. */
  readonly version: number;
  readonly versions: readonly ModelVersion[];
  /** Why versions are not served. */
  readonly problems: readonly string[];
}

const SETTINGS = {
  shared: "flag",
  keepLoaded: "flag",
  ...CALL_OPTIONS,
} as const;

function readNamedModel(message: NamedModel__Output, { prefix }: Connection): NamedModelInfo {
  const { name, owner, shared, keepLoaded, currentVersion, problems } = message;
  const versions = message.versions.map((it) => {
    const { version, sizeBytes, device, batching, maxBatchSize, ignoredSettings } = it;
    const { calls, failures, executions } = it.stats!;
    return {
      ...{
        version,
        sizeBytes,
        device,
        batching,
        maxBatchSize,
        ignoredSettings,
      },
      ...{ calls, failures, executions },
      batched: it.batchingVerdict?.batched ?? false,
      batchingReason: it.batchingVerdict?.reason ?? "",
      publishTime: toDate(it.publishTime),
      inputs: it.inputs.map(readPort),
      outputs: it.outputs.map(readPort),
      replicas: it.replicas.map((device) => prefix + device),
    };
  });
  return {
    name,
    owner,
    shared,
    keepLoaded,
    version: currentVersion,
    versions,
    problems,
  };
}

/** A model as a cluster's first node has it, with the replicas and the calls of another. */
function merged(first: NamedModelInfo, other: NamedModelInfo): NamedModelInfo {
  const versions = first.versions.map((it) => {
    const same = other.versions.find(({ version }) => version === it.version);
    if (same === undefined) return it;
    return {
      ...it,
      replicas: [...it.replicas, ...same.replicas],
      calls: it.calls + same.calls,
      failures: it.failures + same.failures,
      executions: it.executions + same.executions,
    };
  });
  return { ...first, versions };
}

function checkName(name: string): void {
  expect(typeof name === "string" && name !== "", "a model's name", "a string", name);
}

/** The version is 0 if the text has none. */
function parseName(text: string): { name: string; version: number } {
  checkName(text);
  const [, name, version] = /^(.+):([1-9][0-9]{0,14})$/.exec(text) ?? [];
  if (name !== undefined) return { name, version: Number(version) };
  expect(!text.includes(":"), "a model's name", "NAME or NAME:VERSION, from 1", text);
  return { name: text, version: 0 };
}

/** @internal */
export function requireFiles(model: Model): void {
  expect(model instanceof Model, "a model", "what `await model(path)` gives", model);
  if (model.source.files.length > 0) return;
  throw invalid("INVALID_REQUEST", `"${model.source.name}" is on the server already, by name`);
}

/** In a cluster, each change is made on every node that answers. */
export class NamedModelCalls extends MachineCalls {
  readonly #nodes: Nodes;

  /** @internal */
  constructor(nodes: Nodes, warn: (warning: string) => void) {
    super(nodes, warn);
    this.#nodes = nodes;
  }

  /** Stores a new version under a name, and resolves once that is loaded and has taken over. */
  async publish(model: Model, name: string, options: PublishOptions = {}): Promise<NamedModelInfo> {
    requireFiles(model);
    checkName(name);
    checkOptions(options, {
      ...SETTINGS,
      ...{
        device: "text",
        version: "count",
        batching: "text",
        maxBatchSize: "count",
      },
    } as const);
    const { signal, timeoutMs, batching = "auto", ...settings } = options;
    expect(BATCHING.includes(batching), "batching", '"auto", "always" or "never"', batching);
    const limits = this.limits({ signal, timeoutMs });
    const source = { modelId: model.id, run: model.run };
    const request = {
      ...settings,
      ...source,
      name,
      batching,
      requestId: randomUUID(),
    };
    const published = await this.#nodes.onEach(limits, async (node) => {
      const send = () => node.call(modelService.PublishModel, request, limits);
      const answer = await withModels(node, model.parts, limits, send)();
      // Another publication may have overtaken it already.
      return {
        ...readNamedModel(answer.model!, node),
        version: answer.version,
      };
    });
    return published[0]!;
  }

  /**
   * One of the caller's named models, or a shared one. Each job runs the version that is then the
   * current one, unless the name has a version, as "classifier:3" does.
   */
  async model(name: string, options: CallOptions = {}): Promise<Model> {
    const wanted = parseName(name);
    const { model, reference } = await this.#ask(wanted, this.limits(options));
    const number = wanted.version || model!.currentVersion;
    const { inputs, outputs } = model!.versions.find(({ version }) => version === number)!;
    const ports = {
      inputs: inputs.map(readPort),
      outputs: outputs.map(readPort),
      defaulted: [],
    };
    return new Model({ id: reference, name, files: [], ...ports }, "auto");
  }

  /** Lists the caller's named models and the shared ones. */
  async namedModels(options: NamedModelsOptions = {}): Promise<NamedModelInfo[]> {
    checkOptions(options, { allUsers: "flag", ...CALL_OPTIONS });
    const { allUsers, ...rest } = options;
    const limits = this.limits(rest);
    const copies = await this.#nodes.list(
      limits,
      (node, pageToken) => node.call(modelService.ListNamedModels, { pageToken, allUsers }, limits),
      ({ models }, node) => models.map((it) => readNamedModel(it, node)),
    );
    const models = new Map<string, NamedModelInfo>();
    for (const copy of copies) {
      const key = `${copy.name} ${copy.owner}`;
      const first = models.get(key);
      models.set(key, first === undefined ? copy : merged(first, copy));
    }
    return [...models.values()];
  }

  /** Changes the settings that are given, of one of the caller's named models. */
  async updateModel(name: string, options: ModelSettings): Promise<NamedModelInfo> {
    checkName(name);
    checkOptions(options, SETTINGS);
    const { shared, keepLoaded, ...rest } = options;
    return this.#update({ name, shared, keepLoaded }, this.limits(rest));
  }

  /** Makes "NAME:VERSION" the current version once it is loaded. "NAME" means the one before. */
  async rollback(name: string, options: CallOptions = {}): Promise<NamedModelInfo> {
    const wanted = parseName(name);
    const limits = this.limits(options);
    if (wanted.version === 0) {
      const { versions, currentVersion } = (await this.#ask(wanted, limits)).model!;
      const earlier = versions.filter(({ version }) => version < currentVersion).at(-1);
      if (earlier === undefined) {
        const message = `the model "${name}" has no version before ${currentVersion}`;
        throw makeError("FAILED_PRECONDITION", "NO_EARLIER_VERSION", message);
      }
      wanted.version = earlier.version;
    }
    return this.#update({ name: wanted.name, currentVersion: wanted.version }, limits);
  }

  /** Removes a named model, or only "NAME:VERSION". Calls that have begun finish first. */
  async removeModel(name: string, options: CallOptions = {}): Promise<void> {
    const request = parseName(name);
    const limits = this.limits(options);
    // A node that was away when the model was published does not have it.
    const missing = await this.#nodes.onEach(limits, (node) =>
      node.call(modelService.RemoveNamedModel, request, limits).then(
        () => undefined,
        (error: unknown) => {
          if (hasReason(error, "MODEL_NAME_NOT_FOUND")) return error;
          throw error;
        },
      ),
    );
    if (missing.every((error) => error !== undefined)) throw missing[0]!;
  }

  #ask(request: { name: string; version: number }, limits: CallLimits) {
    return this.#nodes.onOne(undefined, limits, (node) =>
      node.call(modelService.GetNamedModel, request, limits),
    );
  }

  async #update(request: UpdateNamedModelRequest, limits: CallLimits): Promise<NamedModelInfo> {
    const updated = await this.#nodes.onEach(limits, async (node) => {
      const { model } = await node.call(modelService.UpdateNamedModel, request, limits);
      return readNamedModel(model!, node);
    });
    return updated[0]!;
  }
}
