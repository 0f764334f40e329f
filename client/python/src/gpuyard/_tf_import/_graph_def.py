"""Reads GraphDefs, and the attributes and tensors in them."""

from __future__ import annotations

import functools
import math
import os
import pkgutil
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, text_format
from google.protobuf.message import DecodeError

from .. import _api
from .._api import Message
from .._arrays import Array, wire_dtype
from .._errors import Error, InvalidArgumentError, invalid_request
from .._onnx_file import naming_file
from .._shapes import Shape

# By TensorFlow's number: our name, and the field that lists such elements.
_DTYPES = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
    14: ("bfloat16", "half_val"),
    17: ("uint16", "int_val"),
    19: ("float16", "half_val"),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
}
_STRING = 7


@functools.cache
def _graph_def_class() -> Any:
    files = pkgutil.get_data(__package__ or "", "graph_def.binpb")
    _api.add_file(descriptor_pb2.FileDescriptorSet.FromString(files).file[0])
    return _api.message_class("gpuyard.tensorflow.GraphDef")


def malformed(problem: str) -> Error:
    return InvalidArgumentError(problem, "INVALID_GRAPH")


def read_graph_def(source: Any) -> Message:
    """From a path, bytes, a GraphDef or a tf.Graph."""
    if hasattr(source, "as_graph_def"):
        source = source.as_graph_def()
    if hasattr(source, "SerializeToString"):
        return _graph_def_class().FromString(source.SerializeToString())
    if isinstance(source, bytes):
        return _parse(source, is_text=False)
    if not isinstance(source, str | os.PathLike):
        raise invalid_request(f"expected a GraphDef or its path, not a {type(source).__name__}")
    path = Path(source)
    with naming_file(f"GraphDef {str(path)!r}", str(path)):
        return _parse(path.read_bytes(), is_text=path.suffix.lower() in (".pbtxt", ".txt"))


def _parse(data: bytes, is_text: bool) -> Message:
    graph = _graph_def_class()()
    try:
        if is_text:
            text_format.Parse(data.decode("utf-8-sig"), graph, allow_unknown_field=True)
        else:
            graph.ParseFromString(data)
    except (DecodeError, text_format.Error, ValueError, RecursionError) as cause:
        raise malformed(f"it is damaged, or is not a GraphDef: {str(cause)[:200]}") from None
    if not graph.node:
        raise malformed("it has no nodes")
    return graph


def has_dtype(number: int) -> bool:
    return number in _DTYPES


def dtype_of(number: int) -> str:
    """Our name, or TensorFlow's for one that we lack."""
    if number in _DTYPES:
        return _DTYPES[number][0]
    values = _graph_def_class().DESCRIPTOR.file.enum_types_by_name["DataType"].values_by_number
    return values[number].name[3:].lower() if number in values else f"dtype {number}"


def text_of(node: Message) -> str | None:
    """The words of a string constant, or None for any other node."""
    if node.op != "Const" or "value" not in node.attr or node.attr["value"].tensor.dtype != _STRING:
        return None
    return b" ".join(node.attr["value"].tensor.string_val).decode(errors="replace")


def shape_of(shape: Message) -> Shape:
    return None if shape.unknown_rank else tuple(d.size if d.size >= 0 else None for d in shape.dim)


def array_of(tensor: Message) -> Array:
    if not has_dtype(tensor.dtype):
        raise malformed(f"gpuyard has no dtype {dtype_of(tensor.dtype)}")
    name, field = _DTYPES[tensor.dtype]
    dtype, shape = wire_dtype(name), [dim.size for dim in tensor.tensor_shape.dim]
    if tensor.tensor_content:
        return np.frombuffer(tensor.tensor_content, dtype).reshape(shape)
    listed = list(getattr(tensor, field)) or [0]
    values = (
        np.array(listed, "uint16").view(dtype) if field == "half_val" else np.array(listed, dtype)
    )
    # The last value stands for all that follow it.
    missing = math.prod(shape) - len(values)
    return (np.pad(values, (0, missing), "edge") if missing >= 0 else values[:0]).reshape(shape)


def attribute_of(node: Message, name: str) -> Any:
    """None if the node lacks it."""
    kind = node.attr[name].WhichOneof("value") if name in node.attr else None
    if kind is None:
        return None
    value = getattr(node.attr[name], kind)
    if kind == "list":
        return [*(text.decode(errors="replace") for text in value.s), *value.i, *value.f]
    if kind == "s":
        return value.decode(errors="replace")
    if kind == "func":
        return value.name
    readers: dict[str, Any] = {"type": dtype_of, "shape": shape_of, "tensor": array_of}
    return readers[kind](value) if kind in readers else value
