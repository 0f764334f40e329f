"""Batches of a named model: several users, the publisher's word, and statistics."""

import contextlib
import hashlib

import gpuyard as gy
import grpc
import numpy as np
import pytest
from gpuyard._api import messages
from harness import Server, eventually
from models.crowds import held_up, start_calls, together, was_batched
from models.samples import DOUBLING, Layers, parsed
from raw_api import calls, error_details

LAYERS = Layers()
QUOTA = 6


@pytest.fixture(scope="module")
def pool():
    flags = "--emulate-gpus", 1, "--quota-jobs", QUOTA
    with Server(*flags) as running, gy.connect(running.address) as connected:
        connected.server = running
        yield connected


class Guest:
    def __init__(self, rpc):
        self.rpc = rpc
        self.user = messages.GetServerResponse.FromString(rpc["GetServer"](b"")).user

    def start(self, name, x):
        request = messages.RunRequest()
        request.graph.nodes.add(name="x", op="Input").attributes["dtype"] = "float32"
        request.graph.nodes.add(name="y", op="Model", inputs=["x"]).attributes["model"] = f"@{name}"
        request.graph.outputs.append("y")
        request.inputs.add(name="x", dtype="float32", shape=x.shape, data=x.tobytes())
        return self.rpc["Run"].future(request.SerializeToString())


@pytest.fixture
def guests(pool, request):
    """Each test has users of its own."""
    keys = [hashlib.sha256(f"{request.node.name}{i}".encode()).hexdigest() for i in range(3)]
    with contextlib.ExitStack() as stack:
        yield [Guest(stack.enter_context(calls(pool.server.address, key))) for key in keys]


def share(pool, name, **options):
    pool.publish(gy.model(LAYERS.proto, run="split"), name, shared=True, device="/gpu:0", **options)


def start(pool, guest, name, x):
    before = len(pool.jobs(active_only=True))
    future = guest.start(name, x)
    eventually(lambda: len(pool.jobs(active_only=True)) > before)
    return future


def version_of(pool, name):
    with calls(pool.server.address, "c" * 64) as rpc:
        answer = rpc["GetNamedModel"](messages.GetNamedModelRequest(name=name).SerializeToString())
    return messages.GetNamedModelResponse.FromString(answer).model.versions[-1]


def test_users_share_a_batch_see_nothing_of_each_other_and_pay_by_their_rows(pool, guests):
    share(pool, "paid")
    first, ann, bo = guests
    inputs = {ann: LAYERS.x[:3], bo: LAYERS.x[3:4]}
    with held_up(pool, "/gpu:0"):
        ahead = start(pool, first, "paid", LAYERS.x[:1])
        futures = {guest: start(pool, guest, "paid", x) for guest, x in inputs.items()}
    ahead.result()
    for guest, other in ((ann, bo), (bo, ann)):
        reply = messages.RunResponse.FromString(futures[guest].result())
        y = np.frombuffer(reply.outputs[0].data, "float32").reshape(reply.outputs[0].shape)
        LAYERS.check(y, inputs[guest])
        assert b"in a batch" in futures[guest].result()
        assert other.user.encode() not in futures[guest].result()
    hours = {it.user: it.job_gpu_hours for it in pool.usage()}
    assert hours[ann.user] == pytest.approx(3 * hours[bo.user], rel=1e-6, abs=0)
    assert hours[bo.user] > 0
    stats = version_of(pool, "paid").stats
    assert (stats.calls, stats.failures, stats.rows, stats.executions) == (3, 0, 5, 2)
    assert list(stats.batch_rows.counts[:4]) == [1, 0, 1, 0]
    assert sum(stats.latency_seconds.counts) == 3
    assert stats.queue_seconds + stats.compute_seconds == pytest.approx(
        stats.latency_seconds.sum, 0.5
    )


def test_waiting_calls_count_against_the_quota_and_users_take_turns(pool, guests):
    share(pool, "turns", max_batch_size=2)
    ann, bo, _ = guests
    row = LAYERS.x[:1]
    with held_up(pool, "/gpu:0"):
        futures = [start(pool, ann, "turns", row) for _ in range(QUOTA)]
        with pytest.raises(grpc.RpcError) as refusal:
            ann.start("turns", row).result()
        assert error_details(refusal.value)["ErrorInfo"].reason == "QUOTA_EXCEEDED"
        futures.append(start(pool, bo, "turns", row))

        def on_the_gpu():
            jobs = pool.jobs(active_only=True)
            return sorted(it.owner for it in jobs if it.devices and it.priority == 0)

        futures.pop(0).cancel()
        eventually(lambda: len(on_the_gpu()) > 1)
        assert on_the_gpu() == sorted([ann.user, bo.user])
    for future in futures:
        future.result()
    stats = version_of(pool, "turns").stats
    assert (stats.calls, stats.failures, stats.executions) == (QUOTA, 2, QUOTA // 2)


CENTRED = parsed("m (float[N] x) => (float[N] y) { mean = ReduceMean(x) y = Sub(x, mean) }")
NEGATED = parsed("m (float[N] x) => (float[N] y) { y = Neg(x) }")


@pytest.mark.parametrize(
    ("proto", "word", "batched", "reason", "expected"),
    [
        (NEGATED, "auto", True, "independent", np.negative),
        (NEGATED, "never", False, "publisher", np.negative),
        (DOUBLING, "auto", False, "--batching always", lambda x: 4 * x),
        (DOUBLING, "always", True, "vouches", lambda x: 4 * x),
        (CENTRED, "always", False, "ReduceMean", lambda x: x - x.mean()),
    ],
)
def test_the_publishers_word(pool, proto, word, batched, reason, expected):
    pool.publish(gy.model(proto), "word", shared=True, device="/cpu:0", batching=word)
    verdict = version_of(pool, "word").batching_verdict
    assert verdict.batched == batched
    assert reason in verdict.reason
    others = {"times": np.int64(2)} if proto is DOUBLING else {}
    inputs = [{"x": np.array([i, 2 * i], "float32"), **others} for i in range(5)]
    results = together(pool, pool.prepare(pool.model("word")), inputs)
    assert any(map(was_batched, results)) == batched
    for given, result in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(result["y"], expected(given["x"]))
    assert version_of(pool, "word").stats.calls == len(inputs)


def test_a_published_graph_is_batched_with_its_own_ops(pool):
    x = gy.input("x", shape=(None, 64))
    scores = gy.model(LAYERS.proto)(x * 2)
    pool.publish({"best": gy.arg_max(scores, axis=1)}, "graph", device="/cpu:0")
    results = together(
        pool, pool.prepare(pool.model("graph")), [{"x": it[None]} for it in LAYERS.x]
    )
    assert sum(map(was_batched, results)) > 1
    assert [it["best"].item() for it in results] == list(LAYERS.expected(2 * LAYERS.x).argmax(1))


def test_waiting_calls_keep_their_version(pool):
    pool.publish(gy.model(NEGATED, run="split"), "changing", device="/gpu:0")
    step, inputs = pool.prepare(pool.model("changing")), [{"x": np.ones(1, "float32")}] * 4
    with held_up(pool, "/gpu:0"):
        futures = start_calls(pool, step, inputs)
        pool.publish(gy.model(CENTRED, run="split"), "changing", device="/cpu:0")
        assert step(inputs[0])["y"] == 0
    assert [it.result()["y"] for it in futures] == [-1] * 4
