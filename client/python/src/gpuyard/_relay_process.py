"""The program that makes gRPC calls for a forked process, in which grpcio cannot run.

Its standard input is a socket, over which it is passed one socket for each channel. Over that it is
passed one for each call. All of them are socket pairs, so no other process can reach them, and
what travels on them is pickled. Closing a socket ends its call, its channel or the program.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import socket
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import grpc

_READY = grpc.ChannelConnectivity.READY.value[0]


class ChannelSettings(NamedTuple):
    target: str
    options: list[tuple[str, int | str]]
    # For TLS: the authority's certificate, and the client's key and certificate.
    pems: list[bytes | None] | None


class CallStart(NamedTuple):
    """Without a `request`, a stream of them follows, and then None."""

    path: str
    request: bytes | None
    timeout: float | None
    metadata: Any


class CallEnd(NamedTuple):
    """It follows the answers."""

    code: str
    details: str
    trailers: list[tuple[str, Any]]


class Pipe:
    """Objects over a socket. One thread may send while another receives."""

    def __init__(self, link: socket.socket) -> None:
        link.setblocking(True)  # Whatever default timeout the program has set.
        self.link = link
        self._reader = link.makefile("rb")

    def send(self, item: object) -> None:
        self.link.sendall(pickle.dumps(item), getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except (EOFError, pickle.UnpicklingError):
            raise ConnectionError("the socket was closed") from None

    def shut_down(self) -> None:
        """Wakes whichever threads wait on it, at both ends."""
        with contextlib.suppress(OSError):
            self.link.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self.link.close()


def open_channel(settings: ChannelSettings) -> Any:
    if settings.pems is None:
        return grpc.insecure_channel(settings.target, settings.options)
    credentials = grpc.ssl_channel_credentials(*settings.pems)
    return grpc.secure_channel(settings.target, credentials, settings.options)


def is_connected(channel: Any) -> bool:
    """True if the next call would use the connection that is open, and not make a new one."""
    # The public way, `subscribe`, costs a polling thread and reports a change only later.
    return bool(channel._channel.check_connectivity_state(False) == _READY)


def main() -> None:
    import resource  # Windows lacks it.

    # Each call in progress takes a descriptor.
    with contextlib.suppress(OSError, ValueError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _accept(Pipe(socket.socket(fileno=0)), _serve_channel)
    os._exit(0)


def _accept(source: Pipe, serve: Callable[[Pipe], None]) -> None:
    def run(pipe: Pipe) -> None:
        # These mean that the other end has gone, or has closed the channel.
        with contextlib.suppress(OSError, ValueError):
            serve(pipe)
        pipe.shut_down()

    while True:
        data, descriptors, _, _ = socket.recv_fds(source.link, 1, 1)
        if not data:
            return
        for descriptor in descriptors:
            pipe = Pipe(socket.socket(fileno=descriptor))
            threading.Thread(target=run, args=(pipe,), daemon=True).start()
            del pipe


def _serve_channel(pipe: Pipe) -> None:
    with open_channel(pipe.receive()) as channel:
        pipe.send(None)
        _accept(pipe, lambda call: _serve_call(channel, call))


def _serve_call(channel: Any, pipe: Pipe) -> None:
    start: CallStart | None = pipe.receive()
    if start is None:
        return pipe.send(is_connected(channel))
    # On the wire, a call with one answer is a stream of one.
    if start.request is None:
        rpc = channel.stream_stream(start.path)(_requests(pipe), start.timeout, start.metadata)
    else:
        rpc = channel.unary_stream(start.path)(start.request, start.timeout, start.metadata)
    threading.Thread(target=_cancel_on_hang_up, args=(pipe, rpc), daemon=True).start()
    with contextlib.suppress(grpc.RpcError):
        for answer in rpc:
            pipe.send(answer)
    trailers = [(key, value) for key, value in rpc.trailing_metadata() or ()]
    pipe.send(CallEnd(rpc.code().name, rpc.details(), trailers))


def _requests(pipe: Pipe) -> Any:
    # If they stop short, the server sees an upload that lacks its end.
    with contextlib.suppress(OSError):
        yield from iter(pipe.receive, None)


def _cancel_on_hang_up(pipe: Pipe, rpc: Any) -> None:
    watcher = select.poll()
    watcher.register(pipe.link, select.POLLHUP)
    watcher.poll()
    rpc.cancel()
