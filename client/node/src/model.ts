// ONNX models as nodes. A job uploads its models if the server lacks them.
import { fileURLToPath } from "node:url";
import { isArrayBuffer, isUint8Array } from "node:util/types";
import { checkOptions, expect, isList } from "./arguments";
import { Apart, defineOp, type NodeOptions, nodeOptions, type Operand } from "./define_op";
import { isDType, isOutputDType } from "./dtype";
import { invalid } from "./errors";
import { compile, Graph, type GraphParts } from "./graph";
import type { Node, OutputType } from "./node";
import { modelOfBytes, type ModelPort, type ModelSource, readModel } from "./onnx_file";
import { input } from "./ops/special";
import { device } from "./scopes";

const RUNS = ["auto", "whole", "split"] as const;

export interface ModelOptions {
  /** "whole" runs it in ONNX Runtime on one device, and "split" op by op on any number. */
  run?: (typeof RUNS)[number];
}

/** The declared shape may be stale. The server refuses a job that uses a type that it lacks. */
function typeOf({ dtype }: ModelPort): OutputType {
  return { dtype: isOutputDType(dtype) ? dtype : "float32", shape: null };
}

/** The inputs that must be fed, and then those with a default that are. */
const portsOf = (source: ModelSource, fed: readonly number[]) => [
  ...source.inputs,
  ...fed.map((place) => source.defaulted[place]!),
];

const callModel = defineOp(
  "Model",
  (
    source: ModelSource,
    run: string,
    fed: readonly number[],
    operands: readonly Operand[],
    options?: NodeOptions,
  ) => {
    const ports = portsOf(source, fed);
    if (!isList(operands) || operands.length !== ports.length) {
      const names = ports.map(({ name }) => name).join(", ");
      throw invalid("INVALID_GRAPH", `it takes a list of its inputs: [${names}]`);
    }
    const [first, ...later] = source.outputs.map(typeOf);
    return {
      operands: ports.map(({ name, dtype }, index) => {
        if (isDType(dtype)) return new Apart(`input "${name}"`, operands[index]!, [dtype], dtype);
        throw invalid("DTYPE_MISMATCH", `gpuyard has no dtype for input "${name}": ${dtype}`);
      }),
      options: nodeOptions(options),
      attributes: {
        model: source.id,
        run,
        fed: fed.length > 0 ? fed : undefined,
      },
      model: source,
      outputs: () => [first!, ...later],
    };
  },
);

/** The model by itself, under its own names. */
function graphOf(source: ModelSource, run: string, fed: readonly number[] = []) {
  const inputs = portsOf(source, fed).map(({ name, dtype, shape }) =>
    input(name, isDType(dtype) ? dtype : "float32", shape),
  );
  const name = inputs.some((node) => node.name === "model") ? undefined : "model";
  const call = callModel(source, run, fed, inputs, { name });
  const outputs = source.outputs.map(({ name }, index) => [name, call.output(index)] as const);
  return { ...compile(Object.fromEntries(outputs)), sites: new Map() };
}

/** An ONNX model, from `model`. It runs as a graph does, or inside one with `call`. */
export class Model extends Graph {
  /** A digest of its files. */
  readonly id: string;
  readonly inputPorts: readonly ModelPort[];
  readonly outputPorts: readonly ModelPort[];
  /** @internal */
  readonly source: ModelSource;
  /** @internal */
  readonly run: string;

  /** @internal */
  constructor(source: ModelSource, run: string) {
    super(device(null, () => graphOf(source, run)));
    this.id = source.id;
    this.inputPorts = source.inputs;
    this.outputPorts = source.outputs;
    this.source = source;
    this.run = run;
  }

  /** Gives its first output, whose `output(i)` gives the others. */
  call(inputs: readonly Operand[], options?: NodeOptions): Node {
    return callModel(this.source, this.run, [], inputs, options);
  }

  /** @internal */
  override partsFor(inputs: object): GraphParts {
    const fed = this.source.defaulted.flatMap(({ name }, place) =>
      Object.hasOwn(inputs, name) ? [place] : [],
    );
    return fed.length > 0 ? device(null, () => graphOf(this.source, this.run, fed)) : this.parts;
  }
}

/**
 * Reads an ONNX model from its bytes, or from a file. A file's external data must be in its folder;
 * leave the files as they are.
 */
export async function model(
  from: string | URL | Uint8Array | ArrayBuffer,
  options: ModelOptions = {},
): Promise<Model> {
  const isPath = typeof from === "string" || from instanceof URL;
  expect(
    isPath || isUint8Array(from) || isArrayBuffer(from),
    "a model",
    "a path or a Buffer",
    from,
  );
  checkOptions(options, { run: "text" });
  const { run = "auto" } = options;
  expect(RUNS.includes(run), "run", '"auto", "whole" or "split"', run);
  // It copies the bytes, so that the caller may reuse them.
  if (!isPath)
    return new Model(
      await modelOfBytes(Buffer.from(isArrayBuffer(from) ? new Uint8Array(from) : from)),
      run,
    );
  return new Model(await readModel(from instanceof URL ? fileURLToPath(from) : from), run);
}
