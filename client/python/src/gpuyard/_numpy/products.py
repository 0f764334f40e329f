"""NumPy's products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _shapes
from .._node import Node
from .._ops import functions as ops
from .dispatch import implements, unsupported
from .tensors import (
    axes_of,
    converted,
    flat,
    known_size,
    product,
    promoted,
    rank_of,
    reshaped,
    size_of,
    sizes_of,
    tensor,
)


def _promoting(formula: Callable[..., Node], *values: Any, dtype: Any = None) -> Node:
    nodes = list(map(tensor, values))
    nodes = promoted(*nodes) if dtype is None else [converted(node, dtype) for node in nodes]
    if nodes[0]._dtype != "bool":
        return formula(*nodes)
    return converted(formula(*(converted(node, "int64") for node in nodes)), "bool")


@implements("linalg.matmul")
def matmul(a: Any, b: Any, *, dtype: Any = None) -> Node:
    return _promoting(ops.mat_mul, a, b, dtype=dtype)


@implements("dot")
def dot(a: Any, b: Any, out: None = None) -> Node:
    x, y = tensor(a), tensor(b)
    if () in (x._shape, y._shape):
        return _promoting(ops.mul, x, y)
    return matmul(x, y) if rank_of(y) <= 2 else tensordot(x, y, (-1, -2))


@implements("vdot")
def vdot(a: Any, b: Any) -> Node:
    return matmul(flat(tensor(a)), flat(tensor(b)))


@implements("inner")
def inner(a: Any, b: Any) -> Node:
    x, y = tensor(a), tensor(b)
    return dot(x, y) if () in (x._shape, y._shape) else tensordot(x, y, (-1, -1))


@implements("outer", "linalg.outer")
def outer(a: Any, b: Any, out: None = None) -> Node:
    return _promoting(ops.mul, flat(tensor(a))[:, None], flat(tensor(b)))


@implements("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    x, y = tensor(a), tensor(b)
    pair = axes if isinstance(axes, list | tuple) else (range(-axes, 0), range(axes))
    left, right = axes_of(x, pair[0]), axes_of(y, pair[1])
    x_sizes, y_sizes = sizes_of(x), sizes_of(y)
    pairs = [(x_sizes[i], y_sizes[j]) for i, j in zip(left, right, strict=False)]
    differ = any(isinstance(i, int) and isinstance(j, int) and i != j for i, j in pairs)
    if differ or len(left) != len(right):
        raise _shapes.mismatch(f"axes {left} of {x!r} do not match axes {right} of {y!r}")
    rows = [axis for axis in range(len(x_sizes)) if axis not in left]
    columns = [axis for axis in range(len(y_sizes)) if axis not in right]

    def matrix(node: Node, sizes: list[Any], *groups: list[int]) -> Node:
        arranged = ops.transpose(node, groups[0] + groups[1])
        return reshaped(arranged, [product([sizes[axis] for axis in it]) for it in groups])

    result = matmul(matrix(x, x_sizes, rows, left), matrix(y, y_sizes, right, columns))
    return reshaped(result, [x_sizes[axis] for axis in rows] + [y_sizes[axis] for axis in columns])


@implements("einsum")
def einsum(equation: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> Node:
    if not isinstance(equation, str):
        raise unsupported("numpy.einsum with lists of subscripts", "write its equation as text")

    def formula(*nodes: Node) -> Node:
        left, arrow, result = equation.replace(" ", "").partition("->")
        terms = left.split(",")
        if len(nodes) <= 2 or len(terms) != len(nodes):
            return ops.einsum(equation, *nodes)
        dots = "..." if "..." in left else ""
        if not arrow:
            result = dots + "".join(
                sorted(it for it in left if it.isalpha() and left.count(it) == 1)
            )
        # From the left, keeping the labels that a later operand or the result has.
        term, node = terms[0], nodes[0]
        for place in range(1, len(nodes) - 1):
            both, later = f"{term},{terms[place]}", "".join([*terms[place + 1 :], result])
            term = dots + "".join(it for it in dict.fromkeys(both) if it.isalpha() and it in later)
            node = ops.einsum(f"{both}->{term}", node, nodes[place])
        return ops.einsum(f"{term},{terms[-1]}->{result}", node, nodes[-1])

    return _promoting(formula, *operands, dtype=dtype)


@implements("cov")
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Node:
    parts = [converted(part, "float64") for part in (m, y) if part is not None]
    x = ops.concat([it[None] if rank_of(it) == 1 else it if rowvar else it.T for it in parts])
    x -= x.mean(1, keepdims=True)
    freedom = converted(size_of(x, 1), "float64") - (int(not bias) if ddof is None else ddof)
    result = x @ x.T / ops.relu(freedom)
    return result[0, 0] if known_size(x, 0, "numpy.cov") == 1 else result


@implements("corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Node:
    c = cov(x, y, rowvar)
    if c.ndim == 0:
        return c / c
    deviations = ops.sqrt(c.diagonal())
    return ops.clip(c / deviations[:, None] / deviations, -1, 1)


@implements("linalg.matrix_power")
def matrix_power(a: Node, n: int) -> Node:
    if (n := _shapes.integer(n, "the exponent")) < 0:
        raise unsupported("numpy.linalg.matrix_power with a negative exponent")
    if rank_of(a) < 2 or (a._shape and _shapes.differ(*a._shape[-2:])):
        raise _shapes.mismatch(f"only square matrices have powers, not {a!r}")
    if n == 0:
        return ops.expand(
            ops.eye_like(ops.constant_of_shape(sizes_of(a)[-2:], 0, a._dtype)), ops.shape(a)
        )
    if n == 1:
        return a
    half = matrix_power(a, n // 2)
    return matmul(matmul(half, half), a) if n % 2 else matmul(half, half)
