"""Products, convolutions and pools against NumPy."""

import numpy as np
import pytest
from ops import programs
from ops.target import FLOATS, NUMBERS, sample

WINDOWS = [
    ((2, 4, 11), [3], {"strides": 2, "pads": [2, 1]}),
    ((1, 4, 7, 9), [2, 3], {"strides": [1, 2], "dilations": [2, 1], "pads": [0, 1, 1, 2]}),
    ((2, 4, 3, 4, 5), [2, 1, 3], {"pads": [1, 0, 1, 0, 0, 2]}),
    ((0, 4, 5), [2], {}),
]


def factors(dtype, m, k, n):
    return sample(dtype, 2, m, k), sample(dtype, k, n), sample(dtype, n)


def check_convolutions(target, dtype, shape, taps, window):
    chosen = {
        "plain": lambda m, x, w, b: m.conv(x, w, **window),
        "grouped": lambda m, x, w, b: m.conv(x, w[:, :2], b, group=2, **window),
        "depthwise": lambda m, x, w, b: m.conv(x, w[:4, :1], b[:4], group=4, **window),
    }
    tensors = sample(dtype, *shape), sample(dtype, 6, 4, *taps), sample(dtype, 6)
    target.check(chosen, *tensors, floor=20)


def pools(dtype, taps, window):
    chosen = {"max": lambda m, x: m.max_pool(x, taps, **window)}
    if dtype not in FLOATS:
        return chosen
    return chosen | {
        "average": lambda m, x: m.average_pool(x, taps, **window),
        "with padding": lambda m, x: m.average_pool(x, taps, count_include_pad=True, **window),
        "global max": lambda m, x: m.global_max_pool(x),
        "global average": lambda m, x: m.global_average_pool(x),
    }


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(
    "sizes", [(3, 5, 7), (1, 1, 1), (33, 70, 17), (0, 2, 3), (2, 0, 3)], ids=str
)
def test_every_product_in_every_dtype(cpu, dtype, sizes):
    cpu.check(programs.PRODUCTS, *factors(dtype, *sizes), floor=10 + sizes[1])


@pytest.mark.release_only
@pytest.mark.parametrize("dtype", [*FLOATS[1:], "int32"])
def test_products_on_the_gpu(gpu, dtype):
    chosen = {name: programs.PRODUCTS[name] for name in ("batched", "transposed", "gemm")}
    gpu.check(chosen, *factors(dtype, 3, 5, 7), floor=15)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("iji->ij", [(3, 2, 3)]),
        ("ba", [(2, 3)]),
        ("->", [()]),
        (",i", [(), (3,)]),
        ("ij,ij->", [(2, 3), (2, 3)]),
        ("ij,ij->j", [(1, 3), (2, 3)]),
        ("ab,cd->ad", [(2, 3), (4, 5)]),
        ("iij,jk->ki", [(2, 2, 3), (3, 4)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("bhqd,bkhd->bqhk", [(2, 3, 4, 5), (2, 6, 3, 5)]),
        ("aBc , cB", [(2, 3, 4), (4, 3)]),
    ],
)
def test_einsum(cpu, equation, shapes):
    tensors = [sample("float32", *shape, seed=seed) for seed, shape in enumerate(shapes)]
    cpu.check({equation: lambda m, *x: m.einsum(equation, *x)}, *tensors, floor=20)


def test_nan_and_infinities_pass_through_products(target):
    a, b = sample("float32", 4, 3), sample("float32", 3, 5)
    a[0, 0], a[1, 1], b[1, 2] = np.nan, np.inf, 0
    target.check({"product": lambda m, a, b: m.mat_mul(a, b)}, a, b, floor=10)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "taps", "window"), WINDOWS, ids=str)
def test_convolutions(cpu, dtype, shape, taps, window):
    check_convolutions(cpu, dtype, shape, taps, window)


@pytest.mark.release_only
@pytest.mark.parametrize(("dtype", "window"), [("float32", 0), ("float16", 1), ("float32", 2)])
def test_convolutions_on_the_gpu(gpu, dtype, window):
    check_convolutions(gpu, dtype, *WINDOWS[window])


@pytest.mark.parametrize("dtype", [*FLOATS, "uint8", "int8"])
@pytest.mark.parametrize(("shape", "taps", "window"), WINDOWS, ids=str)
def test_pools(cpu, dtype, shape, taps, window):
    cpu.check(pools(dtype, taps, window), sample(dtype, *shape), floor=3)


def test_nan_and_infinities_pass_through_pools(target):
    x = sample("float32", 1, 2, 6, 6)
    x[0, 0, 0, 0], x[0, 0, 5, 5], x[0, 1, :3] = np.nan, np.inf, -np.inf
    target.check(pools("float32", [2, 2], {"pads": 1}), x, floor=3)
