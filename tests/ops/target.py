"""Runs graphs on one device, and compares what they give with NumPy."""

import gpuyard as gy
import ml_dtypes
import numpy as np
from ops import numpy_ops

FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = ["int32", "int64", "uint8", "int8", "int16", "uint16", "uint32", "uint64"]
NUMBERS = FLOATS + INTEGERS
DTYPES = [*NUMBERS, "bool"]


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def sample(dtype, *shape, seed=0):
    """Values of both signs, none of them zero, in a range where few results overflow."""
    random = np.random.default_rng([seed, *shape])
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5)
    sizes = random.uniform(0.1, 3, shape) if dtype in FLOATS else random.integers(1, 10, shape)
    return np.asarray(
        sizes * (1 if dtype.startswith("u") else random.choice([-1, 1], shape))
    ).astype(dtype)


def assert_close(actual, expected, label, ulps, floor=0):
    """Within `ulps` units in the last place of the expected value plus `floor`."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if actual.dtype.name not in FLOATS:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    # Half types are computed in float32, so little but their last rounding shows.
    tolerance = min(ulps, 1 if actual.itemsize == 2 else ulps) * epsilon(actual.dtype)
    smallest = max(floor, float(ml_dtypes.finfo(actual.dtype).smallest_normal))
    np.testing.assert_allclose(
        actual.astype(float), expected.astype(float), tolerance, tolerance * smallest, err_msg=label
    )


class Target:
    """A device, to which every node of a job is pinned."""

    def __init__(self, pool, device):
        self.pool = pool
        self.device = device

    def run(self, outputs, inputs=None, **options):
        result = self.pool.run(outputs, inputs, device=self.device, **options)
        assert {entry.device for entry in result.placement} <= {self.device, ""}
        return result

    def check(self, programs, *arrays, ulps=8, floor=0):
        """Each program takes `gy` or `numpy_ops` and then the tensors, and gives one or several."""
        inputs = {f"x{place}": array for place, array in enumerate(arrays)}
        nodes = [gy.input(name, array.dtype, array.shape) for name, array in inputs.items()]
        outputs = dict(zip(inputs, nodes, strict=True))
        expected = dict(inputs)
        for label, program in programs.items():
            with np.errstate(all="ignore"):
                pairs = zip(
                    _all(program(gy, *nodes)), _all(program(numpy_ops, *arrays)), strict=True
                )
            for place, (node, array) in enumerate(pairs):
                outputs[f"{label} {place}"], expected[f"{label} {place}"] = node, np.asarray(array)
        result = self.run(outputs, inputs)
        folded = {entry.node for entry in result.placement if entry.rule == "folded"}
        for label, node in outputs.items():
            assert (node.dtype, node.shape) == (result[label].dtype, result[label].shape), label
            assert label not in folded or not result[label].size, f"{label} did not run"
            assert_close(result[label], expected[label], label, ulps, floor)


def _all(result):
    return result if isinstance(result, list | tuple) else [result]
