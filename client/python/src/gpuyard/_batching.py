"""What `Pool.predict` needs to know of a model, whether it is from ONNX or from Keras."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _arrays
from ._arrays import Array
from ._errors import invalid_request
from ._node import Node


class Batching(NamedTuple):
    """How a model is to be run on some data."""

    outputs: Mapping[str, Node]
    inputs: dict[str, Array]
    # If the model takes only one size of batch, shorter ones are padded to it.
    fixed_size: int | None
    # Gives the joined outputs the structure that the caller expects.
    arrange: Callable[[list[Array]], Any]


def as_input(value: Any, dtype: str) -> Array:
    """Floats of any width will do for one another. Integers and bools must keep their values."""
    return _arrays.convert(_samples(value), dtype)


def as_keras_input(value: Any, dtype: str) -> Array:
    """Casts whatever it is given, as Keras does."""
    return _samples(value).astype(_arrays.wire_dtype(dtype), copy=False)


def _samples(value: Any) -> Array:
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.kind not in "iubf" or array.ndim == 0:
        raise invalid_request(
            f"predict takes arrays with a row for each sample, not a {type(value).__name__}"
        )
    return array
