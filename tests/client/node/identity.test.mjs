// Who a client is to its server, and who it takes the server to be.
import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import {
  chownSync,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { hostname } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import * as gy from "gpuyard";
import {
  connect,
  newFolder,
  runScript,
  shared,
  smallJob,
  startForward,
  startServer,
  until,
} from "./harness.mjs";

const the = shared();
const NOBODY = 65534;
const AS_NOBODY = { uid: NOBODY, gid: NOBODY, cwd: "/" };
const NEEDS_ROOT = {
  skip:
    spawnSync(process.execPath, ["--version"], AS_NOBODY).status !== 0 &&
    "this user cannot run node as a second account",
};
// Abstract sockets belong to a network namespace, so a server in another one is as good as remote.
const REMOTE = ["unshare", "--map-root-user", "--net"];
const NEEDS_NAMESPACES = {
  skip:
    spawnSync(REMOTE[0], [...REMOTE.slice(1), "true"]).status !== 0 &&
    "this user cannot make a network namespace",
};

/** Makes this process a new user, as far as the state folder goes, and gives the clients' folder. */
function newUser() {
  process.env.XDG_STATE_HOME = newFolder();
  return join(process.env.XDG_STATE_HOME, "gpuyard/client");
}

function userWithNoStateFolder() {
  process.env.XDG_STATE_HOME = join(newFolder(), "file");
  writeFileSync(process.env.XDG_STATE_HOME, "");
}

async function startRemote(t) {
  const server = await startServer(t, { prefix: REMOTE, listen: `unix:${join(newFolder(), "s")}` });
  return startForward(t, server);
}

test("each user of a port forward is a guest of its own", NEEDS_NAMESPACES, async (t) => {
  const forward = await startRemote(t);
  const folder = newUser();
  const [alice, twin] = await Promise.all([connect(t, forward), connect(t, forward)]);
  assert.match(alice.user, /^guest:[0-9a-f]{16}$/);
  assert.equal(twin.user, alice.user);
  assert.match(readFileSync(join(folder, "key"), "utf8"), /^[0-9a-f]{64}\n$/);
  assert.deepEqual(
    [join(folder, "key"), folder].map((path) => statSync(path).mode & 0o777),
    [0o600, 0o700],
  );

  await alice.put([7], { name: "mine", lifetimeMs: 60_000 });
  const { id } = await alice.submit(smallJob());
  const script = `
    import { connect } from "gpuyard";
    const pool = await connect("${forward.address}");
    console.log((await (await pool.tensor("mine")).download()).toArray());`;
  assert.equal((await runScript(script)).stdout, "[ 7 ]\n");
  assert.notEqual((await connect(t, await startRemote(t))).user, alice.user);

  newUser();
  const bob = await connect(t, forward);
  assert.notEqual(bob.user, alice.user);
  assert.deepEqual(await bob.tensors(), []);
  await assert.rejects((await bob.job(id)).result(), gy.GpuyardError);

  await forward.target.stop();
  await forward.target.start();
  assert.deepEqual((await (await alice.job(id)).result()).outputs.out.toArray(), [[11]]);
});

test(
  "a guest whose key cannot be stored keeps nothing beyond its process",
  NEEDS_NAMESPACES,
  async (t) => {
    const forward = await startRemote(t);
    userWithNoStateFolder();
    const [pool, twin] = [await connect(t, forward), await connect(t, forward)];
    assert.equal(twin.user, pool.user);
    assert.deepEqual((await (await pool.put([1])).download()).toArray(), [1]);
    await assert.rejects(pool.submit(smallJob()), { reason: "NO_IDENTITY" });
  },
);

test("a damaged key is named, and a local client never reads it", NEEDS_NAMESPACES, async (t) => {
  const file = join(newUser(), "key");
  await connect(t, the.server);
  assert.ok(!existsSync(file));
  writeFileSync(file, "secret\n");
  await connect(t, the.server);
  const { address } = await startRemote(t);
  await assert.rejects(gy.connect(address), { reason: "BAD_CLIENT_KEY", fields: { file } });
});

/** Another account listens at `address`, and passes all that it gets to the shared server. */
async function startImpostor(t, address) {
  const script = `
    const net = require("node:net");
    const received = [];
    const listener = net.createServer((near) => {
      const far = net.connect(${the.server.address.split(":")[1]}, "127.0.0.1");
      near.on("data", (bytes) => received.push(bytes));
      for (const [from, to] of [[near, far], [far, near]])
        from.on("error", () => {}).on("close", () => to.destroy()).pipe(to);
    });
    listener.listen(${address.split(":")[1]}, "127.0.0.1", () => process.send("listening"));
    process.on("message", () => {
      listener.close();
      process.send(Buffer.concat(received).toString("latin1"));
    });`;
  const child = spawn(process.execPath, ["--eval", script], {
    stdio: ["ignore", "inherit", "inherit", "ipc"],
    ...AS_NOBODY,
  });
  t.after(() => child.kill());
  assert.equal((await Promise.race([once(child, "message"), once(child, "exit")]))[0], "listening");
  return {
    /** Keeps the connections that it has, and gives all that clients have sent it. */
    async stopListening() {
      child.send("stop");
      return (await once(child, "message"))[0];
    },
  };
}

for (const [host, isStored] of [
  ["127.0.0.1", true],
  ["localhost", false],
]) {
  const memory = isStored ? "on disk" : "in the process";
  test(
    `another account at ${host} is sent nothing, by a memory ${memory}`,
    NEEDS_ROOT,
    async (t) => {
      if (isStored) newUser();
      else userWithNoStateFolder();
      const server = await startServer(t);
      const address = server.address.replace("127.0.0.1", host);
      const idle = await connect(t, { address });
      const waiting = await connect(t, { address }, { reconnectMs: 60_000 });
      const secretJob = { out: gy.add(1, 2, { name: "my-secret-node" }) };
      const refusal = {
        reason: "SERVER_CHANGED",
        fields: { address, expected: "0", found: `${NOBODY}` },
      };

      await server.kill();
      const retried = assert.rejects(waiting.run(secretJob), refusal);
      const impostor = await startImpostor(t, server.address);
      await retried;
      await assert.rejects(idle.run(secretJob), refusal);
      await assert.rejects(gy.connect(address), refusal);
      const received = await impostor.stopListening();
      assert.match(received, /^PRI \* HTTP\/2/);
      assert.doesNotMatch(received, /my-secret-node/);

      await server.start();
      await idle.run(secretJob);
      assert.doesNotMatch(await impostor.stopListening(), /my-secret-node/);
    },
  );
}

test("a watch does not follow its address to another account", NEEDS_ROOT, async (t) => {
  newUser();
  const server = await startServer(t);
  const watch = (await connect(t, server, { reconnectMs: 60_000 })).watchDevices();
  await watch.next();
  await server.kill();
  await startImpostor(t, server.address);
  await assert.rejects(
    until(async () => (await watch.next()).done),
    { reason: "SERVER_CHANGED" },
  );
});

test("a socket's new owner is accepted once its file is deleted", NEEDS_ROOT, async (t) => {
  const path = join(newFolder(), "s");
  const name = `unix-${createHash("sha256").update(path).digest("hex").slice(0, 16)}`;
  const file = join(newUser(), "servers", hostname(), name);
  const server = await startServer(t, { listen: `unix:${path}` });
  await connect(t, server);
  assert.equal(readFileSync(file, "utf8"), "0\n");
  chownSync(path, NOBODY, NOBODY);
  await assert.rejects(gy.connect(server.address), ({ message }) =>
    ["uid 0", `uid ${NOBODY}`, `gpuyard trust ${server.address}`, file].every((part) =>
      message.includes(part),
    ),
  );
  rmSync(file);
  await connect(t, server);
  assert.equal(readFileSync(file, "utf8"), `${NOBODY}\n`);
});

test("every spelling of a port shares one memory, and a private server has none", async () => {
  const port = the.server.address.split(":")[1];
  const folder = newUser();
  await (await gy.local()).close();
  assert.ok(!existsSync(folder));

  const file = join(folder, "servers", hostname(), `tcp-${port}`);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, "12345\n");
  for (const host of ["127.0.0.1", "localhost", "0.0.0.0"]) {
    const address = `${host}:${port}`;
    await assert.rejects(gy.connect(address), {
      fields: { address, expected: "12345", found: `${process.getuid()}` },
    });
  }
});
