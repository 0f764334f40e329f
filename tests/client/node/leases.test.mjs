// Leases, draining and status.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { test } from "node:test";
import { inspect } from "node:util";
import * as gy from "gpuyard";
import {
  connect,
  newFolder,
  ROOT,
  run,
  runScript,
  smallJob,
  startForward,
  startServer,
  until,
} from "./harness.mjs";

const HOUR_MS = 3_600_000;

async function start(t, serverOptions, options) {
  const server = await startServer(t, serverOptions);
  return { server, pool: await connect(t, server, options) };
}

const states = async (pool) => (await pool.leases()).map(({ state }) => state).join();
const untilStates = (pool, wanted) => until(async () => (await states(pool)) === wanted);

test("a lease gives its GPUs to a child, and ends when disposed of", async (t) => {
  const { pool } = await start(t);
  const lease = await pool.lease({ count: 2 });
  const gpus = await pool.listDevices("GPU");
  assert.deepEqual(lease.uuids.toSorted(), gpus.map(({ uuid }) => uuid).toSorted());
  assert.deepEqual([gpus[0].state, gpus[0].holders[0].leaseId], ["leased", lease.id]);
  const child = await run("printenv", ["CUDA_VISIBLE_DEVICES"], { env: lease.env() });
  assert.equal(child.stdout, `${lease.uuids.join(",")}\n`);
  const [listed] = await pool.leases();
  assert.deepEqual(listed, { ...lease.info, idleSeconds: listed.idleSeconds });
  assert.deepEqual([listed.holderPid, listed.expireTime], [process.pid, null]);
  assert.ok(Math.abs(listed.grantTime - Date.now()) < HOUR_MS);
  assert.ok(!inspect([lease, lease.info], { depth: 5 }).includes(lease.key));

  assert.equal(lease.signal.aborted, false);
  await lease[Symbol.asyncDispose]();
  assert.equal(lease.signal.reason.reason, "LEASE_ENDED");
  await untilStates(pool, "");
  await lease.release();
});

test("a wish chooses GPUs and shares, and a bad one is refused", async (t) => {
  const { pool } = await start(t);
  const [first] = await pool.listDevices("GPU");
  await pool.lease({ devices: [first], memory: "1.5MiB" });
  await pool.lease({ devices: ["/gpu:0"], memory: 2 ** 22 });
  const [{ holders }] = await pool.listDevices("GPU");
  assert.deepEqual(
    holders.map(({ memoryBytes }) => memoryBytes),
    [3 << 19, 2 ** 22],
  );
  const { info } = await pool.lease({ minMemory: "1 MB", model: "EMULATED" });
  assert.deepEqual([info.wish.minMemoryBytes, info.gpus[0].name], [1e6, "/device:GPU:1"]);
  await assert.rejects(pool.lease({ count: 3 }), { reason: "LEASE_IMPOSSIBLE" });

  const bad = {
    count: [0, 1.5, 2 ** 40],
    memory: [0, -1, 40, "40", "lots"],
    waitMs: [-1, NaN],
    durationMs: [0, "1:30"],
    devices: ["/gpu:0", [0]],
    gpus: [1],
  };
  for (const [name, values] of Object.entries(bad)) {
    for (const value of values)
      await assert.rejects(pool.lease({ [name]: value }), gy.InvalidArgumentError, name);
  }
});

test("waiting shows its place, and ends by a timeout, a signal or a grant", async (t) => {
  const { pool } = await start(t);
  const held = await pool.lease({ count: 2 });
  await assert.rejects(pool.lease({ waitMs: 0 }), gy.ResourceExhaustedError);
  await assert.rejects(pool.lease({ waitMs: 50 }), { reason: "LEASE_TIMEOUT" });
  const controller = new AbortController();
  const first = assert.rejects(pool.lease({ signal: controller.signal }), { name: "AbortError" });
  await untilStates(pool, "held,waiting");
  const places = [];
  const second = pool.lease({ onProgress: ({ queuePosition }) => places.push(queuePosition) });
  await until(() => places.at(-1) === 2);
  controller.abort();
  await first;
  await until(() => places.at(-1) === 1);
  await held.release();
  const { id } = await second;
  assert.deepEqual(
    (await pool.leases()).map((lease) => lease.id),
    [id],
  );
});

test("closing a pool ends only its untimed leases", async (t) => {
  const { server, pool } = await start(t);
  const other = await connect(t, server);
  const [untimed, timed] = [await other.lease(), await other.lease({ durationMs: 60_000 })];
  assert.ok((await timed.renew(HOUR_MS)).expireTime - Date.now() > 0.9 * HOUR_MS);
  await other.close();
  assert.deepEqual([untimed.signal.aborted, timed.signal.aborted], [true, false]);
  await untilStates(pool, "held");
  assert.ok((await pool.renewLease(timed.id, 2 * HOUR_MS)).expireTime - Date.now() > 1.9 * HOUR_MS);
  await pool.releaseLease(timed.id);
  await untilStates(pool, "");
});

test("a holder learns that its lease was taken away", async (t) => {
  const warnings = [];
  const { pool } = await start(t, {}, { onWarning: (text) => warnings.push(text) });
  const lease = await pool.lease();
  await pool.releaseLease(lease.id);
  await until(() => lease.signal.aborted && warnings.length > 0);
  assert.match(warnings[0], /others may be given its GPUs/);
  assert.equal(lease.info.state, "ended");

  const kinds = [];
  const { id } = await pool.lease({ onNotice: ({ kind }) => kinds.push(kind) });
  await pool.releaseLease(id);
  await until(() => kinds.some((kind) => kind !== "ending"));
  assert.equal(kinds.at(-1), "lost");
});

test("in a cluster, a leased GPU's name says its node", async (t) => {
  const address = [(await startServer(t)).address, (await startServer(t)).address];
  const pool = await connect(t, { address });
  const lease = await pool.lease({ devices: ["/task:1/gpu:1"], durationMs: HOUR_MS });
  const [listed] = await pool.leases();
  for (const view of [lease, listed, await lease.renew(), await pool.renewLease(lease.id, HOUR_MS)])
    assert.equal(view.gpus[0].name, "/task:1/device:GPU:1");
  await lease.release();
  assert.equal((await pool.drain(lease.gpus[0].name)).name, lease.gpus[0].name);
});

test("a lease ends with its process, unless a followed one lives", async (t) => {
  const { server, pool } = await start(t);
  const command = spawn("cat");
  t.after(() => command.kill());
  const script = `
    import { connect } from "gpuyard";
    const pool = await connect();
    await pool.lease();
    await (await pool.lease({ purpose: "followed" })).follow(${command.pid});`;
  await runScript(script, { env: { GPUYARD_ADDRESS: server.address } });
  await until(async () => (await pool.leases()).map((it) => it.purpose).join() === "followed");
  await assert.rejects(pool.lease({ count: 2, waitMs: 0 }), gy.ResourceExhaustedError);
  command.stdin.end();
  await once(command, "exit");
  const lease = await pool.lease({ count: 2 });
  await assert.rejects(lease.follow(command.pid), { reason: "PROCESS_NOT_FOUND" });
});

test("a lost grant is asked for again under the same id", async (t) => {
  const { server, pool } = await start(t);
  const forward = await startForward(t, server);
  const other = await connect(t, forward);
  forward.intercept = (bytes) => forward.connections === 1 && bytes.includes("held");
  const lease = await other.lease({ count: 2, waitMs: 30_000 });
  assert.equal(forward.connections, 2);
  assert.deepEqual(await pool.leases(), [lease.info]);
});

test("holders and waiters carry on over a restart", async (t) => {
  const listen = `unix:${join(newFolder(), "s")}`;
  const { server, pool } = await start(t, { listen }, { reconnectMs: 60_000 });
  const held = await pool.lease({ count: 2 });
  const waiter = pool.lease({ waitMs: 120_000 });
  await untilStates(pool, "held,waiting");
  await server.kill();
  await server.start();
  await untilStates(pool, "held,waiting");
  assert.equal((await held.renew()).state, "held");
  await held.release();
  assert.equal((await waiter).info.holderPid, process.pid);
});

test("a holder elsewhere names no process, and sends heartbeats", async (t) => {
  const prefix = ["unshare", "--user", "--map-root-user", "--net"];
  const allowed = await run(prefix[0], [...prefix.slice(1), "true"]).catch(() => false);
  if (!allowed) return t.skip("this user cannot make a network namespace");
  const { pool } = await start(t, { prefix, listen: `unix:${join(newFolder(), "s")}` });
  await assert.rejects(pool.lease(), { reason: "SERVER_NOT_LOCAL" });
  const kinds = [];
  await (
    await pool.lease({ durationMs: HOUR_MS, onNotice: ({ kind }) => kinds.push(kind) })
  ).release();
  assert.deepEqual(kinds, ["elsewhere"]);
  const lease = await pool.lease({ sameMachine: false });
  assert.deepEqual([lease.info.owner, lease.info.holderPid], [pool.user, 0]);
  for (let beat = 0; beat < 2; beat++) {
    const before = lease.info;
    await until(() => lease.info !== before);
  }
  process.env.XDG_STATE_HOME = newFolder();
  const stranger = await connect(t, pool);
  await assert.rejects(stranger.releaseLease(lease.id), gy.PermissionDeniedError);
  // Only the holder sees the arguments, which may hold secrets.
  assert.match(lease.info.purpose, /leases\.test\.mjs/);
  assert.equal((await stranger.leases())[0].purpose, "node");
  await pool.releaseLease(lease.id);
  const { id, key } = await pool.lease({ sameMachine: false });
  await stranger.releaseLease(id, { key });
});

test("a drained GPU is passed over", async (t) => {
  const { pool } = await start(t);
  const drained = await pool.drain("/gpu:1", { reason: "new fan" });
  assert.equal(drained.state, "draining");
  assert.match(drained.stateCause, /new fan/);
  assert.equal((await pool.lease()).gpus[0].name, "/device:GPU:0");
  assert.equal((await pool.undrain(drained)).state, "idle");
});

test("a waiting job has its place and its priority, and is counted", async (t) => {
  const { pool } = await start(t);
  const lease = await pool.lease({ devices: ["/gpu:0"] });
  const step = await pool.prepare(smallJob(), { priority: -4 });
  const places = [];
  const running = step({}, { onProgress: ({ queuePosition }) => places.push(queuePosition) });
  await until(() => places.includes(1));
  const [job] = await pool.jobs({ activeOnly: true });
  assert.deepEqual([job.state, job.priority, job.queuePosition], ["waiting", -4, 1]);
  assert.ok(Math.abs(job.createTime - Date.now()) < HOUR_MS);
  await lease.release();
  assert.equal((await running).jobId, job.id);
  assert.deepEqual(await pool.jobs({ activeOnly: true }), []);
  assert.equal((await pool.jobs())[0].state, "done");
  const counted = ({ user, jobGpuHours, leasedGpuHours }) =>
    user === pool.user && jobGpuHours > 0 && leasedGpuHours > 0;
  await until(async () => (await pool.usage({ periodMs: HOUR_MS })).some(counted));
});

test("readings that are unknown are null", async (t) => {
  const prefix = [
    ...["env", "-u", "CUDA_VISIBLE_DEVICES", "STANDIN_NVML_MISSING=1:utilization,2:processes"],
    ...["STANDIN_OUTSIDE_MIB=0:300", `STANDIN_OUTSIDE_PID=${process.pid}`],
    ...[join(ROOT, "tests/standin/with-gpus"), "3"],
  ];
  const { pool } = await start(t, { prefix });
  await until(async () => (await pool.listDevices())[0].state === "occupied");
  const [used, unread, unlisted] = await pool.listDevices();
  assert.deepEqual([used.utilizationPercent, unread.utilizationPercent], [0, null]);
  assert.deepEqual([unread.processes, unlisted.processes], [[], null]);
  assert.deepEqual(
    [used.processes[0].pid, used.processes[0].memoryBytes],
    [process.pid, 300 << 20],
  );
  assert.doesNotMatch(JSON.stringify(used), /"_|processesKnown/);
  const finding = (await pool.diagnose()).find(({ device }) => device === used.name);
  assert.ok(finding.message.includes(process.pid) && finding.fix !== "");
});
