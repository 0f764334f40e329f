"""How `auto` predicts, measures and settles a model's way."""

from pathlib import Path

import gpuyard as gy
import numpy as np
import pytest
from harness import Server, eventually
from models.samples import POSITIVES, Layers, call_of, model_workers, parsed

NET = Layers(count=4, width=512)
MANY = np.tile(NET.x, (200, 1))


def test_heavy_work_is_predicted_to_be_faster_op_by_op(pool):
    model = gy.model(NET.proto)
    plan = pool.plan(model, {"x": MANY}, device="/cpu:0")
    result = pool.run(model, {"x": MANY}, device="/cpu:0")
    NET.check(result["y"], MANY)
    for report in (plan, result):
        assert call_of(report).model_run == "split"
        assert "op by op, as that is predicted to be faster" in str(report.log())
    # Another batch size uses the same replica.
    assert call_of(pool.run(model, {"x": NET.x}, device="/cpu:0")).model_run == "split"
    # A call that fails both ways says nothing against either.
    with pytest.raises(gy.InvalidArgumentError, match=r"float32\[1000, 7\]"):
        pool.run({"y": model(gy.input("x"))}, {"x": MANY[:, :7]}, device="/cpu:0")
    assert call_of(pool.run(model, {"x": MANY}, device="/cpu:0")).model_run == "split"
    pool.unload(model)


def test_a_job_that_cannot_be_planned_op_by_op_runs_whole(pool):
    # Op by op, an axis must not depend on the data.
    text = """m (float[N, 512] x) => (float[N, 512] y) {
        p = MatMul(x, w)
        most = ReduceMax <keepdims = 0> (x)
        sign = Sign(most)
        axis = Cast <to = 7> (sign)
        y = CumSum(p, axis)
    }"""
    proto, x = parsed(text, w=NET.weights[0]), np.tile(MANY, (4, 1))
    with pytest.raises(gy.InvalidArgumentError):
        pool.run(gy.model(proto, run="split"), {"x": x}, device="/cpu:0")
    model = gy.model(proto)
    assert call_of(pool.plan(model, {"x": x}, device="/cpu:0")).model_run == "whole"
    for reason in ("as the job failed op by op", "as a call failed op by op ("):
        result = pool.run(model, {"x": x}, device="/cpu:0")
        np.testing.assert_allclose(result["y"], np.cumsum(x @ NET.weights[0], 1), atol=1e-3)
        assert reason in call_of(result).reason
    pool.unload(model)


def test_beside_a_whole_model_it_runs_whole(pool):
    model = gy.model(NET.proto)
    outputs = {"y": model(gy.input("x")), "places": gy.model(POSITIVES)(gy.input("z"))}
    result = pool.run(outputs, {"x": MANY, "z": np.ones(2, "float32")}, device="/cpu:0")
    NET.check(result["y"], MANY)
    assert [it.model_run for it in result.placement if it.model_run] == ["whole", "whole"]
    assert "as another model of the job is" in str(result.log(detail=True))
    pool.unload(model)


@pytest.fixture(scope="module")
def measuring():
    with Server(measuring=True) as running, gy.connect(running.address) as connected:
        connected.server = running
        yield connected


def calls_until(pool, model, x, words, check):
    """The reason of each call, up to the first that has these words."""
    reasons = []
    while not reasons or words not in reasons[-1]:
        assert len(reasons) < 5000
        result = pool.run(model, {"x": x}, device="/cpu:0")
        check(result["y"])
        reasons.append(call_of(result).reason)
    return reasons


def test_both_ways_are_measured_and_one_replica_stays(measuring):
    model, expected = gy.model(NET.proto), NET.expected(MANY)

    def check(y):
        assert np.abs(y - expected).max() < 2e-5

    measuring.load(model, keep_loaded=True)
    reasons = calls_until(measuring, model, MANY, "was measured to take", check)
    assert "predicted" in reasons[0]
    assert 4 <= sum("to measure whether" in reason for reason in reasons) <= 7
    [worker] = model_workers(measuring.server)
    whole = reasons[-1].startswith("whole")
    eventually(lambda: Path(f"/proc/{worker}").exists() == whole)
    for _ in range(10):
        assert call_of(measuring.run(model, {"x": MANY}, device="/cpu:0")).reason == reasons[-1]
    measuring.unload(model)


def test_a_trial_that_fails_costs_no_call(measuring):
    # ONNX Runtime has no Einsum for bfloat16.
    text = """m (float[N, 512] x) => (float[N, 512] y) {
        a = Cast <to = 16> (x)
        b = Cast <to = 16> (w)
        p = Einsum <equation = "ij,jk->ik"> (a, b)
        y = Cast <to = 1> (p)
    }"""
    x = np.tile(MANY, (4, 1))
    model, expected = gy.model(parsed(text, w=NET.weights[0])), x @ NET.weights[0]

    def check(y):
        assert np.abs(y - expected).max() < 0.05

    reasons = calls_until(measuring, model, x, "as a call failed whole", check)
    assert all(reason.startswith("op by op") for reason in reasons)
    measuring.unload(model)
