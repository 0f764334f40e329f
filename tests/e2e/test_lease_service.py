"""Leases through the real server's RPCs, on stand-in GPUs A to D."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import gpuyard as gy
import grpc
import pytest
from gpuyard._api import messages
from harness import BIN, Server, eventually
from raw_api import methods

# Opens a local session as the given uid and gid, prints its token, and keeps it open.
SESSION = """
import os, socket, sys
instance, uid, gid = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
os.setgid(gid), os.setuid(uid)
link = socket.socket(socket.AF_UNIX)
link.connect("\\0gpuyard/" + instance)
print(link.recv(100).split()[2].decode(), flush=True)
sys.stdin.read()
"""
HOUR = {"seconds": 3600}


class Caller:
    def __init__(self, address, stack):
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self._methods = methods(stack.enter_context(channel))
        self._stack = stack
        self._metadata = [("gpuyard-client-key", os.urandom(32).hex())]

    def log_in(self, uid, gid):
        words = [self.call("GetServer").instance_id, str(uid), str(gid)]
        session = self.spawn(sys.executable, "-Sc", SESSION, *words)
        self._metadata = [("authorization", f"Bearer {session.stdout.readline().strip()}")]
        return self

    def anonymous(self):
        self._metadata = None
        return self

    def spawn(self, *words):
        """The process ends with its input, and so with the test."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return self._stack.enter_context(subprocess.Popen(words, text=True, **pipes))

    def start(self, method, **fields):
        request = getattr(messages, f"{method}Request")(**fields).SerializeToString()
        return self._methods[method](request, metadata=self._metadata, timeout=120)

    def call(self, method, **fields):
        return getattr(messages, f"{method}Response").FromString(self.start(method, **fields))

    def acquire(self, stream=None, **fields):
        *_, last = stream or self.start("AcquireLease", **{"duration": HOUR, **fields})
        lease = messages.AcquireLeaseResponse.FromString(last).lease
        self.call("RenewLease", id=lease.id, key=lease.key)
        return lease

    def wait(self, **fields):
        """Gives the stream, and the lease as it waits."""
        stream = self.start("AcquireLease", duration=HOUR, **fields)
        return stream, messages.AcquireLeaseResponse.FromString(next(stream)).lease

    def leases(self):
        return list(self.call("ListLeases").leases)


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:
        yield lambda server: Caller(server.address, stack)


@contextlib.contextmanager
def refused(reason, words=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    details = dict(caught.value.trailing_metadata())["grpc-status-details-bin"]
    (detail,) = messages.ErrorStatus.FromString(details).details
    assert messages.ErrorInfo.FromString(detail.value).reason == reason
    assert words in caught.value.details()


def identity(pid):
    return {
        "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "pid_namespace": os.stat("/proc/self/ns/pid").st_ino,
        "pid": pid,
        "start_time": int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[19]),
    }


def test_gpus_are_named_by_uuid_and_occupied_ones_are_passed_over(machine, connect):
    # CUDA lists B before A, and A's UUID has a zero byte.
    pool = machine.start("--gpus", "0,1", STANDIN_DISPLAY_MIB="0:500,1:500")
    caller = connect(pool.server)
    outsider = caller.spawn("cat")
    (machine.folder / "STANDIN_OUTSIDE_PID").write_text(str(outsider.pid))
    for busy, free in ("AB", "BA"):
        (machine.folder / "STANDIN_OUTSIDE_MIB").write_text(f"{'AB'.index(busy)}:300")
        lease = caller.acquire()
        assert machine.letters(lease.gpus) == free
        with refused("GPUS_TAKEN", f"is occupied by cat (pid {outsider.pid}, "):
            caller.acquire(wait={})
        assert caller.call("ReleaseLease", id=lease.id, key=lease.key).lease.state == "ended"


def test_the_best_connected_gpus_come_first(machine, connect):
    caller = connect(machine.start(STANDIN_NVLINK="0:1,2:1").server)
    assert machine.letters(caller.acquire(wish={"count": 2}).gpus) == "CA"


def test_the_card_is_empty_before_the_grant_and_jobs_return_after_it(machine, connect):
    pool = machine.start()
    caller = connect(pool.server)
    kept = pool.run({"x": gy.random_uniform([1 << 20]) * 0 + 2}, device="/gpu:0", keep=["x"])["x"]
    assert machine.gpus()[0]["used_bytes"] > 4 << 20
    lease = caller.acquire(wish={"devices": ["gpu:0"]})
    card = machine.gpus()[0]
    assert (card["used_bytes"], card["processes"]) == (0, [])
    job = pool.run_future({"y": gy.reduce_sum(gy.input("x"))}, {"x": kept}, device="/gpu:0")
    eventually(lambda: any("leased to guest:" in it.state_cause for it in pool.jobs()))
    assert machine.gpus()[0] == card
    caller.call("ReleaseLease", id=lease.id, key=lease.key)
    assert job.result()["y"] == 2 << 20


def test_leases_and_drains_outlive_a_killed_server(machine, connect):
    flags = ("--state-dir", machine.folder / "state")
    server = machine.start(*flags).server
    admin = connect(server).log_in(os.getuid(), os.getgid())
    holders = [admin.spawn("cat") for _ in range(2)]
    kept, _ = (admin.acquire(holder=identity(it.pid), duration=None) for it in holders)
    admin.call("DrainDevice", device="gpu:1", reason="new fan")
    server.kill()
    holders[1].kill()  # It stays a zombie.

    pool = machine.start(*flags)
    caller = connect(pool.server)
    assert machine.letters(caller.acquire(wish={"count": 2}).gpus) == "CA"
    assert caller.call("RenewLease", id=kept.id, key=kept.key).lease.gpus == kept.gpus
    stream, waiting = caller.wait()
    assert "new fan" in waiting.state_cause
    holders[0].kill()
    assert machine.letters(caller.acquire(stream).gpus) == "D"
    assert (flags[1] / "state.db").stat().st_mode & 0o077 == 0


def test_an_orphan_is_known_by_its_environment(start, connect):
    caller = connect(start("--emulate-gpus", 1).server)
    wrapper = caller.spawn("cat")
    lease = caller.acquire(holder=identity(wrapper.pid), duration=None)
    orphan = caller.spawn("env", f"GPUYARD_LEASE_ID={lease.id}", "sh", "-c", "echo; read _")
    orphan.stdout.readline()
    assert caller.call("ReleaseLease", id=lease.id, key=lease.key).lease.state == "ending"
    stream, waiting = caller.wait()
    assert f"until sh (pid {orphan.pid}) ends" in waiting.state_cause
    orphan.kill()
    assert caller.acquire(stream).state == "held"


def test_waiters_are_listed_and_leave_when_cancelled_or_at_shutdown(start, connect):
    server = start("--emulate-gpus", 1).server
    caller = connect(server)
    caller.acquire()
    (first, _), (second, lease) = caller.wait(), caller.wait()
    assert lease.queue_position == 2
    assert [(it.state, it.key) for it in caller.leases()] == [("held", ""), *[("waiting", "")] * 2]
    page = caller.call("ListLeases", page_size=2)
    assert caller.call("ListLeases", page_token=page.next_page_token).leases[0].id == lease.id
    first.cancel()
    assert messages.AcquireLeaseResponse.FromString(next(second)).lease.queue_position == 1
    server.process.terminate()
    with pytest.raises(grpc.RpcError) as caught:
        next(second)
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


def test_bad_requests_and_the_admins_flags(start, connect):
    flags = ("--jobs-only-gpus", "0,2", "--max-lease", "2h", "--reclaim-idle", "500ms")
    caller = connect(start("--emulate-gpus", 3, *flags).server)
    for fields, reason, words in [
        ({"wish": {"count": 2}}, "LEASE_IMPOSSIBLE", "GPU:2 is kept for graph jobs"),
        ({"duration": {"seconds": 7201}}, "LEASE_TOO_LONG", "allows 2h"),
        ({"duration": {}}, "INVALID_REQUEST", "duration must be positive"),
        ({"wait": {"seconds": -1}}, "INVALID_REQUEST", "wait"),
        ({"holder": {}}, "INVALID_REQUEST", "holder.pid"),
        ({"holder": {**identity(os.getpid()), "start_time": 1}}, "HOLDER_GONE", ""),
        ({"request_id": "x" * 1025}, "LIMIT_EXCEEDED", "request_id"),
        ({"wish": {"devices": ["gpu:x"]}}, "INVALID_DEVICE", "gpu:x"),
    ]:
        with refused(reason, words):
            caller.acquire(**fields)
    (granted,) = caller.start("AcquireLease", duration=HOUR)
    eventually(lambda: not caller.leases())
    with refused("LEASE_NOT_FOUND", "it was idle for 500ms"):
        caller.call("RenewLease", id=messages.AcquireLeaseResponse.FromString(granted).lease.id)
    with pytest.raises(RuntimeError, match='--jobs-only-gpus: "1" is not a GPU'):
        Server("--emulate-gpus", 1, "--jobs-only-gpus", 1)


def test_a_split_gpu_is_leased_whole(machine, connect):
    pool = machine.start("--gpus", 3, "--split-gpus", 2)
    caller = connect(pool.server)
    with refused("LEASE_IMPOSSIBLE", "a split GPU is leased whole"):
        caller.acquire(wish={"count": 2})
    assert machine.letters(caller.acquire(wish={"devices": ["gpu:1"]}).gpus) == "D"
    assert [gpu.state for gpu in pool.devices("GPU")] == ["leased"] * 2


def test_admins_are_root_and_a_group(start, connect, tmp_path):
    # The server gets a group file of its own.
    (tmp_path / "group").write_text("gpuyard-admin:x:4242:nobody\n")
    script = f'mount --bind {tmp_path}/group /etc/group && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", script, "sh"]
    if os.getuid() != 0 or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("it takes root, and a mount namespace, to act as other users")
    server = start("--emulate-gpus", 1, prefix=prefix).server
    owner, stranger = (connect(server).log_in(uid, uid) for uid in (4001, 4002))
    for uid, gid in [(4001, 4001), (0, 0), (4003, 4242), (65534, 65534)]:
        lease = owner.acquire()
        for caller in (stranger, connect(server)):
            with refused("NOT_HOLDER", "belongs to uid:4001"):
                caller.call("ReleaseLease", id=lease.id)
            with refused("NOT_ADMIN"):
                caller.call("DrainDevice", device="gpu:0")
        releaser = connect(server).log_in(uid, gid)
        assert releaser.call("ReleaseLease", id=lease.id).lease.state == "ended"


def test_the_first_releases_leases_hide_their_command_lines(start, connect, tmp_path):
    state = shutil.copytree(Path(__file__).parent / "state_folders/0.1.0", tmp_path / "state")
    line = "/usr/bin/python train.py --api-key=hunter2"
    with contextlib.closing(sqlite3.connect(state / "state.db")) as database, database:
        database.execute("UPDATE leases SET owner = 'anonymous', purpose = ?", [line])
        [(id, key)] = database.execute("SELECT id, key FROM leases")
    server = start("--emulate-gpus", 2, "--state-dir", state).server
    assert connect(server).log_in(os.getuid(), os.getgid()).leases()[0].purpose == line
    for caller in (connect(server), nobody := connect(server).anonymous()):
        watch = caller.start("WatchDevices")
        gpu = messages.WatchDevicesResponse.FromString(next(watch)).devices[0]
        watch.cancel()
        assert (caller.leases()[0].purpose, gpu.holders[0].purpose) == ("python", "python")
    with refused("NO_IDENTITY"):
        nobody.acquire()
    with refused("NOT_HOLDER"):
        nobody.call("ReleaseLease", id=id)
    assert nobody.call("ReleaseLease", id=id, key=key).lease.state == "ended"
    # Anyone may repeat the release of a lease that has ended.
    assert connect(server).call("ReleaseLease", id=id).lease.purpose == "python"


def test_others_see_a_purpose_or_else_only_the_programs_name(start, connect):
    server = start("--emulate-gpus", 1).server
    owner, other = connect(server), connect(server)
    for fields, shown in [
        ({"purpose": "a sweep", "command_line": ["train", "--key=x"]}, "a sweep"),
        ({"command_line": ["/opt/bin/python3.12", "--key=x"]}, "python3.12"),
        ({"command_line": ["train --url=https://ann:x@host/x"]}, "train"),
        ({"command_line": ["worker:key=x"]}, "worker"),
        ({"command_line": ["-bash"]}, "bash"),
    ]:
        lease = owner.acquire(**fields)
        assert lease.purpose == fields.get("purpose", " ".join(fields["command_line"]))
        assert [it.purpose for it in other.leases()] == [shown]
        owner.call("ReleaseLease", id=lease.id)


def test_a_state_folder_has_one_server(start, connect, tmp_path):
    start("--state-dir", tmp_path / "gpuyard")
    with pytest.raises(RuntimeError, match="another gpuyard-server uses the state folder"):
        Server("--state-dir", tmp_path / "gpuyard")
    command = [BIN / "gpuyard-server", "--listen", "127.0.0.1:0", "--emulate-gpus", "1"]
    env = {**os.environ, "XDG_STATE_HOME": str(tmp_path)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as second:
        try:
            second.address = second.stdout.readline().split()[-1]
            with refused("LEASES_OFF", "another gpuyard-server uses the state folder"):
                connect(second).acquire()
            with gy.connect(second.address) as pool:
                assert pool.run({"y": gy.constant(1) + 2})["y"] == 3
        finally:
            second.terminate()


def test_a_damaged_or_newer_database_is_refused_and_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.execute("PRAGMA user_version = 1000")
    with pytest.raises(RuntimeError, match="written by a newer gpuyard-server"):
        Server("--state-dir", tmp_path)
    (tmp_path / "state.db").write_text("no database" * 100)
    with pytest.raises(RuntimeError, match=r"state\.db is damaged .* move state\.db\* away"):
        Server("--state-dir", tmp_path)
    assert (tmp_path / "state.db").read_text() == "no database" * 100
