"""Calls as a program makes them that has none of our clients."""

import contextlib
import json

import grpc
from gpuyard._api import _METHODS, field, messages, stub


def methods(channel):
    return {name: stub(channel, name) for name in ("Check", *_METHODS)}


class _AsGuest:
    def __init__(self, method, key):
        self._method, self._headers = method, [("gpuyard-client-key", key)]

    def __call__(self, request, timeout=None, metadata=None):
        return self._method(request, timeout, [*self._headers, *(metadata or ())])

    def future(self, request):
        return self._method.future(request, metadata=self._headers)


@contextlib.contextmanager
def calls(address, key=None):
    """Every RPC by name, from bytes to bytes: anonymous, or as the guest that has this key."""

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        rpc = methods(channel)
        yield rpc if key is None else {name: _AsGuest(method, key) for name, method in rpc.items()}


@contextlib.contextmanager
def calls_over_tls(connection_file):
    """The same. It takes the file's address and certificate, but not its token."""
    file = json.loads(connection_file.read_text())
    options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", "gpuyard")]
    trust = grpc.ssl_channel_credentials(file["ca"].encode())
    with grpc.secure_channel(file["addresses"][0], trust, options) as channel:
        yield methods(channel)


def is_serving(address, service):
    with calls(address) as rpc:
        return rpc["Check"](field(b"\n", service.encode())) == b"\x08\x01"


def error_details(error):
    """The messages in a failed call's status, by their types' last names."""
    encoded = dict(error.trailing_metadata())["grpc-status-details-bin"]
    details = messages.ErrorStatus.FromString(encoded).details
    named = {detail.type_url.rpartition(".")[2]: detail.value for detail in details}
    return {name: getattr(messages, name).FromString(value) for name, value in named.items()}


def echo_request(size, **content):
    request = messages.RunRequest()
    for name in ("unused", "x"):
        request.graph.nodes.add(name=name, op="Input").attributes["dtype"] = "uint8"
    request.graph.outputs.append("x")
    request.inputs.add(name="x", dtype="uint8", shape=[size], **content)
    return request


def stream_part(part):
    """A request or a chunk, for RunStream or SubmitJob."""
    content = {"chunk": {"data": part}} if isinstance(part, bytes) else {"start": part}
    return messages.RunStreamRequest(**content).SerializeToString()
