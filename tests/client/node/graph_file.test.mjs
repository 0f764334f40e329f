import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import * as gy from "gpuyard";
import { newFolder, ROOT, shared } from "./harness.mjs";

const the = shared();
const example = (name) => join(ROOT, "examples", `${name}.json`);
const oneNode = (fields) =>
  `{"nodes": [{"name": "c", "op": "Constant",\n${fields}}], "outputs": ["c"]}`;

function load(content) {
  const file = join(newFolder(), "graph.json");
  writeFileSync(file, content);
  return gy.loadGraph(file);
}

test("a file may have a BOM and CRLF", async () => {
  const text = readFileSync(example("two_towers"), "utf8");
  const graph = await load(`\uFEFF${text.replaceAll("\n", "\r\n")}`);
  assert.deepEqual(graph.outputs, ["sum"]);
  assert.deepEqual([...(await the.pool.run(graph)).outputs.sum.data], [44, 56, 98, 128]);
});

test("the forms of reference program B run, prepared too", async () => {
  const inputs = {
    A: gy.tensor([1, 1, 0, 1], [2, 2]),
    B: [
      [2, 0],
      [0, 0],
    ],
  };
  for (const form of ["one_gpu", "two_gpus", "unpinned"]) {
    const graph = await gy.loadGraph(example(`matrix_powers_${form}`));
    const step = await the.pool.prepare(graph);
    for (const { outputs } of [await the.pool.run(graph, { inputs }), await step(inputs)]) {
      assert.deepEqual([...outputs.sum.data], [2049, 11, 0, 1]);
    }
  }
});

test("values arrive exactly", async () => {
  for (const [fields, expected] of [
    [
      '"attributes": {"dtype": "int64", "value": ["9007199254740993", 9007199254740991]}',
      [9007199254740993n, 9007199254740991n],
    ],
    [
      '"attributes": {"dtype": "float64", "value": [1e300, 0.12345678901234568, "NaN"]}',
      [1e300, 0.12345678901234568, NaN],
    ],
    [
      '"value": {"dtype": "int8", "shape": ["2"], "data": "Af8="}, "colocateWith": [], "device": null',
      [1, -1],
    ],
  ]) {
    assert.deepEqual(
      (await the.pool.run(await load(oneNode(fields)))).outputs.c.toArray(),
      expected,
    );
  }
});

test("a file may use and return an op's later outputs", async () => {
  const nodes = [
    { name: "x", op: "Input", attributes: { dtype: "int32" } },
    { name: "s", op: "Split", inputs: ["x"], attributes: { num_outputs: 2 } },
    { name: "c", op: "Clip", inputs: ["x", "", "s:1"] },
  ];
  const graph = await load(JSON.stringify({ nodes, outputs: ["s:1", "c"] }));
  const { outputs } = await the.pool.run(graph, { inputs: { x: [5, 3] } });
  assert.deepEqual([outputs["s:1"].toArray(), outputs.c.toArray()], [[3], [3, 3]]);
});

test("a bad file is refused by name", async () => {
  for (const [content, message] of [
    ["", /not valid JSON/],
    ['{"nodes": [{"name"', /not valid JSON/],
    [Buffer.from("\uFEFF{}", "utf16le"), /not UTF-8/],
    ["[]", /must be an object/],
    ['{"node": []}', /unknown field 'node'/],
    [oneNode('"inputs": "x"'), /node "c": inputs must be a list/],
    [oneNode('"devise": "gpu"'), /node "c": .*unknown field 'devise'/],
    [
      oneNode('"attributes": {"dtype": "int64", "value": [-9007199254740993]}'),
      /line 2: .*"-9007199254740993"/,
    ],
    [oneNode(`"attributes": {"value": ${"[".repeat(5000)}${"]".repeat(5000)}}`), /nest more than/],
  ]) {
    await assert.rejects(load(content), {
      name: "InvalidArgumentError",
      message: new RegExp(`graph\\.json: .*${message.source}`),
    });
  }
  await assert.rejects(gy.loadGraph(join(newFolder(), "none.json")), {
    name: "NotFoundError",
    message: /none\.json/,
  });
});
