"""Sees where a traced PyTorch model turns a tensor into a Python or NumPy value.

A trace records only tensor ops. Whatever Python makes of a tensor's value is stored as a constant,
or as the branch that happened to be taken.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ._rewrites import REWRITES

_TO_PYTHON = {
    *("item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "data_ptr", "apply_"),
    *("__bool__", "__int__", "__float__", "__complex__", "__index__", "__contains__"),
    *("__array__", "__dlpack__", "__deepcopy__", "__reduce_ex__"),
    # These give tensors, but ones that the trace does not connect to their source.
    *("data", "tensor"),
}
_SIZES = ("shape", "size", "numel", "nelement", "__len__")
_SHAPE_ONLY = ("zeros_like", "ones_like", "empty_like", "new_zeros", "new_ones", "new_empty")
_DATA_DECIDES_SHAPE = ("nonzero", "argwhere", "masked_select", "unique", "bincount")
_IN_PLACE = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ior__")


class DataLeavesTraceError(Exception):
    pass


class StateChangesError(Exception):
    pass


class _Origin(NamedTuple):
    """What a tensor was computed from."""

    data: bool = False
    sizes: frozenset[int] = frozenset()
    data_decides_shape: bool = False


class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Follows the inputs' values through the model, by storage, so that views count too.

    `trusted` has the starts of the names of packages that read sizes only to check them.

    Attributes:
        sizes_read: The sizes behind each value that the user's own code took out of the trace.
        draws: Whether the model drew from a generator, which no export can hold.
        failure: Kept here because Keras rewrites the errors that pass through a layer.
    """

    def __init__(
        self, inputs: Iterable[Any], state: Iterable[Any], trusted: tuple[str, ...]
    ) -> None:
        super().__init__()
        self._trusted = trusted
        self._origins = WeakIdKeyDictionary()
        for tensor in inputs:
            self._origins[tensor.untyped_storage()] = _Origin(data=True)
        self._state = {id(tensor) for tensor in state}
        self.sizes_read: list[frozenset[int]] = []
        self.draws = False
        self.failure: Exception | None = None

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        origin = self._origin(_tensors([args, kwargs]))
        writes = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        if writes and args and id(args[0]) in self._state:
            self.failure = StateChangesError()
            raise self.failure
        self.draws |= kwargs.get("generator") is not None
        if name in _TO_PYTHON:
            self._leaves(origin, name)
        if name in REWRITES and args and "out" not in kwargs:
            result = REWRITES[name](function, *args, **kwargs)
        else:
            result = function(*args, **kwargs)
        if name in _SIZES:
            self._note_sizes(name, args[0], result, origin)
            return result
        if name in _SHAPE_ONLY:
            origin = origin._replace(data=origin.data_decides_shape)
        elif origin.data and _selects(name, args):
            origin = origin._replace(data_decides_shape=True)
        given = {id(tensor) for tensor in _tensors(args)}
        made = [tensor for tensor in _tensors(result) if id(tensor) not in given]
        for tensor in (*made, *_tensors([args[:1] if writes else (), kwargs.get("out")])):
            if origin != _Origin():
                self._origins[tensor.untyped_storage()] = origin
        return result

    def _origin(self, tensors: Iterable[Any]) -> _Origin:
        found = [self._origins.get(tensor.untyped_storage(), _Origin()) for tensor in tensors]
        return _Origin(
            any(it.data for it in found),
            frozenset().union(*(it.sizes for it in found)),
            any(it.data_decides_shape for it in found),
        )

    def _note_sizes(self, name: str, source: Any, result: Any, origin: _Origin) -> None:
        """While tracing, sizes are tensors, but `len` must give a number."""
        if name == "__len__":
            self._leaves(_Origin(origin.data_decides_shape, frozenset([int(result)])), "len")
        for size in _tensors(result):
            self._origins[size.untyped_storage()] = _Origin(
                origin.data_decides_shape, frozenset([int(size)])
            )

    def _leaves(self, origin: _Origin, how: str) -> None:
        if origin.data:
            self.failure = DataLeavesTraceError(how.strip("_"))
            raise self.failure
        if origin.sizes and _asked_by_user(self._trusted):
            self.sizes_read.append(origin.sizes)


def _asked_by_user(trusted: tuple[str, ...]) -> bool:
    frame: Any = sys._getframe(1)
    while not (name := frame.f_globals.get("__name__", "")).startswith(trusted):
        if not name.startswith(("gpuyard.", "torch.", "numpy.")):
            return True
        frame = frame.f_back
    return False


def _tensors(nest: Any) -> Iterator[Any]:
    if isinstance(nest, torch.Tensor):
        if nest.layout == torch.strided:
            yield nest
    elif isinstance(nest, list | tuple | dict):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from _tensors(item)


def _selects(name: str, args: Any) -> bool:
    if name == "__getitem__":
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    return name in _DATA_DECIDES_SHAPE or (name == "where" and len(args) == 1)
