"""Arguments that decide a shape. Python values travel as attributes, and nodes as inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, SupportsIndex, TypeAlias

from .. import _shapes
from .._node import Node
from .building import INDICES, Op, check_dtype, constant

Deciding: TypeAlias = SupportsIndex | Node | Iterable[SupportsIndex | Node]
# Also a (before, after) pair for each axis.
Pads: TypeAlias = Deciding | Iterable[Sequence[SupportsIndex]]


class Argument(NamedTuple):
    """At most one of `node` and `attribute` is set."""

    node: Node | None = None
    attribute: list[int] | None = None
    # Its values, as far as they are known while building.
    known: _shapes.Shape = None

    @property
    def given(self) -> bool:
        return self.node is not None or self.attribute is not None

    @property
    def values(self) -> list[int] | None:
        """Its values, if all are known."""
        if self.known is None or None in self.known:
            return None
        return [value for value in self.known if value is not None]


def deciding(value: Deciding | None, what: str, optional: bool = False) -> Argument:
    if value is None:
        if optional:
            return Argument()
        raise _shapes.invalid(f"{what} must be integers, not None")
    items = _shapes.as_list(value)
    if not any(isinstance(item, Node) for item in items):
        values = _shapes.integers(items, what)
        return Argument(None, values, tuple(values))
    parts = [_vector(item, what) for item in items]
    if len(parts) == 1:
        return parts[0]
    known: _shapes.Shape = ()
    for part in parts:
        known = None if known is None or part.known is None else known + part.known
    length = None if known is None else len(known)
    joined = Op("Concat", None).node(tuple(part.node for part in parts), "int64", (length,), axis=0)
    return Argument(joined, None, known)


def _vector(item: SupportsIndex | Node, what: str) -> Argument:
    """One item as an int64 node of one dimension."""
    node = item if isinstance(item, Node) else constant([_shapes.integer(item, what)], "int64")
    check_dtype(INDICES, node._dtype)
    shape = node._shape
    if shape is not None and len(shape) > 1:
        raise _shapes.mismatch(f"{what} must have one dimension, not shape {_shapes.text(shape)}")
    length = _shapes.count(shape)
    known = node._sizes or (None if length is None else (None,) * length)
    if node._value is not None:
        known = tuple(node._value.reshape(-1).tolist())
    if node._dtype != "int64":
        node = Op("Cast", None).node((node,), "int64", shape, to="int64")
    if not shape:
        node = Op("Reshape", None).node((node,), "int64", (length,), shape=[-1])
    return Argument(node, None, known)
