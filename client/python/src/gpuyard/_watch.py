"""Following a stream, such as the devices' changes, over restarts of the server too."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

import grpc

from ._api import Message, messages
from ._connection import Connection
from ._control import Control, start_future
from ._devices import DeviceList, device_list
from ._errors import CancelledError, FailedPreconditionError
from ._session import Session

_REOPEN_PAUSE_SECONDS = 0.05


def follow_stream(
    connection: Connection, method: str, encode: Callable[[Session], bytes], control: Control
) -> Generator[Message, None, None]:
    """Yields a call's answers until the server ends it. A call that breaks is made again."""
    rpc: Any = None

    def receive(session: Session) -> bytes | None:
        nonlocal rpc
        rpc = rpc or connection.stream(method, encode(session), session, control)
        try:
            return next(rpc, None)
        except grpc.RpcError:
            rpc = None
            raise

    while (answer := connection.retry(receive, control)) is not None:
        yield getattr(messages, f"{method}Response").FromString(answer)


def watch(
    connection: Connection, request: bytes, control: Control
) -> Generator[DeviceList, None, None]:
    try:
        while True:
            for update in follow_stream(connection, "WatchDevices", lambda _: request, control):
                yield device_list([update])
            time.sleep(_REOPEN_PAUSE_SECONDS)
    except (CancelledError, FailedPreconditionError):
        # Closing the pool is the ordinary way to end a watch in another thread.
        if not connection.closed:
            raise
    finally:
        control.cancel()


async def watch_async(connection: Connection, request: bytes) -> AsyncGenerator[DeviceList, None]:
    import asyncio  # Slow to import, and already loaded wherever this runs.

    control = Control(None, cancellable=True)
    updates = watch(connection, request, control)
    try:
        while True:
            update = await asyncio.wrap_future(start_future(lambda: next(updates, None), control))
            if update is None:
                return
            yield update
    finally:
        control.cancel()
