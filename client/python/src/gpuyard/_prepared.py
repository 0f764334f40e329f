"""PreparedGraph: a graph that the server already has."""

from __future__ import annotations

import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _job, _sending
from ._api import Message, messages
from ._connection import Connection
from ._control import Control, as_coroutine, start_future
from ._errors import Error
from ._graph import Graph
from ._job import CallOptions, Inputs, Job, JobSettings, Keeps
from ._progress import Listener
from ._residents import Keep, ResidentTensor
from ._results import Result
from ._runner import Runner

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A restart loses the graph and then, as the next try shows, its constants.
_MOST_RECOVERIES = 4


class _Installed(NamedTuple):
    """What the server was last known to hold, and the part of a request that refers to it."""

    prepared_id: str
    constants: dict[str, ResidentTensor]
    program: bytes


class PreparedGraph:
    """A graph that is sent once and called many times. `Pool.prepare` makes one.

    Its large constants are resident for as long as it lives. If the server restarts or forgets it,
    the next call sends it again. Each node of a cluster gets it with its first call there.
    """

    def __init__(self, runner: Runner, graph: Graph, options: Message, control: Control) -> None:
        self._runner = runner
        self._graph = graph
        self._options = options
        self._on = {
            node: _Preparation(runner, node, graph, options) for node in runner.nodes.connections
        }
        task = runner.nodes.task_of(control, (options.default_device, *graph._task_hints))
        runner.nodes.on_one(task, control, lambda node: self._on[node].install(control))

    def __call__(
        self,
        inputs: Inputs | None = None,
        *,
        repeat: int | None = None,
        carry: Mapping[str, str] | None = None,
        until: str | None = None,
        keep: Keeps = (),
        priority: int = 0,
        detail: bool = False,
        trace: bool = False,
        timeout: float | None = None,
        progress: bool | Listener | None = None,
    ) -> Result:
        """Runs it and waits. The arguments are those of `Pool.run`."""
        job = Job(
            self._runner,
            self._graph,
            inputs,
            Control(timeout),
            keep=keep,
            progress=progress,
            repeat=repeat,
            carry=carry,
            until=until,
            priority=priority,
            detail=detail,
            trace=trace,
        )
        return self._run(job)

    def run_future(
        self, inputs: Inputs | None = None, **options: Unpack[CallOptions]
    ) -> Future[Result]:
        """Starts a call. See `Pool.run_future`."""
        return start_future(*self._background_work(inputs, **options))

    def run_async(
        self, inputs: Inputs | None = None, **options: Unpack[CallOptions]
    ) -> Coroutine[Any, Any, Result]:
        """A call for asyncio. See `Pool.run_async`."""
        return as_coroutine(lambda: self._background_work(inputs, **options))

    def __repr__(self) -> str:
        return f"<PreparedGraph with outputs {', '.join(self._graph.outputs)}>"

    def _background_work(
        self,
        inputs: Inputs | None,
        *,
        timeout: float | None = None,
        **settings: Unpack[JobSettings],
    ) -> tuple[Callable[[], Result], Control]:
        control = Control(timeout, cancellable=True)
        job = Job(self._runner, self._graph, inputs, control, **settings)
        return lambda: self._run(job), control

    def _run(self, job: Job, *, warn: bool = True) -> Result:
        nodes = self._runner.nodes
        if not nodes.is_cluster:
            return self._on[nodes.connections[0]].run(job, warn=warn)
        return _sending.run_in_cluster(
            nodes, job, self._options, lambda node: self._on[node].run(job, warn=warn)
        )


class _Preparation:
    """A prepared graph on one server."""

    def __init__(self, runner: Runner, node: Connection, graph: Graph, options: Message) -> None:
        self._runner = runner
        self._node = node
        self._graph = graph
        self._options = options
        self._lock = threading.Lock()
        self._installed: _Installed | None = None

    def run(self, job: Job, *, warn: bool) -> Result:
        installed = self._installed or self.install(job.control)
        for _ in range(_MOST_RECOVERIES):
            try:
                return job.run(self._node, installed.program, warn=warn)
            except Error as error:
                lost_graph = error.reason == "GRAPH_NOT_PREPARED"
                ours = {tensor.id for tensor in installed.constants.values()}
                if not lost_graph and error.fields.get("tensor") not in ours:
                    raise
            installed = self.install(job.control, stale=installed, lost_graph=lost_graph)
        return job.run(self._node, installed.program, warn=warn)

    def install(
        self, control: Control, *, stale: _Installed | None = None, lost_graph: bool = False
    ) -> _Installed:
        with control.holding(self._lock, "another thread to prepare the graph"):
            if self._installed is not None and self._installed is not stale:
                return self._installed  # Another thread was first.
            if stale is None or lost_graph:
                prepared_id = _sending.prepare(self._node, self._graph, control)
                return self._record(
                    prepared_id, stale.constants if stale else self._put_constants(control)
                )
            # Those that survived go first, or there might be no room for their replacements.
            for tensor in stale.constants.values():
                tensor._free(control)
            return self._record(stale.prepared_id, self._put_constants(control))

    def _put_constants(self, control: Control) -> dict[str, ResidentTensor]:
        residents = {}
        for name, constant in self._graph._constants.items():
            hint = constant.device or self._options.default_device
            options = _job.job_options(hint, self._options.soft_placement)
            try:
                job = self._runner.upload_job(Keep(name), constant.value, control, progress=None)
                # A pin that had to move is reported by the jobs themselves.
                result = self._runner.sender.run_on(self._node, job, options, warn=False)
                residents[name] = result[name]
            except Error as error:
                self._graph._locate(error)
                raise
        return residents

    def _record(self, prepared_id: str, constants: dict[str, ResidentTensor]) -> _Installed:
        request = messages.RunRequest(prepared_id=prepared_id, options=self._options)
        inputs = [_job.resident_input(name, tensor) for name, tensor in constants.items()]
        program = b"".join([request.SerializeToString(), *inputs])
        self._installed = _Installed(prepared_id, constants, program)
        return self._installed
