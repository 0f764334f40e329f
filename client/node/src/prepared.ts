import { checkOptions } from "./arguments";
import type { CallLimits } from "./call_limits";
import { hasReason, makeError } from "./errors";
import { type GraphParts, pointAtNode } from "./graph";
import { readInputs } from "./inputs";
import { Job } from "./job";
import {
  type ComputeOptions,
  type Inputs,
  JOB_OPTIONS,
  type JobOptions,
  type PlanInputs,
  PLANNING_OPTIONS,
  type PlanningOptions,
  type TransferOptions,
} from "./job_options";
import type { ResidentTensor } from "./resident";
import type { Plan, Result } from "./results";
import { type ProgramSource, putJob, type Runner } from "./runner";
import type { Runners } from "./runners";
import { jobService } from "./wire";

/** The ComputeOptions become the defaults of every call. */
export interface PrepareOptions extends ComputeOptions, TransferOptions {}

/**
 * A graph that the server holds, to be called with new inputs. It is sent again, with its large
 * constants, if the server restarts or forgets it.
 */
export interface PreparedGraph<Name extends string = string> {
  <Kept extends Name = never>(
    inputs?: Inputs,
    options?: JobOptions<Kept>,
  ): Promise<Result<Name, Kept>>;
  plan(inputs?: PlanInputs, options?: PlanningOptions): Promise<Plan<Name>>;
  /** Frees its large constants on the server. It cannot be called afterwards. */
  free(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
}

// A restart loses the graph and then the constants, and may come again meanwhile.
const MAX_RECOVERIES = 5;
const FREE_TIMEOUT_MS = 5000;

interface Installed {
  readonly source: { preparedId: string };
  readonly constants: ReadonlyMap<string, ResidentTensor>;
}

const constantIds = (constants: Installed["constants"]) =>
  [...constants.values()].map(({ id }) => id);

/** Keeps a graph and its constants on one server. */
class Installation {
  #installed: Installed | undefined;
  #repair: Promise<void> | undefined;
  #freed = false;

  constructor(
    private readonly runner: Runner,
    private readonly graph: GraphParts,
    private readonly defaultDevice: string | undefined,
  ) {}

  async install(limits: CallLimits, onProgress?: TransferOptions["onProgress"]): Promise<void> {
    const source = await this.#prepare(limits);
    this.#installed = { source, constants: await this.#putConstants(limits, onProgress) };
  }

  readonly use: ProgramSource = async (limits, send) => {
    for (let recoveries = 0; ; recoveries++) {
      if (this.#freed)
        throw makeError("FAILED_PRECONDITION", "GRAPH_FREED", "this prepared graph was freed");
      const installed = this.#installed;
      if (installed === undefined) {
        await this.#share(limits, (own) => this.install(own));
        continue;
      }
      try {
        return await send(installed);
      } catch (error) {
        const lostConstant =
          hasReason(error, "TENSOR_NOT_FOUND", "TENSOR_LOST") &&
          constantIds(installed.constants).includes(error.fields.tensor ?? "");
        if (
          !(lostConstant || hasReason(error, "GRAPH_NOT_PREPARED")) ||
          recoveries === MAX_RECOVERIES
        )
          throw error;
        if (installed === this.#installed && !this.#freed)
          await this.#share(limits, (own) => this.#reinstall(installed, lostConstant, own));
      }
    }
  };

  async free(): Promise<void> {
    this.#freed = true;
    const { connection, upkeep } = this.runner;
    const discard = async () => {
      await this.#repair?.catch(() => {});
      if (this.#installed) await upkeep.discard(constantIds(this.#installed.constants));
    };
    // A repair has no deadline. What it installs too late is freed in the background.
    const limits = connection.limits({ timeoutMs: connection.cleanupMs(FREE_TIMEOUT_MS) });
    await limits.join(discard()).catch(() => {});
  }

  /** Calls that fail together share one repair, which outlasts any one of them. */
  #share(limits: CallLimits, repair: (own: CallLimits) => Promise<void>): Promise<void> {
    const own = this.runner.connection.limits();
    own.retries = limits.retries;
    limits.waitingFor = `${this.runner.connection.title} to take the graph`;
    return limits.join((this.#repair ??= repair(own).finally(() => (this.#repair = undefined))));
  }

  async #reinstall(
    { constants }: Installed,
    constantsToo: boolean,
    limits: CallLimits,
  ): Promise<void> {
    if (!constantsToo) {
      this.#installed = { source: await this.#prepare(limits), constants };
      return;
    }
    // The survivors go first, in case there is no room for two copies.
    await this.runner.upkeep.discard(constantIds(constants));
    await this.install(limits);
  }

  async #prepare(limits: CallLimits): Promise<Installed["source"]> {
    const request = { graph: this.graph.message };
    const { preparedId } = await this.runner.connection.call(jobService.Prepare, request, limits);
    return { preparedId };
  }

  async #putConstants(
    limits: CallLimits,
    onProgress: TransferOptions["onProgress"],
  ): Promise<Installed["constants"]> {
    const constants = new Map<string, ResidentTensor>();
    for (const { name, value, device = this.defaultDevice } of this.graph.constants) {
      try {
        // Soft, so that a pin which cannot be met is reported by the job, for the user's own node.
        const placed = { onProgress, device, softPlacement: true };
        const { outputs } = await this.runner.run(putJob(name, value, placed), limits);
        constants.set(name, outputs.tensor as unknown as ResidentTensor);
      } catch (error) {
        await this.runner.upkeep.discard(constantIds(constants));
        throw error;
      }
    }
    return constants;
  }
}

/** @internal */
export async function prepare(
  runners: Runners,
  graph: GraphParts,
  { ...options }: PrepareOptions,
): Promise<PreparedGraph> {
  // Each node of a cluster gets the graph with its first call there.
  const installations = new Map(
    runners.all.map((runner) => [runner, new Installation(runner, graph, options.device)]),
  );
  const on = (runner: Runner) => installations.get(runner)!;
  try {
    await runners.onOne({ graph, inputs: new Map(), options }, (runner, limits) =>
      on(runner).install(limits, options.onProgress),
    );
  } catch (error) {
    throw pointAtNode(error, graph);
  }
  const { device, softPlacement, precision, unfused, priority, detail } = options;
  const withDefaults = <Options extends ComputeOptions>(given: Options): Options => ({
    ...given,
    device: given.device ?? device,
    softPlacement: given.softPlacement ?? softPlacement,
    precision: given.precision ?? precision,
    unfused: given.unfused ?? unfused,
    priority: given.priority ?? priority,
    detail: given.detail ?? detail,
  });

  const sources = (runner: Runner) => on(runner).use;
  const call = async (inputs?: Inputs, given: JobOptions<string> = {}) => {
    checkOptions(given, JOB_OPTIONS);
    return runners.run(new Job(graph, readInputs(graph, inputs), withDefaults(given)), sources);
  };
  const plan = async (inputs?: PlanInputs, given: PlanningOptions = {}) => {
    checkOptions(given, PLANNING_OPTIONS);
    return runners.plan(graph, inputs, withDefaults(given), sources);
  };
  const free = async () => {
    await Promise.all(runners.all.map((runner) => on(runner).free()));
  };
  return Object.assign(call, {
    plan,
    free,
    [Symbol.asyncDispose]: free,
  }) as unknown as PreparedGraph;
}
