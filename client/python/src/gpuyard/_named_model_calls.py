"""The calls of a Pool that publish models under names, and look after those."""

from __future__ import annotations

import dataclasses
import uuid
from typing import Any, Literal

from ._api import Message, messages
from ._connection import Connection
from ._control import Control
from ._devices import Device, hint_text
from ._errors import FailedPreconditionError, NotFoundError, invalid_request
from ._named_model import (
    NamedModel,
    NamedModelInfo,
    ask_for,
    checked_name,
    checked_version,
    name_and_version,
    named_model_info,
)
from ._nodes import Nodes
from ._ops import building
from ._publishable import publishable
from ._runner import Runner
from ._tables import Table


class NamedModelCalls:
    """In a cluster, each change is made on every node that answers."""

    _nodes: Nodes
    _runner: Runner

    def publish(
        self,
        model: Any,
        name: str,
        *,
        example: Any = None,
        shared: bool | None = None,
        keep_loaded: bool | None = None,
        device: str | Device | None = None,
        version: int | None = None,
        batching: Literal["auto", "always", "never"] = "auto",
        max_batch_size: int | None = None,
        timeout: float | None = None,
    ) -> NamedModelInfo:
        """Stores a new version under a name, and returns once that is loaded and has taken over.

        Args:
            model: What `gy.model` gives, a PyTorch module, a Keras model, a file of one of those,
                a prepared graph, or whatever `prepare` takes.
            example: Inputs as `predict` takes them, for a PyTorch or Keras model that does not
                show what it takes.
            shared: Let every user call it. This and the next two stay as they are if not given.
            keep_loaded: Load it when the server starts, and spare it when memory is short.
            device: The hint for calls that give none.
            version: Its number, which must be above all earlier ones. By default it is the next.
            batching: "always" vouches that its rows are independent, so that calls may be batched.
            max_batch_size: The most rows that a batch may have.
        """
        settings = messages.PublishModelRequest(
            name=checked_name(name),
            request_id=uuid.uuid4().hex,
            version=checked_version(version),
            shared=_flag(shared),
            keep_loaded=_flag(keep_loaded),
            batching=building.choice(batching, "batching", "auto", "always", "never"),
        )
        if max_batch_size is not None:
            if not hasattr(max_batch_size, "__index__") or not 0 < max_batch_size < 2**31:
                raise invalid_request(
                    f"max_batch_size must be a whole number above 0, not {max_batch_size!r}"
                )
            settings.max_batch_size = max_batch_size
        control = Control(timeout)
        request, models, own_device = publishable(model, example)
        request.MergeFrom(settings)
        if device is not None or own_device is not None:
            request.device = hint_text(own_device if device is None else device)
        encoded = request.SerializeToString()

        def publish_on(node: Connection) -> NamedModelInfo:
            def send() -> Message:
                return node.call("PublishModel", encoded, control)

            answer = self._runner.uploaders[node].providing(models, send, control)
            # Another publication may have overtaken it already.
            return dataclasses.replace(named_model_info(node, answer.model), version=answer.version)

        return next(iter(self._nodes.on_each(control, publish_on).values()))

    def model(
        self, name: str, version: int | None = None, *, timeout: float | None = None
    ) -> NamedModel:
        """One of this user's named models, or a shared one. "NAME:3" is its version 3."""
        name, version = name_and_version(name, version)
        return NamedModel(ask_for(self._nodes, name, version, Control(timeout)), version)

    def named_models(
        self, *, all_users: bool = False, timeout: float | None = None
    ) -> list[NamedModelInfo]:
        """This user's named models and the shared ones. `all_users` is for admins."""
        request = messages.ListNamedModelsRequest(all_users=bool(all_users))
        models: dict[tuple[str, str], NamedModelInfo] = {}
        for node, it in self._nodes.entries("ListNamedModels", request, "models", Control(timeout)):
            info = named_model_info(node, it)
            key = info.name, info.owner
            models[key] = _merged(models[key], info) if key in models else info
        return Table(models.values())

    def update_model(
        self,
        name: str,
        *,
        shared: bool | None = None,
        keep_loaded: bool | None = None,
        timeout: float | None = None,
    ) -> NamedModelInfo:
        """Changes the settings that are given, of one of this user's named models."""
        request = messages.UpdateNamedModelRequest(
            name=checked_name(name), shared=_flag(shared), keep_loaded=_flag(keep_loaded)
        )
        return self._update(request, Control(timeout))

    def rollback(
        self, name: str, version: int | None = None, *, timeout: float | None = None
    ) -> NamedModelInfo:
        """Makes a version the current one, once it is loaded. The default is the one before."""
        control = Control(timeout)
        name, version = name_and_version(name, version)
        if version is None:
            model = ask_for(self._nodes, name, None, control).model
            earlier = [it.version for it in model.versions if it.version < model.current_version]
            if not earlier:
                raise FailedPreconditionError(
                    f"the model {name!r} has no version before {model.current_version}",
                    "NO_EARLIER_VERSION",
                )
            version = max(earlier)
        request = messages.UpdateNamedModelRequest(name=name, current_version=version)
        return self._update(request, control)

    def remove_model(
        self, name: str, version: int | None = None, *, timeout: float | None = None
    ) -> None:
        """Removes a named model, or one of its versions. Calls that have begun finish first."""
        name, version = name_and_version(name, version)
        request = messages.RemoveNamedModelRequest(name=name, version=version).SerializeToString()
        control = Control(timeout)

        def remove_on(node: Connection) -> NotFoundError | None:
            try:
                node.call("RemoveNamedModel", request, control)
            except NotFoundError as error:
                return error
            return None

        # A node that was away when the model was published does not have it.
        outcomes = self._nodes.on_each(control, remove_on).values()
        missing = [error for error in outcomes if error is not None]
        if len(missing) == len(outcomes):
            raise missing[0]

    def _update(self, request: Message, control: Control) -> NamedModelInfo:
        encoded = request.SerializeToString()
        answers = self._nodes.on_each(
            control, lambda node: node.call("UpdateNamedModel", encoded, control)
        )
        node, answer = next(iter(answers.items()))
        return named_model_info(node, answer.model)


def _flag(value: bool | None) -> bool | None:
    return None if value is None else bool(value)


def _merged(first: NamedModelInfo, other: NamedModelInfo) -> NamedModelInfo:
    """A model as a cluster's first node has it, with the replicas and the calls of another."""
    theirs = {it.version: it for it in other.versions}
    versions = tuple(
        dataclasses.replace(
            it,
            replicas=it.replicas + same.replicas,
            calls=it.calls + same.calls,
            failures=it.failures + same.failures,
            executions=it.executions + same.executions,
        )
        if (same := theirs.get(it.version))
        else it
        for it in first.versions
    )
    return dataclasses.replace(first, versions=versions)
