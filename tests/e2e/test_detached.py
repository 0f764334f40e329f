"""Jobs that outlive their client, and the server."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import gpuyard as gy
import numpy as np
import pytest
from gpuyard._api import messages
from harness import ROOT, eventually, run_cli, send_signal
from models.samples import Layers
from raw_api import calls, echo_request, stream_part
from reference import TWO_TOWERS_SUM, endless, example, plus_one

pytestmark = pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
SMALL = {"x": [0, 1, 2]}


def stored_files(pool):
    return sorted(file.suffix for file in pool.server.folder.glob("jobs/*"))


def test_a_result_and_its_log_can_be_fetched_again_by_any_client(start):
    pool = start("--emulate-gpus", 2, listen="unix")
    x = np.random.default_rng(0).random(3 << 20, "f4")
    id = pool.submit(
        {"first": gy.input("x") + 1, "x": gy.input("x2")}, {"x": x, "x2": [7]}, device="/gpu:1"
    ).id
    for _ in range(2):
        with gy.connect(pool.server.address) as other:
            result = other.job(id).result()
        assert np.array_equal(result["first"], x + 1)
        assert result["x"].tolist() == [7]
        assert "/device:GPU:1" in str(result.log())
        pool.server.restart()
    (listed,) = pool.jobs()
    assert (listed.id, listed.state, listed.detached, listed.attempts) == (id, "done", True, 1)
    assert stored_files(pool) == [".result"]


def test_queued_jobs_and_a_lease_survive_sigkill_and_nothing_runs_twice(start):
    pool = start("--emulate-gpus", 1, listen="unix")
    net = Layers()
    resident = pool.put(np.arange(3, dtype="f4"), device="cpu")
    lease = pool.lease(1, duration=600)
    requests = {
        "plain": (plus_one(), SMALL),
        "resident": (plus_one(), {"x": resident}),
        "whole": (gy.model(net.proto, run="whole"), {"x": net.x}),
        "split": (gy.model(net.proto, run="split"), {"x": net.x}),
    }

    def submit_all():
        return {id: pool.submit(*it, device="/gpu:0", request_id=id) for id, it in requests.items()}

    jobs = submit_all()
    pool.server.restart()
    assert [it.id for it in pool.leases()] == [lease.id]
    assert {it.state for it in pool.jobs()} == {"waiting"}
    assert [it.id for it in submit_all().values()] == [it.id for it in jobs.values()]
    pool.release_lease(lease.id)
    for name in ("plain", "resident"):
        assert jobs[name].result()["y"].tolist() == [1, 2, 3]
    for name in ("whole", "split"):
        net.check(jobs[name].result()["y"])
    submit_all()
    assert [it.state for it in pool.jobs()] == ["done"] * 4


def test_submissions_that_race_with_one_request_id_make_one_job(start):
    pool, x = start(), np.ones(1 << 20, "f4")
    with ThreadPoolExecutor(8) as threads:
        jobs = threads.map(lambda _: pool.submit(plus_one(), {"x": x}, request_id="one"), range(8))
        (id,) = {job.id for job in jobs}
    assert (pool.job(id).result()["y"] == 2).all()
    eventually(lambda: stored_files(pool) == [".result"])


def test_killing_the_client_stops_its_attached_jobs_and_not_its_detached_one(start):
    pool = start("--emulate-gpus", 1)
    pool.run(plus_one(), SMALL, device="gpu")
    worker = pool.devices()[0].worker_pid
    send_signal(worker, signal.SIGSTOP)
    program = """
import gpuyard, reference
pool, graph = gpuyard.connect(), reference.plus_one()
jobs = [pool.run_future(graph, {"x": [i]}, device="gpu") for i in range(1000)]
print(pool.submit(graph, {"x": [41]}, device="gpu").id, flush=True)
jobs[0].result()
"""
    env = {**os.environ, "GPUYARD_ADDRESS": pool.server.address, "PYTHONPATH": str(ROOT / "tests")}
    with subprocess.Popen(
        [sys.executable, "-c", program], env=env, stdout=subprocess.PIPE
    ) as client:
        try:
            id = client.stdout.readline().decode().strip()
            eventually(lambda: len(pool.jobs(active_only=True)) == 1001)
            assert stored_files(pool) == [".request"]
        finally:
            client.kill()
    eventually(lambda: [it.id for it in pool.jobs(active_only=True)] == [id])
    send_signal(worker, signal.SIGCONT)
    assert pool.job(id).result()["y"] == 42
    eventually(lambda: not any(it.jobs or it.memory_live_bytes for it in pool.devices()))


def test_a_jobs_error_is_kept_and_a_bad_graph_is_refused_at_once(start):
    pool = start(listen="unix")
    job = pool.submit({"q": gy.div(gy.input("x", "int32"), 0)}, {"x": [1]})
    for _ in range(2):
        with pytest.raises(gy.InvalidArgumentError) as caught:
            job.result()
        assert (caught.value.reason, caught.value.fields["node"]) == ("DIVISION_BY_ZERO", "q")
        pool.server.restart()
    with pytest.raises(gy.FailedPreconditionError, match="gpu:5"):
        pool.submit(plus_one(), SMALL, device="/gpu:5")
    with pytest.raises(gy.InvalidArgumentError, match='"x"'):
        pool.submit(plus_one())
    assert len(pool.jobs()) == 1


def test_cancelling_and_deleting(start):
    pool = start("--emulate-gpus", 1, listen="unix")
    job = pool.submit(endless(), request_id="long")
    with pytest.raises(gy.DeadlineExceededError):
        job.result(timeout=0.1)
    job.cancel()
    pool.server.restart()
    assert job.info().state == "cancelled"
    with pytest.raises(gy.CancelledError):
        job.result()

    job = pool.submit(plus_one(), SMALL, request_id="short")
    job.result()
    job.delete()
    with pytest.raises(gy.NotFoundError):
        job.result()
    eventually(lambda: stored_files(pool) == [])
    assert pool.submit(plus_one(), SMALL, request_id="short").id == job.id


def test_a_job_that_stops_the_server_each_time_is_given_up(start):
    pool = start("--emulate-gpus", 1, listen="unix")
    job = pool.submit(endless())
    for attempt in range(1, 11):
        eventually(lambda: job.info().state == "running")
        assert job.info().attempts == attempt
        pool.server.restart()
    with pytest.raises(gy.AbortedError, match="cut short 10 times"):
        job.result()


def test_retention_and_a_cap_bound_the_disk(start):
    pool = start("--job-disk", "5MiB", "--job-retention", 2)
    with pytest.raises(gy.ResourceExhaustedError, match="--job-disk"):
        pool.submit(plus_one("uint8"), {"x": np.zeros(3 << 20, np.uint8)})
    job = pool.submit(plus_one("uint8"), {"x": np.zeros(2 << 20, np.uint8)})
    eventually(lambda: not pool.jobs() and not stored_files(pool))
    with pytest.raises(gy.NotFoundError, match=job.id):
        job.result()


def test_a_result_or_an_error_expires_only_once_it_has_been_fetched(start):
    pool, week = start(listen="unix"), timedelta(days=7)
    done, unfetched, deleted = (pool.submit(plus_one(), SMALL) for _ in range(3))
    failed = pool.submit({"q": gy.div(gy.input("x", "int32"), 0)}, {"x": [1]})
    eventually(lambda: not pool.jobs(active_only=True))

    def turn_back(column):
        pool.server.kill()
        file = pool.server.folder / "state.db"
        with contextlib.closing(sqlite3.connect(file)) as database, database:
            database.execute(f"UPDATE jobs SET {column} = {column} - 8 * 86400 * 1000000")
        pool.server.restart()

    turn_back("end_time")
    assert [it.expire_time for it in pool.jobs()] == [None] * 4
    assert done.result()["y"].tolist() == [1, 2, 3]
    with pytest.raises(gy.InvalidArgumentError):
        failed.result()
    deleted.delete()
    for job in (done, failed, deleted):
        assert abs(job.info().expire_time - week - datetime.now(UTC)) < timedelta(hours=1)
    turn_back("fetch_time")
    eventually(lambda: [it.id for it in pool.jobs()] == [unfetched.id])
    assert unfetched.result()["y"].tolist() == [1, 2, 3]


def test_a_preview_or_a_broken_download_is_no_fetch(start):
    size = 48 << 20
    with calls(start().server.address, "5" * 64) as rpc:
        parts = [echo_request(size, streamed=True), *[bytes(1 << 20)] * 48]
        id = messages.SubmitJobResponse.FromString(rpc["SubmitJob"](map(stream_part, parts))).job.id

        def fetch(**fields):
            return rpc["GetJobResult"](
                messages.GetJobResultRequest(id=id, **fields).SerializeToString()
            )

        def expires():
            reply = rpc["GetJob"](messages.GetJobRequest(id=id).SerializeToString())
            return messages.GetJobResponse.FromString(reply).job.HasField("expire_time")

        assert sum(map(len, fetch(preview=True))) > size
        broken = fetch()
        next(broken)
        broken.cancel()
        assert sum(map(len, fetch(preview=True))) > size
        assert not expires()
        assert sum(map(len, fetch())) > size
        assert expires()


def test_doctor_and_the_refusal_say_whose_results_fill_the_disk(start):
    pool = start("--emulate-gpus", 1, "--job-disk", "5MiB")

    def submit():
        return pool.submit(plus_one("uint8"), {"x": np.zeros(2 << 20, np.uint8)})

    def findings():
        return [it for it in pool.diagnose() if it.code == "job_disk_full"]

    job = submit()
    eventually(lambda: job.info().state == "done")
    assert not findings()
    share = f"{job.info().owner} has 2.0 MiB"
    with pytest.raises(gy.ResourceExhaustedError, match=f"{share}.*cancel ID --delete"):
        submit()
    (finding,) = findings()
    assert share in finding.message
    assert f"{job.id} of {job.info().owner} (2.0 MiB, not fetched)" in finding.message
    job.delete()
    assert not findings()
    submit()


def test_a_damaged_result_is_never_given_out(start):
    pool = start()
    job = pool.submit(plus_one(), SMALL)
    job.result()
    (file,) = pool.server.folder.glob("jobs/*.result")
    file.write_bytes(file.read_bytes().replace(np.float32(3).tobytes(), np.float32(4).tobytes()))
    with pytest.raises(gy.DataLossError, match=file.name):
        job.result()


def test_a_private_server_takes_none():
    with gy.local() as pool, pytest.raises(gy.FailedPreconditionError, match="private"):
        pool.submit(example("two_towers"))


def test_from_the_shell(server, tmp_path):
    def cli(*words, **options):
        return run_cli("--address", server.address, *words, **options)

    id = cli("submit", ROOT / "examples/two_towers.json").strip()
    assert "/device:GPU:1" in cli("result", id, "--log-placement", "--output-dir", tmp_path)
    assert np.load(tmp_path / "sum.npy").tolist() == TWO_TOWERS_SUM
    assert (
        json.loads(cli("result", id, "--json", "--delete", "--output-dir", tmp_path / "again"))[
            "job_id"
        ]
        == id
    )
    assert id in cli("result", id, status=1)
