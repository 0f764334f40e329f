"""What all op functions share: operands, attributes, and errors that name the op."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from google.protobuf import json_format
from numpy.typing import DTypeLike

from .. import _api, _arrays
from .._api import messages
from .._arrays import Value
from .._errors import InvalidArgumentError
from .._node import Node, Operand
from .._residents import ResidentTensor
from .._shapes import Shape, invalid

DTypes: TypeAlias = tuple[str, ...]

HALVES: DTypes = ("float16", "bfloat16")
FLOATS: DTypes = ("float32", "float64", *HALVES)
INDICES: DTypes = ("int32", "int64")
INTEGERS: DTypes = (*INDICES, "uint8", "int8", "int16", "uint16", "uint32", "uint64")
NUMBERS: DTypes = (*FLOATS, *INTEGERS)
ANY: DTypes = (*NUMBERS, "bool")

# Attributes are doubles, which hold integers exactly up to here. No axis is as long.
LARGEST_BOUND = 2**53 - 1

# A node made of no more numbers than this is built in float64 as well.
_MOST_UNTYPED = 1024

VALUE = _api.tag("Node", "value")


class Op:
    """Makes one node. A mistake that is raised inside its `with` block names it."""

    __slots__ = ("_name", "_op")

    def __init__(self, op: str, name: str | None) -> None:
        self._op = op
        self._name = name

    def __enter__(self) -> Op:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InvalidArgumentError) and "op" not in error.fields:
            op, name = self._op, self._name
            error.message = f"{op} {name!r}: {error.message}" if name else f"{op}: {error.message}"
            error.fields.update({"op": op, "node": name} if name else {"op": op})

    def node(
        self, inputs: tuple[Node | None, ...], dtype: str, shape: Shape, /, **settings: object
    ) -> Node:
        """An input that is None is skipped, as is such an attribute."""
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        encoded = attributes(**settings) if settings else b""
        return Node(self._op, inputs, dtype, shape, self._name, encoded)


def constant(value: Value, dtype: DTypeLike | None = None, *, name: str | None = None) -> Node:
    """A copy of `value`. Without `dtype`, NumPy values keep theirs and Python's are float32."""
    if isinstance(value, ResidentTensor):
        raise invalid("a resident tensor enters a graph through gy.input(...) and `inputs`")
    type_name = None if dtype is None else _arrays.dtype_name(dtype)
    # A float zero is left out because the cache would take -0.0 for 0.0.
    if type(value) is int or (type(value) is float and value != 0):
        array, encoded = _number(value, type_name)
    else:
        array, encoded = _snapshot(value, type_name)
    return Node("Constant", (), _arrays.dtype_of(array), array.shape, name, encoded, array)


def _snapshot(value: Value, dtype: str | None) -> tuple[_arrays.Array, bytes]:
    """A small value comes with its encoding. How others travel depends on their graph."""
    if isinstance(value, np.ndarray) and dtype and value.dtype.kind in "iubf":
        _arrays.check_convertible(value)
        array = value
    else:
        array = _arrays.to_array(value, dtype, cast=True)
    array = np.array(_arrays.convert(array, dtype or _arrays.dtype_of(array)), order="C")
    return array, _arrays.inline_tensor(VALUE, "", array) if _arrays.is_small(array) else b""


_number = functools.lru_cache(maxsize=1024, typed=True)(_snapshot)


def is_untyped(value: object) -> bool:
    """True for Python's numbers, short lists of them, and nodes that were computed from those."""
    if isinstance(value, Node):
        return value._as_float64 is not None
    if isinstance(value, list | tuple):
        return len(value) <= _MOST_UNTYPED and all(type(item) in (int, float) for item in value)
    return type(value) in (int, float)


def share_a_dtype(*values: Operand) -> bool:
    """For operands that need not have one dtype: whether one takes that of the other."""
    if any(isinstance(value, _arrays.PLAIN_VALUES) for value in values):
        return True
    floats = all(isinstance(value, Node) and value._dtype in FLOATS for value in values)
    return floats and any(map(is_untyped, values))


def operands(allowed: DTypes, *values: Operand, dtype: str | None = None) -> tuple[Node, ...]:
    """Nodes of one dtype. Numbers, lists and untyped nodes take that of the others."""
    nodes: list[Any] = list(values)
    plain, untyped = [], False
    for place, value in enumerate(values):
        if not isinstance(value, Node):
            if isinstance(value, _arrays.PLAIN_VALUES):
                plain.append(place)
                continue
            value = nodes[place] = constant(value)
        elif value._as_float64 is not None:
            plain.append(place)
            untyped = True
            continue
        if dtype is not None and dtype != value._dtype:
            raise _differ(dtype, value._dtype)
        dtype = value._dtype
    if untyped:
        dtype = dtype or "float32"
        if dtype not in FLOATS:
            raise _differ(dtype, "float32")
    if dtype is not None:
        check_dtype(allowed, dtype)
    elif len(plain) > 1:
        dtype = _widest_float(values)
    for place in plain:
        nodes[place] = operand(allowed, values[place], dtype)
        dtype = nodes[place]._dtype
    return tuple(nodes)


def _differ(a: str, b: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the operands are {a} and {b}; nothing is converted silently, "
        "so give them one dtype with .astype(...)",
        "DTYPE_MISMATCH",
    )


def _widest_float(values: Iterable[Operand]) -> str | None:
    """Where no operand is a node or an array, NumPy floats decide, wherever they stand."""
    dtypes = [_arrays.own_dtype(value) for value in values]
    floats = [dtype for dtype in dtypes if dtype is not None and dtype.kind == "f"]
    return _arrays.dtype_name(np.result_type(*floats)) if floats else None


def operand(allowed: DTypes, value: Operand, plain_dtype: str | None = None) -> Node:
    """`value` as a node. Arrays keep their dtype, and numbers and lists take `plain_dtype`."""
    if isinstance(value, Node):
        node = value
        if node._as_float64 is not None and plain_dtype == "float64":
            node = node._as_float64
        elif node._as_float64 is not None and plain_dtype in HALVES:
            node = Op("Cast", None).node((node,), plain_dtype, node._shape, to=plain_dtype)
    elif not isinstance(value, _arrays.PLAIN_VALUES):
        node = constant(value)
    elif isinstance(value, list | tuple) and _arrays.holds_arrays(value):
        node = constant(_arrays.to_array(value, plain_dtype))
    elif plain_dtype == "bfloat16":  # The server rounds it, so that ml_dtypes is not needed.
        wide = constant(value, "float32")
        node = Op("Cast", None).node((wide,), plain_dtype, wide._shape, to=plain_dtype)
    else:
        node = constant(value, plain_dtype)
    check_dtype(allowed, node._dtype)
    return node


def check_dtype(allowed: DTypes, dtype: DTypeLike) -> str:
    if isinstance(dtype, str) and dtype in allowed:
        return dtype
    name = _arrays.dtype_name(dtype)
    if name not in allowed:
        raise InvalidArgumentError(
            f"it takes {', '.join(allowed)} here, not {name}", "DTYPE_MISMATCH"
        )
    return name


def real(value: float, what: str) -> float:
    _arrays.check_convertible(value)
    try:
        return float(value)
    except (TypeError, ValueError):
        raise invalid(f"{what} must be a number, not {value!r}") from None


def choice(value: str, what: str, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise invalid(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def flag(value: bool) -> int:
    return 1 if value else 0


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
