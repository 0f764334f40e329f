"""Watches a model's state, and keeps conversion from changing it."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._errors import FailedPreconditionError

_DEEPEST_SETTING = 8
# Keras sets these as it runs a model.
_BOOKKEEPING = ("training", "stop_predicting", "predict_function", "test_function", "history")


def unsupported(model: Any, problem: str) -> FailedPreconditionError:
    return FailedPreconditionError(f"Keras model {model.name!r} {problem}", "UNSUPPORTED_MODEL")


def changes_state(model: Any, what: str) -> FailedPreconditionError:
    return unsupported(
        model,
        f"changes {what} whenever it is called, and a job cannot do that; make the state or the "
        "random numbers inputs of the model, or run it in Keras under a lease",
    )


def torch_tensors(model: Any) -> list[Any]:
    """Includes those of wrapped PyTorch modules, which Keras does not all list."""
    return [*model.parameters(), *model.buffers()] if hasattr(model, "buffers") else []


def fingerprint(model: Any) -> bytes:
    """Changes with the model's weights, its vocabularies and its layers' settings."""
    import keras

    digest = hashlib.sha256()
    tensors = {id(t): t for t in (*(v.value for v in model.variables), *torch_tensors(model))}
    for tensor in tensors.values():
        digest.update(np.ravel(keras.ops.convert_to_numpy(tensor)).view("uint8").data)
    for layer in model._flatten_layers():
        settings = {
            name: _setting(value)
            for name, value in vars(layer).items()
            if not name.startswith("_") and name not in _BOOKKEEPING
        }
        digest.update(repr((id(layer), settings)).encode())
        if hasattr(layer, "get_vocabulary"):
            digest.update(repr(layer.get_vocabulary()).encode())
    return digest.digest()


def _setting(value: Any, depth: int = 0) -> object:
    """Plain data goes by its value, and anything else, such as an activation, by its identity."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, list | tuple | dict) and depth < _DEEPEST_SETTING:
        items = value.items() if isinstance(value, dict) else value
        return [_setting(item, depth + 1) for item in items]
    return id(value), getattr(value, "__qualname__", "")


def check_convertible(model: Any) -> None:
    import keras

    plain_builds = (keras.Layer.build, keras.Model.build)
    for layer in model._flatten_layers():
        if getattr(layer, "stateful", False):
            raise unsupported(
                model,
                f"has the stateful layer {layer.name!r}, and jobs keep no state; give the layer "
                "its state with initial_state and return_state instead",
            )
        if not (model.built or layer.built or type(layer).build in plain_builds):
            raise unsupported(
                model, "is not built, so it has no weights yet; call it once, or load its weights"
            )


@contextlib.contextmanager
def unchanged(model: Any) -> Iterator[Any]:
    """Calls of the model inside leave no trace on it. One that assigns to a weight is refused.

    Gives the StatelessScope. Seeds may change in it, since a recurrent layer with dropout draws
    its masks even when it does not use them.
    """
    import keras

    layers = model._flatten_layers()
    parts = [*layers, *(layer._tracker for layer in layers)]
    parts += model.modules() if hasattr(model, "modules") else ()
    # A call sets flags such as `built` and PyTorch's `training`, and clears the list of losses.
    saved = [(vars(part), dict(vars(part))) for part in parts]
    scope = keras.StatelessScope()
    try:
        with scope:
            yield scope
    finally:
        for attributes, before in saved:
            for name in attributes.keys() - before.keys():
                del attributes[name]
            attributes.update(before)
        # This also replaces any error of the conversion, whose likely cause it is.
        seeds = set(map(id, model.variables)) - set(map(id, model.weights))
        if changed := scope.state_mapping.keys() - seeds:
            paths = [weight.path for weight in model.weights if id(weight) in changed]
            raise changes_state(model, f"the variable {paths[0]!r}" if paths else "a variable")
