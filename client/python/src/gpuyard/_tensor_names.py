"""Keeps a resident tensor's name unique in a cluster, whose servers know nothing of each other."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping

from ._api import Message, messages
from ._connection import Connection
from ._control import Control
from ._errors import AlreadyExistsError, Error, FailedPreconditionError, NotFoundError
from ._nodes import Nodes
from ._residents import ResidentTensor
from ._results import Result

_RIVAL_SECONDS = 2.0
_RIVAL_POLL_SECONDS = 0.05
_FREEING_SECONDS = 5.0


def find(nodes: Nodes, name: str, control: Control) -> tuple[Connection, Message]:
    answers = _ask_all(nodes, name, control)
    found = [(node, it) for node, it in answers.items() if not isinstance(it, NotFoundError)]
    if not found:
        raise next(iter(answers.values()))
    if len(found) > 1:
        ids = [str(tensor.id) for _, tensor in found]
        raise FailedPreconditionError(
            f"the tensors {' and '.join(ids)} are both named {name!r}, on different nodes; find "
            "them in pool.tensors(), and free the one that is not wanted",
            "TENSOR_NAME_AMBIGUOUS",
            {"tensor": name, "ids": ",".join(ids)},
        )
    return found[0]


def claiming(
    nodes: Nodes, names: Mapping[str, str], control: Control, run: Callable[[], Result]
) -> Result:
    """Runs a job that keeps outputs under `names`, unless another node has one of those."""
    for name in names.values():
        if holders := _holders(nodes, name, control):
            raise _taken(name, next(iter(holders)))
    result = run()
    tensors: list[ResidentTensor] = [result[output] for output in names]
    try:
        for tensor in tensors:
            _settle(nodes, tensor, control)
    except BaseException:
        for tensor in tensors:
            with contextlib.suppress(Error):
                tensor.free(timeout=tensor._connection.cleanup_seconds(_FREEING_SECONDS))
        raise
    return result


def _settle(nodes: Nodes, tensor: ResidentTensor, control: Control) -> None:
    """Of callers who took one name at once, the one whose node has the least id may keep it."""
    name, own = tensor.name or "", tensor._connection
    give_up = time.monotonic() + _RIVAL_SECONDS
    while rivals := [node for node in _holders(nodes, name, control) if node is not own]:
        first = min(rivals, key=lambda node: node.server.node_id)
        if first.server.node_id < own.server.node_id or time.monotonic() > give_up:
            raise _taken(name, first)
        time.sleep(_RIVAL_POLL_SECONDS)


def _holders(nodes: Nodes, name: str, control: Control) -> list[Connection]:
    answers = _ask_all(nodes, name, control)
    return [node for node, answer in answers.items() if not isinstance(answer, NotFoundError)]


def _ask_all(nodes: Nodes, name: str, control: Control) -> dict[Connection, Message]:
    """The tensor or a NotFoundError, from each node that answers."""
    request = messages.GetTensorRequest(name=name).SerializeToString()

    def ask(node: Connection) -> Message:
        try:
            return node.call("GetTensor", request, control).tensor
        except NotFoundError as error:
            return error

    return nodes.on_each(control, ask)


def _taken(name: str, node: Connection) -> Error:
    return AlreadyExistsError(
        f"a tensor on {node.prefix} is already named {name!r}; free it, or choose another name",
        "TENSOR_NAME_TAKEN",
        {"tensor": name},
    )
