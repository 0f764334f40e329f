"""Gathers, scatters, and the ops that repeat or mask elements, against NumPy."""

import gpuyard as gy
import numpy as np
import pytest
from ops.applying import apply, assert_same
from ops.target import DTYPES, sample

MERGES = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def indices_below(size, *shape):
    return np.random.default_rng(shape).integers(-size, size, shape)


def coordinates(indices, axis):
    grid = list(np.indices(indices.shape))
    grid[axis] = indices
    return tuple(grid)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(4, 1, 5), (2, 1, 3), (0, 1, 2)])
def test_gather_elements_takes_indices_that_are_smaller_than_the_data(cpu, axis, shape):
    x = sample("float16", 4, 1, 5)
    indices = indices_below(x.shape[axis], *shape).astype("int32")
    assert_same(
        apply(cpu, gy.gather_elements, x, indices, axis=axis), x[coordinates(indices, axis)]
    )


def test_gather_nd_takes_slices_and_batches(target):
    x, indices = sample("float32", 3, 4, 4, 2), indices_below(3, 3, 5, 2)
    first, second = indices[..., 0], indices[..., 1]
    assert_same(apply(target, gy.gather_nd, x, indices), x[first, second])
    batched = apply(target, gy.gather_nd, x, indices, batch_dims=1)
    assert_same(batched, x[np.arange(3)[:, None], first, second])


@pytest.mark.parametrize("reduction", MERGES)
@pytest.mark.parametrize("dtype", ["float64", "int8", "uint64", "bool"])
def test_scatters_merge_repeated_indices_as_numpy_does(cpu, reduction, dtype):
    x, indices = sample(dtype, 4, 6), indices_below(4, 9, 5)
    updates, expected = sample(dtype, 9, 5), x.copy()
    MERGES[reduction].at(expected, coordinates(indices, 0), updates)
    assert_same(apply(cpu, gy.scatter_elements, x, indices, updates, reduction=reduction), expected)
    updates, expected = sample(dtype, 9, 5, 6), x.copy()
    MERGES[reduction].at(expected, indices, updates)
    merged = apply(cpu, gy.scatter_nd, x, indices[..., None], updates, reduction=reduction)
    assert_same(merged, expected)


def test_the_last_of_repeated_updates_wins(target):
    x, indices = sample("int32", 7, 9), indices_below(7, 3000, 2)
    updates, expected = np.arange(3000, dtype="int32"), x.copy()
    for index, update in zip(indices, updates, strict=True):
        expected[tuple(index)] = update
    assert_same(apply(target, gy.scatter_nd, x, indices, updates), expected)


def test_no_updates_change_nothing(cpu):
    x = sample("float32", 2, 3)
    assert_same(apply(cpu, gy.scatter_nd, x, np.zeros((0, 1), "int64"), x[:0]), x)


# All but the extremes would land inside the flattened data.
@pytest.mark.parametrize("bad", [3, -4, 2**63 - 1, -(2**63)])
def test_an_index_outside_its_own_axis_is_an_error(target, bad):
    x, one = sample("float32", 4, 3), sample("float32", 1, 1)
    for function, arrays, settings in [
        (gy.gather_elements, [[[0], [bad]]], {"axis": 1}),
        (gy.gather_nd, [[[1, bad]]], {}),
        (gy.scatter_elements, [[[bad]], one], {"axis": 1}),
        (gy.scatter_nd, [[[1, bad]], one[0]], {}),
        (gy.tensor_scatter, [x[:, :1], [0, bad, 0, 0]], {"axis": 1}),
    ]:
        with pytest.raises(gy.InvalidArgumentError) as caught:
            apply(target, function, x, *arrays, **settings)
        assert caught.value.reason == "INDEX_OUT_OF_RANGE", function


@pytest.mark.parametrize(
    ("function", "arrays", "settings", "words"),
    [
        (gy.gather_elements, [[0]], {}, "rank of the data"),
        (gy.gather_elements, [[[0] * 4]], {}, "no longer"),
        (gy.gather_nd, [[[0, 0, 0]]], {}, "must hold coordinates"),
        (gy.gather_nd, [[[0]]], {"batch_dims": 1}, "must agree"),
        (gy.scatter_nd, [[[0]], [1.0]], {}, r"updates must have shape \[1, 3\]"),
        (gy.reverse_sequence, [[1, 3, 1]], {}, "out of range"),
        (gy.tile, [], {"repeats": [2]}, "for each axis"),
        (gy.tile, [], {"repeats": [2**52, 2**52]}, "past the limit"),
        (gy.depth_to_space, [], {"blocksize": 2}, "channels, height"),
    ],
)
def test_mistakes_name_their_cause(cpu, function, arrays, settings, words):
    with pytest.raises(gy.Error, match=words):
        apply(cpu, function, np.ones((2, 3)), *arrays, **settings)


def test_a_circular_cache_wraps_each_sample(cpu):
    cache, update = sample("float32", 2, 3, 5, 4), sample("float32", 2, 3, 2, 4)
    expected = cache.copy()
    expected[0][:, [4, 0]], expected[1][:, [2, 3]] = update
    assert_same(apply(cpu, gy.tensor_scatter, cache, update, [4, 7], mode="circular"), expected)


def test_reverse_sequence_leaves_the_padding(cpu):
    x, lengths = sample("int16", 3, 4, 2), [4, 0, 2]
    expected = np.stack(
        [np.concatenate([row[:n][::-1], row[n:]]) for row, n in zip(x, lengths, strict=True)]
    )
    assert_same(apply(cpu, gy.reverse_sequence, x, lengths, batch_axis=0, time_axis=1), expected)
    assert_same(apply(cpu, gy.reverse_sequence, x.swapaxes(0, 1), lengths), expected.swapaxes(0, 1))


def test_one_hot_gives_no_mark_for_an_index_past_its_depth(cpu):
    values = np.float32([2, 5])
    marked = apply(cpu, lambda x, v: gy.one_hot(x, 3, v, axis=0), [0, -1, 3, -4], values)
    assert_same(marked, values[[[1, 0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]]])


@pytest.mark.parametrize("repeats", [(1, 1, 1), (2, 3, 4), (3, 1, 1), (1, 0, 2)])
def test_tile_matches_numpy(cpu, repeats):
    x = sample("uint16", 2, 1, 3)
    assert_same(apply(cpu, gy.tile, x, repeats=repeats), np.tile(x, repeats))


@pytest.mark.parametrize("dtype", DTYPES)
def test_triangles_match_numpy(cpu, dtype):
    x = sample(dtype, 2, 4, 6)
    for k in (-9, -1, 0, 2):
        assert_same(apply(cpu, gy.trilu, x, k), np.triu(x, k))
        assert_same(apply(cpu, gy.trilu, x, k, upper=False), np.tril(x, k))


def test_depth_and_space_are_exchanged(target):
    x = sample("float32", 2, 8, 3, 5)
    expected = np.empty((2, 2, 6, 10), "float32")
    for row, column in np.ndindex(2, 2):
        expected[:, :, row::2, column::2] = np.split(x, 4, axis=1)[2 * row + column]
    assert_same(apply(target, gy.depth_to_space, x, blocksize=2), expected)
    assert_same(apply(target, gy.space_to_depth, expected, blocksize=2), x)


def test_scatters_scans_and_sorts_can_decide_a_shape(cpu):
    def reshaped(x):
        sizes = gy.scatter_nd(gy.shape(x), np.int64([[0]]), np.int64([1]))
        return gy.reshape(x, gy.sort(gy.cumsum(sizes, 0), descending=True))

    assert apply(cpu, reshaped, np.zeros((3, 2, 3))).shape == (6, 3, 1)
