// Reads graph files: the protobuf JSON of the Graph message.
import { readFile } from "node:fs/promises";
import { isList, isRecord, show } from "./arguments";
import { type Attributes, encodeAttributes } from "./attributes";
import { type DType, isDType } from "./dtype";
import { invalid, makeError, reword } from "./errors";
import type { Node as NodeMessage } from "./generated/gpuyard/v1/Node";
import type { Tensor as TensorMessage } from "./generated/gpuyard/v1/Tensor";
import { Graph } from "./graph";
import { checkShape } from "./shape";

// As in protobuf's own parser.
const MAX_NESTING = 100;
const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|[-+.\deE]+|[[\]{}]/g;

const STRING_OR_COMMENT = /"[^"\\]*(?:\\.[^"\\]*)*"|(?:\/\/|#)[^\r\n]*|\/\*[^]*?(?:\*\/|$)/g;

const malformed = (message: string) => invalid("INVALID_GRAPH", message);

/** Looks at the text, because after JSON.parse a rounded integer looks like any other. */
function checkTokens(json: string): void {
  let depth = 0;
  for (const { 0: token, index } of json.matchAll(TOKENS)) {
    const line = () => json.slice(0, index).split("\n").length;
    if (token === "]" || token === "}") depth--;
    if ((token === "[" || token === "{") && ++depth > MAX_NESTING) {
      throw malformed(`line ${line()}: lists and objects nest more than ${MAX_NESTING} deep`);
    }
    if (/^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token))) {
      throw malformed(
        `line ${line()}: JSON would round the integer ${token}; write it as the string "${token}"`,
      );
    }
  }
}

/** Blanks stand in for them, so that errors name the right line and column. */
function withoutComments(text: string): string {
  return text.replace(STRING_OR_COMMENT, (it) => (it[0] === '"' ? it : it.replace(/[^\n]/g, " ")));
}

function parseJson(text: string): unknown {
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch (error) {
    throw malformed(`it is not valid JSON: ${(error as Error).message}`);
  }
  checkTokens(text);
  return json;
}

/** In protobuf JSON, a field that is null or missing has its default. */
function readObject(
  value: unknown,
  what: string,
  keys?: readonly string[],
): Record<string, unknown> {
  value ??= {};
  if (!isRecord(value)) throw malformed(`${what} must be an object, not ${show(value)}`);
  const unknown = keys && Object.keys(value).find((key) => !keys.includes(key));
  if (unknown === undefined) return value;
  throw malformed(
    `${what} has the unknown field ${show(unknown)}; the fields are ${keys?.join(", ")}`,
  );
}

function readList(value: unknown, what: string): readonly unknown[] {
  value ??= [];
  if (!isList(value)) throw malformed(`${what} must be a list, not ${show(value)}`);
  return value;
}

function readText(value: unknown, what: string): string {
  value ??= "";
  if (typeof value !== "string") throw malformed(`${what} must be a string, not ${show(value)}`);
  return value;
}

function readNames(value: unknown, what: string): string[] {
  return readList(value, what).map((name) => readText(name, `each of ${what}`));
}

function readValue(json: unknown): TensorMessage {
  const value = readObject(json, "value", ["name", "dtype", "shape", "data"]);
  const data = readText(value.data, "value.data");
  if (!/^[\w+/-]*={0,2}$/.test(data)) throw malformed("value.data must be base64");
  // Protobuf writes 64-bit integers as strings.
  const sizes = readList(value.shape, "value.shape").map((size) =>
    typeof size === "string" ? Number(size) : size,
  );
  return {
    dtype: readText(value.dtype, "value.dtype"),
    shape: checkShape(sizes),
    data: Buffer.from(data, "base64"),
  };
}

const NODE_FIELDS = [
  "name",
  "op",
  "inputs",
  "device",
  "attributes",
  "colocate_with",
  "colocateWith",
  "value",
];

function readNode(json: unknown, index: number): NodeMessage {
  try {
    const node = readObject(json, "it", NODE_FIELDS);
    return {
      name: readText(node.name, "name"),
      op: readText(node.op, "op"),
      inputs: readNames(node.inputs, "inputs"),
      device: readText(node.device, "device"),
      attributes: encodeAttributes(readObject(node.attributes, "attributes") as Attributes),
      colocateWith: readNames(node.colocate_with ?? node.colocateWith, "colocate_with"),
      value: node.value === undefined || node.value === null ? undefined : readValue(node.value),
    };
  } catch (error) {
    const name = isRecord(json) && typeof json.name === "string" ? json.name : undefined;
    const label = name === undefined ? `nodes[${index}]` : `node "${name}"`;
    throw reword(error, (message) => `${label}: ${message}`, {
      fields: name ? { node: name } : {},
    });
  }
}

function readGraph(json: unknown): Graph {
  const graph = readObject(json, "the graph", ["nodes", "outputs"]);
  const nodes = readList(graph.nodes, "nodes").map(readNode);
  const outputs = [...new Set(readNames(graph.outputs, "outputs"))];
  const inputDTypes = new Map<string, DType>();
  for (const { name = "", op, attributes } of nodes) {
    const dtype = attributes?.fields?.dtype?.stringValue?.toLowerCase();
    if (/^(input|constant)$/i.test(op ?? "") && isDType(dtype)) inputDTypes.set(name, dtype);
  }
  return new Graph({
    message: { nodes, outputs },
    outputs: new Map(outputs.map((name) => [name, name])),
    inputDTypes,
    constants: [],
    sites: new Map(),
  });
}

function decodeText(bytes: Uint8Array): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes); // Drops a BOM.
  } catch {
    throw malformed("it is not UTF-8 text");
  }
}

/** Reads a graph file. Its form is checked now, and its ops when a server gets it. */
export async function loadGraph(file: string | URL): Promise<Graph> {
  const fields = { file: String(file) };
  const bytes = await readFile(file).catch((cause: NodeJS.ErrnoException) => {
    const code = cause.code === "ENOENT" ? "NOT_FOUND" : "FAILED_PRECONDITION";
    throw makeError(code, "BAD_FILE", `cannot read ${fields.file}: ${cause.message}`, {
      fields,
      cause,
    });
  });
  try {
    return readGraph(parseJson(withoutComments(decodeText(bytes))));
  } catch (error) {
    throw reword(error, (message) => `${fields.file}: ${message}`, { fields });
  }
}
