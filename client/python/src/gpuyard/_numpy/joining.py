"""NumPy's functions that join tensors, or cut one into several."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from .. import _shapes
from .._node import Node
from .._ops import functions as ops
from .dispatch import implements
from .shapes import at_least
from .tensors import (
    along,
    axis_of,
    converted,
    flat,
    known_size,
    promoted,
    rank_of,
    sizes_of,
    tensor,
)


def _parts(arrays: Any) -> list[Node]:
    return list(unstack(arrays)) if isinstance(arrays, Node) else list(map(tensor, arrays))


@implements("concatenate", "concat")
def concatenate(arrays: Any, axis: Any = 0, out: None = None, *, dtype: Any = None) -> Node:
    parts = _parts(arrays)
    parts = promoted(*parts) if dtype is None else [converted(part, dtype) for part in parts]
    return ops.concat(map(flat, parts)) if axis is None else ops.concat(parts, axis)


@implements("append")
def append(arr: Any, values: Any, axis: Any = None) -> Node:
    return concatenate([arr, values], axis)


@implements("stack")
def stack(arrays: Any, axis: int = 0, out: None = None, *, dtype: Any = None) -> Node:
    return concatenate([ops.unsqueeze(part, axis) for part in _parts(arrays)], axis, dtype=dtype)


@implements("vstack")
def vstack(tup: Any, *, dtype: Any = None) -> Node:
    return concatenate([at_least(2, part) for part in _parts(tup)], 0, dtype=dtype)


@implements("hstack")
def hstack(tup: Any, *, dtype: Any = None) -> Node:
    parts = [at_least(1, part) for part in _parts(tup)]
    return concatenate(parts, 0 if rank_of(parts[0]) == 1 else 1, dtype=dtype)


@implements("dstack")
def dstack(tup: Any) -> Node:
    return concatenate([at_least(3, part) for part in _parts(tup)], 2)


@implements("column_stack")
def column_stack(tup: Any) -> Node:
    return concatenate([it if rank_of(it) > 1 else at_least(2, it).T for it in _parts(tup)], 1)


@implements("unstack")
def unstack(x: Node, *, axis: int = 0) -> tuple[Node, ...]:
    return tuple(along(x, axis, place) for place in range(known_size(x, axis, "numpy.unstack")))


@implements("array_split")
def array_split(ary: Node, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    cuts = _shapes.integers(indices_or_sections, "the sections")
    if np.ndim(indices_or_sections) == 0:
        if cuts[0] < 1:
            raise _shapes.invalid(f"the number of sections must be at least 1, not {cuts[0]}")
        each, longer = divmod(known_size(ary, axis, "cutting into sections"), cuts[0])
        cuts = [place * each + min(place, longer) for place in range(1, cuts[0])]
    return [along(ary, axis, slice(*ends)) for ends in itertools.pairwise([None, *cuts, None])]


@implements("split")
def split(ary: Node, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    parts = array_split(ary, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and parts[0].shape != parts[-1].shape:
        raise _shapes.mismatch(f"axis {axis} of {ary!r} does not make {len(parts)} equal parts")
    return parts


implements("vsplit")(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements("hsplit")(
    lambda ary, indices_or_sections: split(ary, indices_or_sections, min(rank_of(ary) - 1, 1))
)


@implements("diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Node:
    if n < 0:
        raise _shapes.invalid(f"the order of a difference cannot be {n}")
    x = tensor(a)
    if n and (prepend is not None or append is not None):
        sizes = sizes_of(x)
        sizes[axis_of(x, axis)] = 1
        parts = [tensor(part) for part in (prepend, x, append) if part is not None]
        x = concatenate([ops.expand(it, sizes) if it._shape == () else it for it in parts], axis)
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = later != earlier if x._dtype == "bool" else later - earlier
    return x
