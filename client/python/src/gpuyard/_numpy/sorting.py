"""NumPy's functions that sort or scan along an axis."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _shapes
from .._node import Node
from .._ops import functions as ops
from .._ops.building import FLOATS
from . import reductions
from .dispatch import implements, unsupported
from .tensors import (
    axes_of,
    converted,
    flat,
    inexact_dtype,
    moved,
    product,
    reshaped,
    sizes_of,
)


def _with_axis(a: Node, axis: Any) -> tuple[Node, int]:
    if axis is None or a._shape == ():
        return flat(a), _shapes.axis_of((None,), axis or 0)
    return a, _shapes.axis_of(a._shape, axis)


# Every sort here is stable, which suits each `kind`.
@implements("sort")
def sort(
    a: Node, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Node:
    return ops.sort(*_with_axis(a, axis))


@implements("argsort")
def argsort(
    a: Node, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Node:
    return ops.argsort(*_with_axis(a, axis))


def _scan(
    scan: Callable[[Node, int], Node],
    a: Node,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
) -> Node:
    result = reductions.accumulator(a, dtype)
    x, axis = _with_axis(converted(a, result), axis)
    return converted(scan(converted(x, "int64") if result == "bool" else x, axis), result)


cumsum = implements("cumsum")(functools.partial(_scan, ops.cumsum))
cumprod = implements("cumprod")(functools.partial(_scan, ops.cumprod))


@implements("quantile")
def quantile(
    a: Node,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Node:
    if method != "linear" or isinstance(q, Node):
        raise unsupported(
            f"numpy.quantile with `method={method!r}` and a {type(q).__name__} as `q`"
        )
    if not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise _shapes.invalid(f"quantiles must be from 0 to 1, and percentiles to 100, not {q}")
    result = np.quantile(np.zeros(1, inexact_dtype(a)), q).dtype.name
    rows, kept = _rows(a, axis, keepdims)
    place = converted(q, "float64") * converted(kept.pop() - 1, "float64")
    low, high = (
        converted(ops.gather(rows, ops.cast(end(place), "int64")), "float64")
        for end in (ops.floor, ops.ceil)
    )
    share = (place - ops.floor(place))[..., None]
    between = ops.where(low == high, low, low + (high - low) * share)
    return converted(reshaped(_keeping_nan(rows, between), [*np.shape(q), *kept]), result)


@implements("percentile")
def percentile(
    a: Node,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Node:
    fraction = q / 100 if isinstance(q, int | float | Node) else np.true_divide(q, 100)
    return quantile(a, fraction, axis, method=method, keepdims=keepdims)


@implements("median")
def median(
    a: Node,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Node:
    rows, kept = _rows(a, axis, keepdims)
    count = kept.pop()
    low, high = (converted(rows[place], "float64") for place in ((count - 1) // 2, count // 2))
    middle = ops.where(low == high, low, low / 2 + high / 2)
    return converted(reshaped(_keeping_nan(rows, middle), kept), inexact_dtype(a))


def _rows(a: Node, axis: Any, keepdims: bool) -> tuple[Node, list[Any]]:
    """A matrix with a sorted column for each result. Then the results' sizes, and its rows."""
    axes, sizes = axes_of(a, axis), sizes_of(a)
    others = [size for each, size in enumerate(sizes) if each not in axes]
    count = product([sizes[each] for each in axes])
    matrix = reshaped(moved(a, axes, range(len(axes))), [count, product(others)])
    kept = [1 if each in axes else size for each, size in enumerate(sizes)] if keepdims else others
    return sort(matrix, 0), [*kept, count]


def _keeping_nan(rows: Node, found: Node) -> Node:
    """NaN is sorted to the end, and makes its column's result NaN."""
    return ops.where(ops.is_nan(rows[-1]), np.nan, found) if rows._dtype in FLOATS else found
