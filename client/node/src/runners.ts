// Gives each job to the Runner of one node.
import type { CallLimits, CallOptions } from "./call_limits";
import type { Connection } from "./connection";
import { type GraphParts, pointAtNode } from "./graph";
import { readInputs } from "./job";
import type { Inputs, PlacementOptions, PlanInputs } from "./job_options";
import type { Nodes, Task } from "./nodes";
import { ResidentTensor } from "./resident";
import { Runner } from "./runner";

type Options = PlacementOptions & CallOptions;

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

  /** Reads them before a node is chosen, since a TensorFlow.js tensor may be gone by then. */
  read(graph: GraphParts, inputs: Inputs): Promise<Inputs> {
    return readInputs(graph, inputs).then(
      (read) => Object.fromEntries(read),
      (error: unknown) => {
        throw pointAtNode(error, graph);
      },
    );
  }

  /** The node that a job's hints or resident inputs name. */
  taskOf(graph: GraphParts | undefined, inputs: PlanInputs, { device }: Options): Promise<Task> {
    const hints = graph?.message.nodes?.map((node) => node.device) ?? [];
    const ids = Object.values(inputs).flatMap((it) =>
      it instanceof ResidentTensor ? [it.id] : [],
    );
    return this.nodes.taskOf([device, ...hints], ids);
  }

  /** `action` runs again on another node if the first goes away. */
  async onOne<T>(
    graph: GraphParts | undefined,
    inputs: PlanInputs,
    options: Options,
    action: (runner: Runner, limits: CallLimits) => Promise<T>,
  ): Promise<T> {
    const limits = this.nodes.first.limits(options);
    const task = this.nodes.isCluster ? await this.taskOf(graph, inputs, options) : undefined;
    return this.nodes.onOne(task, limits, (node) => action(this.of(node), limits));
  }

  /** `onOne`, for a job that runs. It tells of the result's warnings. */
  async run<T extends { warnings: readonly string[] }>(
    graph: GraphParts,
    given: Inputs,
    options: Options,
    action: (runner: Runner, inputs: Inputs, limits: CallLimits) => Promise<T>,
  ): Promise<T> {
    const inputs = this.nodes.isCluster ? await this.read(graph, given) : given;
    const result = await this.onOne(graph, inputs, options, (runner, limits) =>
      action(runner, inputs, limits),
    );
    this.warn(result.warnings);
    return result;
  }
}
