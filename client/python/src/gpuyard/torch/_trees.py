"""Takes a module's arguments and results apart into tensors, and puts them together again.

PyTorch's own trees know only registered classes, and Hugging Face's caches are not among them.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._errors import invalid_request
from .._node import Node
from .._predicting.batches import is_array, one_of

_PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, range, enum.Enum, type),
    *(types.FunctionType, types.BuiltinFunctionType, types.EllipsisType),
    *(torch.dtype, torch.device, torch.layout),
)
# A cache counts its tokens in one of these. As a constant, each new count would need an export.
_COUNTERS = ("cumulative_length", "_seen_tokens")
_MOST_DEPTH = 32


class Leaf(NamedTuple):
    """A tensor. A "number" is a size in a result, and a "count" travels as a tensor's width."""

    place: int
    kind: str = "tensor"


class Constant(NamedTuple):
    kind: type  # 1, 1.0 and True are equal, but need different exports.
    value: Any


class Branch(NamedTuple):
    kind: Any
    keys: tuple[Any, ...]
    children: tuple[Tree, ...]


Tree = Leaf | Constant | Branch


def flatten(value: Any, *, counts: bool = False, numbers: bool = False) -> tuple[Tree, list[Any]]:
    """`counts` makes a tensor of a cache's count of tokens, and `numbers` of every integer."""
    leaves: list[Any] = []

    def leaf(item: Any, kind: str) -> Leaf:
        leaves.append(item)
        return Leaf(len(leaves) - 1, kind)

    def visit(item: Any, key: Any, depth: int) -> Tree:
        item = item.item() if isinstance(item, np.generic) else item
        if isinstance(item, torch.SymInt) or (numbers and type(item) is int):
            return leaf(torch.scalar_tensor(item, dtype=torch.int64), "number")
        if counts and key in _COUNTERS and type(item) is int:
            return leaf(np.zeros((1, item), "uint8"), "count")
        if isinstance(item, _PLAIN):
            return Constant(type(item), item)
        if isinstance(item, Node) or (is_array(item) and not isinstance(item, Mapping)):
            return leaf(item, "tensor")
        parts = _parts(item)
        if parts is None or depth == _MOST_DEPTH:
            raise invalid_request(
                f"a module's arguments and results cannot hold this {type(item).__name__}; use "
                "tensors and plain values, in tuples, lists, dictionaries or simple objects"
            )
        kind = dict if isinstance(item, Mapping) and not isinstance(item, dict) else type(item)
        return Branch(kind, tuple(parts), tuple(visit(v, k, depth + 1) for k, v in parts.items()))

    return visit(value, None, 0), leaves


def _parts(item: Any) -> Mapping[Any, Any] | None:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, tuple | list):
        names = getattr(item, "_fields", None) or getattr(item, "__match_args__", None)
        return dict(zip(names or range(len(item)), item, strict=True))
    # A module's weights, or a method's object, could change unseen.
    return None if callable(item) else getattr(item, "__dict__", None)


def build(tree: Tree, leaves: Sequence[Any] | Mapping[int, Any]) -> Any:
    """Runs no constructor of the user's, which might refuse arrays or nodes in place of tensors."""
    if isinstance(tree, Constant):
        return tree.value
    if isinstance(tree, Leaf):
        value = leaves[tree.place]
        if tree.kind == "count":
            return value.shape[1]
        is_number = tree.kind == "number" and isinstance(value, np.ndarray) and not value.ndim
        return int(value) if is_number else value
    kind, items = tree.kind, [build(child, leaves) for child in tree.children]
    if kind is torch.Size:
        return tuple(items)
    if issubclass(kind, tuple | list):
        return kind._make(items) if hasattr(kind, "_make") else kind(items)
    made = kind.__new__(kind)
    target = made if isinstance(made, dict) else vars(made)
    for key, item in zip(tree.keys, items, strict=True):
        target[key] = item
    return made


def ends(tree: Tree, path: str = "") -> Iterator[tuple[str, Leaf | Constant]]:
    """Each tensor and constant, with its path, such as "hidden_states.0"."""
    if isinstance(tree, Branch):
        for key, child in zip(tree.keys, tree.children, strict=True):
            yield from ends(child, f"{path}.{key}" if path else str(key))
    else:
        yield path, tree


def paths(tree: Tree) -> dict[int, str]:
    return {end.place: path for path, end in ends(tree) if isinstance(end, Leaf)}


def part(tree: Tree, key: str | int) -> Tree:
    """The part that a name, a number or a path leads to."""
    if not isinstance(tree, Branch):
        one_of(["output"], key)
        return tree
    if isinstance(key, str) and key not in tree.keys:
        first, _, rest = key.partition(".")
        found = part(tree, int(first) if first.isdigit() else one_of(tree.keys, first))
        return part(found, rest) if rest else found
    return tree.children[tree.keys.index(one_of(tree.keys, key))]
