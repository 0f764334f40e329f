"""Runs batches as jobs, side by side on all the GPUs that are free.

Without a device from the caller, the server places the first call as it would any job. Pins only
spread work that gave no warning and needed no second GPU. If a pin leads to an error or
a warning, the rest go without.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_EXCEPTION, wait
from typing import Any, NamedTuple

from .. import _job, _planning, _watch
from .._api import messages
from .._arrays import Array
from .._control import Control, start_future
from .._devices import Device
from .._errors import CancelledError, DeadlineExceededError, Error
from .._graph import Graph
from .._prepared import PreparedGraph
from .._progress import Listener, Progress
from .._results import Result
from .._runner import Runner

# With a second batch on its way, a device does not idle while the first returns.
_BATCHES_IN_FLIGHT = 2
_HEAVY_CPU_SECONDS = 1.0


class Batch(NamedTuple):
    graph: Graph
    inputs: Mapping[str, Array]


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
        self._used_a_gpu = False
        self._cpu_seconds = 0.0
        self.warnings: dict[str, None] = {}

    def trial(self, batch: Batch) -> list[Array]:
        """Runs a batch that is no part of the result, and so no part of the progress."""
        return self._call(batch, None, self.control)

    def run(self, count: int, batch_at: Callable[[int], Batch]) -> list[list[Array]]:
        """Gives the outputs of each of `count` batches."""
        results: dict[int, list[Array]] = {}
        pins = self._pins() if count > 1 else [None]

        def work(numbers: Iterable[int], pin: str | None, control: Control) -> None:
            for number in itertools.takewhile(lambda number: number < count, numbers):
                outputs = self._call(batch_at(number), pin, control)
                with self._lock:
                    results[number] = outputs
                    if self._listener is not None:
                        text = f"{len(results)} of {count} batches"
                        self._listener(Progress("running", text, len(results) / count))

        if count == 1 or (len(pins) > 1 and self._suits_a_gpu is None):
            work([0], None, self.control)
        lanes = dict(zip(range(len(results), count), pins * _BATCHES_IN_FLIGHT, strict=False))
        # Each lane has a batch of its own to start with. Then the faster ones take more.
        later = itertools.count(len(results) + len(lanes))

        def start(first: int, pin: str | None) -> Any:
            own = self.control.branch(cancellable=True)
            return start_future(lambda: work(itertools.chain([first], later), pin, own), own)

        futures = [start(first, pin) for first, pin in lanes.items()]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            for future in futures:
                future.cancel()
        return [results[number] for number in range(count)]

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
            if self._cpu_seconds >= _HEAVY_CPU_SECONDS:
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
        job = _job.Job(self._runner, graph, read, control, progress=False, borrow=True)
        result = step._run(job, warn=False)
        with self._lock:
            self._used_a_gpu |= _gpus_of(result) > 0
            self._cpu_seconds += result.run_seconds
        return result


def _gpus_of(result: Result) -> int:
    return sum(bool(it.nodes) and "GPU" in it.device for it in result.devices)
