"""The channel to one server: the handshake, and retries of calls that are safe to repeat."""

from __future__ import annotations

import contextlib
import ipaddress
import itertools
import os
import re
import socket
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import grpc

from . import _api, _errors
from ._api import Message, messages
from ._control import Control
from ._errors import Error, FailedPreconditionError, UnavailableError
from ._session import Session

T = TypeVar("T")

_KEEPALIVE_MS = 30_000
_RETRY_PAUSE_SECONDS = 0.05
_MOST_HANDSHAKES = 3
# Earlier releases crash if the channel is closed during one. Their futures are slower, but sound.
_BLOCKING_CALLS_ARE_SAFE = [int(part) for part in grpc.__version__.split(".")[:2]] >= [1, 51]
_REQUEST_ID = _api.tag("RunRequest", "request_id")


class Connection:
    def __init__(self, address: str, patience: float, shared_memory: bool) -> None:
        if not 0 < patience < 1e6:
            raise _errors.invalid_request(f"connect_timeout must be some seconds, not {patience}")
        self.address = address
        self.shared_memory = shared_memory
        self.closed = False
        self._patience = patience
        # True in a forked child, which must leave its parent's sockets and tensors alone.
        self.inherited = False
        _connections.add(self)
        self._id_prefix = _api.field_header(_REQUEST_ID, 24 + 16) + os.urandom(12).hex().encode()
        self._id_numbers = itertools.count()
        self._lock = threading.Lock()
        self._channel = grpc.insecure_channel(address, _channel_options(address, patience))
        self._methods = _api.methods(self._channel)
        self._session = Session()
        try:
            self._shake_hands(self._session, Control(None))
        except BaseException:
            self.close()
            raise

    def new_request_id(self) -> bytes:
        """The start of a RunRequest, which gives it an id that no other has."""
        return self._id_prefix + b"%016x" % next(self._id_numbers)

    def retry(self, attempt: Callable[[Session], T], control: Control) -> T:
        """Repeats `attempt` while the server is briefly away, or after its session has expired."""
        give_up, expired, handshakes = None, None, 0
        while True:
            if self.closed or self.inherited:
                raise self._unusable()
            try:
                if expired is not None:
                    self._shake_hands(expired, control)
                    expired = None
                session = self._session
                return attempt(session)
            except (grpc.RpcError, grpc.FutureCancelledError) as failure:
                _errors.drop_frames(failure)
                control.check()
                error = self._typed(failure)
            except Error as failure:
                if failure.reason != "SESSION_EXPIRED" and failure.code != "UNAVAILABLE":
                    raise
                error = failure
            except ValueError:
                if not self.closed:
                    raise
                continue  # Another thread closed the channel first.
            try:
                if error.reason == "SESSION_EXPIRED" and handshakes < _MOST_HANDSHAKES:
                    expired, handshakes = session, handshakes + 1
                    continue
                give_up = give_up or time.monotonic() + self._patience
                if error.code != "UNAVAILABLE" or time.monotonic() >= give_up:
                    raise error
            finally:
                del error  # Its traceback holds this frame, and so would keep tensors alive.
            time.sleep(_RETRY_PAUSE_SECONDS)

    def unary(self, method: str, request: bytes, session: Session, control: Control) -> Any:
        """One attempt, from bytes to bytes."""
        if _BLOCKING_CALLS_ARE_SAFE and not control.cancellable:
            answer = self._methods[method](request, control.check(), session.metadata)
        else:
            rpc = self._methods[method].future(request, control.check(), session.metadata)
            control.attach(rpc)
            try:
                answer = rpc.result()
            finally:
                rpc.cancel()  # For Ctrl-C.
        # Some releases report success for a call that was cancelled just as it ended.
        if answer is None:
            raise grpc.FutureCancelledError
        return answer

    def stream(self, method: str, request: object, session: Session, control: Control) -> Any:
        """Starts one attempt at a streaming call, which the caller must cancel when it is done."""
        rpc = self._methods[method](request, control.check(), session.metadata)
        control.attach(rpc)
        return rpc

    def send_stream(self, method: str, parts: object, session: Session, control: Control) -> Any:
        """`stream`, for a call with one answer. It gives a future."""
        rpc = self._methods[method].future(parts, control.check(), session.metadata)
        control.attach(rpc)
        return rpc

    def try_once(self, method: str, request: bytes, timeout: float) -> None:
        """A unary call that is not worth waiting for, or hearing about if it fails."""
        with contextlib.suppress(grpc.RpcError, grpc.FutureCancelledError):
            self.unary(method, request, self._session, Control(timeout))

    def call(self, method: str, request: bytes, control: Control) -> Message:
        """A unary call with retries, and its parsed answer."""
        answer = self.retry(lambda session: self.unary(method, request, session, control), control)
        return getattr(messages, f"{method}Response").FromString(answer)

    def pages(self, method: str, request: Message, control: Control) -> list[Message]:
        pages = [self.call(method, request.SerializeToString(), control)]
        while pages[-1].next_page_token:
            request.page_token = pages[-1].next_page_token
            pages.append(self.call(method, request.SerializeToString(), control))
        return pages

    def close(self) -> None:
        self.closed = True
        self._channel.close()
        with self._lock:
            self._session.close()

    def _shake_hands(self, stale: Session, control: Control) -> None:
        with self._lock:
            if self._session is not stale:
                return
            stale.close()
            server = self._identify(Session(), control)
            session = Session.open(server.instance_id, self._patience)
            try:
                if session.is_local:
                    server = self._identify(session, control)
            except BaseException as failure:
                session.close()
                if not isinstance(failure, _errors.UnauthenticatedError):
                    raise
                session = Session()  # The token came from something other than this server.
            self._session, self.user, self.server_version = session, server.user, server.version

    def _identify(self, session: Session, control: Control) -> Message:
        timeout = min(self._patience, control.check() or self._patience)
        try:
            answer = self.unary("GetServer", b"", session, Control(timeout))
        except grpc.RpcError as failure:
            control.check()
            if failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise self._unreachable(f"no answer in {timeout:g} s") from None
            if failure.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise self._unreachable("something else is listening there") from None
            raise self._typed(failure) from None
        return messages.GetServerResponse.FromString(answer)

    def _typed(self, failure: Any) -> Error:
        if self.closed or isinstance(failure, grpc.FutureCancelledError):
            return _errors.CancelledError("the pool was closed during the call")
        error = _errors.from_rpc(failure)
        return self._unreachable(error.message) if error.reason == "UNAVAILABLE" else error

    def _unreachable(self, cause: str) -> Error:
        return UnavailableError(
            f"cannot reach a gpuyard server at {self.address}. Start one with `gpuyard-server`, "
            f"give another address, or use gy.local(). ({cause})",
            "SERVER_UNREACHABLE",
            {"address": self.address},
        )

    def _unusable(self) -> Error:
        if self.closed:
            return FailedPreconditionError("the pool is closed", "POOL_CLOSED")
        return FailedPreconditionError(
            "a pool cannot be used after fork(); start processes with the 'spawn' or 'forkserver' "
            "method, and connect in each",
            "POOL_FORKED",
        )


def _mark_inherited() -> None:
    for connection in _connections:
        connection.inherited = True


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_inherited)


def _channel_options(address: str, patience: float) -> list[tuple[str, int]]:
    options = {
        "grpc.max_receive_message_length": -1,
        "grpc.max_metadata_size": 1 << 20,
        "grpc.keepalive_time_ms": _KEEPALIVE_MS,
        "grpc.http2.max_pings_without_data": 0,
        # Retries are made here, and gRPC's own layer for them slows every call.
        "grpc.enable_retries": 0,
        # A restarted server is found soon, and a new pool inherits no other pool's back-off.
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 1000,
        "grpc.use_local_subchannel_pool": 1,
        # Despite its name, this is how long one attempt to connect may take.
        "grpc.min_reconnect_backoff_ms": max(100, int(patience * 1000)),
        "grpc.enable_http_proxy": int(not _is_local(address)),
    }
    return list(options.items())


def _is_local(address: str) -> bool:
    if re.fullmatch(r"unix:.+", address):
        return True
    match = re.fullmatch(r"(?:\[([^\]/]+)\]|([^\s:/\[\]]+)):([0-9]{1,5})", address)
    if match is None or not 0 < int(match[3]) < 65536:
        raise _errors.InvalidArgumentError(
            f"address {address!r} is malformed; write host:port or unix:PATH",
            "INVALID_ADDRESS",
            {"address": address},
        )
    host = (match[1] or match[2]).lower().rstrip(".")
    if host.rpartition(".")[2] == "localhost" or host == socket.gethostname().lower():
        return True
    try:
        ip = ipaddress.ip_address(host)
        if not ip.is_loopback:
            # Only an address of this machine can be bound.
            with socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6) as probe:
                probe.bind((host, 0))
    except (ValueError, OSError):
        return False
    return True
