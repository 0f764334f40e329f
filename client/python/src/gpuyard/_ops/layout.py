"""Ops that rearrange elements. They take any dtype."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from .. import _shapes
from .._arrays import Array
from .._errors import InvalidIndexError
from .._node import Node, Operand
from .._shapes import Integers, Shape, invalid, mismatch, text
from .building import ANY, INDICES, LARGEST_BOUND, Op, choice, operand, operands, with_optional
from .deciding import Argument, Deciding, deciding


def identity(x: Operand, *, name: str | None = None) -> Node:
    """`x`, on the device of the current scope."""
    with Op("Identity", name) as op:
        data = operand(ANY, x)
        return op.node((data,), data._dtype, data._shape)


def shape(x: Operand, start: int = 0, end: int | None = None, *, name: str | None = None) -> Node:
    """`x.shape[start:end]` as int64, known when the job is planned. It may decide other shapes."""
    with Op("Shape", name) as op:
        data = operand(ANY, x)
        first = _shapes.integer(start, "start")
        last = None if end is None else _shapes.integer(end, "end")
        sizes = None if data._shape is None else data._shape[first:last]
        length = None if sizes is None else len(sizes)
        node = op.node((data,), "int64", (length,), start=first, end=last)
    node._sizes = sizes
    return node


def reshape(
    x: Operand, shape: Deciding, *, allowzero: bool = False, name: str | None = None
) -> Node:
    """One size may be -1. A 0 copies the size that `x` has there, unless `allowzero` is set."""
    with Op("Reshape", name) as op:
        data, sizes = operand(ANY, x), deciding(shape, "sizes")
        return op.node(
            (data, sizes.node),
            data._dtype,
            _reshaped(data._shape, sizes.known, allowzero),
            shape=sizes.attribute,
            allowzero=1 if allowzero else None,
        )


def _reshaped(shape: Shape, target: Shape, allow_zero: bool) -> Shape:
    if target is None:
        return None
    if target.count(-1) > 1 or any(size is not None and size < -1 for size in target):
        raise invalid(f"shape {text(target)} may have one -1, and no other negative size")
    sizes = list(target)
    for axis, size in enumerate(target):
        if size == 0 and not allow_zero:
            if shape is not None and axis >= len(shape):
                raise mismatch(f"size 0 copies axis {axis}, which shape {text(shape)} lacks")
            sizes[axis] = None if shape is None else shape[axis]
    total, stated = _shapes.count(shape), _shapes.count([size for size in sizes if size != -1])
    missing = None
    if total is not None and stated is not None:
        fits = stated != 0 and total % stated == 0 if -1 in sizes else total == stated
        if not fits:
            raise mismatch(f"cannot reshape {text(shape)} to {text(target)}")
        missing = total // max(stated, 1)
    return tuple(missing if size == -1 else size for size in sizes)


def flatten(x: Operand, axis: int = 1, *, name: str | None = None) -> Node:
    """A matrix whose rows are the axes before `axis`. `reshape(x, -1)` gives a vector."""
    with Op("Flatten", name) as op:
        data, axis = operand(ANY, x), _shapes.integer(axis, "the axis")
        result: Shape = (None, None)
        if (sizes := data._shape) is not None:
            if axis != len(sizes):
                _shapes.axis_of(sizes, axis)
            result = _shapes.count(sizes[:axis]), _shapes.count(sizes[axis:])
        return op.node((data,), data._dtype, result, axis=axis)


def squeeze(x: Operand, axes: Deciding | None = None, *, name: str | None = None) -> Node:
    """Drops axes of size 1: those given, or all."""
    with Op("Squeeze", name) as op:
        data, chosen = operand(ANY, x), deciding(axes, "axes", optional=True)
        if chosen.known == ():
            return identity(data, name=name)
        result = _squeezed(data._shape, chosen)
        return op.node((data, chosen.node), data._dtype, result, axes=chosen.attribute)


def _squeezed(shape: Shape, axes: Argument) -> Shape:
    if shape is None:
        return None
    if not axes.given:
        return None if None in shape else tuple(size for size in shape if size != 1)
    if axes.values is None:
        return _shapes.without_any(shape, axes.known)
    chosen = _shapes.from_front(axes.values, len(shape))
    for axis in chosen:
        if shape[axis] not in (1, None):
            raise mismatch(f"cannot squeeze axis {axis} of shape {text(shape)}: it is not 1 long")
    return tuple(size for axis, size in enumerate(shape) if axis not in chosen)


def unsqueeze(x: Operand, axes: Deciding, *, name: str | None = None) -> Node:
    """Inserts axes of size 1, at these places in the result."""
    with Op("Unsqueeze", name) as op:
        data, chosen = operand(ANY, x), deciding(axes, "axes")
        result = _unsqueezed(data._shape, chosen)
        return op.node((data, chosen.node), data._dtype, result, axes=chosen.attribute)


def _unsqueezed(shape: Shape, axes: Argument) -> Shape:
    if shape is None or axes.known is None:
        return None
    rank = len(shape) + len(axes.known)
    if axes.values is None:
        return (None,) * rank
    sizes = list(shape)
    for axis in sorted(_shapes.from_front(axes.values, rank)):
        sizes.insert(axis, 1)
    return tuple(sizes)


def transpose(x: Operand, perm: Integers | None = None, *, name: str | None = None) -> Node:
    """Axis `i` of the result is axis `perm[i]` of `x`. The default reverses them, as `x.T`."""
    with Op("Transpose", name) as op:
        data = operand(ANY, x)
        if perm is None:
            return op.node((data,), data._dtype, data._shape and data._shape[::-1])
        order = _shapes.integers(perm, "axes")
        sizes = (None,) * len(order) if data._shape is None else data._shape
        if len(order) != len(sizes):
            raise mismatch(f"{order} is not an order of the axes of shape {text(sizes)}")
        order = _shapes.from_front(order, len(sizes))
        return op.node((data,), data._dtype, tuple(sizes[axis] for axis in order), perm=order)


def expand(x: Operand, shape: Deciding, *, name: str | None = None) -> Node:
    """`x` broadcast with a tensor of that shape."""
    with Op("Expand", name) as op:
        data, sizes = operand(ANY, x), deciding(shape, "sizes")
        _shapes.check_sizes(sizes.known)
        result = _shapes.broadcast(data._shape, sizes.known)
        return op.node((data, sizes.node), data._dtype, result, shape=sizes.attribute)


def concat(tensors: Iterable[Operand], axis: int = 0, *, name: str | None = None) -> Node:
    """As `numpy.concatenate`."""
    with Op("Concat", name) as op:
        if not isinstance(tensors, Iterable):
            raise invalid("it takes a list of tensors, as in concat([a, b], axis)")
        nodes, axis = operands(ANY, *tensors), _shapes.integer(axis, "the axis")
        return op.node(nodes, nodes[0]._dtype, _joined([n._shape for n in nodes], axis), axis=axis)


def _joined(shapes: list[Shape], axis: int) -> Shape:
    ranked = [shape for shape in shapes if shape is not None]
    if not ranked:
        return None
    (axis,) = _shapes.from_front([axis], len(ranked[0]))
    sizes = list(_shapes.replaced(ranked[0], axis, None))
    for other in ranked[1:]:
        if len(other) != len(sizes) or any(map(_shapes.differ, sizes, other)):
            raise mismatch(f"cannot join shapes {text(ranked[0])} and {text(other)} on axis {axis}")
        sizes = [new if old is None else old for old, new in zip(sizes, other, strict=True)]
        sizes[axis] = None
    lengths = [length for shape in ranked if (length := shape[axis]) is not None]
    return _shapes.replaced(sizes, axis, sum(lengths) if len(lengths) == len(shapes) else None)


def split(x: Operand, parts: Deciding, axis: int = 0, *, name: str | None = None) -> list[Node]:
    """Cuts `x` into parts of these sizes, or into so many equal ones, but for a smaller last."""
    with Op("Split", name) as op:
        data = operand(ANY, x)
        whole, axis = data._shape, _shapes.axis_of(data._shape, axis)
        size = None if whole is None else whole[axis]
        if isinstance(parts, Iterable | Node):
            count, sizes = None, deciding(parts, "sizes")
            lengths = _stated_parts(size, sizes)
        else:
            count, sizes = _shapes.integer(parts, "the number of parts"), Argument()
            lengths = _equal_parts(size, count)
        shapes = [whole and _shapes.replaced(whole, axis, length) for length in lengths]
        first = op.node(
            (data, sizes.node),
            data._dtype,
            shapes[0],
            axis=axis,
            split=sizes.attribute,
            num_outputs=count,
        )
    return [first, *(first._sibling(i, data._dtype, shapes[i]) for i in range(1, len(shapes)))]


def _stated_parts(size: int | None, sizes: Argument) -> _shapes.Sizes:
    if not sizes.known:
        raise invalid("the number of parts must be known while building, and at least 1")
    _shapes.check_sizes(sizes.known)
    if sizes.values is not None and _shapes.differ(sum(sizes.values), size):
        raise mismatch(f"sizes {sizes.values} do not add up to {size}")
    return sizes.known


def _equal_parts(size: int | None, count: int) -> _shapes.Sizes:
    if count < 1:
        raise invalid(f"the number of parts must be at least 1, not {count}")
    if size is None:
        return (None,) * count
    each = -(-size // count)
    if each * (count - 1) > size:
        raise mismatch(f"cannot cut {size} into {count} parts of {each}; give their sizes")
    return (each,) * (count - 1) + (size - each * (count - 1),)


def slice(
    x: Operand,
    starts: Deciding,
    ends: Deciding,
    axes: Deciding | None = None,
    steps: Deciding | None = None,
    *,
    name: str | None = None,
) -> Node:
    """ONNX's Slice, which clamps its bounds. `x[...]` is the everyday form."""
    with Op("Slice", name) as op:
        data = operand(ANY, x)
        bounds = {
            "starts": deciding(starts, "starts"),
            "ends": deciding(ends, "ends"),
            "axes": deciding(axes, "axes", optional=True),
            "steps": deciding(steps, "steps", optional=True),
        }
        return op.node(
            (data, *(bound.node for bound in bounds.values())),
            data._dtype,
            _sliced(data._shape, **bounds),
            **{key: _within_a_double(bound.attribute) for key, bound in bounds.items()},
        )


def _within_a_double(values: list[int] | None) -> list[int] | None:
    return values and [min(max(value, -LARGEST_BOUND), LARGEST_BOUND) for value in values]


def _sliced(
    shape: Shape, starts: Argument, ends: Argument, axes: Argument, steps: Argument
) -> Shape:
    counts = {len(b.known) for b in (starts, ends, axes, steps) if b.known is not None}
    if len(counts) > 1:
        raise invalid("starts, ends, axes and steps must have the same length")
    if 0 in (steps.known or ()):
        raise invalid("a step cannot be zero")
    if shape is None:
        return None
    chosen = axes.values if axes.given or not counts else list(range(counts.pop()))
    if chosen is None:
        return (None,) * len(shape)
    unknown = (None,) * len(chosen)
    strides = steps.known or unknown if steps.given else (1,) * len(chosen)
    sizes = list(shape)
    for place, axis in enumerate(_shapes.from_front(chosen, len(shape))):
        start, end = ((bound.known or unknown)[place] for bound in (starts, ends))
        sizes[axis] = _slice_length(sizes[axis], start, end, strides[place])
    return tuple(sizes)


def _slice_length(
    size: int | None, start: int | None, end: int | None, step: int | None
) -> int | None:
    if not size:
        return size
    if start is None or end is None or step is None:
        return None
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)
    return len(range(min(max(start, 0), highest), min(max(end, lowest), highest), step))


def gather(x: Operand, indices: Operand, axis: int = 0, *, name: str | None = None) -> Node:
    """As `numpy.take` along an axis. Negative indices count from the end."""
    with Op("Gather", name) as op:
        data, positions = operand(ANY, x), operand(INDICES, indices, "int64")
        sizes, axis = data._shape, _shapes.axis_of(data._shape, axis)
        result = None
        if sizes is not None and positions._shape is not None:
            result = sizes[:axis] + positions._shape + sizes[axis:][1:]
            if (size := sizes[axis]) is not None and positions._value is not None:
                _check_positions(positions._value, axis, size)
        return op.node((data, positions), data._dtype, result, axis=axis)


def _check_positions(positions: Array, axis: int, size: int) -> None:
    for position in (int(positions.min()), int(positions.max())) if positions.size else ():
        if not -size <= position < size:
            raise InvalidIndexError(
                f"index {position} is out of range for axis {axis}, of size {size}",
                "INDEX_OUT_OF_RANGE",
            )


def pad(
    x: Operand,
    pads: Deciding | Iterable[Sequence[SupportsIndex]],
    constant_value: Operand | None = None,
    axes: Deciding | None = None,
    *,
    mode: str = "constant",
    name: str | None = None,
) -> Node:
    """`pads` is a (before, after) pair for each axis, or all the befores and then all the afters.

    A negative amount cuts. `mode` is "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
    """
    with Op("Pad", name) as op:
        (data,), (fill,) = with_optional(ANY, [x], [constant_value])
        _shapes.check_scalar(None if fill is None else fill._shape, "the constant value")
        amounts = deciding(_befores_then_afters(_shapes.as_list(pads)), "pads")
        chosen = deciding(axes, "axes", optional=True)
        return op.node(
            (data, amounts.node, fill, chosen.node),
            data._dtype,
            _padded(data._shape, amounts.known, chosen),
            pads=amounts.attribute,
            axes=chosen.attribute,
            mode=choice(mode, "mode", "constant", "reflect", "edge", "wrap"),
        )


def _befores_then_afters(pads: list[Any]) -> list[Any]:
    if all(isinstance(pair, Sequence | np.ndarray) and len(pair) == 2 for pair in pads):
        return [pair[side] for side in (0, 1) for pair in pads]
    return pads


def _padded(shape: Shape, pads: Shape, axes: Argument) -> Shape:
    if shape is None:
        return None
    chosen = axes.values if axes.given else list(range(len(shape)))
    if chosen is None:
        return (None,) * len(shape)
    pads = (None,) * (2 * len(chosen)) if pads is None else pads
    if len(pads) != 2 * len(chosen):
        raise mismatch(f"padding {len(chosen)} axes takes {2 * len(chosen)} pads, not {len(pads)}")
    sizes = list(shape)
    for place, axis in enumerate(_shapes.from_front(chosen, len(shape))):
        terms = [term for term in (shape[axis], *pads[place :: len(chosen)]) if term is not None]
        if len(terms) == 3 and sum(terms) < 0:
            raise mismatch(f"pads {text(pads)} cut more than shape {text(shape)} has")
        sizes[axis] = sum(terms) if len(terms) == 3 else None
    return tuple(sizes)
