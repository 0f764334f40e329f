"""Makes an op's nodes from its row of the table and its function's arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _arrays, _shapes
from .._node import Node, Operand
from .._shapes import invalid
from . import table
from .building import (
    ANY,
    FLOATS,
    LARGEST_BOUND,
    Op,
    check_dtype,
    choice,
    flag,
    is_untyped,
    operand,
    operands,
    real,
    share_a_dtype,
)
from .deciding import Argument, Deciding, deciding
from .rules import RULES, Facts
from .specs import AttributeSpec, InputSpec, OpSpec

# One integer stands for this many on each spatial axis.
_PER_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 1, "pads": 2}
# ONNX reduces in the operand's dtype, in which a sum would wrap and a mean be truncated.
_INTEGERS_REDUCE_AS = {"ReduceSum": "int64", "ReduceProd": "int64", "ReduceMean": "float64"}


def apply(spec: OpSpec, name: str | None, /, *inputs: Any, **attributes: Any) -> Node:
    return apply_all(spec, name, *inputs, **attributes)[0]


def apply_simple(spec: OpSpec, name: str | None, /, *inputs: Operand) -> Node:
    """A quicker `apply`, for the ops that take just operands of one dtype, as most nodes do."""
    if all(map(is_untyped, inputs)):
        return apply(spec, name, *inputs)
    with Op(spec.op, name) as op:
        nodes = operands(spec.dtypes, *inputs)
        shape: Any = RULES[spec.rule](Facts(nodes))
        return op.node(nodes, spec.output_dtypes[0] or nodes[0]._dtype, shape)


def apply_all(spec: OpSpec, name: str | None, /, *inputs: Any, **attributes: Any) -> list[Node]:
    """Takes a value, or None, for each of the row's inputs. Gives a node for each output."""
    with Op(spec.op, name) as op:
        slots = _slots(spec, inputs)
        shared = _sharing(slots)
        outputs = _make(op, spec, slots, shared, attributes, None)
        untyped = shared and all(is_untyped(slots[place][1]) for place in shared)
        if untyped and outputs[0]._dtype == "float32" and not spec.output_dtypes[0]:
            wide = _make(Op(spec.op, None), spec, slots, shared, attributes, "float64")
            outputs[0]._as_float64 = wide[0]
        return outputs


def reduce(
    spec: OpSpec,
    name: str | None,
    x: Operand,
    axes: Deciding | None,
    *,
    axis: Deciding | None,
    dtype: DTypeLike | None,
    **attributes: Any,
) -> Node:
    with Op(spec.op, name):
        if axes is not None and axis is not None:
            raise invalid("give `axes` or `axis`, not both")
        data = operand(ANY, x)
        if dtype is not None:
            wanted = check_dtype(spec.dtypes, dtype)
        elif data._dtype in FLOATS or (data._dtype == "uint64" and spec.op != "ReduceMean"):
            wanted = data._dtype
        else:
            wanted = _INTEGERS_REDUCE_AS.get(spec.op, data._dtype)
        source = x if is_untyped(x) and dtype is None else data
        source = source if wanted == data._dtype else apply(table.Cast, None, data, to=wanted)
    axes = axis if axes is None else axes
    return apply(spec, name, source, axes, noop_with_empty_axes=int(axes is not None), **attributes)


def _slots(spec: OpSpec, inputs: Sequence[Any]) -> list[tuple[InputSpec, Any]]:
    slots = list(zip(spec.inputs, inputs, strict=True))
    if slots and slots[-1][0].many:
        row, values = slots.pop()
        if not isinstance(values, Iterable):
            raise invalid("it takes a list of tensors, as in [a, b]")
        if not (values := list(values)):
            raise invalid("it needs at least one operand")
        slots += [(row, value) for value in values]
    return slots


def _sharing(slots: list[tuple[InputSpec, Any]]) -> list[int]:
    """The places of the operands that must have one dtype."""
    return [
        place
        for place, (row, value) in enumerate(slots)
        if not row.setting
        and not (value is None and row.optional)
        and (row.dtypes is None or (row.loose and share_a_dtype(*(it for _, it in slots))))
    ]


def _make(
    op: Op,
    spec: OpSpec,
    slots: list[tuple[InputSpec, Any]],
    shared: list[int],
    attributes: dict[str, Any],
    dtype: str | None,
) -> list[Node]:
    """With `dtype`, the operands that share one are untyped, and take it."""
    nodes: list[Node | None] = [None] * len(slots)
    if shared:
        values = (slots[place][1] for place in shared)
        for place, node in zip(shared, operands(spec.dtypes, *values, dtype=dtype), strict=True):
            nodes[place], dtype = node, node._dtype
    facts = Facts(nodes)
    sent = facts.attributes
    for place, (row, value) in enumerate(slots):
        if nodes[place] is not None:
            continue
        if row.setting == "integers":
            argument = facts.lists[row.key] = _list_setting(row, value)
            nodes[place], sent[row.key] = argument.node, argument.attribute
        elif value is None and row.optional:
            continue
        elif row.setting and not isinstance(value, Node):
            sent[row.key] = _attribute(row.key, AttributeSpec(row.setting), value, facts)
        else:
            allowed = row.dtypes or spec.dtypes
            nodes[place] = operand(allowed, value, _plain_dtype(allowed, dtype))
    for key, value in attributes.items():
        kind = spec.attributes.get(key)
        sent[key] = value if kind is None else _attribute(key, kind, value, facts)

    dtypes = [_output_dtype(spec, rule, facts, dtype) for rule in spec.output_dtypes]
    if not shared and "dtype" in sent:
        check_dtype(spec.dtypes, dtypes[0])
    found = RULES[spec.rule](facts)
    shapes = found if isinstance(found, list) else [found] * len(dtypes)
    first = op.node(tuple(nodes), dtypes[0], shapes[0], **sent)
    first._sizes = facts.sizes
    outputs = [first]
    for index in range(1, len(shapes)):
        outputs.append(first._sibling(index, dtypes[min(index, len(dtypes) - 1)], shapes[index]))
    return outputs


def _plain_dtype(allowed: tuple[str, ...], shared: str | None) -> str | None:
    """For numbers and lists in the place of an operand that has a dtype of its own."""
    if len(allowed) == len(ANY):
        return None
    choices = (shared, "float32") if "float32" in allowed else ("uint8", "int64")
    return next((dtype for dtype in choices if dtype in allowed), allowed[0])


def _output_dtype(spec: OpSpec, rule: str, facts: Facts, shared: str | None) -> str:
    for source in rule.split("|") if rule else ():
        if source in ANY:
            return source
        for row, node in zip(spec.inputs, facts.nodes, strict=False):
            if row.key == source and node is not None:
                return node._dtype
        if facts.attributes.get(source) in ANY:
            return str(facts.attributes[source])
    return shared or next((node._dtype for node in facts.nodes if node is not None), "float32")


def _list_setting(row: InputSpec, value: Any) -> Argument:
    if row.key == "pads" and value is not None:
        value = _befores_then_afters(_shapes.as_list(value))
    argument = deciding(value, row.key, row.optional)
    if row.key not in ("starts", "ends", "steps") or not argument.attribute:
        return argument
    # Slices clamp their bounds, so these do the work of any that are larger.
    bounds = [min(max(it, -LARGEST_BOUND), LARGEST_BOUND) for it in argument.attribute]
    return argument._replace(attribute=bounds)


def _befores_then_afters(pads: list[Any]) -> list[Any]:
    if all(isinstance(pair, Sequence | np.ndarray) and len(pair) == 2 for pair in pads):
        return [pair[side] for side in (0, 1) for pair in pads]
    return pads


def _attribute(key: str, spec: AttributeSpec, value: Any, facts: Facts) -> object:
    if value is None and spec.optional:
        return None
    match spec.kind:
        case "flag":
            return flag(value)
        case "integer":
            return _shapes.integer(value, key)
        case "number":
            return real(value, key)
        case "integers":
            is_one = key in _PER_AXIS and not isinstance(value, Iterable)
            return _shapes.integers(value, key) * (_spatial_count(key, facts) if is_one else 1)
        case "numbers":
            return [real(item, key) for item in _shapes.as_list(value)]
        case "dtype":
            return _arrays.dtype_name(value)
        case "text":
            return _text(key, spec, value)
        case "texts":
            items = [value] if isinstance(value, str) else _shapes.as_list(value)
            return [_text(key, spec, item) for item in items]
    return np.asarray(value).tolist()


def _text(key: str, spec: AttributeSpec, value: Any) -> str:
    if spec.choices:
        return choice(value, key, *spec.choices)
    if not isinstance(value, str):
        raise invalid(f"{key} must be text, not {value!r}")
    return value


def _spatial_count(key: str, facts: Facts) -> int:
    for shape in facts.shapes[:2]:
        if shape is not None:
            return max(len(shape) - 2, 1) * _PER_AXIS[key]
    if key != "kernel_shape" and "kernel_shape" in facts.attributes:
        return len(facts.attributes["kernel_shape"]) * _PER_AXIS[key]
    raise invalid(f"{key} must be a list, since the tensor's rank is not known")
