"""Ends waits that gRPC would not.

While a write to a full socket is pending, gRPC ends no call on that connection, whatever its
deadline, and cannot close it. That lasts until the kernel gives up, after 20 seconds.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

# Smaller requests leave room in the socket's buffers.
FILLING_BYTES = 64 << 10
# gRPC's own deadline comes first if it can.
_LATER_SECONDS = 0.1


def can_start_threads() -> bool:
    """Python 3.12 allows none in an exit handler."""
    return sys.version_info[:2] != (3, 12) or threading.main_thread().is_alive()


@contextlib.contextmanager
def cut_off(rpc: Any, timeout: float | None) -> Iterator[None]:
    """Cancels the call after `timeout`, which wakes whoever waits for it."""
    if timeout is None or not can_start_threads():
        yield
        return
    timer = threading.Timer(timeout + _LATER_SECONDS, rpc.cancel)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def close_within(transport: Any, seconds: float) -> None:
    """Whatever takes longer goes on in the background."""
    if not can_start_threads():
        transport.close()
        return
    closing = threading.Thread(target=transport.close, name="gpuyard-close", daemon=True)
    closing.start()
    closing.join(seconds)
