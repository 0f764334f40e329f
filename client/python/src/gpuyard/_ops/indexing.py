"""NumPy's indexing, spelled with Slice, Squeeze, Unsqueeze and Gather."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from .. import _arrays, _shapes
from .._errors import InvalidIndexError
from .._node import Node
from . import functions as ops
from .building import INDICES, INTEGERS, LARGEST_BOUND, constant


class _Cut(NamedTuple):
    axis: int
    start: int
    end: int
    step: int


def index(x: Node, key: Any) -> Node:
    items = [_checked(item) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = [place for place, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise _invalid("an index can have only one '...'")
    used = sum(isinstance(item, int | slice | Node) for item in items)
    if x.shape is not None and used > len(x.shape):
        raise _invalid(f"{used} indices are too many for shape {_shapes.text(x.shape)}")
    _check_arrays(items)

    # After '...', axes are counted from the back, which needs no knowledge of the rank.
    split = ellipses[0] if ellipses else len(items)
    cuts: list[list[_Cut]] = []
    dropped, added = [], []
    gathered: dict[int, Node] = {}
    for side, first, direction in ((items[:split], 0, 1), (items[:split:-1], -1, -1)):
        axis = result_axis = first
        for item in side:
            if item is None:
                added.append(result_axis)
            else:
                size = None if x.shape is None else x.shape[axis]
                if isinstance(item, Node):
                    gathered[result_axis] = item
                elif isinstance(item, int):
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
            x = ops.slice(x, starts, ends, axes, steps)
    if dropped:
        x = ops.squeeze(x, dropped)
    if added:
        x = ops.unsqueeze(x, added)
    # From the middle outwards, so that no Gather moves the axis of a later one.
    for axis in sorted(gathered, key=abs, reverse=True):
        x = ops.gather(x, gathered[axis], axis)
    return x


def _checked(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, Node):
        if item._dtype in INTEGERS:
            return item if item._dtype in INDICES else ops.cast(item, "int64")
        raise _not_an_index(f"{item._dtype} node")
    _arrays.check_convertible(item)
    try:
        if isinstance(item, slice):
            parts = (item.start, item.stop, item.step)
            result = slice(*(None if part is None else operator.index(part) for part in parts))
            if result.step == 0:
                raise _invalid("a slice's step cannot be zero")
            return result
        if isinstance(item, list | tuple | range | np.ndarray) and np.ndim(item):
            array = np.asarray(item)
            if array.dtype.kind in "iu" or not (array.size or isinstance(item, np.ndarray)):
                return constant(array, "int64")
        if not isinstance(item, bool | np.bool_):
            return operator.index(item)
    except InvalidIndexError:
        raise
    except (TypeError, ValueError):
        pass
    raise _not_an_index(type(item).__name__)


def _check_arrays(items: list[Any]) -> None:
    """Refuses the cases in which NumPy does more than one Gather would."""
    arrays = sum(isinstance(item, Node) and item.shape != () for item in items)
    places = [place for place, item in enumerate(items) if isinstance(item, int | Node)]
    if arrays > 1:
        raise _invalid("an index can have only one array or node that is not a scalar")
    if arrays and places[-1] - places[0] >= len(places):
        raise _invalid(
            "with an array and an integer apart, NumPy would move an axis; index in two steps"
        )


def _not_an_index(kind: str) -> InvalidIndexError:
    return _invalid(
        "a node takes integers, slices of integers, '...', None, and arrays or nodes of integers "
        f"as indices, not this {kind}; for a mask use gy.where, and for node bounds gy.slice"
    )


def _element(axis: int, position: int, size: int | None) -> _Cut:
    """Past an unknown size the cut is empty, and so Squeeze fails."""
    if size is not None and not -size <= position < size:
        raise _invalid(f"index {position} is out of range for axis {axis}, of size {size}")
    return _Cut(axis, position, position + 1 or LARGEST_BOUND, 1)


def _range(axis: int, item: slice, size: int | None) -> list[_Cut]:
    far = LARGEST_BOUND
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
