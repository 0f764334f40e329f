"""Node: one op applied to other nodes."""

from __future__ import annotations

import itertools
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from . import _shapes
from ._arrays import Array, wire_dtype
from ._errors import InvalidArgumentError, user_location

if TYPE_CHECKING:
    from ._graph import Graph
    from ._ops import Operand

# The device hint for new nodes, and the nodes whose device they must share.
scope: ContextVar[tuple[str, tuple[Node, ...]]] = ContextVar("gpuyard_scope", default=("", ()))

_serials = itertools.count()


class Node:
    """A tensor that a job will compute. Op functions and operators make them; they never change.

    Nodes belong to no graph or pool: a job runs whatever its outputs depend on.
    """

    __slots__ = (
        "__weakref__",
        "_attributes",
        "_colocated",
        "_device",
        "_dtype",
        "_graph",
        "_inputs",
        "_location",
        "_name",
        "_op",
        "_serial",
        "_shape",
        "_value",
    )

    # Makes `array @ node` come here instead of building an array of objects.
    __array_ufunc__ = None

    def __init__(
        self,
        op: str,
        inputs: tuple[Node, ...],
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
        self._attributes = attributes
        self._value = value
        self._device, self._colocated = scope.get()
        self._location = user_location()
        # Rises along every edge, so sorting by it orders a graph.
        self._serial = next(_serials)
        # The graph last compiled with this as its newest output, and the key to it.
        self._graph: tuple[object, Graph] | None = None

    @property
    def op(self) -> str:
        return self._op

    @property
    def name(self) -> str | None:
        """The name it was given. Without one, it is called after its output key or its op."""
        return self._name

    @property
    def dtype(self) -> np.dtype[Any]:
        return wire_dtype(self._dtype)

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """None stands for a size, or a whole shape, that depends on the inputs."""
        return self._shape

    @property
    def device(self) -> str:
        """The hint in force when it was made, or ""."""
        return self._device

    def __repr__(self) -> str:
        name = f" {self._name!r}" if self._name else ""
        device = f" on {self._device}" if self._device else ""
        return f"<Node{name} {self._op} {self._dtype}{_shapes.text(self._shape)}{device}>"

    def __add__(self, other: Operand) -> Node:
        return _ops.add(self, other)

    def __radd__(self, other: Operand) -> Node:
        return _ops.add(other, self)

    def __sub__(self, other: Operand) -> Node:
        return _ops.sub(self, other)

    def __rsub__(self, other: Operand) -> Node:
        return _ops.sub(other, self)

    def __mul__(self, other: Operand) -> Node:
        return _ops.mul(self, other)

    def __rmul__(self, other: Operand) -> Node:
        return _ops.mul(other, self)

    def __truediv__(self, other: Operand) -> Node:
        return _ops.div(self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return _ops.div(other, self)

    def __matmul__(self, other: Operand) -> Node:
        return _ops.mat_mul(self, other)

    def __rmatmul__(self, other: Operand) -> Node:
        return _ops.mat_mul(other, self)

    def __neg__(self) -> Node:
        return _ops.neg(self)

    def __pos__(self) -> Node:
        return self

    def __getitem__(self, key: Any) -> Node:
        """NumPy's basic indexing: integers, slices, `...` and None."""
        return _indexing.index(self, key)

    # Python would otherwise iterate by indexing, for ever if the size is unknown.
    __iter__ = None

    def __bool__(self) -> NoReturn:
        raise self._has_no_value()

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise self._has_no_value()

    def _has_no_value(self) -> TypeError:
        return TypeError(f'{self!r} has no value until it runs: pool.run({{"out": node}})["out"]')


# These two build nodes, so they come after the class.
from . import _indexing, _ops  # noqa: E402
