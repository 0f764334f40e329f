"""Ops that make tensors out of shapes and numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import SupportsIndex

from numpy.typing import DTypeLike

from .. import _arrays, _shapes
from .._node import Node, Operand
from .._shapes import invalid, mismatch
from .building import ANY, FLOATS, NUMBERS, Op, check_dtype, operand, operands, real
from .deciding import Deciding, deciding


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
    with Op("ConstantOfShape", name) as op:
        type_name = None if dtype is None else _arrays.dtype_name(dtype)
        fill = _arrays.to_array(value, "float32" if type_name == "bfloat16" else type_name)
        if fill.size != 1:
            raise invalid(f"the value must be one number, not {fill.size}")
        return _of_shape(op, shape, type_name or _arrays.dtype_of(fill), value=fill.item())


def random_uniform(
    shape: Deciding,
    dtype: DTypeLike = "float32",
    *,
    low: float = 0.0,
    high: float = 1.0,
    seed: int | None = None,
    name: str | None = None,
) -> Node:
    """Values in [low, high). A seed gives the same ones in every job and on every device."""
    with Op("RandomUniform", name) as op:
        return _random(op, shape, dtype, seed, low=real(low, "low"), high=real(high, "high"))


def random_normal(
    shape: Deciding,
    dtype: DTypeLike = "float32",
    *,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int | None = None,
    name: str | None = None,
) -> Node:
    """Normal values with the standard deviation `scale`. A seed acts as in `random_uniform`."""
    with Op("RandomNormal", name) as op:
        return _random(op, shape, dtype, seed, mean=real(mean, "mean"), scale=real(scale, "scale"))


def _random(op: Op, shape: Deciding, dtype: DTypeLike, seed: int | None, **settings: float) -> Node:
    chosen = None if seed is None else _shapes.integer(seed, "the seed")
    return _of_shape(op, shape, check_dtype(FLOATS, dtype), seed=chosen, **settings)


def _of_shape(op: Op, shape: Deciding, dtype: str, **settings: object) -> Node:
    sizes = deciding(shape, "sizes")
    _shapes.check_sizes(sizes.known)
    return op.node(
        (sizes.node,), dtype, sizes.known, dtype=dtype, shape=sizes.attribute, **settings
    )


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
        return max(0, -int((start - limit) // delta))
    return max(0, math.ceil((limit - start) / delta))


def eye_like(
    x: Operand, dtype: DTypeLike | None = None, *, k: int = 0, name: str | None = None
) -> Node:
    """A matrix of the shape of `x`, with ones on diagonal `k` and zeros elsewhere."""
    with Op("EyeLike", name) as op:
        like = operand(ANY, x)
        shape = (None, None) if like._shape is None else like._shape
        if len(shape) != 2:
            raise mismatch(f"it takes a matrix, not shape {_shapes.text(shape)}")
        type_name = like._dtype if dtype is None else _arrays.dtype_name(dtype)
        return op.node((like,), type_name, shape, dtype=type_name, k=_shapes.integer(k, "k"))
