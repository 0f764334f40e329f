"""Pool.predict: a model over arrays or over an iterable of batches."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _model, torch
from ._control import Control
from ._devices import Device
from ._errors import invalid_request, user_location, warn_user
from ._graph import Graph
from ._job import checked_inputs
from ._named_model import NamedModel
from ._predicting import batches, onnx_model
from ._predicting.batches import Choice, Predictor
from ._predicting.calls import Caller
from ._progress import Listener, close_bar, listener_for
from ._runner import Runner


def predict(
    runner: Runner,
    model: Any,
    x: Any,
    *,
    device: str | Device | None,
    batch_size: int,
    outputs: Choice,
    keep: Choice,
    stream: bool,
    soft_placement: bool,
    timeout: float | None,
    progress: bool | Listener | None,
) -> Any:
    if not isinstance(batch_size, numbers.Integral) or batch_size < 1:
        raise invalid_request(f"batch_size must be a whole number above 0, not {batch_size!r}")
    listener = listener_for(progress, bar_by_default=runner.on_terminal)
    control = Control(timeout)
    if isinstance(model, str) and not {".", "/"} & set(model) and not os.path.exists(model):
        raise invalid_request(
            f"{model!r} is not a file; for a named model, pass pool.model({model!r})"
        )
    if isinstance(model, NamedModel):
        model = model._pinned(runner.nodes, control)
        device = device or model._description.device or None
    caller = Caller(runner, device, soft_placement, control, listener)
    predictor = _predictor(caller, model, outputs, keep)
    in_batches = predictor.holds_batches(x) if isinstance(x, Sequence) else batches.is_iterable(x)
    if stream:
        results = (
            batches.each(caller, predictor, x)
            if in_batches
            else predictor.pieces(x, int(batch_size))
        )
        return _streamed(caller, results, listener)
    try:
        result = (
            batches.joined(caller, predictor, x)
            if in_batches
            else predictor.whole(x, int(batch_size))
        )
    finally:
        close_bar(listener)
    _warn(caller, set())
    return result


def as_job(
    runner: Runner, model: torch.Model, inputs: Mapping[str, Any] | None, options: Mapping[str, Any]
) -> tuple[Graph, dict[str, Any]]:
    """A PyTorch module has a graph only once it has been exported for its inputs."""
    device, soft_placement = options.get("device"), options.get("soft_placement", False)
    caller = Caller(runner, device, soft_placement, Control(options.get("timeout")), None)
    batch = model._job(caller, checked_inputs(inputs))
    return batch.graph, batch.inputs


def _streamed(caller: Caller, results: Iterator[Any], listener: Listener | None) -> Iterator[Any]:
    shown: set[str] = set()
    try:
        for result in results:
            _warn(caller, shown)
            yield result
    finally:
        close_bar(listener)
    _warn(caller, shown)


def _warn(caller: Caller, shown: set[str]) -> None:
    for text in list(caller.warnings):
        if text not in shown:
            shown.add(text)
            warn_user(text, user_location())


def _predictor(caller: Caller, model: Any, outputs: Choice, keep: Choice) -> Predictor:
    if is_file(model, ".onnx"):
        model = _model.model(model)
    if isinstance(model, _model.Model):
        return onnx_model.Predictor(caller, model, outputs, keep)
    if isinstance(model, torch.Model):
        return model._predictor(caller, outputs, keep)
    if is_torch_source(model):
        return torch.model(model)._predictor(caller, outputs, keep)
    from . import keras  # Few programs need it, and it brings the TensorFlow importer.

    if not isinstance(model, keras.Model):
        if not (isinstance(model, str | os.PathLike) or is_a(model, "keras", "Model")):
            raise invalid_request(
                "predict takes a PyTorch module, a Keras 3 model, a gy.model or a model's file, "
                f"not a {type(model).__name__}"
            )
        model = keras.model(model)
    predictor: Predictor = model._predictor(caller, outputs, keep)
    return predictor


def is_torch_source(model: object) -> bool:
    # On PyTorch, a Keras model is an nn.Module too.
    return not is_a(model, "keras", "Model") and (
        is_a(model, "torch.nn", "Module")
        or is_a(model, "torch.export", "ExportedProgram")
        or is_file(model, ".pt2")
    )


def is_file(model: object, suffix: str) -> bool:
    return isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(suffix)


def is_a(model: object, module: str, name: str) -> bool:
    """Imports nothing: whoever has such a model has imported its class."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))
