"""The API's message classes, and the little of their wire form that is written by hand.

Generated `_pb2` modules refuse a protobuf older than their generator, and TensorFlow pins old
ones. So the classes are made at import from a descriptor set, in a pool that nothing else shares.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
from typing import Any, TypeAlias

from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    struct_pb2,
    timestamp_pb2,
)

Message: TypeAlias = Any


_FILES = descriptor_pb2.FileDescriptorSet.FromString(pkgutil.get_data("gpuyard", "api.binpb")).file


def _defer_placement() -> None:
    """Leaves a report's entries as bytes, since parsing them slows each run of a large graph."""
    report = next(m for file in _FILES for m in file.message_type if m.name == "Report")
    placement = next(field for field in report.field if field.name == "placement")
    placement.type = placement.TYPE_BYTES
    placement.ClearField("type_name")


def _load_pool() -> Any:
    _defer_placement()
    pool = descriptor_pool.DescriptorPool()
    for module in (duration_pb2, struct_pb2, timestamp_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for file in _FILES:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOL = _load_pool()
_make_class = (
    getattr(message_factory, "GetMessageClass", None)  # From protobuf 4.22.
    or message_factory.MessageFactory(_POOL).GetPrototype
)


def add_file(file: Message) -> None:
    _POOL.AddSerializedFile(file.SerializeToString())


def message_class(full_name: str) -> Any:
    return _make_class(_POOL.FindMessageTypeByName(full_name))


class _Messages:
    def __getattr__(self, name: str) -> Any:
        found = message_class(f"gpuyard.v1.{name}")
        setattr(self, name, found)
        return found


messages = _Messages()


_METHODS = {
    method.name: (service.name, method)
    for file in _FILES
    for service in file.service
    for method in service.method
}


def stub(channel: Any, name: str) -> Any:
    """An RPC. It takes and gives bytes, so that tensors need not be parsed or copied."""
    if name == "Check":
        return channel.unary_unary("/grpc.health.v1.Health/Check")
    service, method = _METHODS[name]
    sides = (method.client_streaming, method.server_streaming)
    make = getattr(channel, "_".join("stream" if side else "unary" for side in sides))
    # Newer generated stubs pass this, which saves work on each call.
    quick = "_registered_method" in inspect.signature(make).parameters
    return make(f"/gpuyard.v1.{service}/{name}", **({"_registered_method": True} if quick else {}))


def tag(message: str, field: str) -> bytes:
    """What starts a field of bytes, text or a message. Joining two encodings merges them."""
    return varint(getattr(messages, message).DESCRIPTOR.fields_by_name[field].number << 3 | 2)


def field_header(field_tag: bytes, size: int) -> bytes:
    return field_tag + varint(size)


def field(field_tag: bytes, content: bytes) -> bytes:
    return field_tag + varint(len(content)) + content


@functools.lru_cache(maxsize=1024)
def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)
