"""NumPy's basic indexing, spelled with Slice, Squeeze and Unsqueeze."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from . import _ops, _shapes
from ._errors import InvalidIndexError
from ._node import Node


class _Cut(NamedTuple):
    axis: int
    start: int
    end: int
    step: int


def index(x: Node, key: Any) -> Node:
    items = [_checked(item) for item in (key if isinstance(key, tuple) else (key,))]
    if items.count(...) > 1:
        raise _invalid("an index can have only one '...'")
    used = sum(isinstance(item, int | slice) for item in items)
    if x.shape is not None and used > len(x.shape):
        raise _invalid(f"{used} indices are too many for shape {_shapes.text(x.shape)}")

    # After '...', axes are counted from the back, which needs no knowledge of the rank.
    split = items.index(...) if ... in items else len(items)
    cuts: list[list[_Cut]] = []
    dropped, added = [], []
    for side, first, direction in ((items[:split], 0, 1), (items[:split:-1], -1, -1)):
        axis = result_axis = first
        for item in side:
            if item is None:
                added.append(result_axis)
            else:
                size = None if x.shape is None else x.shape[axis]
                if isinstance(item, int):
                    cuts.append([_element(axis, item, size)])
                    dropped.append(axis)
                elif item != slice(None) or x.shape is None:
                    cuts.append(_range(axis, item, size))
                axis += direction
            if not isinstance(item, int):
                result_axis += direction

    for turn in (0, 1):
        if batch := [steps[turn] for steps in cuts if len(steps) > turn]:
            axes, starts, ends, steps = zip(*batch, strict=True)
            x = _ops.slice(x, starts, ends, axes, steps)
    if dropped:
        x = _ops.squeeze(x, dropped)
    return _ops.unsqueeze(x, added) if added else x


def _checked(item: Any) -> Any:
    if item is None or item is ...:
        return item
    try:
        if isinstance(item, slice):
            parts = (item.start, item.stop, item.step)
            result = slice(*(None if part is None else operator.index(part) for part in parts))
            if result.step == 0:
                raise _invalid("a slice's step cannot be zero")
            return result
        if not isinstance(item, bool | np.bool_):
            return operator.index(item)
    except TypeError:
        pass
    raise _invalid(
        f"a node takes integers, slices of integers, '...' and None as indices, not this "
        f"{type(item).__name__}; indexing by lists, arrays and masks is not supported"
    )


def _element(axis: int, position: int, size: int | None) -> _Cut:
    """Past an unknown size the cut is empty, and so Squeeze fails."""
    if size is not None and not -size <= position < size:
        raise _invalid(f"index {position} is out of range for axis {axis}, of size {size}")
    return _Cut(axis, position, position + 1 or _ops.LARGEST_BOUND, 1)


def _range(axis: int, item: slice, size: int | None) -> list[_Cut]:
    far = _ops.LARGEST_BOUND
    start, stop, step = item.start, item.stop, item.step or 1
    if step > 0:
        return [_Cut(axis, start or 0, far if stop is None else stop, step)]
    start, stop = -1 if start is None else start, -far if stop is None else stop
    if start >= -(size or 1):
        return [_Cut(axis, start, stop, step)]
    # Going back from before the first element, NumPy takes nothing but ONNX takes that element.
    # They agree going forward, so cut forward first and then reverse.
    return [_Cut(axis, stop + 1 or far, start + 1, 1), _Cut(axis, -1, -far, step)]


def _invalid(message: str) -> InvalidIndexError:
    return InvalidIndexError(message, "INVALID_INDEX")
