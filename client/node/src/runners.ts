// Gives each job to the Runner of one node.
import { show } from "./arguments";
import type { CallLimits, CallOptions } from "./call_limits";
import type { Connection } from "./connection";
import { hasReason, reword } from "./errors";
import type { GraphParts } from "./graph";
import { type DescribedInputs, readPlanInputs } from "./inputs";
import type { Job } from "./job";
import type { PlacementOptions, PlanInputs, PlanningOptions } from "./job_options";
import type { Nodes, Task } from "./nodes";
import { ResidentTensor } from "./resident";
import type { Plan, Result } from "./results";
import { type ProgramSource, Runner } from "./runner";
import { withUniqueNames } from "./tensor_names";
import { detachedService } from "./wire";

/** What decides which node gets a call. */
interface Demand {
  readonly graph: GraphParts;
  readonly inputs: DescribedInputs;
  readonly options: PlacementOptions & CallOptions;
}

/** For a prepared graph, how each node gets it. */
type Sources = (runner: Runner) => ProgramSource;

export class Runners {
  readonly all: readonly Runner[];

  constructor(
    private readonly nodes: Nodes,
    readonly warn: (warnings: readonly string[]) => void,
  ) {
    this.all = nodes.connections.map((connection) => new Runner(connection));
  }

  of({ task = 0 }: Connection): Runner {
    return this.all[task]!;
  }

  /** `action` runs again on another node if the first goes away. */
  async onOne<T>(
    demand: Demand,
    action: (runner: Runner, limits: CallLimits) => Promise<T>,
    limits = this.nodes.first.limits(demand.options),
  ): Promise<T> {
    const task = this.nodes.isCluster ? await this.#taskOf(demand, limits) : undefined;
    return this.nodes.onOne(task, limits, (node) => action(this.of(node), limits));
  }

  /** Runs a job, and tells of its warnings. */
  async run(job: Job, sources?: Sources): Promise<Result> {
    const limits = this.nodes.first.limits(job.options);
    const run = () =>
      this.onOne(job, (runner) => runner.run(job, limits, sources?.(runner)), limits);
    const names = this.nodes.isCluster ? job.tensorNames : [];
    const result = await (names.length > 0
      ? withUniqueNames(this.nodes, names, limits, run)
      : run());
    this.warn(result.warnings);
    return result;
  }

  plan(
    graph: GraphParts,
    given: PlanInputs | undefined,
    { ...options }: PlanningOptions,
    sources?: Sources,
  ): Promise<Plan> {
    const inputs = readPlanInputs(graph, given);
    return this.onOne({ graph, inputs, options }, (runner, limits) =>
      runner.plan(graph, inputs, options, limits, sources?.(runner)),
    );
  }

  /** Stores a detached job. It never moves to another node, since the first may have stored it. */
  async submit(job: Job, requestId: string | undefined): Promise<[id: string, node: Connection]> {
    const limits = this.nodes.first.limits(job.options);
    let task = await this.#taskOf(job, limits);
    if (requestId && this.nodes.isCluster)
      task =
        (await this.#holderOf(requestId, limits)) ?? task ?? this.nodes.taskOfRequest(requestId);
    const node = await this.nodes.choose(task, limits);
    return [await this.of(node).submit(job, requestId, limits), node];
  }

  /** The node that a job's hints or resident inputs name. */
  #taskOf({ graph, inputs, options }: Demand, limits: CallLimits): Promise<Task> {
    const hints = graph.message.nodes?.map((node) => node.device) ?? [];
    const ids = [...inputs.values()].flatMap((it) => (it instanceof ResidentTensor ? [it.id] : []));
    return this.nodes.taskOf(limits, [options.device, ...hints], ids);
  }

  /** The node that has a job with this request id. The list of nodes may have changed since. */
  async #holderOf(requestId: string, limits: CallLimits): Promise<Task> {
    const { answers, silences } = await this.nodes.askAll(limits, async (node) => {
      try {
        await node.call(detachedService.GetJob, { requestId }, limits);
        return node.task;
      } catch (error) {
        if (!hasReason(error, "JOB_NOT_FOUND")) throw error;
        return undefined;
      }
    });
    const holder = answers.find((task) => task !== undefined);
    if (holder !== undefined || silences.length === 0) return holder;
    throw reword(
      silences[0],
      (message) =>
        `a node that does not answer may hold the job of request id ${show(requestId)}; wait for that node, or take it off the list: ${message}`,
    );
  }
}
