"""One function for each op, named after it in snake case. Results follow ONNX."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol, SupportsIndex, TypeAlias

import numpy as np
from google.protobuf import json_format
from numpy.typing import ArrayLike, DTypeLike

from . import _arrays, _shapes
from ._api import messages
from ._errors import InvalidArgumentError
from ._node import Node
from ._residents import ResidentTensor
from ._shapes import Integers, Shape


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Value: TypeAlias = ArrayLike | SupportsDLPack
Operand: TypeAlias = Node | Value

# Attributes are doubles, which hold integers exactly up to here. No axis is as long.
LARGEST_BOUND = 2**53 - 1


def input(
    name: str,
    dtype: DTypeLike = "float32",
    shape: Iterable[SupportsIndex | None] | None = None,
) -> Node:
    """A tensor that each job supplies. None leaves a size, or the whole shape, open."""
    type_name = _arrays.dtype_name(dtype)
    sizes = None if shape is None else _shapes.declared(shape)
    if name is None:
        raise InvalidArgumentError("an input needs a name", "INVALID_GRAPH")
    return Node("Input", (), type_name, sizes, name, attributes(dtype=type_name, shape=sizes))


def constant(value: Value, dtype: DTypeLike | None = None, *, name: str | None = None) -> Node:
    """A copy of `value`. Without `dtype` an array keeps its own, and Python numbers are float32."""
    if isinstance(value, ResidentTensor):
        raise InvalidArgumentError(
            "a resident tensor enters a graph through gy.input(...) and `inputs`", "INVALID_GRAPH"
        )
    type_name = None if dtype is None else _arrays.dtype_name(dtype)
    # A float zero is left out because the cache would take -0.0 for 0.0.
    if type(value) is int or (type(value) is float and value != 0):
        array = _number(value, type_name)
    else:
        array = _snapshot(value, type_name)
    return Node("Constant", (), _arrays.dtype_of(array), array.shape, name, value=array)


def _snapshot(value: Value, dtype: str | None) -> _arrays.Array:
    if isinstance(value, np.ndarray) and dtype and value.dtype.kind in "iubf":
        array = value
    else:
        array = _arrays.to_array(value, dtype)
    return np.array(_arrays.convert(array, dtype or _arrays.dtype_of(array)), order="C")


_number = functools.lru_cache(maxsize=1024, typed=True)(_snapshot)


def random_uniform(
    shape: Integers,
    dtype: DTypeLike = "float32",
    *,
    low: float = 0.0,
    high: float = 1.0,
    seed: int | None = None,
    name: str | None = None,
) -> Node:
    """Values in [low, high). A seed gives the same ones in every job and on every device."""
    type_name, sizes = _arrays.dtype_name(dtype), _shapes.fixed(shape)
    settings = attributes(
        dtype=type_name,
        shape=sizes,
        low=float(low),
        high=float(high),
        seed=None if seed is None else _shapes.integers([seed], "seeds")[0],
    )
    return Node("RandomUniform", (), type_name, sizes, name, settings)


def identity(x: Operand, *, name: str | None = None) -> Node:
    """`x`, on the device of the current scope."""
    return _apply("Identity", (x,), name)


def neg(x: Operand, *, name: str | None = None) -> Node:
    """`-x`."""
    return _apply("Neg", (x,), name)


def add(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a + b`."""
    return _apply("Add", (a, b), name)


def sub(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a - b`."""
    return _apply("Sub", (a, b), name)


def mul(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a * b`."""
    return _apply("Mul", (a, b), name)


def div(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a / b`."""
    return _apply("Div", (a, b), name)


def mat_mul(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a @ b`, as `numpy.matmul`."""
    return _apply("MatMul", (a, b), name, _shapes.mat_mul)


matmul = mat_mul


def sum(*terms: Operand, name: str | None = None) -> Node:
    """The terms added to each other, element by element. It reduces no axis."""
    return _apply("Sum", terms, name)


def add_n(terms: Iterable[Operand], *, name: str | None = None) -> Node:
    """`sum`, taking a list."""
    return _apply("Sum", tuple(terms), name)


def reshape(
    x: Operand, shape: Integers, *, allowzero: bool = False, name: str | None = None
) -> Node:
    """One size may be -1. A 0 copies the size that `x` has there, unless `allowzero` is set."""
    sizes = _shapes.integers(shape, "sizes")
    settings = attributes(shape=sizes, allowzero=1 if allowzero else None)
    return _apply("Reshape", (x,), name, lambda s: _shapes.reshape(s, sizes, allowzero), settings)


def squeeze(x: Operand, axes: Integers | None = None, *, name: str | None = None) -> Node:
    """Drops axes of size 1: those given, or all."""
    chosen = None if axes is None else _shapes.integers(axes, "axes")
    if chosen == []:
        return identity(x, name=name)
    settings = attributes(axes=chosen)
    return _apply("Squeeze", (x,), name, lambda s: _shapes.squeeze(s, chosen), settings)


def unsqueeze(x: Operand, axes: Integers, *, name: str | None = None) -> Node:
    """Inserts axes of size 1, at these places in the result."""
    chosen = _shapes.integers(axes, "axes")
    settings = attributes(axes=chosen)
    return _apply("Unsqueeze", (x,), name, lambda s: _shapes.unsqueeze(s, chosen), settings)


def slice(
    x: Operand,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
    *,
    name: str | None = None,
) -> Node:
    """ONNX's Slice, which clamps its bounds. `x[...]` is the everyday form."""
    first = _bounds(starts, "starts")
    bounds = {
        "starts": first,
        "ends": _bounds(ends, "ends"),
        "axes": _shapes.integers(range(len(first)) if axes is None else axes, "axes"),
        "steps": [1] * len(first) if steps is None else _bounds(steps, "steps"),
    }
    return _apply("Slice", (x,), name, lambda s: _shapes.slice(s, **bounds), attributes(**bounds))


def _bounds(values: Integers, what: str) -> list[int]:
    return [min(max(v, -LARGEST_BOUND), LARGEST_BOUND) for v in _shapes.integers(values, what)]


def _elementwise(*shapes: Shape) -> Shape:
    return functools.reduce(_shapes.broadcast, shapes)


def _apply(
    op: str,
    operands: tuple[Operand, ...],
    name: str | None,
    shape_rule: Callable[..., Shape] = _elementwise,
    settings: bytes = b"",
) -> Node:
    """Makes a node whose operands and result all have one dtype."""
    try:
        nodes = _as_nodes(operands)
        shape = shape_rule(*[node._shape for node in nodes])
    except InvalidArgumentError as error:
        error.message = f"{op} {name!r}: {error.message}" if name else f"{op}: {error.message}"
        error.fields.update({"op": op, "node": name} if name else {"op": op})
        raise
    return Node(op, nodes, nodes[0]._dtype, shape, name, settings)


def _as_nodes(operands: tuple[Any, ...]) -> tuple[Node, ...]:
    if not operands:
        raise InvalidArgumentError("it needs at least one operand", "INVALID_GRAPH")
    nodes = list(operands)
    dtype, plain = None, []
    for place, operand in enumerate(operands):
        if not isinstance(operand, Node):
            if isinstance(operand, _arrays.PLAIN_VALUES):
                plain.append(place)
                continue
            operand = nodes[place] = constant(operand)
        if dtype not in (None, operand._dtype):
            raise InvalidArgumentError(
                f"the operands are {dtype} and {operand._dtype}; nothing is converted silently, "
                "so give them one dtype",
                "DTYPE_MISMATCH",
            )
        dtype = operand._dtype
    for place in plain:
        nodes[place] = constant(operands[place], dtype)
        dtype = nodes[place]._dtype
    return tuple(nodes)


def attributes(**settings: object) -> bytes:
    """A Node message that holds just these attributes. Those that are None are left out."""
    return _encode(json.dumps({k: _exact(v) for k, v in settings.items() if v is not None}))


def _exact(value: object) -> object:
    """Spells as text the numbers that JSON would lose."""
    if isinstance(value, list | tuple):
        return [_exact(item) for item in value]
    if isinstance(value, int) and abs(value) > LARGEST_BOUND:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


@functools.lru_cache(maxsize=1024)
def _encode(settings: str) -> bytes:
    node = json_format.ParseDict({"attributes": json.loads(settings)}, messages.Node())
    # The server caches by a graph's bytes, so a map must always come in one order.
    return bytes(node.SerializeToString(deterministic=True))
