"""NumPy's ufuncs. NumPy itself is asked for each result's dtype."""

from __future__ import annotations

import dis
import math
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import numpy as np

from .. import _arrays
from .._errors import InvalidArgumentError
from .._node import Node
from .._ops import functions as ops
from .._ops.building import FLOATS
from .._ops.operators import floor_divide, power
from . import products, reductions, sorting
from .dispatch import checked_call, unsupported
from .tensors import common_dtype, converted, operand_of, rank_of, stand_in, tensor, working_dtype


def _if_float(formula: Callable[[Node], Node], otherwise: bool | None = None) -> Any:
    """For integers it gives `otherwise` throughout, or without that the operand itself."""

    def apply(x: Node) -> Node:
        if x._dtype in FLOATS:
            return formula(x)
        return x if otherwise is None else ops.equal(x, x) if otherwise else x < x

    return apply


def _signbit(x: Node) -> Node:
    return (x < 0) | (1 / x < 0) if x._dtype in FLOATS else x < 0


def _copysign(x: Node, y: Node) -> Node:
    return ops.where(_signbit(y), -abs(x), abs(x))


def _hypot(x: Node, y: Node) -> Node:
    large, small = ops.maximum(abs(x), abs(y)), ops.minimum(abs(x), abs(y))
    length = ops.where(large == 0, large, large * ops.sqrt(1 + (small / large) ** 2))
    return ops.where(ops.is_inf(x) | ops.is_inf(y), math.inf, length)


def _logaddexp(x: Node, y: Node) -> Node:
    gap = ops.where(x == y, 0, abs(x - y))
    return ops.maximum(x, y) + ops.log1p(ops.exp(-gap))


def _ignoring_nan(choose: Callable[[Node, Node], Node]) -> Callable[[Node, Node], Node]:
    return lambda x, y: ops.where(x != x, y, ops.where(y != y, x, choose(x, y)))


def _in_float64(formula: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """So that exact cases, such as the logarithm of 1000, come out whole in float32."""
    return lambda x: formula(converted(x, "float64"))


def _logarithm(base: float) -> Callable[[Node], Node]:
    def formula(x: Node) -> Node:
        y = ops.log(x) / math.log(base)
        return ops.where(base ** ops.round(y) == x, ops.round(y), y)

    return _in_float64(formula)


def _cbrt(x: Node) -> Node:
    root = _copysign(abs(x) ** (1 / 3), x)
    # One step of Newton's method makes up for the rounding of 1 / 3.
    return ops.where((x == 0) | ops.is_inf(x), x, root - (root - x / (root * root)) / 3)


# Their operands have the dtype of the result.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": ops.add,
    "subtract": ops.sub,
    "multiply": ops.mul,
    "divide": ops.div,
    "true_divide": ops.div,
    "floor_divide": floor_divide,
    "remainder": ops.mod,
    "fmod": lambda x, y: ops.mod(x, y, fmod=True),
    "divmod": lambda x, y: (floor_divide(x, y), ops.mod(x, y)),
    "power": power,
    "float_power": ops.pow,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "fmax": _ignoring_nan(ops.maximum),
    "fmin": _ignoring_nan(ops.minimum),
    "negative": ops.neg,
    "positive": ops.identity,
    "conjugate": ops.identity,
    "absolute": ops.abs,
    "fabs": ops.abs,
    "sign": ops.sign,
    "copysign": _copysign,
    "heaviside": lambda x, zero: ops.where(x == 0, zero, ops.relu(ops.sign(x))),
    "square": lambda x: x * x,
    "reciprocal": lambda x: ops.div(1, x),
    "sqrt": ops.sqrt,
    "cbrt": _cbrt,
    "hypot": _hypot,
    "exp": ops.exp,
    "exp2": lambda x: ops.pow(2, x),
    "expm1": ops.expm1,
    "log": ops.log,
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": ops.log1p,
    "logaddexp": _logaddexp,
    "floor": _if_float(ops.floor),
    "ceil": _if_float(ops.ceil),
    "rint": ops.round,
    "trunc": _if_float(lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x))),
    "sin": ops.sin,
    "cos": ops.cos,
    "tan": ops.tan,
    "sinh": ops.sinh,
    "cosh": ops.cosh,
    "tanh": ops.tanh,
    "arcsin": ops.asin,
    "arccos": ops.acos,
    "arctan": ops.atan,
    "arctan2": ops.atan2,
    "arcsinh": ops.asinh,
    "arccosh": ops.acosh,
    "arctanh": ops.atanh,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "bitwise_and": ops.bitwise_and,
    "bitwise_or": ops.bitwise_or,
    "bitwise_xor": ops.bitwise_xor,
    "invert": ops.bitwise_not,
    "left_shift": lambda x, y: ops.bit_shift(x, y, direction="LEFT"),
    "right_shift": lambda x, y: ops.bit_shift(x, y, direction="RIGHT"),
}
# Their operands have the dtype that holds them all.
_TESTS: dict[str, Callable[..., Node]] = {
    "equal": ops.equal,
    "not_equal": lambda x, y: x != y,
    "less": ops.less,
    "less_equal": ops.less_or_equal,
    "greater": ops.greater,
    "greater_equal": ops.greater_or_equal,
    "isnan": _if_float(ops.is_nan, False),
    "isinf": _if_float(ops.is_inf, False),
    "isfinite": _if_float(lambda x: abs(x) < math.inf, True),
    "signbit": _signbit,
}
_LOGIC: dict[str, Callable[..., Node]] = {
    "logical_and": ops.and_,
    "logical_or": ops.or_,
    "logical_xor": ops.xor,
    "logical_not": ops.not_,
}
_METHODS: dict[str, Callable[..., Node]] = {
    "matmul": products.matmul,
    "add.reduce": reductions.sum,
    "multiply.reduce": reductions.prod,
    "maximum.reduce": reductions.max,
    "minimum.reduce": reductions.min,
    "logical_and.reduce": reductions.all,
    "logical_or.reduce": reductions.any,
    "add.accumulate": sorting.cumsum,
    "multiply.accumulate": sorting.cumprod,
}
# With an array on its left, NumPy turns an operator into a call of the ufunc.
_REFLECTED = {
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "true_divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__",
    "remainder": "__rmod__",
    "power": "__rpow__",
    "matmul": "__rmatmul__",
    "bitwise_and": "__rand__",
    "bitwise_or": "__ror__",
    "bitwise_xor": "__rxor__",
    "equal": "__eq__",
    "not_equal": "__ne__",
    "less": "__gt__",
    "less_equal": "__ge__",
    "greater": "__lt__",
    "greater_equal": "__le__",
}


def call(
    ufunc: np.ufunc,
    method: str,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    caller: FrameType,
) -> Any:
    name = ufunc.__name__
    if (
        name in _REFLECTED
        and not kwargs
        and isinstance(args[-1], Node)
        and _is_at_an_operator(caller)
    ):
        left, right = args
        # A comparison passes a NumPy scalar on as an array.
        is_scalar = type(left) is np.ndarray and not left.ndim and _REFLECTED[name][2] != "r"
        return getattr(right, _REFLECTED[name])(left[()] if is_scalar else left)
    if method == "outer" and ufunc.signature is None:
        a, b = map(tensor, args)
        args, method = (a[(..., *[None] * rank_of(b))], b), "__call__"
    if method != "__call__":
        name, kwargs = f"{name}.{method}", {"axis": 0, **kwargs}
        kwargs = {key: it for key, it in kwargs.items() if key != "dtype" or it is not None}
    if name in _METHODS:
        return checked_call(f"numpy.{name}", _METHODS[name], args, kwargs)
    if name not in _ARITHMETIC and name not in _TESTS and name not in _LOGIC:
        raise unsupported(f"numpy.{name}")
    return checked_call(f"numpy.{name}", _elementwise, (ufunc, *args), kwargs)


def _is_at_an_operator(frame: FrameType) -> bool:
    """`array + node` must mean what `node + array` does, which converts nothing silently.

    NumPy does not say whether its ufunc was called for an operator, so this asks the caller's code.
    """
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("BINARY_", "COMPARE_OP"))


def _elementwise(ufunc: np.ufunc, *args: Any, dtype: Any = None) -> Any:
    name, values = ufunc.__name__, list(map(operand_of, args))
    if name in _LOGIC:
        return _LOGIC[name](*(converted(value, "bool") for value in values))
    if name in _TESTS:
        return _test(_TESTS[name], values)
    try:
        sample = ufunc(*map(stand_in, values), **({} if dtype is None else {"dtype": dtype}))
    except (TypeError, OverflowError, ValueError) as cause:
        raise _node_error(name, cause) from None
    result = _arrays.dtype_of(sample[0] if ufunc.nout > 1 else sample)
    nodes = [converted(value, result) for value in values]
    if result == "bool" and name == "invert":
        return ~nodes[0]
    outputs = _ARITHMETIC[name](*(converted(node, working_dtype(result)) for node in nodes))
    if ufunc.nout > 1:
        return tuple(converted(output, result) for output in outputs)
    return converted(outputs, result)


def _node_error(name: str, cause: Exception) -> Exception:
    kind = _RefusedTypes if isinstance(cause, TypeError) else InvalidArgumentError
    return kind(f"numpy.{name}: {cause}", "DTYPE_MISMATCH")


class _RefusedTypes(InvalidArgumentError, TypeError):
    """NumPy has no such operation for these dtypes either."""


def _test(formula: Callable[..., Node], values: list[Any]) -> Node:
    dtype = common_dtype(*values)
    kinds = [np.asarray(stand_in(value)).dtype.kind for value in values]
    if len(values) == 2 and set(kinds) <= set("iub"):
        limits = np.iinfo(dtype) if dtype not in ("bool", "float64") else None
        numbers = [int(value) for value in values if not isinstance(value, Node)]
        if dtype == "float64" or (
            limits and any(not limits.min <= n <= limits.max for n in numbers)
        ):
            return formula(_order(*map(tensor, values)), 0)
    return formula(*(converted(converted(it, dtype), working_dtype(dtype)) for it in values))


def _order(x: Node, y: Node) -> Node:
    """-1, 0 or 1, exactly, for integers that no one dtype holds."""
    a, b = converted(x, "uint64"), converted(y, "uint64")
    x_negative, y_negative = (converted(it, working_dtype(it._dtype)) < 0 for it in (x, y))
    less = ops.where(x_negative == y_negative, a < b, x_negative)
    return ops.where(less, -1, ops.cast((a != b) | (x_negative != y_negative), "int32"))
