"""Pool.predict: a model over an array, in batches."""

from __future__ import annotations

import numbers
import os
from typing import Any

from . import _model
from ._control import Control
from ._devices import Device
from ._errors import invalid_request, user_location, warn_user
from ._predicting import onnx_model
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
    soft_placement: bool,
    timeout: float | None,
    progress: bool | Listener | None,
) -> Any:
    if not isinstance(batch_size, numbers.Integral) or batch_size < 1:
        raise invalid_request(f"batch_size must be a whole number above 0, not {batch_size!r}")
    listener = listener_for(progress, bar_by_default=runner.on_terminal)
    try:
        caller = Caller(runner, device, soft_placement, Control(timeout), listener)
        outputs = _outputs(caller, model, x, int(batch_size))
    finally:
        close_bar(listener)
    for text in caller.warnings:
        warn_user(text, user_location())
    return outputs


def _outputs(caller: Caller, model: Any, x: Any, batch_size: int) -> Any:
    if isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".onnx"):
        model = _model.model(model)
    if isinstance(model, _model.Model):
        return onnx_model.predict(caller, model, x, batch_size)
    from . import keras  # Few programs need it, and it brings the TensorFlow importer.

    converted = model if isinstance(model, keras.Model) else keras.model(model)
    return converted._predict(caller, x, batch_size)
