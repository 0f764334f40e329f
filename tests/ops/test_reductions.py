"""Reductions and normalisations against NumPy."""

import gpuyard as gy
import numpy as np
import pytest
from ops import programs
from ops.target import DTYPES, FLOATS, NUMBERS, sample

AXES = [None, (), (0,), (1,), (-1,), (0, 2), (1, 2), (0, 1, 2)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 7, 1), (2, 0, 3)], ids=str)
def test_every_reduction_over_every_set_of_axes(cpu, dtype, shape):
    for place, axes in enumerate(AXES):
        chosen = programs.reductions(dtype, axes, keepdims=place % 2 == 0)
        if dtype not in FLOATS and 0 in shape:  # An empty mean is NaN, which no integer holds.
            chosen.pop(f"mean over {axes}", None)
        cpu.check(chosen, sample(dtype, *shape), floor=3)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_scalar_is_its_own_reduction(cpu, dtype):
    cpu.check(programs.reductions(dtype, None), sample(dtype))


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_positions_with_ties(cpu, dtype, axis):
    x = sample("uint8", 3, 40, 130).astype(dtype)
    cpu.check(programs.positions(axis) | {"flat": lambda m, x: m.arg_max(x, keepdims=True)}, x)


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_and_infinities(target, axis):
    x = np.sign(sample("float32", 6, 300))
    x[0, 299] = x[1, 0] = x[1, 200] = np.nan
    x[2, 5] = x[3, 6] = np.inf
    x[3, 7] = x[4] = -np.inf
    target.check(programs.reductions("float32", axis) | programs.positions(axis), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_normalizations(cpu, dtype):
    cpu.check(
        programs.NORMALIZATIONS, sample(dtype, 2, 3, 5), sample(dtype, 5), sample(dtype, 3), floor=2
    )
    cpu.check(programs.NORMALIZATIONS, sample(dtype, 0, 3, 5), sample(dtype, 5), sample(dtype, 3))


def test_softmax_takes_large_and_masked_scores(target):
    x = np.array([[1e4, 1e4 - 1, -1e4], [-np.inf, 0, 1], [-np.inf] * 3, [np.nan, 0, 1]], "float32")
    target.check({"plain": lambda m, x: m.softmax(x), "log": lambda m, x: m.log_softmax(x)}, x)


def test_layer_normalization_survives_a_large_mean(target):
    x = 1000 + sample("float32", 4, 256)
    y, mean, inverse = gy.layer_normalization(
        gy.input("x"), np.ones(256, "f4"), return_statistics=True
    )
    result = target.run({"y": y, "mean": mean, "inverse": inverse}, {"x": x})
    np.testing.assert_allclose(result["mean"], x.mean(1, float, keepdims=True), rtol=1e-6)
    np.testing.assert_allclose(1 / result["inverse"], x.std(1, float, keepdims=True), rtol=1e-4)
    np.testing.assert_allclose(result["y"].std(1), 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("shape", "axis"), [((1 << 22,), 0), ((1 << 20, 3), 0), ((3, 1 << 20), 1)], ids=str
)
def test_long_float32_sums_are_as_accurate_as_numpys_best(target, shape, axis):
    # Adding 0.1 over and over is the worst case for a running total: it would be 4% off here.
    for x in (np.full(shape, 0.1, "float32"), np.random.default_rng(0).random(shape, "float32")):
        exact = x.sum(axis, float)
        pairwise = np.ascontiguousarray(np.moveaxis(x, axis, -1)).sum(-1)
        allowed = max(np.abs(pairwise / exact - 1).max(), 4 * np.finfo("float32").eps)
        total = target.run({"sum": gy.reduce_sum(gy.input("x"), axis)}, {"x": x})["sum"]
        assert np.abs(total / exact - 1).max() <= allowed


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_accumulate_in_float32(target, dtype):
    chosen = {
        "mean": lambda m, x: m.reduce_mean(x),
        "dot": lambda m, x: m.mat_mul(x[:8192], x[:8192]),
    }
    target.check(chosen, np.full(100_000, 1, dtype), ulps=0)
