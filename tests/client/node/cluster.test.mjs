// What a client must see to itself, since the nodes of a cluster know nothing of each other.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as gy from "gpuyard";
import { connect, startServer } from "./harness.mjs";

const echo = { out: gy.identity(gy.input("x", "float32")) };
const on = (task, name) => ({ device: `/task:${task}/gpu:0`, name, lifetimeMs: 600_000 });
const startNodes = (t, count) => Promise.all(Array.from({ length: count }, () => startServer(t)));
const connectAll = (t, nodes) => connect(t, { address: nodes.map(({ address }) => address) });

test("a repeat finds its job after the list of nodes has changed", async (t) => {
  const [a, b, c] = await startNodes(t, 3);
  const [before, after] = [await connectAll(t, [a, b]), await connectAll(t, [c, b, a])];
  const submit = (pool, requestId, x = 1) => pool.submit(echo, { inputs: { x }, requestId });
  for (const requestId of ["one", "two", "three", "four"]) {
    const { id } = await submit(before, requestId);
    assert.equal((await submit(after, requestId)).id, id);
    await assert.rejects(submit(after, requestId, 2), { reason: "REQUEST_ID_REUSED" });
  }

  await c.kill();
  assert.equal((await submit(after, "one")).id, (await submit(before, "one")).id);
  await assert.rejects(submit(after, "five"), { code: "UNAVAILABLE", message: /may hold the job/ });
  await submit(after, undefined);
  await c.start();
  await submit(after, "five");
});

test("a tensor's name is taken on all nodes", async (t) => {
  const pool = await connectAll(t, await startNodes(t, 2));
  const taken = { name: "AlreadyExistsError", reason: "TENSOR_NAME_TAKEN" };
  await pool.put(1, on(0, "weights"));
  await assert.rejects(pool.put(2, on(1, "weights")), taken);
  const { device, ...naming } = on(1, "weights");
  const step = await pool.prepare(echo, { device });
  await assert.rejects(step({ x: 2 }, { keep: { out: naming } }), taken);
  assert.equal((await (await pool.tensor("weights")).download()).toArray(), 1);

  for (const name of ["a", "b", "c"]) {
    const puts = await Promise.allSettled([0, 1].map((task) => pool.put(task, on(task, name))));
    assert.deepEqual(
      puts.flatMap(({ reason }) => reason?.reason ?? []),
      ["TENSOR_NAME_TAKEN"],
    );
    assert.equal((await pool.tensor(name)).id, puts.find(({ value }) => value).value.id);
  }
});

test("a name that two nodes have is not guessed at", async (t) => {
  const nodes = await startNodes(t, 2);
  const ids = [];
  for (const node of nodes)
    ids.push((await (await connect(t, node)).put(1, { name: "twice", lifetimeMs: 600_000 })).id);
  const pool = await connectAll(t, nodes);
  await assert.rejects(pool.tensor("twice"), {
    reason: "TENSOR_NAME_AMBIGUOUS",
    message: new RegExp(ids.join(".*")),
  });
  await nodes[1].kill();
  assert.equal((await pool.tensor("twice")).id, ids[0]);
  await pool.put(1, on(0, "another"));
});
