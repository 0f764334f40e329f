// Users' names that equal those which the client makes up.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as gy from "gpuyard";
import { shared } from "./harness.mjs";

const the = shared();
const NAMES = [
  ..."Constant_1 Constant_2 Add_1 Split_1 Cast_1 Identity_1 tensor model first".split(" "),
  ..."Split_1:1 Split_2:1 parts parts:0 parts:1 parts:01 first:1".split(" "),
  ..."__proto__ constructor toString then 0".split(" "),
];
const LARGE = new Int32Array(2 ** 16).fill(1);
const values = ({ outputs }) =>
  Object.fromEntries(Object.entries(outputs).map(([key, { data }]) => [key, Number(data[0])]));

test("any name for an input, a node or an output gives the right outputs", async () => {
  let seed = 1;
  const draw = (names) => names.splice((seed = (seed * 48271) % 2147483647) % names.length, 1)[0];
  for (const inputName of NAMES) {
    for (const splitName of [undefined, inputName === "parts" ? "Split_1" : "parts"]) {
      const nodeName = draw(NAMES.filter((name) => name !== inputName && name !== splitName));
      const keys = NAMES.filter((name) => name !== "first");
      const x = gy.input(inputName, "int32");
      const [first, second] = gy.split(gy.add(x, 10, { name: nodeName }), 2, 0, {
        name: splitName,
      });
      const total = gy.reduceSum(gy.mul(LARGE, second));
      const cases = [
        ["first", first, 11],
        [draw(keys), second, 12],
        [draw(keys), second, 12],
        [draw(keys), x, 1],
        [draw(keys), total, 12 * 2 ** 16],
      ];
      const outputs = Object.fromEntries(cases.map(([key, node]) => [key, node]));
      const expected = Object.fromEntries(cases.map(([key, , value]) => [key, value]));
      const inputs = { [inputName]: [1, 2] };
      const step = await the.pool.prepare(outputs);
      const job = await the.pool.submit(outputs, { inputs });
      for (const result of [
        await the.pool.run(outputs, { inputs }),
        await step(inputs),
        await job.result(),
      ])
        assert.deepEqual(values(result), expected, `${inputName}, ${nodeName}, ${splitName}`);
      await step.free();
    }
  }
});

test("a stray input never replaces a constant that the client named", async () => {
  for (const value of [Int32Array.of(1), LARGE]) {
    const fixed = gy.constant(value);
    const inputs = (name) => ({ [name]: value.map(() => 5) });
    for (const [outputs, options] of [
      [{ out: gy.neg(fixed) }, { inputs: inputs("Constant_1") }],
      [{ fixed }, { inputs: inputs("fixed") }],
      [{ out: gy.neg(fixed) }, { repeat: 2, carry: { out: "Constant_1" } }],
    ]) {
      await assert.rejects(the.pool.run(outputs, options), /no input named/);
    }
  }
});
