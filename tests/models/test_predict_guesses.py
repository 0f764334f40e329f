"""What `predict` could miss by looking at one small batch at a time."""

import gpuyard as gy
import numpy as np
import pytest
from models.samples import Layers, parsed
from onnx.reference import ReferenceEvaluator

WEIGHTS = {
    "w": np.float32([[1], [2], [3], [4]]),
    "deep": np.ones((1, 1, 4), "float32"),
    "shift": np.float32([1e6, 0, 0, 0]),
    **{name: np.array([axis]) for name, axis in (("zero", 0), ("one", 1), ("back", -3))},
}
X = np.random.default_rng(0).standard_normal((70, 4), "float32")


def model_of(body, batch):
    return parsed(f"m (float[{batch},4] x) => (float[] y) {{ {body} }}", **WEIGHTS)


def assert_as_one_call(pool, body, batch, x):
    model = gy.model(model_of(body, batch))
    (expected,) = ReferenceEvaluator(model_of(body, "N")).run(None, {"x": x})
    np.testing.assert_allclose(pool.predict(model, x), expected, 1e-5, 1e-5, strict=True)
    pool.unload(model)


@pytest.mark.parametrize(
    "body",
    [
        "y = Unsqueeze(x, back)",
        "y = Add(x, deep)",
        "y = Gemm<transA=1, transB=1>(w, x)",
        "p = MatMul(x, w) y = Transpose(p)",
        "y = ReduceMean(x, one)",
    ],
)
def test_the_batch_axis_of_a_model_for_one_sample(pool, body):
    assert_as_one_call(pool, body, 1, X[:5])


@pytest.mark.parametrize(
    "body",
    [
        'y = Einsum<equation="bi,ij->jb">(x, w)',
        "m = ReduceMean(x, zero) y = Sub(x, m)",
        "t = Tanh(x) y = Softmax<axis=-2>(t)",
        "m = ReduceMax(x) y = Div(x, m)",
    ],
)
def test_a_model_for_one_sample_that_cannot_be_joined(pool, body):
    model = gy.model(model_of(body, 1))
    with pytest.raises(gy.InvalidArgumentError) as caught:
        pool.predict(model, X[:5])
    assert caught.value.reason == "NOT_BATCHABLE"
    pool.unload(model)


def test_a_large_column_hides_no_mixing(pool):
    assert_as_one_call(pool, "m = ReduceMean(x, zero) c = Sub(x, m) y = Add(c, shift)", "N", X)


@pytest.mark.filterwarnings("error::gpuyard.PlacementWarning")
def test_light_batches_that_add_up_warn_of_the_cpu(start, run):
    pool, net = start(), Layers(1, 512)
    model, x = gy.model(net.proto, run=run), np.tile(net.x, (200, 1))
    pool.predict(model, x[:70])
    pool.predict(model, x, device="cpu")
    with pytest.warns(gy.PlacementWarning, match="CPU"):
        net.check(pool.predict(model, x), x)
