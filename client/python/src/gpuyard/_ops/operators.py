"""Gives Node's operators their meaning."""

import numpy as np

from .. import _node
from .._errors import InvalidArgumentError
from .._node import Node, Operand
from . import functions as ops
from . import indexing
from .building import FLOATS, HALVES, NUMBERS, Op, is_untyped, operand, operands, share_a_dtype


def power(base: Operand, exponent: Operand) -> Node:
    """The operator `**`, which as in NumPy drops no fraction, and computes in the wider dtype."""
    with Op("Pow", None):
        if share_a_dtype(base, exponent):
            x, y = operands(NUMBERS, base, exponent)
        else:
            x, y = operand(NUMBERS, base), operand(NUMBERS, exponent)
        if x._dtype != y._dtype and (x._dtype not in FLOATS or y._dtype in FLOATS):
            # NumPy has no rule for bfloat16, all of whose values float32 holds.
            names = ("float32" if n._dtype == "bfloat16" else n._dtype for n in (x, y))
            wider = np.result_type(*names).name
            x = x if wider == x._dtype else ops.cast(x, wider)
        if x._dtype not in FLOATS and y._value is not None and (y._value < 0).any():
            raise InvalidArgumentError(
                f"** would truncate a negative power of {x._dtype}; use gy.pow, or .astype(...) "
                "a float first",
                "DTYPE_MISMATCH",
            )
    return ops.pow(base, exponent) if is_untyped(base) and is_untyped(exponent) else ops.pow(x, y)


def true_divide(a: Operand, b: Operand) -> Node:
    """The operator `/`, which in Python never drops a fraction."""
    quotient = ops.div(a, b)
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
        return ops.cast(floor_divide(ops.cast(x, "float32"), ops.cast(y, "float32")), x._dtype)
    quotient = ops.div(x, y)
    if x._dtype.startswith("uint"):
        return quotient
    rest = ops.mod(x, y, fmod=True)
    truncated = ops.round((x - rest) / y) if x._dtype in FLOATS else quotient
    floored = ops.where(ops.equal(rest, ops.mod(x, y)), truncated, truncated - 1)
    return ops.where(ops.equal(y, 0), quotient, floored) if x._dtype in FLOATS else floored


def install() -> None:
    _node.operators.update(
        abs=ops.abs,
        add=ops.add,
        and_=ops.and_,
        cast=ops.cast,
        equal=ops.equal,
        floor_divide=floor_divide,
        greater=ops.greater,
        greater_or_equal=ops.greater_or_equal,
        less=ops.less,
        less_or_equal=ops.less_or_equal,
        mod=ops.mod,
        mul=ops.mul,
        neg=ops.neg,
        not_=ops.not_,
        or_=ops.or_,
        power=power,
        sub=ops.sub,
        true_divide=true_divide,
        xor=ops.xor,
        index=indexing.index,
        transpose=ops.transpose,
        mat_mul=ops.mat_mul,
    )
