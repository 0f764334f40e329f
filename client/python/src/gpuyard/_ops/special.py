"""The op functions that do more than pass their arguments on, and other names for some."""

from __future__ import annotations

import builtins
import math
from collections.abc import Iterable
from typing import NoReturn, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from .. import _arrays, _shapes
from .._node import Node, Operand
from .._shapes import invalid
from . import generated, table
from .applying import apply, apply_all
from .building import FLOATS, NUMBERS, Op, check_dtype, constant, operand, operands, real
from .deciding import Deciding
from .specs import OpSpec

__all__ = [
    "add_n",
    "arg_max",
    "arg_min",
    "argmax",
    "argmin",
    "constant",
    "constant_of_shape",
    "einsum",
    "input",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "range",
    "split",
    "sum",
]

matmul = generated.mat_mul


def input(
    name: str,
    dtype: DTypeLike = "float32",
    shape: Iterable[SupportsIndex | None] | None = None,
) -> Node:
    """A tensor that each job supplies. None leaves a size, or the whole shape, open."""
    type_name = _arrays.dtype_name(dtype)
    sizes = None if shape is None else _shapes.declared(shape)
    if name is None:
        raise invalid("an input needs a name")
    return Op("Input", name).node((), type_name, sizes, dtype=type_name, shape=sizes)


def constant_of_shape(
    shape: Deciding, value: float = 0, dtype: DTypeLike | None = None, *, name: str | None = None
) -> Node:
    """`value` throughout, with nothing sent but the one number. Dtypes are as for `constant`."""
    with Op("ConstantOfShape", name):
        type_name = None if dtype is None else _arrays.dtype_name(dtype)
        fill = _arrays.to_array(value, "float32" if type_name == "bfloat16" else type_name)
        if fill.size != 1:
            raise invalid(f"the value must be one number, not {fill.size}")
    type_name = type_name or _arrays.dtype_of(fill)
    return apply(table.ConstantOfShape, name, shape, dtype=type_name, value=fill.item())


def range(
    start: float | Node,
    limit: float | Node | None = None,
    delta: float | Node = 1,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Node:
    """As `numpy.arange`. The default dtype is int64 for integers, and otherwise float32."""
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    with Op("Range", name) as op:
        allowed = NUMBERS if dtype is None else (check_dtype(NUMBERS, dtype),)
        numbers = [bound for bound in bounds if not isinstance(bound, Node)]
        if len(numbers) < len(bounds):
            nodes = operands(allowed, *bounds)
            for node in nodes:
                _shapes.check_scalar(node._shape, "each bound")
            return op.node(nodes, nodes[0]._dtype, (None,))
        whole = all(isinstance(number, SupportsIndex) for number in numbers)
        type_name = allowed[0] if dtype is not None else "int64" if whole else "float32"
        if type_name in FLOATS:
            first, end, step = (real(number, "each bound") for number in numbers)
        else:
            first, end, step = _arrays.to_array(numbers, "int64").tolist()
        shape = (_range_length(first, end, step),)
        return op.node((), type_name, shape, start=first, limit=end, delta=step, dtype=type_name)


def _range_length(start: float, limit: float, delta: float) -> int:
    if delta == 0 or not all(map(math.isfinite, (start, limit, (limit - start) / delta))):
        raise invalid(f"cannot count from {start} to {limit} in steps of {delta}")
    if isinstance(delta, int):
        return builtins.max(0, -int((start - limit) // delta))
    return builtins.max(0, math.ceil((limit - start) / delta))


def add_n(terms: Iterable[Operand], *, name: str | None = None) -> Node:
    """`sum`, taking a list of one or more."""
    return apply(table.Sum, name, terms)


def maximum(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The greater of `a` and `b`, element by element."""
    return apply(table.Max, name, (a, b))


def minimum(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The lesser of `a` and `b`, element by element."""
    return apply(table.Min, name, (a, b))


_ELEMENTWISE_SPELLINGS = {
    "Sum": "x + {}",
    "Mean": "(x + {}) / 2",
    "Min": "gy.minimum(x, {})",
    "Max": "gy.maximum(x, {})",
}


def _across(
    spec: OpSpec,
    terms: tuple[Operand, ...],
    name: str | None,
    options: dict[str, object],
) -> Node:
    """Refuses the calls that someone who knows `numpy.sum` would mean as a reduction."""
    op_name = spec.op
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
    return apply(spec, name, terms)


def _could_be_axes(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "iu"
    items = value if isinstance(value, list | tuple | builtins.range) else [value]
    return value is None or all(isinstance(item, int | np.integer) for item in items)


def sum(*terms: Operand, name: str | None = None, **refused: NoReturn) -> Node:
    """The sum of two or more tensors, element by element. `reduce_sum` is for axes."""
    return _across(table.Sum, terms, name, dict(refused))


def mean(*terms: Operand, name: str | None = None, **refused: NoReturn) -> Node:
    """The mean of two or more tensors, element by element. `reduce_mean` is for axes."""
    return _across(table.Mean, terms, name, dict(refused))


def min(*terms: Operand, name: str | None = None, **refused: NoReturn) -> Node:
    """The least of two or more tensors, element by element. `reduce_min` is for axes."""
    return _across(table.Min, terms, name, dict(refused))


def max(*terms: Operand, name: str | None = None, **refused: NoReturn) -> Node:
    """The greatest of two or more tensors, element by element. `reduce_max` is for axes."""
    return _across(table.Max, terms, name, dict(refused))


def arg_max(
    x: Operand,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    select_last_index: bool = False,
    name: str | None = None,
) -> Node:
    """Where the greatest element is along `axis`, or by default in the flattened tensor."""
    return _position(table.ArgMax, name, x, axis, keepdims, select_last_index)


def arg_min(
    x: Operand,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    select_last_index: bool = False,
    name: str | None = None,
) -> Node:
    """Where the least element is. See `arg_max`."""
    return _position(table.ArgMin, name, x, axis, keepdims, select_last_index)


argmax, argmin = arg_max, arg_min


def _position(
    spec: OpSpec, name: str | None, x: Operand, axis: int | None, keep: bool, last: bool
) -> Node:
    if axis is None:
        with Op(spec.op, name):
            data = operand(spec.dtypes, x)
            if keep and data._shape is None:
                raise invalid("keepdims needs an axis, or a tensor of known rank")
        rank = len(data._shape or ()) if keep else 0
        x, axis, keep = generated.reshape(data, [-1] + [1] * (rank - 1)), 0, rank > 0
    return apply(spec, name, x, axis=axis, keepdims=keep, select_last_index=last)


def einsum(equation: str, *tensors: Operand, name: str | None = None) -> Node:
    """As `numpy.einsum`, for one or two tensors."""
    with Op("Einsum", name):
        if not isinstance(equation, str):
            raise invalid('the equation comes first, as in einsum("ij,jk->ik", a, b)')
        if not 1 <= len(tensors) <= 2:
            raise invalid(f"it takes an equation and one or two tensors, not {len(tensors)}")
    return apply(table.Einsum, name, *(*tensors, None)[:2], equation=equation)


def split(x: Operand, parts: Deciding, axis: int = 0, *, name: str | None = None) -> list[Node]:
    """Cuts `x` into parts of these sizes, or into so many equal ones, but for a smaller last."""
    sizes, count = (parts, None) if isinstance(parts, Iterable | Node) else (None, parts)
    return apply_all(table.Split, name, x, sizes, axis=axis, num_outputs=count)
