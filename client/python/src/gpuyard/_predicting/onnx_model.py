"""Gives what one call of an ONNX model would, in batches wherever they give the same."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _arrays, _shapes
from .._arrays import Array
from .._errors import Error, InternalError, InvalidArgumentError, ResourceExhaustedError
from .._graph import as_graph
from .._model import Model
from .calls import Batch, Caller
from .cuts import Cut, possible_cuts
from .outline import outline_of
from .samples import as_array
from .trial import NotBatchableError, Trial


def predict(caller: Caller, model: Model, x: Any, batch_size: int) -> Any:
    several = isinstance(x, list | tuple) and len(model.inputs) > 1
    whole = Batch(
        as_graph(model),
        {
            port.name: _arrays.convert(as_array(value), port.dtype)
            for port, value in zip(
                model.inputs, model._in_order(tuple(x) if several else (x,)), strict=True
            )
        },
    )
    outputs = _outputs(caller, model, whole, batch_size)
    return outputs[0] if len(outputs) == 1 else outputs


def _outputs(caller: Caller, model: Model, whole: Batch, batch_size: int) -> list[Array]:
    cuts = possible_cuts(model.inputs, whole.inputs, outline_of(model._source).symbols)
    obstacles: list[Exception] = []
    for cut in cuts:
        if cut.fixed_size is None and cut.samples <= batch_size:
            break
        try:
            return _in_batches(caller, model, whole, cut, cut.fixed_size or batch_size)
        except NotBatchableError as obstacle:
            obstacles.append(obstacle)
    if cuts and cuts[0].fixed_size is not None:
        raise _refusal(model, whole, cuts[0], obstacles[0])
    try:
        return caller.run(1, lambda _: whole)[0]
    except ResourceExhaustedError as error:
        if obstacles:
            error.message += (
                f". predict sent all samples in one call, because {obstacles[0]}; "
                "if separate batches will do, pass each to pool.run"
            )
        raise


def _in_batches(caller: Caller, model: Model, whole: Batch, cut: Cut, size: int) -> list[Array]:
    # A trial can miss this, since only the samples at the ends of a range move its scale. A model
    # that takes one sample at a time has no other way to run.
    if outline_of(model._source).quantizes and cut.fixed_size != 1:
        raise NotBatchableError("it is quantized dynamically, with one scale for a whole batch")
    if cut.fixed_size == 1 and (op := outline_of(model._source).mixing_op(cut.axes)):
        raise NotBatchableError(f"its {op} works across the batch axis")
    inputs, samples = dict(whole.inputs), cut.samples
    if samples == 0:
        # A model of a fixed size needs something to run on, to show its outputs' shapes.
        for name, axis in cut.axes.items():
            inputs[name] = np.insert(inputs[name], 0, 0, axis)
        cut = cut._replace(samples=1)
    try:
        trial = Trial(cut, inputs, size, lambda some: caller.trial(Batch(whole.graph, some)))
    except (InvalidArgumentError, InternalError) as error:
        raise NotBatchableError(f"a batch fails: {error.message}") from error
    names, likely = whole.graph.outputs, outline_of(model._source).follow(cut.axes)
    layouts = [
        trial.rows_of(output, name, likely[name]) if name in likely else None
        for output, name in enumerate(names)
    ]
    starts = range(0, cut.samples, size)
    real = [min(size, samples - start) for start in starts]
    # A last sample by itself is doubled, since some models squeeze away every axis of size 1.
    sizes = [cut.fixed_size or max(count, min(size, 2)) for count in real]

    def batch_at(number: int) -> Batch:
        start, end = starts[number], starts[number] + sizes[number]
        if end <= cut.samples:
            return Batch(whole.graph, cut.take(inputs, slice(start, end)))
        padded = np.minimum(np.arange(start, end), cut.samples - 1)
        return Batch(whole.graph, cut.take(inputs, padded))

    columns = zip(*caller.run(len(starts), batch_at), strict=True)
    caller.weigh(whole)
    return [
        column[0]
        if rows is None
        else trial.join(output, names[output], rows, list(zip(column, sizes, real, strict=True)))
        for output, (rows, column) in enumerate(zip(layouts, columns, strict=True))
    ]


def _refusal(model: Model, whole: Batch, cut: Cut, obstacle: Exception) -> Error:
    if isinstance(obstacle.__cause__, Error):
        return obstacle.__cause__
    port = next(port for port in model.inputs if port.name in cut.axes)
    return InvalidArgumentError(
        f"the model's input {port.name!r} takes shape {_shapes.text(port.shape)}, not "
        f"{_shapes.text(whole.inputs[port.name].shape)}, and predict cannot work in batches of "
        f"{cut.fixed_size} because {obstacle}; pass inputs of the model's own shape, or export it "
        "with a free batch size",
        "NOT_BATCHABLE",
    )
