import { checkOptions } from "./arguments";
import type { CallOptions } from "./call_limits";
import { hasReason, makeError } from "./errors";
import { type GraphParts, pointAtNode } from "./graph";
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
import type { ProgramSource, Runner } from "./runner";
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

interface Installed {
  readonly source: { preparedId: string };
  readonly constants: ReadonlyMap<string, ResidentTensor>;
}

const constantIds = (constants: Installed["constants"]) =>
  [...constants.values()].map(({ id }) => id);

/** Keeps a graph and its constants on the server. */
class Installation {
  #installed!: Installed;
  #repair: Promise<void> | undefined;
  #freed = false;

  constructor(
    private readonly runner: Runner,
    private readonly graph: GraphParts,
    private readonly defaultDevice: string | undefined,
  ) {}

  async install({ signal, timeoutMs, onProgress }: TransferOptions): Promise<void> {
    const deadline = Date.now() + (timeoutMs ?? Infinity);
    const remaining = () => ({ signal, onProgress, timeoutMs: Math.max(deadline - Date.now(), 0) });
    const source = await this.#prepare({ signal, timeoutMs });
    this.#installed = { source, constants: await this.#putConstants(remaining) };
  }

  readonly use: ProgramSource = async (limits, send) => {
    for (let recoveries = 0; ; recoveries++) {
      if (this.#freed)
        throw makeError("FAILED_PRECONDITION", "GRAPH_FREED", "this prepared graph was freed");
      const installed = this.#installed;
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
        // Calls that fail together share one repair.
        if (installed === this.#installed && !this.#freed) {
          this.#repair ??= this.#reinstall(lostConstant).finally(() => (this.#repair = undefined));
          await limits.join(this.#repair);
        }
      }
    }
  };

  async free(): Promise<void> {
    this.#freed = true;
    await this.#repair?.catch(() => {});
    await this.runner.upkeep.discard(constantIds(this.#installed.constants));
  }

  async #reinstall(constantsToo: boolean): Promise<void> {
    const old = this.#installed.constants;
    // The survivors go first, in case there is no room for two copies.
    if (constantsToo) await this.runner.upkeep.discard(constantIds(old));
    const source = await this.#prepare({});
    this.#installed = {
      source,
      constants: constantsToo ? await this.#putConstants(() => ({})) : old,
    };
  }

  async #prepare(options: CallOptions): Promise<Installed["source"]> {
    const { connection } = this.runner;
    const request = { graph: this.graph.message };
    const { preparedId } = await connection.call(
      jobService.Prepare,
      request,
      connection.limits(options),
    );
    return { preparedId };
  }

  async #putConstants(options: () => TransferOptions): Promise<Installed["constants"]> {
    const constants = new Map<string, ResidentTensor>();
    for (const { name, value, device = this.defaultDevice } of this.graph.constants) {
      try {
        // Soft, so that a pin which cannot be met is reported by the job, for the user's own node.
        const placed = { ...options(), device, softPlacement: true };
        constants.set(name, (await this.runner.put(name, value, placed)).resident);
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
  runner: Runner,
  graph: GraphParts,
  options: PrepareOptions,
): Promise<PreparedGraph> {
  const installation = new Installation(runner, graph, options.device);
  try {
    await installation.install(options);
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

  const call = async (inputs: Inputs = {}, given: JobOptions<string> = {}) => {
    checkOptions(given, JOB_OPTIONS);
    const result = await runner.run(graph, inputs, withDefaults(given), installation.use);
    runner.warn(result.warnings);
    return result;
  };
  const plan = async (inputs: PlanInputs = {}, given: PlanningOptions = {}) => {
    checkOptions(given, PLANNING_OPTIONS);
    return runner.plan(graph, inputs, withDefaults(given), installation.use);
  };
  const free = () => installation.free();
  return Object.assign(call, {
    plan,
    free,
    [Symbol.asyncDispose]: free,
  }) as unknown as PreparedGraph;
}
