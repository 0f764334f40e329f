"""The Plan call, which sends the inputs' types, and the values of small ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _api, _arrays, _shapes
from ._api import Message, messages
from ._connection import Connection
from ._control import Control
from ._errors import Error
from ._graph import Graph
from ._job import input_array
from ._residents import ResidentTensor
from ._results import Plan, TensorType

_GRAPH = _api.tag("PlanRequest", "graph")
_INPUTS = _api.tag("PlanRequest", "inputs")


def plan(
    connection: Connection,
    graph: Graph,
    inputs: Mapping[str, Any],
    settings: Message,
    control: Control,
) -> Plan:
    tensors = [_described(graph, name, value) for name, value in inputs.items()]
    request = settings.SerializeToString() + b"".join(tensors)
    try:
        response = connection.call("Plan", request + _api.field(_GRAPH, graph._encoded), control)
    except Error as error:
        graph._locate(error)
        raise
    return Plan(graph, response)


def _described(graph: Graph, name: str, value: Any) -> bytes:
    if isinstance(value, ResidentTensor):
        tensor = messages.Tensor(name=name, resident_id=value.id)
    else:
        if not isinstance(value, TensorType):
            value = input_array(graph, name, value)
            if _arrays.is_small(value):
                return _arrays.inline_tensor(_INPUTS, name, value)
        dtype, shape = _arrays.dtype_name(value.dtype), _shapes.fixed(value.shape)
        tensor = messages.Tensor(name=name, dtype=dtype, shape=shape)
    return _api.field(_INPUTS, tensor.SerializeToString())
