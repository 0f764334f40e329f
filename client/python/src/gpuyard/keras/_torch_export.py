"""Exports a Keras model on PyTorch to ONNX, and refuses an export that fits only its samples."""

from __future__ import annotations

import contextlib
import io
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import torch

from .._errors import Error
from .._onnx_file import ModelSource, read_model
from ..torch._watch import DataLeavesTraceError, StateChangesError, Watch
from ._state import changes_state, torch_tensors, unsupported
from ._tracing import ExportError, Forward, Spec, export_failed


class _Trace(NamedTuple):
    source: ModelSource
    sizes_read: list[frozenset[int]]


def export(model: Any, forward: Forward, specs: Sequence[Spec]) -> ModelSource:
    """Traces twice, with other values and other open sizes. A sound export is the same twice."""
    random = np.random.default_rng(0)
    # Sizes of 1 and 2 are special to broadcasting and to some layers.
    first = _trace(model, forward, specs, 3, np.ones)
    try:
        second = _trace(model, forward, specs, 5, lambda shape: random.uniform(0, 2, shape))
    except ExportError:
        # An integer 0 is a valid index, but no valid divisor.
        second = _trace(model, forward, specs, 5, lambda shape: random.uniform(1, 3, shape))
    if first.source.id == second.source.id and first.sizes_read == second.sizes_read:
        return first.source
    if any(None in (shape or ()) for _, shape in specs):
        raise ExportError(
            f"Keras model {model.name!r} does not export in the same way for every size of "
            "input; give its inputs whole shapes",
            "SHAPE_NOT_STATIC",
        )
    raise unsupported(
        model,
        "exports differently each time, so it takes values from outside its tensors; compute "
        "them with keras.ops, or make them inputs",
    )


def _trace(
    model: Any,
    forward: Forward,
    specs: Sequence[Spec],
    open_size: int,
    values: Callable[[list[int]], Any],
) -> _Trace:
    watches: list[Watch] = []

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            watches.append(Watch(tensors, torch_tensors(model), ("keras.", "optree.")))
            with watches[-1]:
                return tuple(forward(*tensors))

    shapes = [[open_size if n is None else n for n in shape or ()] for _, shape in specs]
    samples = tuple(
        keras.ops.cast(np.asarray(values(shape), "float32"), dtype)
        for (dtype, _), shape in zip(specs, shapes, strict=True)
    )
    open_axes = {
        f"input_{index}": {
            axis: f"input_{index}_{axis}" if axis else "batch"
            for axis, size in enumerate(shape or ())
            if size is None
        }
        for index, (_, shape) in enumerate(specs)
    }
    folder = tempfile.TemporaryDirectory(prefix="gpuyard-keras-")
    path = Path(folder.name) / f"{model.name}.onnx"
    try:
        # The exporter talks at length about what it is doing.
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                torch.onnx.export(
                    Flat().eval(),
                    samples,
                    str(path),
                    input_names=list(open_axes),
                    dynamic_axes=open_axes,
                    dynamo=False,
                )
    except Exception as cause:
        folder.cleanup()
        drew = watches and watches[-1].draws
        error = changes_state(model, "its seeds") if drew else export_failed(model, cause)
        raise _seen(model, watches) or error from cause
    # The model may have caught the error that the watch raised.
    if (seen := _seen(model, watches)) is not None:
        raise seen
    return _Trace(read_model(path, folder), watches[-1].sizes_read)


def _seen(model: Any, watches: list[Watch]) -> Error | None:
    failure = watches[-1].failure if watches else None
    if isinstance(failure, DataLeavesTraceError):
        return unsupported(
            model,
            f"takes a value that depends on its input out of PyTorch (with `{failure}`), as "
            "lookup layers, NumPy calls and an `if` on a tensor do. An export would keep one "
            "sample's value for all; do that step before the model, or write it with keras.ops "
            "(`where` for a branch)",
        )
    if isinstance(failure, StateChangesError):
        return changes_state(model, "a parameter or a buffer")
    return None
