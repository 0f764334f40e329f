import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { userInfo } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import * as gy from "gpuyard";
import {
  assertSameBytes,
  connect,
  connectByForward,
  holdGpu,
  listen,
  newFolder,
  randomFloats,
  runScript,
  shared,
  smallJob,
  startServer,
  until,
} from "./harness.mjs";

const the = shared();
const MIB = 2 ** 20;

async function echo(pool, x, dtype, options) {
  const out = gy.identity(gy.input("x", dtype));
  return (await pool.run({ out }, { inputs: { x }, ...options })).outputs.out;
}

test("8 MiB, and the sizes round each threshold, come back the same", async () => {
  const floats = randomFloats(2 * MIB);
  assertSameBytes((await echo(the.pool, floats, "float32")).data, floats);
  for (const size of [1, MIB - 1, MIB, MIB + 1, 3 * MIB, 3 * MIB + 1]) {
    const bytes = new Uint8Array(floats.buffer, 3, size);
    assertSameBytes((await echo(the.pool, bytes, "uint8")).data, bytes);
  }
});

test("several tensors share a stream, empty ones too", async () => {
  const sizes = [MIB + 5, 0, 3, MIB / 4, 0, MIB / 2];
  const inputs = Object.fromEntries(sizes.map((size, i) => [`x${i}`, randomFloats(size, i + 1)]));
  const nodes = Object.fromEntries(
    Object.keys(inputs)
      .reverse()
      .map((name) => [name, gy.input(name, "float32")]),
  );
  const { outputs } = await the.pool.run(nodes, { inputs });
  for (const name in inputs) assertSameBytes(outputs[name].data, inputs[name]);
});

test("a small request may have a large answer, and a constant may be large", async () => {
  const ones = Array(1500).fill(1);
  const product = gy.mul(gy.unsqueeze(ones, [1]), ones);
  assertSameBytes(
    (await the.pool.run({ product })).outputs.product.data,
    new Float32Array(1500 ** 2).fill(1),
  );
  const value = randomFloats(2 * MIB);
  assertSameBytes((await the.pool.run({ out: gy.identity(value) })).outputs.out.data, value);
});

test(
  "uint8 [2147483649] comes back the same, and is copied only once",
  { skip: "GPUYARD_SKIP_LARGE" in process.env && "GPUYARD_SKIP_LARGE is set" },
  async (t) => {
    const pool = await connect(t, await startServer(t));
    const bytes = Buffer.alloc(2 ** 31 + 1, new Uint8Array(randomFloats(1009).buffer));
    const x = gy.input("x", "uint8");
    const { outputs } = await pool.run(
      { out: gy.identity(x) },
      { inputs: { x: bytes }, device: "/cpu:0" },
    );
    assert.deepEqual(outputs.out.shape, [2147483649]);
    for (const start of [0, 2 ** 30, 2 ** 31]) {
      assertSameBytes(
        ...[outputs.out.data, bytes].map((all) => all.subarray(start, start + 2 ** 30)),
      );
    }
    // The input, its copy and the output.
    assert.ok(process.resourceUsage().maxRSS * 1024 < 3.5 * bytes.length);
  },
);

test("past the server's cap, a tensor is refused before its upload", async (t) => {
  const server = await startServer(t, { flags: ["--host-memory", "256MiB"] });
  const { forward, pool } = await connectByForward(t, server);
  await assert.rejects(echo(pool, new Uint8Array(257 * MIB), "uint8"), {
    reason: "OUT_OF_MEMORY",
  });
  assert.ok(forward.sentBytes < 64 * MIB);
  assert.deepEqual((await echo(pool, [1], "uint8")).toArray(), [1]);
});

test("an upload goes no faster than the server reads", async (t) => {
  const server = await startServer(t);
  const pool = await connect(t, server, { keepaliveMs: Infinity });
  const bytes = new Uint8Array(256 * MIB);
  let fraction = 0;
  server.process.kill("SIGSTOP");
  const upload = pool.put(bytes, {
    timeoutMs: 300,
    onProgress: (progress) => ({ fraction } = progress),
  });
  const error = await upload.catch((thrown) => thrown);
  server.process.kill("SIGCONT");
  assert.ok(error instanceof gy.DeadlineExceededError);
  assert.ok(fraction < 0.25);
});

test("empty shapes work on a GPU", async () => {
  for (const shape of [[0], [2, 0]]) {
    const x = gy.input("x", "float32");
    const { outputs } = await the.pool.run(
      { out: gy.add(x, x) },
      { inputs: { x: gy.tensor([], shape) }, device: "/gpu:0" },
    );
    assert.deepEqual([outputs.out.shape, outputs.out.data], [shape, new Float32Array(0)]);
  }
});

test("every dtype comes back in its typed array", async () => {
  for (const [dtype, array, values] of [
    ["float32", Float32Array, [NaN, -Infinity, -0, 0.5]],
    ["float64", Float64Array, [0.1]],
    ["float16", Uint16Array, [1.5, -65504]],
    ["bfloat16", Uint16Array, [2 ** 100]],
    ["int32", Int32Array, [-(2 ** 31)]],
    ["int64", BigInt64Array, [-(2n ** 63n)]],
    ["uint8", Uint8Array, [255]],
    ["int8", Int8Array, [-128]],
    ["bool", Uint8Array, [true, false]],
  ]) {
    const out = await echo(the.pool, values, dtype, { device: "/gpu:0" });
    assert.deepEqual([out.dtype, out.data.constructor, out.toArray()], [dtype, array, values]);
    assert.deepEqual(await echo(the.pool, out, dtype), out);
  }
});

test("int64 9007199254740993 is exact, and refused as a plain number", async () => {
  const exact = BigInt64Array.of(9007199254740993n);
  assert.deepEqual((await echo(the.pool, exact, "int64")).data, exact);
  assert.deepEqual(
    (await the.pool.run({ out: gy.constant([9007199254740993n]) })).outputs.out.data,
    exact,
  );
  await assert.rejects(echo(the.pool, [Number(exact[0])], "int64"), {
    reason: "INVALID_TENSOR",
    message: /input "x".*safe range/,
  });
});

test("local calls ignore a proxy that other gRPC clients use", async (t) => {
  let seen = 0;
  const proxy = await listen(t, (socket) => {
    seen++;
    socket.destroy();
  });
  const url = `http://${proxy.address}`;
  const env = {
    http_proxy: url,
    https_proxy: url,
    grpc_proxy: url,
    no_proxy: "",
    no_grpc_proxy: "",
  };
  const { address } = the.server;

  const ours = `
    import * as gy from "gpuyard";
    const pools = [gy.connect("${address}"), gy.connect("${address.replace("127.0.0.1", "localhost")}"), gy.local()];
    for (const pool of await Promise.all(pools)) {
      console.log((await pool.run({ out: gy.add(1, 2) })).outputs.out.toArray());
    }`;
  assert.equal((await runScript(ours, { env })).stdout, "3\n3\n3\n");
  assert.equal(seen, 0);

  const bare = `
    const { Client, credentials } = require("@grpc/grpc-js");
    const client = new Client("${address}", credentials.createInsecure());
    client.waitForReady(Date.now() + 500, () => client.close());`;
  await runScript(bare, { env });
  assert.ok(seen > 0);
});

test("a quiet call outlasts many keepalive pings", async (t) => {
  const PING_HEADER = Buffer.from([0, 0, 8, 6, 0, 0, 0, 0, 0]);
  const { forward, pool } = await connectByForward(t, the.server, { keepaliveMs: 10 });
  const release = await holdGpu(t, pool);
  let pings = 0;
  forward.onSent = (bytes) => (pings += bytes.includes(PING_HEADER));
  const calls = [pool.run(smallJob()), pool.run(smallJob(), { onProgress() {} })];
  await until(() => pings >= 50);
  release();
  for (const { outputs } of await Promise.all(calls))
    assert.deepEqual(outputs.out.toArray(), [[11]]);
  assert.equal(forward.connections, 1);
});

test("a local client is its operating-system user, over TCP or a Unix socket", async (t) => {
  const server = await startServer(t, { listen: `unix:${join(newFolder(), "s")}` });
  for (const pool of [the.pool, await connect(t, server)]) {
    assert.equal(pool.user, userInfo().username);
    const resident = await pool.put(1);
    assert.equal(resident.owner, pool.user);
    await resident.free();
  }
});

test("large tensors stream through a port forward", async (t) => {
  const { forward, pool } = await connectByForward(t, the.server);
  const floats = randomFloats(2 * MIB);
  assertSameBytes((await echo(pool, floats, "float32")).data, floats);
  assert.ok(forward.sentBytes > floats.byteLength);
});

test("a client that cannot reach the local socket works as a guest", async (t) => {
  // Abstract sockets belong to a network namespace, so this server is as good as remote.
  const prefix = ["unshare", "--map-root-user", "--net"];
  if (spawnSync(prefix[0], [...prefix.slice(1), "true"]).status !== 0)
    return t.skip("this user cannot make a network namespace");
  const server = await startServer(t, { prefix, listen: `unix:${join(newFolder(), "s")}` });
  const { pool } = await connectByForward(t, server);
  assert.match(pool.user, /^guest:/);
  const floats = randomFloats(2 * MIB);
  assertSameBytes((await (await pool.put(floats)).download()).data, floats);
});
