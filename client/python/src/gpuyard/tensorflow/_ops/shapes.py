"""Ops that make tensors, measure them, or rearrange them whole."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import gpuyard as gy

from ..._node import Node
from .._call import Call, Converter, Tensor
from .._graph_def import malformed


def sizes_of(x: Node) -> list[Any]:
    """Numbers where they are known, and otherwise nodes."""
    return [gy.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape or ())]


def reshaped(x: Node, sizes: Any) -> Node:
    return gy.reshape(x, sizes, allowzero=True)


def _objects(value: Any) -> Any:
    return np.array(value, object)


def _shape(call: Call, index: int) -> Tensor:
    x = call[index]
    node = gy.shape(x).astype(call.attr("out_type", "int32"))
    return Tensor(node, None if x.shape is None else _objects(x.shape))


def _size(call: Call) -> Tensor:
    shape = call[0].shape
    node = gy.reduce_prod(gy.shape(call[0])).astype(call.attr("out_type", "int32"))
    known = shape is not None and None not in shape
    return Tensor(node, _objects(math.prod(s or 0 for s in shape or ())) if known else None)


def _rank(call: Call) -> Tensor:
    shape = call[0].shape
    node = gy.shape(gy.shape(call[0]))[0].astype("int32")
    return Tensor(node, None if shape is None else _objects(len(shape)))


def _like(value: int) -> Converter:
    return lambda call: gy.constant_of_shape(gy.shape(call[0]), value, call[0]._dtype)


def _range(call: Call) -> Node:
    if all(map(call.is_static, range(3))):
        return gy.range(call.static(0), call.static(1), call.static(2), call[0]._dtype)
    return gy.range(call[0], call[1], call[2])


def _unpack(call: Call) -> list[Node]:
    axis = call.attr("axis", 0)
    return [gy.squeeze(part, [axis]) for part in gy.split(call[0], [1] * call.attr("num"), axis)]


def _split_v(call: Call) -> list[Node]:
    axis, sizes = call.static(2), call.sizes(1)
    if call.is_static(1) and -1 in sizes:
        total = sizes_of(call[0])[axis] if call[0].shape else gy.shape(call[0])[axis]
        rest = total - (sum(sizes) + 1)
        sizes = [rest if size == -1 else size for size in sizes]
    return gy.split(call[0], sizes, axis)


def _tile(call: Call) -> Node:
    rank, sizes, counts = call.rank(0), sizes_of(call[0]), call.sizes(1)
    counts = [counts[axis] for axis in range(rank)]
    counts = [count.astype("int64") if isinstance(count, Node) else count for count in counts]
    pairs = list(zip(counts, sizes, strict=True))
    spread = gy.unsqueeze(call[0], range(0, 2 * rank, 2))
    repeated = gy.expand(spread, [size for pair in pairs for size in pair])
    return reshaped(repeated, [count * size for count, size in pairs])


def _pad(call: Call) -> Node:
    x, mode = call[0], call.attr("mode", "CONSTANT")
    if mode == "SYMMETRIC":
        for axis, (before, after) in enumerate(call.static(1)):
            front, back = gy.slice(x, [0], [before], [axis]), gy.slice(x, [-after], [2**53], [axis])
            parts = [*([flipped(front, [axis])] * (before > 0)), x]
            x = gy.concat(parts + [flipped(back, [axis])] * (after > 0), axis)
        return x
    pads: Any = np.transpose(call.static(1)).ravel() if call.is_static(1) else None
    value = call[2] if len(call.values) > 2 else None
    return gy.pad(
        x, gy.reshape(call[1].T, [-1]) if pads is None else pads, value, mode=mode.lower()
    )


def flipped(x: Node, axes: list[int]) -> Node:
    count = len(axes)
    return gy.slice(x, [-1] * count, [-(2**53)] * count, axes, [-1] * count) if axes else x


def _one_hot(call: Call) -> Node:
    axis = call.attr("axis", -1)
    classes = gy.range(call.static(1) if call.is_static(1) else call[1]).astype("int64")
    if axis != -1 and axis < call.rank(0):
        classes = gy.unsqueeze(classes, range(1, call.rank(0) - axis + 1))
    return gy.where(gy.unsqueeze(call[0].astype("int64"), [axis]) == classes, call[2], call[3])


def _band_part(call: Call) -> Node:
    x, below, above = call[0], call[1].astype("int64"), call[2].astype("int64")
    offset = gy.range(gy.shape(x)[-1]) - gy.range(gy.shape(x)[-2])[:, None]
    inside = ((below < 0) | (-offset <= below)) & ((above < 0) | (offset <= above))
    return gy.where(inside, x, gy.constant_of_shape([], 0, x._dtype))


def _matrix_diag(call: Call) -> Node:
    x = call[0]
    if len(call.values) > 1 and np.ravel([call.static(i) for i in (1, 2, 3)]).tolist() != [
        0,
        -1,
        -1,
    ]:
        raise malformed("only the main diagonal of a square matrix is supported")
    places = gy.range(sizes_of(x)[-1] if x.shape else gy.shape(x)[-1])
    fill = call[4] if len(call.values) > 4 else gy.constant_of_shape([], 0, x._dtype)
    return gy.where(places[:, None] == places, x[..., None], fill)


def _broadcast_args(call: Call) -> Node:
    both = gy.expand(gy.constant_of_shape(call.sizes(0)), call.sizes(1))
    return gy.shape(both).astype(call[0]._dtype)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(
        [
            *("Identity", "StopGradient", "PreventGradient", "Snapshot", "EnsureShape"),
            *("PlaceholderWithDefault", "CheckNumerics", "DeepCopy"),
        ],
        lambda c: c.values[0],
    ),
    **dict.fromkeys(["Pad", "PadV2", "MirrorPad"], _pad),
    **dict.fromkeys(["MatrixDiag", "MatrixDiagV2", "MatrixDiagV3"], _matrix_diag),
    "IdentityN": lambda c: list(c.values),
    "NoOp": lambda _: [],
    "Shape": lambda c: _shape(c, 0),
    "ShapeN": lambda c: [_shape(c, index) for index in range(len(c.values))],
    "Size": _size,
    "Rank": _rank,
    "BroadcastArgs": _broadcast_args,
    "ZerosLike": _like(0),
    "OnesLike": _like(1),
    "Fill": lambda c: gy.expand(c[1], c.sizes(0)),
    "Range": _range,
    "OneHot": _one_hot,
    "MatrixBandPart": _band_part,
    # TensorFlow's seeds name a sequence of runs, which jobs do not have.
    "RandomUniform": lambda c: gy.random_uniform(c.sizes(0), c.attr("dtype")),
    "RandomStandardNormal": lambda c: gy.random_normal(c.sizes(0), c.attr("dtype")),
    "Reshape": lambda c: reshaped(c[0], c.sizes(1)),
    "Squeeze": lambda c: gy.squeeze(c[0], c.attr("squeeze_dims", ()) or None),
    "ExpandDims": lambda c: gy.unsqueeze(c[0], c.sizes(1)),
    "Transpose": lambda c: gy.transpose(c[0], c.static(1)),
    "BroadcastTo": lambda c: gy.expand(c[0], c.sizes(1)),
    "Concat": lambda c: gy.concat(c.nodes[1:], c.static(0)),
    "ConcatV2": lambda c: gy.concat(c.nodes[:-1], c.static(-1)),
    "Pack": lambda c: gy.concat(
        [gy.unsqueeze(node, [c.attr("axis", 0)]) for node in c.nodes], c.attr("axis", 0)
    ),
    "Unpack": _unpack,
    "Split": lambda c: gy.split(c[1], c.attr("num_split"), c.static(0)),
    "SplitV": _split_v,
    "Tile": _tile,
    "ReverseV2": lambda c: flipped(c[0], c.static(1)),
}
