"""Functions that the server lacks, written so that they keep their digits and their range."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.polynomial import chebyshev

from ..._node import Node
from ..._ops import functions as ops
from ..._ops.building import HALVES

# From here on erfc is below the least normal number.
_ERFC_ENDS = {"float32": 10.5, "float64": 26.5}
_ERFC_DEGREES = {"float32": 9, "float64": 22}
_LARGEST = {
    "float16": 65504.0,
    "bfloat16": 255 * 2.0**120,
    "float32": float(np.finfo("float32").max),
    "float64": float(np.finfo("float64").max),
}


def without_nan(x: Node, *, seeks_greatest: bool) -> Node:
    """ArgMax, ArgMin and MaxPool start from the far end of the finite numbers, and skip NaN."""
    if x._dtype not in _LARGEST:
        return x
    end = _LARGEST[x._dtype]
    return ops.where(x > -end, x, -end) if seeks_greatest else ops.where(x < end, x, end)


def widened(function: Callable[..., Node]) -> Callable[..., Node]:
    """Half types go through float32 and round once, as they do in a single op."""

    def on_wide(x: Node, *others: Node) -> Node:
        if x._dtype not in HALVES:
            return function(x, *others)
        return function(*(node.astype("float32") for node in (x, *others))).astype(x._dtype)

    return on_wide


def shifted(x: Node, by: Node, direction: Literal["LEFT", "RIGHT"]) -> Node:
    """TensorFlow clamps the distance, and shifts the sign in from the left."""
    bits = 8 * x.dtype.itemsize
    distance = ops.clip(by, 0, bits - 1).astype(f"uint{bits}")

    def moved(value: Node) -> Node:
        return ops.bit_shift(value.astype(f"uint{bits}"), distance, direction).astype(x._dtype)

    if direction == "LEFT" or x.dtype.kind == "u":
        return moved(x)
    return ops.where(x < 0, ops.bitwise_not(moved(ops.bitwise_not(x))), moved(x))


@functools.cache
def _erfc_fit(dtype: str) -> tuple[float, float, list[float]]:
    """erfc(x) exp(x²) / t is smooth in t = 2 / (2 + x), so a short polynomial fits it.

    Gives the scale and the shift that take t to [-1, 1], and the coefficients from the highest.
    """
    low, high = 2 / (2 + _ERFC_ENDS[dtype]), 2 / 2.5
    scale, shift = 2 / (high - low), -(high + low) / (high - low)

    def smooth(u: float) -> float:
        t = (u - shift) / scale
        x = 2 / t - 2
        return math.erfc(x) * math.exp(x * x) / t

    series = chebyshev.chebinterpolate(np.vectorize(smooth), _ERFC_DEGREES[dtype])
    return scale, shift, chebyshev.cheb2poly(series)[::-1].tolist()


def erfc(x: Node) -> Node:
    """1 - erf(x) has no digits left once erf(x) is near 1, so the tail has a formula of its own."""
    scale, shift, coefficients = _erfc_fit(x._dtype)
    t = 2 / (x + 2)
    u = t * scale + shift
    total = u * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * u + coefficient
    return ops.where(x < 0.5, 1 - ops.erf(x), ops.exp(-(x * x)) * t * total)
