"""Ops that only check their input."""

from __future__ import annotations

from typing import Any

from ... import _shapes
from ..._node import Node
from ..._ops import functions as ops
from .._call import Call, Converter, Text, Value
from .._checks import every

_MOST_MESSAGE_CHARACTERS = 500


def _assert(call: Call) -> list[Node]:
    words = " ".join(value.text for value in call.values if isinstance(value, Text))
    if not (call.is_static(0) and call.static(0) is True):
        call.require(call[0], f"assertion failed: {words[:_MOST_MESSAGE_CHARACTERS]}")
    return []


def _check_numerics(call: Call) -> Value:
    finite = ~(ops.is_nan(call[0]) | ops.is_inf(call[0]))
    call.require(finite, f"{call.attr('message', '')}: the tensor has NaN or infinite values")
    return call.values[0]


def _ensure_shape(call: Call) -> Value:
    x, wanted = call[0], call.attr("shape")
    if wanted is not None:
        sizes = ops.shape(x)
        pairs: list[tuple[Any, int | None]]
        if x.shape is None:
            # The padding keeps the sizes readable if the rank is too low.
            rank, padded = ops.shape(sizes)[0], ops.pad(sizes, [0, len(wanted)])
            pairs = [(rank, len(wanted)), *((padded[i], n) for i, n in enumerate(wanted))]
        else:
            actual = [sizes[axis] if n is None else n for axis, n in enumerate(x.shape)]
            pairs = [(len(actual), len(wanted)), *zip(actual, wanted, strict=False)]
        fits = every([size == n for size, n in pairs if n is not None])
        call.require(fits, f"the tensor must have shape {_shapes.text(wanted)}", "SHAPE_MISMATCH")
    return call.values[0]


CONVERTERS: dict[str, Converter] = {
    "Assert": _assert,
    "CheckNumerics": _check_numerics,
    "CheckNumericsV2": _check_numerics,
    "EnsureShape": _ensure_shape,
    "PrintV2": lambda _: [],
}
