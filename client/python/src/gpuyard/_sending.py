"""How a graph reaches the server: whole, or as the id that Prepare gave it."""

from __future__ import annotations

import weakref

from . import _api
from ._api import Message, messages
from ._connection import Connection
from ._control import Control
from ._errors import Error
from ._graph import Graph
from ._job import Job
from ._results import Result
from ._stream import keep_freed_buffers

_PREPARE_GRAPH = _api.tag("PrepareRequest", "graph")
_RUN_GRAPH = _api.tag("RunRequest", "graph")
# About 500 nodes, which take the server longer to read than another call takes.
_LARGE_GRAPH_BYTES = 16 << 10


def prepare(connection: Connection, graph: Graph, control: Control) -> str:
    if len(graph._encoded) >= _LARGE_GRAPH_BYTES:
        keep_freed_buffers()  # Each of its jobs will have a large report.
    request = _api.field(_PREPARE_GRAPH, graph._encoded)
    try:
        return str(connection.call("Prepare", request, control).prepared_id)
    except Error as error:
        graph._locate(error)
        raise


class GraphSender:
    """Runs a pool's jobs. It prepares large graphs unasked, so that a re-run sends only an id."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._ids: weakref.WeakKeyDictionary[Graph, str] = weakref.WeakKeyDictionary()

    def run(self, job: Job, options: Message, warn: bool = True) -> Result:
        graph = job.graph
        if len(graph._encoded) >= _LARGE_GRAPH_BYTES:
            if (known := self._ids.get(graph)) is None:
                known = self._ids[graph] = prepare(self._connection, graph, job.control)
            try:
                request = messages.RunRequest(prepared_id=known, options=options)
                return job.run(request.SerializeToString(), warn)
            except Error as error:
                if error.reason != "GRAPH_NOT_PREPARED":
                    raise
            self._ids.pop(graph, None)
        settings = messages.RunRequest(options=options).SerializeToString()
        return job.run(_api.field(_RUN_GRAPH, graph._encoded) + settings, warn)
