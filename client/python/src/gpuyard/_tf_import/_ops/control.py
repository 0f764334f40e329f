"""Calls, branches and loops, which are all written out in full, and the lists that loops use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..._errors import InvalidArgumentError
from ..._node import Node
from ..._ops import building
from ..._ops import functions as ops
from ..._shapes import Shape
from .._call import Call, Converter, NotStaticError, Tensor, TensorList, Text, Value
from .._checks import FAILED
from .._graph_def import malformed
from .shapes import same_shapes

_MOST_ITERATIONS = 10_000
_GROWING = Text("growing")
FAULTS_OF_DATA = (FAILED, "SHAPE_MISMATCH", "INDEX_OUT_OF_RANGE", "INVALID_INDEX")

# The attributes that name each such op's functions.
FUNCTIONS = {
    **dict.fromkeys(["PartitionedCall", "StatefulPartitionedCall"], ("f",)),
    **dict.fromkeys(["If", "StatelessIf"], ("then_branch", "else_branch")),
    **dict.fromkeys(["While", "StatelessWhile"], ("cond", "body")),
}


def _truth(call: Call) -> Node:
    """A scalar is true unless it is 0, and any other tensor unless it is empty."""
    if call.rank(0) == 0:
        return call[0].astype("bool")
    return ops.reduce_prod(ops.shape(call[0])) > 0


def _if(call: Call) -> Sequence[Node | Value]:
    names = call.attr("then_branch"), call.attr("else_branch")
    if call.is_static(0) and call.rank(0) == 0:
        return call.context.run_function(names[not call.static(0)], call.values[1:])
    condition = call[0].astype("bool") if call[0].shape is None else _truth(call)
    branches: list[list[Value]] = []
    for name, when in zip(names, (condition, ~condition), strict=True):
        try:
            branches.append(call.context.run_function(name, call.values[1:], when))
        except InvalidArgumentError as error:
            if error.reason not in FAULTS_OF_DATA or (when is not condition and not branches):
                raise
            # With these shapes the branch always fails, which matters only if it is taken.
            call.context.add_check(~when, error.reason, error.message)
    if len(branches) == 1:
        return branches[0]
    return [chosen(call, condition, a, b) for a, b in zip(*branches, strict=True)]


def chosen(call: Call, condition: Node, a: Value, b: Value) -> Node:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or a.node.shape != b.node.shape:
        raise NotStaticError("the condition, since its branches give different shapes")
    # Where would broadcast one result to the other's shape.
    problem = "its branches give different shapes, which needs a condition known in advance"
    call.require(same_shapes(a.node, b.node), problem, "SHAPE_NOT_STATIC")
    return ops.where(condition, a.node, b.node)


def _merge(call: Call) -> Node | Sequence[Value]:
    """The importer gives it the one input that can arrive, or both and then which is the first."""
    return call.values if len(call.values) == 1 else chosen(call, call[2], *call.values[:2])


def _while(call: Call) -> Sequence[Value]:
    values = call.values
    for _ in range(_MOST_ITERATIONS + 1):
        (goes_on,) = call.context.run_function(call.attr("cond"), values)
        if not isinstance(goes_on, Tensor) or goes_on.known is None or None in goes_on.known:
            raise NotStaticError("the number of times that this loop runs")
        if not goes_on.known.item():
            return values
        values = call.context.run_function(call.attr("body"), values)
    raise malformed(f"this loop runs more than the {_MOST_ITERATIONS} times that can be unrolled")


def _item_shape(call: Call, index: int) -> Shape:
    known = call.tensor(index).known
    if known is None or known.ndim == 0:
        return None
    return tuple(None if size is None or size < 0 else size for size in known)


def _reserve(call: Call) -> TensorList:
    return TensorList((None,) * call.static(1), call.attr("element_dtype"), _item_shape(call, 0))


def _from_tensor(call: Call) -> TensorList:
    items = tuple(call[0][place] for place in range(call.size(0, 0)))
    return TensorList(items, call[0]._dtype, call.shape(0)[1:])


def _item(tensors: TensorList, place: int) -> Node:
    """One that was never set is zeros."""
    if (item := tensors.items[place]) is not None:
        return item
    for other in tensors.items:
        if other is not None:
            return ops.constant_of_shape(ops.shape(other), 0, tensors.dtype)
    shape = tensors.item_shape
    if shape is None or None in shape:
        raise NotStaticError("the shape of its list's items")
    return ops.constant_of_shape([size or 0 for size in shape], 0, tensors.dtype)


def _checked(call: Call, tensors: TensorList, place: int, grows: bool = False) -> int:
    count = len(tensors.items)
    problem = f"index {place} is out of range for a list of {count}"
    call.require(place >= 0 and (grows or place < count), problem, "INDEX_OUT_OF_RANGE")
    return place


def _read(call: Call, tensors: TensorList, place: int) -> Node:
    return _item(tensors, _checked(call, tensors, place))


def _written(call: Call, tensors: TensorList, new: Mapping[int, Node], grows: bool) -> TensorList:
    items = list(tensors.items)
    for place, item in new.items():
        items += [None] * (_checked(call, tensors, place, grows) + 1 - len(items))
        items[place] = item
    return replace(tensors, items=tuple(items))


def _set_item(call: Call) -> TensorList:
    grows = call.attr("resize_if_index_out_of_bounds", False)
    return _written(call, call.tensor_list(0), {call.static(1): call[2]}, grows)


def _stack(call: Call, tensors: TensorList, places: Sequence[int]) -> Node:
    if not places:
        return _item(replace(tensors, items=(None,)), 0)[None][:0]
    return ops.concat([_read(call, tensors, place)[None] for place in places])


def _tensor_array(call: Call) -> list[Value]:
    """TensorFlow 1's list. Its `flow` stands for its items, and its handle only for its kind."""
    items = TensorList(
        (None,) * call.static(0), call.attr("dtype"), call.attr("element_shape", None)
    )
    return [_GROWING if call.attr("dynamic_size", False) else Text("fixed"), items]


def _array_written(call: Call, new: Mapping[int, Node]) -> TensorList:
    return _written(call, call.tensor_list(3), new, call.values[0] is _GROWING)


def _length(tensors: TensorList) -> Tensor:
    count = len(tensors.items)
    return Tensor(building.constant(count, "int32"), np.array(count, object))


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(
        ["PartitionedCall", "StatefulPartitionedCall"],
        lambda c: c.context.run_function(c.attr("f"), c.values),
    ),
    **dict.fromkeys(["If", "StatelessIf"], _if),
    **dict.fromkeys(["While", "StatelessWhile"], _while),
    "EmptyTensorList": lambda c: TensorList((), c.attr("element_dtype"), _item_shape(c, 0)),
    "TensorListReserve": _reserve,
    "TensorListFromTensor": _from_tensor,
    "TensorListGetItem": lambda c: _read(c, c.tensor_list(0), c.static(1)),
    "TensorListSetItem": _set_item,
    "TensorListPushBack": lambda c: replace(
        c.tensor_list(0), items=(*c.tensor_list(0).items, c[1])
    ),
    "TensorListStack": lambda c: _stack(c, c.tensor_list(0), range(len(c.tensor_list(0).items))),
    "TensorListLength": lambda c: _length(c.tensor_list(0)),
    "TensorArrayV3": _tensor_array,
    "TensorArrayReadV3": lambda c: _read(c, c.tensor_list(2), c.static(1)),
    "TensorArrayGatherV3": lambda c: _stack(c, c.tensor_list(2), c.static(1)),
    "TensorArrayWriteV3": lambda c: _array_written(c, {c.static(1): c[2]}),
    "TensorArrayScatterV3": lambda c: _array_written(
        c, {place: c[2][row] for row, place in enumerate(c.static(1))}
    ),
    "TensorArraySizeV3": lambda c: _length(c.tensor_list(1)),
    "Switch": lambda c: [c.values[0]] * 2,
    "Merge": _merge,
}
