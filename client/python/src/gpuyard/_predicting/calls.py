"""Runs batches as jobs, side by side on all the GPUs that are free.

Without a device from the caller, the server places the first call as it would any job. Pins only
spread work that gave no warning and needed no second GPU. If a pin leads to an error or
a warning, the rest go without.
"""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

from .. import _job, _planning, _watch
from .._api import messages
from .._arrays import Array
from .._control import Control, start_future
from .._devices import Device
from .._errors import CancelledError, DeadlineExceededError, Error
from .._graph import Graph
from .._onnx_file import ModelSource
from .._prepared import PreparedGraph
from .._progress import Listener, Progress
from .._results import Result
from .._runner import Runner

# With a second batch on its way, a device does not idle while the first returns.
_BATCHES_IN_FLIGHT = 2
# How far a stream runs ahead of a slow batch, or of its reader, in batches for each lane.
_MOST_AHEAD = 4
_HEAVY_CPU_SECONDS = 1.0


class Batch(NamedTuple):
    graph: Graph
    # Arrays or resident tensors.
    inputs: dict[str, Any]
    # The outputs that stay on the server.
    keep: tuple[str, ...] = ()


class Caller:
    """Makes the calls of one prediction, and collects their warnings."""

    def __init__(
        self,
        runner: Runner,
        device: str | Device | None,
        soft_placement: bool,
        control: Control,
        listener: Listener | None,
    ) -> None:
        self._runner = runner
        self.control = control
        self._listener = listener
        self._asked = _job.job_options(device, soft_placement)
        self._may_pin = not self._asked.default_device
        # Whether the last unpinned call needed one GPU at most. None before the first.
        self._suits_a_gpu: bool | None = None
        self._steps: dict[tuple[Graph, str | None], PreparedGraph] = {}
        self._lock = threading.Lock()
        self._streaming = False
        self._has_called = False
        self._used_a_gpu = False
        self._cpu_seconds = 0.0
        self.warnings: dict[str, None] = {}

    def trial(self, batch: Batch) -> list[Array]:
        """Runs a batch that is no part of the result, and so no part of the progress."""
        return self._call(batch, None, self.control)

    def can_split(self, source: ModelSource) -> bool:
        """Whether the server could run this model op by op."""
        uploaders, control = self._runner.uploaders, self.control
        loaded = self._runner.nodes.on_one(
            None, control, lambda node: uploaders[node].load(source, None, control)
        )
        return not loaded.unsupported_ops

    def stream(
        self, batches: Iterable[Batch | list[Array]], count: int | None
    ) -> Generator[list[Array], None, None]:
        """Gives the outputs of each batch, in order. `count` is their number, if that is known.

        `batches` is read on the calling thread, as lanes come free. A list in it stands for a batch
        that has already run.
        """
        # Making one batch may take a stream of its own, which is no part of the progress.
        nested, self._streaming = self._streaming, True
        try:
            with contextlib.closing(self._in_order(batches, count)) as results:
                for done, outputs in enumerate(results, 1):
                    if self._listener is not None and not nested:
                        text = f"{done} of {count} batches" if count else f"{done} batches"
                        self._listener(Progress("running", text, done / count if count else 0.0))
                    yield outputs
        finally:
            self._streaming = nested

    def _in_order(
        self, batches: Iterable[Batch | list[Array]], count: int | None
    ) -> Generator[list[Array], None, None]:
        pins: list[str | None] = [None] if count == 1 else self._pins()
        free = collections.deque(pins * _BATCHES_IN_FLIGHT)
        most_ahead = _MOST_AHEAD * len(free)
        running: dict[Future[list[Array]], str | None] = {}
        ahead: collections.deque[Future[list[Array]]] = collections.deque()
        rest, failure, ended = iter(batches), None, False
        try:
            while ahead or not ended:
                for future in [future for future in running if future.done()]:
                    free.append(running.pop(future))
                    ended |= future.exception() is not None
                if ahead and ahead[0].done():
                    yield ahead.popleft().result()
                elif ended or not free or len(ahead) >= most_ahead:
                    wait(running, return_when=FIRST_COMPLETED)
                else:
                    try:
                        batch = next(rest)
                    except Exception as error:
                        # The batches before this one still give their results.
                        failure, ended = None if isinstance(error, StopIteration) else error, True
                        continue
                    # The first call shows how many GPUs the model needs, and places its weights.
                    if isinstance(batch, Batch) and (count == 1 or not self._has_called):
                        batch = self._call(batch, None, self.control)
                    if isinstance(batch, Batch):
                        ahead.append(self._start(batch, free[0]))
                        running[ahead[-1]] = free.popleft()
                    else:
                        ahead.append(Future())
                        ahead[-1].set_result(batch)
        finally:
            for future in running:
                future.cancel()
        if failure is not None:
            raise failure

    def _start(self, batch: Batch, pin: str | None) -> Future[list[Array]]:
        own = self.control.branch(cancellable=True)
        return start_future(lambda: self._call(batch, pin, own), own)

    def weigh(self, whole: Batch) -> None:
        """Warns as one call would of a fall to the CPU, though no batch is heavy by itself."""
        if self._asked.default_device or self._used_a_gpu or self.warnings:
            return
        graph, control = whole.graph, self.control
        inputs = {name: it for name, it in whole.inputs.items() if name in graph._input_dtypes}
        inputs |= {name: constant.value for name, constant in graph._constants.items()}
        settings = messages.PlanRequest(options=self._asked)
        try:
            plan = self._runner.nodes.on_one(
                None, control, lambda node: _planning.plan(node, graph, inputs, settings, control)
            )
            self.warnings.update(dict.fromkeys(plan.warnings))
        except Error:
            # The model takes no call of that size, so the time has to tell.
            self.weigh_by_time()

    def weigh_by_time(self) -> None:
        """Warns of a fall to the CPU, where the batches make no single call to ask about."""
        settled = self._asked.default_device or self._used_a_gpu or self.warnings
        if not settled and self._cpu_seconds >= _HEAVY_CPU_SECONDS:
            self.warnings["predict ran all its batches on the CPU; see pool.diagnose()"] = None

    def _pins(self) -> list[str | None]:
        gpus = _watch.list_devices(self._runner.nodes, "GPU", self.control) if self._may_pin else ()
        free: list[str | None] = [gpu.name for gpu in gpus if gpu.state in ("idle", "busy")]
        return free if len(free) > 1 else [None]

    def _call(self, batch: Batch, pin: str | None, control: Control) -> list[Array]:
        if pin is not None and self._may_pin and self._suits_a_gpu:
            try:
                result = self._send(batch, pin, control)
            except (CancelledError, DeadlineExceededError):
                raise
            except Error:
                self._stop_pinning()
            else:
                if result.warnings:
                    self._stop_pinning()
                return list(result.values())
        result = self._send(batch, None, control)
        with self._lock:
            self.warnings.update(dict.fromkeys(result.warnings))
        if self._may_pin:
            self._suits_a_gpu = _gpus_of(result) <= 1 and not result.warnings
        return list(result.values())

    def _stop_pinning(self) -> None:
        """The constants of the pinned graphs go too, to leave the server its room."""
        with self._lock:
            self._may_pin = False
            self._steps = {key: step for key, step in self._steps.items() if key[1] is None}

    def _send(self, batch: Batch, pin: str | None, control: Control) -> Result:
        graph = batch.graph
        with control.holding(self._lock, "the model to be prepared for another batch"):
            if (step := self._steps.get((graph, pin))) is None:
                # A pin is soft, so that a GPU which is leased meanwhile holds nothing up.
                options = self._asked if pin is None else _job.job_options(pin, soft_placement=True)
                step = PreparedGraph(self._runner, graph, options, control)
                self._steps[graph, pin] = step
        read = {name: array for name, array in batch.inputs.items() if name in graph._input_dtypes}
        job = _job.Job(
            self._runner, graph, read, control, keep=batch.keep, progress=False, borrow=True
        )
        result = step._run(job, warn=False)
        with self._lock:
            self._has_called = True
            self._used_a_gpu |= _gpus_of(result) > 0
            self._cpu_seconds += result.run_seconds
        return result


def _gpus_of(result: Result) -> int:
    return sum(bool(it.nodes) and "GPU" in it.device for it in result.devices)
