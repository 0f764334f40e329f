"""The local socket, which proves who the caller is and lends it shared memory (docs/api.md)."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import select
import socket
import sys
import threading
import time

from ._control import Control
from ._errors import DeadlineExceededError, Error, ResourceExhaustedError, UnauthenticatedError

Headers = tuple[tuple[str, str], ...]

_WARM_MAPPINGS = 8
_HUGE_PAGE_BYTES = 2 << 20
# Linux's numbers, which Python lacks.
_MADV_COLLAPSE = 25
_MAP_FIXED = 0x10
_ANSWER_SECONDS = 30.0
# No step on the socket blocks for longer, so a deadline or a cancellation is soon seen.
_STEP_SECONDS = 0.1


class Session:
    """A local session. One without a socket has only its headers, and shares no memory."""

    def __init__(self, headers: Headers, link: socket.socket | None = None) -> None:
        self.metadata = headers or None
        self.is_local = link is not None
        self._link = link
        # Held from a request until its answer. Nothing that cleans up waits for it.
        self._asking = threading.Lock()
        self._lock = threading.Lock()
        # By segment id, the least recently used first.
        self._mappings: dict[int, mmap.mmap] = {}

    @classmethod
    def open(cls, headers: Headers, instance_id: str, timeout: float) -> Session:
        """It has no socket, unless that server's local one is within reach."""
        if sys.platform != "linux":
            return cls(headers)
        link = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError, ValueError, DeadlineExceededError):
            link.settimeout(_STEP_SECONDS)
            link.connect(f"\0gpuyard/{instance_id}")
            words = _read_line(link, [], Control(timeout)).split()
            if len(words) == 3 and words[:2] == ["gpuyard-local", "1"]:
                return cls((*headers, ("authorization", f"Bearer {words[2]}")), link)
        link.close()
        return cls(headers)

    def has_ended(self) -> bool:
        """True if it had a socket, and either end has closed that."""
        link = self._link
        if link is None:
            return self.is_local
        # A hang-up is reported whatever is asked for. Data is another thread's answer.
        watcher = select.poll()
        try:
            watcher.register(link, 0)
        except ValueError:
            return True  # Another thread has just closed it.
        return bool(watcher.poll(0))

    def allocate(self, size: int, control: Control) -> tuple[int, mmap.mmap] | None:
        """A segment to write an input into, or None if there is none to be had."""
        try:
            return self._map(f"alloc {size}", size, control)
        except ResourceExhaustedError:
            return None

    def read(self, segment_id: int, size: int, control: Control) -> mmap.mmap:
        return self._map(f"open {segment_id}", size, control)[1]

    def release(self, segment_ids: list[int]) -> None:
        # A session that has ended holds nothing.
        with contextlib.suppress(OSError):
            self._send("".join(f"release {id}\n" for id in segment_ids))

    def close(self) -> None:
        with self._lock:
            if self._link is not None:
                # This wakes a thread that waits for an answer.
                with contextlib.suppress(OSError):
                    self._link.shutdown(socket.SHUT_RDWR)
            self._end()

    def disown(self) -> None:
        """In a forked child, where the thread that holds the lock may be gone."""
        self._asking, self._lock = threading.Lock(), threading.Lock()
        self._end()

    def _send(self, lines: str) -> socket.socket:
        """A failure ends the session, since half a line may have gone."""
        try:
            with self._lock:
                if self._link is None:
                    raise ConnectionError
                self._link.sendall(lines.encode())
                return self._link
        except OSError:
            self.close()
            raise

    def _end(self) -> None:
        if self._link is not None:
            self._link.close()
        self._link = None
        # Not closed: other threads may be copying. Each is unmapped with its last reference.
        self._mappings.clear()

    def _map(self, request: str, size: int, control: Control) -> tuple[int, mmap.mmap]:
        descriptors: list[int] = []
        try:
            with control.holding(self._asking, control.waiting_for):
                status, _, rest = self._ask(request, descriptors, control).partition(" ")
            if status != "ok":
                raise _no_shared_memory(rest)
            segment_id = int(rest.split()[0])
            with self._lock:
                mapping = self._mappings.pop(segment_id, None)
            if mapping is None or len(mapping) < size:
                mapping = self._new_mapping(segment_id, descriptors, size)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        with self._lock:
            self._mappings[segment_id] = mapping
            if len(self._mappings) > _WARM_MAPPINGS:
                del self._mappings[next(iter(self._mappings))]
        return segment_id, mapping

    def _new_mapping(self, segment_id: int, descriptors: list[int], size: int) -> mmap.mmap:
        try:
            if not descriptors:
                raise OSError("too many open files")
            if os.fstat(descriptors[0]).st_blocks == 0:
                _take_huge_pages(descriptors[0], size)
            # Mapping every page in one call costs far less than a fault for each.
            return mmap.mmap(descriptors[0], size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        except OSError as cause:
            self.release([segment_id])
            raise _no_shared_memory(str(cause)) from None

    def _ask(self, request: str, descriptors: list[int], control: Control) -> str:
        try:
            return _read_line(self._send(f"{request}\n"), descriptors, control)
        except BaseException as cause:
            # After Ctrl-C or a timeout too, or the next request would be given this one's answer.
            self.close()
            if isinstance(cause, OSError):
                raise UnauthenticatedError("the local session ended", "SESSION_EXPIRED") from None
            raise


def _take_huge_pages(descriptor: int, size: int) -> None:
    """They cost a sixth as much to allocate as small ones, and next to nothing to map again.

    Systems seldom give them to shared memory unasked. From Linux 6.1 on, a range can be collapsed
    into them all the same, wherever it has a page already.
    """
    if size < 4 * _HUGE_PAGE_BYTES:
        return
    size -= size % _HUGE_PAGE_BYTES
    # A huge page must be aligned in the address space too, and Python cannot choose an address.
    with mmap.mmap(-1, size + _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE) as area:
        address = ctypes.addressof(ctypes.c_char.from_buffer(area))
        skipped = -address % _HUGE_PAGE_BYTES
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size)
        libc, flags = ctypes.CDLL(None), mmap.MAP_SHARED | _MAP_FIXED
        libc.mmap.restype = ctypes.c_void_p
        access = mmap.PROT_READ | mmap.PROT_WRITE
        if libc.mmap(start, length, access, flags, descriptor, ctypes.c_long(0)) == start.value:
            _ = area[skipped : skipped + size : _HUGE_PAGE_BYTES]
            libc.madvise(start, length, _MADV_COLLAPSE)


def _read_line(link: socket.socket, descriptors: list[int], control: Control) -> str:
    line, give_up = b"", time.monotonic() + _ANSWER_SECONDS
    while not line.endswith(b"\n"):
        try:
            data, received, _, _ = socket.recv_fds(link, 4096, 1)
        except TimeoutError:
            control.check()
            if time.monotonic() > give_up:
                raise
            continue
        descriptors += received
        if not data:
            raise ConnectionError
        line += data
    return line.decode(errors="replace").strip()


def _no_shared_memory(cause: str) -> Error:
    return ResourceExhaustedError(
        f"cannot map shared memory: {cause}; connect with shared_memory=False to do without it",
        "NO_SHARED_MEMORY",
    )


def serves_here(instance_id: str) -> bool:
    """Whether that server's local socket is within reach. It opens no session."""
    if sys.platform != "linux":
        return False
    with socket.socket(socket.AF_UNIX) as link:
        link.setblocking(False)
        try:
            link.connect(f"\0gpuyard/{instance_id}")
        except (OSError, ValueError) as failure:
            return isinstance(failure, BlockingIOError)  # Its queue is full.
    return True
