"""Ops that sort, or that write at indices."""

from __future__ import annotations

from typing import Any

from ..._node import Node
from ..._ops import functions as ops
from .._call import Call, Converter
from .shapes import number, reshaped, same_shapes, size_of, sizes_of, wide

_BAD_INDEX = "an index is negative, or is not less than the size of its axis"


def _ranked_sizes(call: Call, index: int) -> list[Any]:
    call.rank(index)
    return sizes_of(call[index])


def _top_k(call: Call) -> list[Node]:
    *outer, length = _ranked_sizes(call, 0)
    count = number(call, 1)
    call.require((count >= 0) & (count <= length), "k is negative, or more than a row has")
    values, places = (reshaped(it, [*outer, count]) for it in ops.top_k(call[0], count, -1))
    return [values, places.astype(call.attr("index_type", "int32"))]


def _scattered(call: Call, data: Node, indices: Node, updates: Node, reduction: Any) -> Node:
    """Ours would count a negative index from the end."""
    indices = wide(indices)
    inside = (indices >= 0) & (indices < ops.shape(data)[: size_of(indices, -1)])
    call.require(inside, _BAD_INDEX, "INDEX_OUT_OF_RANGE")
    return ops.scatter_nd(data, ops.where(inside, indices, 0), updates, reduction=reduction)


def _tensor_scatter(reduction: str, sign: int = 1) -> Converter:
    def convert(call: Call) -> Node:
        call.size(1, -1)
        return _scattered(call, call[0], call[1], call[2] if sign > 0 else -call[2], reduction)

    return convert


def _scatter_nd(call: Call) -> Node:
    call.size(0, -1)
    zeros = ops.constant_of_shape(call.sizes(2), 0, call[1]._dtype)
    return _scattered(call, zeros, call[0], call[1], "add")


def _segments(reduction: str, identity: int) -> Converter:
    """A negative segment is dropped, so it goes to one more row, which is then cut off."""

    def convert(call: Call) -> Node:
        rank, segments, count = call.rank(1), wide(call[1]), number(call, 2)
        sizes = _ranked_sizes(call, 0)
        fits = same_shapes(segments, ops.constant_of_shape(sizes[:rank]))
        call.require(fits, "the data's shape does not start with the segments'", "SHAPE_MISMATCH")
        call.require(segments < count, _BAD_INDEX, "INDEX_OUT_OF_RANGE")
        rows = ops.where((segments < 0) | (segments >= count), count, segments)
        start = ops.constant_of_shape([count + 1, *sizes[rank:]], identity, call[0]._dtype)
        return _scattered(call, start, rows[..., None], call[0], reduction)[:-1]

    return convert


def _reverse_sequence(call: Call) -> Node:
    along, across, lengths = call.attr("seq_dim"), call.attr("batch_dim", 0), wide(call[1])
    sizes = _ranked_sizes(call, 0)
    call.require(sizes[across] == size_of(lengths, 0), "each sequence needs a length")
    call.require((lengths >= 0) & (lengths <= sizes[along]), "a length is out of range")

    def along_axis(vector: Node, axis: int) -> Node:
        return ops.unsqueeze(vector, [other for other in range(len(sizes)) if other != axis])

    steps = along_axis(ops.range(sizes[along]), along)
    ends = along_axis(ops.minimum(lengths, sizes[along]), across)
    sources = ops.expand(ops.where(steps < ends, ends - 1 - steps, steps), sizes)
    return reshaped(ops.gather_elements(call[0], sources, along), sizes)


CONVERTERS: dict[str, Converter] = {
    "TopKV2": _top_k,
    "ScatterNd": _scatter_nd,
    "TensorScatterUpdate": _tensor_scatter("none"),
    "TensorScatterAdd": _tensor_scatter("add"),
    "TensorScatterSub": _tensor_scatter("add", sign=-1),
    "TensorScatterMin": _tensor_scatter("min"),
    "TensorScatterMax": _tensor_scatter("max"),
    "UnsortedSegmentSum": _segments("add", 0),
    "UnsortedSegmentProd": _segments("mul", 1),
    "ReverseSequence": _reverse_sequence,
}
