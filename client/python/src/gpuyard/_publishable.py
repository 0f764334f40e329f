"""Turns whatever `Pool.publish` is given into an ONNX model or a graph, with no large constant."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import _model, torch
from ._api import Message, messages
from ._arrays import Array
from ._errors import invalid_request
from ._graph import Graph, as_graph, load_graph
from ._named_model import NamedModel
from ._node import Node
from ._onnx_file import ModelSource, model_of_constants
from ._predict import is_a, is_file, is_torch_source
from ._prepared import PreparedGraph


class Publishable(NamedTuple):
    request: Message  # With only what is to be published.
    models: dict[str, ModelSource]  # Those that the server must have, by id.
    device: str | None = None


def publishable(model: Any, example: Any) -> Publishable:
    if is_file(model, ".onnx") or isinstance(model, bytes) or is_a(model, "onnx", "ModelProto"):
        model = _model.model(model)
    elif is_file(model, ".json"):
        model = load_graph(model)
    elif is_torch_source(model):
        model = torch.model(model)
    if isinstance(model, torch.Model):
        model = model._to_publish(example)
    if isinstance(model, _model.Model) and not isinstance(model, NamedModel):
        request = messages.PublishModelRequest(model_id=model.id, run=model._run)
        return Publishable(request, {model.id: model._source})
    if isinstance(model, PreparedGraph):
        return _of_graph(model._graph)._replace(device=model._options.default_device or None)
    if isinstance(model, Graph | Node | NamedModel | Mapping):
        return _of_graph(as_graph(model))
    from . import keras  # Few programs need it, and it brings the TensorFlow importer.

    if is_file(model, ".keras") or is_a(model, "keras", "Model"):
        model = keras.model(model)
    if isinstance(model, keras.Model):
        return _of_graph(model._to_publish(example))
    given = repr(os.fspath(model)) if isinstance(model, str | os.PathLike) else type(model).__name__
    raise invalid_request(
        "publish takes a gy.model, a PyTorch module, a Keras model, a graph, a prepared graph, or "
        f"a file whose name ends in .onnx, .pt2, .keras or .json, but was given {given}"
    )


def _of_graph(graph: Graph) -> Publishable:
    request = messages.PublishModelRequest(graph=messages.Graph.FromString(graph._encoded))
    for name in graph._outputs:
        request.outputs.add(name=name, dtype=graph._output_dtypes.get(name))
    models = dict(graph._models)
    by_device: defaultdict[str, dict[str, Array]] = defaultdict(dict)
    for name, constant in graph._constants.items():
        by_device[constant.device][name] = constant.value
    # As a model's weights, large constants stay on their device for all callers.
    nodes = {node.name: node for node in request.graph.nodes}
    for device, constants in by_device.items():
        source = model_of_constants(list(constants.values()))
        models[source.id] = source
        call = "constants"
        while any(name.startswith(call) for name in nodes):
            call += "_"
        nodes[call] = request.graph.nodes.add(name=call, op="Model", device=device)
        nodes[call].attributes.update({"model": source.id, "run": "split"})
        for place, name in enumerate(constants):
            nodes[name].op = "Identity"
            nodes[name].inputs.append(f"{call}:{place}")
            nodes[name].ClearField("attributes")
    return Publishable(request, models)
