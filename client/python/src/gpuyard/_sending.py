"""How a graph reaches the server: whole, or as the id that Prepare gave it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable

from . import _api, _tensor_names
from ._api import Message, messages
from ._connection import Connection
from ._control import Control
from ._errors import Error
from ._graph import Graph
from ._job import Job
from ._nodes import Nodes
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


def whole(graph: Graph, settings: Message) -> bytes:
    """The part of a RunRequest that is not a Job's."""
    return _api.field(_RUN_GRAPH, graph._encoded) + bytes(settings.SerializeToString())


def run_in_cluster(
    nodes: Nodes, job: Job, options: Message, run_on: Callable[[Connection], Result]
) -> Result:
    run = functools.partial(nodes.on_one, job.task(options), job.control, run_on)
    return _tensor_names.claiming(nodes, job.names, job.control, run) if job.names else run()


class GraphSender:
    """Runs a pool's jobs. It prepares large graphs unasked, so that a re-run sends only an id."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._ids: weakref.WeakKeyDictionary[Graph, dict[Connection, str]] = (
            weakref.WeakKeyDictionary()
        )

    def run(self, job: Job, options: Message) -> Result:
        if not self._nodes.is_cluster:
            return self.run_on(self._nodes.connections[0], job, options)
        return run_in_cluster(
            self._nodes, job, options, lambda node: self.run_on(node, job, options)
        )

    def run_on(self, node: Connection, job: Job, options: Message, *, warn: bool = True) -> Result:
        graph = job.graph
        if len(graph._encoded) >= _LARGE_GRAPH_BYTES:
            ids = self._ids.setdefault(graph, {})
            if (known := ids.get(node)) is None:
                known = ids[node] = prepare(node, graph, job.control)
            try:
                request = messages.RunRequest(prepared_id=known, options=options)
                return job.run(node, request.SerializeToString(), warn=warn)
            except Error as error:
                if error.reason != "GRAPH_NOT_PREPARED":
                    raise
            ids.pop(node, None)
        return job.run(node, whole(graph, messages.RunRequest(options=options)), warn=warn)
