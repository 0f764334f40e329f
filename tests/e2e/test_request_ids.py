"""A request id gives the earlier answer only to a true repeat of the request."""

import threading
from concurrent.futures import ThreadPoolExecutor

import gpuyard as gy
import grpc
import numpy as np
import pytest
from gpuyard._api import messages
from harness import Server, eventually
from raw_api import calls, error_details, stream_part
from reference import plus_one

pytestmark = pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
KEY = "5" * 64
A, B = np.arange(6, dtype="f4").reshape(2, 3), np.ones((2, 3), "f4")


def difference(*, label="y", factor=2.0, axis=0, swap=False, op=gy.sub):
    a, b = gy.input("a"), gy.input("b")
    return {label: gy.softmax(op(*((b, a) if swap else (a, b))) * factor, axis=axis)}


def assert_reused(earlier, submit):
    with pytest.raises(gy.AlreadyExistsError, match=earlier.id) as caught:
        submit()
    assert (caught.value.reason, caught.value.fields["job"]) == ("REQUEST_ID_REUSED", earlier.id)


def test_only_a_true_repeat_gives_the_first_job(start):
    pool = start("--emulate-gpus", 1, listen="unix")

    def submit(graph=None, a=A, b=B, **options):
        return pool.submit(graph or difference(), {"a": a, "b": b}, request_id="one", **options)

    lease = pool.lease(1, duration=600)
    first = submit(device="/gpu:0")
    others = [
        lambda: submit(a=A + 1),
        lambda: submit(a=B, b=A),
        lambda: submit(a=A.reshape(3, 2), b=B.reshape(3, 2)),
        lambda: submit(a=pool.put(A + 1, device="cpu")),
        lambda: submit(difference(label="z")),
        lambda: submit(difference(factor=3.0)),
        lambda: submit(difference(axis=1)),
        lambda: submit(difference(swap=True)),
        lambda: submit(difference(op=gy.add)),
        lambda: submit(precision="fast"),
        lambda: submit(repeat=2, carry={"y": "a"}),
    ]

    def finish():
        pool.release_lease(lease.id)
        odds = np.exp((A - B) * 2)
        np.testing.assert_allclose(first.result()["y"], odds / odds.sum(0), rtol=1e-5)

    for step in (lambda: None, pool.server.restart, finish, first.delete, pool.server.restart):
        step()
        assert submit().id == first.id
        assert submit(a=pool.put(A, device="cpu"), priority=3, detail=True).id == first.id
        for other in others:
            assert_reused(first, other)
    assert [it.id for it in pool.jobs() if it.detached] == [first.id]


def test_large_inputs_are_compared_to_the_last_byte_however_they_travel(start):
    pool, x = start(listen="unix"), np.random.default_rng(0).random(3 << 19, "f4")
    changed = x.copy()
    changed[-1] += 1

    def submit(value):
        return pool.submit(plus_one(), {"x": value}, request_id="large")

    resident = pool.put(x)
    first = submit(resident)
    pool.server.restart()
    assert submit(resident).id == submit(x).id == submit(pool.put(x)).id == first.id
    assert_reused(first, lambda: submit(changed))
    assert_reused(first, lambda: submit(pool.put(changed)))
    assert np.array_equal(first.result()["y"], x + 1)


def test_one_random_tensor_used_twice_is_not_two(start):
    pool, noise = start(), gy.random_uniform([4])
    first = pool.submit({"y": noise - noise}, request_id="noise")
    two = {"y": gy.random_uniform([4]) - gy.random_uniform([4])}
    assert_reused(first, lambda: pool.submit(two, request_id="noise"))


def test_of_different_requests_that_race_with_one_id_one_wins(start):
    pool = start()

    def submit(value):
        try:
            return pool.submit(plus_one(), {"x": np.full(1 << 18, value, "f4")}, request_id="one")
        except gy.AlreadyExistsError:
            return None

    with ThreadPoolExecutor(6) as threads:
        jobs = list(threads.map(submit, range(6)))
    ((value, job),) = [(value, job) for value, job in enumerate(jobs) if job]
    assert (job.result()["y"] == value + 1).all()


@pytest.fixture(scope="module")
def own_server():
    with Server() as running:
        yield running


@pytest.fixture
def rpc(own_server):
    with calls(own_server.address, KEY) as methods:
        yield methods


def negation(request_id, *, name="y", keep=None, **content):
    request = messages.RunRequest(request_id=request_id)
    attributes = request.graph.nodes.add(name="x", op="Input").attributes
    attributes["dtype"] = "int8"
    request.graph.nodes.add(name=name, op="Neg", inputs=["x"])
    request.graph.outputs.extend([name, "x"])
    request.inputs.add(name="x", dtype="int8", shape=[4], **content)
    if keep:
        request.keep.add(output=keep)
    return request


def submit_parts(rpc, parts):
    return messages.SubmitJobResponse.FromString(rpc["SubmitJob"](map(stream_part, parts))).job.id


def reason_of(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return error_details(caught.value)["ErrorInfo"].reason


def test_a_repeat_may_be_written_another_way_and_is_found_by_its_id(rpc, own_server):
    def find(methods):
        request = messages.GetJobRequest(request_id="written").SerializeToString()
        return messages.GetJobResponse.FromString(methods["GetJob"](request)).job.id

    assert reason_of(lambda: find(rpc)) == "JOB_NOT_FOUND"
    first = submit_parts(rpc, [negation("written", data=b"abcd")])
    again = negation("written", name="renamed", streamed=True)
    again.graph.nodes.reverse()
    again.output_names.extend(["y", "x"])
    assert submit_parts(rpc, [again, b"a", b"bcd"]) == first
    rpc["DeleteJob"](messages.DeleteJobRequest(id=first).SerializeToString())
    assert find(rpc) == first
    with calls(own_server.address, "6" * 64) as another_guest:
        assert reason_of(lambda: find(another_guest)) == "JOB_NOT_FOUND"


@pytest.mark.parametrize("rest", [b"cd", b"cX"])
def test_a_call_that_is_still_uploading_is_compared_when_it_ends(rpc, own_server, rest):
    request_id, go_on = rest.decode(), threading.Event()
    earlier_files = set(own_server.folder.glob("jobs/*.request"))

    def slow_parts():
        yield from (negation(request_id, streamed=True), b"ab")
        go_on.wait()
        yield rest

    with ThreadPoolExecutor() as threads:
        slow = threads.submit(submit_parts, rpc, slow_parts())
        try:
            eventually(lambda: set(own_server.folder.glob("jobs/*.request")) - earlier_files)
            quick = submit_parts(rpc, [negation(request_id, data=b"abcd")])
        finally:
            go_on.set()
        if rest == b"cd":
            assert slow.result() == quick
        else:
            assert reason_of(slow.result) == "REQUEST_ID_REUSED"


def test_output_names_cannot_slip_past_a_repeated_output(rpc):
    request = negation("", data=b"abcd")
    request.graph.outputs.insert(0, "y")
    request.output_names.extend("pqr")
    assert reason_of(lambda: submit_parts(rpc, [request])) == "INVALID_REQUEST"


def test_a_job_that_keeps_tensors_is_compared_too(rpc):
    def run(request, *chunks):
        replies = rpc["RunStream"](map(stream_part, (request, *chunks)))
        *_, last = map(messages.RunStreamResponse.FromString, replies)
        return last.result.kept[0].id

    def tensors():
        return {
            it.id for it in messages.ListTensorsResponse.FromString(rpc["ListTensors"](b"")).tensors
        }

    first = run(negation("kept", keep="y", data=b"abcd"))
    same, other = (run(negation(it, keep="x", data=it.encode())) for it in ("abcd", "abcX"))
    assert run(negation("kept", keep="y", streamed=True), b"ab", b"cd") == first
    assert run(negation("kept", keep="y", resident_id=same)) == first
    absolute, both = (negation("kept", keep="y", data=b"abcd") for _ in range(2))
    absolute.graph.nodes[1].op = "Abs"
    both.keep.add(output="x")
    for parts in (
        [negation("kept", keep="y", data=b"abcX")],
        [negation("kept", keep="y", streamed=True), b"abcX"],
        [negation("kept", keep="y", resident_id=other)],
        [negation("kept", keep="x", data=b"abcd")],
        [absolute],
        [both],
    ):
        assert reason_of(lambda parts=parts: run(*parts)) == "REQUEST_ID_REUSED"
    assert tensors() == {first, same, other}


def test_a_named_put_is_compared_in_shared_memory_and_after_a_restart(start, monkeypatch):
    pool, x = start(listen="unix"), np.arange(1 << 20, dtype="f4")
    same_id = messages.RunRequest(request_id="put").SerializeToString()
    monkeypatch.setattr("gpuyard._connection.Connection.new_request_id", lambda _: same_id)
    first = pool.put(x, name="x", lifetime=600)
    for _ in range(2):
        with gy.connect(pool.server.address, shared_memory=False) as streaming:
            for client in (pool, streaming):
                assert client.put(x, name="x", lifetime=600).id == first.id
                with pytest.raises(gy.AlreadyExistsError, match="request id"):
                    client.put(x[::-1], name="x", lifetime=600)
        pool.server.restart()
    assert np.array_equal(first.numpy(), x)
