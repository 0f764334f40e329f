"""Runs batches as jobs, side by side on all the GPUs that are free."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_EXCEPTION, wait
from typing import Any, NamedTuple

from .. import _job, _watch
from .._arrays import Array
from .._control import Control, start_future
from .._devices import Device
from .._graph import Graph
from .._prepared import PreparedGraph
from .._progress import Listener, Progress
from .._runner import Runner

# With a second batch on its way, a device does not idle while the first returns.
_BATCHES_IN_FLIGHT = 2


class Batch(NamedTuple):
    graph: Graph
    inputs: Mapping[str, Array]


class _Place(NamedTuple):
    device: str | Device | None
    soft: bool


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
        self._control = control
        self._listener = listener
        self._asked = _Place(device, soft_placement)
        gpus = _watch.list_devices(runner.nodes, "GPU", control) if device is None else ()
        # These pins are soft, so that a GPU which is leased meanwhile holds nothing up.
        free = [_Place(gpu.name, True) for gpu in gpus if gpu.state in ("idle", "busy")]
        self._places = free if len(free) > 1 else [self._asked]
        self._steps: dict[tuple[Graph, int], PreparedGraph] = {}
        self._lock = threading.Lock()
        self.warnings: dict[str, None] = {}

    def trial(self, batch: Batch) -> list[Array]:
        """Runs a batch that is no part of the result, and so no part of the progress."""
        return self._call(batch, self._places[0], self._control)

    def run(self, count: int, batch_at: Callable[[int], Batch]) -> list[list[Array]]:
        """Gives the outputs of each of `count` batches."""
        results: dict[int, list[Array]] = {}
        places = self._places if count > 1 else [self._asked]
        lanes = (places * _BATCHES_IN_FLIGHT)[:count]
        # Each lane has a batch of its own to start with. Then the faster ones take more.
        later = itertools.count(len(lanes))

        def work(numbers: Iterable[int], place: _Place, control: Control) -> None:
            for number in itertools.takewhile(lambda number: number < count, numbers):
                outputs = self._call(batch_at(number), place, control)
                with self._lock:
                    results[number] = outputs
                    if self._listener is not None:
                        text = f"{len(results)} of {count} batches"
                        self._listener(Progress("running", text, len(results) / count))

        def start(first: int, place: _Place) -> Any:
            own = Control(self._control.check(), cancellable=True)
            return start_future(lambda: work(itertools.chain([first], later), place, own), own)

        futures = [start(first, place) for first, place in enumerate(lanes)]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            for future in futures:
                future.cancel()
        return [results[number] for number in range(count)]

    def _call(self, batch: Batch, place: _Place, control: Control) -> list[Array]:
        graph, key = batch.graph, (batch.graph, id(place))
        with self._lock:
            if key not in self._steps:
                options = _job.job_options(place.device, soft_placement=place.soft)
                self._steps[key] = PreparedGraph(self._runner, graph, options, control)
        read = {name: array for name, array in batch.inputs.items() if name in graph._input_dtypes}
        job = _job.Job(self._runner, graph, read, control, progress=False, borrow=True)
        result = self._steps[key]._run(job, warn=False)
        with self._lock:
            self.warnings.update(dict.fromkeys(result.warnings))
        return list(result.values())
