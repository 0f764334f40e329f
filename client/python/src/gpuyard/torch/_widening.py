"""Makes a bfloat16 export compute in float32, since ONNX Runtime has few kernels for bfloat16."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

from .._onnx_file import ModelSource, read_model

_NARROW, _WIDE = TensorProto.BFLOAT16, TensorProto.FLOAT


def widened(source: ModelSource) -> ModelSource:
    """Its inputs, outputs and stored weights stay bfloat16, and it shares their data files."""
    path = source.files[0].content
    assert isinstance(path, Path)
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    inputs = [port.name for port in graph.input if _is_narrow(port)]
    _widen(graph, inputs, path.parent)
    for port in filter(_is_narrow, graph.output):
        _rename(graph, {port.name: f"{port.name}/wide"})
        graph.node.append(helper.make_node("Cast", [f"{port.name}/wide"], [port.name], to=_NARROW))
    target = path.with_suffix(".float32.onnx")
    target.write_bytes(model.SerializeToString())
    return read_model(target, source.keeper)


def _is_narrow(port: Any) -> bool:
    return bool(port.type.tensor_type.elem_type == _NARROW)


def _widen(graph: Any, inputs: list[str], folder: Path) -> None:
    stored = [*inputs, *(it.name for it in graph.initializer if it.data_type == _NARROW)]
    _rename(graph, {name: f"{name}/wide" for name in stored})
    del graph.value_info[:]
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name in ("to", "dtype") and attribute.i == _NARROW:
            attribute.i = _WIDE
        elif attribute.t.data_type == _NARROW:
            values = numpy_helper.to_array(attribute.t, str(folder)).astype("float32")
            attribute.t.CopyFrom(numpy_helper.from_array(values, attribute.t.name))
        elif attribute.HasField("g"):
            _widen(attribute.g, [], folder)
            for port in filter(_is_narrow, (*attribute.g.input, *attribute.g.output)):
                port.type.tensor_type.elem_type = _WIDE
    for name in stored:
        graph.node.insert(0, helper.make_node("Cast", [name], [f"{name}/wide"], to=_WIDE))


def _rename(graph: Any, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)
