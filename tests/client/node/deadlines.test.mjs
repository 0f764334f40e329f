// Every wait ends by the caller's deadline, and says what it was for.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import * as gy from "gpuyard";
import { connect, holdGpu, smallJob, startServer, until } from "./harness.mjs";

const timeoutMs = 200;

async function whileStopped({ process: child }, action) {
  const threads = `/proc/${child.pid}/task`;
  const isStopped = (id) => readFileSync(`${threads}/${id}/stat`, "latin1").includes(") T ");
  child.kill("SIGSTOP");
  try {
    await until(() => readdirSync(threads).every(isStopped));
    await action();
  } finally {
    child.kill("SIGCONT");
  }
}

async function waitedFor(call) {
  const error = await call.then(assert.fail, (thrown) => thrown);
  const what = error.fields.waiting_for;
  assert.deepEqual(
    [error.reason, error.message],
    ["TIMEOUT", `the call passed its timeout of 200 ms while waiting for ${what}`],
  );
  return what;
}

test("calls to a stopped server, and cleaning up after them", async (t) => {
  const server = await startServer(t);
  const warnings = [];
  const pool = await connect(t, server, { onWarning: (text) => warnings.push(text) });
  const [tensor, step, lease] = [
    await pool.put([1]),
    await pool.prepare(smallJob()),
    await pool.lease(),
  ];
  await whileStopped(server, async () => {
    const answers = [
      gy.connect(server.address, { timeoutMs }),
      pool.listDevices("GPU", { timeoutMs }),
      step({}, { timeoutMs }),
      tensor.free({ timeoutMs }),
      pool.lease({ waitMs: timeoutMs }),
    ];
    for (const what of await Promise.all(answers.map(waitedFor)))
      assert.equal(what, `an answer from the server at ${server.address}`);
    const upload = pool.put(new Float32Array(2 ** 25), { timeoutMs });
    assert.equal(await waitedFor(upload), `the server at ${server.address} to take the inputs`);
    await lease[Symbol.asyncDispose]();
  });
  await until(async () => !(await pool.leases()).some(({ id }) => id === lease.id));
  assert.match(warnings.join(), /was not released/);
  await whileStopped(server, () => pool.close());
});

test("a server that has gone", async (t) => {
  const server = await startServer(t);
  const pool = await connect(t, server, { reconnectMs: 600_000 });
  await server.kill();
  assert.match(await waitedFor(pool.listDevices("GPU", { timeoutMs })), /to come back$/);
});

test("a detached job and a lease name what holds them up", async (t) => {
  const pool = await connect(t, await startServer(t));
  await pool.lease({ count: 2 });
  const job = await pool.submit(smallJob());
  const waiting = `job ${job.id}, which is waiting (`;
  await until(async () => (await waitedFor(job.result({ timeoutMs }))).startsWith(waiting));
  await until(async () => (await waitedFor(pool.lease({ timeoutMs }))).startsWith("a lease ("));
});

test("the server says what a job waited for", async (t) => {
  const pool = await connect(t, await startServer(t));
  const release = await holdGpu(t, pool);
  for (const onProgress of [undefined, () => {}]) {
    // On a busy machine the server's word may come too late, and the client then gives its own.
    await until(async () => {
      const error = await pool.run(smallJob(), { timeoutMs, onProgress }).catch((it) => it);
      assert.equal(error.reason, "TIMEOUT");
      return error.fields.state && error.message.includes("timeout of 200 ms: ");
    });
  }
  release();
});

test("a stopped node of a cluster", async (t) => {
  const servers = [await startServer(t), await startServer(t)];
  const pool = await connect(t, { address: servers.map(({ address }) => address) });
  await whileStopped(servers[1], async () => {
    const what = await waitedFor(pool.releaseLease("unknown", { timeoutMs }));
    assert.equal(what, "a node of the cluster to serve");
  });
});
