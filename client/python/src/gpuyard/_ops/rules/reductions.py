"""The shapes of reductions, and of the normalisations that are built on them."""

from __future__ import annotations

from ... import _shapes
from ..._shapes import Shape, mismatch, text
from ..deciding import Argument
from .facts import Facts


def reduce(facts: Facts) -> Shape:
    return _reduced(facts.shapes[0], facts.lists["axes"], facts.attributes["keepdims"])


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


def position(facts: Facts) -> Shape:
    x = facts.shapes[0]
    axis = _shapes.axis_of(x, facts.attributes["axis"])
    if x is not None and x[axis] == 0:
        raise mismatch(f"axis {axis} of shape {text(x)} is empty")
    return _reduced(x, Argument(None, [axis], (axis,)), facts.attributes["keepdims"])


def layer_normalization(facts: Facts) -> list[Shape]:
    x, *others = facts.shapes
    axis = _shapes.axis_of(x, facts.attributes["axis"])
    for other in others:
        _shapes.check_broadcasts_to(other, x)
    statistics = None if x is None else x[:axis] + (1,) * len(x[axis:])
    return [x, statistics, statistics]


def batch_normalization(facts: Facts) -> Shape:
    x, *others = facts.shapes
    for other in others:
        _shapes.check_vector(other, None if x is None else (*x, 1, 1)[1], "channel")
    return x
