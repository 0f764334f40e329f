"""Jobs that repeat, and fast precision, on each kind of device."""

import gpuyard as gy
import numpy as np
import pytest
from harness import Server, eventually
from reference import example, power_inputs, power_sum_error


@pytest.fixture(scope="module", params=["emulated", "stand-in"])
def two_gpus(request, server):
    if request.param == "emulated":
        with gy.connect(server.address) as pool:
            yield pool
        return
    with Server(standin_gpus=2) as running, gy.connect(running.address) as pool:
        yield pool


def vector(name):
    return gy.input(name, "float32", [None])


def test_carried_and_fixed_inputs_cross_the_link_once(two_gpus):
    with gy.device("/gpu:1"):
        step = two_gpus.prepare({"next": vector("x") + vector("fixed")})
    inputs = {"x": np.zeros(100_000, np.float32), "fixed": np.arange(100_000, dtype=np.float32)}
    for repeat in (1, 2, 7):
        result = step(inputs, repeat=repeat, carry={"next": "x"})
        np.testing.assert_array_equal(result["next"], repeat * inputs["fixed"])
        assert result.iterations == repeat
        assert sorted(copy.node for copy in result.copies) == ["fixed", "next", "x"]


def test_carries_happen_all_at_once_across_devices(two_gpus):
    a, b = vector("a"), vector("b")
    with gy.device("/gpu:1"):
        total = a + b
    inputs = {"a": np.float32([0]), "b": np.float32([1])}
    result = two_gpus.run(
        {"same": b, "total": total}, inputs, repeat=20, carry={"same": "a", "total": "b"}
    )
    assert (result["same"].item(), result["total"].item()) == (6765, 10946)


def test_a_resident_start_is_left_as_it_was_and_the_end_can_be_kept(two_gpus):
    start = two_gpus.put(np.ones(5, np.float32), device="/gpu:0")
    with gy.device("/gpu:0"):
        x = vector("x")
        step = two_gpus.prepare({"next": x + x})
    kept = step({"x": start}, repeat=4, carry={"next": "x"}, keep=["next"])["next"]
    step({"x": kept}, repeat=3, carry={"next": "x"})
    assert kept.device == "/device:GPU:0"
    assert (start.numpy().tolist(), kept.numpy().tolist()) == ([1] * 5, [16] * 5)


def test_until_ends_the_loop_and_its_queued_work(pool):
    count = gy.input("count", "int64", [])
    step = pool.prepare({"next": count + 1, "done": count + 1 >= 37}, device="/gpu:0")
    result = step({"count": 0}, repeat=2**31 - 1, carry={"next": "count"}, until="done")
    assert (result["next"], result.iterations) == (37, 37)
    eventually(lambda: all(device.queued_seconds == 0 for device in pool.devices()))


def test_a_loop_with_nothing_to_run_ends_at_once(pool):
    result = pool.run({"x": vector("x")}, {"x": np.float32([3])}, repeat=2**31 - 1)
    assert (result["x"].item(), result.iterations) == (3, 2**31 - 1)


def test_seeded_streams_advance_alike_on_every_device(two_gpus):
    def draw(device, **loop):
        return two_gpus.run({"u": gy.random_uniform([9], seed=5)}, device=device, **loop)["u"]

    np.testing.assert_array_equal(draw("/gpu:0", repeat=1), draw("/cpu:0"))
    np.testing.assert_array_equal(draw("/gpu:0", repeat=3), draw("/cpu:0", repeat=3))
    assert not set(draw("/gpu:0", repeat=3)) & set(draw("/gpu:0", repeat=2))


def test_a_fault_in_a_late_iteration_names_its_node(pool):
    count = gy.input("count", "int32", [])
    outputs = {"next": count - 1, "share": gy.div(100, count)}
    with pytest.raises(gy.Error, match=r'"share".*zero') as raised:
        pool.run(outputs, {"count": 5}, repeat=10, carry={"next": "count"})
    assert raised.value.reason == "DIVISION_BY_ZERO"


def test_other_jobs_run_beside_a_loop_and_cancelling_frees_it(start):
    pool = start()
    x = vector("x")
    inputs = {"x": np.float32([1])}
    endless = pool.run_future({"next": -x}, inputs, repeat=2**31 - 1, carry={"next": "x"})
    eventually(lambda: pool.devices()[0].jobs == 1)
    assert pool.run({"y": x + x}, inputs)["y"] == 2
    endless.cancel()
    eventually(lambda: pool.devices()[0].memory_live_bytes == 0)


def test_a_carried_output_must_fit_its_input(pool):
    inputs = {"x": np.ones(4, np.float32)}
    with pytest.raises(gy.Error, match=r'"x".*float32\[4\].*"next".*float32\[3\]'):
        pool.run({"next": vector("x")[1:]}, inputs, repeat=2, carry={"next": "x"})


def test_fast_precision_says_what_it_did(two_gpus):
    inputs = power_inputs(64)
    graph = example("matrix_powers_two_gpus")
    assert not two_gpus.run(graph, inputs).shortcuts
    result = two_gpus.run(graph, inputs, precision="fast")
    assert power_sum_error(inputs, result["sum"]) < 1e-2
    assert "reordered" in result.shortcuts[0]
    assert any("TF32" in it for it in result.shortcuts) != two_gpus.devices()[0].emulated


@pytest.mark.parametrize("last", [1, 2, 5, 6, 999, 1000])
def test_a_loop_inside_a_worker_stops_at_the_same_iteration(two_gpus, last):
    x, count = vector("x"), gy.input("count", "float32", [])
    # Before the last iteration, `done` is a zero with a sign.
    outputs = {"x2": x + count, "count2": count + 1, "done": -gy.relu(count + 2 - last)}
    result = two_gpus.run(
        outputs,
        {"x": np.zeros(3, np.float32), "count": np.float32(0)},
        device="/gpu:0",
        repeat=5000,
        carry={"x2": "x", "count2": "count"},
        until="done",
    )
    assert result.iterations == result["count2"] == last
    np.testing.assert_array_equal(result["x2"], [sum(range(last))] * 3)
