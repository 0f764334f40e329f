import assert from "node:assert/strict";
import { test } from "node:test";
import * as gy from "gpuyard";
import { connect, holdGpu, liveBytes, shared, smallJob, until } from "./harness.mjs";

const the = shared();
const jobsOnGpu = async () => (await the.pool.listDevices("GPU"))[0].jobs;
const drained = () =>
  until(async () => (await jobsOnGpu()) === 0 && (await liveBytes(the.pool)) === 0);

function largeJob() {
  const out = gy.device("/gpu:0", () => gy.neg(gy.input("x", "float32")));
  return [{ out }, { x: new Float32Array(8 * 2 ** 20) }];
}

test("one signal aborts many jobs, small and large, and their memory is freed", async (t) => {
  const warnings = t.mock.method(process, "emitWarning");
  const release = await holdGpu(t, the.pool);
  const controller = new AbortController();
  const { signal } = controller;
  const [outputs, inputs] = largeJob();
  const calls = Array.from({ length: 20 }, () => the.pool.run(smallJob(), { signal }));
  calls.push(the.pool.run(outputs, { inputs, signal }));
  await until(async () => (await jobsOnGpu()) === calls.length);
  controller.abort("enough");
  for (const { reason: error } of await Promise.allSettled(calls)) {
    assert.ok(error instanceof gy.CancelledError);
    assert.deepEqual([error.name, error.code, error.cause], ["AbortError", "CANCELLED", "enough"]);
  }
  release();
  await drained();
  assert.equal(warnings.mock.callCount(), 0);
});

test("a signal that has already aborted stops any call before it starts", async () => {
  const options = { signal: AbortSignal.abort() };
  const { pool } = the;
  for (const call of [
    () => gy.connect(pool.address, options),
    () => gy.local(options),
    () => pool.listDevices("GPU", options),
    () => pool.watchDevices("GPU", options).next(),
    () => pool.plan(smallJob(), options),
    () => pool.prepare(smallJob(), options),
    () => pool.put(1, options),
  ]) {
    await assert.rejects(call, gy.CancelledError);
  }
  assert.deepEqual(await pool.tensors(), []);
});

test("a deadline ends a job, a stream and a watch", async (t) => {
  const release = await holdGpu(t, the.pool);
  const [outputs, inputs] = largeJob();
  const timeoutMs = 100;
  const expected = { name: "DeadlineExceededError", reason: "TIMEOUT", message: /100 ms/ };
  await assert.rejects(the.pool.run(smallJob(), { timeoutMs }), expected);
  await assert.rejects(the.pool.run(outputs, { inputs, timeoutMs }), expected);
  await assert.rejects(async () => {
    for await (const gpus of the.pool.watchDevices("GPU", { timeoutMs }))
      assert.equal(gpus.length, 2);
  }, expected);
  release();
  await drained();
  assert.deepEqual((await the.pool.run(smallJob(), { timeoutMs: 2 ** 40 })).outputs.out.toArray(), [
    [11],
  ]);
});

test("closing a pool cancels its calls and refuses new ones", async (t) => {
  const pool = await connect(t, the.server);
  const release = await holdGpu(t, pool);
  const reason = "POOL_CLOSED";
  const cancelled = assert.rejects(pool.run(smallJob()), { code: "CANCELLED", reason });
  await until(async () => (await jobsOnGpu()) === 1);
  await pool[Symbol.asyncDispose]();
  await cancelled;
  await assert.rejects(pool.listDevices(), { code: "FAILED_PRECONDITION", reason });
  await assert.rejects(pool.run(smallJob()), { code: "FAILED_PRECONDITION", reason });
  release();
  await drained();
});

test("progress follows the upload, the run and the download", async (t) => {
  const release = await holdGpu(t, the.pool);
  const [outputs, inputs] = largeJob();
  const fractions = { waiting: [], uploading: [], running: [], downloading: [] };
  const call = the.pool.run(outputs, {
    inputs,
    onProgress: ({ state, fraction }) => fractions[state].push(fraction),
  });
  await until(() => fractions.running.length > 0);
  release();
  await call;
  for (const list of Object.values(fractions))
    assert.deepEqual(
      list,
      list.toSorted((a, b) => a - b),
    );
  for (const list of [fractions.uploading, fractions.downloading])
    assert.ok(list[0] < 0.5 && list.at(-1) === 1);
});

test("a progress callback that throws stops its job", async () => {
  const [outputs, inputs] = largeJob();
  for (const failing of ["uploading", "downloading"]) {
    const thrown = new Error(failing);
    const onProgress = ({ state }) => {
      if (state === failing) throw thrown;
    };
    await assert.rejects(
      the.pool.run(outputs, { inputs, onProgress }),
      (error) => error === thrown,
    );
    await drained();
  }
});
