// Makes an op's node from its row of the table and its function's arguments.
import { expect, isIntegerList, isList, type OptionKinds } from "../arguments";
import type { Attributes } from "../attributes";
import {
  Apart,
  checkTakes,
  defineOp,
  dtypeOf,
  type NodeOptions,
  nodeOptions,
  type OpCall,
  type Operand,
  operandList,
  SKIPPED,
  type Slot,
} from "../define_op";
import { checkDType, type DType, type DTypes, FLOATS, isDType, toInt64 } from "../dtype";
import { invalid } from "../errors";
import { type Integers, type KnownList, listArgument } from "../integers";
import { Node } from "../node";
import { RULES } from "../rules";
import { isPlain } from "../values";

/** An input or attribute. server/graph/ops.h says what the fields mean. */
interface Parameter {
  /** The server's name for it. */
  readonly key: string;
  readonly name: string;
  /** "operand", "operands", or a kind of attribute. A setting has the kind of its attribute. */
  readonly kind: string;
  readonly optional?: boolean;
  /** It may have a dtype of its own, but shares one with a plain number. */
  readonly loose?: boolean;
  readonly default?: number | boolean | string;
  readonly choices?: readonly string[];
  /** Unless it shares the op's dtype. */
  readonly takes?: DTypes;
}

export interface OpSpec {
  readonly op: string;
  readonly takes: DTypes;
  readonly inputs: readonly Parameter[];
  readonly attributes: readonly Parameter[];
  readonly rule?: string;
  /** What decides each output's dtype. */
  readonly outputs: readonly string[];
}

/** By the server's names. */
type Arguments = Readonly<Record<string, unknown>>;
type Attribute = Attributes[string];

/** ONNX reduces in the operand's dtype, in which a sum would wrap and a mean be truncated. */
const INTEGERS_REDUCE_AS: Partial<Record<string, DType>> = {
  ReduceSum: "int64",
  ReduceProd: "int64",
  ReduceMean: "float64",
};

function toText({ name, choices }: Parameter, value: unknown): string {
  expect(typeof value === "string", name, "a string", value);
  expect(choices?.includes(value) ?? true, name, `one of ${choices?.join(", ")}`, value);
  return value;
}

function toAttribute(parameter: Parameter, value: unknown): Attribute {
  const { name, kind } = parameter;
  switch (kind) {
    case "flag":
      expect(typeof value === "boolean", name, "true or false", value);
      return Number(value);
    case "integer": {
      expect(typeof value === "bigint" || Number.isInteger(value), name, "a whole number", value);
      const exact = toInt64(value as number | bigint);
      return Number.isSafeInteger(Number(exact)) ? Number(exact) : exact;
    }
    case "number":
      expect(typeof value === "number", name, "a number", value);
      return value;
    case "integers":
      expect(isIntegerList(value), name, "a list of whole numbers", value);
      return [...value];
    case "numbers": {
      const holds = isList(value) && [...value].every((item) => typeof item === "number");
      expect(holds, name, "a list of numbers", value);
      return [...(value as number[])];
    }
    case "dtype":
      return checkDType(value);
    case "text":
      return toText(parameter, value);
    case "texts":
      expect(isList(value), name, "a list of strings", value);
      return Array.from(value, (item) => toText(parameter, item));
  }
  return structuredClone(value) as Attribute;
}

function toList(key: string, value: unknown): Integers {
  const list = typeof value === "number" ? [value] : value;
  if (!isList(list) || (key !== "starts" && key !== "ends")) return list as Integers;
  // Slices clamp their bounds, so the largest safe integer does the work of infinity.
  const finite = (bound: unknown) =>
    bound === Infinity || bound === -Infinity ? Math.sign(bound) * Number.MAX_SAFE_INTEGER : bound;
  return list.map(finite) as Integers;
}

/** For plain numbers in the place of an operand that has a dtype of its own. */
function plainDType(takes: DTypes, shared: DType | undefined): DType | undefined {
  if (takes.includes("float32") && takes.includes("bool")) return undefined;
  const choices = takes.includes("float32") ? [shared, "float32"] : ["uint8", "int64"];
  return choices.filter(isDType).find((dtype) => takes.includes(dtype)) ?? takes[0];
}

function readArguments(spec: OpSpec, given: Arguments) {
  const operands: Slot[] = [];
  const attributes: Record<string, Attribute> = {};
  const lists: Record<string, KnownList | undefined> = {};
  for (const input of spec.inputs) {
    const { key, name, kind, takes } = input;
    const value = given[key];
    if (input.optional && (value === undefined || value === null)) {
      operands.push(SKIPPED);
    } else if (kind === "operands") {
      for (const each of operandList(value as Operand[])) operands.push(each);
    } else if (kind === "integers") {
      const { slot, attribute, known } = listArgument(name, toList(key, value));
      operands.push(slot);
      [attributes[key], lists[key]] = [attribute, known];
    } else if (kind !== "operand" && !(value instanceof Node)) {
      operands.push(SKIPPED);
      attributes[key] = toAttribute(input, value);
    } else if (takes === undefined || (input.loose && isPlain(operands[0]))) {
      operands.push(value as Operand);
    } else {
      operands.push(
        new Apart(`the ${name}`, value as Operand, takes, (shared) => plainDType(takes, shared)),
      );
    }
  }
  for (const attribute of spec.attributes) {
    const value = given[attribute.key] ?? attribute.default;
    if (value !== undefined || !attribute.optional) {
      attributes[attribute.key] = toAttribute(attribute, value);
    }
  }
  return { operands, attributes, lists };
}

function accumulation(op: string, dtype: DType | undefined): Partial<OpCall> {
  const widened = (own: DType) => {
    const wide = FLOATS.includes(own) ? own : (INTEGERS_REDUCE_AS[op] ?? own);
    return own === "uint64" && wide === "int64" ? own : wide;
  };
  return { untypedAs: dtype, castTo: (own) => dtype ?? widened(own) };
}

export function describeCall(spec: OpSpec, given: Arguments, options: NodeOptions = {}): OpCall {
  const { operands, attributes, lists } = readArguments(spec, given);
  const outputs: OpCall["outputs"] = (inputs, shared) => {
    if (shared === undefined && spec.inputs.some(({ kind }) => kind === "operands")) {
      throw invalid("INVALID_GRAPH", "it needs at least one operand");
    }
    const decided = (source: string) =>
      isDType(source)
        ? source
        : (inputs[spec.inputs.findIndex(({ key }) => key === source)]?.dtype ?? attributes[source]);
    const own = shared ?? (inputs[0] ? dtypeOf(inputs[0]) : "float32");
    const dtypes = spec.outputs.map((rule) => rule.split("|").map(decided).find(isDType) ?? own);
    if (shared === undefined && "dtype" in attributes) {
      checkTakes("its dtype", dtypes[0]!, spec.takes);
    }
    const shapes = inputs.map((input) => input?.shape ?? null);
    const found = RULES[spec.rule ?? ""]?.({ inputs, shapes, attributes, lists }) ?? null;
    const each = found !== null && "each" in found ? found.each : dtypes.map(() => found);
    return each.map((shape, index) => ({ dtype: dtypes[index] ?? own, shape }));
  };
  const call = { operands, takes: spec.takes, options, attributes, outputs };
  if (spec.rule !== "reduce") return call;
  // As in NumPy, an empty list reduces nothing.
  attributes.noop_with_empty_axes = Number(lists.axes !== undefined);
  const dtype = given.dtype === undefined ? undefined : checkDType(given.dtype);
  return { ...call, ...accumulation(spec.op, dtype) };
}

/** The function that takes the `positional` parameters in order, and the others as options. */
export function opFunction(spec: OpSpec, positional: readonly string[]) {
  const named = [...spec.inputs, ...spec.attributes].filter(({ key }) => !positional.includes(key));
  if (spec.rule === "reduce") named.push({ key: "dtype", name: "dtype", kind: "dtype" });
  const kinds: OptionKinds = Object.fromEntries(named.map(({ name }) => [name, "checkedLater"]));
  return defineOp(spec.op, (...args: unknown[]) => {
    const options: Arguments & NodeOptions = nodeOptions(
      args[positional.length] as NodeOptions | undefined,
      kinds,
    );
    const given: Record<string, unknown> = {};
    positional.forEach((key, place) => (given[key] = args[place]));
    for (const { key, name } of named) given[key] = options[name];
    return describeCall(spec, given, { name: options.name });
  });
}
