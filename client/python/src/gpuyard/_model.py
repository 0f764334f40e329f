"""Model: an ONNX model, which runs by itself or as a node of a larger graph."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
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
        self._outputs_by_fed: dict[tuple[int, ...], dict[str, Node]] = {}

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
        """Takes its inputs in order, or in one mapping. Gives a node, or a tuple of several.

        A mapping may also name inputs that have a default.
        """
        fed = self._fed(inputs[0]) if len(inputs) == 1 else ()
        outputs = self._nodes(inputs, fed, name)
        return outputs[0] if len(outputs) == 1 else outputs

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name}: {port.dtype}{_shapes.text(port.shape)}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<Model {self._source.name or self.id[:12]} ({inputs}) -> ({outputs})>"

    def _fed(self, inputs: object) -> tuple[int, ...]:
        """The places, among the inputs that have a default, of those that `inputs` names."""
        if not self._source.defaulted or not isinstance(inputs, Mapping):
            return ()
        return tuple(i for i, port in enumerate(self._source.defaulted) if port.name in inputs)

    def _ports(self, fed: tuple[int, ...]) -> list[ModelPort]:
        return [*self.inputs, *(self._source.defaulted[place] for place in fed)]

    def _nodes(
        self, inputs: Sequence[Any], fed: tuple[int, ...], name: str | None
    ) -> tuple[Node, ...]:
        """One for each output. The server refuses a job that needs one of a type that it lacks."""
        with Op("Model", name) as op:
            operands = tuple(map(_input_node, self._ports(fed), self._in_order(inputs, fed)))
            settings = {"model": self.id, "run": self._run, "fed": list(fed) or None}
            # The shapes that a file declares for its outputs may be stale.
            first = op.node(operands, self.outputs[0].dtype, None, **settings)
            first._model = self._source
        return tuple(
            first._sibling(index, port.dtype, None) if index else first
            for index, port in enumerate(self.outputs)
        )

    def _in_order(self, inputs: Sequence[Any], fed: tuple[int, ...] = ()) -> list[Any]:
        names = [port.name for port in self._ports(fed)]
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            if set(inputs[0]) == set(names):
                return [inputs[0][name] for name in names]
            raise _shapes.invalid(f"its inputs are {names}, not {list(inputs[0])}")
        if len(inputs) != len(names):
            raise _shapes.invalid(f"its inputs are {names}, but it was given {len(inputs)}")
        return list(inputs)

    def _by_itself(self, job_inputs: object = None) -> dict[str, Node]:
        """Its outputs by name, computed from inputs of its own names."""
        fed = self._fed(job_inputs)
        if fed not in self._outputs_by_fed:
            ports = self._ports(fed)
            with _scopes.device(None):
                inputs = [_input_for(port) for port in ports]
                taken = any(port.name == "model" for port in ports)
                nodes = self._nodes(inputs, fed, None if taken else "model")
            names = (port.name for port in self.outputs)
            self._outputs_by_fed[fed] = dict(zip(names, nodes, strict=True))
        return self._outputs_by_fed[fed]


def _input_for(port: ModelPort) -> Node:
    if port.dtype != "string":
        return ops.input(port.name, _dtype_of(port), port.shape)
    # The server takes strings as uint8, with a further axis for their padded bytes.
    node = ops.input(port.name, "uint8")
    node._dtype = "string"
    return node


def _dtype_of(port: ModelPort) -> str:
    if port.dtype not in ANY:
        raise InvalidArgumentError(
            f"gpuyard has no dtype for the model's {port.name!r}, which is {port.dtype}; "
            "export the model with tensors of numbers",
            "DTYPE_MISMATCH",
        )
    return port.dtype


def _input_node(port: ModelPort, value: Operand) -> Node:
    if port.dtype == "string":
        if isinstance(value, Node) and value._dtype == "string" and value._op == "Input":
            return value
        raise InvalidArgumentError(
            f"its input {port.name!r} takes strings, which no node can give it; run the model by "
            "itself, with pool.run(model, inputs)",
            "DTYPE_MISMATCH",
        )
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
            scheduler can spread it over several. "auto" takes the faster way.
    """
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    if not isinstance(source, str | os.PathLike | bytes):
        raise invalid_request(
            f"gy.model takes an ONNX file's path or bytes, not a {type(source).__name__}; "
            "for a Keras model, use gy.keras.model"
        )
    return Model(read_model(source if isinstance(source, bytes) else Path(source)), run)
