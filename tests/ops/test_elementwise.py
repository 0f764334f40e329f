"""Elementwise ops against NumPy. The GPU gets a sample, since each kernel must be compiled."""

import gpuyard as gy
import ml_dtypes
import numpy as np
import pytest
from ops import programs
from ops.target import DTYPES, FLOATS, INTEGERS, NUMBERS, sample

SHAPES = [((3, 1, 67), (5, 1)), ((), ()), ((), (4,)), ((2, 0, 3), (1, 3)), ((0,), ())]
# Gelu's two factors cancel for negative numbers, as do the terms of a sum.
FLOOR = 1


def special_floats(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 0.5, 1, 1.5, 2.5, 3, 20, 100, 800, limits.max, np.inf]
    values = np.array([*map(float, sizes), np.nan])
    return np.concatenate([values, -values]).astype(dtype)


def special_integers(dtype):
    limits = np.iinfo(dtype)
    values = {limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 7, limits.max - 1, limits.max}
    return np.array(sorted(value for value in values if value >= limits.min), dtype)


def only(names, chosen):
    return {name: chosen[name] for name in names.split()}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_every_op_in_every_dtype(cpu, dtype, shapes):
    x, y = sample(dtype, *shapes[0]), sample(dtype, *shapes[1], seed=1)
    cpu.check(programs.elementwise(dtype), x, y, floor=FLOOR)


@pytest.mark.release_only
@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("float64", "pow sigmoid"),
        ("float16", "div gelu"),
        ("bfloat16", "mul exp"),
        ("int64", "mod"),
    ],
)
def test_a_sample_on_the_gpu(gpu, dtype, names):
    x, y = sample(dtype, 3, 1, 67), sample(dtype, 5, 1)
    gpu.check(only(names, programs.elementwise(dtype)), x, y, floor=FLOOR)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_infinities_and_extremes(cpu, dtype):
    values, chosen = special_floats(dtype), programs.elementwise(dtype)
    # These may overflow on their way to a result that does not.
    adding = {name: chosen.pop(name) for name in ("sum", "mean")}
    cpu.check(chosen, values[:, None], values, floor=FLOOR)
    moderate = values[np.abs(values) != ml_dtypes.finfo(dtype).max]
    cpu.check(adding, moderate[:, None], moderate, floor=FLOOR)


@pytest.mark.release_only
def test_nan_infinities_and_extremes_on_the_gpu(gpu):
    values = special_floats("float32")
    names = "relu sign sigmoid softplus elu exp log tanh round min pow"
    gpu.check(only(names, programs.elementwise("float32")), values, values[::-1], floor=1e-30)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_results_keep_their_relative_accuracy(cpu, dtype):
    x = np.concatenate([-np.geomspace(1e-30, 80, 200), np.geomspace(1e-30, 80, 200)]).astype(dtype)
    cpu.check(only("tanh erf sin sigmoid softplus elu", programs.elementwise(dtype)), x, x)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_at_their_limits(cpu, dtype):
    values = special_integers(dtype)
    cpu.check(programs.elementwise(dtype), values[:, None], values[values != 0])


@pytest.mark.parametrize("dtype", NUMBERS)
def test_floor_division_is_numpys(cpu, dtype):
    if dtype in FLOATS:
        a = b = np.array([-np.inf, -7, -1, -0.3, 0, 0.1, 1, 2.5, 100, np.inf, np.nan]).astype(dtype)
    else:
        a = special_integers(dtype)
        b = a[a != 0]
    cpu.check({"floor": lambda m, x, y: x // y}, a[:, None], b, ulps=0)


def test_an_exponent_may_have_another_dtype(cpu):
    base, exponent = gy.input("base", "int32"), gy.input("exponent", "float32")
    outputs = {"root": gy.pow(base, exponent), "power": exponent**base, "inverse": gy.pow(base, -1)}
    result = cpu.run(outputs, {"base": [-1, 1, 10], "exponent": [3, 2, 0.5]})
    assert result["root"].tolist() == [-1, 1, 3]
    assert result["power"] == pytest.approx([1 / 3, 2, 2**-10])
    assert result["inverse"].tolist() == [-1, 1, 0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_cast(cpu, dtype):
    x = sample(dtype, 100)
    cpu.check(programs.CASTS, np.abs(x) if dtype in FLOATS else x, ulps=0)
    cpu.check({"like": lambda m, x, y: m.cast_like(x, y)}, sample("uint8", 7), x, ulps=0)


def test_casts_out_of_range_are_defined(target):
    x = gy.input("x")
    inputs = {"x": [np.nan, np.inf, -1e10, -1.9, 300.7]}
    result = target.run({to: x.astype(to) for to in ("int32", "int64", "uint8", "bool")}, inputs)
    assert result["int32"].tolist() == [0, 2**31 - 1, -(2**31), -1, 300]
    assert result["int64"].tolist() == [0, 2**63 - 1, -(10**10), -1, 300]
    assert result["uint8"].tolist() == [0, 255, 0, 255, 44]
    assert result["bool"].all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_a_fused_chain_rounds_after_each_op(target, dtype):
    chain = {"chain": lambda m, x, y: (x * y * y + x) * x - y}
    target.check(chain, sample(dtype, 1000), sample(dtype, 1000, seed=1), ulps=0)


def test_a_chain_too_long_and_wide_for_one_kernel(cpu):
    def chain(m, *terms):
        total = terms[0]
        for turn in range(400):
            total = total * terms[turn % 7] + terms[turn % 40]
        return total

    cpu.check({"chain": chain}, *(sample("int32", 300, seed=seed) for seed in range(40)))
