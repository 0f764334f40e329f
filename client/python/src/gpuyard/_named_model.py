"""NamedModel: a model that the server stores under a name, and what the server says of one."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass
from datetime import datetime

from ._api import Message, messages
from ._connection import Connection
from ._control import Control
from ._errors import invalid_request
from ._model import Model
from ._model_calls import port_of
from ._nodes import Nodes
from ._onnx_file import ModelPort, ModelSource
from ._records import record, time_text
from ._tables import short_names, size_text

_MOST_VERSION = 2**52


@dataclass(frozen=True)
class ModelVersion:
    """One version of a named model.

    Attributes:
        device: The hint for calls that give none.
        replicas: The devices on which it is ready to run.
        ignored_settings: Those of its config.pbtxt that have no effect.
        calls: Those that have succeeded since the server started.
        executions: How many runs those calls took. A batch is one run.
        batched: Whether its waiting calls run as one batch. `batching_reason` says why.
    """

    version: int
    publish_time: datetime
    size_bytes: int
    inputs: tuple[ModelPort, ...]
    outputs: tuple[ModelPort, ...]
    device: str
    batching: str
    max_batch_size: int
    replicas: tuple[str, ...]
    ignored_settings: tuple[str, ...]
    calls: int
    failures: int
    executions: int
    batched: bool
    batching_reason: str


@dataclass(frozen=True)
class NamedModelInfo:
    """A model that the server stores under a name.

    Attributes:
        version: The current one, which takes the calls that name none. 0 if none can be served.
        problems: Why versions are not served.
    """

    name: str
    owner: str
    shared: bool
    keep_loaded: bool
    version: int
    versions: tuple[ModelVersion, ...]
    problems: tuple[str, ...]

    def _cells(self) -> dict[str, str]:
        current = next((it for it in self.versions if it.version == self.version), None)
        return {
            "NAME": self.name,
            "VERSION": str(self.version or ""),
            "OWNER": self.owner,
            "SHARED": "yes" if self.shared else "",
            "SIZE": size_text(current.size_bytes) if current else "",
            "READY ON": short_names(current.replicas) if current else "",
            "KEPT": "yes" if self.keep_loaded else "",
            "PUBLISHED": time_text(current.publish_time if current else None),
            "PROBLEMS": "; ".join(self.problems),
        }


def named_model_info(node: Connection, message: Message) -> NamedModelInfo:
    versions = tuple(
        record(
            ModelVersion,
            it,
            inputs=tuple(map(port_of, it.inputs)),
            outputs=tuple(map(port_of, it.outputs)),
            replicas=tuple(node.prefix + device for device in it.replicas),
            calls=it.stats.calls,
            failures=it.stats.failures,
            executions=it.stats.executions,
            batched=it.batching_verdict.batched,
            batching_reason=it.batching_verdict.reason,
        )
        for it in message.versions
    )
    return record(NamedModelInfo, message, version=message.current_version, versions=versions)


@dataclass(frozen=True, eq=False)
class NamedSource(ModelSource):
    """It has no files. Its id is what a Model node calls it."""

    description: Message = None


class NamedModel(Model):
    """A model on the server, from `Pool.model`. It goes wherever one from `gy.model` does.

    Unless it was asked for with a version, each job runs the version that is then the current one.
    """

    def __init__(self, answer: Message, version: int | None) -> None:
        model = answer.model
        found = next(
            it for it in model.versions if it.version == (version or model.current_version)
        )
        inputs, outputs = (tuple(map(port_of, ports)) for ports in (found.inputs, found.outputs))
        source = NamedSource(answer.reference, model.name, [], inputs, outputs, description=found)
        super().__init__(source, "auto")
        self._version = version
        self._description = found

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def version(self) -> int | None:
        """None if it follows the current version."""
        return self._version

    def _pinned(self, nodes: Nodes, control: Control) -> NamedModel:
        """The version that is current now, for work of several jobs that must all get the same."""
        if self._version is not None:
            return self
        current = ask_for(nodes, self.name, None, control).model.current_version
        return NamedModel(ask_for(nodes, self.name, current, control), current)


def checked_version(version: int | None) -> int | None:
    if version is None:
        return None
    if hasattr(version, "__index__") and 0 < operator.index(version) <= _MOST_VERSION:
        return operator.index(version)
    raise invalid_request(f"a version is a whole number from 1, not {version!r}")


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not name.isprintable():
        raise invalid_request(f'a model\'s name is text such as "classifier", not {name!r}')
    return name


def name_and_version(name: str, version: int | None) -> tuple[str, int | None]:
    """Also reads "NAME:VERSION"."""
    if spelt := re.fullmatch("(.+):([0-9]{1,20})", checked_name(name)):
        if version is not None:
            raise invalid_request(f"{name!r} has a version already, so give no other")
        name, version = spelt[1], int(spelt[2])
    return name, checked_version(version)


def ask_for(nodes: Nodes, name: str, version: int | None, control: Control) -> Message:
    request = messages.GetNamedModelRequest(name=name, version=version).SerializeToString()
    return nodes.on_one(None, control, lambda node: node.call("GetNamedModel", request, control))
