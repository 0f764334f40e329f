"""What an ONNX file itself says about where its batch axes may be."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._api import Message
from .._named_model import NamedSource
from .._onnx_file import ModelSource, _parse, chunks_of, naming_file

_RECURRENT = ("LSTM", "GRU", "RNN")
_BATCH_FIRST = ("Conv", "ConvTranspose", "Flatten", "Reshape")
_BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Sum", "Mean", "Where", "PRelu"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor"),
)
# Any op that is not named in this file is taken to keep the axes of its first input.
_OPAQUE = ("Einsum", "Size", "ConstantOfShape", "Range", "NonZero", "GatherND", "Compress")
# After these, the batch axis is only a guess, or may be gone.
_BLURRING = ("Reshape", "Flatten", "Squeeze", "Gather", "Expand", "OneHot", "Tile", "Concat")
_ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "ArgMax", "ArgMin")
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
        self._ranks = {name: len(sizes) for name, sizes in self.symbols.items() if sizes}
        self._ranks |= {name: len(tensor.shape) for name, tensor in tensors.items()}
        for step in self._nodes:
            for place, name in enumerate(step.outputs):
                if (rank := self._rank(step, place)) is not None:
                    self._ranks[name] = rank

    def follow(self, input_axes: Mapping[str, int]) -> dict[str, int | None]:
        """Lists every tensor that depends on these inputs, with its likely batch axis.

        The list is certain. The axes are estimates, good only for choosing between axes that a
        trial cannot tell apart.
        """
        axes: dict[str, int | None] = dict(input_axes)
        for node in self._nodes:
            # A subgraph may read any tensor without naming it as an input.
            if node.has_subgraph or any(name in axes for name in node.inputs):
                source = next((name for name in node.inputs if axes.get(name) is not None), "")
                axis = axes.get(source)
                for place, name in enumerate(node.outputs):
                    if name:
                        axes[name] = (
                            None if axis is None else self._moved(node, place, source, axis)
                        )
        return axes

    def mixing_op(self, input_axes: Mapping[str, int]) -> str | None:
        """An op that certainly works across the batch axis, which no trial of one sample shows."""
        axes, certain = self.follow(input_axes), set(input_axes)
        for node in self._nodes:
            first = next(iter(node.inputs), "")
            if first in certain and first in self._ranks:
                reduces = node.op.startswith("Reduce")
                listed = self._listed(node, self._ranks[first])
                if (reduces or node.op in _ALONG_AN_AXIS) and axes[first] in listed:
                    return node.op
                skips = node.integers.get("noop_with_empty_axes") == [1]
                if reduces and not (listed or any(node.inputs[1:]) or skips):
                    return node.op
            sources = [name for name in node.inputs if axes.get(name) is not None]
            if node.op not in _BLURRING and certain.issuperset(sources) and not node.has_subgraph:
                certain.update(name for name in node.outputs if axes.get(name) is not None)
        return None

    def _listed(self, node: _Node, rank: int | None) -> list[int]:
        """The axes that an op names, counted from the front if `rank` is known."""
        second = node.inputs[1] if len(node.inputs) > 1 else ""
        named = node.integers.get("axes") or node.integers.get("axis")
        axes: list[int] = named or self._constants.get(second, [])
        return [axis % rank if rank else axis for axis in axes]

    def _rank(self, node: _Node, output: int) -> int | None:
        ranks = [self._ranks.get(name) for name in node.inputs]
        known, count = [rank for rank in ranks if rank is not None], len(self._listed(node, None))
        if node.op in _RECURRENT:
            return 3 if output else 4
        if node.op in ("Gemm", "Flatten", "Shape"):
            return 1 if node.op == "Shape" else 2
        if node.op == "Reshape":
            return count or None
        if node.op in _OPAQUE or node.has_subgraph or not known:
            return None
        if node.op in _BROADCASTING or node.op == "MatMul":
            return max(known) - (node.op == "MatMul" and 1 in known)
        if ranks[0] is None:
            return None
        if node.op == "Gather":
            return sum(known) - 1 if len(known) == 2 else None
        if node.op == "Expand":
            return max(ranks[0], count) if count else None
        if node.op == "Squeeze" or node.integers.get("keepdims") == [0]:
            return ranks[0] - count if count else None
        return ranks[0] + {"Unsqueeze": count, "OneHot": 1}.get(node.op, 0)

    def _moved(self, node: _Node, output: int, source: str, axis: int) -> int | None:
        before, after = self._ranks.get(source), self._ranks.get(node.outputs[output])
        if node.op in ("Shape", *_OPAQUE):
            return None
        if node.op == "Gemm":
            return int(source == node.inputs[1])
        if node.op in _BATCH_FIRST:
            return 0
        if node.op in _RECURRENT:
            return 0 if node.integers.get("layout") == [1] else 1 if output else 2
        if node.op == "Transpose":
            order = node.integers.get("perm", list(reversed(range(before or 0))))
            return order.index(axis) if axis in order else None
        if node.op in (*_BROADCASTING, "MatMul", "Expand"):
            return axis if before is None or after is None else axis + max(after - before, 0)
        if node.op == "Gather":
            named = "axis" in node.integers
            at = self._listed(node, self._ranks.get(node.inputs[0]))[0] if named else 0
            if source != node.inputs[0]:
                return axis + at if at >= 0 else None
            return axis + (self._ranks.get(node.inputs[1], 1) - 1) * (0 <= at < axis)
        if node.op == "Unsqueeze":
            listed = self._listed(node, after)
            for added in sorted(listed):
                axis += added <= axis
            return axis if min(listed, default=-1) >= 0 else None
        if node.op == "Squeeze" or node.integers.get("keepdims") == [0]:
            return axis - sum(0 <= gone < axis for gone in self._listed(node, before))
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


class PortsOutline:
    """Stands in for an Outline where only the server has the graph, and so trials decide."""

    def __init__(self, version: Message) -> None:
        self.quantizes: bool = version.dynamically_quantized
        self.symbols = {port.name: _symbols(port) for port in version.inputs}
        self._output_symbols = {port.name: _symbols(port) for port in version.outputs}

    def follow(self, input_axes: Mapping[str, int]) -> dict[str, int | None]:
        """Any output may depend on the inputs."""
        named = {it for name, axis in input_axes.items() for it in self.symbols[name][axis:][:1]}
        return {
            name: next((axis for axis, it in enumerate(symbols) if it and it in named), 0)
            for name, symbols in self._output_symbols.items()
        }

    def mixing_op(self, input_axes: Mapping[str, int]) -> str | None:
        return None


def _symbols(port: Message) -> list[str]:
    return [*port.symbols, *[""] * (len(port.shape) - len(port.symbols))]


def outline_of(source: ModelSource) -> Outline | PortsOutline:
    if isinstance(source, NamedSource):
        return PortsOutline(source.description)
    if source not in _outlines:
        with naming_file(f"cannot read {source.name!r} again", source.name):
            data = b"".join(chunks_of(source.files[0].content))
            _outlines[source] = Outline(_parse(data))
    return _outlines[source]
