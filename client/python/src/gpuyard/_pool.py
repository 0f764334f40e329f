"""Pool: the devices of a server, or of a cluster."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, overload

from . import _arrays, _job, _planning, _predict, _sending, _tensor_names, torch
from ._api import Message, messages
from ._arrays import Value
from ._connection import Connection
from ._control import Control, as_coroutine, start_future
from ._detached import DetachedJob
from ._devices import Device
from ._errors import invalid_request
from ._graph import ONLY_OUTPUT, NamedOutputs, Outputs, as_graph
from ._job import Inputs, Keeps, PlanInputs, Precision, RunOptions
from ._lease import close_leases
from ._lifetime import Lifetime
from ._machine import MachineCalls
from ._model import Model
from ._model_calls import ModelInfo, model_info
from ._named_model import NamedModel
from ._named_model_calls import NamedModelCalls
from ._node import Node
from ._nodes import Nodes
from ._predicting.batches import Choice
from ._prepared import PreparedGraph
from ._private_server import PrivateServer
from ._progress import Listener
from ._records import TimeSpan
from ._residents import Keep, ResidentTensor
from ._results import Plan, Result
from ._runner import Runner
from ._tables import Table

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Pool(NamedModelCalls, MachineCalls):
    """A server's devices, from `connect` or `local`. Any number of threads may share one.

    Every `timeout` is in seconds and covers retries. When it passes, the work stops, but a
    detached job that the server has stored goes on.
    """

    def __init__(self, nodes: Nodes, server: PrivateServer | None = None) -> None:
        super().__init__(nodes)
        self._first = nodes.connections[0]
        self._lifetime = Lifetime(nodes, server)
        self._lifetime.before_closing(functools.partial(close_leases, self._leases))
        self._runner = Runner(nodes, self._lifetime, on_terminal=self._on_terminal)

    @property
    def address(self) -> str:
        return self._nodes.address

    @property
    def user(self) -> str:
        """Who the server takes this client for: a local user, a token's, or "guest:" and an id."""
        return str(self._nodes.identity().user)

    @property
    def role(self) -> str:
        """What it may do: "none", "viewer", "user" or "admin"."""
        return str(self._nodes.identity().role)

    @property
    def server_version(self) -> str:
        return str(self._nodes.identity().version)

    @overload
    def run(
        self,
        outputs: NamedOutputs | torch.Model,
        inputs: Inputs | None = None,
        **options: Unpack[RunOptions],
    ) -> Result: ...

    @overload
    def run(
        self, outputs: Node, inputs: Inputs | None = None, **options: Unpack[RunOptions]
    ) -> Any: ...

    def run(
        self,
        outputs: Outputs | torch.Model,
        inputs: Inputs | None = None,
        *,
        device: str | Device | None = None,
        soft_placement: bool = False,
        precision: Precision = "strict",
        unfused: bool = False,
        repeat: int | None = None,
        carry: Mapping[str, str] | None = None,
        until: str | None = None,
        keep: Keeps = (),
        priority: int = 0,
        detail: bool = False,
        trace: bool = False,
        timeout: float | None = None,
        progress: bool | Listener | None = None,
    ) -> Any:
        """Runs a job and waits for it. Ctrl-C cancels it.

        Args:
            outputs: The nodes to compute, by name; a graph from `load_graph`; or a model.
                For one node by itself, which is named "out", the result is just its array.
            inputs: An array or a resident tensor for each input that they need, by name.
            device: The hint for nodes that have none.
            soft_placement: Move a node whose pin cannot be met, with a warning, instead of failing.
            precision: "fast" allows TF32 and reordered products. See the result's `shortcuts`.
            unfused: Run each node by itself, which is slower and helps to find a fault.
            repeat: Run the graph this many times on the server, and give the last outputs.
            carry: For each output named here, the input that it becomes in the next iteration.
            until: An output of one element. The iteration that makes it true is the last.
            keep: Outputs to leave on the server, as resident tensors.
            priority: From -10 to 10. Higher goes first, but a job that is kept waiting rises.
            detail: Report each node and copy, even of a graph with over 20,000 nodes.
            trace: Give the result a `trace`, which is a timeline that Perfetto opens.
            progress: A function to call with each Progress, or whether to draw a bar. By default
                there is a bar if stderr is a terminal.
        """
        if isinstance(outputs, torch.Model):
            asked = {"device": device, "soft_placement": soft_placement, "timeout": timeout}
            outputs, inputs = _predict.as_job(self._runner, outputs, inputs, asked)
        options = _job.job_options(device, soft_placement, precision, unfused)
        job = self._runner.new_job(
            as_graph(outputs, inputs),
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
        return _as_asked(outputs, self._runner.sender.run(job, options))

    @overload
    def run_future(
        self,
        outputs: NamedOutputs | torch.Model,
        inputs: Inputs | None = None,
        **options: Unpack[RunOptions],
    ) -> Future[Result]: ...

    @overload
    def run_future(
        self, outputs: Node, inputs: Inputs | None = None, **options: Unpack[RunOptions]
    ) -> Future[Any]: ...

    def run_future(
        self,
        outputs: Outputs | torch.Model,
        inputs: Inputs | None = None,
        **options: Unpack[RunOptions],
    ) -> Future[Any]:
        """Starts `run`, on the values that the inputs have now. `cancel()` stops the job."""
        return start_future(*self._background_work(outputs, inputs, options))

    @overload
    def run_async(
        self,
        outputs: NamedOutputs | torch.Model,
        inputs: Inputs | None = None,
        **options: Unpack[RunOptions],
    ) -> Coroutine[Any, Any, Result]: ...

    @overload
    def run_async(
        self, outputs: Node, inputs: Inputs | None = None, **options: Unpack[RunOptions]
    ) -> Coroutine[Any, Any, Any]: ...

    def run_async(
        self,
        outputs: Outputs | torch.Model,
        inputs: Inputs | None = None,
        **options: Unpack[RunOptions],
    ) -> Coroutine[Any, Any, Any]:
        """`run`, for asyncio, on the inputs' values now. Cancelling the task cancels the job."""
        return as_coroutine(lambda: self._background_work(outputs, inputs, options))

    def _background_work(
        self, outputs: Outputs | torch.Model, inputs: Inputs | None, options: RunOptions
    ) -> tuple[Callable[[], Any], Control]:
        if isinstance(outputs, torch.Model):
            outputs, inputs = _predict.as_job(self._runner, outputs, inputs, options)
        job, placing = self._runner.job_of(outputs, inputs, in_background=True, **options)
        return lambda: _as_asked(outputs, self._runner.sender.run(job, placing)), job.control

    def submit(
        self,
        outputs: Outputs | torch.Model,
        inputs: Inputs | None = None,
        *,
        request_id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> DetachedJob:
        """Returns once the job is on the server's disk. It takes what `run` does, except `keep`.

        While the server remembers a job with this `request_id`, a repeat of the request gives that
        job, and any other request is an error.
        """
        if options.get("keep"):
            raise invalid_request("a detached job keeps no resident tensor")
        if isinstance(outputs, torch.Model):
            outputs, inputs = _predict.as_job(self._runner, outputs, inputs, options)
        job, placing = self._runner.job_of(outputs, inputs, in_background=False, **options)
        task = job.task(placing)
        if request_id and self._nodes.is_cluster:
            task = self._nodes.task_of_request(request_id, task, job.control)
        # It never moves to another node, since the first may have stored it.
        node = self._nodes.choose(task, job.control)
        names = list(job.graph._outputs)
        settings = messages.RunRequest(request_id=request_id, options=placing, output_names=names)
        stored = job.submit(node, _sending.whole(job.graph, settings))
        return DetachedJob(node, stored.id, job.graph)

    def job(self, id: str) -> DetachedJob:
        """The job of that id, from any client of this user. The server is not asked yet."""
        return DetachedJob(self._nodes.owner_of(id, Control(None)), id)

    def plan(
        self,
        outputs: Outputs,
        inputs: PlanInputs | None = None,
        *,
        device: str | Device | None = None,
        soft_placement: bool = False,
        precision: Precision = "strict",
        unfused: bool = False,
        detail: bool = False,
        dot: bool = False,
        timeout: float | None = None,
    ) -> Plan:
        """Says where each node would run now, and why. An input may be just a TensorType.

        `dot` asks for a drawing, and `detail` for each node, however large the graph is.
        """
        graph = as_graph(outputs, inputs)
        constants = {name: constant.value for name, constant in graph._constants.items()}
        for name in _job.checked_inputs(inputs):
            graph._check_not_constant(name)
        tensors = {**_job.checked_inputs(inputs), **constants}
        options = _job.job_options(device, soft_placement, precision, unfused)
        options.detail = bool(detail)
        settings = messages.PlanRequest(options=options, dot=bool(dot))
        control = Control(timeout)

        def plan_on(node: Connection) -> Plan:
            send = functools.partial(_planning.plan, node, graph, tensors, settings, control)
            return self._runner.uploaders[node].providing(graph._models, send, control)

        ids = (it.id for it in tensors.values() if isinstance(it, ResidentTensor))
        task = self._nodes.task_of(control, (options.default_device, *graph._task_hints), ids)
        return self._nodes.on_one(task, control, plan_on)

    def prepare(
        self,
        outputs: Outputs,
        *,
        device: str | Device | None = None,
        soft_placement: bool = False,
        precision: Precision = "strict",
        unfused: bool = False,
        timeout: float | None = None,
    ) -> PreparedGraph:
        """Sends a graph once, so that each call of the result sends only its inputs."""
        options = _job.job_options(device, soft_placement, precision, unfused)
        return PreparedGraph(self._runner, as_graph(outputs), options, Control(timeout))

    def put(
        self,
        value: Value,
        *,
        device: str | Device | None = None,
        soft_placement: bool = False,
        name: str | None = None,
        lifetime: TimeSpan | None = None,
        timeout: float | None = None,
        progress: bool | Listener | None = None,
    ) -> ResidentTensor:
        """Uploads an array to a device. With a name and a lifetime it outlives the client."""
        array, options = _arrays.to_array(value, None), _job.job_options(device, soft_placement)
        keep = Keep("tensor", name, lifetime)
        job = self._runner.upload_job(keep, array, Control(timeout), progress)
        tensor: ResidentTensor = self._runner.sender.run(job, options)["tensor"]
        return tensor

    def tensors(self, *, timeout: float | None = None) -> list[ResidentTensor]:
        """This user's resident tensors."""
        request = messages.ListTensorsRequest()
        entries = self._nodes.entries("ListTensors", request, "tensors", Control(timeout))
        return Table(self._runner.resident(node, it, owning=False) for node, it in entries)

    def tensor(self, name: str, *, timeout: float | None = None) -> ResidentTensor:
        """This user's resident tensor of that name, or NotFoundError."""
        node, message = _tensor_names.find(self._nodes, name, Control(timeout))
        return self._runner.resident(node, message, owning=False)

    def predict(
        self,
        model: Any,
        x: Any,
        *,
        device: str | Device | None = None,
        batch_size: int = 32,
        outputs: Choice = None,
        keep: Choice = None,
        stream: bool = False,
        soft_placement: bool = False,
        timeout: float | None = None,
        progress: bool | Listener | None = None,
    ) -> Any:
        """Runs a model on the samples of `x` in batches.

        An ONNX model or a PyTorch module gives what one call on all of `x` would, and a Keras model
        what its own `predict` would. The batches of an iterable run as they are.

        Args:
            model: A PyTorch module or exported program, a Keras model, a model's file, or what
                `gy.model`, `gy.torch.model` or `gy.keras.model` gives.
            x: An array; for several inputs a tuple or a mapping of them; or an iterable of batches.
            device: Without one, the batches spread over all GPUs that are free to use.
            outputs: The name or number of the only output to give, or a list of them.
            keep: Outputs to leave on the server, as resident tensors that a later call takes.
            stream: Give an iterator of each batch's result, in order, instead of joining them.
        """
        return _predict.predict(
            self._runner,
            model,
            x,
            device=device,
            batch_size=batch_size,
            outputs=outputs,
            keep=keep,
            stream=stream,
            soft_placement=soft_placement,
            timeout=timeout,
            progress=progress,
        )

    def load(
        self, model: Model, *, keep_loaded: bool | None = None, timeout: float | None = None
    ) -> ModelInfo:
        """Uploads a model ahead of its first job.

        `keep_loaded` says whether to spare it when memory is short. None leaves that as it is.
        """
        _refuse_named(model, "load")
        if not isinstance(model, Model):
            raise invalid_request(
                f"load takes what gy.model gives, not a {type(model).__name__}; "
                "for a PyTorch module, pass gy.torch.model(module).export(x)"
            )
        control, keep = Control(timeout), None if keep_loaded is None else bool(keep_loaded)
        loaded = self._nodes.on_each(
            control,
            lambda node: self._runner.uploaders[node].load(model._source, keep, control),
        )
        return next(iter(loaded.values()))

    def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """This user's uploads. See also `named_models`."""
        request = messages.ListModelsRequest()
        models: dict[str, Message] = {}
        for node, model in self._nodes.entries("ListModels", request, "models", Control(timeout)):
            model.replicas[:] = [node.prefix + device for device in model.replicas]
            if models.setdefault(model.id, model) is not model:
                models[model.id].replicas.extend(model.replicas)
        return Table(map(model_info, models.values()))

    def unload(self, model: Model | ModelInfo | str, *, timeout: float | None = None) -> None:
        """Frees a model's memory once its jobs have ended. One that it lacks is no error."""
        _refuse_named(model, "unload")
        request = messages.UnloadModelsRequest(ids=[model if isinstance(model, str) else model.id])
        encoded, control = request.SerializeToString(), Control(timeout)
        self._nodes.on_each(control, lambda node: node.call("UnloadModels", encoded, control))

    def close(self) -> None:
        """Ends its calls, unnamed tensors and untimed leases, and stops any private server."""
        self._lifetime.close()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Pool at {self.address}{', closed' if self._first.closed else ''}>"


def _refuse_named(model: object, call: str) -> None:
    if isinstance(model, NamedModel):
        raise invalid_request(
            f"{call} is for uploads; the server loads a named model when it is called, and "
            "update_model(name, keep_loaded=...) says whether it stays"
        )


def _as_asked(outputs: object, result: Result) -> Any:
    return result[ONLY_OUTPUT] if isinstance(outputs, Node) else result
