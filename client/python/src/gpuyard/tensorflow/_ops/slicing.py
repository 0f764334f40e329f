"""Ops that pick parts of a tensor."""

from __future__ import annotations

from typing import Any

import gpuyard as gy

from ..._node import Node
from .._call import Call, Converter, NotStaticError
from .shapes import reshaped, sizes_of

_FAR = 2**53 - 1


def _bounds(call: Call, index: int) -> list[Any]:
    sizes = call.sizes(index)
    return [sizes[place] for place in range(call.size(index, 0))]


def _strided_items(call: Call) -> list[Any]:
    """As NumPy would write it, but a bound may be a node."""
    items: list[Any] = []
    bounds = zip(_bounds(call, 1), _bounds(call, 2), call.static(3), strict=True)
    for place, (begin, end, step) in enumerate(bounds):
        ellipsis, new_axis, shrink_axis, from_first, to_last = (
            call.attr(f"{mask}_mask", 0) >> place & 1
            for mask in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        )
        if ellipsis or new_axis:
            items.append(... if ellipsis else None)
        elif shrink_axis:
            items.append(begin)
        else:
            items.append(slice(None if from_first else begin, None if to_last else end, step))
    return items


def _has_node_bound(item: Any) -> bool:
    return isinstance(item, slice) and (isinstance(item.start, Node) or isinstance(item.stop, Node))


def strided_key(call: Call) -> tuple[Any, ...]:
    items = _strided_items(call)
    if any(isinstance(item, Node) or _has_node_bound(item) for item in items):
        raise NotStaticError
    return tuple(items)


def _strided_slice(call: Call) -> Node:
    x, items = call[0], _strided_items(call)
    # Indexing takes only numbers as bounds, so the others are cut first.
    for place, item in enumerate(items):
        if not _has_node_bound(item):
            continue
        after_ellipsis = any(other is ... for other in items[:place])
        others = items[place:] if after_ellipsis else items[:place]
        count = sum(other is not None for other in others)
        first, last = (0, _FAR) if item.step > 0 else (-1, -_FAR)
        start = first if item.start is None else item.start
        stop = last if item.stop is None else item.stop
        x = gy.slice(x, [start], [stop], [-count if after_ellipsis else count], [item.step])
        items[place] = slice(None)
    return x[tuple(items)]


def _slice(call: Call) -> Node:
    starts = _bounds(call, 1)
    ends: list[Any] = []
    for start, size in zip(starts, _bounds(call, 2), strict=True):
        if isinstance(size, Node):
            ends.append(gy.where(size < 0, _FAR, (size + start).astype("int64")))
        else:
            ends.append(_FAR if size < 0 else start + size)
    return gy.slice(call[0], starts, ends)


def _product(sizes: list[Any]) -> Any:
    total = 1
    for size in sizes:
        total = size * total
    return total


def _batch_offsets(sizes: list[Any], rank: int) -> Node:
    """Numbers the batches, in a shape that broadcasts over indices of that rank."""
    return reshaped(gy.range(_product(sizes)), [*sizes, *[1] * (rank - len(sizes))])


def _gather(call: Call) -> Node:
    data, indices, batch = call[0], call[1], call.attr("batch_dims", 0)
    axis = call.static(2) if len(call.values) > 2 else 0
    if batch == 0:
        return gy.gather(data, indices, axis)
    rank, picks, sizes = call.rank(0), call.rank(1), sizes_of(data)
    axis, batch = axis % rank, batch % (picks + 1) if batch > 0 else batch + picks
    between = list(range(batch, axis))
    # The batch axes and the chosen one become a single axis, which one Gather can index.
    rows = gy.transpose(data, [*range(batch), axis, *between, *range(axis + 1, rank)])
    rows = reshaped(
        rows, [_product([*sizes[:batch], sizes[axis]]), *sizes[batch:axis], *sizes[axis + 1 :]]
    )
    picked = gy.gather(
        rows, _batch_offsets(sizes[:batch], picks) * sizes[axis] + indices.astype("int64")
    )
    moved = range(picks, picks + len(between))
    rest = range(picks + len(between), picks + rank - batch - 1)
    return gy.transpose(picked, [*range(batch), *moved, *range(batch, picks), *rest])


def _gather_nd(call: Call) -> Node:
    depth, indices = call.size(1, -1), call[1].astype("int64")
    call.rank(0)
    sizes = sizes_of(call[0])
    flat = gy.add_n(indices[..., i] * _product(sizes[i + 1 : depth]) for i in range(depth))
    return gy.gather(reshaped(call[0], [_product(sizes[:depth]), *sizes[depth:]]), flat)


CONVERTERS: dict[str, Converter] = {
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "Gather": _gather,
    "GatherV2": _gather,
    "GatherNd": _gather_nd,
}
