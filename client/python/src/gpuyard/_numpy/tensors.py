"""Operands as NumPy reads them, and sizes that may be known only when the job is planned."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _arrays, _shapes
from .._node import Node
from .._ops import functions as ops
from .._ops.building import FLOATS, HALVES, is_untyped, operand

Size = int | Node


def tensor(value: Any) -> Node:
    """Python's numbers are float64 and int64 here, as they are in NumPy."""
    if isinstance(value, Node):
        return value
    if isinstance(value, list | tuple) and any(isinstance(item, Node) for item in value):
        items = promoted(*map(tensor, value))
        return ops.concat([ops.unsqueeze(item, 0) for item in items])
    _arrays.check_convertible(value)
    return ops.constant(np.asarray(value) if isinstance(value, _arrays.PLAIN_VALUES) else value)


def is_number(value: object) -> bool:
    return isinstance(value, int | float | np.generic)


def operand_of(value: Any) -> Any:
    """A node, unless it is a number, whose dtype depends on what it meets."""
    return value if is_number(value) else tensor(value)


def stand_in(value: Any) -> Any:
    """What to give NumPy in place of `operand_of`'s result, to learn the dtype of a result."""
    return np.empty(0, value.dtype) if isinstance(value, Node) else value


def common_dtype(*values: Any) -> str:
    return _arrays.dtype_name(np.result_type(*map(stand_in, values)))


def converted(value: Any, dtype: Any) -> Node:
    name = _arrays.dtype_name(dtype)
    if is_number(value) and name != "bool" and (name in FLOATS or isinstance(value, int)):
        return operand((name,), value, name)
    node = tensor(value)
    if name in FLOATS and is_untyped(node):
        return operand(FLOATS, node, name)
    return node if node._dtype == name else ops.cast(node, name)


def promoted(*values: Any) -> list[Node]:
    operands = list(map(operand_of, values))
    dtype = common_dtype(*operands)
    return [converted(value, dtype) for value in operands]


def working_dtype(dtype: str) -> str:
    """Arithmetic takes no bools, and a formula in a half type would round at each step."""
    return "float32" if dtype in HALVES else "uint8" if dtype == "bool" else dtype


def inexact_dtype(x: Node) -> str:
    return x._dtype if x._dtype in FLOATS else "float64"


def rank_of(x: Node) -> int:
    if x._shape is None:
        raise _shapes.invalid(
            f"the rank of {x!r} must be known here; give its input a shape, such as [None, None]"
        )
    return len(x._shape)


def axes_of(x: Node, axis: Any) -> list[int]:
    """Counted from the front. None stands for all."""
    rank = rank_of(x)
    if axis is None:
        return list(range(rank))
    return _shapes.from_front(_shapes.integers(axis, "axes"), rank)


def axis_of(x: Node, axis: Any) -> int:
    return axes_of(x, _shapes.integer(axis, "the axis"))[0]


def size_of(x: Node, axis: int) -> Size:
    size = None if x._shape is None else x._shape[_shapes.axis_of(x._shape, axis)]
    return ops.gather(ops.shape(x), axis) if size is None else size


def sizes_of(x: Node) -> list[Size]:
    return [size_of(x, axis) for axis in range(rank_of(x))]


def known_size(x: Node, axis: int, purpose: str) -> int:
    if isinstance(size := size_of(x, axis), int):
        return size
    raise _shapes.invalid(
        f"{purpose} needs the size of axis {axis} of {x!r}; state it in the input"
    )


def product(sizes: Sequence[Any]) -> Size:
    return math.prod(sizes)  # type: ignore[no-any-return]


def count_of(x: Node, axis: Any) -> Size:
    if axis is None and x._shape is None:
        return ops.reduce_prod(ops.shape(x))
    axes = axes_of(x, None) if axis is None else _shapes.integers(axis, "axes")
    return product([size_of(x, each) for each in axes])


def reshaped(x: Node, sizes: Any) -> Node:
    return ops.reshape(x, sizes, allowzero=True)


def flat(x: Node) -> Node:
    return x if x._shape is not None and len(x._shape) == 1 else ops.reshape(x, -1)


def along(x: Node, axis: int, key: Any) -> Node:
    """Indexes one axis."""
    others = (slice(None),) * (axis if axis >= 0 else -1 - axis)
    return x[(*others, key) if axis >= 0 else (..., key, *others)]


def moved(x: Node, source: Sequence[int], target: Sequence[int]) -> Node:
    order = [axis for axis in range(rank_of(x)) if axis not in source]
    for place, axis in sorted(zip(target, source, strict=True)):
        order.insert(place, axis)
    return x if order == sorted(order) else ops.transpose(x, order)
