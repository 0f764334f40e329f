"""Asking for a lease, and waiting in the queue for it (docs/leases.md)."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
import re
import sys
import time
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import TypeAlias

from ._api import Message, messages
from ._connection import Connection
from ._control import Control
from ._devices import Device, hint_text
from ._errors import Error, UnavailableError, bad_stream, invalid_request
from ._progress import Listener, Progress
from ._records import TimeSpan, read_time, set_duration, to_seconds
from ._session import Session
from ._watch import follow_stream

Hints: TypeAlias = str | Device | Iterable[str | Device]

_FAREWELL_SECONDS = 2.0
# How long after the end of its wait a request gives up on a server that says nothing. With
# no wait at all, the server takes some time to clear the GPUs that are free.
_VERDICT_SECONDS = 2.0
_CLEARING_SECONDS = 8.0
# The server refuses a wait of over a century.
_ENDLESS_SECONDS = 1e9


def gpu_wish(
    count: int | None,
    devices: Hints,
    min_memory: int | str | None,
    model: str | None,
    memory: int | str | None,
) -> Message:
    if count is not None and not (isinstance(count, numbers.Integral) and 0 < count < 2**31):
        raise invalid_request(f"count must be a whole number above 0, not {count!r}")
    hints = devices if isinstance(devices, Iterable) and not isinstance(devices, str) else [devices]
    return messages.GpuWish(
        count=count,
        devices=[hint_text(hint) for hint in hints],
        min_memory_bytes=_size_bytes(min_memory, "min_memory"),
        model=model,
        memory_bytes=_size_bytes(memory, "memory"),
    )


def _size_bytes(size: int | str | None, what: str) -> int | None:
    """Reads sizes as the server's flags do."""
    if size is None:
        return None
    match = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+) *(?:([KMGT])(I?B?)|B?)", str(size).upper())
    count = float(match[1]) if match else 0
    if match and match[2]:
        count *= (1000 if match[3] == "B" else 1024) ** ("KMGT".index(match[2]) + 1)
    if not 1 <= count < 2**62:
        raise invalid_request(f'{what} must be bytes, or a size such as "4GiB", not {size!r}')
    if count < 1 << 20 and not str(size)[-1].isalpha():
        raise invalid_request(f'{what} needs a unit, as in "{size}GiB" or "{size}MiB"')
    return int(count)


def process_identity(pid: int) -> Message | None:
    """None if there is no such process, or no /proc that shows it."""
    entry = "self" if pid == os.getpid() else pid  # /proc may be another PID namespace's.
    try:
        # The name, which comes before the 3rd field, may itself hold spaces and brackets.
        fields = Path(f"/proc/{entry}/stat").read_bytes().rpartition(b") ")[2].split()
        return messages.ProcessIdentity(
            boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            pid_namespace=os.stat("/proc/self/ns/pid").st_ino,
            pid=pid,
            start_time=int(fields[22 - 3]),
        )
    except OSError:
        return None


def _valid_text(text: str) -> str:
    """Arguments may hold any bytes, but a message holds only UTF-8."""
    return text.encode(errors="replace").decode()


def give_back(connection: Connection, lease: Message) -> None:
    """Releases a lease if that is quickly done. Otherwise it ends with its holder."""
    request = messages.ReleaseLeaseRequest(id=lease.id, key=lease.key).SerializeToString()
    with contextlib.suppress(Error):
        connection.call(
            "ReleaseLease", request, Control(connection.cleanup_seconds(_FAREWELL_SECONDS))
        )


def booking_request(
    wish: Message, start: datetime, duration: TimeSpan, purpose: str, group: str
) -> Message:
    if not isinstance(start, datetime):
        raise invalid_request(f"start must be a datetime, not {start!r}")
    # A time with no zone is local, and the hour in which the clocks change has two readings.
    first, second = (start.replace(fold=fold).timestamp() for fold in (0, 1))
    if start.tzinfo is None and first != second:
        raise invalid_request(f"the clocks change at {start}, so give it a time zone")
    request = messages.CreateBookingRequest(
        request_id=os.urandom(16).hex(), wish=wish, purpose=_valid_text(purpose), group=group
    )
    request.start_time.seconds = math.floor(start.timestamp())
    request.start_time.nanos = start.microsecond * 1000
    set_duration(request.duration, duration, "duration")
    return request


def _waiting(lease: Message) -> Progress:
    known = lease.HasField("expected_start_time")
    return Progress(
        "waiting",
        lease.state_cause,
        0,
        queue_position=lease.queue_position,
        expected_start_time=read_time(lease.expected_start_time) if known else None,
    )


class LeaseRequest:
    """Making one checks the arguments. All its tries share one id, and so get one lease."""

    def __init__(
        self,
        wish: Message,
        wait: TimeSpan | None,
        duration: TimeSpan | None,
        time_limit: TimeSpan | None,
        purpose: str | None,
    ) -> None:
        self._message = messages.AcquireLeaseRequest(
            request_id=os.urandom(16).hex(),
            wish=wish,
            purpose=_valid_text(purpose or ""),
            command_line=map(_valid_text, sys.orig_argv),
        )
        if duration is not None:
            set_duration(self._message.duration, duration, "duration")
        if time_limit is not None:
            set_duration(self._message.time_limit, time_limit, "time_limit")
        seconds = math.inf if wait is None else to_seconds(wait, "wait")
        if not seconds >= 0:
            raise invalid_request(f"wait must be 0 or more seconds, or None, not {wait}")
        self._seconds = seconds
        self._give_up = time.monotonic() + seconds
        # A wait that has run out must end as a timeout, and not as a refusal to wait.
        self._least_wait = min(seconds, 0.001)

    def limit(self, control: Control) -> None:
        if self._seconds < _ENDLESS_SECONDS:
            control.limit(self._seconds, _VERDICT_SECONDS if self._seconds else _CLEARING_SECONDS)

    def acquire(
        self, connection: Connection, control: Control, listener: Listener | None
    ) -> Message:
        """Gives the lease once it is held and confirmed. On failure it leaves nothing behind."""
        lease = None
        try:
            for answer in follow_stream(connection, "AcquireLease", self._encode, control):
                lease = answer.lease
                if lease.state == "waiting" and listener is not None:
                    listener(_waiting(lease))
            if lease is None:
                raise bad_stream("ended without a lease")
            renewal = messages.RenewLeaseRequest(id=lease.id, key=lease.key)
            confirmed = connection.call("RenewLease", renewal.SerializeToString(), control).lease
            confirmed.key = lease.key
            return confirmed
        except BaseException as failure:
            control.cancel()
            # The grant may have crossed the cancellation.
            if lease is not None and not isinstance(failure, UnavailableError):
                give_back(connection, lease)
            raise

    def _encode(self, session: Session) -> bytes:
        request = self._message
        request.ClearField("holder")
        # A pid means nothing to a server elsewhere, which asks for heartbeats instead.
        held_by_process = session.is_local and not request.HasField("duration")
        if held_by_process and (holder := process_identity(os.getpid())) is not None:
            request.holder.CopyFrom(holder)
        left = max(self._give_up - time.monotonic(), self._least_wait)
        if left < _ENDLESS_SECONDS:
            request.wait.seconds, request.wait.nanos = divmod(round(left * 1e9), 10**9)
        return bytes(request.SerializeToString())
