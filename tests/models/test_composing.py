"""Models as nodes of larger graphs."""

import gpuyard as gy
import numpy as np
import pytest
from models.samples import POSITIVES, SUM_AND_DIFFERENCE, Layers, call_of

FIRST, SECOND = Layers(seed=1), Layers(seed=2)


@pytest.mark.parametrize("second_run", ["whole", "split"])
def test_two_models_on_two_gpus_with_ops_around_them(pool, run, second_run):
    x = gy.input("x", "float32")
    with gy.device("/gpu:0"):
        hidden = gy.model(FIRST.proto, run=run)(x * 2, name="first")
    with gy.device("/gpu:1"):
        y = gy.model(SECOND.proto, run=second_run)(hidden + 1, name="second")
    step = pool.prepare({"y": y - x, "hidden": hidden, "x": x})
    for rows in (FIRST.x, np.tile(FIRST.x, (5000, 1))):
        result = step({"x": rows}, trace=True)
        FIRST.check(result["hidden"], rows * 2)
        SECOND.check(result["y"] + rows, FIRST.expected(rows * 2) + 1)
        np.testing.assert_array_equal(result["x"], rows)
        calls = [call_of(result, name) for name in ("first", "second")]
        assert [call.device for call in calls] == ["/device:GPU:0", "/device:GPU:1"]
        assert [call.model_run for call in calls] == [run, second_run]
    assert tuple(pool.plan({"y": y}, {"x": FIRST.x}).outputs["y"].shape) == (5, 64)


def test_several_outputs_and_a_model_called_twice(pool, run):
    both = gy.model(SUM_AND_DIFFERENCE, run=run)
    total, difference = both({"b": [1.0, 2.0], "a": [10.0, 20.0]})
    result = pool.run({"twice_b": both(total, difference)[1], "difference": difference})
    assert result["twice_b"].tolist() == [2, 4]
    assert result["difference"].tolist() == [9, 18]


def test_ops_follow_a_shape_that_the_data_decides(pool):
    x = gy.input("x", "float32")
    picked = {"picked": gy.gather(x, gy.model(POSITIVES)(x)[0]) * 10}
    assert pool.run(picked, {"x": [1, -2, 3]})["picked"].tolist() == [10, 30]
    assert pool.run(picked, {"x": [-1, 2, -3]})["picked"].tolist() == [20]
    with pytest.raises(gy.InvalidArgumentError, match="run the job"):
        pool.plan(picked, {"x": [1, -2, 3]})


def test_resident_tensors_go_in_and_come_out(pool, run):
    model = gy.model(FIRST.proto, run=run)
    kept = pool.run(model, {"x": pool.put(FIRST.x, device="/gpu:0")}, keep=["y"])["y"]
    FIRST.check(kept.numpy())
    FIRST.check(pool.run(model, {"x": kept}, device="/gpu:1")["y"], FIRST.expected(FIRST.x))


def test_colocation_reaches_across_a_model(pool, run):
    with gy.device("/gpu:1"):
        anchor = gy.neg(gy.input("x", "float32"), name="anchor")
    with gy.colocate_with(anchor):
        y = gy.model(FIRST.proto, run=run)(anchor, name="model")
    result = pool.run({"y": y}, {"x": FIRST.x})
    FIRST.check(result["y"], -FIRST.x)
    assert call_of(result).device == "/device:GPU:1"


def colocated_call(model):
    anchor = gy.neg(gy.input("x", "float32"), name="anchor")
    with gy.colocate_with(anchor):
        return {"y": model(anchor, name="model")}


def test_a_colocated_model_that_no_gpu_can_run_takes_its_group_to_the_cpu(standin):
    with pytest.warns(gy.PlacementWarning, match="on the CPU.*CUDA provider"):
        result = standin.run(colocated_call(gy.model(POSITIVES)), {"x": [1, -1, -2]})
    assert result["y"].tolist() == [[1, 2]]
    entries = [it for it in result.placement if it.node in ("anchor", "model")]
    assert [(it.device, it.rule) for it in entries] == [("/device:CPU:0", "no_gpu")] * 2


def test_a_colocated_group_that_soft_placement_moves_says_so(pool, run):
    with gy.device("/gpu:7"):
        outputs = colocated_call(gy.model(FIRST.proto, run=run))
    with pytest.warns(gy.PlacementWarning, match="soft placement moved.*gpu:7"):
        result = pool.run(outputs, {"x": FIRST.x}, soft_placement=True)
    FIRST.check(result["y"], -FIRST.x)
    assert call_of(result).rule == "soft_placement"


def test_a_node_may_have_the_name_that_one_inside_a_model_would_get(pool):
    y = gy.model(FIRST.proto, run="split")(gy.input("x", "float32"), name="model")
    inner = [it.node for it in pool.plan({"y": y}, {"x": FIRST.x}).placement if "/" in it.node]
    assert inner
    result = pool.run({name: gy.neg(y, name=name) for name in inner}, {"x": FIRST.x})
    FIRST.check(-result[inner[0]])


def test_a_job_that_repeats_runs_it_op_by_op(pool):
    result = pool.run(gy.model(FIRST.proto), {"x": FIRST.x}, repeat=2, carry={"y": "x"})
    FIRST.check(result["y"], FIRST.expected(FIRST.x))
    assert "as the job repeats" in call_of(result).reason


def test_wrong_calls_fail_where_they_are_written():
    both = gy.model(SUM_AND_DIFFERENCE)
    with pytest.raises(gy.InvalidArgumentError, match=r"\['a', 'b'\], but it was given 1"):
        both([1.0])
    with pytest.raises(gy.InvalidArgumentError, match="'a' takes float32, not int32"):
        both(gy.input("a", "int32"), [1.0])
