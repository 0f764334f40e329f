"""NumPy's functions that work element by element, but are no ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._node import Node
from .._ops import functions as ops
from .._ops.building import FLOATS
from .._shapes import invalid
from .dispatch import implements, unsupported
from .tensors import common_dtype, converted, operand_of, promoted, tensor


@implements("where")
def where(condition: Any, x: Any = None, y: Any = None) -> Node:
    if x is None or y is None:
        raise unsupported(
            "numpy.where with one argument",
            "the size of its result depends on the data, so give it the values to choose from",
        )
    return ops.where(converted(condition, "bool"), *promoted(x, y))


@implements("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Node:
    if len(condlist) != len(choicelist):
        raise invalid(f"{len(condlist)} conditions do not suit {len(choicelist)} choices")
    result, *choices = promoted(default, *choicelist)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = ops.where(tensor(condition), choice, result)
    return result


@implements("clip")
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Node:
    x = tensor(a)
    limits = np.iinfo(x._dtype) if "int" in x._dtype else None
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    # A bound past the dtype's own changes nothing.
    low = None if limits and type(low) is int and low < limits.min else low
    high = None if limits and type(high) is int and high > limits.max else high
    bounds = [(ops.maximum, low), (ops.minimum, high)]
    steps = [(choose, operand_of(bound)) for choose, bound in bounds if bound is not None]
    dtype = common_dtype(x, *(bound for _, bound in steps))
    working = "uint8" if dtype == "bool" else dtype
    for choose, bound in steps:
        x = choose(converted(x, working), converted(bound, working))
    return converted(x, dtype)


@implements("round", "around", "round_")
def round(a: Node, decimals: int = 0, out: None = None) -> Node:
    dtype = "float16" if a._dtype == "bool" else a._dtype
    if dtype not in FLOATS and decimals >= 0:
        return a
    x, factor = converted(a, dtype if dtype in FLOATS else "float64"), 10.0 ** abs(decimals)
    if decimals == 0:
        return ops.round(x)
    rounded = ops.round(x * factor) / factor if decimals > 0 else ops.round(x / factor) * factor
    return converted(rounded, dtype)


@implements("isclose")
def isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    x, y, _ = promoted(a, b, 1.0)
    close = ((abs(x - y) <= atol + rtol * abs(y)) & ~ops.is_inf(y)) | (x == y)
    return close | (ops.is_nan(x) & ops.is_nan(y)) if equal_nan else close


@implements("allclose")
def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    return isclose(a, b, rtol, atol, equal_nan).all()


@implements("nan_to_num")
def nan_to_num(
    x: Node, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Node:
    if not copy:
        raise unsupported("numpy.nan_to_num with `copy=False`", "a node never changes")
    if x._dtype not in FLOATS:
        return x
    most = float.fromhex("0x1.fep127") if x._dtype == "bfloat16" else float(np.finfo(x._dtype).max)
    high, low = most if posinf is None else posinf, -most if neginf is None else neginf
    finite = ops.where(x == np.inf, high, ops.where(x == -np.inf, low, x))
    return ops.where(ops.is_nan(x), nan, finite)


@implements("isposinf")
def isposinf(x: Node, out: None = None) -> Node:
    return converted(x, "float64") == np.inf


@implements("isneginf")
def isneginf(x: Node, out: None = None) -> Node:
    return converted(x, "float64") == -np.inf


@implements("real", "copy")
def copy(a: Node, order: None = None, subok: bool = False) -> Node:
    return a


@implements("astype")
def astype(x: Node, dtype: Any, *, copy: bool = True) -> Node:
    return converted(x, dtype)


@implements("result_type")
def result_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*(it.dtype if isinstance(it, Node) else it for it in values))


@implements("full_like")
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: None = None,
    subok: bool = True,
    shape: Any = None,
) -> Node:
    like = tensor(a)
    fill = converted(fill_value, like._dtype if dtype is None else dtype)
    return ops.expand(fill, ops.shape(like) if shape is None else shape)


@implements("zeros_like")
def zeros_like(
    a: Node, dtype: Any = None, order: None = None, subok: bool = True, shape: Any = None
) -> Node:
    return full_like(a, 0, dtype, shape=shape)


@implements("ones_like")
def ones_like(
    a: Node, dtype: Any = None, order: None = None, subok: bool = True, shape: Any = None
) -> Node:
    return full_like(a, 1, dtype, shape=shape)
