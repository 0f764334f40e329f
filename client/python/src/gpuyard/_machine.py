"""The half of Pool that concerns the machine and not graphs: devices, leases and status."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from datetime import timedelta
from typing import TYPE_CHECKING, TypedDict

from . import _errors, _watch
from ._api import messages
from ._connection import Connection
from ._control import Control, start_future
from ._devices import Device, DeviceList, device_list, hint_text, read_device
from ._lease import Lease, NoticeListener, renewal
from ._lease_info import LeaseInfo, LeaseNotice, lease_info
from ._lease_queue import Hints, LeaseRequest, gpu_wish
from ._progress import Bar, Listener, stderr_is_terminal
from ._records import record, set_duration
from ._status import Finding, JobInfo, Usage
from ._tables import Table, printable

if TYPE_CHECKING:
    from typing_extensions import Unpack


class LeaseOptions(TypedDict, total=False):
    devices: Hints
    min_memory: int | str | None
    model: str | None
    memory: int | str | None
    wait: float | timedelta | None
    duration: float | timedelta | None
    purpose: str | None
    progress: bool | Listener | None
    on_notice: NoticeListener | None


class MachineCalls:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._on_terminal = stderr_is_terminal()
        self._leases: set[Lease] = set()

    def devices(self, type: str | None = None, *, timeout: float | None = None) -> DeviceList:
        """The GPUs and then the CPUs, or only those of `type`, "GPU" or "CPU"."""
        request = messages.ListDevicesRequest(type=type)
        return device_list(self._connection.pages("ListDevices", request, Control(timeout)))

    def watch_devices(
        self, type: str | None = None, *, interval: float | timedelta = 1.0
    ) -> Generator[DeviceList, None, None]:
        """Yields the list at once, and again after each change, until the pool is closed."""
        return _watch.watch(self._connection, _watch_request(type, interval), Control(None))

    def watch_devices_async(
        self, type: str | None = None, *, interval: float | timedelta = 1.0
    ) -> AsyncGenerator[DeviceList, None]:
        """`watch_devices`, for `async for`."""
        return _watch.watch_async(self._connection, _watch_request(type, interval))

    def lease(self, count: int | None = None, **options: Unpack[LeaseOptions]) -> Lease:
        """Waits for GPUs to use outside the server, and gets all or none. Ctrl-C leaves the queue.

        Args:
            count: How many. The default is one, or as many as `devices` names.
            devices: Only these GPUs, as hints.
            min_memory: Only GPUs with this much memory in all: bytes, or a size such as "16GiB".
            model: Only GPUs whose model contains this text.
            memory: Share each GPU with others, and use this much of it.
            wait: The most seconds to wait. None waits for ever, and 0 not at all.
            duration: Hold them for this many seconds, whatever becomes of this process.
            purpose: What others see in listings. The default is this process's command line.
            progress: A function to call with each Progress, or whether to draw a bar.
            on_notice: Gets each LeaseNotice, on another thread. By default it is a LeaseWarning.
        """
        return self._lease_taker(count, Control(None), **options)()

    async def lease_async(self, count: int | None = None, **options: Unpack[LeaseOptions]) -> Lease:
        """`lease`, for asyncio. Cancelling the task leaves the queue."""
        import asyncio  # Slow to import, and already loaded wherever this runs.

        control = Control(None, cancellable=True)
        take = self._lease_taker(count, control, **options)
        granted: Future[Lease] = Future()
        try:
            await asyncio.wrap_future(start_future(lambda: granted.set_result(take()), control))
        except asyncio.CancelledError:
            # The grant may have crossed the cancellation.
            granted.add_done_callback(lambda late: late.result()._abandon())
            raise
        return granted.result()

    def leases(self, *, timeout: float | None = None) -> list[LeaseInfo]:
        """Everybody's leases that are held or ending, and then the queue."""
        pages = self._connection.pages("ListLeases", messages.ListLeasesRequest(), Control(timeout))
        return Table(lease_info(lease) for page in pages for lease in page.leases)

    def renew_lease(
        self,
        id: str,
        duration: float | timedelta,
        *,
        key: str | None = None,
        timeout: float | None = None,
    ) -> LeaseInfo:
        """Makes a timed lease end `duration` from now. Its owner and admins need no `key`."""
        request = renewal(id, key, duration).SerializeToString()
        return lease_info(self._connection.call("RenewLease", request, Control(timeout)).lease)

    def release_lease(
        self, id: str, *, key: str | None = None, timeout: float | None = None
    ) -> None:
        """Releases a lease by its id. Its owner and admins need no `key`."""
        request = messages.ReleaseLeaseRequest(id=id, key=key).SerializeToString()
        self._connection.call("ReleaseLease", request, Control(timeout))

    def drain(
        self, device: str | Device, reason: str = "", *, timeout: float | None = None
    ) -> Device:
        """Stops new jobs and leases on a GPU, also after a restart. For admins."""
        request = messages.DrainDeviceRequest(device=hint_text(device), reason=reason)
        answer = self._connection.call("DrainDevice", request.SerializeToString(), Control(timeout))
        return read_device(answer.device)

    def undrain(self, device: str | Device, *, timeout: float | None = None) -> Device:
        """Puts a drained GPU back into service. For admins."""
        request = messages.UndrainDeviceRequest(device=hint_text(device)).SerializeToString()
        return read_device(self._connection.call("UndrainDevice", request, Control(timeout)).device)

    def jobs(self, *, active_only: bool = False, timeout: float | None = None) -> list[JobInfo]:
        """The jobs that are waiting or running, and those that ended lately, newest first."""
        request = messages.ListJobsRequest(active_only=bool(active_only))
        pages = self._connection.pages("ListJobs", request, Control(timeout))
        return Table(record(JobInfo, job) for page in pages for job in page.jobs)

    def usage(
        self, period: float | timedelta | None = None, *, timeout: float | None = None
    ) -> list[Usage]:
        """GPU-hours by user, over the last `period` seconds or all that is stored."""
        request = messages.ListUsageRequest()
        if period is not None:
            set_duration(request.period, period, "period")
        pages = self._connection.pages("ListUsage", request, Control(timeout))
        return Table(record(Usage, usage) for page in pages for usage in page.usage)

    def diagnose(self, *, timeout: float | None = None) -> list[Finding]:
        """Why GPUs are idle or unfit, each with its fix."""
        findings = self._connection.call("Diagnose", b"", Control(timeout)).findings
        return Table(record(Finding, finding) for finding in findings)

    def _lease_taker(
        self,
        count: int | None,
        control: Control,
        *,
        devices: Hints = (),
        min_memory: int | str | None = None,
        model: str | None = None,
        memory: int | str | None = None,
        wait: float | timedelta | None = None,
        duration: float | timedelta | None = None,
        purpose: str | None = None,
        progress: bool | Listener | None = None,
        on_notice: NoticeListener | None = None,
    ) -> Callable[[], Lease]:
        wish = gpu_wish(count, devices, min_memory, model, memory)
        request = LeaseRequest(wish, wait, duration, purpose)
        notify = on_notice or functools.partial(_warn_holder, _errors.user_location())
        if progress is None:
            progress = self._on_terminal and not control.cancellable
        bar = Bar() if progress and not callable(progress) else None
        listener = progress if callable(progress) else bar

        def take() -> Lease:
            try:
                message = request.acquire(self._connection, control, listener)
                return Lease(self, message, duration is not None, notify)
            finally:
                if bar is not None:
                    bar.close()

        return take


def _warn_holder(location: _errors.Location, notice: LeaseNotice) -> None:
    _errors.warn_user(printable(notice.message), location, _errors.LeaseWarning)


def _watch_request(type: str | None, interval: float | timedelta) -> bytes:
    request = messages.WatchDevicesRequest(type=type)
    set_duration(request.interval, interval, "interval")
    return bytes(request.SerializeToString())
