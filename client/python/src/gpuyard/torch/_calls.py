"""Call: the arguments of one call of a module, and variants of them for tracing and checking."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array
from .._predicting.samples import as_array, as_input
from .._residents import ResidentTensor
from . import _trees

# A tensor's place among a call's tensors, and one of its axes.
Axis = tuple[int, int]
Shapes = tuple[tuple[int, ...], ...]


class Call(NamedTuple):
    # The arguments by name. The first `positional` of them are passed in order.
    tree: _trees.Tree
    positional: int
    # Arrays, or resident tensors.
    values: list[Any]

    @property
    def shapes(self) -> Shapes:
        return tuple(tuple(value.shape) for value in self.values)

    @property
    def kind(self) -> object:
        """Calls of one kind differ only in their tensors' sizes and values."""
        types = tuple((value.dtype, len(value.shape)) for value in self.values)
        return self.tree, self.positional, types

    @property
    def names(self) -> list[str]:
        return distinct(list(_trees.paths(self.tree).values()), ())

    @property
    def is_resident(self) -> bool:
        return any(isinstance(value, ResidentTensor) for value in self.values)

    def apply(self, function: Any, tensors: Sequence[Any]) -> Any:
        arguments = list(_trees.build(self.tree, tensors).items())
        in_order = (value for _, value in arguments[: self.positional])
        return function(*in_order, **dict(arguments[self.positional :]))

    def axes(self) -> dict[Axis, int]:
        return axes_of(self.shapes)

    def first_axes(self) -> frozenset[Axis]:
        """The first axes that are as long as the first tensor's, which likely count the samples."""
        firsts = {axis: size for axis, size in self.axes().items() if axis[1] == 0}
        rows = next(iter(firsts.values()), None)
        return frozenset(axis for axis, size in firsts.items() if size == rows)

    def resized(self, axes: Collection[Axis], size: int) -> Call:
        """Drops or repeats elements, so that the values stay valid. Downloads resident tensors."""
        values = [np.asarray(value) for value in self.values]
        for place, axis in axes:
            array = values[place]
            if length := array.shape[axis]:
                values[place] = array.take(np.arange(size) % length, axis)
            else:
                shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
                values[place] = np.zeros(shape, array.dtype)
        return self._replace(values=values)

    def with_other_values(self) -> Call:
        """Integers only change places, since they may be indices."""
        random = np.random.default_rng(0)

        def other(array: Array) -> Array:
            if not is_float(array):
                return np.roll(array, 1) if array.ndim else array
            factors, terms = random.uniform(0.5, 1, (2, *array.shape))
            return np.asarray(array.astype("float64") * factors + terms - 0.5).astype(array.dtype)

        return self._replace(values=[other(np.asarray(value)) for value in self.values])

    def with_floats_as(self, dtype: np.dtype[Any]) -> Call:
        return self._replace(
            values=[np.asarray(it).astype(dtype) if is_float(it) else it for it in self.values]
        )


def axes_of(shapes: Shapes) -> dict[Axis, int]:
    return {
        (place, axis): size for place, shape in enumerate(shapes) for axis, size in enumerate(shape)
    }


def is_float(array: Any) -> bool:
    return "float" in array.dtype.name


def distinct(names: Sequence[str], taken: Collection[str]) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        while name in found or name in taken:
            name = f"new_{name}"
        found[name] = None
    return list(found)


def bound(
    parameters: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[_trees.Tree, list[Any]]:
    """Names the arguments after the module's parameters, and takes them apart."""
    unnamed = (f"input_{place}" for place in range(len(parameters), len(args)))
    names = distinct([*parameters[: len(args)], *unnamed], kwargs)
    arguments = {**dict(zip(names, args, strict=True)), **kwargs}
    return _trees.flatten(
        {name: as_array(it) if _is_matrix(it) else it for name, it in arguments.items()},
        counts=True,
    )


def call_of(parameters: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    tree, leaves = bound(parameters, args, kwargs)
    return Call(tree, len(args), [as_input(leaf) for leaf in leaves])


def _is_matrix(value: Any) -> bool:
    """Lists of lists of numbers, as a tokenizer gives, are tensors. A flat list is a setting."""
    depth = 0
    while isinstance(value, list) and value:
        value, depth = value[0], depth + 1
    return depth > 1 and isinstance(value, int | float)


def axes_to_vary(call: Call) -> Iterator[tuple[frozenset[Axis], frozenset[Axis]]]:
    """Sets of axes that a trace could give another size, each with those that count samples.

    Exporters take a size of 0 or 1 for a constant, so the first set has every such axis.
    """
    sizes, firsts = call.axes(), call.first_axes()
    rows = {sizes[axis] for axis in firsts}
    small = {axis for axis, size in sizes.items() if size < 2}
    alike = frozenset(axis for axis, size in sizes.items() if size in rows)
    none: frozenset[Axis] = frozenset()
    choices = [(firsts | small, firsts), (firsts, firsts), (alike, alike), (none, none)]
    yield from dict.fromkeys(choices)
