"""One job: how its tensors travel, and which call carries it (docs/api.md).

A tiny job passes through here in a few microseconds, because its request is joined from cached
pieces: encodings that follow one another merge into one message.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar

import grpc
import numpy as np

from . import _api, _arrays, _errors, _iteration, _result_memory
from ._api import Message, messages
from ._arrays import Array, Value
from ._connection import Connection
from ._control import Control
from ._devices import Device, hint_text
from ._errors import Error, InvalidArgumentError, invalid_request
from ._graph import Graph
from ._model_calls import Uploader
from ._nodes import Nodes
from ._progress import Listener, close_bar, listener_for, moved
from ._records import set_duration
from ._residents import Keep, ResidentTensor
from ._results import Result, TensorType
from ._segments import PIECE_BYTES, Segments, Upload
from ._session import Session
from ._stream import Stream

T = TypeVar("T")

Inputs: TypeAlias = Mapping[str, Value | ResidentTensor]
PlanInputs: TypeAlias = Mapping[str, Value | ResidentTensor | TensorType]
Keeps: TypeAlias = str | Keep | Iterable[str | Keep]
Precision: TypeAlias = Literal["strict", "fast"]


class JobSettings(TypedDict, total=False):
    keep: Keeps
    progress: bool | Listener | None
    repeat: int | None
    carry: Mapping[str, str] | None
    until: str | None
    priority: int
    detail: bool
    trace: bool


class CallOptions(JobSettings, total=False):
    timeout: float | None


class RunOptions(CallOptions, total=False):
    device: str | Device | None
    soft_placement: bool
    precision: Precision
    unfused: bool


_SHARED_FROM_BYTES = 256 << 10
_MOST_INLINE_BYTES = 1 << 20
_COPY_STEP_BYTES = 64 << 20
# memcpy bypasses the caches, and is half again as fast, only for blocks larger than they are.
_UNWATCHED_COPY_STEP_BYTES = 512 << 20
# How often a job is sent again whose inputs were lost with a worker.
_MOST_RESENDS = 2

_INPUTS = _api.tag("RunRequest", "inputs")
_ACCEPT_SHARED_MEMORY = messages.RunRequest(
    accept_shared_memory=True, accept_partial_outputs=True
).SerializeToString()
_QUICK_ONLY = messages.RunRequest(quick_only=True).SerializeToString()


def job_options(
    device: str | Device | None,
    soft_placement: bool,
    precision: Precision = "strict",
    unfused: bool = False,
) -> Message:
    if precision not in ("strict", "fast"):
        raise invalid_request(f'precision must be "strict" or "fast", not {precision!r}')
    return messages.JobOptions(
        default_device=hint_text(device),
        soft_placement=bool(soft_placement),
        precision=None if precision == "strict" else precision,
        unfused=bool(unfused),
    )


def _call_settings(priority: int, detail: bool, trace: bool) -> bytes:
    """The options that may differ between the calls of a prepared graph."""
    if not (isinstance(priority, numbers.Integral) and -10 <= priority <= 10):
        raise invalid_request(f"priority must be a whole number from -10 to 10, not {priority!r}")
    options = messages.JobOptions(priority=int(priority), detail=bool(detail))
    return bytes(messages.RunRequest(options=options, trace=bool(trace)).SerializeToString())


def input_array(graph: Graph, name: str, value: Any) -> Array:
    if not isinstance(name, str):
        raise invalid_request(f"inputs are given by name, not by {name!r}")
    try:
        return _arrays.to_array(value, graph._input_dtypes.get(name))
    except InvalidArgumentError as error:
        error.message = f"input {name!r}: {error.message}"
        error.fields["node"] = name
        graph._locate(error)
        raise


def checked_inputs(inputs: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if inputs is None:
        return {}
    if type(inputs) is not dict and not isinstance(inputs, Mapping):
        raise invalid_request(
            f'inputs go by name, as in {{"x": x}}, not in a {type(inputs).__name__}'
        )
    return inputs


def resident_input(name: str, tensor: ResidentTensor) -> bytes:
    return _encode_input(messages.Tensor(name=name, resident_id=tensor.id))


def _encode_input(tensor: Message) -> bytes:
    return _api.field(_INPUTS, tensor.SerializeToString())


def _described(name: str, array: Array, **content: object) -> bytes:
    dtype = _arrays.dtype_of(array)
    return _encode_input(messages.Tensor(name=name, dtype=dtype, shape=array.shape, **content))


def _copied(array: Array) -> Array:
    copy = _result_memory.empty(array.shape, _arrays.wire_dtype(_arrays.dtype_of(array)))
    copy[...] = array
    return copy


class Host(Protocol):
    """What a job needs of its Runner."""

    nodes: Nodes
    first: Connection
    on_terminal: bool
    uploaders: dict[Connection, Uploader]

    def resident(self, node: Connection, message: Message, *, owning: bool) -> ResidentTensor: ...


class Job:
    """Making one checks the inputs and copies the small ones. `run` may be repeated.

    A job in the background copies the large ones too, since its caller goes on and may change
    them. With `borrow`, the caller promises not to.
    """

    __slots__ = (
        "_bulk",
        "_caller",
        "_connection",
        "_host",
        "_inline_bytes",
        "_kept",
        "_listener",
        "_parts",
        "_program",
        "_progress",
        "_repeats",
        "_residents",
        "control",
        "graph",
        "names",
    )

    def __init__(
        self,
        host: Host,
        graph: Graph,
        inputs: Inputs | None,
        control: Control,
        *,
        keep: Keeps = (),
        progress: bool | Listener | None = None,
        repeat: int | None = None,
        carry: Mapping[str, str] | None = None,
        until: str | None = None,
        priority: int = 0,
        detail: bool = False,
        trace: bool = False,
        borrow: bool = False,
    ) -> None:
        self._host = host
        self.graph = graph
        self.control = control
        self._caller = _errors.user_location() if control.cancellable else None
        # Many futures at once would bury the terminal in bars.
        automatic = host.on_terminal and not control.cancellable
        self._progress = automatic if progress is None else progress
        self._parts = [host.first.new_request_id()]
        self._inline_bytes = 0
        self._bulk: list[tuple[str, Array]] = []
        # Held so that none is freed before the server has seen the job.
        self._residents: list[ResidentTensor] = []
        self._kept: list[str] = []
        # The name of each output that is kept under one.
        self.names: dict[str, str] = {}
        for name, value in checked_inputs(inputs).items():
            if graph._constants:
                graph._check_not_constant(name)
            self.feed(name, value)
        if self._bulk and control.cancellable and not borrow:
            self._bulk = [(name, _copied(array)) for name, array in self._bulk]
        if keep:
            self._keep([keep] if isinstance(keep, str | Keep) else keep)
        self._repeats = repeat is not None or bool(carry) or until is not None
        if self._repeats:
            self._parts.append(_iteration.encode(graph, repeat, carry or {}, until))
        if priority or detail or trace:
            self._parts.append(_call_settings(priority, detail, trace))

    def feed(self, name: str, value: Any) -> None:
        if (
            type(value) is not np.ndarray
            or not _arrays.has_numpy_dtype(value)
            or type(name) is not str
        ):
            if isinstance(value, ResidentTensor) and isinstance(name, str):
                self._residents.append(value)
                self._parts.append(resident_input(name, value))
                return
            value = input_array(self.graph, name, value)
        size = value.nbytes
        fits = size < _SHARED_FROM_BYTES and self._inline_bytes + size <= _MOST_INLINE_BYTES
        if fits or _arrays.is_small(value):
            self._inline_bytes += size
            self._parts.append(_arrays.inline_tensor(_INPUTS, name, value))
        else:
            self._bulk.append((name, value))

    def _keep(self, entries: Iterable[str | Keep]) -> None:
        request = messages.RunRequest()
        for entry in entries:
            keep = entry if isinstance(entry, Keep) else Keep(entry)
            output = self.graph._reference(keep.output, "keep")
            if bool(keep.name) != (keep.lifetime is not None):
                raise invalid_request(
                    "give a resident tensor both a name and a lifetime, or neither"
                )
            message = request.keep.add(output=output, name=keep.name)
            if keep.lifetime is not None:
                set_duration(message.lifetime, keep.lifetime, "lifetime")
            if keep.name:
                self.names[keep.output] = keep.name
            self._kept.append(message.output)
        self._parts.append(request.SerializeToString())

    def task(self, options: Message) -> int | None:
        """The node of a cluster that its hints or its resident inputs name."""
        hints = (options.default_device, *self.graph._task_hints)
        return self._host.nodes.task_of(
            self.control, hints, (tensor.id for tensor in self._residents)
        )

    def run(self, connection: Connection, program: bytes, *, warn: bool = True) -> Result:
        """`program` is the rest of the request: the graph or its id, and the options."""
        response, values = self._perform(connection, program, self._attempt)
        if self._kept:
            for name, kept in zip(self._kept, response.kept, strict=True):
                values[name] = self._host.resident(connection, kept, owning=True)
        if warn and response.report.warnings:
            for text in response.report.warnings:
                _errors.warn_user(text, self._caller)
        outputs = {label: values[name] for label, name in self.graph._outputs.items()}
        return Result(self.graph._locations, response, outputs)

    def submit(self, connection: Connection, program: bytes) -> Message:
        """Stores it as a detached job, and gives the server's description."""
        return self._perform(connection, program, self._attempt_submission)

    def _perform(
        self, connection: Connection, program: bytes, attempt: Callable[[Session], T]
    ) -> T:
        self._connection, self._program = connection, program
        listener = self._listener = (
            None if self._progress is False else listener_for(self._progress, bar_by_default=False)
        )
        try:
            if not self.graph._models:
                return self._retry(attempt)
            return self._host.uploaders[connection].providing(
                self.graph._models, lambda: self._retry(attempt), self.control, listener
            )
        except Error as error:
            self.graph._locate(error)
            raise
        finally:
            if listener is not None:
                close_bar(listener)

    def _retry(self, attempt: Callable[[Session], T]) -> T:
        for _ in range(_MOST_RESENDS):
            try:
                return self._connection.retry(attempt, self.control)
            except _errors.AbortedError as error:
                if error.reason != "INPUTS_LOST":
                    raise
        return self._connection.retry(attempt, self.control)

    def _attempt_submission(self, session: Session) -> Message:
        parts = [*self._parts, self._program]  # So that a request id in the program wins.
        uploads = self._route_bulk(parts, segments=None)
        request = b"".join(parts)
        stream = Stream(self._connection, self.control, request, uploads, self._listener, {})
        return stream.submit(session)

    def _attempt(self, session: Session) -> tuple[Message, dict[str, Any]]:
        parts = [self._program, *self._parts]
        sharing = session.is_local and self._connection.shared_memory
        if sharing:
            parts.append(_ACCEPT_SHARED_MEMORY)
        segments = Segments(session, self.control)
        try:
            uploads = self._route_bulk(parts, segments if sharing else None) if self._bulk else []
            response, values = self._send(parts, uploads, session, segments)
            self._receive(response, values, segments)
            return response, values
        finally:
            segments.release()

    def _route_bulk(self, parts: list[bytes], segments: Segments | None) -> list[Upload]:
        """Puts what it can in shared memory or in the request. Gives what must follow that."""
        rest, filling = [], []
        done, total = 0, sum(array.nbytes for _, array in self._bulk)
        for name, array in self._bulk:
            self.control.waiting_for = f"shared memory from {self._connection.title}"
            large = array.nbytes >= _SHARED_FROM_BYTES
            segment = segments.allocate(array.nbytes) if segments and large else None
            if segment is None:
                rest.append((name, array))
                continue
            if array.nbytes >= 2 * PIECE_BYTES and self._connection.server.overlaps_copies:
                parts.append(_described(name, array, filling_segment_id=segment[0]))
                filling.append(Upload(array, segment[1]))
                continue
            parts.append(_described(name, array, segment_id=segment[0]))
            self.control.waiting_for = "the inputs to be copied"
            unfilled = np.frombuffer(segment[1], np.uint8)
            # Any other layout is converted, which takes a step's worth of memory.
            at_once = self._listener is None and array.flags.c_contiguous and array.dtype.isnative
            step = _UNWATCHED_COPY_STEP_BYTES if at_once else _COPY_STEP_BYTES
            for piece in _arrays.pieces(array, step):
                self.control.check()
                unfilled[: len(piece)] = np.frombuffer(piece, np.uint8)
                unfilled = unfilled[len(piece) :]
                done += len(piece)
                if self._listener is not None and total > _COPY_STEP_BYTES:
                    self._listener(moved("uploading", done, total))
        self.control.waiting_for = self._connection.its_answer
        if self._inline_bytes + sum(array.nbytes for _, array in rest) <= _MOST_INLINE_BYTES:
            parts += [_arrays.inline_tensor(_INPUTS, name, array) for name, array in rest]
            return filling
        parts += [_described(name, array, streamed=True) for name, array in rest]
        return [*filling, *(Upload(array) for _, array in rest)]

    def _send(
        self, parts: list[bytes], uploads: list[Upload], session: Session, segments: Segments
    ) -> tuple[Message, dict[str, Any]]:
        connection, request = self._connection, b"".join(parts)
        # A loop's length is too uncertain for the server to tell whether it will be quick.
        if not uploads and not (self._repeats and self._listener is not None):
            # Only a stream reports progress, and only a job that is not quick needs any.
            unary = request if self._listener is None else request + _QUICK_ONLY
            try:
                answer = connection.unary("Run", unary, session, self.control)
                return messages.RunResponse.FromString(answer), {}
            except grpc.RpcError as failure:
                if _errors.from_rpc(failure).reason != "USE_STREAM":
                    raise
        stream = Stream(
            connection, self.control, request, uploads, self._listener, self.graph._outputs
        )
        return stream.run(session, segments)

    def _receive(self, response: Message, values: dict[str, Any], segments: Segments) -> None:
        shared = []
        for tensor in response.outputs:
            if tensor.HasField("data"):
                values[tensor.name] = _arrays.from_inline(tensor)
            elif not tensor.streamed:
                segments.hold(tensor)
                shared.append(tensor)
        for tensor in shared:
            self.control.waiting_for = f"the outputs from {self._connection.title}"
            values[tensor.name] = _arrays.decoded(segments.read(tensor))
