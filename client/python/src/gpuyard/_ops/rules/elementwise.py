"""The shapes of ops that work element by element, or make a tensor."""

from __future__ import annotations

from ... import _shapes
from ..._shapes import Shape, mismatch, text
from .facts import Facts


def same(facts: Facts) -> Shape:
    shape = facts.shapes[0]
    # Beside other inputs, the axis may count only for some of their shapes.
    if len(facts.nodes) == 1 and (axis := facts.attributes.get("axis")) is not None:
        _shapes.axis_of(shape, axis)
    return shape


def broadcast(facts: Facts) -> Shape:
    shape: Shape = ()
    for node in facts.nodes:
        if node is not None:
            shape = _shapes.broadcast(shape, node._shape)
    return shape


def clip(facts: Facts) -> Shape:
    x, *bounds = facts.shapes
    for bound in bounds:
        _shapes.check_scalar(bound, "each bound")
    return x


def sizes(facts: Facts) -> Shape:
    _shapes.check_sizes(facts.lists["shape"].known)
    return facts.lists["shape"].known


def matrix(facts: Facts) -> Shape:
    if (x := facts.shapes[0]) is not None and len(x) != 2:
        raise mismatch(f"it takes a matrix, not shape {text(x)}")
    return x or (None, None)


def shape(facts: Facts) -> Shape:
    if (x := facts.shapes[0]) is None:
        return (None,)
    facts.sizes = x[facts.attributes["start"] : facts.attributes["end"]]
    return (len(facts.sizes),)
