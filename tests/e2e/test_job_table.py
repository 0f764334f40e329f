"""Attached, detached and model jobs share one table, one queue and the same limits."""

import contextlib
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import gpuyard as gy
import grpc
import psutil
import pytest
from gpuyard._api import messages
from harness import eventually
from models.samples import POSITIVES, SUM_AND_DIFFERENCE
from raw_api import calls, echo_request, error_details, stream_part
from reference import plus_one

pytestmark = pytest.mark.filterwarnings(
    "ignore::gpuyard.PlacementWarning", "ignore::gpuyard.LeaseWarning"
)
MIB = 1 << 20
GUEST = "5" * 64
SMALL = {"x": [0, 1, 2]}


def info_of(error):
    return error_details(error)["ErrorInfo"]


def lease_first_gpu(pool):
    return pool.lease(devices=["/gpu:0"], duration=600)


def all_wait_for_the_lease(pool, count):
    jobs = pool.jobs(active_only=True)
    return sum("which is leased" in job.state_cause for job in jobs) == count


def job_disk_bytes(pool):
    total = 0
    for file in pool.server.folder.glob("jobs/*"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


@pytest.mark.parametrize("count", [300, pytest.param(3000, marks=pytest.mark.large)])
def test_detached_jobs_that_wait_for_a_leased_gpu_hold_up_no_other(start, count):
    pool = start("--emulate-gpus", 2, listen="unix")
    lease = lease_first_gpu(pool)
    with ThreadPoolExecutor(8) as threads:
        jobs = list(
            threads.map(
                lambda i: pool.submit(plus_one(), {"x": [i]}, device="/gpu:0"), range(count)
            )
        )
    for _ in range(2):
        assert pool.submit(plus_one(), SMALL, device="/gpu:1").result()["y"].tolist() == [1, 2, 3]
        eventually(lambda: all_wait_for_the_lease(pool, count))
        assert psutil.Process(pool.server.process.pid).num_fds() < 200
        pool.server.restart()
    pool.release_lease(lease.id)
    assert [job.result()["y"][0] for job in jobs] == list(range(1, count + 1))


@pytest.mark.parametrize("carrier", ["input", "constant"])
def test_large_waiting_jobs_stay_on_the_disk(start, carrier):
    pool = start("--emulate-gpus", 2, "--request-memory", "32MiB", listen="unix")
    lease = lease_first_gpu(pool)

    def submit(value, device):
        request = messages.RunRequest(options={"default_device": device})
        tensor = {"dtype": "uint8", "shape": [MIB], "data": bytes([value]) * MIB}
        if carrier == "input":
            request.graph.nodes.add(name="x", op="Input").attributes["dtype"] = "uint8"
            request.inputs.add(name="x", **tensor)
        else:
            request.graph.nodes.add(name="x", op="Constant", value=tensor)
        request.graph.nodes.add(name="y", op="Abs", inputs=["x"])
        request.graph.outputs.append("y")
        reply = rpc["SubmitJob"](iter([stream_part(request)]))
        return messages.SubmitJobResponse.FromString(reply).job.id

    def fetch(id):
        parts = rpc["GetJobResult"](messages.GetJobResultRequest(id=id).SerializeToString())
        return b"".join(messages.GetJobResultResponse.FromString(it).chunk.data for it in parts)

    with calls(pool.server.address, GUEST) as rpc:
        ids = [submit(value, "/gpu:0") for value in range(40)]
        assert fetch(submit(200, "/gpu:1")) == bytes([200]) * MIB
        if carrier == "input":
            eventually(lambda: all_wait_for_the_lease(pool, 40))
        else:
            # Only the scheduler gives a job a place in its queue.
            eventually(lambda: 0 < sum(job.queue_position > 0 for job in pool.jobs()) <= 4)
        pool.release_lease(lease.id)
        for value, id in enumerate(ids):
            assert fetch(id) == bytes([value]) * MIB
    assert {job.attempts for job in pool.jobs()} == {1}


def test_a_job_that_only_waits_is_not_blamed_for_crashes(start):
    pool = start("--emulate-gpus", 2, listen="unix")
    lease = lease_first_gpu(pool)
    job = pool.submit(plus_one(), SMALL, device="/gpu:0")
    for _ in range(10):
        eventually(lambda: all_wait_for_the_lease(pool, 1))
        # Rows are written in order, so the first job's is on the disk once this one has run.
        pool.submit(plus_one(), SMALL, device="cpu").result()
        pool.server.restart()
    pool.release_lease(lease.id)
    assert job.result()["y"].tolist() == [1, 2, 3]


def test_the_quota_counts_a_model_job_from_its_arrival(start):
    pool = start("--emulate-gpus", 1, "--quota-jobs", 5)
    lease_first_gpu(pool)
    content = SUM_AND_DIFFERENCE.SerializeToString()
    file = {"size_bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    parts = [{"start": {"files": [file]}}, {"chunk": {"data": content}}]
    with calls(pool.server.address, GUEST) as rpc:
        reply = rpc["UploadModel"](
            messages.UploadModelRequest(**it).SerializeToString() for it in parts
        )
        graph = messages.Graph(outputs=["model"])
        graph.nodes.add(name="n0", op="Input").attributes["dtype"] = "float32"
        for i in range(1, 20_000):
            graph.nodes.add(name=f"n{i}", op="Abs", inputs=[f"n{i - 1}"])
        graph.nodes.add(name="model", op="Model", inputs=[f"n{i}"] * 2).attributes.update(
            {"model": messages.UploadModelResponse.FromString(reply).model.id, "run": "whole"}
        )
        reply = rpc["Prepare"](messages.PrepareRequest(graph=graph).SerializeToString())
        request = messages.RunRequest(
            prepared_id=messages.PrepareResponse.FromString(reply).prepared_id,
            inputs=[{"name": "n0", "dtype": "float32", "shape": [1], "data": bytes(4)}],
            options={"default_device": "/gpu:0"},
        )
        sent = [rpc["Run"].future(request.SerializeToString()) for _ in range(40)]
        eventually(lambda: sum(call.done() for call in sent) >= 35)
        eventually(lambda: all_wait_for_the_lease(pool, 5))
        refused = [info_of(call.exception()).reason for call in sent if call.done()]
        assert refused == ["QUOTA_EXCEEDED"] * 35


def test_a_whole_models_result_is_reserved_when_it_is_submitted(start):
    pool = start("--job-disk", "20MiB")
    model, x = gy.model(SUM_AND_DIFFERENCE, run="whole"), gy.input("x", "float32")
    ones = gy.constant_of_shape([2 * MIB], 1.0) + x
    outputs = {"y": model(ones, ones)[0]}
    for _ in range(2):
        assert pool.submit(outputs, {"x": [1]}).result()["y"].min() == 4
    with pytest.raises(gy.ResourceExhaustedError, match="--job-disk"):
        pool.submit(outputs, {"x": [1]})


def test_results_of_unknown_size_stay_within_the_disks_cap(start):
    pool = start("--job-disk", "20MiB")

    def submit(count):
        """Its result takes eight bytes for each."""
        ones = gy.constant_of_shape([count], 1.0) * gy.input("x", "float32")
        return pool.submit({"places": gy.model(POSITIVES, run="whole")(ones)}, {"x": [1]})

    with pytest.raises(gy.ResourceExhaustedError, match="--job-disk"):
        submit(3 * MIB).result()
    jobs = [submit(MIB) for _ in range(2)]
    for job in jobs:
        job.result()
    last = submit(MIB)
    eventually(lambda: "--job-disk" in last.info().state_cause)
    assert 16 * MIB < job_disk_bytes(pool) <= 20 * MIB
    jobs[0].delete()
    assert last.result()["places"].shape == (1, MIB)


@pytest.mark.parametrize("method", ["RunStream", "GetJobResult"])
def test_a_stalled_download_lets_go_of_its_result_and_says_why(start, method):
    pool = start("--stall-timeout", 1)
    server = psutil.Process(pool.server.process.pid)

    def holds_it():
        if method == "RunStream":
            return pool.devices()[0].memory_live_bytes > 0
        return any(file.path.endswith(".result") for file in server.open_files())

    with calls(pool.server.address, GUEST) as rpc:
        request = map(stream_part, [echo_request(96 * MIB, streamed=True), *[bytes(MIB)] * 96])
        if method == "GetJobResult":
            id = messages.SubmitJobResponse.FromString(rpc["SubmitJob"](request)).job.id
            request = messages.GetJobResultRequest(id=id).SerializeToString()
        download = rpc[method](request)
        next(part for part in download if len(part) > MIB)
        eventually(lambda: not holds_it())
        with pytest.raises(grpc.RpcError) as caught:
            list(download)
    assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert info_of(caught.value).reason == "TRANSFER_STALLED"


def timeout_of(pool, method, request):
    """The error of a job that cannot end. Its call has no deadline."""
    ended = threading.Event()

    def start_only():
        yield stream_part(request)
        ended.wait()

    with calls(pool.server.address) as rpc, contextlib.ExitStack() as stack:
        stack.callback(ended.set)
        sent = request.SerializeToString() if method == "Run" else start_only()
        with pytest.raises(grpc.RpcError) as caught:
            list(rpc[method](sent, None, [("gpuyard-timeout-ms", "300")]))
    assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert info_of(caught.value).reason == "JOB_TIMED_OUT"
    assert not pool.jobs(active_only=True)
    return caught.value


@pytest.mark.parametrize("method", ["Run", "RunStream"])
def test_a_timeout_says_what_the_job_waited_for(start, method):
    pool = start("--emulate-gpus", 1)
    request = echo_request(1, data=b"a")
    request.graph.nodes.add(name="y", op="Abs", inputs=["x"], device="/gpu:0")
    request.graph.outputs[0] = "y"
    with pool.lease(1):
        error = timeout_of(pool, method, request)
    assert "waiting for /device:GPU:0, which is leased" in error.details()
    assert info_of(error).metadata["waiting_for"].startswith("/device:GPU:0")
    request.iteration.repeat = 2**31 - 1
    request.iteration.carry.add(output="y", input="x")
    request.graph.nodes[-1].device = "/cpu:0"
    assert "running on /device:CPU:0" in timeout_of(pool, method, request).details()


def test_a_timeout_says_that_inputs_were_missing(start):
    error = timeout_of(start(), "RunStream", echo_request(5, streamed=True))
    assert "waiting for its inputs" in error.details()
