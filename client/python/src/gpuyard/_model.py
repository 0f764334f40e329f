"""Model: an ONNX model, which runs by itself or as a node of a larger graph."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

from . import _scopes, _shapes
from ._errors import InvalidArgumentError, invalid_request
from ._node import Node, Operand
from ._onnx_file import ModelPort, ModelSource, read_model
from ._ops import building
from ._ops import functions as ops
from ._ops.building import ANY, Op

Run: TypeAlias = Literal["auto", "whole", "split"]


class Model:
    """An ONNX model, from `model`. Pass it to `pool.run` or `pool.predict`, or call it on nodes.

    A job uploads it if the server lacks it, so leave its files as they are while it is in use.
    """

    def __init__(self, source: ModelSource, run: Run) -> None:
        self._source = source
        self._run = building.choice(run, "run", "auto", "whole", "split")

    @property
    def id(self) -> str:
        """A digest of its files."""
        return self._source.id

    @property
    def inputs(self) -> tuple[ModelPort, ...]:
        return self._source.inputs

    @property
    def outputs(self) -> tuple[ModelPort, ...]:
        return self._source.outputs

    def __call__(self, *inputs: Operand | Mapping[str, Operand], name: str | None = None) -> Any:
        """Takes its inputs in order, or in one mapping. Gives a node, or a tuple of several."""
        outputs = self._nodes(inputs, name)
        return outputs[0] if len(outputs) == 1 else outputs

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name}: {port.dtype}{_shapes.text(port.shape)}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<Model {self._source.name or self.id[:12]} ({inputs}) -> ({outputs})>"

    def _nodes(self, inputs: tuple[Any, ...], name: str | None) -> tuple[Node, ...]:
        """One for each output. The server refuses a job that needs one of a type that it lacks."""
        with Op("Model", name) as op:
            operands = tuple(map(_input_node, self.inputs, self._in_order(inputs)))
            port = self.outputs[0]
            first = op.node(operands, port.dtype, port.shape, model=self.id, run=self._run)
            first._model = self._source
        return tuple(
            first._sibling(index, port.dtype, port.shape) if index else first
            for index, port in enumerate(self.outputs)
        )

    def _in_order(self, inputs: tuple[Any, ...]) -> list[Any]:
        names = [port.name for port in self.inputs]
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            if set(inputs[0]) == set(names):
                return [inputs[0][name] for name in names]
            raise _shapes.invalid(f"its inputs are {names}, not {list(inputs[0])}")
        if len(inputs) != len(names):
            raise _shapes.invalid(f"its inputs are {names}, but it was given {len(inputs)}")
        return list(inputs)

    @cached_property
    def _by_itself(self) -> dict[str, Node]:
        """Its outputs by name, computed from inputs of its own names."""
        with _scopes.device(None):
            inputs = [ops.input(p.name, _dtype_of(p), p.shape) for p in self.inputs]
            taken = any(port.name == "model" for port in self.inputs)
            nodes = self._nodes(tuple(inputs), None if taken else "model")
        return {port.name: node for port, node in zip(self.outputs, nodes, strict=True)}


def _dtype_of(port: ModelPort) -> str:
    if port.dtype not in ANY:
        raise InvalidArgumentError(
            f"gpuyard has no dtype for the model's {port.name!r}, which is {port.dtype}; "
            "export the model with tensors of numbers",
            "DTYPE_MISMATCH",
        )
    return port.dtype


def _input_node(port: ModelPort, value: Operand) -> Node:
    node = building.operand(ANY, value, _dtype_of(port))
    if node._dtype != port.dtype:
        raise InvalidArgumentError(
            f"its input {port.name!r} takes {port.dtype}, not {node._dtype}; use .astype(...)",
            "DTYPE_MISMATCH",
        )
    return node


def model(source: str | os.PathLike[str] | bytes | Any, *, run: Run = "auto") -> Model:
    """Reads an ONNX model. Nothing is sent until a job needs it.

    Args:
        source: A path, whose external data files must be in its folder; bytes; or a ModelProto.
        run: "whole" runs it in ONNX Runtime on one device. "split" runs it op by op, so that the
            scheduler can spread it over several. "auto" is whole wherever that can be done.
    """
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    if not isinstance(source, str | os.PathLike | bytes):
        raise invalid_request(
            f"gy.model takes an ONNX file's path or bytes, not a {type(source).__name__}; "
            "for a Keras model, use gy.keras.model"
        )
    return Model(read_model(source if isinstance(source, bytes) else Path(source)), run)
