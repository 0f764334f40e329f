"""A job's use of shared memory: the segments that it holds, and copies into and out of them."""

from __future__ import annotations

import math
import mmap
from dataclasses import dataclass

import numpy as np

from . import _arrays, _result_memory
from ._api import Message
from ._arrays import Array
from ._control import Control
from ._errors import bad_stream
from ._session import Session

# An input of at least two such pieces goes to a card piece by piece, as it is written.
PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class Upload:
    """An input that follows its request: in chunks, or into a segment with word of each piece."""

    array: Array
    segment: mmap.mmap | None = None


@dataclass
class _Output:
    array: Array
    segment: Array
    copied: int = 0


class Segments:
    """Those of one attempt at a job."""

    __slots__ = ("_control", "_held", "_outputs", "_session")

    def __init__(self, session: Session, control: Control) -> None:
        self._session = session
        self._control = control
        self._held: list[int] = []
        self._outputs: dict[str, _Output] = {}

    def allocate(self, size: int) -> tuple[int, mmap.mmap] | None:
        segment = self._session.allocate(size, self._control)
        if segment is not None:
            self._held.append(segment[0])
        return segment

    def hold(self, tensor: Message) -> None:
        if tensor.segment_id not in self._held:  # It may be an input's.
            self._held.append(tensor.segment_id)

    def read(self, tensor: Message, first_bytes: int | None = None) -> Array:
        """Copies what has yet to be copied of an output, or of its start."""
        self.hold(tensor)
        if tensor.name not in self._outputs:
            shape, dtype = _arrays.wire_form(tensor)
            size = math.prod(shape) * dtype.itemsize
            mapping = self._session.read(tensor.segment_id, max(1, size), self._control)
            self._outputs[tensor.name] = _Output(
                _result_memory.empty(shape, dtype), np.frombuffer(mapping, np.uint8, size)
            )
        output = self._outputs[tensor.name]
        end = len(output.segment) if first_bytes is None else first_bytes
        if not output.copied <= end <= len(output.segment):
            raise bad_stream(f"has too many bytes for output {tensor.name!r}")
        part = slice(output.copied, end)
        output.array.reshape(-1).view(np.uint8)[part] = output.segment[part]
        output.copied = end
        return output.array

    def release(self) -> None:
        if self._held:
            self._session.release(self._held)
