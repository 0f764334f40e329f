"""Typed errors, and the lines of user code that they point at."""

from __future__ import annotations

import linecache
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError

from ._api import messages

Location = tuple[str, int]


class Error(Exception):
    """The base of every gpuyard error. Branch on the class or on `reason`, never on the text.

    Attributes:
        code: The canonical status, such as "INVALID_ARGUMENT".
        reason: A stable word, such as "SHAPE_MISMATCH".
        fields: The facts in the message, such as "node" and "needed_bytes".
        message: What is wrong, and what to do.
        location: The file and line that made the failing node, if there is one.
    """

    code: str = "UNKNOWN"

    def __init__(
        self,
        message: str,
        reason: str = "",
        fields: Mapping[str, str] | None = None,
        location: Location | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason or self.code
        self.fields = dict(fields or {})
        self.location = location

    def __str__(self) -> str:
        if self.location is None:
            return self.message
        file, line = self.location
        source = linecache.getline(file, line).strip()
        text = f'{self.message}\n  The node was made in "{file}", line {line}'
        return f"{text}:\n    {source}" if source else text


class InvalidArgumentError(Error, ValueError):
    """The graph, a tensor or an option is wrong, whatever state the server is in."""

    code = "INVALID_ARGUMENT"


class InvalidIndexError(InvalidArgumentError, IndexError):
    """`node[...]` got an index that is out of range, or of a kind that it does not take."""


class FailedPreconditionError(Error):
    """Something must be put right first, such as a pin to a device that the server lacks."""

    code = "FAILED_PRECONDITION"


class ResourceExhaustedError(Error):
    """The job does not fit in memory, or the server or a quota is full."""

    code = "RESOURCE_EXHAUSTED"


class NotFoundError(Error):
    """A resident tensor, a lease or a file is missing."""

    code = "NOT_FOUND"


class AlreadyExistsError(Error):
    """A resident tensor already has that name, or another request had that id."""

    code = "ALREADY_EXISTS"


class DataLossError(Error):
    """An unnamed tensor was lost with its device's worker, or a named one's file is damaged."""

    code = "DATA_LOSS"


class AbortedError(Error):
    """The job lost too many workers to be placed again."""

    code = "ABORTED"


class CancelledError(Error):
    """The call was cancelled, or its pool was closed under it."""

    code = "CANCELLED"


class DeadlineExceededError(Error):
    """The call passed its `timeout`. Its job has been stopped, unless that is a detached one."""

    code = "DEADLINE_EXCEEDED"


class UnavailableError(Error):
    """The server cannot be reached."""

    code = "UNAVAILABLE"


class UnauthenticatedError(Error):
    """The server does not know who is calling."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(Error):
    """The caller may not do this."""

    code = "PERMISSION_DENIED"


class UnimplementedError(Error):
    """The server lacks this call: it is too old, or is not gpuyard."""

    code = "UNIMPLEMENTED"


class InternalError(Error):
    """A fault in the server or in a library that it calls."""

    code = "INTERNAL"


class PlacementWarning(UserWarning):
    """Something about where a job ran that its author should see, such as a fall to the CPU."""


class LeaseWarning(UserWarning):
    """Something that a lease's holder should know, such as another program on its GPU."""


# For each file, what `warnings` remembers so as not to repeat itself.
_shown: dict[str, dict[Any, Any]] = {}

_CLASS_BY_CODE = {subclass.code: subclass for subclass in Error.__subclasses__()}

# Tracebacks show the name to catch them by.
for _public in (Error, InvalidIndexError, LeaseWarning, PlacementWarning, *_CLASS_BY_CODE.values()):
    _public.__module__ = "gpuyard"


def drop_frames(failure: BaseException) -> None:
    """A failed future raises itself. That cycle would keep its callers' tensors alive."""
    failure.__traceback__ = None


def from_rpc(failure: Any) -> Error:
    """The typed form of a failed call."""
    drop_frames(failure)
    reason, fields = "", dict[str, str]()
    for key, value in failure.trailing_metadata() or ():
        if key == "grpc-status-details-bin":
            reason, fields = _error_info(value)
    code = failure.code().name
    error = _CLASS_BY_CODE.get(code, Error)(failure.details() or code, reason or code, fields)
    error.code = code
    return error


def _error_info(status: bytes) -> tuple[str, dict[str, str]]:
    try:
        for detail in messages.ErrorStatus.FromString(status).details:
            if detail.type_url.endswith("/google.rpc.ErrorInfo"):
                info = messages.ErrorInfo.FromString(detail.value)
                return info.reason, dict(info.metadata)
    except DecodeError:
        pass  # The code and the message still stand.
    return "", {}


def invalid_request(message: str) -> InvalidArgumentError:
    return InvalidArgumentError(message, "INVALID_REQUEST")


def bad_stream(what: str) -> InternalError:
    return InternalError(f"the server's stream {what}", "BAD_RESPONSE")


# functools stands between a cached property and its caller.
_NOT_THE_USERS = ("gpuyard.", "functools", "numpy.")


def user_location() -> Location:
    """The innermost line outside this package that is being executed."""
    frame = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS) and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def warn_user(text: str, location: Location | None, kind: type[Warning] = PlacementWarning) -> None:
    """`location` is where the job was started, if that was on another thread."""
    file, line = location or user_location()
    warnings.warn_explicit(text, kind, file, line, registry=_shown.setdefault(file, {}))
