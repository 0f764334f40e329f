"""The less common functions over their whole range, and the ops on bits, against NumPy."""

import gpuyard as gy
import ml_dtypes
import numpy as np
import pytest
from ops.applying import apply, assert_same
from ops.target import FLOATS, INTEGERS, assert_close

FUNCTIONS = {
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "log1p": np.log1p,
    "expm1": np.expm1,
}


def every_magnitude(dtype):
    """With the values near 1, and those for which exp(x) overflows but half of it does not."""
    limits = ml_dtypes.finfo(dtype)
    least, most = float(limits.smallest_subnormal), float(limits.max)
    near = np.geomspace(float(limits.eps), 1, 100)
    special = [0, most, np.log(most) + 0.5, np.inf, np.nan]
    spread = np.geomspace(least, most / 2, 1500)
    sizes = np.concatenate([special, spread, 1 + near, 1 - near, np.linspace(0, 90, 500)])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def assert_accurate(actual, function, *arrays):
    with np.errstate(all="ignore"):
        exact = function(*(x.astype("float64").astype(np.longdouble) for x in arrays))
        expected = exact.astype("float64").astype(actual.dtype)
    assert_close(actual, expected, function.__name__, ulps=4)
    zeros = expected == 0
    assert_same(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def check_functions(target, dtype):
    x = every_magnitude(dtype)
    results = apply(target, lambda node: [getattr(gy, name)(node) for name in FUNCTIONS], x)
    for actual, function in zip(results, FUNCTIONS.values(), strict=True):
        assert_accurate(actual, function, x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_are_accurate_over_their_whole_range(cpu, dtype):
    check_functions(cpu, dtype)


@pytest.mark.release_only
def test_functions_on_the_gpu(gpu):
    check_functions(gpu, "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_atan2_finds_the_quadrant_of_zeros_and_infinities(cpu, dtype):
    x = every_magnitude(dtype)
    x = np.concatenate([x[:5], -x[:5], x[::40]])
    assert_accurate(apply(cpu, gy.atan2, x[:, None], x), np.arctan2, x[:, None], x)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_ops_on_bits_match_numpy(cpu, dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(8 * 73), dtype)[:73]
    counts = np.arange(-3, 70).astype(dtype)
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        assert_same(apply(cpu, getattr(gy, name), x, x[::-1]), getattr(np, name)(x, x[::-1]))
    assert_same(apply(cpu, gy.bitwise_not, x), ~x)
    assert_same(apply(cpu, gy.bit_shift, x, counts, direction="LEFT"), x << counts)
    assert_same(apply(cpu, gy.bit_shift, x, counts, direction="RIGHT"), x >> counts)


def test_bit_cast_keeps_the_bits(target):
    x = np.arange(0x7F7FFFFE, 0x7F800004, dtype="uint32").reshape(2, 3)
    assert apply(target, gy.bit_cast, x, to="float32").tobytes() == x.tobytes()
    with pytest.raises(gy.InvalidArgumentError, match="differ in size"):
        apply(target, gy.bit_cast, x, to="float64")


def test_log_sum_exp_does_not_overflow(cpu):
    x = np.float32([[1000, 1001], [-1000, -1001], [-np.inf, -np.inf], [np.inf, 100], [np.nan, 0]])
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.reduce(x, axis=1)
    assert_close(apply(cpu, lambda node: gy.reduce_log_sum_exp(node, 1), x), expected, "", ulps=2)


def test_the_mean_of_large_uint64_is_not_negative(cpu):
    x = np.uint64([2**63 + 4, 2])
    assert apply(cpu, gy.reduce_mean, x, dtype="uint64") == 2**62 + 3


def test_shrink_keeps_every_digit_of_an_integer(cpu):
    x = np.int64([2**62 + 3, -9, 1])
    assert_same(apply(cpu, gy.shrink, x, lambd=1.5, bias=2), np.int64([2**62 + 1, -7, 0]))


def test_the_greatest_uint64_survives_a_graph_file_and_a_plain_number(cpu):
    values = np.uint64([2**64 - 1, 2**63, 5])
    attributes = {"dtype": "uint64", "value": [str(value) for value in values]}
    node = {"name": "y", "op": "Constant", "attributes": attributes}
    graph = gy.load_graph({"nodes": [node], "outputs": ["y"]})
    assert_same(cpu.run(graph)["y"], values)
    assert_same(apply(cpu, lambda x: x // (2**64 - 1), values), values // (2**64 - 1))
