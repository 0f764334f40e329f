// The printed log, drawings and timelines.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as gy from "gpuyard";
import { shared, smallJob } from "./harness.mjs";

const the = shared();

function chain(length) {
  let out = gy.constant(1);
  for (let i = 1; i < length; i++) out = gy.neg(out, { name: `n\x9b${i}` });
  return { out };
}

test("a drawing and a trace come only when asked for", async () => {
  const step = await the.pool.prepare(smallJob());
  assert.deepEqual([(await step.plan()).dot, (await step()).trace], [undefined, undefined]);
  assert.match((await step.plan({}, { dot: true })).dot, /^digraph .*MatMul on GPU:0/s);
  const { traceEvents } = JSON.parse((await step({}, { trace: true })).trace);
  assert.ok(traceEvents.some(({ args }) => args.nodes?.includes("out")));
  await assert.rejects(step({}, { priority: 11 }), /priority must be .* -10 to 10/);
});

test("the log has copies, and measured time for a job that ran", async () => {
  const [plan, result] = [await the.pool.plan(smallJob()), await the.pool.run(smallJob())];
  assert.equal(plan.devices[0].measuredSeconds, null);
  assert.ok(result.devices[0].measuredSeconds > 0);
  assert.deepEqual(result.placement[0].splitOver, []);
  const log = gy.placementLog(result);
  assert.match(log, /^out +\/device:GPU:0 +host +4 B$/m);
  assert.match(log, /GPU:0 \(emulated\) +3 +[\d.]+ m?s +[\d.]+ m?s +16 B +4 B$/m);
  assert.match(log, /Predicted to take .*s; took .*s\.$/);
  assert.doesNotMatch(gy.placementLog(plan), /MEASURED|took/);
});

test("a long log is summarised, unless in detail", async () => {
  const plan = await the.pool.plan(chain(201), { device: "/gpu:1" });
  assert.match(gy.placementLog(plan), /^Summarised.*GPU:1 \(emulated\) +201 /s);
  assert.equal(gy.placementLog(plan, { detail: true }).match(/^n\\x9b\d+ +Neg/gm).length, 200);
  assert.match((await the.pool.plan(chain(1001), { dot: true, detail: true })).dot, /n1000 \[/);
});
