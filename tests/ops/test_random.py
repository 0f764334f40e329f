"""The random ops: their distributions, and their seeds."""

import math

import gpuyard as gy
import numpy as np
import pytest
from ops.target import FLOATS, epsilon

COUNT = 100_000


def largest_gap(values, distribution):
    """The Kolmogorov-Smirnov statistic. Chance takes it past 2 / sqrt(n) once in 1,500 times."""
    expected = np.vectorize(distribution)(np.sort(values.astype(float)))
    return np.abs(expected - (np.arange(len(values)) + 0.5) / len(values)).max()


def draws(dtype, seed=7):
    return {
        "uniform": gy.random_uniform(COUNT, dtype, low=-1, high=3, seed=seed),
        "normal": gy.random_normal(COUNT, dtype, mean=1, scale=2, seed=seed),
    }


@pytest.mark.parametrize("dtype", FLOATS)
def test_distributions(cpu, dtype):
    result = cpu.run(draws(dtype))
    allowed = 2 / math.sqrt(COUNT) + epsilon(dtype)
    assert largest_gap(result["uniform"], lambda x: (x + 1) / 4) < allowed
    assert largest_gap(result["normal"], lambda x: math.erfc((1 - x) / math.sqrt(8)) / 2) < allowed
    assert -1 <= result["uniform"].min() < result["uniform"].max() < 3
    for values in (result[name].astype(float) for name in result):
        assert np.isfinite(values).all()
        for lag in (1, 2, 4, COUNT // 2):
            assert abs(np.corrcoef(values[lag:], values[:-lag])[0, 1]) < 0.02


@pytest.mark.release_only
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_a_seed_gives_the_same_values_on_both_devices(cpu, gpu, dtype):
    here, there = cpu.run(draws(dtype)), gpu.run(draws(dtype))
    assert all(here[name].tobytes() == there[name].tobytes() for name in here)


def test_seeds_decide_whether_values_repeat(cpu):
    def differ(a, b):
        return all((a[name] != b[name]).mean() > 0.99 for name in a)

    first, again, other = (cpu.run(draws("float32", seed)) for seed in (1, 1, 2))
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert differ(first, other)
    unseeded = draws("float32", None)
    assert differ(cpu.run(unseeded), cpu.run(unseeded))


@pytest.mark.parametrize("draw", [gy.random_uniform, gy.random_normal])
def test_unseeded_twins_are_not_merged_and_one_node_is_drawn_once(cpu, draw):
    a, b = draw([30, 30]), draw([30, 30])
    result = cpu.run({"twins": a - b, "same": a.T - (a + 0).T})
    assert (result["twins"] != 0).mean() > 0.99
    assert not result["same"].any()


@pytest.mark.parametrize("draw", [gy.random_uniform, gy.random_normal])
@pytest.mark.parametrize("shape", [(), (0, 3), (3,), (5, 1, 7)], ids=str)
def test_any_shape(cpu, draw, shape):
    assert cpu.run({"y": draw(shape)})["y"].shape == shape
