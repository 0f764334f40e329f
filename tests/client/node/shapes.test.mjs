// The rules for shapes, on the cases that the Python client and the server pass too.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import * as gy from "gpuyard";
import { defineOp } from "../../../client/node/dist/define_op.js";
import { describeCall } from "../../../client/node/dist/ops/applying.js";
import * as table from "../../../client/node/dist/ops/table.js";

const cases = JSON.parse(readFileSync(new URL("../shape_cases.json", import.meta.url)));

function inferredShapes({ op, inputs, attributes }) {
  const spec = table[op];
  const nodes = inputs.map((shape, place) =>
    gy.input("x", op === "Gather" && place === 1 ? "int64" : "float32", shape),
  );
  const given = { ...attributes };
  for (const { key, kind } of [...spec.inputs, ...spec.attributes]) {
    if (kind === "operands") given[key] = nodes;
    if (kind === "operand") given[key] = nodes.shift();
    if (kind === "flag" && key in given) given[key] = Boolean(given[key]);
  }
  try {
    return defineOp(op, () => describeCall(spec, given))().details.outputs.map(
      ({ shape }) => shape,
    );
  } catch (error) {
    if (error instanceof gy.InvalidArgumentError) return null;
    throw error;
  }
}

test("the shared cases", () => {
  for (const each of cases)
    assert.deepEqual(inferredShapes(each), each.outputs, JSON.stringify(each));
});
