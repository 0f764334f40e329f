"""The two ways to run a model, and how one is chosen."""

import gpuyard as gy
import numpy as np
import pytest
from models.samples import DOUBLING, POSITIVES, SUM_AND_DIFFERENCE, Layers, call_of, parsed

NET = Layers()


@pytest.mark.parametrize("device", ["/device:GPU:1", "/device:CPU:0"])
def test_a_model_runs_where_it_is_pinned(pool, run, device):
    model = gy.model(NET.proto, run=run)
    for rows in (5, 1, 5, 0):
        result = pool.run(model, {"x": NET.x[:rows]}, device=device)
        NET.check(result["y"], NET.x[:rows])
        assert call_of(result).model_run == run
        assert "as asked" in call_of(result).reason
        assert {p.device for p in result.placement if p.device} == {device}


def test_left_alone_it_runs_whole_on_a_gpu_and_says_why(pool):
    result = pool.run(gy.model(NET.proto), {"x": NET.x})
    assert "GPU" in call_of(result).device
    assert "whole, in ONNX Runtime, as it fits on one device" in str(result.log())


def test_control_flow_and_data_dependent_shapes_run_whole(pool):
    x = np.array([1, -2, 3], "float32")
    result = pool.run(gy.model(DOUBLING), {"x": x, "times": 3})
    assert result["y"].tolist() == [8, -16, 24]
    assert "whole" in call_of(result).reason
    positives = gy.model(POSITIVES)
    assert pool.run(positives, {"x": x})["places"].tolist() == [[0, 2]]
    result = pool.run(positives, {"x": -x})
    assert result["places"].tolist() == [[1]]
    assert "gpuyard's own ops lack NonZero" in call_of(result).reason


def test_op_by_op_names_every_op_in_the_way(pool):
    model = parsed("m (float[2] x) => (int64[1, M] y) { a = Bernoulli(x) y = NonZero(a) }")
    with pytest.raises(
        gy.FailedPreconditionError, match="Bernoulli, NonZero; run it whole"
    ) as caught:
        pool.run(gy.model(model, run="split"), {"x": [0, 1]})
    assert caught.value.reason == "UNSUPPORTED_OPS"


def test_without_the_cuda_provider_a_gpu_pin_is_never_dropped(standin):
    result = standin.run(gy.model(NET.proto), {"x": NET.x}, device="/gpu:1")
    NET.check(result["y"])
    assert call_of(result).model_run == "split"
    assert "CUDA provider" in call_of(result).reason
    assert {p.device for p in result.placement if p.device} == {"/device:GPU:1"}
    with pytest.raises(gy.FailedPreconditionError, match=r"CUDA provider.*because of NonZero"):
        standin.run(gy.model(POSITIVES), {"x": [1]}, device="/gpu:1")
    with pytest.raises(gy.FailedPreconditionError, match="run it op by op"):
        standin.run(gy.model(NET.proto, run="whole"), {"x": NET.x}, device="/gpu:1")
    unpinned = call_of(standin.run(gy.model(POSITIVES), {"x": [1]}))
    assert unpinned.device == "/device:CPU:0"
    assert "CUDA provider" in unpinned.reason


def test_a_missing_device_fails_unless_placement_is_soft(pool, run):
    model = gy.model(NET.proto, run=run)
    with pytest.raises(gy.Error, match="gpu:7"):
        pool.run(model, {"x": NET.x}, device="/gpu:7")
    with pytest.warns(gy.PlacementWarning, match="soft placement"):
        NET.check(pool.run(model, {"x": NET.x}, device="/gpu:7", soft_placement=True)["y"])


def test_bad_inputs_are_named(pool, run):
    model = gy.model(NET.proto, run=run)
    with pytest.raises(gy.InvalidArgumentError, match=r"x.*64") as caught:
        pool.run(model, {"x": np.zeros((2, 3), "float32")})
    assert caught.value.location[0] == __file__
    with pytest.raises(gy.InvalidArgumentError, match="x"):
        pool.run(model)
    with pytest.raises(gy.InvalidArgumentError, match="model"):
        pool.run(gy.model(SUM_AND_DIFFERENCE, run=run), {"a": [1, 2], "b": [1, 2, 3]})
    NET.check(pool.run(model, {"x": NET.x})["y"])


@pytest.mark.parametrize("shared_memory", [True, False])
def test_large_inputs_and_outputs(pool, run, shared_memory):
    a, b = np.random.default_rng(0).random((2, 3_000_000), "float32")
    model = gy.model(SUM_AND_DIFFERENCE, run=run)
    with gy.connect(pool.server.address, shared_memory=shared_memory) as own:
        for _ in range(2):
            result = own.run(model, {"a": a, "b": b})
            np.testing.assert_array_equal(result["sum"], a + b)
            np.testing.assert_array_equal(result["difference"], a - b)


def test_a_plan_says_the_way_and_the_shapes(pool, run):
    plan = pool.plan(gy.model(NET.proto, run=run), {"x": NET.x}, device="/gpu:0", dot=True)
    assert call_of(plan).model_run == run
    assert tuple(plan.outputs["y"].shape) == (5, 64)
    assert "model" in plan.dot


def test_predict_takes_an_onnx_files_path(pool, tmp_path):
    NET.check(pool.predict(NET.save(tmp_path / "net.onnx"), NET.x))


@pytest.mark.parametrize("fixed_batch", [False, True])
def test_predict_spreads_batches_over_the_gpus(start, run, fixed_batch):
    pool, net, heard = start("--emulate-gpus", 2), Layers(), []
    if fixed_batch:
        net.proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 8
    x = np.random.default_rng(1).standard_normal((43, 64))
    y = pool.predict(gy.model(net.proto, run=run), x, batch_size=8, progress=heard.append)
    net.check(y, x)
    assert [progress.fraction for progress in heard] == [done / 6 for done in range(1, 7)]
    # The server places the first call, and may find the CPU quicker for so little work.
    assert set(pool.models()[0].replicas) >= {"/device:GPU:0", "/device:GPU:1"}
