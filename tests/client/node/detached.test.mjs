import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import * as gy from "gpuyard";
import {
  assertSameBytes,
  connect,
  holdGpu,
  newFolder,
  randomFloats,
  smallJob,
  startServer,
} from "./harness.mjs";

test("a detached job outlives its pool and its server", async (t) => {
  const server = await startServer(t);
  const first = await connect(t, server);
  await holdGpu(t, first);
  const x = randomFloats(1 << 20);
  const outputs = { ...smallJob(), same: gy.identity(gy.input("x")) };
  const { id } = await first.submit(outputs, { inputs: { x }, requestId: "once" });
  await first.close();
  await server.kill();
  await server.start();

  const pool = await connect(t, server, { onWarning: () => {} });
  assert.equal((await pool.submit(outputs, { inputs: { x }, requestId: "once" })).id, id);
  const job = await pool.job(id);
  const result = await job.result();
  assert.deepEqual(result.outputs.out.toArray(), [[11]]);
  assertSameBytes(result.outputs.same.data, x);
  assert.equal((await job.info()).state, "done");
  await job.delete();
  await assert.rejects(job.result(), { reason: "JOB_NOT_FOUND" });
});

test("a wait that times out leaves the job, and cancel ends it", async (t) => {
  const pool = await connect(t, await startServer(t));
  const release = await holdGpu(t, pool);
  const job = await pool.submit(smallJob());
  await assert.rejects(job.result({ timeoutMs: 50 }), { code: "DEADLINE_EXCEEDED" });
  await job.cancel();
  await assert.rejects(job.result(), { reason: "JOB_CANCELLED" });
  release();
});

test("a graph file that lists an output twice can be submitted", async (t) => {
  const file = join(newFolder(), "graph.json");
  const nodes = [{ name: "x", op: "Input", attributes: { dtype: "int32" } }];
  writeFileSync(file, JSON.stringify({ nodes, outputs: ["x", "x"] }));
  const pool = await connect(t, await startServer(t));
  const job = await pool.submit(await gy.loadGraph(file), { inputs: { x: 3 } });
  assert.equal((await job.result()).outputs.x.toArray(), 3);
});
