"""Large tensors, proxies, and a server that is out of the local socket's reach."""

import contextlib
import filecmp
import hashlib
import hmac
import os
import re
import select
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
from gpuyard._api import messages
from harness import Server

OWN_NETWORK = ["unshare", "--user", "--map-root-user", "--net"]


class PortForward:
    """Passes a loopback port on to a Unix socket, as `ssh -L` does, and counts the bytes."""

    def __init__(self, path):
        self.bytes = {"up": 0, "down": 0}
        self.connections = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=[str(path)], daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, path):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=[near, path], daemon=True).start()

    def _serve(self, near, path):
        with near, socket.socket(socket.AF_UNIX) as far:
            far.connect(path)
            down = threading.Thread(target=self._pump, args=[far, near, "down"], daemon=True)
            down.start()
            self._pump(near, far, "up")
            down.join()

    def _pump(self, source, sink, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                self.bytes[direction] += len(data)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def forward(cli, tmp_path_factory):
    """The only way to a server in another network namespace."""
    if subprocess.run([*OWN_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")
    path = tmp_path_factory.mktemp("far") / "socket"
    with (
        Server(
            "--host-memory", "6GiB", "--emulate-gpus", 1, listen=f"unix:{path}", prefix=OWN_NETWORK
        ),
        contextlib.closing(PortForward(path)) as link,
    ):
        cli.env["GPUYARD_ADDRESS"] = link.address
        yield link


def echo_8_mib(cli):
    array = np.random.default_rng(1).random(2 << 20, np.float32)
    np.save(cli.folder / "x.npy", array)
    assert cli.echo("float32").tobytes() == array.tobytes()


def test_a_port_forward_on_one_machine_still_shares_memory(cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("near") / "socket"
    with Server(listen=f"unix:{path}"), contextlib.closing(PortForward(path)) as link:
        cli.env["GPUYARD_ADDRESS"] = link.address
        echo_8_mib(cli)
    assert max(link.bytes.values()) < 1 << 20


def test_tensors_stream_through_a_port_forward(cli, forward):
    echo_8_mib(cli)
    assert min(forward.bytes.values()) > 8 << 20


def test_lease_run_picks_the_node_that_is_on_this_machine(cli, forward):
    with Server("--emulate-gpus", 1) as near:
        cli.env["GPUYARD_ADDRESS"] = ",".join([*[forward.address] * 7, near.address])
        for _ in range(3):
            done = cli("lease", "run", "--", "true")
            assert "/task:7/device:GPU:0 is emulated" in done.stderr
    cli.env["GPUYARD_ADDRESS"] = f"{forward.address},{forward.address}"
    assert "another machine" in cli.error("lease", "run", "--", "true")


def test_a_guest_keeps_its_identity_and_its_results_to_itself(cli, forward):
    def use_state(name):
        cli.env["XDG_STATE_HOME"] = str(cli.folder / name)
        return cli.folder / name / "gpuyard/client/key"

    key = use_state("ann")
    racers = [cli.start("version") for _ in range(4)]
    assert len({racer.communicate()[0] for racer in racers}) == 1
    assert re.fullmatch("[0-9a-f]{64}\n", key.read_text())
    assert [it.stat().st_mode & 0o777 for it in (key, key.parent)] == [0o600, 0o700]
    (server,) = cli.json("version")["servers"]
    sent = hmac.new(key.read_bytes().strip(), server["node_id"].encode(), "sha256").hexdigest()
    assert server["user"] == f"guest:{hashlib.sha256(sent.encode()).hexdigest()[:16]}"
    graph = cli.graph(("y", "RandomUniform", [], {"shape": [1]}))
    id = cli("submit", graph).stdout.strip()
    cli("result", id)

    key = use_state("bo")
    assert cli.json("result", id, status=1)["error"]["reason"] == "JOB_NOT_FOUND"
    key.write_text("short\n")
    error = cli.json("devices", status=1)["error"]
    assert (error["reason"], str(key) in error["message"]) == ("BAD_CLIENT_KEY", True)

    use_state("graph.json/no_folder")
    cli("run", graph)
    assert cli.json("submit", graph, status=1)["error"]["reason"] == "NO_IDENTITY"


def test_a_caller_with_a_local_session_makes_no_key(cli):
    cli.env["XDG_STATE_HOME"] = str(cli.folder)
    cli("devices")
    assert [it.name for it in (cli.folder / "gpuyard/client").iterdir()] == ["servers"]


class HollowServer(grpc.GenericRpcHandler):
    """Names itself, and ends each stream at once, with OK."""

    def __init__(self, name):
        self.name = name

    def service(self, call):
        if call.method.endswith("/GetServer"):
            reply = messages.GetServerResponse(instance_id=self.name).SerializeToString()
            return grpc.unary_unary_rpc_method_handler(lambda *_: reply)
        if call.method.endswith("/Run"):
            return grpc.unary_unary_rpc_method_handler(lambda *_: b"")
        return grpc.stream_stream_rpc_method_handler(lambda *_: iter(()))


def test_an_empty_reply_is_a_bad_response(cli):
    hollow = grpc.server(ThreadPoolExecutor(2), [HollowServer(f"hollow-{os.getpid()}")])
    cli.env["GPUYARD_ADDRESS"] = f"127.0.0.1:{hollow.add_insecure_port('127.0.0.1:0')}"
    hollow.start()
    try:
        graph = cli.graph(("y", "RandomUniform", [], {"shape": [1]}))
        for words in (("run", graph), ("lease", "acquire")):
            assert cli.json(*words, status=1)["error"]["reason"] == "BAD_RESPONSE"
    finally:
        hollow.stop(None).wait()


@pytest.mark.large
def test_a_tensor_past_2_to_the_31_streams(cli, forward):
    if psutil.virtual_memory().available < 10 << 30:
        pytest.skip("it needs 10 GiB of free memory")
    size = 2**31 + 1
    source, copy = cli.folder / "x.npy", cli.folder / "out/y.npy"
    try:
        array = np.lib.format.open_memmap(source, "w+", np.uint8, (size,))
        # The file stays sparse, and yet no two chunks are alike.
        marks = np.arange(0, size, 500_009)
        array[marks] = np.random.default_rng(1).integers(1, 256, len(marks))
        array[-1] = 7
        array.flush()
        assert cli.echo("uint8").shape == (size,)
        assert filecmp.cmp(source, copy, shallow=False)
    finally:
        source.unlink()
        copy.unlink(missing_ok=True)
    assert min(forward.bytes.values()) > size


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_local_calls_ignore_the_proxy(cli, server, host):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        cli.env = {name: value for name, value in cli.env.items() if "proxy" not in name.lower()}
        for name in ("http_proxy", "https_proxy", "grpc_proxy"):
            cli.env[name] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        assert cli.json("devices", "--address", server.address.replace("127.0.0.1", host))[
            "devices"
        ]
        assert select.select([proxy], [], [], 0)[0] == []


@pytest.mark.skipif("GPUYARD_SLOW_TESTS" not in os.environ, reason="set GPUYARD_SLOW_TESTS=1")
def test_a_call_that_is_quiet_for_minutes_is_pinged_and_kept(cli, forward):
    with cli.start("devices", "--watch", "--json", "--timeout", "170s") as watch:
        watch.stdout.readline()
        # A server with gRPC's defaults hangs up at the third ping.
        for _ in range(4):
            sent = forward.bytes["up"]
            time.sleep(40)
            assert forward.bytes["up"] > sent
        assert watch.communicate() == ("", "")
    assert (watch.returncode, forward.connections) == (0, 1)
