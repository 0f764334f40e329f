"""The half of Pool that concerns the machine and not graphs: devices, leases and status."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from concurrent.futures import Future
from datetime import date, datetime
from typing import TYPE_CHECKING, TypedDict

from . import _errors, _watch
from ._api import Message, messages
from ._command_info import CommandInfo, command_info
from ._control import Control, start_future
from ._devices import Device, DeviceList, hint_text, read_device
from ._gpu_numbers import fetch_numbers
from ._lease import Lease, NoticeListener, renewal
from ._lease_info import LeaseInfo, LeaseNotice, lease_info
from ._lease_queue import Hints, LeaseRequest, booking_request, gpu_wish
from ._nodes import Nodes
from ._progress import Listener, close_bar, listener_for, stderr_is_terminal
from ._records import TimeSpan, record, set_duration
from ._status import Finding, JobInfo, ServerInfo, job_info
from ._tables import Table, printable
from ._usage import Usage, add_up, usage_request

if TYPE_CHECKING:
    from typing_extensions import Unpack


class LeaseOptions(TypedDict, total=False):
    devices: Hints
    min_memory: int | str | None
    model: str | None
    memory: int | str | None
    wait: TimeSpan | None
    duration: TimeSpan | None
    time_limit: TimeSpan | None
    purpose: str | None
    numbers: bool
    same_machine: bool | None
    progress: bool | Listener | None
    on_notice: NoticeListener | None


class MachineCalls:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._on_terminal = stderr_is_terminal()
        self._leases: set[Lease] = set()

    def servers(self) -> list[ServerInfo]:
        """Asks the server, or each node of a cluster, who and how it is."""
        return Table(self._nodes.describe())

    def devices(self, type: str | None = None, *, timeout: float | None = None) -> DeviceList:
        """The GPUs and then the CPUs, or only those of `type`, "GPU" or "CPU"."""
        return _watch.list_devices(self._nodes, type, Control(timeout))

    def watch_devices(
        self, type: str | None = None, *, interval: TimeSpan = 1.0
    ) -> Generator[DeviceList, None, None]:
        """Yields the list at once, and again after each change, until the pool is closed."""
        return _watch.watch(self._nodes, _watch_request(type, interval), Control(None))

    def watch_devices_async(
        self, type: str | None = None, *, interval: TimeSpan = 1.0
    ) -> AsyncGenerator[DeviceList, None]:
        """`watch_devices`, for `async for`."""
        return _watch.watch_async(self._nodes, _watch_request(type, interval))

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
            time_limit: Or hold them for no longer than this, which lets the lease use a gap before
                a larger request or a booking.
            purpose: What everybody sees in listings. Without one, others see the program's name.
            numbers: Have `environ()` name the GPUs by number and set CUDA_DEVICE_ORDER, for
                launchers that cannot read UUIDs.
            same_machine: Whether to refuse a server on another machine. By default a lease with no
                duration refuses it, and one with a duration gets the notice "elsewhere".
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

    def book(
        self,
        start: datetime,
        duration: TimeSpan,
        *,
        count: int | None = None,
        devices: Hints = (),
        min_memory: int | str | None = None,
        model: str | None = None,
        group: str = "",
        purpose: str = "",
        timeout: float | None = None,
    ) -> LeaseInfo:
        """Books whole GPUs for your leases and jobs, or for a group's. `release_lease` cancels it.

        A `start` with no time zone is in local time. The other arguments are those of `lease`.
        """
        wish = gpu_wish(count, devices, min_memory, model, None)
        request = booking_request(wish, start, duration, purpose, group).SerializeToString()
        control = Control(timeout)
        node = self._nodes.choose(self._nodes.task_of(control, wish.devices), control)
        return lease_info(node.call("CreateBooking", request, control).booking, node.prefix)

    def leases(self, *, timeout: float | None = None) -> list[LeaseInfo]:
        """Everybody's leases that are held or ending, then the queue, and then the bookings."""
        request = messages.ListLeasesRequest()
        leases = self._nodes.entries("ListLeases", request, "leases", Control(timeout))
        return Table(lease_info(lease, node.prefix) for node, lease in leases)

    def commands(
        self, *, owner: str = "", states: str | Iterable[str] = (), timeout: float | None = None
    ) -> list[CommandInfo]:
        """The commands from `gpuyard queue add` that wait, run or have ended, by id."""
        if self._nodes.is_cluster:
            raise _errors.invalid_request(
                "each machine has its own queue of commands, and this pool is a cluster; "
                "connect to one server"
            )
        states = [states] if isinstance(states, str) else list(states)
        request = messages.ListCommandsRequest(owner=owner, states=states)
        commands = self._nodes.entries("ListCommands", request, "commands", Control(timeout))
        return Table(command_info(command) for _, command in commands)

    def renew_lease(
        self,
        id: str,
        duration: TimeSpan,
        *,
        key: str | None = None,
        timeout: float | None = None,
    ) -> LeaseInfo:
        """Makes a timed lease end `duration` from now. Its owner and admins need no `key`."""
        request = renewal(id, key, duration).SerializeToString()
        control = Control(timeout)
        node = self._nodes.owner_of(id, control)
        return lease_info(node.call("RenewLease", request, control).lease, node.prefix)

    def release_lease(
        self, id: str, *, key: str | None = None, timeout: float | None = None
    ) -> None:
        """Releases a lease by its id. Its owner and admins need no `key`."""
        request = messages.ReleaseLeaseRequest(id=id, key=key).SerializeToString()
        control = Control(timeout)
        self._nodes.owner_of(id, control).call("ReleaseLease", request, control)

    def drain(
        self, device: str | Device, reason: str = "", *, timeout: float | None = None
    ) -> Device:
        """Stops new jobs and leases on a GPU, also after a restart. For admins."""
        request = messages.DrainDeviceRequest(device=hint_text(device), reason=reason)
        return self._change_device("DrainDevice", request, Control(timeout))

    def undrain(self, device: str | Device, *, timeout: float | None = None) -> Device:
        """Puts a drained GPU back into service. For admins."""
        request = messages.UndrainDeviceRequest(device=hint_text(device))
        return self._change_device("UndrainDevice", request, Control(timeout))

    def jobs(self, *, active_only: bool = False, timeout: float | None = None) -> list[JobInfo]:
        """The jobs that are waiting or running, and those that ended lately, newest first."""
        request = messages.ListJobsRequest(active_only=bool(active_only))
        entries = self._nodes.entries("ListJobs", request, "jobs", Control(timeout))
        jobs = [job_info(job, node.prefix) for node, job in entries]
        if self._nodes.is_cluster:
            jobs.sort(key=lambda job: job.create_time, reverse=True)
        return Table(jobs)

    def usage(
        self,
        period: TimeSpan | None = None,
        *,
        start: date | None = None,
        end: date | None = None,
        timeout: float | None = None,
    ) -> list[Usage]:
        """GPU-hours and energy by user, over the last `period`, or all that is stored.

        `start` and `end` are dates or datetimes, in local time unless they have a zone. A date as
        `end` is included.
        """
        request = usage_request(period, start, end)
        entries = self._nodes.entries("ListUsage", request, "usage", Control(timeout))
        return Table(add_up(entry for _, entry in entries))

    def diagnose(self, *, timeout: float | None = None) -> list[Finding]:
        """Why GPUs are idle or unfit, each with its fix."""
        control = Control(timeout)
        answers = self._nodes.on_each(control, lambda node: node.call("Diagnose", b"", control))
        fix = "Start its server, or take it out of the address."
        findings = [
            Finding("node_unreachable", "error", f"/task:{node.task}", node.state_cause, fix)
            for node in self._nodes.away()
        ]
        for node, answer in answers.items():
            findings += [
                record(Finding, it, device=node.prefix + it.device) for it in answer.findings
            ]
        return Table(
            sorted(findings, key=lambda it: (it.severity != "error", it.severity != "warning"))
        )

    def _change_device(self, method: str, request: Message, control: Control) -> Device:
        task = self._nodes.task_of(control, [request.device])
        if self._nodes.is_cluster and task is None:
            raise _errors.InvalidArgumentError(
                "in a cluster, name the node too, as in /task:0/gpu:1", "INVALID_DEVICE"
            )
        node = self._nodes.choose(task, control)
        return read_device(node.call(method, request.SerializeToString(), control).device)

    def _lease_taker(
        self,
        count: int | None,
        control: Control,
        *,
        devices: Hints = (),
        min_memory: int | str | None = None,
        model: str | None = None,
        memory: int | str | None = None,
        wait: TimeSpan | None = None,
        duration: TimeSpan | None = None,
        time_limit: TimeSpan | None = None,
        purpose: str | None = None,
        numbers: bool = False,
        same_machine: bool | None = None,
        progress: bool | Listener | None = None,
        on_notice: NoticeListener | None = None,
    ) -> Callable[[], Lease]:
        wish = gpu_wish(count, devices, min_memory, model, memory)
        request = LeaseRequest(wish, wait, duration, time_limit, purpose)
        request.limit(control)
        notify = on_notice or functools.partial(_warn_holder, _errors.user_location())
        bar_by_default = self._on_terminal and not control.cancellable
        listener = listener_for(progress, bar_by_default=bar_by_default)
        must_be_here = duration is None if same_machine is None else same_machine

        def take() -> Lease:
            try:
                choose = self._nodes.choose_here if must_be_here else self._nodes.choose
                node = choose(self._nodes.task_of(control, wish.devices), control)
                notice = None
                if same_machine is not False and not node.is_here(control):
                    notice = _elsewhere(node.address, refuse=must_be_here)
                for_here = same_machine is not False and notice is None
                fetch = functools.partial(fetch_numbers, node, control, for_here=for_here)
                if numbers:
                    fetch()  # A refusal should not cost a turn in the queue.
                message = request.acquire(node, control, listener)
                lease = Lease(self, node, message, notify, timed=duration is not None)
                if numbers:
                    lease._number(fetch)
                if notice is not None:
                    lease._tell(notice)
                return lease
            finally:
                close_bar(listener)

        return take


def _elsewhere(address: str, *, refuse: bool) -> LeaseNotice:
    cause = (
        f"the server at {address} is on another machine, or in another network namespace, so its "
        "GPUs may not be here"
    )
    if refuse:
        raise _errors.FailedPreconditionError(
            f"{cause}; run this on the server's machine, or pass same_machine=False",
            "SERVER_NOT_LOCAL",
            {"address": address},
        )
    return LeaseNotice("elsewhere", cause)


def _warn_holder(location: _errors.Location, notice: LeaseNotice) -> None:
    _errors.warn_user(printable(notice.message), location, _errors.LeaseWarning)


def _watch_request(type: str | None, interval: TimeSpan) -> Message:
    request = messages.WatchDevicesRequest(type=type)
    set_duration(request.interval, interval, "interval")
    return request
