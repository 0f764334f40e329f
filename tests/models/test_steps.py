"""A whole model is a step like any other: placed, reserved for and retried by the one scheduler."""

import json
from concurrent.futures import ThreadPoolExecutor

import gpuyard as gy
import numpy as np
import pytest
from harness import eventually
from models.samples import DOUBLING, POSITIVES, Layers, call_of, model_workers, parsed

MIB = 1 << 20
NEGATIVE = parsed("m (float[N] x) => (float[N] y) { y = Neg(x) }")
LARGEST_OF_ONES = parsed("""
    m (int64[1] size) => (float y) {
        ones = ConstantOfShape <value = float[1] {1}> (size)
        y = ReduceMax <keepdims = 0> (ones)
    }""")
# It says that it keeps its length, and does not.
BOASTFUL = parsed("""
    m (float[N] x) => (float[N] y) {
        keep = Cast <to = 9> (x)
        y = Compress(x, keep)
    }""")


def test_two_models_in_a_job_overlap(start):
    pool = start("--emulate-gpus", 2)
    x = gy.input("x", "float32")
    with gy.device("/gpu:0"):
        endless = gy.model(DOUBLING)(x, np.int64(2**60), name="endless")
    with gy.device("/gpu:1"):
        # It fails as soon as it runs, which ends the job, and its input is made after the other's.
        outside = gy.model(parsed("m (float[N] x, int64 i) => (float y) { y = Gather(x, i) }"))
        failing = outside(x + 1, np.int64(7), name="failing")
    with pytest.raises(gy.InvalidArgumentError, match="failing"):
        pool.run({"a": endless, "b": failing}, {"x": [0]}, timeout=120)


def test_unpinned_models_in_a_job_spread_over_the_gpus(start):
    pool, nets = start("--emulate-gpus", 2), [Layers(seed=1), Layers(seed=2)]
    x = gy.input("x", "float32")
    calls = {f"m{i}": gy.model(net.proto)(x, name=f"m{i}") for i, net in enumerate(nets)}
    result = pool.run(calls, {"x": nets[0].x})
    for name, net in zip(calls, nets, strict=True):
        net.check(result[name], nets[0].x)
    assert {call_of(result, name).device for name in calls} == {"/device:GPU:0", "/device:GPU:1"}


def test_while_every_gpu_is_leased_a_light_call_runs_and_a_heavy_one_waits(start):
    pool, net = start("--emulate-gpus", 1), Layers()
    model, many = gy.model(net.proto), np.tile(net.x, (2000, 1))
    with pool.lease(wait=60):
        light = pool.run(model, {"x": net.x}, timeout=120)
        heavy = pool.run_future(model, {"x": many})
        eventually(lambda: any("leased" in job.state_cause for job in pool.jobs()))
    net.check(light["y"])
    assert call_of(light).device == "/device:CPU:0"
    net.check(heavy.result()["y"], many)
    assert call_of(heavy.result()).device == "/device:GPU:0"


@pytest.mark.parametrize("way", ["shared", "streamed", "detached"])
def test_many_large_calls_take_turns_in_a_small_host(start, way):
    pool = start("--host-memory", "256MiB")
    model, x = gy.model(NEGATIVE, run="whole"), np.arange(5_000_000, dtype="float32")
    pool.load(model)
    with gy.connect(pool.address, shared_memory=way == "shared") as own:

        def call(i):
            if way == "detached":
                return own.submit(model, {"x": x + i}, device="/cpu:0").result()["y"][-1]
            return own.run(model, {"x": x + i}, device="/cpu:0")["y"][-1]

        with ThreadPoolExecutor(16) as threads:
            assert list(threads.map(call, range(16))) == [-(x[-1] + i) for i in range(16)]


def test_a_plan_reserves_a_calls_outputs(pool):
    x = np.zeros(5 * MIB, "float32")
    plan = pool.plan(gy.model(NEGATIVE), {"x": x}, device="/gpu:0")
    assert {it.device: it.peak_bytes for it in plan.memory}["host"] == 2 * x.nbytes


@pytest.mark.parametrize(("intermediate", "gpu"), [(130, 256), (63, 110), (100, 110)])
def test_an_intermediate_may_fill_most_of_a_gpu(start, intermediate, gpu):
    pool = start("--emulate-gpus", 1, "--emulated-gpu-memory", f"{gpu}MiB")
    for size in (intermediate * MIB // 4, 1, intermediate * MIB // 4):
        assert pool.run(gy.model(LARGEST_OF_ONES), {"size": [size]}, device="/gpu:0")["y"] == 1


def test_models_that_do_not_fit_together_take_turns_in_one_job(start):
    pool = start("--emulate-gpus", 1, "--emulated-gpu-memory", "32MiB")
    first, second = Layers(width=1024, seed=1), Layers(width=1024, seed=2)
    hidden = gy.model(first.proto, run="whole")(gy.input("x", "float32") * 2)
    y = gy.model(second.proto, run="whole")(hidden + 1)
    result = pool.run({"y": y}, {"x": first.x}, device="/gpu:0")
    second.check(result["y"], first.expected(first.x * 2) + 1)
    assert len(model_workers(pool.server)) == 2


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_shape_that_is_unlike_the_stated_one_is_followed(pool, shared_memory):
    model, x = gy.model(BOASTFUL), gy.input("x", "float32")
    pool.unload(model)
    kept = model(x)
    values = np.arange(2_000_000, dtype="float32") % 4
    with gy.connect(pool.server.address, shared_memory=shared_memory) as own:
        result = own.run({"size": gy.shape(kept), "y": kept * 2, "x": x}, {"x": values})
    assert result["size"].tolist() == [1_500_000]
    np.testing.assert_array_equal(result["y"], values[values != 0] * 2)
    np.testing.assert_array_equal(result["x"], values)


def test_an_output_that_outgrows_its_room_gets_more(pool):
    model = parsed("""
        m (float[1] size) => (float[M] y) {
            count = Cast <to = 7> (size)
            y = ConstantOfShape <value = float[1] {3}> (count)
        }""")
    for size in (2, 3_000_000, 0, 5):
        y = pool.run(gy.model(model, run="whole"), {"size": [size]})["y"]
        np.testing.assert_array_equal(y, np.full(size, 3))


def test_a_models_output_decides_a_later_shape(pool):
    x = gy.input("x", "float32")
    halves = gy.model(parsed("m (int64[2] a) => (int64[2] b) { b = Neg(a) }"), run="whole")
    shaped = gy.reshape(x, halves(gy.input("a", "int64")))
    for rows in (2, 3):
        result = pool.run({"y": shaped}, {"x": list(range(6)), "a": [-rows, -6 // rows]})
        np.testing.assert_array_equal(result["y"], np.arange(6).reshape(rows, -1))


def test_a_job_in_rounds_is_reported_and_traced_as_one(pool, run):
    net, x = Layers(), gy.input("x", "float32")
    with gy.device("/gpu:1"):
        signs = gy.neg(gy.input("signs", "float32"), name="before")
    with gy.colocate_with(signs):
        rows = gy.gather(x, gy.model(POSITIVES)(signs, name="pick")[0], name="after")
    y = gy.model(net.proto, run=run)(rows, name="net")
    for _ in range(2):
        result = pool.run({"y": y}, {"x": net.x, "signs": [-1, 1, -1, 1, 1]}, trace=True)
        net.check(result["y"], net.x[[0, 2]])
        assert {call_of(result, name).device for name in ("before", "after")} == {"/device:GPU:1"}
        assert all(call_of(result, name).device for name in ("pick", "net"))
        assert ("pick", "host", 16) in [
            (it.node, it.destination, it.size_bytes) for it in result.copies
        ]
        events = json.dumps(json.loads(result.trace))
        assert all(name in events for name in ("before", "pick", "after", "net"))
