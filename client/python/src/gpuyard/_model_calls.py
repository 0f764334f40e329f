"""Uploads models, and reads what the server says of those that it holds."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from ._api import Message, messages
from ._connection import Connection
from ._control import Control
from ._errors import Error, NotFoundError
from ._onnx_file import ModelPort, ModelSource, chunks_of, naming_file
from ._progress import Listener, moved
from ._records import record, time_text
from ._session import Session
from ._tables import short_names, size_text

T = TypeVar("T")

# A model may be evicted again before its job arrives.
_UPLOADS_PER_MODEL = 3


@dataclass(frozen=True)
class ModelInfo:
    """A model that the server holds.

    Attributes:
        unsupported_ops: What keeps it from running op by op.
        replicas: The devices on which it is ready to run.
        batched: Whether its waiting calls run as one batch. `batching_reason` says why.
    """

    id: str
    name: str
    owner: str
    size_bytes: int
    inputs: tuple[ModelPort, ...]
    outputs: tuple[ModelPort, ...]
    unsupported_ops: tuple[str, ...]
    replicas: tuple[str, ...]
    keep_loaded: bool
    last_use_time: datetime
    batched: bool
    batching_reason: str

    def _cells(self) -> dict[str, str]:
        return {
            "ID": self.id[:12],
            "NAME": self.name,
            "SIZE": size_text(self.size_bytes),
            "READY ON": short_names(self.replicas),
            "KEPT": "yes" if self.keep_loaded else "",
            "LAST USED": time_text(self.last_use_time),
        }


def port_of(port: Message) -> ModelPort:
    sizes = tuple(None if size < 0 else size for size in port.shape)
    return ModelPort(port.name, port.dtype, None if port.any_shape else sizes)


def model_info(message: Message) -> ModelInfo:
    inputs, outputs = (tuple(map(port_of, ports)) for ports in (message.inputs, message.outputs))
    verdict = message.batching_verdict
    return record(
        ModelInfo,
        message,
        inputs=inputs,
        outputs=outputs,
        batched=verdict.batched,
        batching_reason=verdict.reason,
    )


class Uploader:
    """Sends a pool's models. Threads that miss one at the same time send it once."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def load(
        self,
        source: ModelSource,
        keep_loaded: bool | None,
        control: Control,
        listener: Listener | None = None,
    ) -> ModelInfo:
        with control.holding(self._lock, "another thread's upload of a model"):
            request = messages.UpdateModelRequest(id=source.id, keep_loaded=keep_loaded)
            try:
                response = self._connection.call(
                    "UpdateModel", request.SerializeToString(), control
                )
            except NotFoundError:
                upload = _Upload(self._connection, source, bool(keep_loaded), control, listener)
                response = self._connection.retry(upload.attempt, control)
            return model_info(response.model)

    def providing(
        self,
        models: Mapping[str, ModelSource],
        send: Callable[[], T],
        control: Control,
        listener: Listener | None = None,
    ) -> T:
        """Calls `send`, and again after uploading each of `models` that the server lacks."""
        for _ in range(_UPLOADS_PER_MODEL * len(models)):
            try:
                return send()
            except NotFoundError as error:
                missing = models.get(error.fields.get("model", ""))
                if missing is None:
                    raise
            self.load(missing, None, control, listener)
        return send()


@dataclass
class _Upload:
    connection: Connection
    source: ModelSource
    keep_loaded: bool
    control: Control
    listener: Listener | None
    # gRPC's own thread reads the files, and would only log what goes wrong there.
    failure: Exception | None = None

    def attempt(self, session: Session) -> Message:
        self.control.waiting_for = f"{self.connection.title} to take the model"
        rpc: Any = self.connection.send_stream("UploadModel", self._parts(), session, self.control)
        try:
            with self.connection.on_time(rpc, self.control):
                return messages.UploadModelResponse.FromString(rpc.result())
        except Exception:
            if self.failure is not None:
                raise self.failure from None
            raise
        finally:
            rpc.cancel()

    def _parts(self) -> Iterator[bytes]:
        files = self.source.files
        start = messages.ModelUpload(name=self.source.name, keep_loaded=self.keep_loaded)
        for file in files:
            start.files.add(name=file.name, size_bytes=file.size_bytes, sha256=file.sha256)
        yield messages.UploadModelRequest(start=start).SerializeToString()
        done, total = 0, sum(file.size_bytes for file in files)
        try:
            for file in files:
                name = file.name or self.source.name
                with naming_file(f"cannot read {name!r} again", name):
                    for data in chunks_of(file.content):
                        yield messages.UploadModelRequest(chunk={"data": data}).SerializeToString()
                        done += len(data)
                        if self.listener is not None:
                            self.listener(moved("uploading", done, total))
        except Error as failure:
            self.failure = failure
