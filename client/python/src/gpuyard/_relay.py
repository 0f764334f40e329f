"""A stand-in for a gRPC channel in a forked process, which hands its calls to `_relay_process`."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

import grpc

from ._errors import Error, FailedPreconditionError
from ._relay_process import CallEnd, CallStart, ChannelSettings, Pipe

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; import gpuyard._relay_process as r; r.main()"


class _Relay:
    """This process's relay. It starts with the first channel, and exits when this process does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._link: socket.socket | None = None
        # All that were started, here or by a parent: dropping one that still runs gives a warning.
        self._processes: list[subprocess.Popen[bytes]] = []

    def new_pipe(self) -> Pipe:
        with self._lock:
            if self._link is None or self._processes[-1].poll() is not None:
                self._link = self._start()
            return _pass_pipe(self._link)

    def forget(self) -> None:
        """A child needs a relay of its own, and must not keep its parent's alive."""
        if self._link is not None:
            self._link.close()
        self._lock, self._link = threading.Lock(), None

    def _start(self) -> socket.socket:
        if not sys.executable or getattr(sys, "frozen", False):
            raise OSError("this program has no Python interpreter to run")
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is meant for the job, not the relay.
            )
        self._processes.append(process)
        return ours


_relay = _Relay()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_relay.forget)


def _pass_pipe(link: socket.socket) -> Pipe:
    ours, theirs = socket.socketpair()
    pipe = Pipe(ours)
    with theirs:
        socket.send_fds(link, [b"."], [theirs.fileno()])
    return pipe


def _failed(cause: OSError) -> Error:
    return FailedPreconditionError(
        "grpcio does not work after fork(), and the process that makes this one's calls instead "
        f"has failed ({cause}); start processes with the 'spawn' or 'forkserver' method",
        "RELAY_FAILED",
    )


class RelayedChannel:
    """It has as much of `grpc.Channel` as the client uses."""

    def __init__(self, settings: ChannelSettings) -> None:
        self.closed = False
        try:
            self._pipe = _relay.new_pipe()
            self._pipe.send(settings)
            self._pipe.receive()
        except OSError as cause:
            raise _failed(cause) from None

    def unary_unary(self, path: str) -> _OneAnswer:
        return _OneAnswer(self, path)

    def unary_stream(self, path: str) -> Any:
        return functools.partial(_Call, self, path)

    stream_unary, stream_stream = unary_unary, unary_stream

    def is_connected(self) -> bool:
        try:
            return bool(self.ask(None).receive())
        except OSError:
            return False

    def ask(self, start: CallStart | None) -> Pipe:
        pipe = _pass_pipe(self._pipe.link)
        pipe.send(start)
        return pipe

    def close(self) -> None:
        self.closed = True
        self._pipe.shut_down()


class _OneAnswer:
    def __init__(self, channel: RelayedChannel, path: str) -> None:
        self.future = functools.partial(_Call, channel, path)

    def __call__(self, request: Any, timeout: float | None, metadata: Any) -> bytes | None:
        call = self.future(request, timeout, metadata)
        try:
            return call.result()
        finally:
            call.cancel()


class _Failure(grpc.RpcError):  # type: ignore[misc]
    def __init__(self, end: CallEnd) -> None:
        self._end = end

    def code(self) -> Any:
        return grpc.StatusCode[self._end.code]

    def details(self) -> str:
        return self._end.details

    def trailing_metadata(self) -> list[tuple[str, Any]]:
        return self._end.trailers


class _Call:
    """An iterator of a call's answers, or the future of its only one."""

    def __init__(
        self,
        channel: RelayedChannel,
        path: str,
        request: bytes | Iterator[bytes],
        timeout: float | None,
        metadata: Any,
    ) -> None:
        self._channel = channel
        self._cancelled = False
        self._end: CallEnd | None = None
        single = request if isinstance(request, bytes) else None
        try:
            self._pipe = channel.ask(CallStart(path, single, timeout, metadata))
        except OSError as cause:
            raise self._interrupted(cause) from None
        if single is None:
            threading.Thread(target=_send_all, args=(request, self._pipe), daemon=True).start()

    def __iter__(self) -> _Call:
        return self

    def __next__(self) -> bytes:
        if self._end is None:
            try:
                item = self._pipe.receive()
            except OSError as cause:
                raise self._interrupted(cause) from None
            if isinstance(item, bytes):
                return item
            self._end = item
        if self._end.code != "OK":
            raise _Failure(self._end)
        raise StopIteration

    def result(self) -> bytes | None:
        return next(iter(list(self)), None)

    def cancel(self) -> None:
        self._cancelled = True
        self._pipe.shut_down()

    def _interrupted(self, cause: OSError) -> Exception:
        if self._cancelled or self._channel.closed:
            return _Failure(CallEnd("CANCELLED", "the call was cancelled", []))
        return _failed(cause)


def _send_all(requests: Iterator[bytes], pipe: Pipe) -> None:
    # The call may end first, and then its reader learns why.
    with contextlib.suppress(OSError):
        try:
            for request in requests:
                pipe.send(request)
        finally:
            pipe.send(None)
