"""Models whose answers show which of them ran."""

import gpuyard as gy
import numpy as np
import pytest
from models.samples import parsed

X = np.arange(8, dtype="float32").reshape(2, 4)
# ONNX Runtime has no such op, so it fails only when it is loaded.
UNLOADABLE = parsed("m (float[N, 4] x) => (float[N, 4] y) { y = NoSuchOp(x) }")


def scaling(factor):
    """y = x * factor"""
    matrix = np.eye(4, dtype="float32") * np.float32(factor)
    return parsed("m (float[N, 4] x) => (float[N, 4] y) { y = MatMul(x, w) }", w=matrix)


def factor_of(pool, model, **options):
    """The factor of the `scaling` model that answers. `model` may be a name."""
    y = pool.run(pool.model(model) if isinstance(model, str) else model, {"x": X}, **options)["y"]
    assert np.array_equal(y, X * y[0, 1])
    return y[0, 1]


def info_of(pool, name):
    return next((it for it in pool.named_models() if it.name == name), None)


def refusal(call, *arguments, **options):
    with pytest.raises(gy.Error) as caught:
        call(*arguments, **options)
    return caught.value
