// Turns a caller's graph, inputs and options into requests, and the answers into results.
import { randomUUID } from "node:crypto";
import { checkOptions, expect, isList, isRecord, show } from "./arguments";
import { checkDType, type Scalar } from "./dtype";
import { invalid } from "./errors";
import type { Iteration } from "./generated/gpuyard/v1/Iteration";
import type { JobOptions as JobOptionsMessage } from "./generated/gpuyard/v1/JobOptions";
import type { Keep } from "./generated/gpuyard/v1/Keep";
import type { PlanRequest } from "./generated/gpuyard/v1/PlanRequest";
import type { PlanResponse__Output } from "./generated/gpuyard/v1/PlanResponse";
import type { Progress__Output } from "./generated/gpuyard/v1/Progress";
import type { Report__Output } from "./generated/gpuyard/v1/Report";
import type { Tensor as TensorMessage } from "./generated/gpuyard/v1/Tensor";
import type { GraphParts } from "./graph";
import { checkInputName, type DescribedInputs, type JobInputs } from "./inputs";
import {
  type ComputeOptions,
  type IterationOptions,
  type JobOptions,
  KEEP_OPTIONS,
  type KeepOptions,
  type PlanningOptions,
} from "./job_options";
import type { JobAnswer, JobMessage } from "./job_transport";
import { ResidentTensor } from "./resident";
import type { Plan, Progress, Report, Result } from "./results";
import type { NumericTensor, Tensor } from "./tensor";
import { badResponse, Download, inlineTensor, isSmall } from "./tensor_bytes";
import { readTimeSpan } from "./time_text";
import { toDuration } from "./wire";

/** How the server gets a graph and its large constants: sent with the job, or prepared before. */
export interface Program {
  readonly source: Pick<PlanRequest, "graph" | "preparedId">;
  readonly constants: JobInputs;
}

export function sentProgram({ message, constants }: GraphParts): Program {
  return {
    source: { graph: message },
    constants: new Map(constants.map(({ name, value }) => [name, value])),
  };
}

/** The server's name for the output `key`, which the caller wants to `use`. */
function outputNamed(graph: GraphParts, key: string, use: string): string {
  const output = graph.outputs.get(key);
  if (output !== undefined) return output;
  const known = [...graph.outputs.keys()].join(", ");
  throw invalid("INVALID_REQUEST", `cannot ${use} ${show(key)}: the outputs are ${known}`);
}

function encodeIteration(
  graph: GraphParts,
  { repeat, carry, until }: IterationOptions,
): Iteration | undefined {
  if (repeat === undefined) {
    if (carry === undefined && until === undefined) return undefined;
    throw invalid("INVALID_REQUEST", "carry and until need repeat, the most times to run");
  }
  expect(repeat > 0, "repeat", "1 or more", repeat);
  return {
    repeat,
    carry: Object.entries(carry ?? {}).map(([key, input]) => {
      expect(typeof input === "string", `carry[${show(key)}]`, "an input's name", input);
      checkInputName(graph, input);
      return { output: outputNamed(graph, key, "carry"), input };
    }),
    until: until === undefined ? undefined : outputNamed(graph, until, "repeat until"),
  };
}

function readProgress(graph: GraphParts, progress: Progress__Output): Progress {
  const tensors = new Download(progress.scalars).finish();
  const scalars = [...graph.outputs].flatMap(([key, output]) => {
    const value = tensors.get(output);
    return value === undefined ? [] : [[key, value.toArray() as Scalar] as const];
  });
  return { ...progress, scalars: Object.fromEntries(scalars) };
}

function encodeKeep(graph: GraphParts, keep: JobOptions<string>["keep"] = []): Keep[] {
  expect(isList(keep) || isRecord(keep), "keep", "a list of output names", keep);
  const entries: [string, KeepOptions][] = isList(keep)
    ? [...new Set(keep as string[])].map((key) => [key, {}])
    : Object.entries(keep as Record<string, KeepOptions>);
  return entries.map(([key, options]) => {
    const output = outputNamed(graph, key, "keep");
    checkOptions(options, KEEP_OPTIONS);
    const { name, lifetimeMs } = options;
    if ((name === undefined) !== (lifetimeMs === undefined)) {
      throw invalid(
        "INVALID_REQUEST",
        "a resident tensor needs both a name and a lifetimeMs, or neither",
      );
    }
    return {
      output,
      name,
      lifetime:
        lifetimeMs === undefined ? undefined : toDuration(readTimeSpan(lifetimeMs, "lifetimeMs")),
    };
  });
}

function encodeOptions({
  device,
  softPlacement,
  precision,
  unfused,
  priority,
  detail,
}: ComputeOptions): JobOptionsMessage {
  return { defaultDevice: device, softPlacement, precision, unfused, priority, detail };
}

function readReport(report: Report__Output | null): Report {
  if (report === null) throw badResponse("it has no placement log");
  return report;
}

/** Pairs what was asked for with the answers, which come in the same order. */
function byKey<T>(keys: readonly string[], values: readonly T[]): [string, T][] {
  if (keys.length !== values.length) throw badResponse("an output is missing");
  return keys.map((key, index) => [key, values[index]!]);
}

/**
 * One job as it was at the call, with the one request id that all its tries share. The caller may
 * reuse its object of options, so that is copied too.
 */
export class Job {
  readonly options: JobOptions<string>;
  readonly #requestId = randomUUID();
  readonly #keep: Keep[];
  readonly #iteration: Iteration | undefined;

  constructor(
    readonly graph: GraphParts,
    readonly inputs: JobInputs,
    options: JobOptions<string>,
  ) {
    this.options = { ...options };
    this.#keep = encodeKeep(graph, options.keep);
    this.#iteration = encodeIteration(graph, options);
  }

  /** The names of the resident tensors that it will make. */
  get tensorNames(): string[] {
    return this.#keep.flatMap(({ name }) => name || []);
  }

  message(program: Program): JobMessage {
    const residents: TensorMessage[] = [];
    const uploads = new Map<string, NumericTensor>();
    for (const [name, value] of new Map([...program.constants, ...this.inputs])) {
      if (value instanceof ResidentTensor) residents.push({ name, residentId: value.id });
      else uploads.set(name, value);
    }
    const request = {
      ...program.source,
      requestId: this.#requestId,
      inputs: residents,
      options: encodeOptions(this.options),
      keep: this.#keep,
      iteration: this.#iteration,
      trace: this.options.trace,
    };
    const { onProgress } = this.options;
    return {
      request,
      uploads,
      onProgress: onProgress && ((progress) => onProgress(readProgress(this.graph, progress))),
    };
  }

  result({ response, download }: JobAnswer, kept: readonly ResidentTensor[]): Result {
    const residents = new Map(
      byKey(
        this.#keep.map(({ output = "" }) => output),
        kept,
      ),
    );
    const returned = download.finish();
    const outputs = [...this.graph.outputs].map(([key, output]) => {
      const value = residents.get(output) ?? returned.get(output);
      if (value === undefined) throw badResponse(`output "${output}" is missing`);
      return [key, value] as const;
    });
    return readResult(response, outputs);
  }
}

export function readResult(
  response: JobAnswer["response"],
  outputs: Iterable<readonly [string, Tensor | ResidentTensor]>,
): Result {
  const { jobId, task, waitSeconds, runSeconds, iterations } = response;
  return {
    jobId,
    task,
    outputs: Object.fromEntries(outputs) as Result["outputs"],
    ...readReport(response.report),
    waitSeconds,
    runSeconds,
    iterations,
    trace: response.trace || undefined,
  };
}

export function planRequest(
  program: Program,
  inputs: DescribedInputs,
  options: PlanningOptions,
): PlanRequest {
  const values: DescribedInputs = new Map([...program.constants, ...inputs]);
  const described = [...values].map(([name, value]) => {
    if (value instanceof ResidentTensor) return { name, residentId: value.id };
    if ("data" in value && isSmall(value)) return inlineTensor(name, value);
    return { name, dtype: value.dtype, shape: [...value.shape] };
  });
  return {
    ...program.source,
    inputs: described,
    options: encodeOptions(options),
    dot: options.dot,
  };
}

export function readPlan(graph: GraphParts, response: PlanResponse__Output): Plan {
  const types = response.outputs.map(({ dtype, shape }) => ({
    dtype: dtype === "string" ? ("string" as const) : checkDType(dtype),
    shape,
  }));
  const report = readReport(response.report);
  return {
    outputs: Object.fromEntries(byKey([...graph.outputs.keys()], types)),
    ...report,
    devices: report.devices.map((entry) => ({ ...entry, measuredSeconds: null })),
    dot: response.dot || undefined,
  };
}
