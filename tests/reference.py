"""The reference programs, and how their answers are judged."""

import gpuyard as gy
import numpy as np
from harness import ROOT

TWO_TOWERS_SUM = [[44, 56], [98, 128]]


def example(name):
    return gy.load_graph(ROOT / "examples" / f"{name}.json")


def power_inputs(size, seed=0):
    random = np.random.default_rng(seed)
    return {name: random.random((size, size), dtype=np.float32) for name in "AB"}


def power_sum(inputs):
    """Program B, as NumPy runs it in the inputs' own dtype."""
    powers = []
    for matrix in inputs.values():
        power = matrix
        for _ in range(10):
            power = matrix @ power
        powers.append(power)
    return powers[0] + powers[1]


def power_sum_error(inputs, result):
    """The largest relative error of `result`, seen through float64 matrix-vector products."""
    vectors = np.random.default_rng(1).random((len(result), 2))
    expected = 0
    for matrix in inputs.values():
        wide, product = matrix.astype(np.float64), vectors
        for _ in range(11):
            product = wide @ product
        expected = expected + product
    return float(np.abs(result.astype(np.float64) @ vectors / expected - 1).max())


def endless(device="/gpu:0"):
    """Minutes of work."""
    with gy.device(device):
        power = matrix = gy.random_uniform([2048, 2048], high=1 / 1024)
        for _ in range(3000):
            power = matrix @ power
    return {"power": power}


def plus_one(dtype="float32"):
    return {"y": gy.input("x", dtype) + 1}
