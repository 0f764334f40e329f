"""A call that streams tensors. Chunks are framed by hand, so a byte is copied once each way."""

from __future__ import annotations

import functools
import mmap
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from . import _api, _arrays, _result_memory
from ._api import Message, messages
from ._arrays import Array
from ._connection import Connection
from ._control import Control
from ._errors import bad_stream
from ._progress import Listener, Progress, moved
from ._records import record
from ._segments import PIECE_BYTES, Segments, Upload
from ._session import Session

T = TypeVar("T")

_CHUNK_BYTES = 1 << 20

_START = _api.tag("RunStreamRequest", "start")
_SENT_CHUNK = _api.tag("RunStreamRequest", "chunk")
_RECEIVED_CHUNK = _api.tag("RunStreamResponse", "chunk")
_DATA = _api.tag("Chunk", "data")


class Stream:
    def __init__(
        self,
        connection: Connection,
        control: Control,
        request: bytes,
        uploads: list[Upload],
        listener: Listener | None,
        outputs: Mapping[str, str],
    ) -> None:
        """`outputs` maps the user's name for each to the server's."""
        self._connection = connection
        self._control = control
        self._request = request
        self._outputs = outputs
        self._uploads = uploads
        self._listener = listener
        self._lock = threading.RLock()
        self._uploading = any(upload.array.size for upload in uploads)
        if self._uploading:
            control.waiting_for = f"{connection.title} to take the inputs"
        self._job_progress: Progress | None = None
        self._rpc: Any = None
        self._segments: Segments | None = None  # While the call may use them.
        # gRPC's own thread sends the uploads, and would only log what goes wrong there.
        self._upload_failure: BaseException | None = None

    def run(self, session: Session, segments: Segments) -> tuple[Message, dict[str, Array]]:
        """Gives the RunResponse, and its streamed outputs by name."""
        self._segments = segments
        rpc = self._connection.stream("RunStream", self._send(), session, self._control)
        return self._finish(rpc, self._receive, is_job=True)

    # The two halves of a detached job have the same wire form as RunStream.

    def submit(self, session: Session) -> Message:
        rpc = self._connection.send_stream("SubmitJob", self._send(), session, self._control)
        return messages.SubmitJobResponse.FromString(self._finish(rpc, type(rpc).result)).job

    def fetch(self, session: Session) -> tuple[Message, dict[str, Array]]:
        rpc = self._connection.stream("GetJobResult", self._request, session, self._control)
        return self._finish(rpc, self._receive)

    def _receive(self, rpc: Any) -> tuple[Message, dict[str, Array]]:
        response = self._await_result(rpc)
        self._control.waiting_for = f"the outputs from {self._connection.title}"
        outputs = self._download(rpc, [t for t in response.outputs if t.streamed])
        for _ in rpc:  # Cancelling a call that has not quite ended could undo its job.
            pass
        return response, outputs

    def _finish(self, rpc: Any, read: Callable[[Any], T], *, is_job: bool = False) -> T:
        keep_freed_buffers()
        self._rpc = rpc
        try:
            if self._upload_failure is not None:
                rpc.cancel()
            with self._connection.on_time(rpc, self._control, is_job=is_job):
                return read(rpc)
        except Exception:
            if self._upload_failure is not None:
                raise self._upload_failure from None
            raise
        finally:
            rpc.cancel()
            with self._lock:
                self._listener = self._segments = None

    def _send(self) -> Iterator[bytes]:
        yield _api.field(_START, self._request)
        done, total = 0, sum(upload.array.nbytes for upload in self._uploads)
        try:
            for upload in self._uploads:
                array, segment = upload.array, upload.segment
                for size, chunk in (
                    _chunks(array) if segment is None else self._fill(array, segment)
                ):
                    done += size
                    if self._listener is not None:
                        self._report_upload(done, total)
                    yield chunk
            self._control.waiting_for = self._connection.its_answer
        except Exception as failure:
            self._upload_failure = failure
            if self._rpc is not None:
                self._rpc.cancel()

    def _fill(self, array: Array, segment: mmap.mmap) -> Iterator[tuple[int, bytes]]:
        unfilled = np.frombuffer(segment, np.uint8)
        for piece in _arrays.pieces(array, PIECE_BYTES):
            # Once the call has ended, the segment may hold another job's input.
            with self._lock:
                if self._segments is None:
                    return
                unfilled[: len(piece)] = np.frombuffer(piece, np.uint8)
            unfilled = unfilled[len(piece) :]
            notice = messages.RunStreamRequest(chunk={"filled_bytes": len(piece)})
            yield len(piece), notice.SerializeToString()

    def _report(self, progress: Progress) -> None:
        with self._lock:
            if self._listener is not None:
                self._listener(progress)

    # The server calls a job "running" all through its upload, and buffers take in the start of an
    # upload while it is "waiting". Only the one that holds the job up is reported.

    def _report_upload(self, done: int, total: int) -> None:
        with self._lock:
            job = self._job_progress
            self._uploading = done < total
            if job is None or job.state != "waiting":
                self._report(moved("uploading", done, total))
                if job is not None and not self._uploading:
                    self._report(job)

    def _report_job(self, progress: Progress) -> None:
        with self._lock:
            self._job_progress = progress
            if progress.state == "waiting" or not self._uploading:
                self._report(progress)

    def _await_result(self, rpc: Any) -> Message:
        for encoded in rpc:
            part = messages.RunStreamResponse.FromString(encoded)
            if part.HasField("result"):
                return part.result
            if part.HasField("partial_output") and self._segments is not None:
                self._segments.read(part.partial_output.tensor, part.partial_output.ready_bytes)
            elif part.HasField("progress") and self._listener is not None:
                self._report_job(self._decode(part.progress))
        raise bad_stream("ended without a result")

    def _decode(self, update: Message) -> Progress:
        sent = {tensor.name: _arrays.from_inline(tensor).item() for tensor in update.scalars}
        scalars = {label: sent[name] for label, name in self._outputs.items() if name in sent}
        return record(Progress, update, scalars=scalars, expected_start_time=None)

    def _download(self, rpc: Any, tensors: list[Message]) -> dict[str, Array]:
        outputs = {t.name: _result_memory.empty(*_arrays.wire_form(t)) for t in tensors}
        done, total = 0, sum(array.nbytes for array in outputs.values())
        for name, array in outputs.items():
            unfilled = _arrays.byte_view(array)
            while len(unfilled):
                encoded = next(rpc, None)
                if encoded is None:
                    raise bad_stream(f"ended in the middle of output {name!r}")
                data = _chunk_data(encoded)
                if len(data) > len(unfilled):
                    raise bad_stream(f"has too many bytes for output {name!r}")
                unfilled[: len(data)] = data
                unfilled = unfilled[len(data) :]
                done += len(data)
                if self._listener is not None:
                    self._report(moved("downloading", done, total))
        return {name: _arrays.decoded(array) for name, array in outputs.items()}


@functools.cache
def keep_freed_buffers() -> None:
    """Saves a page fault for each page of each chunk, which can double a transfer's time.

    glibc gives free memory back to the kernel once it has twice the largest block that was ever
    freed, up to 32 MiB. So free a large one. Its pages are never touched.
    """
    bytes(24 << 20)


def _chunks(array: Array) -> Iterator[tuple[int, bytes]]:
    for piece in _arrays.pieces(array, _CHUNK_BYTES):
        inner = _api.field_header(_DATA, len(piece))
        outer = _api.field_header(_SENT_CHUNK, len(inner) + len(piece))
        yield len(piece), b"".join((outer, inner, piece))


def _chunk_data(encoded: bytes) -> memoryview:
    chunk = _only_field(memoryview(encoded), _RECEIVED_CHUNK)
    data = None if chunk is None else _only_field(chunk, _DATA)
    if data is None:  # A later server may say more than that.
        return memoryview(messages.RunStreamResponse.FromString(encoded).chunk.data)
    return data


def _only_field(message: memoryview, tag: bytes) -> memoryview | None:
    """The content of that field, if the message holds nothing else."""
    for start in range(len(tag) + 1, min(len(tag) + 6, len(message) + 1)):
        if message[:start] == _api.field_header(tag, len(message) - start):
            return message[start:]
    return None
