"""Calls that run in a batch behave like any other jobs."""

import gpuyard as gy
import numpy as np
import pytest
from harness import eventually, python_blocks
from models.crowds import held_up, start_calls, together, was_batched
from models.samples import Layers, parsed

LAYERS = Layers()
TABLE = np.arange(20, dtype="float32").reshape(10, 2)
LOOKUP = parsed("m (int64[N, L] x) => (float[N, L, 2] y) { y = Gather(table, x) }", table=TABLE)


def rows(*sizes):
    random = np.random.default_rng(0)
    return [{"x": random.standard_normal((size, 64), "float32")} for size in sizes]


def prepared(pool, proto=LAYERS.proto, run="split", device="/cpu:0"):
    return pool.prepare(gy.model(proto, run=run), device=device)


def check(calls, results):
    for inputs, result in zip(calls, results, strict=True):
        LAYERS.check(result["y"], inputs["x"])


def test_waiting_calls_run_as_a_batch_and_a_lone_call_runs_alone(pool, run):
    step, calls = prepared(pool, run=run), rows(1, 1, 2, 1, 3, 1, 1, 1)
    assert not was_batched(step(calls[0]))
    results = together(pool, step, calls)
    check(calls, results)
    assert sum(map(was_batched, results)) > 1
    ids = {it.job_id for it in results}
    assert len(ids) == len(calls)
    history = [job for job in pool.jobs() if job.id in ids]
    assert [(it.state, it.devices) for it in history] == [("done", ("/device:CPU:0",))] * len(calls)


def test_calls_are_grouped_by_shape(pool):
    step = prepared(pool, LOOKUP)
    calls = [{"x": np.full((1, 2 + i % 3), i % 10)} for i in range(15)]
    results = together(pool, step, calls)
    for inputs, result in zip(calls, results, strict=True):
        np.testing.assert_array_equal(result["y"], TABLE[inputs["x"]], strict=True)
    assert {it["y"].shape[1] for it in results if was_batched(it)} == {2, 3, 4}


def test_inputs_without_rows_must_be_equal(pool):
    proto = parsed("m (float[N, 2] x, float scale) => (float[N, 2] y) { y = Mul(x, scale) }")
    calls = [{"x": np.full((1, 2), i, "float32"), "scale": np.float32(i % 2)} for i in range(10)]
    results = together(pool, prepared(pool, proto), calls)
    assert [it["y"][0, 0] for it in results] == [i * (i % 2) for i in range(10)]
    assert sum(map(was_batched, results)) > 1


def test_inputs_in_shared_memory_are_batched(pool):
    proto = parsed("m (float[N, M] x) => (float[N, 1] y) { y = ReduceMax <axes = [1]> (x) }", 13)
    calls = [{"x": np.full((1, 150_000), i, "float32")} for i in range(6)]
    results = together(pool, prepared(pool, proto), calls)
    assert [it["y"].item() for it in results] == list(range(6))
    assert sum(map(was_batched, results)) > 1


def test_a_bad_call_fails_alone(pool, run):
    step = prepared(pool, LOOKUP, run)
    calls = [{"x": np.array([[99 if i == 4 else i]])} for i in range(10)]
    with held_up(pool):
        futures = [start_calls(pool, step, [it])[0] for it in calls]
    with pytest.raises(gy.Error, match=r"out of (range|data bounds)"):
        futures[4].result()
    results = {i: it.result() for i, it in enumerate(futures) if i != 4}
    for i, result in results.items():
        np.testing.assert_array_equal(result["y"], TABLE[None, None, i])
        assert not result.warnings
    assert sum(map(was_batched, results.values())) > 1


def test_a_waiting_call_is_listed_cancelled_and_timed_out_like_any_job(pool):
    step, calls = prepared(pool), rows(1, 1, 1, 1, 1)
    with held_up(pool):
        futures = [start_calls(pool, step, [it])[0] for it in calls]
        newest = pool.jobs(active_only=True)[0]
        assert (newest.state, newest.owner) == ("waiting", pool.user)
        assert newest.queue_position == len(calls)
        pool.job(newest.id).cancel()
        with pytest.raises(gy.Error, match="cancel"):
            futures.pop().result()
        with pytest.raises(gy.Error, match="waiting for"):
            step(calls[0], timeout=1)
    check(calls[:-1], [it.result() for it in futures])
    assert {it.id: it.state for it in pool.jobs()}[newest.id] == "cancelled"


def test_a_call_that_is_cancelled_inside_a_batch_leaves_the_others_their_answers(pool):
    step, calls = prepared(pool), rows(1, 1, 1, 1)
    with held_up(pool):
        futures = [start_calls(pool, step, [it])[0] for it in calls]
        # With the first call gone, the others leave for the device as one batch.
        *others, first, _stuck = pool.jobs(active_only=True)
        pool.job(first.id).cancel()
        eventually(lambda: all(it.devices for it in pool.jobs(active_only=True)))
        assert len(pool.jobs(active_only=True)) == len(calls)
        pool.job(others[-1].id).cancel()
        with pytest.raises(gy.Error, match="cancel"):
            futures[1].result()
    results = [it.result() for it in futures[2:]]
    check(calls[2:], results)
    assert all(map(was_batched, results))


def test_a_higher_priority_does_not_wait_for_a_lower_one(pool):
    step = prepared(pool)
    with held_up(pool):
        low = start_calls(pool, step, rows(1, 1, 1))
        high = start_calls(pool, step, rows(1), priority=9)
        (job,) = [it for it in pool.jobs(active_only=True) if it.priority == 9]
        assert job.devices
    assert not was_batched(high[0].result())
    check(rows(1, 1, 1), [it.result() for it in low])


def test_each_gpu_gets_a_run_of_its_own(start):
    pool = start("--emulate-gpus", 2)
    step, calls = prepared(pool, device="gpu"), rows(*[1] * 16)
    for device in ("/gpu:0", "/gpu:1"):
        prepared(pool, device=device)(calls[0])
    with held_up(pool, "/gpu:0"), held_up(pool, "/gpu:1"):
        futures = start_calls(pool, step, calls)
        calling = [it for it in pool.jobs(active_only=True) if it.priority == 0]
        assert sum(bool(it.devices) for it in calling) >= 2
    results = [it.result() for it in futures]
    check(calls, results)
    assert sum(map(was_batched, results)) > 1


def test_batching_can_be_turned_off(start):
    pool = start("--no-batching")
    assert "--no-batching" in pool.load(gy.model(LAYERS.proto)).batching_reason
    calls = rows(1, 1, 1, 1)
    results = together(pool, prepared(pool), calls)
    check(calls, results)
    assert not any(map(was_batched, results))


def test_the_example_in_the_manual(pool, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    LAYERS.save("model.onnx")
    names = {}
    exec(python_blocks("docs/batching.md", pool.server.address), names)
    names["pool"].close()
    assert capsys.readouterr().out.startswith("True ")
    LAYERS.check(names["results"][-1]["y"], np.ones((1, 64)))
