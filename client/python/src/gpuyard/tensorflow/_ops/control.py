"""Calls, branches and loops, which are all written out in full, and the lists that loops use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import gpuyard as gy

from ..._node import Node
from ..._shapes import Shape
from .._call import Call, Converter, NotStaticError, Tensor, TensorList, Value
from .._graph_def import malformed

_MOST_ITERATIONS = 10_000

# The attributes that name each such op's functions.
FUNCTIONS = {
    **dict.fromkeys(["PartitionedCall", "StatefulPartitionedCall"], ("f",)),
    **dict.fromkeys(["If", "StatelessIf"], ("then_branch", "else_branch")),
    **dict.fromkeys(["While", "StatelessWhile"], ("cond", "body")),
}


def _if(call: Call) -> Sequence[Node | Value]:
    def branch(taken: bool) -> list[Value]:
        return call.run_function(
            call.attr("then_branch" if taken else "else_branch"), call.values[1:]
        )

    if call.is_static(0):
        return branch(bool(call.static(0)))
    chosen = []
    for a, b in zip(branch(True), branch(False), strict=True):
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or a.node.shape != b.node.shape:
            raise NotStaticError("the condition, since its branches give different shapes")
        chosen.append(gy.where(call[0].astype("bool"), a.node, b.node))
    return chosen


def _while(call: Call) -> Sequence[Value]:
    values = call.values
    for _ in range(_MOST_ITERATIONS + 1):
        (goes_on,) = call.run_function(call.attr("cond"), values)
        if not isinstance(goes_on, Tensor) or goes_on.known is None or None in goes_on.known:
            raise NotStaticError("the number of times that this loop runs")
        if not goes_on.known.item():
            return values
        values = call.run_function(call.attr("body"), values)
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
            return gy.constant_of_shape(gy.shape(other), 0, tensors.dtype)
    shape = tensors.item_shape
    if shape is None or None in shape:
        raise NotStaticError("the shape of its list's items")
    return gy.constant_of_shape([size or 0 for size in shape], 0, tensors.dtype)


def _set_item(call: Call) -> TensorList:
    tensors, place = call.tensor_list(0), call.static(1)
    items = [*tensors.items, *[None] * (place + 1 - len(tensors.items))]
    items[place] = call[2]
    return replace(tensors, items=tuple(items))


def _stack(call: Call) -> Node:
    tensors = call.tensor_list(0)
    return gy.concat([_item(tensors, place)[None] for place in range(len(tensors.items))])


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(
        ["PartitionedCall", "StatefulPartitionedCall"],
        lambda c: c.run_function(c.attr("f"), c.values),
    ),
    **dict.fromkeys(["If", "StatelessIf"], _if),
    **dict.fromkeys(["While", "StatelessWhile"], _while),
    "EmptyTensorList": lambda c: TensorList((), c.attr("element_dtype"), _item_shape(c, 0)),
    "TensorListReserve": _reserve,
    "TensorListFromTensor": _from_tensor,
    "TensorListGetItem": lambda c: _item(c.tensor_list(0), c.static(1)),
    "TensorListSetItem": _set_item,
    "TensorListPushBack": lambda c: replace(
        c.tensor_list(0), items=(*c.tensor_list(0).items, c[1])
    ),
    "TensorListStack": _stack,
}
