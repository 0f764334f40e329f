"""A call's deadline and cancellation, which hold across its retries, and calls as futures."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import Future, wait
from typing import Any, NoReturn, TypeVar

from ._errors import CancelledError, DeadlineExceededError, Error, invalid_request
from ._records import TimeSpan, to_seconds

T = TypeVar("T")

# gRPC's deadlines overflow not far beyond this, which is thirty years.
_LONGEST_SECONDS = 1e9
_POLL_SECONDS = 0.05


class Control:
    """A blocking call needs no more than Ctrl-C to cancel it, which gRPC sees to.

    Attributes:
        waiting_for: What the error will name if the time runs out now. Whoever waits sets it.
    """

    __slots__ = (
        "_cancelled",
        "_deadline",
        "_pid",
        "_rpc",
        "_timeout",
        "cancellable",
        "retries",
        "waiting_for",
    )

    def __init__(self, timeout: TimeSpan | None, *, cancellable: bool = False) -> None:
        if timeout is not None:
            timeout = to_seconds(timeout, "timeout")
            if timeout != timeout:
                raise invalid_request("timeout is NaN; give seconds, or None")
        self._timeout = None if timeout is None or timeout > _LONGEST_SECONDS else timeout
        self._deadline = None if self._timeout is None else time.monotonic() + self._timeout
        self.cancellable = cancellable
        # False while the caller has another server to turn to if this one is away.
        self.retries = True
        self.waiting_for = "its turn"
        self._cancelled = False
        self._rpc: Any = None

    def seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def restart(self) -> None:
        """Counts the timeout from now."""
        if self._timeout is not None:
            self._deadline = time.monotonic() + self._timeout

    def limit(self, timeout: float, grace: float) -> None:
        """Backs up a timeout that the server keeps, in case it says nothing."""
        self._timeout, self._deadline = timeout, time.monotonic() + timeout + grace

    def branch(self, *, cancellable: bool = False) -> Control:
        """For a part of the call that runs beside others, to the same deadline."""
        part = Control(None, cancellable=cancellable)
        part._timeout, part._deadline = self._timeout, self._deadline
        return part

    def timed_out(self, verdict: Error | None = None) -> DeadlineExceededError:
        """`verdict` is the server's error, if it ended the job. It says what that waited for."""
        start = "the call passed its timeout"
        if self._timeout is not None:
            start += f" of {self._timeout:g} s"
        if verdict is not None:
            return DeadlineExceededError(f"{start}: {verdict.message}", "TIMEOUT", verdict.fields)
        what = self.waiting_for
        return DeadlineExceededError(
            f"{start} while waiting for {what}", "TIMEOUT", {"waiting_for": what}
        )

    def check(self) -> float | None:
        """Raises if the call must stop. Otherwise gives the seconds that it has left."""
        if self._cancelled:
            raise CancelledError("the call was cancelled")
        if self._deadline is None:
            return None
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise self.timed_out()
        return left

    @contextlib.contextmanager
    def holding(self, lock: threading.Lock, waiting_for: str) -> Iterator[None]:
        """Waits for the lock, unless the call must stop first."""
        self.waiting_for = waiting_for
        while not lock.acquire(timeout=_POLL_SECONDS):
            self.check()
        try:
            yield
        finally:
            lock.release()

    def join(self, futures: Collection[Future[Any]], waiting_for: str) -> None:
        """Waits for work that goes on even if the call must stop."""
        self.waiting_for = waiting_for
        while wait(futures, _POLL_SECONDS).not_done:
            self.check()
        for future in futures:
            future.result()

    def attach(self, rpc: Any) -> None:
        """Makes `cancel` reach this RPC."""
        self._pid = os.getpid()
        self._rpc = rpc
        if self._cancelled:
            rpc.cancel()

    def cancel(self) -> None:
        self._cancelled = True
        # A forked child that drops its copy of a watch must not end its parent's.
        if self._rpc is not None and self._pid == os.getpid():
            self._rpc.cancel()


def start_future(work: Callable[[], T], control: Control) -> Future[T]:
    """Runs `work` on a thread of its own, so that the only queue is the server's."""
    future: Future[T] = Future()

    # The future stays pending until the end, since a running one cannot be cancelled.
    def run() -> None:
        try:
            value = work()
        except BaseException as error:
            if future.set_running_or_notify_cancel():
                future.set_exception(error)
        else:
            if future.set_running_or_notify_cancel():
                future.set_result(value)

    future.add_done_callback(lambda done: control.cancel() if done.cancelled() else None)
    threading.Thread(target=run, name="gpuyard-job", daemon=True).start()
    return future


def as_coroutine(prepare: Callable[[], tuple[Callable[[], T], Control]]) -> Coroutine[Any, Any, T]:
    """Calls `prepare` now, so that it sees the arguments as they are, and its work when awaited.

    As with any coroutine, errors are raised and the timeout starts only then.
    """
    try:
        work, control = prepare()
    except Error as error:
        return _raise(error)
    return _await_work(work, control)


async def _raise(error: Error) -> NoReturn:
    raise error


async def _await_work(work: Callable[[], T], control: Control) -> T:
    import asyncio  # Slow to import, and already loaded wherever this runs.

    control.restart()
    return await asyncio.wrap_future(start_future(work, control))
