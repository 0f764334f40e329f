// Runs jobs on one connection, and looks after the resident tensors that they leave.
import { encodeAttributes } from "./attributes";
import type { CallLimits, CallOptions } from "./call_limits";
import type { Connection } from "./connection";
import type { DType } from "./dtype";
import { type GraphParts, pointAtNode } from "./graph";
import {
  Job,
  planRequest,
  type Program,
  readInputs,
  readPlan,
  readPlanInputs,
  sentProgram,
} from "./job";
import type {
  Inputs,
  JobOptions,
  PlanInputs,
  PlanningOptions,
  PutOptions,
  SubmitOptions,
  TransferOptions,
} from "./job_options";
import { sendJob, submitJob } from "./job_transport";
import { withModels } from "./model_calls";
import { type ResidentHome, ResidentTensor } from "./resident";
import type { Plan, Result } from "./results";
import type { Tensor } from "./tensor";
import { Upkeep } from "./upkeep";
import { jobService, tensorService } from "./wire";

/** Gives `use` the program for a graph, more than once if the server has lost it. */
export type ProgramSource = <T>(
  limits: CallLimits,
  use: (program: Program) => Promise<T>,
) => Promise<T>;

/** Uploads and downloads are jobs of this one node. */
function transferGraph(name: string, dtype: DType, device?: string): GraphParts {
  const node = { name, op: "Input", device, attributes: encodeAttributes({ dtype }) };
  return {
    message: { nodes: [node], outputs: [name] },
    outputs: new Map([["tensor", name]]),
    inputDTypes: new Map(),
    constants: [],
    sites: new Map(),
  };
}

export class Runner implements ResidentHome {
  readonly upkeep: Upkeep;

  constructor(readonly connection: Connection) {
    this.upkeep = new Upkeep(connection);
  }

  async run(
    graph: GraphParts,
    inputs: Inputs,
    options: JobOptions<string>,
    limits: CallLimits,
    source?: ProgramSource,
  ): Promise<Result> {
    try {
      const job = new Job(graph, await limits.join(readInputs(graph, inputs)), options);
      const send = withModels(this.connection, graph, limits, (program: Program) =>
        sendJob(this.connection, job.message(program), limits),
      );
      const answer = await (source ? source(limits, send) : send(sentProgram(graph)));
      const kept = answer.response.kept.map((message) => new ResidentTensor(message, this));
      for (const tensor of kept) if (tensor.name === undefined) this.upkeep.adopt(tensor);
      return job.result(answer, kept);
    } catch (error) {
      throw pointAtNode(error, graph);
    }
  }

  /** Stores a detached job, and gives its id. */
  async submit(
    graph: GraphParts,
    inputs: Inputs,
    options: SubmitOptions,
    limits: CallLimits,
  ): Promise<string> {
    try {
      const job = new Job(graph, await limits.join(readInputs(graph, inputs)), options);
      const message = job.message(sentProgram(graph));
      message.request.outputNames = [...graph.outputs.keys()];
      if (options.requestId) message.request.requestId = options.requestId;
      const send = () => submitJob(this.connection, message, limits);
      return await withModels(this.connection, graph, limits, send)();
    } catch (error) {
      throw pointAtNode(error, graph);
    }
  }

  async plan(
    graph: GraphParts,
    inputs: PlanInputs,
    options: PlanningOptions,
    limits: CallLimits,
    source?: ProgramSource,
  ): Promise<Plan> {
    try {
      const described = await readPlanInputs(graph, inputs);
      const send = withModels(this.connection, graph, limits, (program: Program) =>
        this.connection.call(jobService.Plan, planRequest(program, described, options), limits),
      );
      return readPlan(graph, await (source ? source(limits, send) : send(sentProgram(graph))));
    } catch (error) {
      throw pointAtNode(error, graph);
    }
  }

  /** `node` is what errors call the tensor. */
  async put(
    node: string,
    tensor: Tensor,
    options: PutOptions,
    limits: CallLimits,
  ): Promise<{ resident: ResidentTensor; warnings: string[] }> {
    const { device, name, lifetimeMs, ...rest } = options;
    const keep = { tensor: { name, lifetimeMs } };
    const { outputs, warnings } = await this.run(
      transferGraph(node, tensor.dtype, device),
      { [node]: tensor },
      { ...rest, keep },
      limits,
    );
    return { resident: outputs.tensor as unknown as ResidentTensor, warnings };
  }

  async download(tensor: ResidentTensor, options: TransferOptions): Promise<Tensor> {
    const graph = transferGraph("tensor", tensor.dtype);
    const limits = this.connection.limits(options);
    return (await this.run(graph, { tensor }, options, limits)).outputs.tensor!;
  }

  async free({ id }: ResidentTensor, options: CallOptions): Promise<void> {
    const limits = this.connection.limits(options);
    await this.connection.call(tensorService.FreeTensors, { ids: [id] }, limits);
    this.upkeep.forget(id);
  }

  async close(): Promise<void> {
    await this.upkeep.discardAll();
    this.connection.close();
  }
}
