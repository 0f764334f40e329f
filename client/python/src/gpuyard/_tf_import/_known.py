"""Follows shape arithmetic while importing, so that axes, bounds and trip counts are known.

Nodes are made for it all the same: nothing that a job returns is computed here.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import Array
from .._node import Node
from ._call import Call, NotStaticError
from ._ops.slicing import strided_key

MOST_KNOWN_ELEMENTS = 10_000  # Enough for the places of the longest loop's list.


def known_array(value: Any) -> Array | None:
    array = np.asarray(value)
    return array.astype(object) if array.size <= MOST_KNOWN_ELEMENTS else None


def _input(call: Call, index: int) -> Array:
    known = call.tensor(index).known
    if known is not None:
        return known
    shape = [call.size(index, axis) for axis in range(call.rank(index))]
    if math.prod(shape) > MOST_KNOWN_ELEMENTS:
        raise NotStaticError
    return np.full(shape, None)


def _inputs(call: Call, count: int | None = None) -> list[Array]:
    return [_input(call, index) for index in range(len(call.values))[:count]]


def _each(function: Callable[..., Any]) -> Callable[[Call], Any]:
    def on_items(*items: Any) -> Any:
        return None if None in items else function(*items)

    return lambda call: np.frompyfunc(on_items, len(call.values), 1)(*_inputs(call))


def _reduced(function: Callable[..., Any]) -> Callable[[Call], Any]:
    return lambda call: function(
        np.array(call.static(0), call[0].dtype),
        tuple(np.ravel(call.static(1)).astype(int)),
        keepdims=call.attr("keep_dims", False),
    )


def _slice(call: Call) -> Any:
    bounds = zip(call.static(1), call.static(2), strict=True)
    return _input(call, 0)[tuple(slice(at, None if n < 0 else at + n) for at, n in bounds)]


def _cast(call: Call) -> Any:
    return _each(bool if call.attr("DstT") == "bool" else int)(call)


def _gather(call: Call) -> Any:
    if call.attr("batch_dims", 0):
        raise NotStaticError
    indices = np.array(call.static(1), int)
    if (indices < 0).any():
        raise NotStaticError
    return np.take(_input(call, 0), indices, call.static(2))


_RULES: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(["Identity", "StopGradient", "PlaceholderWithDefault"], lambda c: _input(c, 0)),
    **dict.fromkeys(["Add", "AddV2"], _each(operator.add)),
    **dict.fromkeys(["Select", "SelectV2"], _each(lambda choice, a, b: a if choice else b)),
    "Sub": _each(operator.sub),
    "Mul": _each(operator.mul),
    "Neg": _each(operator.neg),
    "Abs": _each(abs),
    "FloorDiv": _each(operator.floordiv),
    "FloorMod": _each(operator.mod),
    "Maximum": _each(max),
    "Minimum": _each(min),
    "Less": _each(operator.lt),
    "LessEqual": _each(operator.le),
    "Greater": _each(operator.gt),
    "GreaterEqual": _each(operator.ge),
    "Equal": _each(operator.eq),
    "NotEqual": _each(operator.ne),
    "LogicalAnd": _each(operator.and_),
    "LogicalOr": _each(operator.or_),
    "LogicalNot": _each(operator.not_),
    "Cast": _cast,
    "Sum": _reduced(np.sum),
    "Prod": _reduced(np.prod),
    "Max": _reduced(np.max),
    "Min": _reduced(np.min),
    "All": _reduced(np.all),
    "Any": _reduced(np.any),
    "Pack": lambda c: np.stack(_inputs(c), c.attr("axis", 0)),
    "Unpack": lambda c: np.moveaxis(_input(c, 0), c.attr("axis", 0), 0),
    "ConcatV2": lambda c: np.concatenate(_inputs(c, -1), c.static(-1)),
    "Reshape": lambda c: _input(c, 0).reshape(c.static(1)),
    "ExpandDims": lambda c: np.expand_dims(_input(c, 0), np.ravel(c.static(1))[0]),
    "Squeeze": lambda c: np.squeeze(_input(c, 0), tuple(c.attr("squeeze_dims", ())) or None),
    "Transpose": lambda c: np.transpose(_input(c, 0), c.static(1)),
    "Slice": _slice,
    "StridedSlice": lambda c: _input(c, 0)[strided_key(c)],
    "GatherV2": _gather,
    "Fill": lambda c: np.full(c.static(0), c.static(1)),
    "Range": lambda c: np.arange(c.static(0), c.static(1), c.static(2)),
}


def known_result(call: Call, node: Node, output: int) -> Array | None:
    """Only for integers and bools of a small, known shape."""
    rule, shape = _RULES.get(call.definition.op), node.shape
    if rule is None or node._dtype not in ("int32", "int64", "bool") or shape is None:
        return None
    if None in shape or math.prod(size or 0 for size in shape) > MOST_KNOWN_ELEMENTS:
        return None
    try:
        result = rule(call)
    except (NotStaticError, ArithmeticError, IndexError, ValueError):
        return None
    known = known_array(result[output] if call.definition.op == "Unpack" else result)
    if known is None or known.shape != shape:
        return None
    # Python's integers do not wrap round, as the job's will.
    limit = 1 << (8 * node.dtype.itemsize - 1)
    return known if all(it is None or -limit <= it < limit for it in known.flat) else None
