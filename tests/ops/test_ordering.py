"""Sorts and running totals, against NumPy."""

import gpuyard as gy
import numpy as np
import pytest
from ops.applying import apply, assert_same
from ops.target import sample


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint32", "bool"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_sorts_match_numpy(cpu, dtype, axis):
    x = sample(dtype, 40, 1, 30)
    if x.dtype.kind == "f":
        x.flat[::7] = np.resize([np.nan, -0.0, 0.0, np.inf, -np.nan], x.flat[::7].size)
    assert_same(apply(cpu, gy.argsort, x, axis=axis), np.argsort(x, axis, kind="stable"))
    assert_same(apply(cpu, gy.sort, x, axis=axis), np.sort(x, axis))
    assert_same(apply(cpu, gy.sort, x, axis=axis, descending=True), np.flip(np.sort(x, axis), axis))


@pytest.mark.parametrize("k", [0, 1, 5])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_takes_the_first_of_equal_elements(target, k, largest):
    x = sample("float32", 2, 2500).round(1)
    x[0, 7] = np.nan
    keys = np.nan_to_num(x, nan=np.inf)
    order = np.argsort(-keys if largest else keys, kind="stable")[:, :k]
    values, indices = apply(target, gy.top_k, x, k=k, largest=largest)
    assert_same(indices, order)
    assert_same(values, np.take_along_axis(x, order, 1))


def test_top_k_of_more_than_there_are_is_refused(cpu):
    with pytest.raises(gy.InvalidArgumentError, match="k is 4, but must be from 0 to 3"):
        apply(cpu, gy.top_k, np.ones(3), k=4)


@pytest.mark.parametrize("shape", [(3, 50, 4), (2, 1, 2), (2, 0, 2)])
@pytest.mark.parametrize(("name", "first"), [("cumsum", 0), ("cumprod", 1)])
def test_running_totals_wrap_as_numpy_does(cpu, shape, name, first):
    x = sample("int16", *shape)
    for step, exclusive in ((1, False), (-1, False), (1, True), (-1, True)):
        terms = np.insert(x[:, ::step], 0, first, axis=1)[:, :-1] if exclusive else x[:, ::step]
        expected = getattr(np, name)(terms, 1, dtype=x.dtype)[:, ::step]
        totals = apply(cpu, getattr(gy, name), x, axis=-2, exclusive=exclusive, reverse=step < 0)
        assert_same(totals, expected)


def test_a_long_running_sum_loses_no_digits(target):
    x = np.full(30_000, 0.1, "float32")
    expected = np.cumsum(x, dtype="float64").astype("float32")
    assert_same(apply(target, gy.cumsum, x, axis=0), expected)


def test_hardmax_marks_only_the_first_greatest(cpu):
    marks = apply(cpu, gy.hardmax, np.float32([[1, 3, 3], [2, 1, 0]]))
    assert_same(marks, np.float32([[0, 1, 0], [1, 0, 0]]))
