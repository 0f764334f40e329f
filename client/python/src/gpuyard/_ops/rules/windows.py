"""The shapes of convolutions and pools, whose input is [batch, channels, ...]."""

from __future__ import annotations

from ... import _shapes
from ..._shapes import Shape, Sizes, invalid, mismatch, text
from .facts import Facts


def conv(facts: Facts) -> Shape:
    (x, weights, bias), group = facts.shapes, facts.attributes["group"]
    if group < 1:
        raise invalid(f"group must be at least 1, not {group}")
    if (axes := _spatial_axes(x, weights)) is None:
        return None
    image, taps = _or_unknown(x, axes), _or_unknown(weights, axes)
    seen = None if taps[1] is None else taps[1] * group
    if _shapes.differ(image[1], seen) or (taps[0] or 0) % group or 0 in taps[2:]:
        raise mismatch(f"weights {text(taps)} do not fit shape {text(image)} in {group} group(s)")
    _shapes.check_vector(bias, taps[0], "output channel")
    return (image[0], taps[0], *_swept(image[2:], taps[2:], facts))


def pool(facts: Facts) -> Shape:
    x, count = facts.shapes[0], len(facts.attributes["kernel_shape"])
    image = _or_unknown(x, count)
    _spatial_axes(image)
    taps = _for_each(facts, "kernel_shape", len(image) - 2, least=1)
    return image[:2] + _swept(image[2:], tuple(taps), facts)


def global_pool(facts: Facts) -> Shape:
    if (x := facts.shapes[0]) is not None and len(x) < 3:
        raise mismatch(f"it takes a batch, channels and more axes, not {text(x)}")
    return x and x[:2] + (1,) * len(x[2:])


def _spatial_axes(*shapes: Shape) -> int | None:
    ranks = {len(shape) for shape in shapes if shape is not None}
    if len(ranks) > 1 or not ranks <= {3, 4, 5}:
        given = " and ".join(map(text, shapes))
        raise mismatch(f"it takes a batch, channels and one to three more axes, not {given}")
    return ranks.pop() - 2 if ranks else None


def _or_unknown(shape: Shape, axes: int) -> Sizes:
    return (None,) * (axes + 2) if shape is None else shape


def _for_each(facts: Facts, key: str, count: int, least: int) -> list[int]:
    values: list[int] | None = facts.attributes[key]
    if values is None:
        return [least] * count
    if len(values) != count:
        raise mismatch(f"{key} must have {count} values, not {len(values)}")
    if min(values) < least:
        raise invalid(f"{key} must be at least {least}, not {values}")
    return values


def _swept(sizes: Sizes, window: Sizes, facts: Facts) -> Sizes:
    rank, auto_pad = len(sizes), facts.attributes["auto_pad"]
    strides, dilations = (_for_each(facts, key, rank, 1) for key in ("strides", "dilations"))
    pads = _for_each(facts, "pads", 2 * rank, 0)
    if any(pads) and auto_pad != "NOTSET":
        raise invalid("give `pads` or `auto_pad`, not both")
    ceil = facts.attributes.get("ceil_mode") and auto_pad == "NOTSET"

    def swept(axis: int) -> int | None:
        size, taps, stride, before = sizes[axis], window[axis], strides[axis], pads[axis]
        if size is None or taps is None:
            return None
        if auto_pad.startswith("SAME"):
            return -(-size // stride)
        span = (taps - 1) * dilations[axis] + 1
        # Rounding up lets the last window reach past the padding, even if it is the only one.
        room = before + size + pads[rank + axis] - span + (stride - 1 if ceil else 0)
        if room < 0:
            raise mismatch(f"a window {span} wide does not fit axis {axis + 2}, of size {size}")
        steps = room // stride
        # The last window must start before the padding at the end.
        return steps if ceil and steps * stride >= before + size else steps + 1

    return tuple(map(swept, range(rank)))
