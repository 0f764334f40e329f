"""GraphDefs and tf.functions as nodes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from .._api import Message
from .._errors import FailedPreconditionError, invalid_request
from .._node import Node, Operand
from .._ops import functions
from ._body import CONTROL, Port, port_of
from ._call import Tensor, Value
from ._graph_def import attribute_of, has_dtype, read_graph_def
from ._importer import Importer, constant_tensor
from ._saved import VARIABLES, Saved, read_saved

_function_numbers = itertools.count(1)
_EFFECTS = ("Assert", "CheckNumerics", "CheckNumericsV2", "If", "While", "StatefulPartitionedCall")
_ASSIGNING = ("Assign", "ResourceScatter", "ResourceApply", "ResourceStridedSliceAssign", "Rng")


def _given(value: Operand) -> Value:
    return Tensor(value) if isinstance(value, Node) else constant_tensor(value)


def import_graph_def(
    source: Any,
    outputs: str | Iterable[str] | None = None,
    inputs: Mapping[str, Operand] | None = None,
    *,
    prefix: str = "",
    checkpoint: str | os.PathLike[str] | None = None,
    signature: str | None = None,
) -> dict[str, Node]:
    """Gives a graph's outputs by name, ready for `pool.run`. Its pins and colocation are kept.

    Args:
        source: A .pb or .pbtxt file's path, a GraphDef or its bytes, or a tf.Graph. Or the path of
            a SavedModel, or of a checkpoint with its .meta file, whose variables become constants.
        outputs: Such as "sum" or "split:1". The default is a SavedModel's own outputs, or else
            every node that nothing reads.
        inputs: Nodes or arrays to stand for some of its tensors. Other placeholders become inputs
            of their own names, or of the names that a SavedModel gives them.
        prefix: Goes before its nodes' names, so that one job can hold two imports.
        checkpoint: The checkpoint that has the graph's variables, or a folder of checkpoints.
        signature: Of a SavedModel. The default is its only one, or "serving_default".
    """
    saved = read_saved(source, checkpoint, signature)
    importer = Importer(saved.graph)
    if outputs is None:
        if saved.read is not None and not saved.outputs:
            raise invalid_request("name the `outputs`, since this graph also saves and restores")
        outputs = sorted(saved.outputs) or importer.main.sinks()
    names = [outputs] if isinstance(outputs, str) else outputs
    ports = {name: port_of(saved.outputs.get(name, name)) for name in names}
    given = {port_of(saved.inputs.get(k, k)): _given(it) for k, it in (inputs or {}).items()}
    for name, _ in given:
        if name not in importer.main.nodes:
            raise invalid_request(f"`inputs` names {name!r}, which is not a node of the graph")
    given |= _saved_values(saved, importer.main.order(ports.values(), given))
    nodes = importer.outputs(list(ports.values()), given, prefix)
    return {name: nodes[port] for name, port in ports.items() if port in nodes}


def _saved_values(saved: Saved, needed: list[Message]) -> dict[Port, Value]:
    """The variables among these nodes as constants, and the placeholders under their own names."""
    values: dict[Port, Value] = {}
    keys = {port_of(tensor)[0]: key for key, tensor in saved.inputs.items()}
    for node in needed:
        if (
            node.op.startswith("Placeholder")
            and node.name in keys
            and has_dtype(node.attr["dtype"].type)
        ):
            dtype, shape = attribute_of(node, "dtype"), attribute_of(node, "shape")
            values[node.name, 0] = Tensor(functions.input(keys[node.name], dtype, shape))
    variables = [node for node in needed if node.op in VARIABLES]
    if saved.read is not None and variables:
        for node, value in zip(variables, saved.read(variables), strict=True):
            values[node.name, 0] = constant_tensor(value)
    return values


def _refuse_assignments(graph: Message) -> None:
    """Turning variables into constants could otherwise drop them without a word."""
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    for node in itertools.chain(*bodies):
        if node.op.startswith(_ASSIGNING):
            raise FailedPreconditionError(
                f"the function changes a variable ({node.op}, node {node.name!r}), and jobs keep "
                "no state; take the state as an argument, and return its new value. To train, run "
                "the script unchanged on a leased GPU: gpuyard lease run -- python train.py",
                "UNSUPPORTED_OPS",
                {"ops": node.op},
            )


def import_function(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls a tf.function on nodes, and gives nodes in the structure that it returns.

    The variables that it reads become constants, with the values that they have now.
    """
    import tensorflow as tf  # Slow to import, and only this needs it.
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def specified(value: Any) -> Any:
        return tf.TensorSpec(value.shape, value._dtype) if isinstance(value, Node) else value

    nodes = [value for value in tf.nest.flatten((args, kwargs)) if isinstance(value, Node)]

    def on_tensors(*tensors: Any) -> Any:
        rest = iter(tensors)
        filled = tf.nest.map_structure(
            lambda value: next(rest) if isinstance(value, Node) else value, (args, kwargs)
        )
        return function(*filled[0], **filled[1])

    traced = tf.function(on_tensors).get_concrete_function(*map(specified, nodes))
    _refuse_assignments(read_graph_def(traced.graph))
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    if len(frozen.inputs) > len(nodes):
        raise FailedPreconditionError(
            "the function reads a lookup table, or another resource that is no variable, and a "
            "job cannot hold one; do that step before it",
            "UNSUPPORTED_MODEL",
        )
    given: dict[Port, Value] = {
        port_of(tensor.name): Tensor(node)
        for tensor, node in zip(frozen.inputs, nodes, strict=True)
    }
    ports = [port_of(tensor.name) for tensor in frozen.outputs]
    name = getattr(function, "__name__", None) or getattr(function, "name", "function")
    importer = Importer(read_graph_def(frozen.graph))
    # A function runs its checks even if no result depends on them.
    effects = [(n.name, CONTROL) for n in importer.main.nodes.values() if n.op in _EFFECTS]
    made = importer.outputs(ports, given, f"{name}_{next(_function_numbers)}/", effects)
    results = iter(made[port] for port in ports)
    return tf.nest.map_structure(
        lambda value: None if value is None else next(results), traced.structured_outputs
    )
