"""What real machines bring: shared storage, pods that move, socket paths, and connection files."""

import contextlib
import json
import os
import sqlite3
import stat
import subprocess
import sys

import gpuyard as gy
import pytest
from harness import BIN, ROOT, Server, eventually, run_cli, run_node
from reference import plus_one

# It makes every file system look like NFS.
FALSE_NFS = """
#include <sys/statfs.h>
int statfs(const char* path, struct statfs* disk) { disk->f_type = 0x6969; return 0; }
"""
# Each prints the addresses of its nodes that serve, for every line that it reads.
FOLLOWERS = {
    "python": [
        sys.executable,
        "-c",
        """
import sys, gpuyard as gy
with gy.connect(sys.argv[1]) as pool:
    for _ in sys.stdin:
        print(*(it.address for it in pool.servers() if it.state == "serving"), flush=True)
""",
    ],
    "node": [
        "node",
        "--input-type=module",
        "--eval",
        """
import * as gy from "gpuyard";
import { createInterface } from "node:readline";
const pool = await gy.connect(process.argv[1]);
for await (const _ of createInterface(process.stdin)) {
  const serving = (await pool.servers()).filter((it) => it.state === "serving");
  console.log(serving.map((it) => it.address).join(" "));
}
await pool.close();
""",
    ],
}


def connection_file(folder, address):
    file = folder / "ann.json"
    words = ("--access-dir", folder / "access", "--output", file, "--server", address)
    run_cli("access", "add", "ann", *words)
    return file


def point_at(file, *addresses):
    file.write_text(json.dumps({**json.loads(file.read_text()), "addresses": addresses}))


def journal_mode(folder):
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as database:
        return database.execute("PRAGMA journal_mode").fetchone()[0]


@pytest.mark.release_only
def test_state_on_shared_storage_has_no_write_ahead_log(tmp_path):
    shim, state = tmp_path / "nfs.so", tmp_path / "state"
    compile = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-xc", "-", "-o", shim]
    subprocess.run(compile, input=FALSE_NFS, text=True, check=True)
    ids = []
    # Each server is killed, so the first leaves its lease in a log.
    for env in ({}, {"LD_PRELOAD": shim}, {"LD_PRELOAD": shim}):
        server = Server("--emulate-gpus", 3, "--state-dir", state, env=env)
        with server, gy.connect(server.address) as pool:
            assert [it.id for it in pool.leases()] == ids
            ids.append(pool.lease(duration=600).id)
            server.kill()
        if env:
            assert not (state / "state.db-wal").exists()
            assert journal_mode(state) != "wal"


@pytest.mark.parametrize("name", ["a#b", "a?b=c", "a%41", "100%", "a b"])
def test_a_socket_is_where_its_path_says_and_open_to_all(tmp_path, name):
    with Server(listen=f"unix:{tmp_path}/{name}") as server:
        assert [it.name for it in tmp_path.iterdir() if it.is_socket()] == [name]
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o666
        with gy.connect(server.address) as pool:
            assert pool.run(plus_one(), {"x": [1]})["y"] == 2
        assert server.address in run_cli("version", "--address", server.address)
        script = "const p = await gy.connect(args[0]); console.log(p.user); await p.close();"
        assert run_node(script, server.address) == pool.user


class Pods:
    """Servers that share a port, and a name that only the clients started here can look up."""

    def __init__(self, folder, stack, tls):
        self._folder, self._stack, self._tls = folder, stack, tls
        self._hosts = folder / "hosts"
        self.servers, self.port = {}, 0
        file = connection_file(folder, "dns:pods.test:1")
        for host in ("127.0.0.2", "127.0.0.3"):
            self.start(host)
        self.address = f"dns:pods.test:{self.port}"
        if tls:
            point_at(file, self.address)
            self.address = file

    def start(self, host):
        listen = f"{'tls:' if self._tls else ''}{host}:{self.port}"
        flags = ("--emulate-gpus", 1, "--access-dir", self._folder / "access")
        server = self.servers[host] = self._stack.enter_context(Server(*flags, listen=listen))
        self.port = int(server.address.split(":")[1])
        self._hosts.write_text("".join(f"{it} pods.test\n" for it in self.servers))

    def move(self, old, new):
        self.servers.pop(old).kill()
        self.start(new)

    def client(self, *words, stderr=None):
        mount = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
        command = [*mount, self._hosts, *words, self.address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        process = self._stack.enter_context(subprocess.Popen(command, cwd=ROOT, text=True, **pipes))
        self._stack.callback(process.kill)
        return process


@pytest.mark.parametrize("tls", [False, True])
def test_every_client_finds_a_pod_that_came_back_elsewhere(tmp_path, tls):
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("this user cannot make a mount namespace")

    def serving(follower):
        print(file=follower.stdin, flush=True)
        return [it.split(":")[0] for it in follower.stdout.readline().split()]

    with contextlib.ExitStack() as stack:
        pods = Pods(tmp_path, stack, tls)
        followers = [pods.client(*words) for words in FOLLOWERS.values()]
        assert [serving(it) for it in followers] == [["127.0.0.2", "127.0.0.3"]] * 2
        # The second request waits for the first one's GPU, which is free on the new pod.
        acquire = (BIN / "gpuyard", "lease", "acquire", "--device", "/task:0/gpu:0", "--address")
        assert pods.client(*acquire).wait() == 0
        waiter = pods.client(*acquire, stderr=subprocess.PIPE)
        assert "in the queue" in waiter.stderr.readline()
        pods.move("127.0.0.2", "127.0.0.4")
        # The node that stayed keeps its task.
        eventually(lambda: [serving(it) for it in followers] == [["127.0.0.4", "127.0.0.3"]] * 2)
        assert waiter.wait() == 0, waiter.stderr.read()


def test_a_connection_file_leases_on_the_servers_own_machine(tmp_path):
    file = connection_file(tmp_path, "127.0.0.1:1")
    flags = ("--emulate-gpus", 1, "--access-dir", tmp_path / "access")
    with Server(*flags, listen="tls:127.0.0.1:0") as server:
        point_at(file, server.address)
        with gy.connect(str(file)) as pool:
            with pool.lease() as lease:
                (uuid,) = lease.uuids
            show = ("--", "printenv", "CUDA_VISIBLE_DEVICES")
            assert run_cli("lease", "run", "--address", file, *show).strip() == uuid
            eventually(lambda: not pool.leases())
            script = """const pool = await gy.connect(args[0]);
                console.log((await pool.lease()).uuids[0]); await pool.close();"""
            assert run_node(script, file) == uuid
            words = ("lease", "acquire", "--address", file, "--owner", "bob")
            assert "needs the role admin" in run_cli(*words, status=1)


def test_a_lease_goes_to_the_node_on_this_machine(start):
    if subprocess.run(["unshare", "--net", "true"], check=False).returncode:
        pytest.skip("this user cannot make a network namespace")
    far = start("--emulate-gpus", 1, listen="unix", prefix=["unshare", "--net"])
    address = ",".join([*[far.address] * 7, start("--emulate-gpus", 1).address])
    with gy.connect(address) as pool:
        for _ in range(3):
            with pool.lease() as lease:
                assert lease.gpus[0].name == "/task:7/device:GPU:0"
    script = """const pool = await gy.connect(args[0].split(","));
        console.log((await pool.lease()).gpus[0].name); await pool.close();"""
    assert run_node(script, address) == "/task:7/device:GPU:0"
