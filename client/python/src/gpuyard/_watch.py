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
from ._nodes import Nodes
from ._records import read_seconds
from ._session import Session

_REOPEN_PAUSE_SECONDS = 0.05
_LEAST_POLL_SECONDS = 0.1


def follow_stream(
    connection: Connection, method: str, encode: Callable[[Session], bytes], control: Control
) -> Generator[Message, None, None]:
    """Yields a call's answers until the server ends it. A call that breaks is made again."""
    rpc: Any = None

    def receive(session: Session) -> bytes | None:
        nonlocal rpc
        rpc = rpc or connection.stream(method, encode(session), session, control)
        try:
            with connection.on_time(rpc, control):
                return next(rpc, None)
        except grpc.RpcError:
            rpc = None
            raise

    while (answer := connection.retry(receive, control)) is not None:
        yield getattr(messages, f"{method}Response").FromString(answer)


def list_devices(nodes: Nodes, type: str | None, control: Control) -> DeviceList:
    request = messages.ListDevicesRequest(type=type)
    pages = nodes.on_each(control, lambda node: node.pages("ListDevices", request, control))
    for node in (node for node in pages if node.prefix):
        for page in pages[node]:
            page.notes[:] = [f"{node.prefix}: {note}" for note in page.notes]
    away = [f"/task:{node.task} at {node.address} is unreachable" for node in nodes.away()]
    last = messages.ListDevicesResponse(notes=away)
    return device_list([*(page for node in pages for page in pages[node]), last])


def _poll(nodes: Nodes, request: Message, control: Control) -> Generator[DeviceList, None, None]:
    shown = None
    while True:
        devices = list_devices(nodes, request.type, control)
        if (state := (list(devices), list(devices.notes))) != shown:
            shown = state
            yield devices
        time.sleep(max(read_seconds(request.interval), _LEAST_POLL_SECONDS))


def watch(nodes: Nodes, request: Message, control: Control) -> Generator[DeviceList, None, None]:
    connection, encoded = nodes.connections[0], request.SerializeToString()
    try:
        if nodes.is_cluster:
            yield from _poll(nodes, request, control)
        while True:
            for update in follow_stream(connection, "WatchDevices", lambda _: encoded, control):
                yield device_list([update])
            time.sleep(_REOPEN_PAUSE_SECONDS)
    except (CancelledError, FailedPreconditionError):
        # Closing the pool is the ordinary way to end a watch in another thread.
        if not connection.closed:
            raise
    finally:
        control.cancel()


async def watch_async(nodes: Nodes, request: Message) -> AsyncGenerator[DeviceList, None]:
    import asyncio  # Slow to import, and already loaded wherever this runs.

    control = Control(None, cancellable=True)
    updates = watch(nodes, request, control)
    try:
        while True:
            update = await asyncio.wrap_future(start_future(lambda: next(updates, None), control))
            if update is None:
                return
            yield update
    finally:
        control.cancel()
