"""Callers with no account or token: guests, who have a key, and anonymous ones, who have none."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import grpc
import pytest
from gpuyard._api import messages
from harness import Server, eventually
from raw_api import calls, echo_request, error_details, stream_part

ANN, BO = "a" * 64, "b" * 64


def call(rpc, method, metadata=None, **fields):
    request = getattr(messages, f"{method}Request")(**fields).SerializeToString()
    answer = rpc[method](request, 60, metadata)
    if not isinstance(answer, bytes):
        *_, answer = answer
    return getattr(messages, f"{method}Response").FromString(answer)


def run(rpc, metadata=None, **keep):
    request = echo_request(3, data=b"abc")
    if keep:
        request.keep.add(**keep)
    return messages.RunResponse.FromString(rpc["Run"](request.SerializeToString(), 60, metadata))


def submit(rpc, metadata=None):
    parts = iter([stream_part(echo_request(3, data=b"abc"))])
    return messages.SubmitJobResponse.FromString(rpc["SubmitJob"](parts, 60, metadata)).job


def reason_of(attempt, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        attempt(*arguments, **fields)
    return error_details(caught.value)["ErrorInfo"].reason


@pytest.fixture
def own_server():
    with Server("--emulate-gpus", 1, listen="unix") as running:
        yield running


def test_guests_cannot_touch_what_is_anothers_and_keep_theirs_over_a_restart(own_server):
    address = own_server.address
    with calls(address, ANN) as ann, calls(address, BO) as bo, calls(address) as nobody:
        names = [call(it, "GetServer").user for it in (ann, bo, nobody)]
        assert names == ["guest:ffe054fe7ae0cb6d", "guest:a0fab1377f49a759", "anonymous"]
        tensor = run(ann, output="x", name="mine", lifetime={"seconds": 600}).kept[0]
        job = submit(ann)
        lease = call(ann, "AcquireLease", duration={"seconds": 600}).lease
        call(ann, "RenewLease", id=lease.id)
        for other in (bo, nobody):
            assert not call(other, "ListTensors").tensors
            assert reason_of(call, other, "GetTensor", id=tensor.id) == "TENSOR_NOT_FOUND"
            call(other, "FreeTensors", ids=[tensor.id])
            for method in ("GetJobResult", "CancelJob", "DeleteJob"):
                assert reason_of(call, other, method, id=job.id) == "JOB_NOT_FOUND"
            assert reason_of(call, other, "ReleaseLease", id=lease.id) == "NOT_HOLDER"
        assert call(ann, "GetTensor", name="mine").tensor.id == tensor.id
    own_server.restart()
    with calls(address, ANN) as ann:
        assert call(ann, "GetJobResult", id=job.id).result.outputs[0].data == b"abc"
        call(ann, "ReleaseLease", id=lease.id)


def test_an_anonymous_caller_runs_jobs_and_reads_status_but_owns_nothing(own_server):
    with calls(own_server.address) as rpc:
        result = run(rpc)
        assert result.outputs[0].data == b"abc"
        assert call(rpc, "ListDevices").devices
        eventually(lambda: call(rpc, "ListJobs").jobs)
        assert reason_of(call, rpc, "CancelJob", id=result.job_id) == "JOB_NOT_FOUND"
        assert reason_of(run, rpc, output="x") == "NO_IDENTITY"
        assert reason_of(submit, rpc) == "NO_IDENTITY"
        assert reason_of(call, rpc, "AcquireLease", duration={"seconds": 600}) == "NO_IDENTITY"


def test_a_key_that_ends_with_its_process_makes_nothing_that_would_outlive_it(server):
    key = [("gpuyard-process-key", ANN)]
    with calls(server.address) as rpc:
        call(rpc, "FreeTensors", key, ids=[run(rpc, key, output="x").kept[0].id])
        named = {"output": "x", "name": "n", "lifetime": {"seconds": 600}}
        assert reason_of(run, rpc, key, **named) == reason_of(submit, rpc, key) == "NO_IDENTITY"


@pytest.mark.parametrize("key", ["1234", "g" * 64, ANN + "a"])
def test_a_key_that_is_not_256_bits_is_refused(server, key):
    with calls(server.address, key) as rpc:
        assert reason_of(call, rpc, "GetServer") == "BAD_CREDENTIALS"


def test_results_that_the_first_release_stored_for_anonymous_can_still_be_fetched(tmp_path):
    state = shutil.copytree(Path(__file__).parent / "state_folders/0.1.0", tmp_path / "state")
    with contextlib.closing(sqlite3.connect(state / "state.db")) as database, database:
        rows = database.execute("SELECT id FROM jobs ORDER BY create_time").fetchall()
        (done,), (anothers,) = rows[:2]
        database.execute("UPDATE jobs SET owner = 'anonymous' WHERE id = ?", [done])
    with Server("--emulate-gpus", 2, "--state-dir", state) as server:
        for key in (ANN, None):
            with calls(server.address, key) as rpc:
                assert call(rpc, "GetJobResult", id=done).result.outputs[0].name == "y"
                assert reason_of(call, rpc, "GetJobResult", id=anothers) == "JOB_NOT_FOUND"
