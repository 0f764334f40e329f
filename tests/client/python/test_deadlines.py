"""Every wait ends by the caller's deadline, and says what it was for.

A wait that ignored the deadline would end in another error, or would name something else.
"""

import contextlib
import os
import signal
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import doubling, echo, frozen_cpu
from gpuyard import _known_servers, _lease_queue, _residents, _session
from harness import Server, eventually

TIMEOUT = 0.2
LARGE = np.ones(1 << 20, "float32")


@pytest.fixture(autouse=True)
def no_other_limits(monkeypatch):
    """With these out of the way, a wait that relies on one of them hangs the test."""
    monkeypatch.setattr(_session, "_ANSWER_SECONDS", 1e6)
    monkeypatch.setattr(_residents, "_FAREWELL_SECONDS", 1e6)
    monkeypatch.setattr(_lease_queue, "_FAREWELL_SECONDS", 1e6)


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        threads = Path(f"/proc/{pid}/task")
        eventually(lambda: all(") T " in it.read_text() for it in threads.glob("*/stat")))
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def waited_for(call, *arguments, **options):
    with pytest.raises(gy.DeadlineExceededError) as caught:
        call(*arguments, timeout=TIMEOUT, **options)
    what = caught.value.fields["waiting_for"]
    assert caught.value.reason == "TIMEOUT"
    assert caught.value.message == f"the call passed its timeout of 0.2 s while waiting for {what}"
    return what


def test_calls_to_a_stopped_server(own_server, own_pool):
    pool, server = own_pool, f"the server at {own_server.address}"
    tensor, step = pool.put(LARGE), pool.prepare(doubling())
    with stopped(own_server.process.pid):
        for call in (pool.devices, tensor.numpy, tensor.free, pool.job("j").result):
            assert waited_for(call) == f"an answer from {server}"
        assert waited_for(step, {"x": [1]}) == f"an answer from {server}"
        assert waited_for(echo, pool, LARGE) == f"shared memory from {server}"
        # That ended the local session, so this is a handshake.
        assert waited_for(pool.put, LARGE) == f"an answer from {server}"
    assert np.array_equal(echo(pool, LARGE), LARGE)
    assert not pool.user.startswith("guest")


def test_an_upload_to_a_stopped_server(own_server):
    pool = gy.connect(own_server.address, shared_memory=False)
    with pool, stopped(own_server.process.pid):
        for call in (pool.run, pool.submit):
            what = waited_for(call, doubling(), {"x": np.tile(LARGE, 32)})
            assert what == f"the server at {own_server.address} to take the inputs"
        # These find the connection full.
        for call in (pool.devices, pool.job("j").result):
            assert waited_for(call) == f"an answer from the server at {own_server.address}"
        # The kernel gives up on a full connection in the end, which would end any wait too.
        assert pool._first._channel.is_connected()
        pool.close()


def test_behind_a_thread_that_has_no_timeout(own_server, own_pool):
    with stopped(own_server.process.pid):
        patient = own_pool.run_future(doubling(), {"x": LARGE})
        eventually(own_pool._first._session._asking.locked)
        assert waited_for(echo, own_pool, LARGE).startswith("shared memory")
    assert np.array_equal(patient.result()["y"], LARGE * 2)
    with stopped(own_server.process.pid):
        patient = own_pool.run_future(doubling(), {"x": LARGE})
        eventually(own_pool._first._session._asking.locked)
        own_pool.close()
        assert patient.exception().reason == "POOL_CLOSED"


def test_cleaning_up_after_a_timeout(own_server, own_pool):
    notices, other = [], gy.connect(own_server.address)
    held = SimpleNamespace(tensor=other.put(LARGE), lease=other.lease())
    lease = own_pool.lease(on_notice=notices.append)
    with stopped(own_server.process.pid):
        with lease:
            waited_for(own_pool.devices)
        waited_for(held.tensor.numpy)
        other.close()
    assert [notice.kind for notice in notices] == ["unreleased"]
    eventually(lambda: all(it.id != lease.id or it.state != "held" for it in own_pool.leases()))


def test_a_wait_for_a_lease_from_a_stopped_server(own_server, own_pool, monkeypatch):
    monkeypatch.setattr(_lease_queue, "_VERDICT_SECONDS", 0.1)
    with stopped(own_server.process.pid):
        assert waited_for(lambda timeout: own_pool.lease(wait=timeout)).startswith("an answer")


def test_a_server_that_has_gone(own_server):
    with gy.connect(own_server.address, connect_timeout=600) as pool:
        own_server.kill()
        assert waited_for(pool.devices).endswith("to come back")


def test_a_detached_job_names_what_holds_it_up(own_pool):
    with own_pool.lease(devices="/gpu:0"):
        job = own_pool.submit({"y": -gy.input("x")}, {"x": [1]}, device="/gpu:0")
        eventually(lambda: waited_for(job.result).startswith(f"job {job.id}, which is waiting ("))
    assert job.result()["y"].tolist() == [-1]


@pytest.mark.parametrize("progress", [False, lambda _: None])
def test_the_server_says_what_a_job_waited_for(own_pool, monkeypatch, progress):
    monkeypatch.setattr("gpuyard._connection._VERDICT_SECONDS", 30)
    with frozen_cpu(own_pool), pytest.raises(gy.DeadlineExceededError) as caught:
        own_pool.run(doubling(), {"x": [1]}, timeout=TIMEOUT, progress=progress)
    assert (caught.value.reason, caught.value.fields["state"]) == ("TIMEOUT", "running")
    assert caught.value.message.startswith("the call passed its timeout of 0.2 s: ")


def test_a_stopped_node_of_a_cluster(own_server):
    with (
        Server() as other,
        gy.connect([own_server.address, other.address]) as pool,
        stopped(other.process.pid),
    ):
        for call in (pool.release_lease, lambda id, timeout: pool.tensor(id, timeout=timeout)):
            assert waited_for(call, "unknown").startswith(("a node of", "an answer"))

        def is_passed_over():
            with contextlib.suppress(gy.DeadlineExceededError):
                return pool.devices(timeout=TIMEOUT)

        eventually(is_passed_over)


def test_a_stopped_private_server_exits_by_itself():
    pool = gy.local()
    process = pool._lifetime._server._process
    with stopped(process.pid):
        pool.close()
    assert process.returncode == 0


def test_a_silent_name_server(monkeypatch):
    answered = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: answered.wait() and [])
    try:
        with pytest.raises(gy.UnavailableError, match=r"name server gave no answer in 0\.1 s"):
            gy.connect("dns:nodes.test:1", connect_timeout=0.1)
        # Otherwise the check of who serves a local address would be skipped.
        with pytest.raises(TimeoutError):
            _known_servers.listener_at("node.test:1", 0.1)
    finally:
        answered.set()
