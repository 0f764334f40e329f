"""NumPy's functions that rearrange one tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _shapes
from .._node import Node
from .._ops import functions as ops
from .._ops.building import INTEGERS
from . import reductions
from .dispatch import implements, unsupported
from .tensors import (
    along,
    axes_of,
    axis_of,
    converted,
    flat,
    known_size,
    moved,
    rank_of,
    reshaped,
    size_of,
    sizes_of,
    tensor,
)

implements("shape")(lambda a: a.shape)
implements("ndim")(lambda a: a.ndim)
implements("size")(lambda a, axis=None: a.size if axis is None else a.shape and a.shape[axis])


@implements("reshape")
def reshape(
    a: Any, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: Any = None
) -> Node:
    return reshaped(tensor(a), newshape if shape is None else shape)


@implements("ravel")
def ravel(a: Node, order: str = "C") -> Node:
    if order in ("K", "A"):
        raise unsupported(f"numpy.ravel with `order={order!r}`", "a node has no order in memory")
    return flat(a)


@implements("transpose", "permute_dims")
def transpose(a: Node, axes: Any = None) -> Node:
    return ops.transpose(a, axes)


@implements("swapaxes")
def swapaxes(a: Node, axis1: int, axis2: int) -> Node:
    order, first, second = axes_of(a, None), axis_of(a, axis1), axis_of(a, axis2)
    order[first], order[second] = second, first
    return ops.transpose(a, order)


@implements("matrix_transpose", "linalg.matrix_transpose")
def matrix_transpose(x: Node) -> Node:
    return swapaxes(x, -1, -2)


@implements("moveaxis")
def moveaxis(a: Node, source: Any, destination: Any) -> Node:
    sources, targets = axes_of(a, source), axes_of(a, destination)
    if len(sources) != len(targets):
        raise _shapes.invalid("`source` and `destination` must name as many axes")
    return moved(a, sources, targets)


@implements("squeeze")
def squeeze(a: Node, axis: Any = None) -> Node:
    return ops.squeeze(a, axis)


@implements("expand_dims")
def expand_dims(a: Node, axis: Any) -> Node:
    return ops.unsqueeze(a, axis)


def at_least(rank: int, value: Any) -> Node:
    x = tensor(value)
    missing = rank - rank_of(x)
    if missing <= 0:
        return x
    return ops.unsqueeze(x, range(missing)) if rank < 3 else at_least(2, x)[..., None]


def _each_at_least(rank: int) -> Any:
    def formula(*values: Any) -> Any:
        nodes = tuple(at_least(rank, value) for value in values)
        return nodes[0] if len(nodes) == 1 else nodes

    return implements(f"atleast_{rank}d")(formula)


_each_at_least(1)
_each_at_least(2)
_each_at_least(3)


@implements("broadcast_to")
def broadcast_to(array: Node, shape: Any, subok: bool = False) -> Node:
    sizes = _shapes.as_list(shape)
    if not isinstance(shape, Node):
        _shapes.check_broadcasts_to(
            array._shape, tuple(None if isinstance(it, Node) else it for it in sizes)
        )
    # Expand would also stretch a size of 1 in `shape`, which the reshape then refuses.
    return reshaped(ops.expand(array, sizes), sizes)


@implements("flip")
def flip(m: Node, axis: Any = None) -> Node:
    for each in axes_of(m, axis):
        m = along(m, each, slice(None, None, -1))
    return m


implements("flipud")(lambda m: flip(m, 0))
implements("fliplr")(lambda m: flip(m, 1))


@implements("roll")
def roll(a: Node, shift: Any, axis: Any = None) -> Node:
    if axis is None:
        return reshaped(roll(flat(a), shift, 0), ops.shape(a))
    for step, each in np.broadcast(_shapes.integers(shift, "shifts"), axis):
        size = size_of(a, int(each))
        if isinstance(size, Node):
            a = ops.gather(a, (ops.range(size) - int(step)) % ops.maximum(size, 1), each)
        elif size and (cut := -int(step) % size):
            a = ops.concat([along(a, each, slice(cut, None)), along(a, each, slice(cut))], each)
    return a


@implements("tile")
def tile(A: Node, reps: Any) -> Node:
    counts = _shapes.integers(reps, "reps")
    _shapes.check_sizes(tuple(counts))
    x = A[(None,) * max(len(counts) - rank_of(A), 0)]
    counts = [1] * (rank_of(x) - len(counts)) + counts
    sizes = [count * size for count, size in zip(counts, sizes_of(x), strict=True)]
    tiled = ops.tile(x, counts) if counts else x
    return reshaped(tiled, sizes)


@implements("repeat")
def repeat(a: Node, repeats: Any, axis: Any = None) -> Node:
    if isinstance(repeats, Node):
        raise unsupported("numpy.repeat with a node as `repeats`", "give it integers")
    x = flat(a) if axis is None or a._shape == () else a
    axis, counts = axis_of(x, axis or 0), _shapes.integers(repeats, "repeats")
    _shapes.check_sizes(tuple(counts))
    if len(counts) != 1:
        if len(counts) != known_size(x, axis, "numpy.repeat"):
            raise _shapes.mismatch(f"{len(counts)} repeats do not suit axis {axis} of {x!r}")
        return ops.gather(x, np.repeat(np.arange(len(counts), dtype=np.int64), counts), axis)
    sizes = sizes_of(x)
    sizes[axis] *= counts[0]
    spread = ops.expand(ops.unsqueeze(x, axis + 1), counts + [1] * (len(sizes) - axis - 1))
    return reshaped(spread, sizes)


@implements("pad")
def pad(array: Node, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Node:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise unsupported(f"numpy.pad with `mode={mode!r}`")
    rank = rank_of(array)
    widths = np.broadcast_to(pad_width, (rank, 2))
    if (widths < 0).any():
        raise _shapes.invalid("numpy.pad takes no negative width; gy.pad does")
    if mode != "constant":
        return ops.pad(array, widths, mode=mode)
    if isinstance(constant_values, Node) or np.ndim(constant_values) == 0:
        return ops.pad(array, widths, converted(constant_values, array._dtype))
    for axis, fills in enumerate(np.broadcast_to(constant_values, (rank, 2))):
        for sides, fill in zip(np.diag(widths[axis]), fills, strict=True):
            array = ops.pad(array, sides, converted(fill, array._dtype), axis)
    return array


def _indices(values: Any) -> Node:
    node = tensor(values)
    if node._dtype not in INTEGERS and node.size != 0:
        raise _shapes.invalid(f"indices must be integers, not {node._dtype}")
    return converted(node, "int64")


@implements("take")
def take(a: Any, indices: Any, axis: Any = None, out: None = None, mode: str = "raise") -> Node:
    x, picks = flat(tensor(a)) if axis is None else tensor(a), _indices(indices)
    if mode == "wrap":
        picks %= size_of(x, axis or 0)
    elif mode == "clip":
        picks = ops.clip(picks, 0, size_of(x, axis or 0) - 1)
    elif mode != "raise":
        raise _shapes.invalid(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return ops.gather(x, picks, axis or 0)


@implements("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Node:
    x, picks = flat(tensor(arr)) if axis is None else tensor(arr), _indices(indices)
    if rank_of(x) != rank_of(picks):
        raise _shapes.mismatch(f"the indices {picks!r} must have the rank of {x!r}")
    axis = axis_of(x, axis or 0)

    def stretched(node: Node, other: Node) -> Node:
        sizes = sizes_of(other)
        sizes[axis] = 1
        return ops.expand(node, sizes)

    picks = stretched(picks, x)
    return reshaped(ops.gather_elements(stretched(x, picks), picks, axis), sizes_of(picks))


def _triangle(m: Node, k: int, upper: bool) -> Node:
    if m.ndim == 1:
        m = ops.expand(m, [size_of(m, 0), 1])
    return ops.trilu(m, k, upper=upper)


implements("triu")(lambda m, k=0: _triangle(m, k, upper=True))
implements("tril")(lambda m, k=0: _triangle(m, k, upper=False))


@implements("diagonal")
def diagonal(a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    rank = rank_of(a)
    x = moved(a, axes_of(a, (axis1, axis2)), (rank - 2, rank - 1))
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    *batch, rows, columns = sizes_of(x)
    known = isinstance(rows, int) and isinstance(columns, int)
    count: Any = min(rows, columns) if known else ops.minimum(rows, columns)
    return ops.gather(reshaped(x, [*batch, rows * columns]), ops.range(count) * (columns + 1), -1)


@implements("trace")
def trace(
    a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Node:
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements("diag")
def diag(v: Node, k: int = 0) -> Node:
    if rank_of(v) == 2:
        return diagonal(v, k)
    if rank_of(v) != 1:
        raise _shapes.mismatch(f"numpy.diag takes a vector or a matrix, not {v!r}")
    square = ops.expand(v, [size_of(v, 0), 1])
    above, below = max(k, 0), max(-k, 0)
    return ops.pad(ops.where(ops.eye_like(square, "bool"), square, 0), [below, above, above, below])
