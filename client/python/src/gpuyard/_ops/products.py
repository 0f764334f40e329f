"""Matrix products."""

from __future__ import annotations

import re
from collections import Counter

from .. import _shapes
from .._errors import InvalidArgumentError
from .._node import Node, Operand
from .._shapes import Shape, Sizes, invalid, mismatch, text
from .building import NUMBERS, Op, flag, operands, real, with_optional

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def mat_mul(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a @ b`, as `numpy.matmul`."""
    with Op("MatMul", name) as op:
        x, y = operands(NUMBERS, a, b)
        return op.node((x, y), x._dtype, _product(x._shape, y._shape))


matmul = mat_mul


def _product(a: Shape, b: Shape) -> Shape:
    def cannot(cause: str) -> InvalidArgumentError:
        return mismatch(f"cannot multiply shapes {text(a)} and {text(b)}: {cause}")

    if () in (a, b):
        raise cannot("use * for a scalar")
    if a is None or b is None:
        return None
    columns, rows = a[-1], b[0] if len(b) == 1 else b[-2]
    if _shapes.differ(columns, rows):
        raise cannot(f"the first has {columns} columns, the second {rows} rows")
    try:
        batch = _shapes.broadcast(a[:-2], b[:-2]) or ()
    except InvalidArgumentError:
        raise cannot("their batch dimensions do not broadcast") from None
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def gemm(
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    name: str | None = None,
) -> Node:
    """`alpha * a @ b + beta * c`, for two matrices, either of which may be transposed first."""
    with Op("Gemm", name) as op:
        (x, y), (bias,) = with_optional(NUMBERS, [a, b], [c])
        shape = _product(_matrix(x._shape, trans_a), _matrix(y._shape, trans_b))
        _shapes.check_broadcasts_to(None if bias is None else bias._shape, shape)
        return op.node(
            (x, y, bias),
            x._dtype,
            shape,
            alpha=real(alpha, "alpha"),
            beta=real(beta, "beta"),
            transA=flag(trans_a),
            transB=flag(trans_b),
        )


def _matrix(shape: Shape, transposed: bool) -> Sizes:
    if shape is None:
        return None, None
    if len(shape) != 2:
        raise mismatch(f"it takes matrices, not shape {text(shape)}")
    return shape[::-1] if transposed else shape


def einsum(equation: str, *tensors: Operand, name: str | None = None) -> Node:
    """As `numpy.einsum`, for one or two tensors."""
    with Op("Einsum", name) as op:
        if not 1 <= len(tensors) <= 2:
            raise invalid(f"it takes an equation and one or two tensors, not {len(tensors)}")
        terms, result = _parse(equation, len(tensors))
        nodes = operands(NUMBERS, *tensors)
        shape = _contracted(terms, result, [node._shape for node in nodes])
        return op.node(nodes, nodes[0]._dtype, shape, equation=equation)


def _parse(equation: str, count: int) -> tuple[list[str], str]:
    """The operands' terms and the result's, with one dot for each ellipsis."""
    if not isinstance(equation, str):
        raise invalid('the equation comes first, as in einsum("ij,jk->ik", a, b)')
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != count or not all(map(_TERM.fullmatch, [*terms, result])):
        raise invalid(f"equation {equation!r} must have a term of letters for each of {count}")
    uses = Counter(filter(str.isalpha, left))
    if not arrow:
        result = "..." + "".join(sorted(label for label in uses if uses[label] == 1))
    for label in filter(str.isalpha, result):
        if label not in uses or result.count(label) > 1:
            raise invalid(f"the result of {equation!r} repeats {label!r}, or no operand has it")
    return [term.replace("...", ".") for term in terms], result.replace("...", ".")


def _contracted(terms: list[str], result: str, shapes: list[Shape]) -> Shape:
    sizes: dict[str, Shape] = {".": ()}
    for term, shape in zip(terms, shapes, strict=True):
        for label, part in _sizes_by_label(term, shape).items():
            sizes[label] = _shapes.broadcast(sizes.get(label, ()), part)
    joined: Sizes = ()
    for label in result:
        if (part := sizes[label]) is None:
            return None
        joined += part
    return joined


def _sizes_by_label(term: str, shape: Shape) -> dict[str, Shape]:
    if shape is None:
        return {label: None if label == "." else (None,) for label in term}
    spare = len(shape) - len(term.replace(".", ""))
    if spare < 0 or (spare and "." not in term):
        raise mismatch(f"term {term.replace('.', '...')!r} does not fit shape {text(shape)}")
    parts: dict[str, Shape] = {}
    for label in term:
        rank = spare if label == "." else 1
        part, shape = shape[:rank], shape[rank:]
        if (earlier := parts.get(label)) and _shapes.differ(earlier[0], part[0]):
            raise mismatch(f"the diagonal {label!r} has sizes {earlier[0]} and {part[0]}")
        parts[label] = part
    return parts
