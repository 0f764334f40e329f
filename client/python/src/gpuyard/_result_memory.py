"""Memory for large results, which is used again once the last array on it has gone.

The kernel clears each fresh page, and that takes about as long as filling it.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import sys
import weakref
from collections import deque
from typing import Any

import numpy as np

from ._arrays import Array

# Below this, malloc keeps freed memory by itself.
_RECYCLED_FROM_BYTES = 32 << 20
_MOST_SPARES = 2
# Linux's numbers, which some builds of Python lack.
_MADV_FREE = 8
_MADV_HUGEPAGE = 14

# No lock: a finalizer may run on any thread, between any two lines, and a deque's calls are atomic.
_spares: deque[mmap.mmap] = deque(maxlen=_MOST_SPARES)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size < _RECYCLED_FROM_BYTES or sys.platform != "linux":
        return np.empty(shape, dtype)
    memory = _take_spare(size) or _fresh(size)
    # Every view of the result has this array as its base.
    whole = np.frombuffer(memory, np.uint8, size)
    weakref.finalize(whole, _keep_as_spare, memory).atexit = False  # type: ignore[misc]
    return whole.view(dtype).reshape(shape)


def drop_spares() -> None:
    _spares.clear()


def _take_spare(size: int) -> mmap.mmap | None:
    with contextlib.suppress(IndexError):
        for _ in range(_MOST_SPARES):
            spare = _spares.popleft()
            if size <= len(spare) <= size + size // 4:
                return spare
            _spares.append(spare)
    return None


def _fresh(size: int) -> mmap.mmap:
    try:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as cause:
        raise MemoryError(f"cannot allocate {size} bytes for a result") from cause
    with contextlib.suppress(OSError):
        memory.madvise(_MADV_HUGEPAGE)
    return memory


def _keep_as_spare(memory: mmap.mmap) -> None:
    with contextlib.suppress(OSError):
        # The kernel takes these pages back whenever it is short of memory.
        memory.madvise(_MADV_FREE)
        _spares.append(memory)
