"""Shapes in which None is a size, or a whole shape, that only a run will tell."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from ._arrays import check_convertible
from ._errors import InvalidArgumentError

Sizes: TypeAlias = tuple[int | None, ...]
Shape: TypeAlias = Sizes | None
Integers: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def text(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def as_list(values: object) -> list[Any]:
    """Its items, or itself as the only one."""
    check_convertible(values)
    if isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0:
        return list(values)
    return [values]


def integer(value: SupportsIndex, what: str) -> int:
    if type(value) is not int:
        check_convertible(value)
    try:
        return operator.index(value)
    except TypeError:
        raise invalid(f"{what} must be an integer, not {value!r}") from None


def integers(values: Integers, what: str) -> list[int]:
    try:
        return [operator.index(value) for value in as_list(values)]
    except TypeError:
        raise invalid(f"{what} must be integers, not {values!r}") from None


def declared(shape: Iterable[SupportsIndex | None] | SupportsIndex) -> Sizes:
    sizes = tuple(None if size is None else integers([size], "sizes")[0] for size in as_list(shape))
    if any(size is not None and size < 0 for size in sizes):
        raise invalid(f"shape {text(sizes)} has a negative size; write None for an unknown one")
    return sizes


def fixed(shape: Integers) -> tuple[int, ...]:
    sizes = tuple(integers(shape, "sizes"))
    check_sizes(sizes)
    return sizes


def differ(a: int | None, b: int | None) -> bool:
    return a != b and a is not None and b is not None


def count(shape: Sequence[int | None] | None) -> int | None:
    if shape is None or None in shape:
        return None
    return math.prod(size or 0 for size in shape)


def replaced(shape: Sequence[int | None], axis: int, size: int | None) -> Sizes:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def without_any(shape: Sizes, axes: Shape) -> Shape:
    """What is left when axes go, but it is not known which."""
    if axes is None:
        return None
    if len(axes) > len(shape):
        raise mismatch(f"{len(axes)} axes are too many for shape {text(shape)}")
    return (None,) * (len(shape) - len(axes))


def broadcast(a: Shape, b: Shape) -> Shape:
    if a == b or b == ():
        return a
    if a == ():
        return b
    if a is None or b is None:
        return None
    result: list[int | None] = []
    for x, y in itertools.zip_longest(reversed(a), reversed(b), fillvalue=1):
        if differ(x, y) and 1 not in (x, y):
            raise mismatch(f"shapes {text(a)} and {text(b)} do not broadcast: {x} against {y}")
        result.append(y if x == 1 or (x is None and y != 1) else x)
    return tuple(reversed(result))


def axis_of(shape: Shape, axis: SupportsIndex) -> int:
    """`axis` as it was given, once it is seen to be one of the shape's."""
    result = integer(axis, "the axis")
    if shape is not None:
        from_front([result], len(shape))
    return result


def from_front(axes: list[int], rank: int) -> list[int]:
    for axis in axes:
        if not -rank <= axis < rank:
            raise mismatch(f"axis {axis} is out of range for {rank} dimensions")
    result = [axis % rank for axis in axes]
    if len(set(result)) != len(result):
        raise invalid(f"axes {axes} name an axis twice")
    return result


def check_sizes(shape: Shape) -> None:
    if any(size is not None and size < 0 for size in shape or ()):
        raise invalid(f"shape {text(shape)} has a negative size")


def check_scalar(shape: Shape, what: str) -> None:
    if any(differ(size, 1) for size in shape or ()):
        raise mismatch(f"{what} must be a scalar, not of shape {text(shape)}")


def check_vector(shape: Shape, length: int | None, what: str) -> None:
    if shape is not None and (len(shape) != 1 or differ(shape[0], length)):
        raise mismatch(f"shape {text(shape)} must be {text([length])}: a value for each {what}")


def check_broadcasts_to(shape: Shape, target: Shape) -> None:
    if shape is None or target is None:
        return
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(size != 1 and differ(size, goal) for size, goal in pairs):
        raise mismatch(f"shape {text(shape)} does not broadcast to {text(target)}")


def mismatch(message: str) -> InvalidArgumentError:
    return InvalidArgumentError(message, "SHAPE_MISMATCH")


def invalid(message: str) -> InvalidArgumentError:
    return InvalidArgumentError(message, "INVALID_GRAPH")
