"""A call's deadline and cancellation, which hold across its retries, and calls as futures."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ._errors import CancelledError, invalid_request, timed_out

T = TypeVar("T")

# gRPC's deadlines overflow not far beyond this, which is thirty years.
_LONGEST_SECONDS = 1e9
_LOCK_POLL_SECONDS = 0.05


class Control:
    """A blocking call needs no more than Ctrl-C to cancel it, which gRPC sees to."""

    __slots__ = ("_cancelled", "_deadline", "_rpc", "cancellable", "retries")

    def __init__(self, timeout: float | None, *, cancellable: bool = False) -> None:
        if timeout != timeout:
            raise invalid_request("timeout is NaN; give seconds, or None")
        endless = timeout is None or timeout > _LONGEST_SECONDS
        self._deadline = None if timeout is None or endless else time.monotonic() + timeout
        self.cancellable = cancellable
        # False while the caller has another server to turn to if this one is away.
        self.retries = True
        self._cancelled = False
        self._rpc: Any = None

    def check(self) -> float | None:
        """Raises if the call must stop. Otherwise gives the seconds that it has left."""
        if self._cancelled:
            raise CancelledError("the call was cancelled")
        if self._deadline is None:
            return None
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise timed_out()
        return left

    def acquire(self, lock: threading.Lock) -> None:
        """Waits for the lock, unless the call must stop first."""
        while not lock.acquire(timeout=_LOCK_POLL_SECONDS):
            self.check()

    def attach(self, rpc: Any) -> None:
        """Makes `cancel` reach this RPC."""
        self._rpc = rpc
        if self._cancelled:
            rpc.cancel()

    def cancel(self) -> None:
        self._cancelled = True
        if self._rpc is not None:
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
