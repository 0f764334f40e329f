"""The state folder: an earlier release's, a damaged one, and one on a full disk."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
from pathlib import Path

import gpuyard as gy
import pytest
from harness import Server, eventually, run_cli
from models.samples import Layers
from raw_api import is_serving
from reference import plus_one

RELEASES = Path(__file__).parent / "state_folders"
SMALL = {"x": [0, 1, 2]}


@pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
@pytest.mark.parametrize("release", sorted(it.name for it in RELEASES.iterdir() if it.is_dir()))
def test_a_folder_that_a_release_wrote_opens_whole(start, tmp_path, release):
    state = shutil.copytree(RELEASES / release, tmp_path / "state")
    with contextlib.closing(sqlite3.connect(state / "state.db")) as database:
        request_ids = dict(database.execute("SELECT id, request_id FROM jobs"))
    file = tmp_path / "fixture.json"
    # Only for a certificate, since the fixture holds no key.
    run_cli("access", "add", "new", "--access-dir", state / "access", "--output", file)
    flags = ("--state-dir", state, "--listen", "tls:127.0.0.1:0")
    admin = start("--emulate-gpus", 2, *flags)
    assert [it.state for it in admin.devices("GPU")] == ["leased", "draining"]
    usage = admin.usage()[0]
    assert (usage.user, usage.used_gpu_hours, usage.energy_kwh) == ("fixture", None, None)
    assert usage.unmeasured_gpu_hours == usage.leased_gpu_hours > 0
    (lease,) = admin.leases()
    admin.release_lease(lease.id)
    address, token = admin.server.announced("listening on "), (state / "token").read_text()
    keys = json.loads(file.read_text()) | {"addresses": [address], "token": token}
    file.write_text(json.dumps(keys))
    with gy.connect(file) as pool:
        ids = [it.id for it in sorted(pool.jobs(), key=lambda it: it.create_time)]
        done, failed, waiting, model = map(pool.job, ids)
        assert done.info().expire_time is failed.info().expire_time is None
        assert done.result()["y"].tolist() == waiting.result()["y"].tolist() == [1, 2, 3]
        Layers(width=4).check(model.result()["y"])
        with pytest.raises(gy.InvalidArgumentError, match="zero"):
            failed.result()
        assert pool.submit(plus_one(), SMALL, request_id="done").id == done.id
        with pytest.raises(gy.AlreadyExistsError, match=done.id):
            pool.submit({"y": -plus_one()["y"]}, SMALL, request_id="done")
        # The server has the whole request of a job that had yet to end.
        request_id = request_ids[waiting.id]
        assert pool.submit(plus_one(), SMALL, request_id=request_id).id == waiting.id
        with pytest.raises(gy.AlreadyExistsError, match=waiting.id):
            pool.submit(plus_one(), {"x": [0, 1, 3]}, request_id=request_id)
        assert pool.put([1], name="new", lifetime=600).numpy().tolist() == [1]


def make_newer(file):
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 1000")


def overwrite_pages(file):
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    file.write_bytes(file.read_bytes()[:4096].ljust(file.stat().st_size, b"x"))


@pytest.mark.parametrize(("harm", "words"), [(make_newer, "newer"), (overwrite_pages, "damaged")])
def test_a_database_that_cannot_be_used_is_refused_and_left_alone(tmp_path, harm, words):
    with Server("--state-dir", tmp_path) as server, gy.connect(server.address) as pool:
        pool.submit(plus_one(), SMALL).result()
        with pytest.raises(RuntimeError, match="another gpuyard-server uses"):
            Server("--state-dir", tmp_path)
    harm(tmp_path / "state.db")
    before = {file: file.read_bytes() for file in (tmp_path / "state.db", *tmp_path.glob("jobs/*"))}
    with pytest.raises(RuntimeError, match=rf"state\.db.*{words}"):
        Server("--state-dir", tmp_path)
    assert {file: file.read_bytes() for file in before} == before


@pytest.fixture
def small_disk(tmp_path):
    """Mounts 24 MiB at tmp_path. Gives a command that sees it there, and its path from here."""
    script = 'mount -t tmpfs -o size=24m none "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user cannot make a mount namespace")
        enter = ["nsenter", "--target", holder.pid, "--user", "--mount", "--preserve-credentials"]
        yield enter, Path(f"/proc/{holder.pid}/root{tmp_path}")


@pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
def test_a_full_disk_refuses_jobs_loses_none_and_lets_leases_go(small_disk, start, tmp_path):
    enter, disk = small_disk
    pool = start("--emulate-gpus", 1, "--state-dir", tmp_path, prefix=enter, listen="unix")
    earlier = pool.submit(plus_one(), SMALL)
    earlier.result()
    _, freed = (pool.put([1], name=name, lifetime=600) for name in ("kept", "freed"))
    lease = pool.lease(1, duration=600)
    waiting = pool.submit(plus_one(), SMALL, device="/gpu:0")
    with (disk / "filler").open("wb", buffering=0) as filler, contextlib.suppress(OSError):
        while True:
            filler.write(bytes(4096))

    with pytest.raises(gy.ResourceExhaustedError, match="disk is full"):
        pool.submit(plus_one(), SMALL)
    with pytest.raises(gy.ResourceExhaustedError, match="disk is full"):
        pool.put([2], name="refused", lifetime=600)
    assert "job_disk_full" in [it.code for it in pool.diagnose()]
    freed.free()
    eventually(lambda: not is_serving(pool.server.address, "gpuyard.v1.DetachedJobService"))
    assert is_serving(pool.server.address, "gpuyard.v1.JobService")
    pool.release_lease(lease.id)
    pool.server.restart()
    assert not pool.leases()
    assert [it.numpy().tolist() for it in pool.tensors()] == [[1]]
    assert pool.run(plus_one(), SMALL, device="/gpu:0")["y"].tolist() == [1, 2, 3]
    assert earlier.result()["y"].tolist() == [1, 2, 3]
    eventually(lambda: "disk" in waiting.info().state_cause)

    (disk / "filler").unlink()
    assert waiting.result()["y"].tolist() == [1, 2, 3]


def test_health_recovers_from_a_failed_write_though_nothing_else_is_written(tmp_path):
    service = "gpuyard.v1.DetachedJobService"
    with Server("--state-dir", tmp_path) as server, gy.connect(server.address) as pool:
        with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as shell:
            shell.execute("BEGIN IMMEDIATE")
            with pytest.raises(gy.Error, match="locked"):
                pool.submit(plus_one(), SMALL)
            eventually(lambda: not is_serving(server.address, service))
        eventually(lambda: is_serving(server.address, service))
