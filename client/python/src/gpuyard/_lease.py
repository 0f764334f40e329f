"""Lease: GPUs that this process holds, for programs outside the server."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Protocol, TypeAlias

from ._api import Message, messages
from ._connection import Connection
from ._control import Control, start_future
from ._errors import DeadlineExceededError, Error, NotFoundError, UnavailableError
from ._lease_info import LeasedGpu, LeaseInfo, LeaseNotice, lease_info
from ._lease_queue import give_back, process_identity
from ._lease_watcher import start_watcher
from ._records import TimeSpan, read_seconds, set_duration

NoticeListener: TypeAlias = Callable[[LeaseNotice], object]

# How often to ask for notices, unless the server wants heartbeats sooner.
_NOTICE_SECONDS = 2.0
_RENEWAL_TIMEOUT_SECONDS = 10.0


def renewal(id: str, key: str | None, duration: TimeSpan | None) -> Message:
    request = messages.RenewLeaseRequest(id=id, key=key)
    if duration is not None:
        set_duration(request.duration, duration, "duration")
    return request


class Holder(Protocol):
    """What a lease needs of its pool, which it keeps open."""

    _leases: set[Lease]

    def release_lease(self, id: str, *, key: str, timeout: float | None) -> None: ...


class Lease:
    """GPUs from `Pool.lease`. They are held until `release()`, or the end of a `with` block.

    One with no duration also ends with its pool or this process, but not with this handle.

    Attributes:
        key: A secret, with which another process can renew or release the lease.
        gpus: In granted order.
        numbers: Their numbers in PCI order, if the lease was asked for with `numbers=True`.
        info: The server's latest description of it.
    """

    def __init__(
        self,
        pool: Holder,
        connection: Connection,
        message: Message,
        on_notice: NoticeListener,
        *,
        timed: bool,
    ) -> None:
        self._pool = pool
        self._connection = connection
        self._message = message
        self._on_notice = on_notice
        self._over = threading.Event()
        self.key: str = message.key
        self.info: LeaseInfo = lease_info(message, connection.prefix)
        self.gpus: tuple[LeasedGpu, ...] = self.info.gpus
        self.numbers: list[int] | None = None
        self._timed = self._outlives_pool = timed
        self._needs_watcher = connection._session.is_local
        self._heartbeat = read_seconds(message.heartbeat)
        self._lock = threading.Lock()
        self._starting_watcher = threading.Lock()
        pool._leases.add(self)
        threading.Thread(target=self._keep, name="gpuyard-lease", daemon=True).start()

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def uuids(self) -> list[str]:
        return [gpu.uuid for gpu in self.gpus]

    @property
    def held(self) -> bool:
        """False once it is released, or the server has said that it is ending."""
        return self.info.state == "held"

    def environ(self, base: Mapping[str, str] | None = None) -> dict[str, str]:
        """A copy of `base`, by default os.environ, in which CUDA sees only these GPUs.

        On the server's machine, a process that is given it keeps the lease until it ends.
        """
        self._watch()
        ours = {"CUDA_VISIBLE_DEVICES": ",".join(self.uuids), "GPUYARD_LEASE_ID": self.id}
        if self.numbers is not None:
            ours["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, self.numbers))
            ours["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        return {**(os.environ if base is None else base), **ours}

    def renew(self, duration: TimeSpan | None = None, *, timeout: float | None = None) -> LeaseInfo:
        """Makes a timed lease end `duration` from now. Without one, it only updates `info`."""
        return self._renew(renewal(self.id, self.key, duration), timeout)

    def follow(self, pid: int, *, timeout: float | None = None) -> None:
        """Makes it last while that process or its descendants live, even if this one dies."""
        command = process_identity(pid)
        if command is None:
            raise NotFoundError(f"/proc shows no process {pid!r}", "PROCESS_NOT_FOUND")
        request = renewal(self.id, self.key, None)
        request.command.CopyFrom(command)
        self._renew(request, timeout)
        self._outlives_pool = True

    def release(self, *, timeout: float | None = None) -> None:
        """Others get the GPUs once its processes have left them. A second call does no harm."""
        connection = self._connection
        if self.info.state == "ended" or connection.inherited:
            return
        self._stop_keeping()
        with contextlib.suppress(NotFoundError):
            self._pool.release_lease(self.id, key=self.key, timeout=timeout)
        self._mark_ended("released")

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.release(timeout=self._connection.cleanup_seconds(math.inf))
        except (DeadlineExceededError, UnavailableError) as error:
            if isinstance(error, DeadlineExceededError):
                start_future(self.release, Control(None))  # A silent server may wake up.
            # Raising would lose the block's work, or hide its own error.
            self._tell(LeaseNotice("unreleased", f"lease {self.id} was not released: {error}"))

    async def __aenter__(self) -> Lease:
        return self

    async def __aexit__(self, *exception: object) -> None:
        import asyncio  # Slow to import, and already loaded wherever this runs.

        await asyncio.to_thread(self.__exit__)

    def __repr__(self) -> str:
        return f"<Lease {self.id} of {', '.join(gpu.name for gpu in self.gpus)}, {self.info.state}>"

    def _number(self, fetch_numbers: Callable[[], dict[str, int]]) -> None:
        """Asks after the grant, since the server may have restarted with other GPUs meanwhile."""
        try:
            numbers = fetch_numbers()
            self.numbers = [numbers[uuid] for uuid in self.uuids]
        except BaseException:
            self._abandon()
            raise

    def _watch(self) -> None:
        with self._starting_watcher:
            if not (self._needs_watcher and self.held):
                return
            self._needs_watcher = False
            failure = start_watcher(self._connection.address, self.id, self.key, timed=self._timed)
        if failure is not None:
            text = f"lease {self.id} may end before the processes that are given it: {failure}"
            self._tell(LeaseNotice("unwatched", text))

    def _on_pool_closing(self) -> None:
        self._stop_keeping()
        if not self._outlives_pool:
            self._abandon()

    def _abandon(self) -> None:
        self._stop_keeping()
        give_back(self._connection, self._message)
        self._mark_ended("released")

    def _stop_keeping(self) -> None:
        self._over.set()
        self._pool._leases.discard(self)

    def _mark_ended(self, cause: str) -> None:
        with self._lock:
            self.info = dataclasses.replace(self.info, state="ended", state_cause=cause, notices=())

    def _renew(self, request: Message, timeout: float | None) -> LeaseInfo:
        connection = self._connection
        answer = connection.call("RenewLease", request.SerializeToString(), Control(timeout)).lease
        self._heartbeat = read_seconds(answer.heartbeat)
        with self._lock:
            # An answer that crossed the release must not undo it.
            if self.info.state != "ended":
                self.info = lease_info(answer, connection.prefix)
            return self.info

    def _keep(self) -> None:
        """Sends heartbeats, and passes on notices. It carries on while the server is away."""
        told: tuple[LeaseNotice, ...] = ()
        while True:
            notices = self.info.notices
            for notice in notices:
                if notice not in told:
                    self._tell(notice)
            told = notices
            if self._over.wait(min(self._heartbeat / 2 or _NOTICE_SECONDS, _NOTICE_SECONDS)):
                return
            try:
                self.renew(timeout=_RENEWAL_TIMEOUT_SECONDS)
            except Error as error:
                if error.reason == "LEASE_NOT_FOUND" and not self._over.is_set():
                    self._stop_keeping()
                    self._mark_ended(error.message)
                    text = f"lease {self.id} has ended, and others may be given its GPUs"
                    self._tell(LeaseNotice("lost", text))

    def _tell(self, notice: LeaseNotice) -> None:
        try:
            self._on_notice(notice)
        except Exception:
            traceback.print_exc()  # The heartbeats must go on.


def close_leases(leases: set[Lease]) -> None:
    """Ends those of a closing pool's leases that do not outlive it."""
    for lease in list(leases):
        lease._on_pool_closing()
