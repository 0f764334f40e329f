"""The shapes of the ops that rearrange elements."""

from __future__ import annotations

from ... import _shapes
from ..._arrays import Array
from ..._errors import InvalidIndexError
from ..._shapes import Shape, invalid, mismatch, text
from ..deciding import Argument
from .facts import Facts


def reshape(facts: Facts) -> Shape:
    shape, target = facts.shapes[0], facts.lists["shape"].known
    if target is None:
        return None
    if target.count(-1) > 1 or any(size is not None and size < -1 for size in target):
        raise invalid(f"shape {text(target)} may have one -1, and no other negative size")
    sizes = list(target)
    for axis, size in enumerate(target):
        if size == 0 and not facts.attributes["allowzero"]:
            if shape is not None and axis >= len(shape):
                raise mismatch(f"size 0 copies axis {axis}, which shape {text(shape)} lacks")
            sizes[axis] = None if shape is None else shape[axis]
    total, stated = _shapes.count(shape), _shapes.count([size for size in sizes if size != -1])
    missing = None
    if total is not None and stated is not None:
        fits = stated != 0 and total % stated == 0 if -1 in sizes else total == stated
        if not fits:
            raise mismatch(f"cannot reshape {text(shape)} to {text(target)}")
        missing = total // max(stated, 1)
    return tuple(missing if size == -1 else size for size in sizes)


def flatten(facts: Facts) -> Shape:
    shape, axis = facts.shapes[0], facts.attributes["axis"]
    if shape is None:
        return None, None
    if axis != len(shape):
        _shapes.axis_of(shape, axis)
    return _shapes.count(shape[:axis]), _shapes.count(shape[axis:])


def squeeze(facts: Facts) -> Shape:
    shape, axes = facts.shapes[0], facts.lists["axes"]
    if shape is None:
        return None
    if not axes.given:
        return None if None in shape else tuple(size for size in shape if size != 1)
    if axes.values is None:
        return _shapes.without_any(shape, axes.known)
    chosen = _shapes.from_front(axes.values, len(shape))
    for axis in chosen:
        if shape[axis] not in (1, None):
            raise mismatch(f"cannot squeeze axis {axis} of shape {text(shape)}: it is not 1 long")
    return tuple(size for axis, size in enumerate(shape) if axis not in chosen)


def unsqueeze(facts: Facts) -> Shape:
    shape, axes = facts.shapes[0], facts.lists["axes"]
    if shape is None or axes.known is None:
        return None
    rank = len(shape) + len(axes.known)
    if axes.values is None:
        return (None,) * rank
    sizes = list(shape)
    for axis in sorted(_shapes.from_front(axes.values, rank)):
        sizes.insert(axis, 1)
    return tuple(sizes)


def transpose(facts: Facts) -> Shape:
    shape, order = facts.shapes[0], facts.attributes["perm"]
    if order is None:
        return shape and shape[::-1]
    sizes = (None,) * len(order) if shape is None else shape
    if len(order) != len(sizes):
        raise mismatch(f"{order} is not an order of the axes of shape {text(sizes)}")
    return tuple(sizes[axis] for axis in _shapes.from_front(order, len(sizes)))


def expand(facts: Facts) -> Shape:
    _shapes.check_sizes(facts.lists["shape"].known)
    return _shapes.broadcast(facts.shapes[0], facts.lists["shape"].known)


def concat(facts: Facts) -> Shape:
    shapes, axis = facts.shapes, facts.attributes["axis"]
    ranked = [shape for shape in shapes if shape is not None]
    if not ranked:
        return None
    (axis,) = _shapes.from_front([axis], len(ranked[0]))
    sizes = list(_shapes.replaced(ranked[0], axis, None))
    for other in ranked[1:]:
        if len(other) != len(sizes) or any(map(_shapes.differ, sizes, other)):
            raise mismatch(f"cannot join shapes {text(ranked[0])} and {text(other)} on axis {axis}")
        sizes = [new if old is None else old for old, new in zip(sizes, other, strict=True)]
        sizes[axis] = None
    lengths = [length for shape in ranked if (length := shape[axis]) is not None]
    return _shapes.replaced(sizes, axis, sum(lengths) if len(lengths) == len(shapes) else None)


def split(facts: Facts) -> list[Shape]:
    whole, count = facts.shapes[0], facts.attributes["num_outputs"]
    axis = _shapes.axis_of(whole, facts.attributes["axis"])
    size = None if whole is None else whole[axis]
    lengths = (
        _stated_parts(size, facts.lists["split"]) if count is None else _equal_parts(size, count)
    )
    return [whole and _shapes.replaced(whole, axis, length) for length in lengths]


def _stated_parts(size: int | None, sizes: Argument) -> _shapes.Sizes:
    if not sizes.known:
        raise invalid("the number of parts must be known while building, and at least 1")
    _shapes.check_sizes(sizes.known)
    if sizes.values is not None and _shapes.differ(sum(sizes.values), size):
        raise mismatch(f"sizes {sizes.values} do not add up to {size}")
    return sizes.known


def _equal_parts(size: int | None, count: int) -> _shapes.Sizes:
    if count < 1:
        raise invalid(f"the number of parts must be at least 1, not {count}")
    if size is None:
        return (None,) * count
    each = -(-size // count)
    if each * (count - 1) > size:
        raise mismatch(f"cannot cut {size} into {count} parts of {each}; give their sizes")
    return (each,) * (count - 1) + (size - each * (count - 1),)


def slice(facts: Facts) -> Shape:
    shape = facts.shapes[0]
    starts, ends, axes, steps = facts.lists.values()
    counts = {len(b.known) for b in (starts, ends, axes, steps) if b.known is not None}
    if len(counts) > 1:
        raise invalid("starts, ends, axes and steps must have the same length")
    if 0 in (steps.known or ()):
        raise invalid("a step cannot be zero")
    if shape is None:
        return None
    chosen = axes.values if axes.given or not counts else list(range(counts.pop()))
    if chosen is None:
        return (None,) * len(shape)
    unknown = (None,) * len(chosen)
    strides = steps.known or unknown if steps.given else (1,) * len(chosen)
    sizes = list(shape)
    for place, axis in enumerate(_shapes.from_front(chosen, len(shape))):
        start, end = ((bound.known or unknown)[place] for bound in (starts, ends))
        sizes[axis] = _slice_length(sizes[axis], start, end, strides[place])
    return tuple(sizes)


def _slice_length(
    size: int | None, start: int | None, end: int | None, step: int | None
) -> int | None:
    if not size:
        return size
    if start is None or end is None or step is None:
        return None
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)
    return len(range(min(max(start, 0), highest), min(max(end, lowest), highest), step))


def gather(facts: Facts) -> Shape:
    (shape, picks), indices = facts.shapes, facts.nodes[1]
    axis = _shapes.axis_of(shape, facts.attributes["axis"])
    if shape is None or picks is None:
        return None
    if (size := shape[axis]) is not None and indices is not None and indices._value is not None:
        _check_positions(indices._value, axis, size)
    return shape[:axis] + picks + shape[axis:][1:]


def _check_positions(positions: Array, axis: int, size: int) -> None:
    for position in (int(positions.min()), int(positions.max())) if positions.size else ():
        if not -size <= position < size:
            raise InvalidIndexError(
                f"index {position} is out of range for axis {axis}, of size {size}",
                "INDEX_OUT_OF_RANGE",
            )


def pad(facts: Facts) -> Shape:
    shape, pads, axes = facts.shapes[0], facts.lists["pads"].known, facts.lists["axes"]
    _shapes.check_scalar(facts.shapes[2], "the constant value")
    if shape is None:
        return None
    chosen = axes.values if axes.given else list(range(len(shape)))
    if chosen is None:
        return (None,) * len(shape)
    pads = (None,) * (2 * len(chosen)) if pads is None else pads
    if len(pads) != 2 * len(chosen):
        raise mismatch(f"padding {len(chosen)} axes takes {2 * len(chosen)} pads, not {len(pads)}")
    sizes = list(shape)
    for place, axis in enumerate(_shapes.from_front(chosen, len(shape))):
        terms = [term for term in (shape[axis], *pads[place :: len(chosen)]) if term is not None]
        if len(terms) == 3 and terms[0] + min(terms[1], 0) + min(terms[2], 0) < 0:
            raise mismatch(f"pads {text(pads)} cut more than shape {text(shape)} has")
        sizes[axis] = sum(terms) if len(terms) == 3 else None
    return tuple(sizes)
