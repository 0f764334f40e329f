"""What a pool holds open, and its closing."""

from __future__ import annotations

import atexit
import threading
import weakref
from collections.abc import Callable

from . import _result_memory
from ._nodes import Nodes
from ._private_server import PrivateServer

_open: weakref.WeakSet[Lifetime] = weakref.WeakSet()


class Lifetime:
    """A Pool shares it with its tensors and prepared graphs, so any of them keeps the pool open.

    It refers to none of them. So a private server stops as soon as the last of them is dropped.
    """

    def __init__(self, nodes: Nodes, server: PrivateServer | None) -> None:
        self._nodes = nodes
        self._server = server
        self._farewells: list[Callable[[], None]] = []
        self._closing = threading.Lock()
        _open.add(self)

    def before_closing(self, farewell: Callable[[], None]) -> None:
        """These are called in order, while the servers can still be reached."""
        self._farewells.append(farewell)

    def close(self) -> None:
        first = self._nodes.connections[0]
        if first.inherited:
            return
        with self._closing:
            if first.closed:
                return
            try:
                for farewell in self._farewells:
                    farewell()
            finally:
                self._nodes.close()
                _result_memory.drop_spares()
                if self._server is not None:
                    self._server.stop()


@atexit.register
def _close_all() -> None:
    for lifetime in list(_open):
        lifetime.close()
