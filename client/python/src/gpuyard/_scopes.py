"""Scopes that say where new nodes run. Each thread and each asyncio task has its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ._devices import Device, hint_text
from ._errors import InvalidArgumentError
from ._node import Node, scope


@contextmanager
def device(hint: str | Device | None) -> Iterator[None]:
    """Pins the nodes made inside to a device, such as "/gpu:1", or to a type, such as "gpu".

    The innermost scope wins. None lets the scheduler choose again.
    """
    colocated = () if hint is None else scope.get()[1]
    token = scope.set((hint_text(hint), colocated))
    try:
        yield
    finally:
        scope.reset(token)


@contextmanager
def colocate_with(node: Node) -> Iterator[None]:
    """Runs the nodes made inside wherever `node` runs, whatever the `device` scope outside."""
    if not isinstance(node, Node):
        raise InvalidArgumentError(
            f"colocate_with takes a Node, not a {type(node).__name__}", "INVALID_GRAPH"
        )
    token = scope.set(("", (*scope.get()[1], node._first_output())))
    try:
        yield
    finally:
        scope.reset(token)
