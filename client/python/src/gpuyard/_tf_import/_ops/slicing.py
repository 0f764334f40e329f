"""Ops that pick parts of a tensor."""

from __future__ import annotations

from typing import Any

from ..._node import Node
from ..._ops import building
from ..._ops import functions as ops
from .._call import Call, Converter, NotStaticError
from .._checks import every
from .shapes import reshaped, size_of, sizes_of, wide

_FAR = 2**53 - 1
_BAD_INDEX = "an index is negative, or is not less than the size of its axis"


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
        after_ellipsis = any(other is ... for other in items[:place])
        others = items[place:] if after_ellipsis else items[:place]
        count = sum(other is not None for other in others)
        axis = -count if after_ellipsis else count
        if _has_node_bound(item):
            first, last = (0, _FAR) if item.step > 0 else (-1, -_FAR)
            start = first if item.start is None else wide(item.start)
            stop = last if item.stop is None else item.stop
            if item.step < 0 and item.start is not None:
                # Going back from before the first element, ONNX would take that element.
                stop = _where(start + size_of(x, axis) < 0, 0, wide(stop))
            x = ops.slice(x, [start], [stop], [axis], [item.step])
            items[place] = slice(None)
        elif isinstance(item, Node) or (isinstance(item, int) and _may_lack(call, x, axis)):
            index = wide(item) if isinstance(item, Node) else building.constant(item, "int64")
            index = ops.where(index < 0, index + size_of(x, axis), index)
            x, items[place] = _picked(call, x, index[None], axis, place), 0
    return x[tuple(items)]


def _where(condition: Any, a: Any, b: Any) -> Any:
    if not isinstance(condition, Node):
        return a if condition else b
    return ops.where(condition, a, b if isinstance(b, Node) else building.constant(b, "int64"))


def _may_lack(call: Call, x: Node, axis: int) -> bool:
    """Whether an op in a branch indexes an axis whose size only the job will tell."""
    return call.context.taken is not None and (x.shape is None or x.shape[axis] is None)


def _picked(call: Call, data: Node, indices: Node, axis: int, part: int | None = None) -> Node:
    """A Gather that fails on a negative index too, but never in a branch that is not taken."""
    size, taken = size_of(data, axis), call.context.taken
    if indices._value is not None and isinstance(size, int):
        values = indices._value
        inside = bool(((values >= 0) & (values < size)).all())
        call.require(inside, _BAD_INDEX, "INDEX_OUT_OF_RANGE")
        return ops.gather(data, indices, axis)
    # Gather would count a negative index from the end, so it is given one that is too large.
    indices = wide(indices)
    indices = ops.where(indices < 0, _FAR, indices)
    if taken is not None and not (isinstance(size, int) and size):
        # Index 0 must exist even if the axis is empty.
        indices = ops.where(indices < size, indices, _FAR)
        data = ops.pad(data, [0, _where(size == 0, 1, 0)], axes=[axis])
    name = None if part is None else f"{call.context.name}#index{part}"
    node = ops.gather(data, call.if_taken(indices, 0), axis, name=name)
    node._fault = "INDEX_OUT_OF_RANGE", call.explained(_BAD_INDEX)
    return node


def _slice(call: Call) -> Node:
    starts, fits = [wide(start) for start in _bounds(call, 1)], []
    ends: list[Any] = []
    for axis, (start, size) in enumerate(zip(starts, map(wide, _bounds(call, 2)), strict=True)):
        whole = size_of(call[0], axis)
        ends.append(_where(size == -1, whole, start + size))
        fits += [start >= 0, start <= ends[-1], ends[-1] <= whole]
    # Our Slice would clamp its bounds.
    call.require(every(fits), "the slice does not lie inside the tensor", "INDEX_OUT_OF_RANGE")
    return ops.slice(call[0], starts, ends)


def _product(sizes: list[Any]) -> Any:
    total = 1
    for size in sizes:
        total = size * total
    return total


def _batch_offsets(sizes: list[Any], rank: int) -> Node:
    """Numbers the batches, in a shape that broadcasts over indices of that rank."""
    return reshaped(ops.range(_product(sizes)), [*sizes, *[1] * (rank - len(sizes))])


def _inside(indices: Node, size: int | Node) -> Node:
    return (indices >= 0) & (indices < size)


def _gather(call: Call, first_axis: int = 0) -> Node:
    data, indices, batch = call[0], call[1], call.attr("batch_dims", 0)
    axis = call.static(2) if len(call.values) > 2 else first_axis
    if batch == 0:
        return _picked(call, data, indices, axis)
    rank, picks, sizes = call.rank(0), call.rank(1), sizes_of(data)
    axis, batch = axis % rank, batch % (picks + 1) if batch > 0 else batch + picks
    between = list(range(batch, axis))
    # The batch axes and the chosen one become a single axis, which one Gather can index.
    rows = ops.transpose(data, [*range(batch), axis, *between, *range(axis + 1, rank)])
    rows = reshaped(
        rows, [_product([*sizes[:batch], sizes[axis]]), *sizes[batch:axis], *sizes[axis + 1 :]]
    )
    fits = every([sizes[i] == size_of(indices, i) for i in range(batch)])
    call.require(fits, "the tensor and the indices differ in a batch axis", "SHAPE_MISMATCH")
    indices = wide(indices)
    flat = _batch_offsets(sizes[:batch], picks) * sizes[axis] + indices
    picked = _picked(call, rows, ops.where(_inside(indices, sizes[axis]), flat, -1), 0, 0)
    moved = range(picks, picks + len(between))
    rest = range(picks + len(between), picks + rank - batch - 1)
    return ops.transpose(picked, [*range(batch), *moved, *range(batch, picks), *rest])


def _gather_nd(call: Call) -> Node:
    depth, indices = call.size(1, -1), call[1].astype("int64")
    call.rank(0)
    sizes = sizes_of(call[0])
    flat = ops.add_n(indices[..., i] * _product(sizes[i + 1 : depth]) for i in range(depth))
    for axis in range(depth):
        flat = ops.where(_inside(indices[..., axis], sizes[axis]), flat, -1)
    return _picked(call, reshaped(call[0], [_product(sizes[:depth]), *sizes[depth:]]), flat, 0)


CONVERTERS: dict[str, Converter] = {
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "Gather": _gather,
    "GatherV2": _gather,
    "ResourceGather": lambda c: _gather(c, c.attr("batch_dims", 0)),
    "GatherNd": _gather_nd,
}
