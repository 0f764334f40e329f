"""Tensors that stay on the server, and the thread that keeps them there while they are wanted."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from . import _shapes
from ._api import Message, messages
from ._arrays import Array, wire_dtype
from ._connection import Connection
from ._control import Control
from ._errors import Error
from ._progress import Listener
from ._records import TimeSpan, read_seconds, read_time, time_text
from ._tables import size_text

_UPKEEP_TIMEOUT_SECONDS = 30.0
_UPKEEP_RETRY_SECONDS = 1.0
_FAREWELL_SECONDS = 2.0


@dataclass(frozen=True)
class Keep:
    """An entry of `keep` that makes an output outlive its client: a name, and a lifetime."""

    output: str
    name: str | None = None
    lifetime: TimeSpan | None = None


class ResidentTensor:
    """A tensor on the server, which any input takes in place of an array.

    One without a name lasts as long as the handle that `put` or `keep` gave, or until its pool is
    closed. Handles from `Pool.tensors` neither keep it nor free it when they are collected.
    """

    def __init__(
        self,
        connection: Connection,
        message: Message,
        download: Callable[[ResidentTensor, Control, bool | Listener | None], Array],
    ) -> None:
        self._download = download  # The runner's, which keeps the pool open.
        self._connection = connection
        # A copy, since part of a message keeps all of it in memory.
        self._message = messages.ResidentTensor()
        self._message.CopyFrom(message)

    @property
    def id(self) -> str:
        return str(self._message.id)

    @property
    def name(self) -> str | None:
        return self._message.name or None

    @property
    def dtype(self) -> np.dtype[Any]:
        return wire_dtype(self._message.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._message.shape)

    @property
    def device(self) -> str:
        return self._connection.prefix + str(self._message.device)

    @property
    def size_bytes(self) -> int:
        return int(self._message.size_bytes)

    @property
    def owner(self) -> str:
        return str(self._message.owner)

    @property
    def expire_time(self) -> datetime:
        """As of when this handle was made. Use and renewal postpone it for an unnamed tensor."""
        return read_time(self._message.expire_time)

    def numpy(
        self, *, timeout: float | None = None, progress: bool | Listener | None = None
    ) -> Array:
        """Downloads a copy."""
        return self._download(self, Control(timeout), progress)

    def free(self, *, timeout: float | None = None) -> None:
        """Frees it now. Jobs that are using it finish first, and a second call does no harm."""
        self._free(Control(timeout))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a resident tensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<ResidentTensor {self.name or self.id} {self._type_text()} on {self.device}>"

    def _free(self, control: Control) -> None:
        self._connection.call("FreeTensors", _free_request([self.id]), control)

    def _type_text(self) -> str:
        return f"{self._message.dtype}{_shapes.text(self.shape)}"

    def _cells(self) -> dict[str, str]:
        return {
            "ID": self.id,
            "NAME": self.name or "",
            "TYPE": self._type_text(),
            "DEVICE": self.device,
            "SIZE": size_text(self.size_bytes),
            "EXPIRES": time_text(self.expire_time),
        }


def _free_request(ids: list[str]) -> bytes:
    return bytes(messages.FreeTensorsRequest(ids=ids).SerializeToString())


class Keeper:
    """Renews tensors while their handles live, and frees them after. With none it has no thread."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._ids: set[str] = set()
        # Finalizers run anywhere, even under a lock, and this queue alone is safe there.
        self._dropped: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def adopt(self, tensor: ResidentTensor) -> None:
        with self._lock:
            if not self._ids:
                threading.Thread(target=self._run, name="gpuyard-tensors", daemon=True).start()
            self._ids.add(tensor.id)
        weakref.finalize(tensor, self._dropped.put, tensor.id)

    def close(self) -> None:
        """If the server misses this, the tensors expire."""
        with self._lock:
            ids = list(self._ids)
        if ids:
            self._dropped.put(None)
            self._connection.try_once("FreeTensors", _free_request(ids), _FAREWELL_SECONDS)

    def _run(self) -> None:
        next_renewal = time.monotonic()
        while True:
            if time.monotonic() >= next_renewal:
                next_renewal = time.monotonic() + self._renew()
            dropped = self._take_dropped(max(0.0, next_renewal - time.monotonic()))
            if None in dropped or self._connection.closed:
                return
            if ids := [id for id in dropped if id is not None]:
                # No longer renewed, they expire if this fails.
                with contextlib.suppress(Error):
                    self._call("FreeTensors", _free_request(ids))
                with self._lock:
                    self._ids.difference_update(ids)
                    if not self._ids:
                        return

    def _take_dropped(self, timeout: float) -> list[str | None]:
        dropped = []
        with contextlib.suppress(queue.Empty):
            dropped.append(self._dropped.get(timeout=timeout))
            while True:
                dropped.append(self._dropped.get_nowait())
        return dropped

    def _renew(self) -> float:
        """Gives the seconds until the next renewal."""
        with self._lock:
            request = messages.RenewTensorsRequest(ids=list(self._ids))
        try:
            after = self._call("RenewTensors", request.SerializeToString()).renew_after
        except Error:
            return _UPKEEP_RETRY_SECONDS
        return max(read_seconds(after), 0.01)

    def _call(self, method: str, request: bytes) -> Message:
        return self._connection.call(method, request, Control(_UPKEEP_TIMEOUT_SECONDS))
