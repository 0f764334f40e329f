"""Ops that make tensors, measure them, or rearrange them whole."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._node import Node
from ..._ops import functions as ops
from ..._ops.building import INDICES
from .._call import Call, Converter, Tensor
from .._checks import every
from .._graph_def import malformed

_MOST_AXES = 32


def sizes_of(x: Node) -> list[Any]:
    """Numbers where they are known, and otherwise nodes."""
    return [ops.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape or ())]


def same_shapes(first: Node, *others: Node) -> Any:
    """A bool if that is known while importing, and otherwise a node."""
    conditions: list[Any] = []
    for other in others:
        if first.shape is None or other.shape is None:
            a, b = (ops.pad(ops.shape(x), [0, _MOST_AXES], -1)[:_MOST_AXES] for x in (first, other))
            conditions.append(a == b)
        else:
            conditions.append(len(first.shape) == len(other.shape))
            conditions += [a == b for a, b in zip(sizes_of(first), sizes_of(other), strict=False)]
    return every(conditions)


def size_of(x: Node, axis: int) -> Any:
    size = None if x.shape is None else x.shape[axis]
    return ops.shape(x)[axis] if size is None else size


def wide(size: Any) -> Any:
    """A number as it is, or a node as int64, which is what sizes are."""
    return size.astype("int64") if isinstance(size, Node) else size


def number(call: Call, index: int) -> Any:
    return call.static(index) if call.is_static(index) else wide(call[index])


def reshaped(x: Node, sizes: Any) -> Node:
    return ops.reshape(x, sizes, allowzero=True)


def _objects(value: Any) -> Any:
    return np.array(value, object)


def _shape(call: Call, index: int) -> Tensor:
    x = call[index]
    node = ops.shape(x).astype(call.attr("out_type", "int32"))
    return Tensor(node, None if x.shape is None else _objects(x.shape))


def _size(call: Call) -> Tensor:
    shape = call[0].shape
    node = ops.reduce_prod(ops.shape(call[0])).astype(call.attr("out_type", "int32"))
    known = shape is not None and None not in shape
    return Tensor(node, _objects(math.prod(s or 0 for s in shape or ())) if known else None)


def _rank(call: Call) -> Tensor:
    shape = call[0].shape
    node = ops.shape(ops.shape(call[0]))[0].astype("int32")
    return Tensor(node, None if shape is None else _objects(len(shape)))


def _like(value: int) -> Converter:
    return lambda call: ops.constant_of_shape(ops.shape(call[0]), value, call[0]._dtype)


def _range(call: Call) -> Node:
    """Floats are counted in their own dtype, in which 1 / 0.01 is exactly 100."""
    dtype, is_static = call[0]._dtype, all(map(call.is_static, range(3)))
    scalar = call[0].dtype.type
    bounds: list[Any] = [scalar(call.static(i)) if is_static else call[i] for i in range(3)]
    start, limit, delta = bounds
    forward, back = (delta > 0) & (start <= limit), (delta < 0) & (start >= limit)
    problem = "delta must not be 0, and must lead from start toward limit"
    call.require(forward | back, problem)
    if dtype in INDICES:
        if is_static:
            return ops.range(int(start), int(limit), int(delta), dtype)
        return ops.range(start, limit, ops.where(delta == 0, 1, delta))
    if is_static:
        count: Any = math.ceil((limit - start) / delta)
    else:
        count = ops.where(forward | back, ops.ceil((limit - start) / delta), 0).astype("int64")
    return ops.range(count).astype(dtype) * call[2] + call[0]


def _split(call: Call) -> list[Node]:
    count, axis = call.attr("num_split"), call.static(0)
    problem = f"axis {axis} does not divide into {count} equal parts"
    call.require(size_of(call[1], axis) % count == 0, problem, "SHAPE_MISMATCH")
    return ops.split(call[1], count, axis)


def _broadcast_to(call: Call) -> Node:
    """Expand would also broadcast the wanted shape to the tensor's."""
    result = ops.expand(call[0], call.sizes(1))
    fits = same_shapes(result, ops.constant_of_shape(call.sizes(1)))
    call.require(fits, "the tensor does not broadcast to that shape", "SHAPE_MISMATCH")
    return result


def _unpack(call: Call) -> list[Node]:
    axis = call.attr("axis", 0)
    return [ops.squeeze(part, [axis]) for part in ops.split(call[0], [1] * call.attr("num"), axis)]


def _split_v(call: Call) -> list[Node]:
    axis, sizes = call.static(2), call.sizes(1)
    if call.is_static(1) and -1 in sizes:
        total = sizes_of(call[0])[axis] if call[0].shape else ops.shape(call[0])[axis]
        rest = total - (sum(sizes) + 1)
        sizes = [rest if size == -1 else size for size in sizes]
    return ops.split(call[0], sizes, axis)


def _tile(call: Call) -> Node:
    rank, sizes, counts = call.rank(0), sizes_of(call[0]), call.sizes(1)
    counts = [counts[axis] for axis in range(rank)]
    counts = [count.astype("int64") if isinstance(count, Node) else count for count in counts]
    pairs = list(zip(counts, sizes, strict=True))
    spread = ops.unsqueeze(call[0], range(0, 2 * rank, 2))
    repeated = ops.expand(spread, [size for pair in pairs for size in pair])
    return reshaped(repeated, [count * size for count, size in pairs])


def _check_pads(call: Call, mode: str) -> None:
    """Our Pad would cut for a negative amount, and reflect more than once for a large one."""
    pads: Any = np.array(call.static(1), int) if call.is_static(1) else wide(call[1])
    call.require(pads >= 0 if isinstance(pads, Node) else (pads >= 0).all(), "a pad is negative")
    if mode != "CONSTANT":
        most = [size - (mode == "REFLECT") for size in sizes_of(call[0])]
        fits = [pads[axis, side] <= n for axis, n in enumerate(most) for side in (0, 1)]
        call.require(every(fits), "a pad is larger than what there is to mirror")


def _pad(call: Call) -> Node:
    x, mode = call[0], call.attr("mode", "CONSTANT")
    _check_pads(call, mode)
    if mode == "SYMMETRIC":
        for axis, (before, after) in enumerate(call.static(1)):
            front, back = (
                ops.slice(x, [0], [before], [axis]),
                ops.slice(x, [-after], [2**53], [axis]),
            )
            parts = [*([flipped(front, [axis])] * (before > 0)), x]
            x = ops.concat(parts + [flipped(back, [axis])] * (after > 0), axis)
        return x
    pads: Any = np.transpose(call.static(1)).ravel() if call.is_static(1) else None
    value = call[2] if len(call.values) > 2 else None
    return ops.pad(
        x, ops.reshape(call[1].T, [-1]) if pads is None else pads, value, mode=mode.lower()
    )


def flipped(x: Node, axes: list[int]) -> Node:
    count = len(axes)
    return ops.slice(x, [-1] * count, [-(2**53)] * count, axes, [-1] * count) if axes else x


def _one_hot(call: Call) -> Node:
    axis = call.attr("axis", -1)
    call.require(number(call, 1) >= 0, "the depth is negative")
    classes = ops.range(number(call, 1))
    if axis != -1 and axis < call.rank(0):
        classes = ops.unsqueeze(classes, range(1, call.rank(0) - axis + 1))
    return ops.where(ops.unsqueeze(call[0].astype("int64"), [axis]) == classes, call[2], call[3])


def _band_part(call: Call) -> Node:
    x, below, above = call[0], call[1].astype("int64"), call[2].astype("int64")
    fits = [number(call, 1) <= size_of(x, -2), number(call, 2) <= size_of(x, -1)]
    call.require(every(fits), "the band is wider than the matrix")
    offset = ops.range(ops.shape(x)[-1]) - ops.range(ops.shape(x)[-2])[:, None]
    inside = ((below < 0) | (-offset <= below)) & ((above < 0) | (offset <= above))
    return ops.where(inside, x, ops.constant_of_shape([], 0, x._dtype))


def _matrix_diag(call: Call) -> Node:
    x = call[0]
    if len(call.values) > 1 and np.ravel([call.static(i) for i in (1, 2, 3)]).tolist() != [
        0,
        -1,
        -1,
    ]:
        raise malformed("only the main diagonal of a square matrix is supported")
    places = ops.range(sizes_of(x)[-1] if x.shape else ops.shape(x)[-1])
    fill = call[4] if len(call.values) > 4 else ops.constant_of_shape([], 0, x._dtype)
    return ops.where(places[:, None] == places, x[..., None], fill)


def _broadcast_args(call: Call) -> Node:
    both = ops.expand(ops.constant_of_shape(call.sizes(0)), call.sizes(1))
    return ops.shape(both).astype(call[0]._dtype)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(
        [
            *("Identity", "StopGradient", "PreventGradient", "Snapshot"),
            *("PlaceholderWithDefault", "DeepCopy"),
            # A variable stands as its value, and _frames.py has made While nodes of the loops.
            *("ReadVariableOp", "Enter", "LoopCond", "NextIteration"),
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
    "Fill": lambda c: ops.expand(c[1], c.sizes(0)),
    "Range": _range,
    "OneHot": _one_hot,
    "MatrixBandPart": _band_part,
    "Reshape": lambda c: reshaped(c[0], c.sizes(1)),
    "Squeeze": lambda c: ops.squeeze(c[0], c.attr("squeeze_dims", ()) or None),
    "ExpandDims": lambda c: ops.unsqueeze(c[0], c.sizes(1)),
    "Transpose": lambda c: ops.transpose(c[0], c.static(1)),
    "BroadcastTo": _broadcast_to,
    "Concat": lambda c: ops.concat(c.nodes[1:], c.static(0)),
    "ConcatV2": lambda c: ops.concat(c.nodes[:-1], c.static(-1)),
    "Pack": lambda c: ops.concat(
        [ops.unsqueeze(node, [c.attr("axis", 0)]) for node in c.nodes], c.attr("axis", 0)
    ),
    "Unpack": _unpack,
    "Split": _split,
    "SplitV": _split_v,
    "Tile": _tile,
    "ReverseV2": lambda c: flipped(c[0], c.static(1)),
}
