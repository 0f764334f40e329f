"""Following the devices as they change, over restarts of the server too."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from typing import Any

import grpc

from ._api import messages
from ._connection import Connection
from ._control import Control, start_future
from ._devices import DeviceList, device_list
from ._errors import CancelledError, FailedPreconditionError, UnavailableError
from ._session import Session


def watch(
    connection: Connection, request: bytes, control: Control
) -> Generator[DeviceList, None, None]:
    rpc: Any = None

    def receive(session: Session) -> bytes:
        nonlocal rpc
        rpc = rpc or connection.stream("WatchDevices", request, session, control)
        try:
            return bytes(next(rpc))
        except StopIteration:
            rpc = None
            raise UnavailableError("the server ended the watch") from None
        except grpc.RpcError:
            rpc = None
            raise

    try:
        while True:
            update = messages.WatchDevicesResponse.FromString(connection.retry(receive, control))
            yield device_list([update])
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
