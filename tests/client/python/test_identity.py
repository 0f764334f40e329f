"""Who a client is without a local session, and who it takes the server for."""

import hashlib
import os
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import Forwarder, echo
from harness import Server, eventually

from client.python import support

STRANGER = 54321
SECRET = np.frombuffer(b"nobody else may read this", np.uint8)


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/gpuyard/client"


@pytest.fixture(scope="module")
def far_server(tmp_path_factory):
    """Its local socket is out of reach, as that of a server on another machine is."""
    support.need_network_namespace()
    listen = f"unix:{tmp_path_factory.mktemp('far')}/s"
    with Server("--emulate-gpus", 1, listen=listen, prefix=support.NEW_NETWORK) as running:
        yield running


def user_at(address):
    with gy.connect(address) as pool:
        return pool.user


def test_a_guest_keeps_its_identity_and_others_have_theirs(far_server, state, monkeypatch):
    with ThreadPoolExecutor(4) as threads:
        (user,) = set(threads.map(user_at, [far_server.address] * 4))
    assert user.startswith("guest:")
    assert sorted(os.listdir(state)) == ["key", "servers"]
    assert [stat.S_IMODE(p.stat().st_mode) for p in (state, state / "key")] == [0o700, 0o600]
    with gy.connect(far_server.address) as pool:
        pool.put([1], name="mine", lifetime=60)
    script = "import gpuyard as gy; print(gy.connect().tensor('mine').owner)"
    assert support.python("-c", script, address=far_server.address) == f"{user}\n"

    monkeypatch.setenv("XDG_STATE_HOME", str(state / "another"))
    with gy.connect(far_server.address) as pool:
        assert pool.user != user
        assert not pool.tensors()


def test_a_damaged_key_is_named_and_a_local_session_needs_none(far_server, server, state):
    user_at(server.address)
    assert not (state / "key").exists()
    (state / "key").write_text("short\n")
    user_at(server.address)
    with pytest.raises(gy.FailedPreconditionError, match=str(state / "key")) as caught:
        gy.connect(far_server.address)
    assert caught.value.reason == "BAD_CLIENT_KEY"


def test_a_guest_without_a_home_has_an_identity_for_the_process(far_server, tmp_path, state):
    (tmp_path / "state").write_text("a file, where the folder should be")
    with gy.connect(far_server.address) as pool:
        assert pool.user == user_at(far_server.address)
        assert pool.put([7]).numpy() == 7
        with pytest.raises(gy.UnauthenticatedError) as caught:
            pool.put([7], name="lasting", lifetime=60)
        assert caught.value.reason == "NO_IDENTITY"


def strangers_listener(port, host="127.0.0.1"):
    """A socket that a process of another account has made."""
    if os.getuid() != 0:
        pytest.skip("only root can act as another user")
    script = f"""if True:
        import array, os, socket
        os.setuid({STRANGER})
        listener = socket.create_server(({host!r}, {port}))
        socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])"""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        subprocess.run([sys.executable, "-c", script], stdin=theirs.fileno(), check=True)
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def refusal(action):
    with pytest.raises(gy.FailedPreconditionError, match="gpuyard trust") as caught:
        action()
    assert caught.value.reason == "SERVER_CHANGED"
    return caught.value.fields


@pytest.mark.parametrize("kind", ["server", "far_server"])
def test_nothing_is_sent_to_another_account_that_takes_the_port(kind, state, request):
    target = request.getfixturevalue(kind).address
    with Forwarder(target) as true:
        idle, closing = gy.connect(true.address), gy.connect(true.address)
        kept = closing.put([1])
    port = int(true.address.rpartition(":")[2])
    record = state / "servers" / socket.gethostname() / f"tcp-{port}"
    assert record.read_text() == f"{os.getuid()}\n"

    with idle, Forwarder(target, strangers_listener(port)) as false:
        false.heard = bytearray()
        fields = {"address": true.address, "expected": "0", "found": str(STRANGER)}
        assert refusal(lambda: echo(idle, SECRET)) == fields
        assert refusal(lambda: idle.submit({"y": gy.constant(SECRET)})) == fields
        assert refusal(lambda: next(idle.watch_devices())) == fields
        for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
            refusal(lambda host=host: gy.connect(f"{host}:{port}"))
        closing.close()

        # The stranger keeps its connections open, and lets the true server have the port again.
        false.stop_listening()
        with Forwarder(target, socket.create_server(("127.0.0.1", port))):
            assert np.array_equal(echo(idle, SECRET), SECRET)
        assert b"GetServer" in false.heard
        for text in (SECRET.tobytes(), kept.id.encode(), b"gpuyard-client-key", b"Bearer"):
            assert text not in false.heard

    record.unlink()
    with Forwarder(target, strangers_listener(port)):
        user_at(true.address)
    assert record.read_text() == f"{STRANGER}\n"


def test_a_job_in_progress_is_not_sent_again_to_another_account(own_server, state):
    with Forwarder(own_server.address) as true:
        pool = gy.connect(true.address, connect_timeout=60)
        with pool, gy.connect(own_server.address) as direct, support.frozen_cpu(direct):
            future = pool.run_future(support.doubling(), {"x": [1]})
            eventually(lambda: support.cpu(direct).jobs == 1)
            true.__exit__()
            port = int(true.address.rpartition(":")[2])
            with Forwarder(own_server.address, strangers_listener(port)):
                refusal(future.result)


def test_a_socket_file_is_known_by_its_owner(state):
    if os.getuid() != 0:
        pytest.skip("only root can give a file away")
    with Server(listen="unix") as server:
        path = server.address.removeprefix("unix:")
        user_at(server.address)
        name = f"unix-{hashlib.sha256(path.encode()).hexdigest()[:16]}"
        assert (state / "servers" / socket.gethostname() / name).read_text() == "0\n"
        os.chown(path, STRANGER, -1)
        assert refusal(lambda: gy.connect(server.address))["found"] == str(STRANGER)


def test_a_private_server_leaves_no_record(state):
    with gy.local() as pool:
        assert echo(pool, SECRET).size
    assert not state.exists()
