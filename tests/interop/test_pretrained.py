import gpuyard as gy
import numpy as np
import onnxruntime
import pytest
from pretrained import MAGIKA, magika_input


@pytest.mark.parametrize("run", ["whole", "split"])
def test_magika_matches_onnx_runtime(pool, run):
    inputs = magika_input(12)
    (expected,) = onnxruntime.InferenceSession(MAGIKA).run(None, inputs)
    (actual,) = pool.run(gy.model(MAGIKA, run=run), inputs, device="/gpu:1").values()
    np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)
    assert len(set(expected.argmax(1))) > 1
