"""Node: one op applied to other nodes."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import _shapes
from ._api import messages
from ._array_methods import ArrayMethods
from ._arrays import Array, Value, numpy_dtype
from ._errors import InvalidArgumentError, user_location
from ._onnx_file import ModelSource

# The op functions behind Node's operators. They are written in terms of Node, so _ops/operators.py
# and _numpy/ supply them.
operators: dict[str, Callable[..., Node]] = {}

# The device hint for new nodes, and the nodes whose device they must share.
scope: ContextVar[tuple[str, tuple[Node, ...]]] = ContextVar("gpuyard_scope", default=("", ()))

_serials = itertools.count()


@functools.lru_cache(maxsize=1024)
def _encode(op: str, device: str) -> bytes:
    return bytes(messages.Node(op=op, device=device).SerializeToString())


class _OnlyOnTheClass:
    """NumPy looks for `__array_ufunc__` on the class.

    Masked arrays look on the object, and leave an operator to it only if they find None.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, node: object, owner: object) -> Callable[..., Any] | None:
        return self._method if node is None else None


class Node(ArrayMethods):
    """A tensor that a job will compute. Op functions and operators make them; they never change.

    Nodes belong to no graph or pool: a job runs whatever its outputs depend on.
    """

    __slots__ = (
        "__weakref__",
        "_as_float64",
        "_colocated",
        "_device",
        "_dtype",
        "_fault",
        "_fields",
        "_graph",
        "_inputs",
        "_location",
        "_model",
        "_name",
        "_op",
        "_output",
        "_serial",
        "_shape",
        "_sizes",
        "_value",
    )

    def __init__(
        self,
        op: str,
        inputs: tuple[Node | None, ...],
        dtype: str,
        shape: _shapes.Shape,
        name: str | None,
        attributes: bytes = b"",
        value: Array | None = None,
    ) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise InvalidArgumentError(f"a node's name must be text, not {name!r}", "INVALID_GRAPH")
        self._op = op
        self._inputs = inputs
        self._dtype = dtype
        self._shape = shape
        self._name = name
        self._value = value
        self._model: ModelSource | None = None
        # The reason and message to report if this node fails on its data, in place of the server's.
        self._fault: tuple[str, str] | None = None
        # For a Shape node, what is known of its elements.
        self._sizes: _shapes.Shape = None
        # A node that comes from Python's numbers alone has no dtype of the user's choosing. This
        # is the same computation in float64, which stands for it beside a float64 operand.
        self._as_float64: Node | None = None
        # Which of its op's outputs it is. A later one has the first as its only input.
        self._output = 0
        self._device, self._colocated = scope.get()
        # The part of its Node message that is the same in every graph.
        self._fields = _encode(op, self._device) + attributes
        self._location = user_location()
        # Rises along every edge, so sorting by it orders a graph.
        self._serial = next(_serials)
        # The graph last compiled with this as its newest output, and the key to it.
        self._graph: tuple[object, Any] | None = None

    @property
    def op(self) -> str:
        return self._op

    @property
    def name(self) -> str | None:
        """The name it was given. Without one, it is called after its output key or its op."""
        return self._name

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._dtype)

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """None stands for a size, or a whole shape, that depends on the inputs."""
        return self._shape

    @property
    def ndim(self) -> int | None:
        """None if the rank depends on the inputs."""
        return None if self._shape is None else len(self._shape)

    @property
    def size(self) -> int | None:
        """The number of elements, or None if that depends on the inputs."""
        return _shapes.count(self._shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int | None:
        return None if self.size is None else self.size * self.itemsize

    @property
    def device(self) -> str:
        """The hint in force when it was made, or ""."""
        return self._device

    @property
    def T(self) -> Node:
        return operators["transpose"](self)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Node:
        return operators["cast"](self, dtype)

    def __repr__(self) -> str:
        name = f" {self._name!r}" if self._name else ""
        output = f":{self._output}" if self._output else ""
        device = f" on {self._device}" if self._device else ""
        return f"<Node{name} {self._op}{output} {self._dtype}{_shapes.text(self._shape)}{device}>"

    def __add__(self, other: Operand) -> Node:
        return operators["add"](self, other)

    def __radd__(self, other: Operand) -> Node:
        return operators["add"](other, self)

    def __sub__(self, other: Operand) -> Node:
        return operators["sub"](self, other)

    def __rsub__(self, other: Operand) -> Node:
        return operators["sub"](other, self)

    def __mul__(self, other: Operand) -> Node:
        return operators["mul"](self, other)

    def __rmul__(self, other: Operand) -> Node:
        return operators["mul"](other, self)

    def __truediv__(self, other: Operand) -> Node:
        return operators["true_divide"](self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return operators["true_divide"](other, self)

    def __floordiv__(self, other: Operand) -> Node:
        return operators["floor_divide"](self, other)

    def __rfloordiv__(self, other: Operand) -> Node:
        return operators["floor_divide"](other, self)

    def __mod__(self, other: Operand) -> Node:
        return operators["mod"](self, other)

    def __rmod__(self, other: Operand) -> Node:
        return operators["mod"](other, self)

    def __pow__(self, other: Operand) -> Node:
        return operators["power"](self, other)

    def __rpow__(self, other: Operand) -> Node:
        return operators["power"](other, self)

    def __matmul__(self, other: Operand) -> Node:
        return operators["mat_mul"](self, other)

    def __rmatmul__(self, other: Operand) -> Node:
        return operators["mat_mul"](other, self)

    def __and__(self, other: Operand) -> Node:
        return operators["and_"](self, other)

    def __rand__(self, other: Operand) -> Node:
        return operators["and_"](other, self)

    def __or__(self, other: Operand) -> Node:
        return operators["or_"](self, other)

    def __ror__(self, other: Operand) -> Node:
        return operators["or_"](other, self)

    def __xor__(self, other: Operand) -> Node:
        return operators["xor"](self, other)

    def __rxor__(self, other: Operand) -> Node:
        return operators["xor"](other, self)

    def __lt__(self, other: Operand) -> Node:
        return operators["less"](self, other)

    def __le__(self, other: Operand) -> Node:
        return operators["less_or_equal"](self, other)

    def __gt__(self, other: Operand) -> Node:
        return operators["greater"](self, other)

    def __ge__(self, other: Operand) -> Node:
        return operators["greater_or_equal"](self, other)

    def __eq__(self, other: Operand) -> Node:  # type: ignore[override]
        return NotImplemented if _is_no_tensor(other) else operators["equal"](self, other)

    def __ne__(self, other: Operand) -> Node:  # type: ignore[override]
        return NotImplemented if _is_no_tensor(other) else ~operators["equal"](self, other)

    # Sets and dictionaries go by identity, and no two nodes have one hash, so they never use ==.
    __hash__ = object.__hash__

    def __neg__(self) -> Node:
        return operators["neg"](self)

    def __abs__(self) -> Node:
        return operators["abs"](self)

    def __invert__(self) -> Node:
        return operators["not_"](self)

    def __pos__(self) -> Node:
        return self

    def __getitem__(self, key: Any) -> Node:
        """As in NumPy: integers, slices, `...`, None, and one array or node of integers."""
        return operators["index"](self, key)

    # Python would otherwise iterate by indexing, for ever if the size is unknown.
    __iter__ = None

    def __bool__(self) -> NoReturn:
        raise self._has_no_value()

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise self._has_no_value()

    def __float__(self) -> NoReturn:
        raise self._has_no_value()

    def __len__(self) -> int:
        if not self._shape or self._shape[0] is None:
            raise TypeError(f"{self!r} has no length that is known while building; use gy.shape")
        return self._shape[0]

    def __array_function__(
        self, function: Any, types: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Any:
        return operators["array_function"](function, args, kwargs)

    @_OnlyOnTheClass
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return operators["array_ufunc"](ufunc, method, args, kwargs, sys._getframe(1))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_") or not hasattr(np.ndarray, name):
                raise AttributeError(f"a node has no attribute {name!r}", name=name, obj=self)
            advice = "np.sort(node) gives a sorted one" if name == "sort" else "run the node first"
            raise AttributeError(f"ndarray.{name} is not supported on nodes; {advice}")

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """A copy needs a serial of this process, or it could be taken for another node."""
        for slot, value in state[1].items():
            setattr(self, slot, value)
        self._serial, self._graph = next(_serials), None

    def _sibling(self, output: int, dtype: str, shape: _shapes.Shape) -> Node:
        """A later output of this node's op."""
        node = Node(self._op, (self,), dtype, shape, None)
        node._output = output
        return node

    def _first_output(self) -> Node:
        first = self._inputs[0] if self._output else None
        return self if first is None else first

    def _has_no_value(self) -> TypeError:
        return TypeError(f"{self!r} has no value until it runs: pool.run(node)")


Operand: TypeAlias = Node | Value


def _is_no_tensor(value: object) -> bool:
    return value is None or isinstance(value, str)
