"""Finding a server, starting one, losing one and finding it again."""

import contextlib
import functools
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import Forwarder, doubling, random_array
from gpuyard._control import Control
from harness import BIN, ROOT, Server, eventually

from client.python import support


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_an_unreachable_server_is_an_error_that_names_it(listening):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(gy.UnavailableError, match=f"{address}.*gpuyard-server") as caught:
            gy.connect(address, connect_timeout=0.2)
    assert caught.value.reason == "SERVER_UNREACHABLE"


@pytest.mark.parametrize("form", ["http://{}", "{}/", "{}00000", " {}", "unix:"])
def test_malformed_addresses(server, form):
    with pytest.raises(gy.InvalidArgumentError, match="host:port"):
        gy.connect(form.format(server.address))


def test_the_default_address():
    support.need_network_namespace()
    script = """if True:
        import fcntl, socket, struct, gpuyard as gy, harness
        SIOCSIFFLAGS, IFF_UP = 0x8914, 1
        fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        with harness.Server(listen="127.0.0.1:7460"), gy.connect() as pool:
            print(pool.address, len(pool.devices()))
    """
    output = support.python(
        "-c", script, address="", prefix=support.NEW_NETWORK, cwd=ROOT / "tests"
    )
    assert output == "127.0.0.1:7460 1\n"


def is_gone(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    return True


def test_a_private_server_takes_flags_and_stops_with_its_pool():
    with gy.local(emulate_gpus=3, emulated_gpu_memory=64 << 20, gpus=[]) as pool:
        assert [gpu.memory_total_bytes for gpu in pool.devices("GPU")] == [64 << 20] * 3
        assert pool.run(doubling(), {"x": 2})["y"] == 4
        assert pool.server_version == gy.__version__
        worker = support.cpu(pool).worker_pid
    eventually(lambda: is_gone(worker))


def test_a_private_server_stops_when_its_pool_is_forgotten():
    pool = gy.local()
    pool.run(doubling(), {"x": 2})
    worker = support.cpu(pool).worker_pid
    with pytest.warns(ResourceWarning):
        del pool
    eventually(lambda: is_gone(worker))


def test_a_tensor_or_a_prepared_graph_keeps_its_forgotten_pool_open():
    script = """if True:
        import gc, gpuyard as gy
        tensor = gy.local().put([7])
        step = gy.local().prepare({"y": gy.input("x") + 1})
        gc.collect()
        print(tensor.numpy(), step({"x": 1})["y"])
    """
    assert support.python("-c", script, address="") == "[7.] 2.0\n"


def test_a_forgotten_pools_tensors_are_freed_at_exit(own_server, own_pool):
    script = "import gpuyard as gy; tensor = gy.connect().put([7])"
    support.python("-c", script, address=own_server.address)
    assert not own_pool.tensors()


def test_a_private_server_survives_ctrl_c_and_stops_when_its_client_dies():
    script = """if True:
        import gpuyard as gy, os, signal
        pool = gy.local()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.killpg(0, signal.SIGINT)
        pool.run({"y": gy.input("x") + 1}, {"x": 1})
        print(pool.devices("CPU")[0].worker_pid, flush=True)
        os._exit(0)
    """
    worker = int(support.python("-c", script, address="", start_new_session=True))
    eventually(lambda: is_gone(worker))


def test_a_private_server_that_cannot_start_says_why():
    with pytest.raises(gy.FailedPreconditionError, match=r"did not start.*host-memory"):
        gy.local(host_memory="plenty")


def test_the_server_program_is_looked_for_in_three_places(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUYARD_SERVER", str(tmp_path / "typo"))
    with pytest.raises(gy.FailedPreconditionError, match="typo"):
        gy.local()
    monkeypatch.delenv("GPUYARD_SERVER")
    for python_folder, path in ((BIN, tmp_path), (tmp_path, BIN), (tmp_path, tmp_path)):
        monkeypatch.setattr(sys, "executable", str(python_folder / "python"))
        monkeypatch.setenv("PATH", str(path))
        if BIN in (python_folder, path):
            gy.local().close()
    with pytest.raises(gy.FailedPreconditionError, match="make build") as caught:
        gy.local()
    assert caught.value.reason == "SERVER_NOT_INSTALLED"


@pytest.mark.parametrize("local", [True, False], ids=["local", "guest"])
@pytest.mark.parametrize("rows", [1, 1000], ids=["small", "large"])
def test_a_prepared_graph_recovers_from_a_restart(tmp_path, local, rows):
    if not local:
        support.need_network_namespace()
    place = {"listen": f"unix:{tmp_path}/s", "prefix": () if local else support.NEW_NETWORK}
    weights, x = random_array(300, 300), random_array(rows, 300)
    start = functools.partial(Server, "--state-dir", tmp_path / "state", **place)
    with start() as first, gy.connect(first.address, connect_timeout=60) as pool:
        step = pool.prepare({"y": gy.input("x") @ weights @ weights.T}, device="/cpu:0")
        user, lost = pool.user, pool.put(x)
        first.kill()
        futures = [step.run_future({"x": x}) for _ in range(4)]
        with start():
            for future in futures:
                np.testing.assert_allclose(future.result()["y"], x @ weights @ weights.T, rtol=1e-4)
            assert (pool.user, len(pool.tensors())) == (user, 2)
            with pytest.raises(gy.NotFoundError):
                step({"x": lost})


def test_a_large_graph_is_sent_once_and_again_after_a_restart(tmp_path):
    weights = random_array(200, 200)
    outputs = {"y": gy.input("x") * weights}
    with (
        Server(listen=f"unix:{tmp_path}/s") as first,
        Forwarder(first.address) as link,
        gy.connect(link.address, connect_timeout=60) as pool,
    ):
        for scale in range(3):
            assert np.array_equal(pool.run(outputs, {"x": scale})["y"], scale * weights)
        assert weights.nbytes < link.sent < 1.5 * weights.nbytes
        first.kill()
        with Server(listen=first.address):
            for scale in range(3):
                assert np.array_equal(pool.run(outputs, {"x": scale})["y"], scale * weights)


def test_a_job_and_a_watch_carry_on_over_a_restart():
    with Server() as first, gy.connect(first.address, connect_timeout=60) as pool:
        watch = pool.watch_devices("GPU")
        assert next(watch) == []
        with support.frozen_cpu(pool):
            future = pool.run_future(doubling(), {"x": 2})
            eventually(lambda: support.cpu(pool).jobs)
            first.kill()
        with Server("--emulate-gpus", 1, listen=first.address):
            assert future.result()["y"] == 4
            assert len(next(watch)) == 1


def test_a_server_that_stays_away_is_an_error(tmp_path):
    with Server(listen=f"unix:{tmp_path}/s") as server:
        pool = gy.connect(server.address, connect_timeout=1)
    with pool:
        with pytest.raises(gy.DeadlineExceededError):
            pool.devices(timeout=0.01)
        with pytest.raises(gy.UnavailableError, match=str(tmp_path)):
            pool.devices()


def test_a_long_call_gets_new_retries_for_each_of_three_outages(pool, monkeypatch):
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now, sleep=lambda _: None)
    monkeypatch.setattr("gpuyard._connection.time", clock)

    def call(*seconds_until_each_failure):
        failures = list(seconds_until_each_failure)

        def attempt(_):
            if not failures:
                return "answered"
            clock.now += failures.pop(0)
            raise gy.UnavailableError("the server has gone")

        return pool._first.retry(attempt, Control(None))

    outage = (3600, 2, 2)
    assert call(*outage * 3) == "answered"
    for failures in (outage * 4, (*outage, 2)):
        with pytest.raises(gy.UnavailableError):
            call(*failures)


def test_a_lost_session_is_opened_again(server):
    array = random_array(1 << 20)
    with Forwarder(server.address) as link, gy.connect(link.address) as pool:
        user = pool.user
        pool._first._session.close()
        assert np.array_equal(support.echo(pool, array), array)
        assert pool.user == user
        assert link.sent < array.nbytes
