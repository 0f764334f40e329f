"""Jobs that repeat on the server."""

import asyncio
import concurrent.futures

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import random_array
from harness import eventually

FOR_EVER = {"repeat": 2**31 - 1, "carry": {"next": "n"}}


def counter(limit=100):
    following = gy.input("n", "int64", []) + 1
    return {"next": following, "done": following >= limit, "vector": following[None]}


def busy(pool):
    return any(device.jobs for device in pool.devices())


@pytest.mark.parametrize("prepared", [False, True], ids=["run", "prepared"])
@pytest.mark.parametrize("way", ["blocking", "future", "asyncio"])
def test_every_form_of_call_repeats_carries_and_stops(pool, prepared, way):
    def call(**options):
        runner, graph = (pool.prepare(counter()), ()) if prepared else (pool, (counter(),))
        if way == "future":
            return runner.run_future(*graph, {"n": 0}, **options).result()
        if way == "asyncio":
            return asyncio.run(runner.run_async(*graph, {"n": 0}, **options))
        return (runner if prepared else runner.run)(*graph, {"n": 0}, **options)

    for options, expected in [
        ({}, (1, 1)),
        ({"repeat": 5}, (5, 1)),
        ({"repeat": np.int64(5), "carry": {"next": "n"}, "until": "done"}, (5, 5)),
        ({"repeat": 1000, "carry": {"next": "n"}, "until": "done"}, (100, 100)),
    ]:
        result = call(**options)
        assert (result.iterations, result["next"]) == expected


def test_carries_go_by_the_users_names_for_outputs(pool):
    a, b = gy.input("a", "int64", [1]), gy.input("b", "int64", [1])
    _, later = gy.split(gy.concat([a, a + b]), 2)
    result = pool.run(
        {"a": b, "b": later}, {"a": [0], "b": [1]}, repeat=50, carry={"a": "a", "b": "b"}
    )
    assert result["a"].tolist() == [12586269025]


def test_large_and_resident_tensors_are_carried_and_kept(either_pool):
    start = random_array(600, 600)
    step = either_pool.prepare({"y": gy.input("x").T * 2}, device="/gpu:1")
    loop = {"repeat": 3, "carry": {"y": "x"}}
    kept = step({"x": start}, keep="y", **loop)["y"]
    assert np.array_equal(step({"x": kept}, **loop)["y"], start * 64)
    assert np.array_equal(kept.numpy(), start.T * 8)


def test_random_streams_advance(pool):
    draw = gy.random_uniform([100], seed=1)
    once, twice, again = (pool.run({"y": draw}, repeat=count)["y"] for count in (1, 2, 2))
    assert np.array_equal(once, pool.run({"y": draw})["y"])
    assert np.array_equal(twice, again)
    assert (once != twice).all()


def test_progress_gives_scalars_by_name_and_its_listener_can_stop_the_loop(own_pool):
    updates = []

    def listener(progress):
        if progress.iterations:
            updates.append(progress)
        if len(updates) == 3:
            raise InterruptedError

    outputs = counter(limit=2**40)
    outputs["n"] = outputs["next"].astype("float64") / 2
    with pytest.raises(InterruptedError):
        own_pool.run(outputs, {"n": 0}, progress=listener, **FOR_EVER)
    assert updates[0].iterations < updates[2].iterations
    for update in updates:
        count = update.iterations
        assert update.scalars == {"next": count, "done": False, "n": count / 2}
    eventually(lambda: not busy(own_pool))


def test_the_bar_shows_scalars_and_a_timeout_stops_the_loop(own_pool, capsys):
    future = own_pool.run_future(counter(), {"n": 0}, progress=True, **FOR_EVER)
    shown = []

    def has_scalars():
        shown.append(capsys.readouterr().err)
        return "done=True" in "".join(shown)

    eventually(has_scalars)
    assert "iteration" in "".join(shown)
    assert future.cancel()
    assert concurrent.futures.wait([future], 60).done
    with pytest.raises(gy.DeadlineExceededError):
        own_pool.run(counter(), {"n": 0}, timeout=0.1, **FOR_EVER)
    eventually(lambda: not busy(own_pool))


def test_cancelling_a_task_stops_the_loop(own_pool):
    step = own_pool.prepare(counter())

    async def main():
        task = asyncio.ensure_future(step.run_async({"n": 0}, **FOR_EVER))
        await asyncio.to_thread(eventually, lambda: busy(own_pool))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    eventually(lambda: not busy(own_pool))
    assert step({"n": 0})["next"] == 1


def test_an_error_in_a_late_iteration_points_at_its_line(pool):
    outputs = counter()
    outputs["ratio"] = gy.div(1, outputs["next"] - 50)
    with pytest.raises(gy.InvalidArgumentError, match=r"gy\.div\(1") as caught:
        pool.run(outputs, {"n": 0}, **FOR_EVER)
    assert caught.value.reason == "DIVISION_BY_ZERO"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"carry": {"next": "n"}}, "need `repeat`"),
        ({"until": "done"}, "need `repeat`"),
        ({"repeat": 0}, "from 1 to"),
        ({"repeat": 2**31}, "from 1 to"),
        ({"repeat": 1e3}, "an integer"),
        ({"repeat": 2, "carry": ["next"]}, "maps outputs to inputs"),
        ({"repeat": 2, "carry": {"n": "next"}}, "`carry` names 'n', but the outputs are"),
        ({"repeat": 2, "until": "finished"}, "`until` names 'finished'"),
        ({"repeat": 2, "carry": {"next": "m"}}, '"m"'),
        ({"repeat": 2, "carry": {"done": "n"}}, "bool"),
        ({"repeat": 2, "carry": {"vector": "n"}}, r"\[1\]"),
    ],
)
def test_mistakes(pool, options, words):
    with pytest.raises(gy.InvalidArgumentError, match=words):
        pool.run(counter(), {"n": 0}, **options)
