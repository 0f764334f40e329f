"""NumPy's reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from .. import _arrays, _shapes
from .._node import Node
from .._ops import functions as ops
from .._ops.building import FLOATS
from .dispatch import implements, unsupported
from .tensors import (
    axes_of,
    common_dtype,
    converted,
    count_of,
    inexact_dtype,
    moved,
    rank_of,
    tensor,
    working_dtype,
)


def accumulator(x: Node, dtype: Any) -> str:
    """The dtype of a sum or a product."""
    if dtype is not None:
        return _arrays.dtype_name(dtype)
    return x._dtype if x._dtype in FLOATS else "uint64" if "uint" in x._dtype else "int64"


def _masked(x: Node, where: Any, neutral: Any) -> Node:
    return x if where is True else ops.where(converted(where, "bool"), x, neutral)


def _axes(x: Node, axis: Any) -> Any:
    """NumPy lets a scalar be reduced along the axis that a vector would have."""
    return None if x._shape == () and axis in (0, -1) else axis


@implements("sum")
def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Node:
    result = accumulator(x := tensor(a), dtype)
    x = _masked(converted(x, result), where, 0)
    working = "int64" if result == "bool" else result
    total = ops.reduce_sum(x, _axes(x, axis), keepdims=keepdims, dtype=working)
    return converted(total if initial is None else total + converted(initial, working), result)


@implements("prod")
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Node:
    result = accumulator(x := tensor(a), dtype)
    x = _masked(converted(x, result), where, 1)
    working = "int64" if result == "bool" else result
    total = ops.reduce_prod(x, _axes(x, axis), keepdims=keepdims, dtype=working)
    return converted(total if initial is None else total * converted(initial, working), result)


def _extreme(
    reduce: Callable[..., Node],
    choose: Callable[[Node, Node], Node],
    a: Any,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Node:
    x = tensor(a)
    axis = _axes(x, axis)
    if initial is None:
        if where is not True:
            raise _shapes.invalid("a maximum or minimum with `where` needs `initial`")
        if isinstance(count := count_of(x, axis), int) and count == 0:
            raise _shapes.mismatch(f"a maximum or minimum over no element of {x!r} needs `initial`")
        return reduce(x, axis, keepdims=keepdims)
    start = converted(initial, x._dtype)
    found = reduce(_masked(x, where, start), axis, keepdims=keepdims)
    working = working_dtype(x._dtype)
    return converted(choose(converted(found, working), converted(start, working)), x._dtype)


max = implements("max", "amax")(functools.partial(_extreme, ops.reduce_max, ops.maximum))
min = implements("min", "amin")(functools.partial(_extreme, ops.reduce_min, ops.minimum))


@implements("ptp")
def ptp(a: Node, axis: Any = None, out: None = None, keepdims: bool = False) -> Node:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@implements("any")
def any(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
) -> Node:
    x = _masked(converted(a, "bool"), where, False)
    return ops.reduce_max(x, _axes(x, axis), keepdims=keepdims)


@implements("all")
def all(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
) -> Node:
    x = _masked(converted(a, "bool"), where, True)
    return ops.reduce_min(x, _axes(x, axis), keepdims=keepdims)


@implements("count_nonzero")
def count_nonzero(a: Node, axis: Any = None, *, keepdims: bool = False) -> Node:
    return sum(converted(a, "bool"), axis, keepdims=keepdims)


def _position(
    find: Callable[..., Node],
    a: Node,
    axis: Any = None,
    out: None = None,
    *,
    keepdims: bool = False,
) -> Node:
    x = converted(a, "uint8") if a._dtype == "bool" else a
    return find(x, _axes(x, axis), keepdims=keepdims)


implements("argmax")(functools.partial(_position, ops.arg_max))
implements("argmin")(functools.partial(_position, ops.arg_min))


def _count(x: Node, axis: Any, keepdims: bool, where: Any) -> Node:
    if where is True:
        return converted(count_of(x, axis), x._dtype)
    mask = ops.expand(converted(where, "bool"), ops.shape(x))
    return converted(sum(mask, axis, keepdims=keepdims), x._dtype)


@implements("mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Node:
    x = tensor(a)
    result = inexact_dtype(x) if dtype is None else _arrays.dtype_name(dtype)
    if where is True and result in FLOATS:
        return ops.reduce_mean(x, axis, keepdims=keepdims, dtype=result)
    total = sum(x, axis, working_dtype(result), keepdims=keepdims, where=where)
    count = _count(converted(x, "float64"), axis, keepdims, where)
    return converted(converted(total, "float64") / count, result)


def _spread(
    root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float | None = None,
) -> Node:
    if correction is not None and ddof != 0:
        raise _shapes.invalid("give `ddof` or `correction`, not both")
    x = tensor(a)
    result = inexact_dtype(x) if dtype is None else _arrays.dtype_name(dtype)
    if result not in FLOATS:
        raise unsupported(f"numpy.{'std' if root else 'var'} in {result}", "give it a float dtype")
    x = converted(x, working_dtype(result))
    deviation = x - mean(x, axis, keepdims=True, where=where)
    squares = sum(deviation * deviation, axis, keepdims=keepdims, where=where)
    variance = squares / ops.relu(_count(x, axis, keepdims, where) - (correction or ddof))
    return converted(ops.sqrt(variance) if root else variance, result)


var = implements("var")(functools.partial(_spread, False))
std = implements("std")(functools.partial(_spread, True))


@implements("average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Node | tuple[Node, Node]:
    x = tensor(a)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        scale = converted(count_of(x, axis), result._dtype)
    else:
        w = tensor(weights)
        dtype = common_dtype(x, w, tensor(0.0) if x._dtype not in FLOATS else x)
        if rank_of(w) != rank_of(x):
            if axis is None or rank_of(w) != len(axes := axes_of(x, axis)):
                raise _shapes.mismatch("weights must have the shape of the node, or of its `axis`")
            w = moved(w[(..., *[None] * (rank_of(x) - len(axes)))], range(len(axes)), axes)
        scale = sum(w, axis, dtype, keepdims=keepdims)
        result = sum(converted(x, dtype) * converted(w, dtype), axis, keepdims=keepdims) / scale
    return (result, ops.expand(scale, ops.shape(result))) if returned else result


def _present(x: Node) -> Any:
    return ~ops.is_nan(x) if x._dtype in FLOATS else True


def _skipping_nan(reduce: Callable[..., Node]) -> Callable[..., Node]:
    @functools.wraps(reduce, assigned=())
    def formula(a: Node, *args: Any, where: Any = True, **kwargs: Any) -> Node:
        present = _present(a)
        mask = present if where is True else converted(where, "bool") & present
        return reduce(a, *args, where=mask, **kwargs)

    return formula


implements("nansum")(_skipping_nan(sum))
implements("nanprod")(_skipping_nan(prod))
implements("nanmean")(_skipping_nan(mean))


def _nan_spread(
    root: bool,
    a: Node,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Node:
    spread = _spread(root, a, axis, dtype, None, ddof, keepdims, where=_present(a))
    if a._dtype not in FLOATS:
        return spread
    count = sum(_present(a), axis, "float64", keepdims=keepdims)
    return ops.where(count > ddof, spread, math.nan)


implements("nanvar")(functools.partial(_nan_spread, False))
implements("nanstd")(functools.partial(_nan_spread, True))


def _nan_extreme(
    reduce: Callable[..., Node],
    neutral: float,
    a: Node,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
) -> Node:
    found = reduce(_masked(a, _present(a), neutral), axis, keepdims=keepdims)
    if a._dtype not in FLOATS:
        return found
    return ops.where(any(_present(a), axis, keepdims=keepdims), found, math.nan)


implements("nanmax")(functools.partial(_nan_extreme, max, -math.inf))
implements("nanmin")(functools.partial(_nan_extreme, min, math.inf))


@implements("linalg.norm")
def norm(x: Node, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    if ord is None and axis is None:
        return vector_norm(x, keepdims=keepdims)
    axes = axes_of(x, None) if axis is None else _shapes.integers(axis, "axes")
    if len(axes) not in (1, 2):
        raise _shapes.mismatch(f"a norm is taken over one or two axes, not {len(axes)}")
    if len(axes) == 1 or ord in (None, "fro", "f"):
        power = 2 if ord is None or len(axes) == 2 else ord
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=power)
    if ord not in (1, -1, math.inf, -math.inf):
        raise unsupported(f"numpy.linalg.norm of a matrix with `ord={ord!r}`")
    sums = vector_norm(x, axis=axes[0 if abs(ord) == 1 else 1], keepdims=True, ord=1)
    return (max if ord > 0 else min)(sums, axes, keepdims=keepdims)


@implements("linalg.vector_norm")
def vector_norm(x: Node, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Node:
    if isinstance(ord, str):
        raise _shapes.invalid(f"a vector has no norm {ord!r}")
    result = inexact_dtype(x)
    sizes = abs(converted(x, working_dtype(result)))
    if ord == math.inf:
        found = max(sizes, axis, keepdims=keepdims, initial=0)
    elif ord == -math.inf:
        found = min(sizes, axis, keepdims=keepdims)
    elif ord in (0, 1):
        found = sum(sizes if ord else sizes != 0, axis, sizes._dtype, keepdims=keepdims)
    else:
        total = sum(sizes**ord, axis, keepdims=keepdims)
        found = ops.sqrt(total) if ord == 2 else total ** (1 / ord)
    return converted(found, result)
