"""Ops on images. TensorFlow puts channels last by default, and ours put them second."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._node import Node
from ..._ops import functions as ops
from ..._ops.functions import gather, pad, reshape, transpose
from .._call import Call, Converter
from .functions import without_nan
from .shapes import reshaped, sizes_of, wide


class _Layout:
    def __init__(self, call: Call, axes: int) -> None:
        self._call = call
        self._axes = axes
        self._channels_last = call.attr("data_format", "NHWC").endswith("C")

    def ours(self, x: Node) -> Node:
        order = [0, self._axes + 1, *range(1, self._axes + 1)]
        return transpose(x, order) if self._channels_last else x

    def theirs(self, x: Node) -> Node:
        return transpose(x, [0, *range(2, self._axes + 2), 1]) if self._channels_last else x

    def spatial(self, values: list[Any]) -> list[Any]:
        return values[1:-1] if self._channels_last else values[2:]

    def attr(self, name: str) -> list[int]:
        return self.spatial(self._call.attr(name, [1] * (self._axes + 2)))

    def padding(self) -> dict[str, Any]:
        padding = self._call.attr("padding")
        if padding != "EXPLICIT":
            return {"auto_pad": "SAME_UPPER" if padding == "SAME" else "VALID"}
        pads = self._call.attr("explicit_paddings")
        return {"pads": self.spatial(pads[::2]) + self.spatial(pads[1::2])}


def _convolve(call: Call, axes: int, weights: Node, group: int) -> Node:
    layout = _Layout(call, axes)
    window = {"strides": layout.attr("strides"), "dilations": layout.attr("dilations")}
    options: Any = {**window, **layout.padding()}
    return layout.theirs(ops.conv(layout.ours(call[0]), weights, group=group, **options))


def _conv(axes: int) -> Converter:
    def convert(call: Call) -> Node:
        channels = (_Layout(call, axes).ours(call[0]).shape or (None, None))[1]
        each = (call[1].shape or (None, None))[-2]
        weights = transpose(call[1], [axes + 1, axes, *range(axes)])
        return _convolve(call, axes, weights, channels // each if channels and each else 1)

    return convert


def _depthwise_conv(call: Call) -> Node:
    height, width, channels, each = (call.size(1, axis) for axis in range(4))
    weights = reshape(transpose(call[1], [2, 3, 0, 1]), [channels * each, 1, height, width])
    return _convolve(call, 2, weights, channels)


def _conv_transposed(axes: int) -> Converter:
    def convert(call: Call) -> Node:
        layout = _Layout(call, axes)
        x, strides, dilations = (
            layout.ours(call[2]),
            layout.attr("strides"),
            layout.attr("dilations"),
        )
        weights = transpose(call[1], [axes + 1, axes, *range(axes)])
        batch, _, *given = sizes_of(x)
        taps = [call.size(1, axis) for axis in range(axes)]
        reaches = [(n - 1) * dilation + 1 for n, dilation in zip(taps, dilations, strict=True)]
        full = [(n - 1) * s + reach for n, s, reach in zip(given, strides, reaches, strict=True)]
        y = ops.conv_transpose(x, weights, strides=strides, dilations=dilations)
        y = reshaped(y, [batch, call.size(1, axes), *full])
        # TensorFlow is told the result's size, which cuts the full one or adds zeros to it.
        wanted = layout.spatial([wide(call.sizes(0)[axis]) for axis in range(axes + 2)])
        cuts = layout.padding().get("pads", [0] * axes)[:axes]
        if call.attr("padding") == "SAME":
            excess = [whole - size for whole, size in zip(full, wanted, strict=True)]
            cuts = [(ops.maximum(n, 0) if isinstance(n, Node) else max(n, 0)) // 2 for n in excess]
        after = [size + cut - whole for size, cut, whole in zip(wanted, cuts, full, strict=True)]
        return layout.theirs(pad(y, [*(-cut for cut in cuts), *after], axes=range(2, axes + 2)))

    return convert


def _pool(pool: Callable[..., Any], axes: int) -> Converter:
    def convert(call: Call) -> Node:
        layout, given = _Layout(call, axes), len(call.values) > 1
        sizes = layout.spatial(call.static(1)) if given else layout.attr("ksize")
        strides = layout.spatial(call.static(2)) if given else layout.attr("strides")
        if math.prod(sizes) != math.prod(call.static(1) if given else call.attr("ksize")):
            raise ValueError("pooling over the batch or the channels is not supported")
        return layout.theirs(pool(layout.ours(call[0]), sizes, strides=strides, **layout.padding()))

    return convert


def _max_pool(x: Node, sizes: list[int], **options: Any) -> Any:
    return ops.max_pool(without_nan(x, seeks_greatest=True), sizes, **options)


def _batch_norm(call: Call) -> list[Node]:
    layout = _Layout(call, len(call.attr("data_format", "NHWC")) - 2)
    x, epsilon = layout.ours(call[0]), call.attr("epsilon", 1e-4)
    if not call.attr("is_training", True):
        y = ops.batch_normalization(x, call[1], call[2], call[3], call[4], epsilon=epsilon)
        return [layout.theirs(y), call[3], call[4]]
    wide, others = x.astype("float32"), [0, *range(2, call.rank(0))]
    centred = wide - ops.reduce_mean(wide, others, keepdims=True)
    mean, variance = (
        ops.reduce_mean(wide, others),
        ops.reduce_mean(centred * centred, others),
    )
    return [
        layout.theirs(ops.batch_normalization(x, call[1], call[2], mean, variance, epsilon=epsilon))
    ]


def _space_to_depth(call: Call) -> Node:
    layout, block = _Layout(call, 2), call.attr("block_size")
    x = layout.ours(call[0])
    n, c, h, w = sizes_of(x)
    x = transpose(reshaped(x, [n, c, h // block, block, w // block, block]), [0, 3, 5, 1, 2, 4])
    return layout.theirs(reshaped(x, [n, c * block**2, h // block, w // block]))


def _depth_to_space(call: Call) -> Node:
    layout, block = _Layout(call, 2), call.attr("block_size")
    x = layout.ours(call[0])
    n, c, h, w = sizes_of(x)
    x = transpose(reshaped(x, [n, block, block, c // block**2, h, w]), [0, 3, 4, 1, 5, 2])
    return layout.theirs(reshaped(x, [n, c // block**2, h * block, w * block]))


def _space_to_batch(call: Call) -> Node:
    blocks, rank = call.static(1), call.rank(0)
    count = len(blocks)
    x = pad(call[0], np.transpose(call.static(2)).ravel(), axes=range(1, count + 1))
    batch, *sizes = sizes_of(x)
    kept, rest = [size // block for size, block in zip(sizes, blocks, strict=False)], sizes[count:]
    x = reshaped(x, [batch, *(n for pair in zip(kept, blocks, strict=True) for n in pair), *rest])
    end = 2 * count + 1
    x = transpose(x, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank + count)])
    return reshaped(x, [batch * math.prod(blocks), *kept, *rest])


def _batch_to_space(call: Call) -> Node:
    blocks, crops, rank = call.static(1), call.static(2), call.rank(0)
    count, (batches, *sizes) = len(blocks), sizes_of(call[0])
    batch = batches // math.prod(blocks)
    pairs = [axis for i in range(count) for axis in (count + 1 + i, i)]
    x = reshaped(call[0], [*blocks, batch, *sizes])
    x = transpose(x, [count, *pairs, *range(2 * count + 1, rank + count)])
    grown = [size * block for size, block in zip(sizes, blocks, strict=False)]
    x = reshaped(x, [batch, *grown, *sizes[count:]])
    return x[(slice(None), *(slice(front, -back or None) for front, back in crops))]


def _sources(call: Call, axis: int) -> Any:
    """Where each output pixel of a resize lies in the input, in TensorFlow's own float32."""
    size, wanted = call.size(0, axis), call.static(1)[axis - 1]
    corners = call.attr("align_corners", False) and wanted > 1
    scale = np.float32(size - corners) / np.float32(wanted - corners)
    centre = np.float32(0.5 if call.attr("half_pixel_centers", False) else 0)
    return (np.arange(wanted, dtype="float32") + centre) * scale, centre, size - 1


def _resize_nearest(call: Call) -> Node:
    x = call[0]
    for axis in (1, 2):
        places, _, last = _sources(call, axis)
        nearest = np.floor(places + (0.5 if call.attr("align_corners", False) else 0))
        x = gather(x, np.minimum(nearest, last).astype("int64"), axis)
    return x


def _resize_bilinear(call: Call) -> Node:
    x = call[0].astype("float32")
    for axis in (2, 1):
        places, centre, last = _sources(call, axis)
        below = np.floor(places - centre)
        low, high = (
            gather(x, np.clip(at, 0, last).astype("int64"), axis) for at in (below, below + 1)
        )
        x = low + (high - low) * (places - centre - below).reshape(-1, *[1] * (3 - axis))
    return x


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"], _batch_norm),
    "Conv2D": _conv(2),
    "Conv3D": _conv(3),
    "DepthwiseConv2dNative": _depthwise_conv,
    "Conv2DBackpropInput": _conv_transposed(2),
    "Conv3DBackpropInputV2": _conv_transposed(3),
    "MaxPool": _pool(_max_pool, 2),
    "MaxPoolV2": _pool(_max_pool, 2),
    "MaxPool3D": _pool(_max_pool, 3),
    "AvgPool": _pool(ops.average_pool, 2),
    "AvgPool3D": _pool(ops.average_pool, 3),
    "SpaceToDepth": _space_to_depth,
    "DepthToSpace": _depth_to_space,
    "SpaceToBatchND": _space_to_batch,
    "BatchToSpaceND": _batch_to_space,
    "ResizeNearestNeighbor": _resize_nearest,
    "ResizeBilinear": _resize_bilinear,
}
