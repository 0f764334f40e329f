"""The channel to one server: the handshake, and retries of calls that are safe to repeat."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NoReturn, TypeVar

import grpc

from . import _api, _errors, _guest, _known_servers, _stalls
from ._address import Address
from ._api import Message, messages
from ._channel import Channel
from ._control import Control
from ._errors import Error, FailedPreconditionError, UnavailableError
from ._session import Headers, Session, serves_here

T = TypeVar("T")

_RETRY_PAUSE_SECONDS = 0.05
_MOST_HANDSHAKES = 3
# A call that takes its server down must not do so for ever.
_MOST_OUTAGES = 3
# Earlier releases crash if the channel is closed during one. Their futures are slower, but sound.
_BLOCKING_CALLS_ARE_SAFE = [int(part) for part in grpc.__version__.split(".")[:2]] >= [1, 51]
# The server ends these at their timeout and says what they waited for, so gRPC's deadline is later.
_JOB_METHODS = ("Run", "RunStream")
_VERDICT_SECONDS = 0.5
_HURRIED_CLEANUP_SECONDS = 0.25
_CLOSING_SECONDS = 2.0
_UNWATCHED = contextlib.nullcontext()
_SERVING = b"\x08\x01"
_REQUEST_ID = _api.tag("RunRequest", "request_id")


class _Reconnected(Exception):
    """A call was not made, because it needs a new handshake first."""


class Connection:
    def __init__(
        self, address: Address, task: int | None, patience: float, shared_memory: bool
    ) -> None:
        """`task` is the server's number, if it is one of a cluster."""
        self._aim_at(address)
        self._was_silent = False
        # Whether it has sent enough at once to fill its socket. Until then no call can stall.
        self._may_stall = False
        self.task = task
        # What goes before the name of one of its devices.
        self.prefix = "" if task is None else f"/task:{task}"
        self.server: Message = None  # Its last answer to GetServer.
        self.shared_memory = shared_memory
        self.closed = False
        self._patience = patience
        # True in a forked child, which must leave its parent's sockets and tensors alone.
        self.inherited = False
        self._id_prefix = _api.field_header(_REQUEST_ID, 24 + 16) + os.urandom(12).hex().encode()
        self._id_numbers = itertools.count()
        self._lock = threading.Lock()
        self._has_tls = address.tls is not None
        # TLS proves who the server is, and nobody else can take a private server's socket.
        self._checks_account = not (self._has_tls or address.is_private)
        # Whether a broken connection needs a new handshake, which also looks a DNS name up again.
        self._guarded = self._checks_account or address.dns is not None
        # Each channel that is not closed yet, and its transport.
        self._opened: list[tuple[weakref.ref[Channel], Any]] = []
        self._channel = self._open_channel()
        self._headers: Headers = () if task is None else (("gpuyard-task", str(task)),)
        if address.tls is not None and address.tls.token:
            self._headers += (("authorization", f"Bearer {address.tls.token}"),)
        self._session = Session(self._headers)
        _connections.add(self)

    def _aim_at(self, address: Address) -> None:
        self._target = address
        self.address = address.text
        self.title = f"the server at {address.text}"
        self.its_answer = f"an answer from {self.title}"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a pool cannot be pickled, nor can its tensors, jobs, leases or prepared graphs. Pass "
            "tensor.numpy(), a tensor's name or a job's id, and call gy.connect() in each process"
        )

    def identify(self, control: Control) -> Message:
        """Asks the server who it is, with no retries."""
        session, expired = self._session, None
        control.waiting_for = self.its_answer
        if self.server is not None:
            try:
                self.server = self._identify(self._checked_channel(session), session, control)
                return self.server
            except _Reconnected:
                pass
            except _errors.UnauthenticatedError:
                expired = session
        self._shake_hands(expired, control)
        return self.server

    def is_here(self, control: Control) -> bool:
        """Whether the server's local socket is within reach, as it is only on its own machine."""
        if not self._has_tls:
            return self.retry(lambda session: session.is_local, control)
        # Over TLS there is no session, and the server may have restarted since the handshake.
        return serves_here(self.call("GetServer", b"", control).instance_id)

    def was_here(self) -> bool:
        """The same, by its last answer."""
        return self.server is not None and serves_here(self.server.instance_id)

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
        expired, reconnections = None, 0
        control.waiting_for = self.its_answer
        while True:
            self.check_usable()
            session, channel = self._session, self._channel
            try:
                if expired is not None or channel.in_doubt:
                    self._shake_hands(expired, control)
                    expired, session, channel = None, self._session, self._channel
                if outages:
                    control.check()
                    control.waiting_for = self.its_answer
                answer = attempt(session)
                self._was_silent = False
                return answer
            except _Reconnected:
                reconnections += 1
                if reconnections <= _MOST_HANDSHAKES:
                    continue
                error = self.unreachable("its connections keep closing")
            except (grpc.RpcError, grpc.FutureCancelledError) as failure:
                _errors.drop_frames(failure)
                error = self._typed(failure, channel, control)
            except Error as failure:
                self._note_silence(failure)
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
                    control.waiting_for = self.its_answer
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
            handshakes = reconnections = 0  # Each restart ends a session.
            control.waiting_for = f"{self.title} to come back"
            time.sleep(_RETRY_PAUSE_SECONDS)
            retried_at = time.monotonic()

    def unary(self, method: str, request: bytes, session: Session, control: Control) -> Any:
        """One attempt, from bytes to bytes."""
        return self._call_once(self._checked_channel(session), method, request, session, control)

    def stream(self, method: str, request: object, session: Session, control: Control) -> Any:
        """Starts one attempt at a streaming call, which the caller must cancel when it is done."""
        channel = self._checked_channel(session)
        rpc = channel[method](request, *_terms(method, session, control))
        self._may_stall |= not isinstance(request, bytes)
        channel.adopt(rpc)
        control.attach(rpc)
        return rpc

    def send_stream(self, method: str, parts: object, session: Session, control: Control) -> Any:
        """`stream`, for a call with one answer. It gives a future."""
        channel = self._checked_channel(session)
        rpc = channel[method].future(parts, control.check(), session.metadata)
        self._may_stall = True
        channel.adopt(rpc)
        control.attach(rpc)
        return rpc

    def on_time(
        self, rpc: Any, control: Control, *, is_job: bool = False
    ) -> AbstractContextManager[None]:
        """Whoever waits for a streaming call does so inside this."""
        left = control.seconds_left() if self._may_stall else None
        return _stalls.cut_off(rpc, left if left is None else left + is_job * _VERDICT_SECONDS)

    def cleanup_seconds(self, usual: float) -> float:
        """Cleaning up after a timeout must not make its caller wait all over again."""
        return _HURRIED_CLEANUP_SECONDS if self._was_silent else usual

    def try_once(self, method: str, request: bytes, timeout: float) -> None:
        """A unary call that is not worth waiting for, or hearing about if it fails."""
        control = Control(self.cleanup_seconds(timeout))
        control.retries = False
        with contextlib.suppress(Error):
            self.call(method, request, control)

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
        opened = self._opened
        for _, transport in opened:
            self._close(transport)
        with self._lock:
            # A handshake may have opened another meanwhile.
            for _, transport in self._opened if self._opened is not opened else ():
                self._close(transport)
            self._session.close()

    def _close(self, transport: Any) -> None:
        if self._may_stall:
            _stalls.close_within(transport, self.cleanup_seconds(_CLOSING_SECONDS))
        else:
            transport.close()

    def _call_once(
        self, channel: Channel, method: str, request: bytes, session: Session, control: Control
    ) -> Any:
        timeout, metadata = _terms(method, session, control)
        if len(request) >= _stalls.FILLING_BYTES:
            self._may_stall = True
        watched = timeout is not None and self._may_stall and _stalls.can_start_threads()
        if _BLOCKING_CALLS_ARE_SAFE and not (control.cancellable or watched):
            answer = channel[method](request, timeout, metadata)
        else:
            rpc = channel[method].future(request, timeout, metadata)
            control.attach(rpc)
            try:
                with _stalls.cut_off(rpc, timeout) if watched else _UNWATCHED:
                    answer = rpc.result()
            finally:
                rpc.cancel()  # For Ctrl-C.
        # Some releases report success for a call that was cancelled just as it ended.
        if answer is None:
            raise grpc.FutureCancelledError
        return answer

    def _checked_channel(self, session: Session) -> Channel:
        """Sends the caller back to the handshake, unless the server is the one that was checked."""
        channel = self._channel
        if self._guarded:
            if not channel.is_connected() or session.has_ended():
                channel.in_doubt = channel.in_doubt or session is self._session
            if channel.in_doubt or session is not self._session:
                raise _Reconnected
        return channel

    def _open_channel(self) -> Channel:
        """It also closes the earlier ones whose calls have all ended."""
        channel = Channel(self._target, self._patience)
        still_open = [(weakref.ref(channel), channel.transport)]
        for user, transport in self._opened:
            if user() is None:
                self._close(transport)
            else:
                still_open.append((user, transport))
        self._opened = still_open
        return channel

    def _shake_hands(self, expired: Session | None, control: Control) -> None:
        """`expired` is a session that the server has refused."""
        with control.holding(self._lock, control.waiting_for):
            self.check_usable()
            session = self._session
            if session is not expired and not self._channel.in_doubt:
                return  # Another thread was first.
            channel, server = self._greet(control)
            # Other threads' jobs may have tensors in a session that has outlasted the connection.
            lasts = session.is_local and session is not expired and not session.has_ended()
            if not (lasts and server.instance_id == self.server.instance_id):
                session.close()
                self._session, self.server = self._open_session(channel, server, control)
            channel.in_doubt = False
            self._channel = channel

    def _greet(self, control: Control) -> tuple[Channel, Message]:
        """Asks who is there, and checks whose process that is. It gives no secret away."""
        if (dns := self._target.dns) is not None:
            timeout = min(self._patience, control.check() or self._patience)
            self._aim_at(dns.follow(self._target, timeout))
        for is_last in (False, True):
            # A connection that is already open may lead to one who has since given up the port.
            channel = self._open_channel() if self._guarded else self._channel
            server = self._identify(channel, Session(self._headers), control)
            listener = self._find_listener(control) if self._checks_account else None
            if listener is None:
                break
            # No listener may mean that the server stopped just after it answered.
            if listener.account != _known_servers.UNKNOWN or is_last:
                _known_servers.check(self.address, listener)
                break
        return channel, server

    def _find_listener(self, control: Control) -> _known_servers.Listener | None:
        timeout = min(self._patience, control.check() or self._patience)
        try:
            return _known_servers.listener_at(self.address, timeout)
        except TimeoutError as silence:
            control.waiting_for = f"the address of {self.address}"
            control.check()
            raise self.unreachable(str(silence)) from None

    def _open_session(
        self, channel: Channel, server: Message, control: Control
    ) -> tuple[Session, Message]:
        """A local session if there is one to be had, and otherwise a guest's."""
        if self._has_tls:
            return Session(self._headers), server
        timeout = min(self._patience, control.check() or self._patience)
        session = Session.open(self._headers, server.instance_id, timeout)
        # A call that ran out of time here must not leave the pool a guest.
        if not session.is_local:
            control.check()
        if session.is_local:
            try:
                return session, self._identify(channel, session, control)
            except BaseException as failure:
                session.close()
                # This one means that the token came from something other than this server.
                if not isinstance(failure, _errors.UnauthenticatedError):
                    raise
        session = Session((*self._headers, _guest.key_header(server.node_id)))
        return session, self._identify(channel, session, control)

    def _identify(self, channel: Channel, session: Session, control: Control) -> Message:
        timeout = min(self._patience, control.check() or self._patience)
        try:
            answer = self._call_once(channel, "GetServer", b"", session, Control(timeout))
        except grpc.FutureCancelledError:
            control.check()
            self.check_usable()
            raise self.unreachable(f"no answer in {timeout:g} s") from None
        except grpc.RpcError as failure:
            control.check()
            if failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise self.unreachable(f"no answer in {timeout:g} s") from None
            if failure.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise self.unreachable("something else is listening there") from None
            raise self._typed(failure, channel, control) from None
        return messages.GetServerResponse.FromString(answer)

    def _typed(self, failure: Any, channel: Channel, control: Control) -> Error:
        if self.closed or isinstance(failure, grpc.FutureCancelledError):
            self._check(control)
            return _errors.CancelledError("the pool was closed during the call", "POOL_CLOSED")
        error = _errors.from_rpc(failure)
        if error.code == "UNAVAILABLE" and self._guarded:
            channel.in_doubt = True
        if error.reason == "JOB_TIMED_OUT":
            return control.timed_out(error)
        if error.reason == "DEADLINE_EXCEEDED":
            error = control.timed_out()
            self._note_silence(error)
            return error
        self._check(control)
        if error.reason == "UNIMPLEMENTED" and self.server is not None:
            return _errors.UnimplementedError(
                f"the server at {self.address} is version {self.server.version}, and lacks this "
                "call; upgrade the server",
                "SERVER_TOO_OLD",
                {"address": self.address},
            )
        return self.unreachable(error.message) if error.reason == "UNAVAILABLE" else error

    def _check(self, control: Control) -> None:
        try:
            control.check()
        except Error as error:
            self._note_silence(error)
            raise

    def _note_silence(self, error: Error) -> None:
        """A wait for a job or a lease to get on says nothing against the server."""
        if error.reason == "TIMEOUT" and self.title in error.fields.get("waiting_for", ""):
            self._was_silent = True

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
                "this pool belongs to the process that this one was forked from; call "
                "gy.connect() here to get another",
                "POOL_FORKED",
            )


def _terms(method: str, session: Session, control: Control) -> tuple[float | None, Headers | None]:
    """One attempt's timeout and headers."""
    left = control.check()
    if left is None or method not in _JOB_METHODS:
        return left, session.metadata
    header = ("gpuyard-timeout-ms", str(math.ceil(left * 1000)))
    return left + _VERDICT_SECONDS, (*(session.metadata or ()), header)


def _mark_inherited() -> None:
    for connection in _connections:
        connection.inherited = True
        connection._session.disown()


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_inherited)
