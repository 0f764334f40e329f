"""What a converter is given: one TensorFlow node, and what is known of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._api import Message
from .._arrays import Array
from .._errors import InvalidArgumentError
from .._node import Node
from .._ops.functions import where
from .._shapes import Shape
from ._checks import FAILED, all_of
from ._graph_def import attribute_of, malformed

_REQUIRED = object()


@dataclass(frozen=True, eq=False)
class Tensor:
    node: Node
    # For a small one: those of its elements that are known while importing, and None for the rest.
    known: Array | None = None


@dataclass(frozen=True, eq=False)
class TensorList:
    """A loop's inputs or outputs. Loops are unrolled, so its items are separate nodes."""

    items: tuple[Node | None, ...]
    dtype: str
    item_shape: Shape


@dataclass(frozen=True)
class Text:
    """A string constant. Only the message of an assertion can use one."""

    text: str


Value: TypeAlias = Tensor | TensorList | Text
Made: TypeAlias = Node | Value | Sequence[Node | Value]


class NotStaticError(Exception):
    """A converter needs a value or a shape that is known only when the job runs."""


class Context(Protocol):
    """Where a node is being imported."""

    @property
    def name(self) -> str:
        """The node's name, after those of the calls that it is inside."""

    @property
    def taken(self) -> Node | None:
        """Inside a branch, whether the job takes it. Both branches are always computed."""

    def run_function(
        self, function: str, arguments: Sequence[Value], when: Node | None = None
    ) -> list[Value]:
        """Imports a function of the graph's library. `when` makes it a branch."""

    def add_check(self, holds: Node, reason: str, message: str) -> None: ...

    def count_draw(self) -> int:
        """How often this op has drawn random numbers before."""


@dataclass(frozen=True)
class Call:
    definition: Message
    values: Sequence[Value]
    context: Context

    def explained(self, problem: str) -> str:
        return f"node {self.context.name!r} ({self.definition.op}): {problem}"

    def require(self, condition: Node | bool, problem: str, reason: str = FAILED) -> None:
        """Fails the job unless the whole condition is true, or the op's branch is not taken."""
        if isinstance(condition, Node):
            self.context.add_check(all_of(condition), reason, self.explained(problem))
        elif not condition:
            raise InvalidArgumentError(problem, reason)

    def if_taken(self, value: Node, otherwise: int) -> Node:
        """Replaces a divisor or an index that could make a branch fail when it is not taken."""
        taken = self.context.taken
        return value if taken is None else where(taken, value, otherwise)

    def tensor(self, index: int) -> Tensor:
        value = self.values[index]
        if not isinstance(value, Tensor):
            raise malformed(f"its input {index} is a list or a string, not a tensor of numbers")
        return value

    def tensor_list(self, index: int) -> TensorList:
        value = self.values[index]
        if not isinstance(value, TensorList):
            raise malformed(f"its input {index} is a tensor, not a list")
        return value

    def __getitem__(self, index: int) -> Node:
        return self.tensor(index).node

    @property
    def nodes(self) -> list[Node]:
        return [self[index] for index in range(len(self.values))]

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        value = attribute_of(self.definition, name)
        if value is None and default is _REQUIRED:
            raise malformed(f"it lacks the attribute {name!r}")
        return default if value is None else value

    def is_static(self, index: int) -> bool:
        known = self.tensor(index).known
        return known is not None and all(item is not None for item in known.flat)

    def static(self, index: int) -> Any:
        """An input's value, as Python numbers."""
        known = self.tensor(index).known
        if known is None or not self.is_static(index):
            raise NotStaticError(f"the value of its input {self.definition.input[index]!r}")
        return known.tolist()

    def sizes(self, index: int) -> Any:
        """An input that decides a shape: numbers where they are known, and otherwise nodes."""
        node, known = self[index], self.tensor(index).known
        if known is None or (known.ndim != 1 and not self.is_static(index)):
            return node
        return [node[i] if size is None else size for i, size in enumerate(np.ravel(known))]

    def shape(self, index: int) -> tuple[int | None, ...]:
        shape = self[index].shape
        if shape is None:
            raise NotStaticError(f"the rank of its input {self.definition.input[index]!r}")
        return shape

    def rank(self, index: int) -> int:
        return len(self.shape(index))

    def size(self, index: int, axis: int) -> int:
        size = self.shape(index)[axis]
        if size is None:
            name = self.definition.input[index]
            raise NotStaticError(f"the size of axis {axis} of its input {name!r}")
        return size


Converter: TypeAlias = Callable[[Call], Made]
