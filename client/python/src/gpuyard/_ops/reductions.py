"""Reductions, and the normalisations that are built on them."""

from __future__ import annotations

from typing import Literal, overload

from numpy.typing import DTypeLike

from .. import _shapes
from .._node import Node, Operand
from .._shapes import Shape, mismatch
from . import elementwise, layout
from .building import (
    ANY,
    FLOATS,
    NUMBERS,
    DTypes,
    Op,
    check_dtype,
    flag,
    operand,
    real,
    with_optional,
)
from .deciding import Argument, Deciding, deciding


def reduce_sum(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The sum over `axes` (or `axis`, as NumPy calls them), by default all.

    As in NumPy, bools and integers are summed as int64, unless `dtype` names another.
    """
    op = Op("ReduceSum", name)
    return _reduce(op, NUMBERS, _widened(op, x, dtype, "int64"), axes, axis, keepdims)


def reduce_prod(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The product. See `reduce_sum`."""
    op = Op("ReduceProd", name)
    return _reduce(op, NUMBERS, _widened(op, x, dtype, "int64"), axes, axis, keepdims)


def reduce_mean(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The mean, which for bools and integers is float64 unless `dtype` names another."""
    op = Op("ReduceMean", name)
    return _reduce(op, NUMBERS, _widened(op, x, dtype, "float64"), axes, axis, keepdims)


def reduce_max(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    name: str | None = None,
) -> Node:
    """The greatest element. See `reduce_sum`."""
    return _reduce(Op("ReduceMax", name), ANY, x, axes, axis, keepdims)


def reduce_min(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    name: str | None = None,
) -> Node:
    """The least element. See `reduce_sum`."""
    return _reduce(Op("ReduceMin", name), ANY, x, axes, axis, keepdims)


def _widened(op: Op, x: Operand, dtype: DTypeLike | None, for_integers: str) -> Node:
    """ONNX reduces in the operand's dtype, in which a sum would wrap and a mean be truncated."""
    with op:
        data = operand(ANY, x)
        if dtype is not None:
            wanted = check_dtype(NUMBERS, dtype)
        else:
            wanted = data._dtype if data._dtype in FLOATS else for_integers
        return data if wanted == data._dtype else elementwise.cast(data, wanted)


def _reduce(
    op: Op, allowed: DTypes, x: Operand, axes: Deciding | None, axis: Deciding | None, keep: bool
) -> Node:
    with op:
        if axes is not None and axis is not None:
            raise _shapes.invalid("give `axes` or `axis`, not both")
        data = operand(allowed, x)
        chosen = deciding(axis if axes is None else axes, "axes", optional=True)
        return op.node(
            (data, chosen.node),
            data._dtype,
            _reduced(data._shape, chosen, keep),
            axes=chosen.attribute,
            keepdims=flag(keep),
            noop_with_empty_axes=flag(chosen.given),
        )


def _reduced(shape: Shape, axes: Argument, keep: bool) -> Shape:
    if not axes.given and not keep:
        return ()
    if shape is None:
        return None
    if not axes.given:
        return (1,) * len(shape)
    if axes.values is None:
        return _shapes.without_any(shape, () if keep else axes.known)
    chosen = _shapes.from_front(axes.values, len(shape))
    if keep:
        return tuple(1 if axis in chosen else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in chosen)


def arg_max(
    x: Operand,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    select_last_index: bool = False,
    name: str | None = None,
) -> Node:
    """Where the greatest element is along `axis`, or by default in the flattened tensor."""
    return _position(Op("ArgMax", name), x, axis, keepdims, select_last_index)


def arg_min(
    x: Operand,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    select_last_index: bool = False,
    name: str | None = None,
) -> Node:
    """Where the least element is. See `arg_max`."""
    return _position(Op("ArgMin", name), x, axis, keepdims, select_last_index)


argmax, argmin = arg_max, arg_min


def _position(op: Op, x: Operand, axis: int | None, keep: bool, last: bool) -> Node:
    with op:
        data = operand(NUMBERS, x)
        if axis is None:
            if keep and data._shape is None:
                raise _shapes.invalid("keepdims needs an axis, or a tensor of known rank")
            rank = len(data._shape or ()) if keep else 0
            data, axis, keep = layout.reshape(data, [-1] + [1] * (rank - 1)), 0, rank > 0
        axis = _shapes.axis_of(data._shape, axis)
        if data._shape is not None and data._shape[axis] == 0:
            raise mismatch(f"axis {axis} of shape {_shapes.text(data._shape)} is empty")
        shape = _reduced(data._shape, deciding(axis, "axes"), keep)
        return op.node(
            (data,), "int64", shape, axis=axis, keepdims=flag(keep), select_last_index=flag(last)
        )


def softmax(x: Operand, axis: int = -1, *, name: str | None = None) -> Node:
    """`exp(x)` divided by its sum along `axis`, without overflow."""
    return _along(Op("Softmax", name), x, axis)


def log_softmax(x: Operand, axis: int = -1, *, name: str | None = None) -> Node:
    """The logarithm of `softmax`, without underflow."""
    return _along(Op("LogSoftmax", name), x, axis)


def _along(op: Op, x: Operand, axis: int) -> Node:
    with op:
        data = operand(FLOATS, x)
        return op.node((data,), data._dtype, data._shape, axis=_shapes.axis_of(data._shape, axis))


@overload
def layer_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    return_statistics: Literal[False] = False,
    name: str | None = None,
) -> Node: ...


@overload
def layer_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    return_statistics: Literal[True],
    name: str | None = None,
) -> tuple[Node, Node, Node]: ...


def layer_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    return_statistics: bool = False,
    name: str | None = None,
) -> Node | tuple[Node, Node, Node]:
    """Standardises over the axes from `axis` on, and then scales and shifts.

    `return_statistics` adds the mean and the inverse of the standard deviation.
    """
    with Op("LayerNormalization", name) as op:
        (data, factor), (shift,) = with_optional(FLOATS, [x, scale], [bias])
        shape, axis = data._shape, _shapes.axis_of(data._shape, axis)
        for node in (factor, shift):
            _shapes.check_broadcasts_to(None if node is None else node._shape, shape)
        y = op.node(
            (data, factor, shift), data._dtype, shape, axis=axis, epsilon=real(epsilon, "epsilon")
        )
    if not return_statistics:
        return y
    reduced = None if shape is None else shape[:axis] + (1,) * len(shape[axis:])
    return y, y._sibling(1, "float32", reduced), y._sibling(2, "float32", reduced)


def batch_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Node:
    """For inference. `x` is [batch, channels, ...], and the rest have a value for each channel."""
    with Op("BatchNormalization", name) as op:
        data = operand(FLOATS, x)
        shape = data._shape
        rest = [operand(FLOATS, value, data._dtype) for value in (scale, bias, mean, variance)]
        if shape == ():
            raise mismatch("it takes [batch, channels, ...], not a scalar")
        channels = None if shape is None else (*shape, 1)[1]
        for node in rest:
            _shapes.check_vector(node._shape, channels, "channel")
        return op.node((data, *rest), data._dtype, shape, epsilon=real(epsilon, "epsilon"))
