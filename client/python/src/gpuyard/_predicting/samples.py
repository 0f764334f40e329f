"""The caller's samples as arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _arrays
from .._arrays import Array
from .._errors import invalid_request


def as_array(value: Any) -> Array:
    _arrays.check_convertible(value)
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError) as cause:
        raise invalid_request(f"predict cannot make an array of its input: {cause}") from None
    if array.dtype.kind not in "iubf" and array.dtype.name != "bfloat16":
        raise invalid_request(f"predict takes arrays of numbers, not this {type(value).__name__}")
    return array


def sample_count(lengths: dict[str, int]) -> int:
    if len(set(lengths.values())) != 1:
        raise invalid_request(f"the inputs must have one number of samples, but have {lengths}")
    return next(iter(lengths.values()))
