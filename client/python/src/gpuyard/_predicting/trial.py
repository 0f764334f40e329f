"""Finds each output's batch axis, and whether samples affect one another, by trying the model.

A file's declared shapes can be stale or missing, and never show that samples mix.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Array
from .cuts import Cut

_MOST_TRIAL_ROWS = 8
# A sample in the same place of an equal batch meets the same arithmetic.
_SAME_PLACE_TOLERANCE = 2e-5
# Elsewhere its sums may be taken in another order, and in float16.
_OTHER_PLACE_TOLERANCE = 4e-3


class NotBatchableError(Exception):
    """Batches that are cut this way would not give what one call gives. The text says why."""


class Rows(NamedTuple):
    """Where an output keeps its samples: each has `length` places in a row along `axis`."""

    axis: int
    length: int
    # How many axes the output has.
    rank: int

    def take(self, array: Array, rows: Array) -> Array:
        """Gives an array whose first axis counts these samples."""
        places = rows[:, None] * self.length + np.arange(self.length)
        return np.moveaxis(np.take(array, places, self.axis), self.axis, 0)

    def first(self, array: Array, count: int) -> Array:
        """Keeps only that many samples."""
        return array[(slice(None),) * self.axis + (slice(count * self.length),)]

    def shape_for(self, like: Array, count: int) -> tuple[int, ...]:
        return (*like.shape[: self.axis], count * self.length, *like.shape[self.axis + 1 :])


class Trial:
    """Runs a few samples three times: as they are, with other neighbours, and in another order."""

    def __init__(
        self,
        cut: Cut,
        inputs: Mapping[str, Array],
        batch_size: int,
        call: Callable[[Mapping[str, Array]], list[Array]],
    ) -> None:
        self._size = size = cut.fixed_size or min(max(batch_size, 2), _MOST_TRIAL_ROWS)
        random = np.random.default_rng(0)
        extremes = _extreme_rows(cut, inputs)
        drawn = random.choice(cut.samples, min(cut.samples, 2 * size), replace=False)
        ordinary = [row for row in drawn if row not in extremes] or drawn
        self._rows = np.resize(ordinary, size)
        batch = cut.take(inputs, self._rows)
        self._first = self._with_others = self._reordered = call(batch)
        self._order = np.arange(size)
        if size == 1:
            return
        others = self._rows.copy()
        others[1::2] = np.resize([*extremes, *drawn[::-1]], size // 2)
        self._with_others = call(_different(cut, cut.take(inputs, others), batch))
        # Every sample moves. Where the model allows it, the size changes too.
        cycle = random.permutation(size)
        self._order[cycle] = np.roll(cycle, 1)
        self._order = self._order if cut.fixed_size else self._order[: size - 1]
        self._reordered = call(cut.take(inputs, self._rows[self._order]))

    def rows_of(self, output: int, name: str, likely_axis: int | None) -> Rows:
        size, shape = self._size, self._first[output].shape
        fitting = [
            Rows(axis, length // size, len(shape))
            for axis, length in enumerate(shape)
            if length == size or (size > 1 and length > 0 and length % size == 0)
        ]
        if not fitting:
            raise NotBatchableError(
                f"its output {name!r} has no batch axis: a batch of {size} gives shape {shape}"
            )
        found = [rows for rows in fitting if self._keeps_samples_apart(output, rows)]
        if not found:
            raise _mixes(name)
        found = [rows for rows in found if rows.length == 1] or found
        if len(found) > 1:
            found = [rows for rows in found if rows.axis == likely_axis]
        if not found:
            raise NotBatchableError(
                f"several axes of its output {name!r}, of shape {shape}, could be the batch axis"
            )
        return found[0]

    def join(
        self, output: int, name: str, rows: Rows, parts: Sequence[tuple[Array, int, int]]
    ) -> Array:
        """Takes each batch's output, its size, and how many of its samples are not padding."""
        first, kept = self._first[output], []
        for array, size, real in parts:
            if array.shape != rows.shape_for(first, size):
                raise NotBatchableError(f"the shape of its output {name!r} depends on the data")
            kept.append(rows.first(array, real))
        joined = np.concatenate(kept, rows.axis)
        expected = rows.take(first, np.arange(self._size))
        if joined.size and not _close(
            rows.take(joined, self._rows), expected, _OTHER_PLACE_TOLERANCE
        ):
            raise _mixes(name)
        return joined

    def _keeps_samples_apart(self, output: int, rows: Rows) -> bool:
        first, with_others = self._first[output], self._with_others[output]
        reordered, count = self._reordered[output], len(self._order)
        if with_others.shape != first.shape or reordered.shape != rows.shape_for(first, count):
            return False
        stayed = np.arange(0, self._size, 2)
        moved = rows.take(reordered, np.arange(count))
        return _close(
            rows.take(with_others, stayed),
            rows.take(first, stayed),
            _SAME_PLACE_TOLERANCE,
            by_column=True,
        ) and _close(moved, rows.take(first, self._order), _OTHER_PLACE_TOLERANCE)


def _mixes(name: str) -> NotBatchableError:
    return NotBatchableError(
        f"a sample's part of its output {name!r} depends on the rest of the batch, or is random"
    )


def _extreme_rows(cut: Cut, inputs: Mapping[str, Array]) -> list[int]:
    """The samples with the greatest and least values, or a NaN, affect others the most."""
    rows = []
    for name, axis in cut.axes.items():
        array = inputs[name]
        if array.size:
            others = tuple(other for other in range(array.ndim) if other != axis)
            rows += [int(array.max(others).argmax()), int(array.min(others).argmin())]
    return rows


def _different(cut: Cut, batch: dict[str, Array], first: dict[str, Array]) -> dict[str, Array]:
    """If all samples are alike, makes up neighbours. 0 and 1 are valid even as indices."""
    if all(np.array_equal(batch[name], first[name]) for name in cut.axes):
        for name, axis in cut.axes.items():
            neighbours = np.moveaxis(batch[name], axis, 0)[1::2]
            neighbours[...] = neighbours == 0
    return batch


def _close(actual: Array, expected: Array, tolerance: float, *, by_column: bool = False) -> bool:
    """Each sample is judged by its own magnitude, so that a large one hides nothing.

    With `by_column`, a large column such as a timestamp hides nothing either.
    """
    if expected.dtype.kind in "iubUSO" or not expected.size:
        return bool(np.array_equal(actual, expected))
    if expected.itemsize == 2:
        tolerance = max(tolerance, 4e-3 if expected.dtype == "float16" else 3e-2)
    actual, expected = (a.astype("float64").reshape(len(a), -1) for a in (actual, expected))
    sizes = np.abs(np.where(np.isfinite(expected), expected, 0))
    scale = sizes.max(1, keepdims=True) + np.median(sizes.max(1))
    if by_column:
        scale = np.minimum(scale, 2 * sizes.max(0))
    with np.errstate(invalid="ignore", over="ignore"):
        near = np.abs(actual - expected) <= tolerance * scale
    return bool((near | (actual == expected) | (np.isnan(actual) & np.isnan(expected))).all())
