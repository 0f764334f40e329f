"""Calls that look like NumPy's give NumPy's answer, or say how to spell each meaning."""

import itertools

import gpuyard as gy
import numpy as np
import pytest


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64"])
def test_reductions_of_integers_match_numpy(pool, dtype):
    top = 1 if dtype == "bool" else min(np.iinfo(dtype).max, 2**40)
    data = np.random.default_rng(0).integers(top // 2, top, (2, 500), endpoint=True).astype(dtype)
    x, outputs, expected = gy.input("x", dtype, data.shape), {}, {}
    for name, axis in itertools.product(("sum", "mean", "prod", "max"), (None, 0, 1)):
        outputs[f"{name} {axis}"] = getattr(gy, f"reduce_{name}")(x, axis)
        expected[f"{name} {axis}"] = getattr(np, name)(data, axis)
    for key, got in pool.run(outputs, {"x": data}).items():
        # Unlike `x.sum()`, these functions sum narrow unsigned integers as int64.
        right = expected[key].astype("i8") if expected[key].dtype == "u8" else expected[key]
        assert got.dtype == outputs[key].dtype == right.dtype, key
        assert np.array_equal(got, right), key


def test_a_dtype_gives_the_onnx_op(pool):
    bytes_, bits = np.full(1000, 200, "u1"), np.array([1, 0, 1, 1])
    outputs = {
        "sum": gy.reduce_sum(bytes_),
        "wrapped": gy.reduce_sum(bytes_, dtype="uint8"),
        "mean": gy.reduce_mean(bits),
        "truncated": gy.reduce_mean(bits, dtype=bits.dtype),
    }
    assert [array.item() for array in pool.run(outputs).values()] == [200_000, 64, 0.75, 0]


@pytest.mark.parametrize(
    ("name", "across"),
    [("max", "gy.maximum(x, "), ("min", "gy.minimum(x, "), ("sum", "x + "), ("mean", "(x + ")],
)
def test_what_numpy_would_reduce_is_refused_with_both_spellings(name, across):
    x, function = gy.input("x", shape=[2, 2]), getattr(gy, name)
    axes = [1, -1, np.int64(0), np.array(1), (0, 1), [0, 1], None]
    calls = [((x, axis), {}) for axis in axes] + [((x,), {}), ((x,), {"axis": 1})]
    for arguments, options in calls:
        with pytest.raises(gy.InvalidArgumentError) as caught:
            function(*arguments, **options)
        assert f"gy.reduce_{name}(x" in str(caught.value)
        assert across in str(caught.value)


def test_the_elementwise_spellings(pool):
    data = np.array([0, 3], "f4")
    nodes = [gy.maximum(data, 1), gy.max(data, 1.0), gy.max(1, data), gy.minimum(data, 1)]
    result = pool.run({str(place): node for place, node in enumerate(nodes)})
    assert [array.tolist() for array in result.values()] == [[1, 3]] * 3 + [[0, 1]]


@pytest.mark.parametrize(
    ("base", "exponent"),
    [
        (np.array([2, 3], "i4"), np.array([0.5, -1], "f4")),
        (np.array([100], "i1"), np.array([3], "i8")),
        (np.array([300], "f2"), np.array([2], "f4")),
    ],
)
def test_the_power_operator_matches_numpy(pool, base, exponent):
    got = pool.run({"y": gy.constant(base) ** gy.constant(exponent)})["y"]
    assert got.dtype == (base**exponent).dtype
    np.testing.assert_allclose(got, base**exponent, rtol=1e-6)


def test_a_negative_power_of_an_integer_is_refused():
    with pytest.raises(gy.InvalidArgumentError, match=r"gy\.pow"):
        gy.input("x", "int32") ** -1
