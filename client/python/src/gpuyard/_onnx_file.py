"""Reads an ONNX model's ports, and finds and hashes its files."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from . import _api
from ._api import Message
from ._arrays import Array, dtype_of
from ._errors import Error, InvalidArgumentError, NotFoundError
from ._shapes import Shape
from ._tables import printable

_CHUNK_BYTES = 1 << 20
_MOST_MODEL_BYTES = 2**31 - 2
_EXTERNAL = 1
_CONSTANTS_OPSET = 21
_DTYPE_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "string",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}


class ModelPort(NamedTuple):
    """An input or an output of a model. `dtype` may be "string", or one that gpuyard lacks."""

    name: str
    dtype: str
    shape: Shape


class ModelFile(NamedTuple):
    name: str  # Empty for the model's own.
    content: Path | bytes
    size_bytes: int
    sha256: str


@dataclass(frozen=True, eq=False)
class ModelSource:
    id: str
    name: str
    files: list[ModelFile]
    inputs: tuple[ModelPort, ...]
    outputs: tuple[ModelPort, ...]
    # What must live for as long as the files are needed, such as their temporary folder.
    keeper: object = None
    # The inputs that are also initializers, and so need not be fed.
    defaulted: tuple[ModelPort, ...] = ()


def chunks_of(content: Path | bytes) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield from (content[at : at + _CHUNK_BYTES] for at in range(0, len(content), _CHUNK_BYTES))
        return
    with content.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def read_model(content: Path | bytes, keeper: object = None) -> ModelSource:
    path = content if isinstance(content, Path) else None
    with naming_file(f"model {str(path)!r}" if path else "the model", str(path or "")):
        if path is not None and _size_of(path) > _MOST_MODEL_BYTES:
            raise _invalid("an ONNX file must be under 2 GiB; save its weights as external data")
        data = content.read_bytes() if isinstance(content, Path) else content
        model = _parse(data)
        files = [ModelFile("", path.absolute() if path else data, len(data), _sha256(data))]
        for name in sorted(_external_locations(model), key=str.encode):
            with naming_file(f"its external data file {name!r}", name):
                files.append(_data_file(path, name))
    defaults = {tensor.name for tensor in model.graph.initializers}
    return ModelSource(
        _id_of(files),
        printable(path.name.encode(errors="replace").decode()) if path else "",
        files,
        tuple(_port(port) for port in model.graph.inputs if port.name not in defaults),
        tuple(_output_port(port, model.graph) for port in model.graph.outputs),
        keeper,
        tuple(_port(port) for port in model.graph.inputs if port.name in defaults),
    )


def model_of_constants(arrays: Sequence[Array]) -> ModelSource:
    """A model with no inputs, whose outputs are these arrays. It can run only op by op."""
    model = _api.message_class("gpuyard.onnx.v1.Model")(opsets=[{"version": _CONSTANTS_OPSET}])
    numbers = {name: number for number, name in _DTYPE_NAMES.items()}
    files = []
    for place, array in enumerate(arrays):
        name, dtype, data = f"constant_{place}", numbers[dtype_of(array)], array.tobytes()
        location = {"key": "location", "value": name}
        model.graph.initializers.add(
            name=name, dtype=dtype, shape=array.shape, storage=_EXTERNAL, external=[location]
        )
        model.graph.nodes.add(op="Identity", inputs=[name], outputs=[f"output_{place}"])
        shape = {"sizes": [{"value": size} for size in array.shape]}
        model.graph.outputs.add(
            name=f"output_{place}", type={"tensor": {"dtype": dtype, "shape": shape}}
        )
        files.append(ModelFile(name, data, len(data), _sha256(data)))
    data = model.SerializeToString()
    files = [ModelFile("", data, len(data), _sha256(data)), *sorted(files)]
    return ModelSource(
        _id_of(files), "constants", files, (), tuple(map(_port, model.graph.outputs))
    )


def _id_of(files: Sequence[ModelFile]) -> str:
    return _sha256("".join(f"{file.sha256} {file.name}\n" for file in files).encode())


@contextmanager
def naming_file(label: str, file: str) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        kind = NotFoundError if isinstance(cause, FileNotFoundError) else InvalidArgumentError
        raise kind(f"{label}: {cause.strerror}", "BAD_FILE", {"file": file}) from None
    except Error as error:
        error.message = f"{label}: {error.message}"
        error.fields.setdefault("file", file)
        raise


def _invalid(problem: str) -> Error:
    return InvalidArgumentError(problem, "INVALID_MODEL")


def _sha256(content: Path | bytes) -> str:
    digest = hashlib.sha256()
    for chunk in chunks_of(content):
        digest.update(chunk)
    return digest.hexdigest()


def _size_of(path: Path) -> int:
    size = path.stat().st_size
    if not path.is_file():
        raise InvalidArgumentError("it is not a regular file", "BAD_FILE")
    return size


def _parse(data: bytes) -> Message:
    try:
        model = _api.message_class("gpuyard.onnx.v1.Model").FromString(data)
        if model.graph.outputs:
            return model
    except (DecodeError, UnicodeDecodeError):
        pass
    raise _invalid("it is damaged, or is not an ONNX model; export it again")


def _port(port: Message) -> ModelPort:
    if not port.type.HasField("tensor"):
        return ModelPort(port.name, "non-tensor", None)
    tensor = port.type.tensor
    sizes = tuple(
        size.value if size.HasField("value") and size.value >= 0 else None
        for size in tensor.shape.sizes
    )
    dtype = _DTYPE_NAMES.get(tensor.dtype, f"ONNX type {tensor.dtype}")
    return ModelPort(port.name, dtype, sizes if tensor.HasField("shape") else None)


def _output_port(port: Message, graph: Message) -> ModelPort:
    """A ZipMap's output, which is a map of probabilities for each row, comes as a matrix."""
    entries = port.type.sequence.element.map
    key, value = _DTYPE_NAMES.get(entries.key), _DTYPE_NAMES.get(entries.value.tensor.dtype)
    if key not in ("int64", "string") or value != "float32":
        return _port(port)
    classes: dict[str, int] = {}
    for node in (node for node in graph.nodes if len(node.inputs) == len(node.outputs) == 1):
        if (node.domain, node.op) == ("ai.onnx.ml", "ZipMap"):
            classes[node.outputs[0]] = sum(len(a.integers) + len(a.texts) for a in node.attributes)
        elif node.op == "Identity" and node.inputs[0] in classes:
            classes[node.outputs[0]] = classes[node.inputs[0]]
    return ModelPort(port.name, "float32", (None, classes.get(port.name)))


def _external_locations(message: Message) -> set[str]:
    """Of the tensors at any depth: in attributes, subgraphs and functions too."""
    if message.DESCRIPTOR.name == "Tensor":
        if message.storage != _EXTERNAL:
            return set()
        return {{entry.key: entry.value for entry in message.external}.get("location", "")}
    locations: set[str] = set()
    for field, value in message.ListFields():
        if field.message_type is not None and field.message_type.name != "Port":
            for child in [value] if hasattr(value, "ListFields") else value:
                locations |= _external_locations(child)
    return locations


def _data_file(model_path: Path | None, name: str) -> ModelFile:
    """A link may lead only into the model's folder, or that of the file that the model links to."""
    if model_path is None:
        raise _invalid("a model that has any must be given by its path")
    outside = _invalid("it is not inside the model's folder; copy it there")
    parts = re.split(r"[/\\]", name)
    if not parts[0] or ".." in parts or re.search(r"^\*|[\0\n]", name):
        raise outside
    size = _size_of(model_path.parent / name)
    path = (model_path.parent / name).resolve()
    if not {model_path.parent.resolve(), model_path.resolve().parent} & set(path.parents):
        raise outside
    return ModelFile(name, path, size, _sha256(path))
