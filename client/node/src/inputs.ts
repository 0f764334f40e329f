// Takes the values of a job's inputs. Nothing here waits, so they are the values at the call.
import { expect, isRecord, show } from "./arguments";
import { checkDType, type DType } from "./dtype";
import { invalid, reword } from "./errors";
import { type GraphParts, pointAtNode } from "./graph";
import type { Inputs, PlanInputs } from "./job_options";
import { ResidentTensor } from "./resident";
import { checkShape } from "./shape";
import type { NumericTensor, TensorType } from "./tensor";
import { isSmall } from "./tensor_bytes";
import { readValue, snapshot, type TensorLike } from "./values";

/** The caller cannot change these, so they may be sent at any time and more than once. */
export type JobInputs = ReadonlyMap<string, NumericTensor | ResidentTensor>;
export type DescribedInputs = ReadonlyMap<string, NumericTensor | TensorType<DType>>;

/** The server lets a job feed a constant, but the user cannot have meant one that we named. */
export function checkInputName(graph: GraphParts, name: string): void {
  if (!graph.isMadeUp?.(name)) return;
  const known = [...graph.inputDTypes.keys()].join(", ");
  throw invalid(
    "INVALID_REQUEST",
    `the graph has no input named ${show(name)}; ${known ? `its inputs are ${known}` : "make one with input()"}`,
  );
}

function readEach<Value, Read>(
  graph: GraphParts,
  inputs: Readonly<Record<string, Value>>,
  read: (value: Value, usedAs: DType | undefined) => Read,
): Map<string, Read> {
  expect(isRecord(inputs), "inputs", "an object of names and values", inputs);
  const values = new Map<string, Read>();
  for (const [name, value] of Object.entries<Value>(inputs)) {
    checkInputName(graph, name);
    try {
      values.set(name, read(value, graph.inputDTypes.get(name)));
    } catch (error) {
      const fields = { node: name };
      throw pointAtNode(
        reword(error, (message) => `input "${name}": ${message}`, { fields }),
        graph,
      );
    }
  }
  return values;
}

export function readInputs(graph: GraphParts, inputs: Inputs = {}): JobInputs {
  return readEach(graph, inputs, (value, usedAs) =>
    value instanceof ResidentTensor ? value : snapshot(value, { usedAs }),
  );
}

/** A plan needs the elements of small inputs only. */
export function readPlanInputs(graph: GraphParts, inputs: PlanInputs = {}): DescribedInputs {
  return readEach(graph, inputs, (value, usedAs) => {
    if (value instanceof ResidentTensor) return value;
    const hasElements = !isRecord(value) || "data" in value;
    const saysType = isRecord(value) && (value.dtype !== undefined || !hasElements);
    const { dtype = usedAs, shape } = saysType ? value : readValue(value as TensorLike, { usedAs });
    const type = { dtype: checkDType(dtype), shape: checkShape(shape) };
    return hasElements && isSmall(type) ? snapshot(value as TensorLike, { usedAs }) : type;
  });
}
