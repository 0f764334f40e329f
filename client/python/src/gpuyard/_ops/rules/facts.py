from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._node import Node
from ..._shapes import Shape
from ..deciding import Argument


class Facts:
    """What is known of an op's arguments while building, by the server's names."""

    __slots__ = ("attributes", "lists", "nodes", "sizes")

    def __init__(self, nodes: Sequence[Node | None]) -> None:
        self.nodes = nodes
        self.attributes: dict[str, Any] = {}
        self.lists: dict[str, Argument] = {}
        # A rule sets this if it knows the elements of its result.
        self.sizes: Shape = None

    @property
    def shapes(self) -> list[Shape]:
        """A skipped input has None."""
        return [None if node is None else node._shape for node in self.nodes]
