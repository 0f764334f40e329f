"""The ops' shape rules, so that a mistake is raised at the line that makes it.

The server has the last word. Here None is a size, or a whole shape, that only a run will tell.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import SupportsIndex, TypeAlias

from ._errors import InvalidArgumentError

Sizes: TypeAlias = tuple[int | None, ...]
Shape: TypeAlias = Sizes | None
Integers: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def text(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def integers(values: Integers, what: str) -> list[int]:
    try:
        return [operator.index(v) for v in (values if isinstance(values, Iterable) else [values])]
    except TypeError:
        raise _invalid(f"{what} must be integers, not {values!r}") from None


def declared(shape: Iterable[SupportsIndex | None] | SupportsIndex) -> Sizes:
    sizes = tuple(
        None if size is None else integers([size], "sizes")[0]
        for size in (shape if isinstance(shape, Iterable) else [shape])
    )
    if any(size is not None and size < 0 for size in sizes):
        raise _invalid(f"shape {text(sizes)} has a negative size; write None for an unknown one")
    return sizes


def fixed(shape: Integers) -> tuple[int, ...]:
    sizes = tuple(integers(shape, "sizes"))
    if any(size < 0 for size in sizes):
        raise _invalid(f"shape {text(sizes)} has a negative size")
    return sizes


def broadcast(a: Shape, b: Shape) -> Shape:
    if a == b:
        return a
    if a is None or b is None:
        return None
    result: list[int | None] = []
    for x, y in itertools.zip_longest(reversed(a), reversed(b), fillvalue=1):
        if x is not None and y is not None and x != y and 1 not in (x, y):
            raise _mismatch(f"shapes {text(a)} and {text(b)} do not broadcast: {x} against {y}")
        result.append(y if x == 1 or (x is None and y != 1) else x)
    return tuple(reversed(result))


def mat_mul(a: Shape, b: Shape) -> Shape:
    def mismatch(cause: str) -> InvalidArgumentError:
        return _mismatch(f"cannot multiply shapes {text(a)} and {text(b)}: {cause}")

    if () in (a, b):
        raise mismatch("use * for a scalar")
    if a is None or b is None:
        return None
    columns, rows = a[-1], b[0] if len(b) == 1 else b[-2]
    if columns != rows and None not in (columns, rows):
        raise mismatch(f"the first has {columns} columns, the second {rows} rows")
    try:
        batch = broadcast(a[:-2], b[:-2]) or ()
    except InvalidArgumentError:
        raise mismatch("their batch dimensions do not broadcast") from None
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def reshape(shape: Shape, target: list[int], allow_zero: bool) -> Shape:
    if target.count(-1) > 1 or min(target, default=0) < -1:
        raise _invalid(f"shape {text(target)} may have one -1, and no other negative size")
    sizes: list[int | None] = list(target)
    for axis, size in enumerate(target):
        if size == 0 and not allow_zero:
            if shape is not None and axis >= len(shape):
                raise _mismatch(f"size 0 copies axis {axis}, which shape {text(shape)} lacks")
            sizes[axis] = None if shape is None else shape[axis]
    total, stated = _count(shape), _count([size for size in sizes if size != -1])
    missing = None
    if total is not None and stated is not None:
        fits = stated != 0 and total % stated == 0 if -1 in sizes else total == stated
        if not fits:
            raise _mismatch(f"cannot reshape {text(shape)} to {text(target)}")
        missing = total // max(stated, 1)
    return tuple(missing if size == -1 else size for size in sizes)


def squeeze(shape: Shape, axes: list[int] | None) -> Shape:
    if shape is None:
        return None
    if axes is None:
        return None if None in shape else tuple(size for size in shape if size != 1)
    chosen = _from_front(axes, len(shape))
    for axis in chosen:
        if shape[axis] not in (1, None):
            raise _mismatch(f"cannot squeeze axis {axis} of shape {text(shape)}: it is not 1 long")
    return tuple(size for axis, size in enumerate(shape) if axis not in chosen)


def unsqueeze(shape: Shape, axes: list[int]) -> Shape:
    if shape is None:
        return None
    sizes = list(shape)
    for axis in sorted(_from_front(axes, len(shape) + len(axes))):
        sizes.insert(axis, 1)
    return tuple(sizes)


def slice(
    shape: Shape, starts: list[int], ends: list[int], axes: list[int], steps: list[int]
) -> Shape:
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise _invalid("starts, ends, axes and steps must have the same length")
    if 0 in steps:
        raise _invalid("a step cannot be zero")
    if shape is None:
        return None
    sizes = list(shape)
    for axis, *bounds in zip(_from_front(axes, len(shape)), starts, ends, steps, strict=True):
        if size := sizes[axis]:
            sizes[axis] = _slice_length(size, *bounds)
    return tuple(sizes)


def _slice_length(size: int, start: int, end: int, step: int) -> int:
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)
    return len(range(min(max(start, 0), highest), min(max(end, lowest), highest), step))


def _count(shape: Sequence[int | None] | None) -> int | None:
    if shape is None or None in shape:
        return None
    return math.prod(size or 0 for size in shape)


def _from_front(axes: list[int], rank: int) -> list[int]:
    for axis in axes:
        if not -rank <= axis < rank:
            raise _mismatch(f"axis {axis} is out of range for {rank} dimensions")
    result = [axis % rank for axis in axes]
    if len(set(result)) != len(result):
        raise _invalid(f"axes {axes} name an axis twice")
    return result


def _mismatch(message: str) -> InvalidArgumentError:
    return InvalidArgumentError(message, "SHAPE_MISMATCH")


def _invalid(message: str) -> InvalidArgumentError:
    return InvalidArgumentError(message, "INVALID_GRAPH")
