"""Named tensors, which last for their lifetime whatever happens to the server and its workers."""

import contextlib
import signal
import sqlite3
import stat
from datetime import timedelta

import gpuyard as gy
import grpc
import numpy as np
import pytest
from harness import eventually, send_signal
from models.samples import Layers
from raw_api import calls, echo_request
from reference import plus_one

pytestmark = pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
MIB = 1 << 20
X = np.arange(MIB // 4, dtype="f4")


def files(pool):
    return sorted(file.name for file in pool.server.folder.glob("tensors/*"))


def live_bytes(pool):
    return [it.memory_live_bytes for it in pool.devices()]


def test_they_survive_sigkill_and_are_loaded_on_demand_where_they_were(start):
    pool = start("--emulate-gpus", 2, listen="unix")
    values = {"gpu": X, "cpu": np.arange(6).reshape(2, 3), "empty": X[:0], "flag": np.array(True)}
    for name, value in values.items():
        pool.put(value, device="cpu" if name == "cpu" else "/gpu:1", name=name, lifetime=600)
    pool.run(plus_one(), {"x": X}, device="/gpu:0", keep=[gy.Keep("y", "kept", 900)])
    values["kept"] = X + 1
    before, unnamed = pool.tensors(), pool.put(X)
    pool.server.restart()

    for old, new in zip(before, pool.tensors(), strict=True):
        for fact in ("id", "name", "owner", "dtype", "shape", "device"):
            assert getattr(new, fact) == getattr(old, fact)
        assert abs(new.expire_time - old.expire_time) < timedelta(seconds=1)
    assert pool.plan(plus_one(), {"x": pool.tensor("gpu")}).outputs["y"].shape == X.shape
    assert live_bytes(pool) == [0, 0, 0]
    futures = [pool.run_future(plus_one(), {"x": pool.tensor("gpu")}) for _ in range(4)]
    assert all(np.array_equal(it.result()["y"], X + 1) for it in futures)
    for old in before:
        np.testing.assert_array_equal(old.numpy(), values[old.name], strict=True)
    assert [it.device for it in pool.tensors()] == [it.device for it in before]
    eventually(lambda: [it // MIB for it in live_bytes(pool)[:2]] == [1, 1])
    with pytest.raises(gy.NotFoundError):
        unnamed.numpy()
    with pytest.raises(gy.AlreadyExistsError, match="named"):
        pool.put(X, name="gpu", lifetime=600)
    folder = pool.server.folder / "tensors"
    assert {stat.S_IMODE(it.stat().st_mode) for it in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_one_whose_gpu_is_leased_or_gone_comes_back_on_the_host(start, tmp_path):
    pool = start("--emulate-gpus", 2, "--state-dir", tmp_path, listen="unix")
    tensor = pool.put(X, device="/gpu:1", name="x", lifetime=600)
    pool.server.restart()
    with pool.lease(devices=["/gpu:1"], duration=600):
        assert np.array_equal(tensor.numpy(), X)
        assert pool.tensor("x").device == "/device:CPU:0"
    pool.run(plus_one(), {"x": tensor}, device="/gpu:1")
    eventually(lambda: pool.tensor("x").device == "/device:GPU:1")
    pool.server.kill()

    tensor = start("--state-dir", tmp_path).tensor("x")
    assert tensor.device == "/device:CPU:0"
    assert np.array_equal(tensor.numpy(), X)


def test_a_lost_worker_costs_neither_the_tensor_nor_a_job_that_reads_it(machine):
    pool = machine.start()
    tensor = pool.put(X, device="/gpu:1", name="x", lifetime=600)
    send_signal(pool.devices()[1].worker_pid, signal.SIGKILL)
    assert np.array_equal(tensor.numpy(), X)

    tensor = pool.put(X, device="/gpu:2", name="y", lifetime=600)
    worker = pool.devices()[2].worker_pid
    send_signal(worker, signal.SIGSTOP)
    future = pool.run_future(plus_one(), {"x": tensor}, device="/gpu:2")
    eventually(lambda: pool.devices()[2].jobs)
    send_signal(worker, signal.SIGKILL)
    assert np.array_equal(future.result()["y"], X + 1)


def test_loops_detached_jobs_and_models_use_one_and_leave_it_unchanged(start):
    pool, net = start("--emulate-gpus", 1, listen="unix"), Layers()
    x = pool.put(net.x, device="gpu", name="x", lifetime=600)
    looping = {"repeat": 3, "carry": {"y": "x"}, "keep": [gy.Keep("y", "after", 600)]}
    pool.server.restart()
    after = pool.run(plus_one(), {"x": x}, **looping)["y"]
    assert np.array_equal(x.numpy(), net.x)
    for way in ("whole", "split"):
        pool.server.restart()
        net.check(pool.run(gy.model(net.proto, run=way), {"x": x})["y"])
        pool.run(gy.model(net.proto, run=way), {"x": x}, keep=[gy.Keep("y", way, 600)])
    pool.server.restart()
    job = pool.submit(plus_one(), {"x": x})
    x.free()
    assert np.array_equal(job.result()["y"], net.x + 1)
    assert np.array_equal(after.numpy(), net.x + 1 + 1 + 1)
    for way in ("whole", "split"):
        net.check(pool.tensor(way).numpy())


def test_freeing_and_expiry_remove_the_file_for_good(start):
    pool = start(listen="unix")
    freed, overdue, stays = (pool.put(X, name=name, lifetime=600) for name in "abc")
    pool.put(X, name="brief", lifetime=0.2)
    freed.free()
    assert freed.id not in files(pool)
    eventually(lambda: files(pool) == [overdue.id, stays.id])
    pool.server.kill()
    with contextlib.closing(sqlite3.connect(pool.server.folder / "state.db")) as database, database:
        database.execute("UPDATE tensors SET expire_time = 1 WHERE name = 'b'")
    # As a crash in the middle of a put leaves one.
    (pool.server.folder / "tensors" / f"{stays.id}0").write_bytes(b"half")
    pool.server.restart()
    assert [it.name for it in pool.tensors()] == ["c"]
    eventually(lambda: files(pool) == [stays.id])
    assert pool.put([7], name="a", lifetime=600).numpy().tolist() == [7]


def test_a_damaged_file_is_never_given_out(start):
    pool = start(listen="unix")
    *harmed, sound = (pool.put(X + i, name=f"t{i}", lifetime=600) for i in range(5))
    flipped, cut, swapped, missing = (pool.server.folder / "tensors" / it.id for it in harmed)
    pool.server.kill()
    flipped.write_bytes(b"\x01" + flipped.read_bytes()[1:])
    cut.write_bytes(cut.read_bytes()[:-1])
    missing.rename(swapped)
    pool.server.restart()
    for tensor in harmed:
        with pytest.raises(gy.DataLossError, match=f'"{tensor.name}"') as caught:
            pool.run(plus_one(), {"x": tensor})
        assert caught.value.reason == "TENSOR_DAMAGED"
        tensor.free()
    assert np.array_equal(sound.numpy(), X + 4)
    assert files(pool) == [sound.id]


def test_a_cap_bounds_the_disk_and_doctor_says_who_fills_it(start):
    pool = start("--emulate-gpus", 1, "--tensor-disk", "3MiB", listen="unix")
    first, _ = (pool.put(X, name=name, lifetime=600) for name in "ab")
    pool.server.restart()
    assert "tensor_disk_full" not in [it.code for it in pool.diagnose()]
    x = gy.input("x")
    keep = [gy.Keep("p", "p", 600), gy.Keep("q", "q", 600), "r"]

    def keep_two():
        return pool.run({"p": x + 1, "q": x + 2, "r": x + 3}, {"x": X}, keep=keep)

    with pytest.raises(gy.ResourceExhaustedError, match=f"{first.owner} has 2.0 MiB") as caught:
        keep_two()
    assert (caught.value.reason, caught.value.fields["limit"]) == ("DISK_FULL", "tensor_disk")
    assert [it.name for it in pool.tensors()] == ["a", "b"]
    (finding,) = [it for it in pool.diagnose() if it.code == "tensor_disk_full"]
    assert f"{first.owner} has 2.0 MiB" in finding.message
    assert "gpuyard tensors free" in finding.fix
    first.free()
    assert "tensor_disk_full" not in [it.code for it in pool.diagnose()]
    assert np.array_equal(keep_two()["q"].numpy(), X + 2)


def test_a_job_whose_tensor_cannot_be_stored_keeps_nothing(start):
    pool, x = start(), gy.input("x")
    (pool.server.folder / "tensors").write_text("not a folder")
    with pytest.raises(gy.Error, match="tensors"):
        pool.run({"p": x + 1, "q": x + 2}, {"x": X}, keep=["p", gy.Keep("q", "q", 600)])
    assert not pool.tensors()
    (pool.server.folder / "tensors").unlink()
    assert pool.put([1], name="q", lifetime=600).numpy().tolist() == [1]


def test_the_quota_counts_one_that_is_only_on_the_disk(start):
    server = start("--quota-resident", "1MiB", listen="unix").server

    def put_as_guest(name):
        request = echo_request(MIB, data=bytes(MIB))
        request.keep.add(output="x", name=name, lifetime={"seconds": 600})
        with calls(server.address, "5" * 64) as rpc:
            rpc["Run"](request.SerializeToString())

    put_as_guest("first")
    server.restart()
    with pytest.raises(grpc.RpcError, match="--quota-resident"):
        put_as_guest("second")


def test_a_private_server_keeps_them_in_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with gy.local() as pool:
        pool.put(X, name="x", lifetime=600)
        assert np.array_equal(pool.tensor("x").numpy(), X)
        assert not list(tmp_path.rglob("tensors"))


def test_a_server_without_a_state_folder_refuses_them(start):
    without_state_dir = ["sh", "-c", 'exec "$0" "$1" "$2"']
    pool = start(prefix=without_state_dir, env={"XDG_STATE_HOME": "/dev/null/state"})
    with pytest.raises(gy.FailedPreconditionError, match="/dev/null/state") as caught:
        pool.put(X, name="x", lifetime=600)
    assert caught.value.reason == "NAMED_TENSORS_OFF"
    assert np.array_equal(pool.put(X).numpy(), X)
