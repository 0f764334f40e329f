"""The shapes of matrix products."""

from __future__ import annotations

import re
from collections import Counter

from ... import _shapes
from ..._errors import InvalidArgumentError
from ..._shapes import Shape, Sizes, invalid, mismatch, text
from .facts import Facts

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def mat_mul(facts: Facts) -> Shape:
    return _product(*facts.shapes)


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


def gemm(facts: Facts) -> Shape:
    (a, b, c), settings = facts.shapes, facts.attributes
    shape = _product(_matrix(a, settings["transA"]), _matrix(b, settings["transB"]))
    _shapes.check_broadcasts_to(c, shape)
    return shape


def _matrix(shape: Shape, transposed: bool) -> Sizes:
    if shape is None:
        return None, None
    if len(shape) != 2:
        raise mismatch(f"it takes matrices, not shape {text(shape)}")
    return shape[::-1] if transposed else shape


def einsum(facts: Facts) -> Shape:
    shapes = [node._shape for node in facts.nodes if node is not None]
    return _contracted(*_parse(facts.attributes["equation"], len(shapes)), shapes)


def _parse(equation: str, count: int) -> tuple[list[str], str]:
    """The operands' terms and the result's, with one dot for each ellipsis."""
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
