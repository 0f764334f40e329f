import assert from "node:assert/strict";
import { test } from "node:test";
import * as gy from "gpuyard";
import { liveBytes, shared, until } from "./harness.mjs";

const the = shared();

/** The keys differ from the nodes' names, so each option must be translated. */
function counter(limit) {
  const next = gy.add(gy.input("count", "int64", []), 1, { name: "a" });
  const [, done] = gy.split(gy.expand(gy.greaterOrEqual(next, limit), [2]), 2);
  return { next, done, half: gy.div(gy.cast(next, "float64"), 2, { name: "b" }) };
}
const carry = { next: "count" };

test("a plain run repeats, and carries an output to an input", async () => {
  const inputs = { count: 10 };
  const { outputs, iterations } = await the.pool.run(counter(0), { inputs, repeat: 7, carry });
  assert.deepEqual([outputs.next.toArray(), iterations], [17n, 7]);
  assert.equal((await the.pool.run(counter(0), { inputs })).iterations, 1);
});

test("a prepared graph stops at until, and goes on from a kept output", async () => {
  const step = await the.pool.prepare(counter(25));
  const options = { repeat: 20, carry, until: "done" };
  const first = await step({ count: 0 }, { ...options, keep: ["next"] });
  const second = await step({ count: first.outputs.next }, options);
  await first.outputs.next.free();
  assert.deepEqual(
    [first.iterations, second.iterations, second.outputs.next.toArray()],
    [20, 5, 25n],
  );
});

test("progress has the scalars by the caller's names, and an abort stops the loop", async () => {
  const controller = new AbortController();
  let last;
  const onProgress = (progress) => {
    if (progress.iterations === 0) return;
    last = progress;
    controller.abort();
  };
  const options = {
    inputs: { count: 0 },
    repeat: 2 ** 31 - 1,
    carry,
    onProgress,
    signal: controller.signal,
  };
  await assert.rejects(the.pool.run(counter(0), options), { name: "AbortError" });
  assert.deepEqual(last.scalars, { next: BigInt(last.iterations), half: last.iterations / 2 });
  await until(async () => (await liveBytes(the.pool)) === 0);
});

test("a bad loop is refused", async () => {
  for (const [options, expected] of [
    [{ carry }, /need repeat/],
    [{ until: "done" }, /need repeat/],
    [{ repeat: 0 }, /repeat must be 1 or more/],
    [{ repeat: 1.5 }, /repeat must be a whole number/],
    [{ repeat: 2 ** 31 }, { code: "INVALID_ARGUMENT" }],
    [{ repeat: 2, carry: { count: "next" } }, /cannot carry 'count': the outputs are next, done/],
    [{ repeat: 2, carry: { next: gy.constant(1) } }, /must be an input's name/],
    [{ repeat: 2, carry: { next: "cuont" } }, /cuont/],
    [{ repeat: 2, carry: { half: "count" } }, { code: "INVALID_ARGUMENT" }],
    [{ repeat: 2, until: "over" }, /cannot repeat until 'over'/],
  ]) {
    await assert.rejects(the.pool.run(counter(5), { inputs: { count: 0 }, ...options }), expected);
  }
});
