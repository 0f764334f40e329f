"""The caller's samples as arrays."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .. import _arrays
from .._arrays import Array
from .._errors import invalid_request
from .._residents import ResidentTensor


def as_array(value: Any) -> Array:
    _arrays.check_convertible(value)
    try:
        array = _from_torch(value) if hasattr(value, "detach") else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as cause:
        raise invalid_request(f"predict cannot make an array of its input: {cause}") from None
    if array.dtype.kind not in "iubf" and array.dtype.name != "bfloat16":
        raise invalid_request(f"predict takes arrays of numbers, not this {type(value).__name__}")
    return array


def _from_torch(tensor: Any) -> Array:
    tensor = tensor.detach().cpu()
    if str(tensor.dtype) == "torch.bfloat16":
        # PyTorch hands NumPy no bfloat16, so the bits cross as integers.
        bits: Array = np.asarray(tensor.view(sys.modules["torch"].int16))
        return bits.view(_arrays.wire_dtype("bfloat16"))
    return np.asarray(tensor)


def as_input(value: Any) -> Array | ResidentTensor:
    return value if isinstance(value, ResidentTensor) else as_array(value)


def sample_count(lengths: dict[str, int]) -> int:
    if len(set(lengths.values())) != 1:
        raise invalid_request(f"the inputs must have one number of samples, but have {lengths}")
    return next(iter(lengths.values()))
