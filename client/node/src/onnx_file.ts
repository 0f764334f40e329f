// Reads an ONNX model's ports, and finds and hashes its files.
import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { readFile, realpath, stat } from "node:fs/promises";
import { basename, dirname, join, sep } from "node:path";
import { GpuyardError, invalid, makeError, reword } from "./errors";
import type { Attribute__Output } from "./generated/gpuyard/onnx/v1/Attribute";
import type { Graph__Output } from "./generated/gpuyard/onnx/v1/Graph";
import type { Model__Output } from "./generated/gpuyard/onnx/v1/Model";
import type { Port__Output } from "./generated/gpuyard/onnx/v1/Port";
import type { Tensor__Output } from "./generated/gpuyard/onnx/v1/Tensor";
import type { NodeShape } from "./shape";
import { printable } from "./text";
import { onnxModel } from "./wire";

/** An input or an output of a model. */
export interface ModelPort {
  readonly name: string;
  /** A dtype, "string", or words such as "non-tensor" for a type that gpuyard lacks. */
  readonly dtype: string;
  readonly shape: NodeShape;
}

export interface ModelFile {
  /** Empty for the model's own. */
  readonly name: string;
  /** Its path, or the bytes of a model that came from no file. */
  readonly content: string | Uint8Array;
  readonly sizeBytes: number;
  readonly sha256: string;
}

export interface ModelSource {
  readonly id: string;
  readonly name: string;
  readonly files: readonly ModelFile[];
  readonly inputs: readonly ModelPort[];
  /** The inputs that are also initializers, and so need not be fed. */
  readonly defaulted: readonly ModelPort[];
  readonly outputs: readonly ModelPort[];
}

const TENSORFLOW_JS_KEY = /"(modelTopology|weightsManifest|(graph|layers)-model)"/;
const EXTERNAL = 1;
const DTYPE_NAMES: Readonly<Record<number, string>> = {
  1: "float32",
  2: "uint8",
  3: "int8",
  4: "uint16",
  5: "int16",
  6: "int32",
  7: "int64",
  8: "string",
  9: "bool",
  10: "float16",
  11: "float64",
  12: "uint32",
  13: "uint64",
  16: "bfloat16",
};

const sha256 = (bytes: string | Buffer) => createHash("sha256").update(bytes).digest("hex");

function readPort({ name, type }: Port__Output): ModelPort {
  if (!type?.tensor) return { name, dtype: "non-tensor", shape: null };
  const { dtype, shape } = type.tensor;
  const sizes = shape?.sizes.map(({ value = -1 }) => (value < 0 ? null : value));
  return {
    name,
    dtype: DTYPE_NAMES[dtype] ?? `ONNX type ${dtype}`,
    shape: sizes ?? null,
  };
}

/** How many labels the ZipMap has that makes a value, or null if that cannot be seen. */
function classCount(graph: Graph__Output, value: string): number | null {
  // Nodes are in order, so one pass backwards follows a chain of Identity nodes.
  for (const { op, inputs, outputs, attributes } of graph.nodes.toReversed()) {
    if (!outputs.includes(value)) continue;
    if (op === "ZipMap")
      return attributes.reduce(
        (sum, { integers, texts }) => sum + integers.length + texts.length,
        0,
      );
    if (op !== "Identity") break;
    value = inputs[0] ?? "";
  }
  return null;
}

/** The server returns a ZipMap's list of maps as a matrix, with a column for each class. */
function readOutputPort(graph: Graph__Output, port: Port__Output): ModelPort {
  const map = port.type?.sequence?.element?.map;
  const isZipMap =
    ["int64", "string"].includes(DTYPE_NAMES[map?.key ?? 0] ?? "") &&
    DTYPE_NAMES[map?.value?.tensor?.dtype ?? 0] === "float32";
  if (!isZipMap) return readPort(port);
  return {
    name: port.name,
    dtype: "float32",
    shape: [null, classCount(graph, port.name)],
  };
}

function* tensorsOfAttribute(attribute: Attribute__Output): Generator<Tensor__Output | null> {
  yield attribute.tensor;
  yield* attribute.tensors;
  for (const sparse of [attribute.sparseTensor, ...attribute.sparseTensors]) {
    if (sparse) yield* [sparse.values, sparse.indices];
  }
  for (const graph of [attribute.graph, ...attribute.graphs]) if (graph) yield* tensorsOf(graph);
}

function* tensorsOf(graph: Graph__Output): Generator<Tensor__Output | null> {
  yield* graph.initializers;
  for (const sparse of graph.sparseInitializers) yield* [sparse.values, sparse.indices];
  for (const node of graph.nodes)
    for (const attribute of node.attributes) yield* tensorsOfAttribute(attribute);
}

/** Sorted by their bytes, as the model's id needs. */
function externalLocations(model: Model__Output): string[] {
  const inFunctions = model.functions
    .flatMap(({ nodes, defaults }) => [...defaults, ...nodes.flatMap((node) => node.attributes)])
    .flatMap((attribute) => [...tensorsOfAttribute(attribute)]);
  const locations = [...tensorsOf(model.graph!), ...inFunctions]
    .filter((tensor) => tensor?.storage === EXTERNAL)
    .map((tensor) => tensor!.external.filter(({ key }) => key === "location").at(-1)?.value ?? "");
  return [...new Set(locations)].sort((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
}

function tensorFlowJsModel(): GpuyardError {
  return invalid(
    "INVALID_MODEL",
    "it is a TensorFlow.js model, and gpuyard runs ONNX; convert it with `pip install tf2onnx` and `python -m tf2onnx.convert --tfjs model.json --output model.onnx`. That takes a graph model, so first convert a layers model with `tensorflowjs_converter --input_format tfjs_layers_model --output_format tfjs_graph_model`",
  );
}

function parse(bytes: Buffer): Model__Output {
  try {
    const model = onnxModel.deserialize(bytes);
    if (model.graph?.outputs.length) return model;
  } catch {
    // It is reported below, since the decoder's own words would not help.
  }
  if (TENSORFLOW_JS_KEY.test(bytes.toString("latin1", 0, 4096))) throw tensorFlowJsModel();
  throw invalid("INVALID_MODEL", "it is damaged, or is not an ONNX model; export it again");
}

async function sizeOfFile(path: string): Promise<number> {
  const facts = await stat(path);
  if (!facts.isFile()) throw invalid("BAD_FILE", "it is not a regular file");
  return facts.size;
}

/** Names the file in whatever goes wrong with it. */
async function reading<T>(label: string, file: string, read: () => Promise<T>): Promise<T> {
  try {
    return await read();
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    const ours =
      error instanceof GpuyardError
        ? error
        : makeError(code === "ENOENT" ? "NOT_FOUND" : "INVALID_ARGUMENT", "BAD_FILE", message);
    throw reword(ours, (text) => `${label}: ${text}`, {
      fields: { file, ...ours.fields },
    });
  }
}

/** A link may lead only into the model's folder, or into that of the file that the model links to. */
async function dataFile(modelPath: string, name: string): Promise<ModelFile> {
  const outside = invalid("INVALID_MODEL", "it is not inside the model's folder; copy it there");
  const parts = name.split(/[/\\]/);
  if (parts[0] === "" || parts.includes("..") || /^\*|[\0\n]/.test(name)) throw outside;
  const path = await realpath(join(dirname(modelPath), name));
  const folders = [await realpath(dirname(modelPath)), dirname(await realpath(modelPath))];
  if (!folders.some((folder) => path.startsWith(join(folder, sep)))) throw outside;
  const sizeBytes = await sizeOfFile(path);
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(path)) hash.update(chunk as Buffer);
  return { name, content: path, sizeBytes, sha256: hash.digest("hex") };
}

function describe(model: Model__Output, name: string, files: ModelFile[]): ModelSource {
  const { inputs, outputs, initializers } = model.graph!;
  const defaults = new Set(initializers.map(({ name }) => name));
  return {
    id: sha256(files.map((file) => `${file.sha256} ${file.name}\n`).join("")),
    name,
    files,
    inputs: inputs.filter(({ name }) => !defaults.has(name)).map(readPort),
    defaulted: inputs.filter(({ name }) => defaults.has(name)).map(readPort),
    outputs: outputs.map((port) => readOutputPort(model.graph!, port)),
  };
}

/** @internal */
export function readModel(path: string): Promise<ModelSource> {
  return reading(printable(path), path, async () => {
    const inFolder = await stat(join(path, "model.json")).catch(() => undefined);
    if (inFolder !== undefined) throw tensorFlowJsModel();
    const sizeBytes = await sizeOfFile(path);
    const bytes = await readFile(path);
    const model = parse(bytes);
    const files: ModelFile[] = [
      {
        name: "",
        content: await realpath(path),
        sizeBytes,
        sha256: sha256(bytes),
      },
    ];
    for (const name of externalLocations(model)) {
      const label = `its external data file "${printable(name)}"`;
      files.push(await reading(label, name, () => dataFile(path, name)));
    }
    return describe(model, printable(basename(path)), files);
  });
}

/** @internal */
export function modelOfBytes(bytes: Buffer): Promise<ModelSource> {
  return reading("the model's bytes", "", () => {
    const model = parse(bytes);
    if (externalLocations(model).length > 0)
      throw invalid("INVALID_MODEL", "it keeps weights in other files, so give its path instead");
    const file = { name: "", content: bytes, sizeBytes: bytes.length, sha256: sha256(bytes) };
    return Promise.resolve(describe(model, "model.onnx", [file]));
  });
}
