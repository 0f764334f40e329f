"""Pool.predict: a model over an array, in batches."""

from __future__ import annotations

import itertools
import numbers
import os
import threading
from concurrent.futures import FIRST_EXCEPTION, wait
from typing import Any

import numpy as np

from . import _job, _model, _watch
from ._arrays import Array
from ._batching import Batching, as_input
from ._control import Control, start_future
from ._devices import Device
from ._errors import invalid_request, user_location, warn_user
from ._graph import as_graph
from ._model import Model
from ._prepared import PreparedGraph
from ._progress import Listener, Progress, close_bar, listener_for
from ._runner import Runner

# With a second batch on its way, a device does not idle while the first returns.
_BATCHES_IN_FLIGHT = 2


def _onnx_batching(model: Model, x: Any) -> Batching:
    outputs = model._by_itself
    several = isinstance(x, list | tuple) and len(model.inputs) > 1
    values = model._in_order(tuple(x) if several else (x,))
    inputs = {p.name: as_input(v, p.dtype) for p, v in zip(model.inputs, values, strict=True)}
    shape = model.inputs[0].shape
    return Batching(
        outputs,
        inputs,
        shape[0] if shape else None,
        lambda arrays: arrays[0] if len(arrays) == 1 else arrays,
    )


def _batching(model: Any, x: Any, batch_size: int) -> Batching:
    if isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".onnx"):
        model = _model.model(model)
    if isinstance(model, Model):
        return _onnx_batching(model, x)
    from . import keras  # Few programs need it, and it brings the TensorFlow importer.

    converted = model if isinstance(model, keras.Model) else keras.model(model)
    return converted._batching(x, batch_size)


def _usable_gpus(runner: Runner, control: Control) -> list[str]:
    gpus = _watch.list_devices(runner.nodes, "GPU", control)
    return [gpu.name for gpu in gpus if gpu.state in ("idle", "busy")]


class _Prediction:
    def __init__(self, batching: Batching, batch_size: int, listener: Listener | None) -> None:
        lengths = {name: len(array) for name, array in batching.inputs.items()}
        if len(set(lengths.values())) != 1:
            raise invalid_request(f"the inputs must have one number of samples, but have {lengths}")
        self._batching = batching
        self._size = batching.fixed_size or batch_size
        self.count = max(1, -(-max(lengths.values()) // self._size))
        self._listener = listener
        self._results: dict[int, list[Array]] = {}
        self._lock = threading.Lock()
        self.warnings: dict[str, None] = {}

    def run_batches(self, step: PreparedGraph, numbers: Any, control: Control) -> None:
        for number in numbers:
            if number >= self.count:
                return
            self._run_batch(step, number, control)

    def _run_batch(self, step: PreparedGraph, number: int, control: Control) -> None:
        rows = slice(number * self._size, (number + 1) * self._size)
        inputs = {name: array[rows] for name, array in self._batching.inputs.items()}
        length = len(next(iter(inputs.values())))
        padded = self._batching.fixed_size is not None and length < self._size
        if padded:
            inputs = {name: _padded(array, self._size) for name, array in inputs.items()}
        read = {name: array for name, array in inputs.items() if name in step._graph._input_dtypes}
        job = _job.Job(step._runner, step._graph, read, control, progress=False)
        result = step._run(job, warn=False)
        with self._lock:
            self._results[number] = [a[:length] if padded else a for a in result.values()]
            self.warnings.update(dict.fromkeys(result.warnings))
            if self._listener is not None:
                done = len(self._results)
                self._listener(
                    Progress("running", f"{done} of {self.count} batches", done / self.count)
                )

    def joined(self) -> Any:
        columns = zip(*(self._results[number] for number in range(self.count)), strict=True)
        return self._batching.arrange(
            [np.concatenate([np.atleast_1d(part) for part in column]) for column in columns]
        )


def _padded(array: Array, size: int) -> Array:
    widths = [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1)
    return np.pad(array, widths, mode="edge") if len(array) else np.pad(array, widths)


def predict(
    runner: Runner,
    model: Any,
    x: Any,
    *,
    device: str | Device | None,
    batch_size: int,
    soft_placement: bool,
    timeout: float | None,
    progress: bool | Listener | None,
) -> Any:
    if not isinstance(batch_size, numbers.Integral) or batch_size < 1:
        raise invalid_request(f"batch_size must be a whole number above 0, not {batch_size!r}")
    control = Control(timeout)
    batching = _batching(model, x, batch_size)
    listener = listener_for(progress, bar_by_default=runner.on_terminal)
    prediction = _Prediction(batching, batch_size, listener)
    gpus = _usable_gpus(runner, control) if device is None else []
    spreads = len(gpus) > 1 and prediction.count > 1
    # Softly if they are our own choice, so that a GPU which is leased meanwhile holds nothing up.
    soft = soft_placement or spreads
    graph = as_graph(batching.outputs)
    steps = [
        PreparedGraph(runner, graph, _job.job_options(each, soft_placement=soft), control)
        for each in (gpus[: prediction.count] if spreads else [device])
    ]
    lanes = (steps * _BATCHES_IN_FLIGHT)[: prediction.count]
    # Each lane has a batch of its own to start with. Then the faster ones take more.
    later = itertools.count(len(lanes))

    def start(first: int, step: PreparedGraph) -> Any:
        own, numbers = Control(control.check(), cancellable=True), itertools.chain([first], later)
        return start_future(lambda: prediction.run_batches(step, numbers, own), own)

    futures = [start(first, step) for first, step in enumerate(lanes)]
    try:
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
    finally:
        for future in futures:
            future.cancel()
        close_bar(listener)
    for text in prediction.warnings:
        warn_user(text, user_location())
    return prediction.joined()
