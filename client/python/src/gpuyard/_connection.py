"""The channel to one server: the handshake, and retries of calls that are safe to repeat."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import grpc

from . import _api, _errors
from ._address import Address
from ._api import Message, messages
from ._control import Control
from ._errors import Error, FailedPreconditionError, UnavailableError
from ._session import Headers, Session

T = TypeVar("T")

_KEEPALIVE_MS = 30_000
_RETRY_PAUSE_SECONDS = 0.05
_MOST_HANDSHAKES = 3
# A call that takes its server down must not do so for ever.
_MOST_OUTAGES = 3
# Earlier releases crash if the channel is closed during one. Their futures are slower, but sound.
_BLOCKING_CALLS_ARE_SAFE = [int(part) for part in grpc.__version__.split(".")[:2]] >= [1, 51]
_SERVING = b"\x08\x01"
_REQUEST_ID = _api.tag("RunRequest", "request_id")


class Connection:
    def __init__(
        self, address: Address, task: int | None, patience: float, shared_memory: bool
    ) -> None:
        """`task` is the server's number, if it is one of a cluster."""
        self.address = address.text
        self.task = task
        # What goes before the name of one of its devices.
        self.prefix = "" if task is None else f"/task:{task}"
        self.server: Message = None  # Its last answer to GetServer.
        self.shared_memory = shared_memory
        self.closed = False
        self._patience = patience
        # True in a forked child, which must leave its parent's sockets and tensors alone.
        self.inherited = False
        _connections.add(self)
        self._id_prefix = _api.field_header(_REQUEST_ID, 24 + 16) + os.urandom(12).hex().encode()
        self._id_numbers = itertools.count()
        self._lock = threading.Lock()
        self._has_tls = address.tls is not None
        self._channel = _open_channel(address, patience)
        self._methods = _api.methods(self._channel)
        self._headers: Headers = () if task is None else (("gpuyard-task", str(task)),)
        if address.tls is not None and address.tls.token:
            self._headers += (("authorization", f"Bearer {address.tls.token}"),)
        self._session = Session(self._headers)

    def identify(self, control: Control) -> Message:
        """Asks the server who it is, with no retries."""
        session = self._session
        if self.server is not None:
            with contextlib.suppress(_errors.UnauthenticatedError):
                self.server = self._identify(session, control)
                return self.server
        self._shake_hands(session, control)
        return self.server

    def is_serving(self, service: str, control: Control) -> bool:
        """Asks gRPC's standard health service."""
        question = _api.field(b"\n", service.encode())
        answer = self.retry(
            lambda session: self.unary("Check", question, session, control), control
        )
        return bool(answer == _SERVING)

    def new_request_id(self) -> bytes:
        """The start of a RunRequest, which gives it an id that no other has."""
        return self._id_prefix + b"%016x" % next(self._id_numbers)

    def retry(self, attempt: Callable[[Session], T], control: Control) -> T:
        """Repeats `attempt` while the server is briefly away, or after its session has expired."""
        give_up, retried_at, outages, handshakes = 0.0, 0.0, 0, 0
        expired = self._session if self.server is None else None
        while True:
            self.check_usable()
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
                now = time.monotonic()
                # An attempt that outlasted any try at connecting had reached the server.
                was_back = now - retried_at > 2 * self._patience
                if not outages or (was_back and outages < _MOST_OUTAGES):
                    give_up, outages = now + self._patience, outages + 1
                if error.code != "UNAVAILABLE" or not control.retries or now >= give_up:
                    raise error
            finally:
                del error  # Its traceback holds this frame, and so would keep tensors alive.
            handshakes = 0  # Each restart ends a session.
            time.sleep(_RETRY_PAUSE_SECONDS)
            retried_at = time.monotonic()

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
        request.page_token = ""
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
            session = Session(self._headers)
            server = self._identify(session, control)
            if not self._has_tls:
                session = Session.open(self._headers, server.instance_id, self._patience)
            try:
                if session.is_local:
                    server = self._identify(session, control)
            except BaseException as failure:
                session.close()
                if not isinstance(failure, _errors.UnauthenticatedError):
                    raise
                # The token came from something other than this server.
                session = Session(self._headers)
            self._session, self.server = session, server

    def _identify(self, session: Session, control: Control) -> Message:
        timeout = min(self._patience, control.check() or self._patience)
        try:
            answer = self.unary("GetServer", b"", session, Control(timeout))
        except grpc.RpcError as failure:
            control.check()
            if failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise self.unreachable(f"no answer in {timeout:g} s") from None
            if failure.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise self.unreachable("something else is listening there") from None
            raise self._typed(failure) from None
        return messages.GetServerResponse.FromString(answer)

    def _typed(self, failure: Any) -> Error:
        if self.closed or isinstance(failure, grpc.FutureCancelledError):
            return _errors.CancelledError("the pool was closed during the call", "POOL_CLOSED")
        error = _errors.from_rpc(failure)
        if error.reason == "DEADLINE_EXCEEDED":
            return _errors.timed_out()  # The server's clock was first.
        if error.reason == "UNIMPLEMENTED" and self.server is not None:
            return _errors.UnimplementedError(
                f"the server at {self.address} is version {self.server.version}, and lacks this "
                "call; upgrade the server",
                "SERVER_TOO_OLD",
                {"address": self.address},
            )
        return self.unreachable(error.message) if error.reason == "UNAVAILABLE" else error

    def unreachable(self, cause: str) -> Error:
        return UnavailableError(
            f"cannot reach a gpuyard server at {self.address}. Start one with `gpuyard-server`, "
            f"give another address or its connection file, or use gy.local(). ({cause})",
            "SERVER_UNREACHABLE",
            {"address": self.address},
        )

    def check_usable(self) -> None:
        if self.closed:
            raise FailedPreconditionError("the pool is closed", "POOL_CLOSED")
        if self.inherited:
            raise FailedPreconditionError(
                "a pool cannot be used after fork(); start processes with the 'spawn' or "
                "'forkserver' method, and connect in each",
                "POOL_FORKED",
            )


def _mark_inherited() -> None:
    for connection in _connections:
        connection.inherited = True


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_inherited)


def _open_channel(address: Address, patience: float) -> Any:
    options: dict[str, int | str] = {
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
        "grpc.enable_http_proxy": int(not address.is_local),
    }
    tls = address.tls
    if tls is None:
        return grpc.insecure_channel(address.text, list(options.items()))
    if tls.server_name:
        options["grpc.ssl_target_name_override"] = tls.server_name
    pems = (
        pem.encode(errors="replace") or None
        for pem in (tls.ca, tls.client_key, tls.client_certificate)
    )
    return grpc.secure_channel(
        address.text, grpc.ssl_channel_credentials(*pems), list(options.items())
    )
