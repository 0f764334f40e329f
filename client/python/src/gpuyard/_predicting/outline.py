"""What an ONNX file itself says about where its batch axes may be."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._api import Message
from .._onnx_file import ModelSource, _parse, chunks_of, naming_file

_RECURRENT = ("LSTM", "GRU", "RNN")
_BATCH_FIRST = ("Conv", "ConvTranspose", "Gemm", "Flatten", "Reshape")
_INT64 = 7
_MOST_AXES = 8


class _Node(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    integers: dict[str, list[int]]
    has_subgraph: bool


class Outline:
    """A model's graph without its weights.

    Attributes:
        symbols: For each input, the name of each of its sizes, or "".
        quantizes: Whether an op takes its scale from a whole tensor, and so from all samples.
    """

    def __init__(self, model: Message) -> None:
        graph = model.graph
        self.quantizes = any(map(_quantizes, (graph, *model.functions)))
        self.symbols = {
            port.name: [size.symbol for size in port.type.tensor.shape.sizes]
            for port in graph.inputs
        }
        self._nodes = [_node(node) for node in graph.nodes]
        tensors = {tensor.name: tensor for tensor in graph.initializers}
        for node in graph.nodes:
            if node.op == "Constant" and node.outputs and node.attributes:
                tensors[node.outputs[0]] = node.attributes[0].tensor
        self._constants = {
            name: list(tensor.int64s) or np.frombuffer(tensor.raw, "<i8").tolist()
            for name, tensor in tensors.items()
            if tensor.dtype == _INT64 and len(tensor.shape) < 2 and sum(tensor.shape) <= _MOST_AXES
        }
        self._scalars = {name for name in self._constants if not tensors[name].shape}

    def follow(self, input_axes: Mapping[str, int]) -> dict[str, int | None]:
        """Lists every tensor that depends on these inputs, with its likely batch axis.

        The list is certain. The axes are estimates, good only for choosing between axes that a
        trial cannot tell apart.
        """
        axes: dict[str, int | None] = dict(input_axes)
        for node in self._nodes:
            # A subgraph may read any tensor without naming it as an input.
            if node.has_subgraph or any(name in axes for name in node.inputs):
                known = (axis for name in node.inputs if (axis := axes.get(name)) is not None)
                axis = next(known, None)
                for place, name in enumerate(node.outputs):
                    if name:
                        axes[name] = None if axis is None else self._moved(node, place, axis)
        return axes

    def _moved(self, node: _Node, output: int, axis: int) -> int | None:
        second = node.inputs[1] if len(node.inputs) > 1 else ""
        listed: list[int] = node.integers.get("axes") or self._constants.get(second, [])
        if node.op in ("Shape", "Size"):
            return None
        if node.op in _BATCH_FIRST:
            return 0
        if node.op in _RECURRENT:
            return 0 if node.integers.get("layout") == [1] else 1 if output else 2
        if node.op == "Transpose":
            order = node.integers.get("perm", [])
            return order.index(axis) if axis in order else None
        if node.op == "Unsqueeze":
            for added in sorted(listed):
                axis += 0 <= added <= axis
        elif node.op == "Squeeze" or node.integers.get("keepdims") == [0]:
            return axis - sum(0 <= gone < axis for gone in node.integers.get("axis", listed))
        elif node.op == "Gather" and second in self._scalars:
            return axis - int(0 <= node.integers.get("axis", [0])[0] < axis)
        return axis


def _quantizes(body: Message) -> bool:
    """ONNX Runtime's fused forms, such as DynamicQuantizeMatMul, count too."""
    return any(
        node.op.startswith("DynamicQuantize")
        or any(_quantizes(graph) for it in node.attributes for graph in _subgraphs(it))
        for node in body.nodes
    )


def _subgraphs(attribute: Message) -> list[Message]:
    return [attribute.graph] if attribute.HasField("graph") else list(attribute.graphs)


def _node(node: Message) -> _Node:
    integers = {
        it.name: [it.integer] if it.HasField("integer") else list(it.integers)
        for it in node.attributes
    }
    nested = any(map(_subgraphs, node.attributes))
    return _Node(node.op, list(node.inputs), list(node.outputs), integers, nested)


_outlines: weakref.WeakKeyDictionary[ModelSource, Outline] = weakref.WeakKeyDictionary()


def outline_of(source: ModelSource) -> Outline:
    if source not in _outlines:
        with naming_file(f"cannot read {source.name!r} again", source.name):
            data = b"".join(chunks_of(source.files[0].content))
            _outlines[source] = Outline(_parse(data))
    return _outlines[source]
