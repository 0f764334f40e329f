"""Convolution and pooling. Tensors are [batch, channels, ...], with one to three more axes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypedDict, overload

from .. import _shapes
from .._node import Node, Operand
from .._shapes import Integers, Shape, Sizes, invalid, mismatch, text
from .building import BYTES, FLOATS, DTypes, Op, choice, flag, operand, with_optional

if TYPE_CHECKING:
    from typing_extensions import Unpack


class WindowOptions(TypedDict, total=False):
    """How a window slides. One integer stands for every axis.

    Attributes:
        pads: The padding before each axis, and then that after each.
        auto_pad: "SAME_UPPER", "SAME_LOWER" or "VALID", in place of `pads`.
    """

    strides: Integers
    dilations: Integers
    pads: Integers
    auto_pad: str


def conv(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    group: int = 1,
    name: str | None = None,
    **options: Unpack[WindowOptions],
) -> Node:
    """Convolves with `weights`, which are [output channels, channels / group, ...].

    The options are `strides`, `dilations`, and `pads` or `auto_pad`.
    """
    with Op("Conv", name) as op:
        (data, filters), (shift,) = with_optional(FLOATS, [x, weights], [bias])
        group = _shapes.integer(group, "group")
        if group < 1:
            raise invalid(f"group must be at least 1, not {group}")
        axes = _spatial_axes(data._shape, filters._shape)
        window = _Window(axes, **options)
        shape = None
        if axes is not None:
            image, taps = (_or_unknown(node._shape, axes) for node in (data, filters))
            seen = None if taps[1] is None else taps[1] * group
            if _shapes.differ(image[1], seen) or (taps[0] or 0) % group:
                raise mismatch(
                    f"weights {text(taps)} do not fit shape {text(image)} in {group} group(s)"
                )
            _shapes.check_vector(None if shift is None else shift._shape, taps[0], "output channel")
            shape = (image[0], taps[0], *window.output(image[2:], taps[2:], ceil_mode=False))
        return op.node((data, filters, shift), data._dtype, shape, group=group, **window.attributes)


@overload
def max_pool(
    x: Operand,
    kernel_shape: Integers,
    *,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    name: str | None = None,
    **options: Unpack[WindowOptions],
) -> Node: ...


@overload
def max_pool(
    x: Operand,
    kernel_shape: Integers,
    *,
    ceil_mode: bool = False,
    return_indices: Literal[True],
    storage_order: int = 0,
    name: str | None = None,
    **options: Unpack[WindowOptions],
) -> tuple[Node, Node]: ...


def max_pool(
    x: Operand,
    kernel_shape: Integers,
    *,
    ceil_mode: bool = False,
    return_indices: bool = False,
    storage_order: int = 0,
    name: str | None = None,
    **options: Unpack[WindowOptions],
) -> Node | tuple[Node, Node]:
    """Each window's greatest element. The options are those of `conv`, so strides default to 1.

    `return_indices` adds where each is in the flattened `x`.
    """
    op, order = Op("MaxPool", name), flag(bool(storage_order))
    y = _pool(op, (*FLOATS, *BYTES), x, kernel_shape, ceil_mode, options, storage_order=order)
    return (y, y._sibling(1, "int64", y._shape)) if return_indices else y


def average_pool(
    x: Operand,
    kernel_shape: Integers,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    name: str | None = None,
    **options: Unpack[WindowOptions],
) -> Node:
    """Each window's mean. The options are those of `conv`, so strides default to 1."""
    op, padding = Op("AveragePool", name), flag(count_include_pad)
    return _pool(op, FLOATS, x, kernel_shape, ceil_mode, options, count_include_pad=padding)


def global_max_pool(x: Operand, *, name: str | None = None) -> Node:
    """Each channel's greatest element. The other axes stay, with size 1."""
    return _global_pool(Op("GlobalMaxPool", name), x)


def global_average_pool(x: Operand, *, name: str | None = None) -> Node:
    """Each channel's mean. The other axes stay, with size 1."""
    return _global_pool(Op("GlobalAveragePool", name), x)


def _global_pool(op: Op, x: Operand) -> Node:
    with op:
        data = operand(FLOATS, x)
        axes = _spatial_axes(data._shape)
        shape = None if axes is None else _or_unknown(data._shape, axes)[:2] + (1,) * axes
        return op.node((data,), data._dtype, shape)


def _pool(
    op: Op,
    allowed: DTypes,
    x: Operand,
    kernel_shape: Integers,
    ceil_mode: bool,
    options: WindowOptions,
    **settings: int,
) -> Node:
    with op:
        data = operand(allowed, x)
        taps = _for_each(kernel_shape, _spatial_axes(data._shape), "kernel_shape", least=1)
        image, window = _or_unknown(data._shape, len(taps)), _Window(len(taps), **options)
        return op.node(
            (data,),
            data._dtype,
            image[:2] + window.output(image[2:], tuple(taps), ceil_mode),
            kernel_shape=taps,
            ceil_mode=flag(ceil_mode),
            **window.attributes,
            **settings,
        )


def _spatial_axes(*shapes: Shape) -> int | None:
    ranks = {len(shape) for shape in shapes if shape is not None}
    if len(ranks) > 1 or not ranks <= {3, 4, 5}:
        given = " and ".join(map(text, shapes))
        raise mismatch(f"it takes a batch, channels and one to three more axes, not {given}")
    return ranks.pop() - 2 if ranks else None


def _or_unknown(shape: Shape, axes: int) -> Sizes:
    return (None,) * (axes + 2) if shape is None else shape


def _for_each(value: Integers, count: int | None, what: str, least: int) -> list[int]:
    values = _shapes.integers(value, what)
    if not isinstance(value, Iterable):
        if count is None:
            raise invalid(f"{what} must be a list, since the tensor's rank is not known")
        values *= count
    if _shapes.differ(len(values), count):
        raise mismatch(f"{what} must have {count} values, not {len(values)}")
    if min(values, default=least) < least:
        raise invalid(f"{what} must be at least {least}, not {values}")
    return values


class _Window:
    def __init__(
        self,
        axes: int | None,
        strides: Integers | None = None,
        dilations: Integers | None = None,
        pads: Integers | None = None,
        auto_pad: str = "NOTSET",
    ) -> None:
        choice(auto_pad, "auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
        self._auto_pad = auto_pad
        self._strides = None if strides is None else _for_each(strides, axes, "strides", 1)
        self._dilations = None if dilations is None else _for_each(dilations, axes, "dilations", 1)
        self._pads = None if pads is None else _for_each(pads, axes and 2 * axes, "pads", 0)
        if any(self._pads or ()) and auto_pad != "NOTSET":
            raise invalid("give `pads` or `auto_pad`, not both")

    @property
    def attributes(self) -> dict[str, object]:
        return {
            "auto_pad": self._auto_pad,
            "strides": self._strides,
            "dilations": self._dilations,
            "pads": self._pads,
        }

    def output(self, sizes: Sizes, taps: Sizes, ceil_mode: bool) -> Sizes:
        return tuple(
            self._output_size(axis, size, count, ceil_mode and self._auto_pad == "NOTSET")
            for axis, (size, count) in enumerate(zip(sizes, taps, strict=True))
        )

    def _output_size(self, axis: int, size: int | None, taps: int | None, ceil: bool) -> int | None:
        if size is None or taps is None:
            return None
        stride = self._strides[axis] if self._strides else 1
        if self._auto_pad.startswith("SAME"):
            return -(-size // stride)
        before, after = self._pads[axis :: len(self._pads) // 2] if self._pads else (0, 0)
        span = (taps - 1) * (self._dilations[axis] if self._dilations else 1) + 1
        room = before + size + after - span
        # Rounding up lets the last window reach past the padding, even if it is the only one.
        if room + (stride - 1 if ceil else 0) < 0:
            raise mismatch(f"a window {span} wide does not fit axis {axis + 2}, of size {size}")
        if not ceil:
            return room // stride + 1
        steps = -(-room // stride)
        # The last window must start before the padding at the end.
        return steps + 1 if steps * stride < before + size else steps
