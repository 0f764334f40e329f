"""`gpuyard jobs`, `gpuyard usage` and the log."""

import getpass
import json
import re
import sqlite3
import time

import gpuyard as gy
import grpc
import pytest
from gpuyard._api import messages
from harness import eventually

HOUR = 3600


def product(device, size=256):
    with gy.device(device):
        matrix = gy.random_uniform([size, size])
        return {"sum": gy.reduce_sum(matrix @ matrix)}


def fail(pool, name="node"):
    with pytest.raises(gy.Error) as raised, gy.device("/gpu:7"):
        pool.run({"out": gy.random_uniform([2], name=name)})
    return raised.value


def test_jobs_are_listed_while_they_wait_and_after_they_end(rig):
    pool = rig.start("--emulate-gpus", 1, gpus=0)
    assert rig.cli("jobs") == "There are no jobs.\n"
    done = pool.run(product("/gpu:0"))
    fail(pool)
    with pool.lease():
        future = pool.run_future(product("/gpu:0"), priority=3)
        eventually(lambda: any("leased" in job.state_cause for job in pool.jobs(active_only=True)))
        waiting, failed, first = rig.json("jobs")["jobs"]
        assert re.search(
            rf"^{waiting['id']} +\w+ +waiting #1 +3 ", rig.cli("jobs", "--active"), re.M
        )
        future.cancel()
        eventually(lambda: pool.jobs()[0].state == "cancelled")
    assert (waiting["state"], waiting["queue_position"]) == ("waiting", 1)
    assert (failed["state"], "gpu:7" in failed["state_cause"].lower()) == ("failed", True)
    assert (first["id"], first["state"], first["owner"]) == (done.job_id, "done", getpass.getuser())
    assert "/device:GPU:0" in first["devices"]
    assert first["run_seconds"] > 0


def test_pages_hold_still_and_others_do_not_read_an_error(rig):
    pool = rig.start(gpus=0)
    ids = [pool.run(product("/cpu:0", 2)).job_id for _ in range(21)]
    reason = fail(pool, "secret").reason
    with grpc.insecure_channel(rig.address) as channel:
        send = channel.unary_unary("/gpuyard.v1.StatusService/ListJobs")

        def page(**fields):
            request = messages.ListJobsRequest(page_size=2, **fields).SerializeToString()
            return messages.ListJobsResponse.FromString(send(request))

        first = page()
        pool.run(product("/cpu:0", 2))
        assert [job.id for job in page(page_token=first.next_page_token).jobs] == ids[-2:-4:-1]
        with pytest.raises(grpc.RpcError, match="page_token"):
            page(page_token="x")
    assert first.jobs[0].state_cause == reason
    assert "secret" in pool.jobs()[1].state_cause
    assert rig.cli("jobs").endswith("--all shows 3 more that have ended.\n")
    assert len(rig.json("jobs", "--all")["jobs"]) == 23


def test_a_job_that_comes_again_as_a_stream_is_one_job(rig):
    pool = rig.start(gpus=0)
    with grpc.insecure_channel(rig.address) as channel:
        request = messages.RunRequest()
        node = request.graph.nodes.add(name="x", op="RandomUniform")
        node.attributes.update({"shape": [2048, 1024]})
        request.graph.outputs.append("x")
        with pytest.raises(grpc.RpcError, match="RunStream"):
            channel.unary_unary("/gpuyard.v1.JobService/Run")(request.SerializeToString())
    assert not pool.jobs()


def test_usage_counts_jobs_leases_and_unleased_use_and_survives_a_restart(rig):
    rig.set(OUTSIDE_MIB="0:300,1:300", OUTSIDE_PID=5_000_000)
    launched = time.time()
    pool = rig.start()
    serving = time.time()
    pool.run(product("/gpu:3", 8))
    asked = time.time()
    with pool.lease(2, memory="2GiB"):
        granted = time.time()
        time.sleep(0.3)
        releasing = time.time()
    eventually(lambda: not pool.leases())
    released = time.time()
    before = {it.user: it for it in pool.usage()}
    rig.stop()
    stopped = time.time()

    rig.set(OUTSIDE_MIB=0)
    usage = {it.user: it for it in rig.start().usage()}
    ours, unseen = usage.pop(getpass.getuser()), usage.pop("(unknown)")
    assert not usage
    assert ours.leased_gpu_hours == pytest.approx(before[ours.user].leased_gpu_hours)
    assert 0 < ours.job_gpu_hours * HOUR < asked - serving
    # A quarter of each of two GPUs.
    assert (releasing - granted) / 2 <= ours.leased_gpu_hours * HOUR <= (released - asked) / 2
    assert ours.unleased_gpu_hours == unseen.leased_gpu_hours == 0
    assert 2 * (released - serving) <= unseen.unleased_gpu_hours * HOUR <= 2 * (stopped - launched)


def test_usage_goes_back_as_far_as_asked(rig):
    rig.start(gpus=0)
    assert rig.cli("usage") == "No use of a GPU is on record.\n"
    rig.stop()
    now = int(time.time() // HOUR)
    (path,) = (rig.folder / "state").glob("*.db")
    rows = [
        (now - 2, "ann", HOUR, 0, 0),
        (now - 100, "ann", 0, HOUR, 0),
        (now - 100, "bo", 0, 0, 9000),
    ]
    database = sqlite3.connect(path)
    with database:
        database.executemany("INSERT INTO usage VALUES (?, ?, ?, ?, ?, 0, 0, 0, 0)", rows)
    database.close()
    rig.start(gpus=0)
    assert [line.split() for line in rig.cli("usage").splitlines()[1:]] == [
        ["bo", "2.500", "0", "0", "0", "0", "2.500", "unknown"],
        ["ann", "2.000", "1.000", "1.000", "unknown", "unknown", "0", "unknown"],
    ]
    (ann,) = rig.json("usage", "--since", "2d")["usage"]
    assert (ann["user"], ann["gpu_hours"], ann["job_gpu_hours"]) == ("ann", 1, 1)


def test_a_json_log_has_each_job_under_its_id(rig):
    pool = rig.start("--log-format", "json", "--log-level", "debug", gpus=0)
    done = pool.run(product("/cpu:0", 2))
    error = fail(pool, 'a"\u00e9')
    failed = pool.jobs()[0]
    lines = [json.loads(line) for line in rig.server.log().splitlines()]
    assert all({"time", "level", "message"} <= set(line) for line in lines)
    jobs = {line["job"]: line for line in lines if "job" in line}
    assert (jobs[done.job_id]["level"], jobs[done.job_id]["state"]) == ("debug", "done")
    assert jobs[done.job_id]["run_seconds"] > 0
    assert (jobs[failed.id]["reason"], jobs[failed.id]["error"]) == (
        error.reason,
        failed.state_cause,
    )


def test_by_default_a_quick_job_that_succeeds_is_not_logged(rig):
    pool = rig.start(gpus=0)
    for _ in range(3):
        pool.run(product("/cpu:0", 2))
    fail(pool, "\u009b2J")
    failed, *done = pool.jobs()
    log = rig.server.log()
    assert re.search(
        rf'^\S+Z info job ended job={failed.id} user=\S+ state=failed .* error="', log, re.M
    )
    assert log.isascii()
    for job in done:
        assert (job.id + " " in log) == (job.wait_seconds + job.run_seconds >= 1)
