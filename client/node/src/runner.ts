// Runs jobs on one connection, and looks after the resident tensors that they leave.
import { encodeAttributes } from "./attributes";
import type { CallLimits, CallOptions } from "./call_limits";
import type { Connection } from "./connection";
import type { DType } from "./dtype";
import { type GraphParts, pointAtNode } from "./graph";
import type { DescribedInputs } from "./inputs";
import { Job, planRequest, type Program, readPlan, sentProgram } from "./job";
import type { PlanningOptions, PutOptions, TransferOptions } from "./job_options";
import { sendJob, submitJob } from "./job_transport";
import { withModels } from "./model_calls";
import { type ResidentHome, ResidentTensor } from "./resident";
import type { Plan, Result } from "./results";
import type { NumericTensor } from "./tensor";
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

/** The job that makes a resident tensor, as its output "tensor". `node` is what errors call it. */
export function putJob(node: string, tensor: NumericTensor, options: PutOptions): Job {
  const { device, name, lifetimeMs, ...rest } = options;
  const graph = transferGraph(node, tensor.dtype, device);
  return new Job(graph, new Map([[node, tensor]]), {
    ...rest,
    keep: { tensor: { name, lifetimeMs } },
  });
}

export class Runner implements ResidentHome {
  readonly upkeep: Upkeep;

  constructor(readonly connection: Connection) {
    this.upkeep = new Upkeep(connection);
  }

  async run(job: Job, limits: CallLimits, source?: ProgramSource): Promise<Result> {
    const { graph } = job;
    try {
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
  async submit(job: Job, requestId: string | undefined, limits: CallLimits): Promise<string> {
    const { graph } = job;
    try {
      const message = job.message(sentProgram(graph));
      message.request.outputNames = [...graph.outputs.keys()];
      if (requestId) message.request.requestId = requestId;
      const send = () => submitJob(this.connection, message, limits);
      return await withModels(this.connection, graph, limits, send)();
    } catch (error) {
      throw pointAtNode(error, graph);
    }
  }

  async plan(
    graph: GraphParts,
    inputs: DescribedInputs,
    options: PlanningOptions,
    limits: CallLimits,
    source?: ProgramSource,
  ): Promise<Plan> {
    try {
      const send = withModels(this.connection, graph, limits, (program: Program) =>
        this.connection.call(jobService.Plan, planRequest(program, inputs, options), limits),
      );
      return readPlan(graph, await (source ? source(limits, send) : send(sentProgram(graph))));
    } catch (error) {
      throw pointAtNode(error, graph);
    }
  }

  async download(tensor: ResidentTensor, options: TransferOptions): Promise<NumericTensor> {
    const job = new Job(
      transferGraph("tensor", tensor.dtype),
      new Map([["tensor", tensor]]),
      options,
    );
    const { outputs } = await this.run(job, this.connection.limits(job.options));
    return outputs.tensor as NumericTensor;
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
