"""Runner: what a pool, its prepared graphs and its resident tensors need to run jobs."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from . import _arrays, _job
from ._api import Message, messages
from ._arrays import Array
from ._connection import Connection
from ._control import Control
from ._devices import Device
from ._graph import Graph, Outputs, as_graph, load_graph
from ._job import Inputs, Job, JobSettings, Precision
from ._lifetime import Lifetime
from ._model_calls import Uploader
from ._nodes import Nodes
from ._progress import Listener
from ._residents import Keep, Keeper, ResidentTensor
from ._sending import GraphSender

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Runner:
    """Whatever holds one keeps its pool open."""

    def __init__(self, nodes: Nodes, lifetime: Lifetime, *, on_terminal: bool) -> None:
        self.nodes = nodes
        self.first = nodes.connections[0]
        self.on_terminal = on_terminal
        self.uploaders = {node: Uploader(node) for node in nodes.connections}
        self.sender = GraphSender(nodes)
        self._keepers = {node: Keeper(node) for node in nodes.connections}
        self._lifetime = lifetime
        for keeper in self._keepers.values():
            lifetime.before_closing(keeper.close)

    def new_job(
        self,
        graph: Graph,
        inputs: Inputs | None,
        control: Control,
        **settings: Unpack[JobSettings],
    ) -> Job:
        job = Job(self, graph, inputs, control, **settings)
        for name, constant in graph._constants.items():
            job.feed(name, constant.value)
        return job

    def job_of(
        self,
        outputs: Outputs,
        inputs: Inputs | None,
        *,
        in_background: bool,
        device: str | Device | None = None,
        soft_placement: bool = False,
        precision: Precision = "strict",
        unfused: bool = False,
        timeout: float | None = None,
        **settings: Unpack[JobSettings],
    ) -> tuple[Job, Message]:
        options = _job.job_options(device, soft_placement, precision, unfused)
        control = Control(timeout, cancellable=in_background)
        return self.new_job(as_graph(outputs, inputs), inputs, control, **settings), options

    def upload_job(
        self, keep: Keep, array: Array, control: Control, progress: bool | Listener | None
    ) -> Job:
        graph = _lone_input(keep.output, _arrays.dtype_of(array))
        return self.new_job(graph, {keep.output: array}, control, keep=keep, progress=progress)

    def resident(self, node: Connection, message: Message, *, owning: bool) -> ResidentTensor:
        """An unnamed tensor lasts as long as the handle that owns it."""
        tensor = ResidentTensor(node, message, self._download)
        if owning and not message.name:
            self._keepers[node].adopt(tensor)
        return tensor

    def _download(
        self, tensor: ResidentTensor, control: Control, progress: bool | Listener | None
    ) -> Array:
        graph = _lone_input("tensor", tensor._message.dtype)
        job = self.new_job(graph, {"tensor": tensor}, control, progress=progress)
        array: Array = self.sender.run(job, messages.JobOptions())["tensor"]
        return array


@functools.lru_cache(maxsize=64)
def _lone_input(name: str, dtype: str) -> Graph:
    """Uploads and downloads are both jobs of this graph."""
    node = {"name": name, "op": "Input", "attributes": {"dtype": dtype}}
    return load_graph({"nodes": [node], "outputs": [name]})
