"""Ops that work element by element. Operands broadcast as in NumPy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NoReturn

import numpy as np
from numpy.typing import DTypeLike

from .. import _arrays, _shapes
from .._errors import InvalidArgumentError
from .._node import Node, Operand
from .building import (
    ANY,
    BOOL,
    FLOATS,
    HALVES,
    NUMBERS,
    DTypes,
    Op,
    choice,
    flag,
    operand,
    operands,
    real,
    with_optional,
)


def _map(
    op_name: str,
    allowed: DTypes,
    values: Iterable[Operand],
    name: str | None,
    result: str | None = None,
    **settings: object,
) -> Node:
    with Op(op_name, name) as op:
        nodes = operands(allowed, *values)
        return op.node(nodes, result or nodes[0]._dtype, _broadcast(nodes), **settings)


def _broadcast(nodes: Iterable[Node]) -> _shapes.Shape:
    shape: _shapes.Shape = ()
    for node in nodes:
        shape = _shapes.broadcast(shape, node._shape)
    return shape


def add(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a + b`."""
    return _map("Add", NUMBERS, (a, b), name)


def sub(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a - b`."""
    return _map("Sub", NUMBERS, (a, b), name)


def mul(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a * b`."""
    return _map("Mul", NUMBERS, (a, b), name)


def div(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a / b`. For integers it rounds toward zero."""
    return _map("Div", NUMBERS, (a, b), name)


def mod(a: Operand, b: Operand, *, fmod: bool = False, name: str | None = None) -> Node:
    """`a % b`, which has the sign of `b`. With `fmod` it has that of `a`, as in C."""
    return _map("Mod", NUMBERS, (a, b), name, fmod=flag(fmod))


def pow(base: Operand, exponent: Operand, *, name: str | None = None) -> Node:
    """`base ** exponent`, in the dtype of `base`. The exponent may have another."""
    if isinstance(base, _arrays.PLAIN_VALUES) or isinstance(exponent, _arrays.PLAIN_VALUES):
        return _map("Pow", NUMBERS, (base, exponent), name)
    with Op("Pow", name) as op:
        nodes = operand(NUMBERS, base), operand(NUMBERS, exponent)
        return op.node(nodes, nodes[0]._dtype, _broadcast(nodes))


def power(base: Operand, exponent: Operand) -> Node:
    """The operator `**`, which as in NumPy drops no fraction, and computes in the wider dtype."""
    with Op("Pow", None):
        if isinstance(base, _arrays.PLAIN_VALUES) or isinstance(exponent, _arrays.PLAIN_VALUES):
            x, y = operands(NUMBERS, base, exponent)
        else:
            x, y = operand(NUMBERS, base), operand(NUMBERS, exponent)
        if x._dtype != y._dtype and (x._dtype not in FLOATS or y._dtype in FLOATS):
            # NumPy has no rule for bfloat16, all of whose values float32 holds.
            names = ("float32" if n._dtype == "bfloat16" else n._dtype for n in (x, y))
            wider = np.result_type(*names).name
            x = x if wider == x._dtype else cast(x, wider)
        if x._dtype not in FLOATS and y._value is not None and (y._value < 0).any():
            raise InvalidArgumentError(
                f"** would truncate a negative power of {x._dtype}; use gy.pow, or .astype(...) "
                "a float first",
                "DTYPE_MISMATCH",
            )
    return pow(x, y)


def true_divide(a: Operand, b: Operand) -> Node:
    """The operator `/`, which in Python never drops a fraction."""
    quotient = div(a, b)
    if quotient._dtype not in FLOATS:
        raise InvalidArgumentError(
            f"/ would truncate {quotient._dtype}; use // or gy.div, or .astype(...) a float first",
            "DTYPE_MISMATCH",
            {"op": "Div"},
        )
    return quotient


def floor_divide(a: Operand, b: Operand) -> Node:
    """The operator `//`, exactly as in NumPy. Flooring `a / b` would make 1 // 0.1 ten."""
    with Op("Div", None):
        x, y = operands(NUMBERS, a, b)
    if x._dtype in HALVES:
        return cast(floor_divide(cast(x, "float32"), cast(y, "float32")), x._dtype)
    quotient = div(x, y)
    if x._dtype == "uint8":
        return quotient
    rest = mod(x, y, fmod=True)
    truncated = round((x - rest) / y) if x._dtype in FLOATS else quotient
    floored = where(equal(rest, mod(x, y)), truncated, truncated - 1)
    return where(equal(y, 0), quotient, floored) if x._dtype in FLOATS else floored


def add_n(terms: Iterable[Operand], *, name: str | None = None) -> Node:
    """`sum`, taking a list of one or more."""
    return _map("Sum", NUMBERS, terms, name)


def maximum(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The greater of `a` and `b`, element by element."""
    return _map("Max", NUMBERS, (a, b), name)


def minimum(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The lesser of `a` and `b`, element by element."""
    return _map("Min", NUMBERS, (a, b), name)


_ELEMENTWISE_SPELLINGS = {
    "Sum": "x + {}",
    "Mean": "(x + {}) / 2",
    "Min": "gy.minimum(x, {})",
    "Max": "gy.maximum(x, {})",
}


def _across(
    op_name: str,
    allowed: DTypes,
    terms: tuple[Operand, ...],
    name: str | None,
    options: dict[str, object],
) -> Node:
    """Refuses the calls that someone who knows `numpy.sum` would mean as a reduction."""
    if unknown := options.keys() - {"axis", "axes", "keepdims", "dtype"}:
        raise TypeError(f"{op_name.lower()}() got an unexpected keyword argument {unknown.pop()!r}")
    has_axis = len(terms) == 2 and _could_be_axes(terms[1])
    if len(terms) == 1 or has_axis or options:
        axis = terms[1] if has_axis else options.get("axis", options.get("axes"))
        reduction = f"gy.reduce_{op_name.lower()}(x{'' if axis is None else f', axis={axis}'})"
        across = _ELEMENTWISE_SPELLINGS[op_name].format(
            axis if has_axis and axis is not None else "y"
        )
        with Op(op_name, name):
            raise _shapes.invalid(
                f"gy.{op_name.lower()} combines tensors, but NumPy would read this call as a "
                f"reduction. To reduce, write {reduction}; to work element by element, {across}"
            )
    return _map(op_name, allowed, terms, name)


def _could_be_axes(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "iu"
    items = value if isinstance(value, list | tuple | range) else [value]
    return value is None or all(isinstance(item, int | np.integer) for item in items)


def sum(*terms: Operand, name: str | None = None, **refused: NoReturn) -> Node:
    """The sum of two or more tensors, element by element. `reduce_sum` is for axes."""
    return _across("Sum", NUMBERS, terms, name, dict(refused))


def mean(*terms: Operand, name: str | None = None, **refused: NoReturn) -> Node:
    """The mean of two or more tensors, element by element. `reduce_mean` is for axes."""
    return _across("Mean", FLOATS, terms, name, dict(refused))


def min(*terms: Operand, name: str | None = None, **refused: NoReturn) -> Node:
    """The least of two or more tensors, element by element. `reduce_min` is for axes."""
    return _across("Min", NUMBERS, terms, name, dict(refused))


def max(*terms: Operand, name: str | None = None, **refused: NoReturn) -> Node:
    """The greatest of two or more tensors, element by element. `reduce_max` is for axes."""
    return _across("Max", NUMBERS, terms, name, dict(refused))


def clip(
    x: Operand, min: Operand | None = None, max: Operand | None = None, *, name: str | None = None
) -> Node:
    """`x`, held between two scalars."""
    with Op("Clip", name) as op:
        (data,), bounds = with_optional(NUMBERS, [x], [min, max])
        for bound in bounds:
            _shapes.check_scalar(None if bound is None else bound._shape, "each bound")
        return op.node((data, *bounds), data._dtype, data._shape)


def neg(x: Operand, *, name: str | None = None) -> Node:
    """`-x`."""
    return _map("Neg", NUMBERS, (x,), name)


def abs(x: Operand, *, name: str | None = None) -> Node:
    return _map("Abs", NUMBERS, (x,), name)


def sign(x: Operand, *, name: str | None = None) -> Node:
    return _map("Sign", NUMBERS, (x,), name)


def relu(x: Operand, *, name: str | None = None) -> Node:
    """`max(x, 0)`."""
    return _map("Relu", NUMBERS, (x,), name)


def sqrt(x: Operand, *, name: str | None = None) -> Node:
    return _map("Sqrt", FLOATS, (x,), name)


def reciprocal(x: Operand, *, name: str | None = None) -> Node:
    return _map("Reciprocal", FLOATS, (x,), name)


def exp(x: Operand, *, name: str | None = None) -> Node:
    return _map("Exp", FLOATS, (x,), name)


def log(x: Operand, *, name: str | None = None) -> Node:
    return _map("Log", FLOATS, (x,), name)


def sin(x: Operand, *, name: str | None = None) -> Node:
    return _map("Sin", FLOATS, (x,), name)


def cos(x: Operand, *, name: str | None = None) -> Node:
    return _map("Cos", FLOATS, (x,), name)


def tanh(x: Operand, *, name: str | None = None) -> Node:
    return _map("Tanh", FLOATS, (x,), name)


def erf(x: Operand, *, name: str | None = None) -> Node:
    return _map("Erf", FLOATS, (x,), name)


def floor(x: Operand, *, name: str | None = None) -> Node:
    return _map("Floor", FLOATS, (x,), name)


def ceil(x: Operand, *, name: str | None = None) -> Node:
    return _map("Ceil", FLOATS, (x,), name)


def round(x: Operand, *, name: str | None = None) -> Node:
    """Halves go to the even neighbour."""
    return _map("Round", FLOATS, (x,), name)


def sigmoid(x: Operand, *, name: str | None = None) -> Node:
    """`1 / (1 + exp(-x))`."""
    return _map("Sigmoid", FLOATS, (x,), name)


def softplus(x: Operand, *, name: str | None = None) -> Node:
    """`log(1 + exp(x))`."""
    return _map("Softplus", FLOATS, (x,), name)


def leaky_relu(x: Operand, alpha: float = 0.01, *, name: str | None = None) -> Node:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    return _map("LeakyRelu", FLOATS, (x,), name, alpha=real(alpha, "alpha"))


def elu(x: Operand, alpha: float = 1.0, *, name: str | None = None) -> Node:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _map("Elu", FLOATS, (x,), name, alpha=real(alpha, "alpha"))


def gelu(x: Operand, approximate: str = "none", *, name: str | None = None) -> Node:
    """`x` times the normal distribution function of `x`. `approximate` may be "tanh"."""
    form = choice(approximate, "approximate", "none", "tanh")
    return _map("Gelu", FLOATS, (x,), name, approximate=form)


def is_nan(x: Operand, *, name: str | None = None) -> Node:
    return _map("IsNaN", FLOATS, (x,), name, "bool")


def is_inf(
    x: Operand,
    *,
    detect_negative: bool = True,
    detect_positive: bool = True,
    name: str | None = None,
) -> Node:
    signs = {"detect_negative": flag(detect_negative), "detect_positive": flag(detect_positive)}
    return _map("IsInf", FLOATS, (x,), name, "bool", **signs)


def equal(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a == b`."""
    return _map("Equal", ANY, (a, b), name, "bool")


def less(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a < b`."""
    return _map("Less", NUMBERS, (a, b), name, "bool")


def less_or_equal(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a <= b`."""
    return _map("LessOrEqual", NUMBERS, (a, b), name, "bool")


def greater(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a > b`."""
    return _map("Greater", NUMBERS, (a, b), name, "bool")


def greater_or_equal(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a >= b`."""
    return _map("GreaterOrEqual", NUMBERS, (a, b), name, "bool")


def and_(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a & b`, for bools."""
    return _map("And", BOOL, (a, b), name)


def or_(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a | b`, for bools."""
    return _map("Or", BOOL, (a, b), name)


def xor(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a ^ b`, for bools."""
    return _map("Xor", BOOL, (a, b), name)


def not_(x: Operand, *, name: str | None = None) -> Node:
    """`~x`, for bools."""
    return _map("Not", BOOL, (x,), name)


def where(condition: Operand, a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a` where `condition` holds, and `b` elsewhere. Both are computed throughout."""
    with Op("Where", name) as op:
        nodes = operand(BOOL, condition, "bool"), *operands(ANY, a, b)
        return op.node(nodes, nodes[1]._dtype, _broadcast(nodes))


def cast(x: Operand, dtype: DTypeLike, *, name: str | None = None) -> Node:
    """`x.astype(dtype)`."""
    type_name = _arrays.dtype_name(dtype)
    return _map("Cast", ANY, (x,), name, type_name, to=type_name)


def cast_like(x: Operand, like: Operand, *, name: str | None = None) -> Node:
    """`x` in the dtype of `like`."""
    with Op("CastLike", name) as op:
        source, target = operand(ANY, x), operand(ANY, like)
        return op.node((source, target), target._dtype, source._shape)
