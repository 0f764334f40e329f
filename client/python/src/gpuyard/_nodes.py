"""A pool's servers: one, or the nodes of a cluster (docs/cluster.md)."""

from __future__ import annotations

import hashlib
import itertools
import random
import re
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

from . import _address, _errors
from ._api import Message, messages
from ._connection import Connection
from ._control import Control
from ._errors import Error, UnavailableError
from ._records import record, to_seconds
from ._status import ServerInfo

T = TypeVar("T")

# Nodes are asked for their health and load only when a call needs to know, so that an idle client
# costs a large cluster nothing.
_LOOK_LIFETIME_SECONDS = 0.5
_LOOK_PATIENCE_SECONDS = 2.0
_MOST_LOOK_DOUBLINGS = 5
_LOOKS_AT_ONCE = 32
# Below this much queued work, a node's count of jobs is stale before it is read.
_BUSY_SECONDS = 0.1
# A job that takes its node down must not go through the whole cluster.
_MOST_MOVES = 8
_CHOICE_PAUSE_SECONDS = 0.05
_A_NODE = "a node of the cluster to serve"

# Jobs go to the best kind that there is.
_AWAY, _STOPPING, _WITHOUT_GPU, _FIT = range(4)

_TASK = re.compile(r"(?:^|/)task:([0-9]{1,9})(?:/|$)")


@dataclass
class _Node:
    connection: Connection
    fitness: int = _AWAY
    error: Error | None = None  # Why it is away.
    next_look: float = 0
    failed_looks: int = 0
    running: int = 0  # This pool's jobs.
    others_jobs: int = 0  # Everyone else's, if they keep it busy.
    chosen: int = 0


class Nodes:
    """A `task` is the number of the node that a call must go to, or None if any will do."""

    def __init__(
        self, address: str, patience: float, shared_memory: bool, *, private: bool = False
    ) -> None:
        patience = to_seconds(patience, "connect_timeout")
        if not 0 < patience < 1e6:
            raise _errors.invalid_request(f"connect_timeout must be some seconds, not {patience}")
        found = [replace(one, is_private=private) for one in _address.resolve(address, patience)]
        self.address = address
        self.is_cluster = len(found) > 1
        self.connections = [
            Connection(one, task if self.is_cluster else None, patience, shared_memory)
            for task, one in enumerate(found)
        ]
        self._nodes = [_Node(connection) for connection in self.connections]
        self._patience = patience
        self._lock = threading.Lock()
        self._random = random.Random()  # The user's seeded sequence is left alone.
        try:
            if not self.is_cluster:
                self.connections[0].identify(Control(None))
                return
            self._look_at(self._nodes, Control(None), patience, even_if_recent=True)
            if all(node.error for node in self._nodes):
                raise self._none_serves()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for connection in self.connections:
            connection.close()

    def identity(self) -> Message:
        """The first answer to GetServer that there is."""
        return next(c.server for c in self.connections if c.server is not None)

    def task_of(
        self, control: Control, hints: Iterable[str] = (), ids: Iterable[str] = ()
    ) -> int | None:
        """The one node that these device hints, and ids of jobs, tensors or leases, name."""
        if not self.is_cluster:
            return None
        named = {int(match[1]): hint for hint in hints if (match := _TASK.search(hint))}
        named |= {task: id for id in ids if (task := self._owner(id, control)) is not None}
        if len(named) > 1:
            places = " and ".join(
                f"{by!r} is on /task:{task}" for task, by in list(named.items())[:2]
            )
            raise _errors.InvalidArgumentError(
                f"{places}; one graph stays on one node, so make a job for each", "INVALID_DEVICE"
            )
        task = next(iter(named), None)
        if task is not None and task >= len(self._nodes):
            raise _errors.FailedPreconditionError(
                f"{named[task]!r} names no node; the last is /task:{len(self._nodes) - 1}",
                "DEVICE_NOT_FOUND",
                {"device": named[task]},
            )
        return task

    def task_of_request(self, request_id: str, pinned: int | None, control: Control) -> int:
        """The node that has this request's job. Failing that, one that all clients agree on."""
        request = messages.GetJobRequest(request_id=request_id).SerializeToString()

        def ask(connection: Connection, retries: bool) -> Error | None:
            own = control.branch()
            own.retries = retries
            try:
                connection.call("GetJob", request, own)
            except Error as error:
                return error
            return None

        # The list of nodes may have changed since the job was submitted.
        for retries in (False, True):
            with ThreadPoolExecutor(_LOOKS_AT_ONCE, "gpuyard-look") as threads:
                errors = list(threads.map(ask, self.connections, itertools.repeat(retries)))
            if None in errors:
                return errors.index(None)
            if not any(isinstance(error, UnavailableError) for error in errors):
                break
        for task, error in enumerate(errors):
            if error is not None and error.code != "NOT_FOUND":
                doubt = f"/task:{task} may hold the job of request id {request_id!r}"
                raise _in_context(error, f"{doubt}; wait for that node, or take it off the list")
        if pinned is not None:
            return pinned
        return int(hashlib.sha256(request_id.encode()).hexdigest()[:8], 16) % len(self._nodes)

    def owner_of(self, id: str, control: Control) -> Connection:
        return self.choose(self.task_of(control, ids=[id]), control)

    def choose(self, task: int | None, control: Control) -> Connection:
        """The less loaded of two healthy nodes, unless `task` says which."""
        if not self.is_cluster or task is not None:
            return self.connections[task or 0]
        give_up = time.monotonic() + self._patience
        while True:
            # Any one, so that a node that has come back is found.
            self._look_at([self._random.choice(self._nodes)], control)
            with self._lock:
                fitness = max(_WITHOUT_GPU, *(node.fitness for node in self._nodes))
                fittest = [node for node in self._nodes if node.fitness == fitness]
            two = self._random.sample(fittest, min(2, len(fittest)))
            for node in two:
                self._look_at([node], control)
            with self._lock:
                two.sort(key=lambda n: (-n.fitness, n.running + n.others_jobs, n.chosen))
                if two and two[0].fitness >= _WITHOUT_GPU:
                    two[0].chosen += 1
                    return two[0].connection
            control.waiting_for = _A_NODE
            control.check()
            if not two:
                if time.monotonic() > give_up:
                    raise self._none_serves()
                time.sleep(_CHOICE_PAUSE_SECONDS)
                self._look_at(self._nodes, control, even_if_recent=True)

    def choose_here(self, task: int | None, control: Control) -> Connection:
        """`choose`, but a node on this machine comes before all others."""
        chosen = self.choose(task, control)
        if not self.is_cluster or task is not None or chosen.is_here(control):
            return chosen
        serving = [node.connection for node in self._nodes if node.fitness >= _WITHOUT_GPU]
        self._random.shuffle(serving)
        return next((node for node in serving if node.was_here()), chosen)

    def on_one(self, task: int | None, control: Control, action: Callable[[Connection], T]) -> T:
        """Chooses again if the node goes away, so `action` must be safe to repeat."""
        if not self.is_cluster:
            return action(self.connections[0])
        moves_left = _MOST_MOVES if task is None else 0
        while True:
            node = self._nodes[self.choose(task, control).task or 0]
            with self._lock:
                node.running += 1
            control.retries = task is not None
            try:
                return action(node.connection)
            except Error as error:
                if not moves_left or (error.code != "UNAVAILABLE" and error.reason != "OVERLOADED"):
                    raise
                moves_left -= 1
                if error.code == "UNAVAILABLE":
                    self._mark_away(node, error)
            finally:
                control.retries = True
                with self._lock:
                    node.running -= 1

    def on_each(self, control: Control, action: Callable[[Connection], T]) -> dict[Connection, T]:
        """Leaves out the nodes that are away, and raises if all are."""
        if not self.is_cluster:
            return {self.connections[0]: action(self.connections[0])}
        self._look_at(self._nodes, control)
        answers = {}
        for node in (node for node in self._nodes if node.fitness != _AWAY):
            control.retries = False
            try:
                answers[node.connection] = action(node.connection)
            except UnavailableError as error:
                self._mark_away(node, error)
            finally:
                control.retries = True
        if not answers:
            raise self._none_serves()
        return answers

    def entries(
        self, method: str, request: Message, field: str, control: Control
    ) -> list[tuple[Connection, Message]]:
        """A listing, from all pages of all nodes."""
        pages = self.on_each(control, lambda node: node.pages(method, request, control))
        return [(node, it) for node in pages for page in pages[node] for it in getattr(page, field)]

    def describe(self) -> list[ServerInfo]:
        self._look_at(self._nodes, Control(None), self._patience, even_if_recent=True)
        return [self._info(node) for node in self._nodes]

    def away(self) -> list[ServerInfo]:
        """Those that did not answer when they were last asked."""
        return [self._info(node) for node in self._nodes if self.is_cluster and node.error]

    def _info(self, node: _Node) -> ServerInfo:
        return record(
            ServerInfo,
            node.connection.server or messages.GetServerResponse(),
            task=node.connection.task or 0,
            address=node.connection.address,
            state={_AWAY: "unreachable", _STOPPING: "stopping"}.get(node.fitness, "serving"),
            state_cause=node.error.message if node.error else "",
        )

    def _owner(self, id: str, control: Control) -> int | None:
        for afresh in (False, True):
            if afresh:
                self._look_at(self._nodes, control, even_if_recent=True)
            for connection in self.connections:
                if connection.server is not None and id.startswith(connection.server.node_id):
                    return connection.task
        for node in self._nodes:
            if node.connection.server is None and node.error:
                raise _in_context(node.error, f"{id!r} is from no node that answers")
        return None  # Any node will say that it has no such thing.

    def _look_at(
        self,
        nodes: list[_Node],
        control: Control,
        patience: float = _LOOK_PATIENCE_SECONDS,
        even_if_recent: bool = False,
    ) -> None:
        """A look outlasts a caller whose time runs out, so a silent node is still found out."""
        self.connections[0].check_usable()
        now = time.monotonic()
        with self._lock:
            due = [node for node in nodes if even_if_recent or now >= node.next_look]
            for node in due:
                node.next_look = now + patience  # Others go by what is known meanwhile.
        if len(due) == 1 and control.seconds_left() is None:
            self._look(
                due[0], patience
            )  # A job may come from an exit handler, which has no threads.
        elif due:
            threads = ThreadPoolExecutor(_LOOKS_AT_ONCE, "gpuyard-look")
            looks = [threads.submit(self._look, node, patience) for node in due]
            threads.shutdown(wait=False)
            control.join(looks, _A_NODE)

    def _look(self, node: _Node, patience: float) -> None:
        connection, control = node.connection, Control(patience)
        control.retries = False
        try:
            server = connection.identify(control)
            if connection.is_serving("gpu", control):
                fitness = _FIT
            else:
                fitness = _WITHOUT_GPU if connection.is_serving("", control) else _STOPPING
        except Error as error:
            return self._mark_away(node, error)
        with self._lock:
            busy = server.queued_seconds >= _BUSY_SECONDS
            node.others_jobs = max(0, server.jobs - node.running) if busy else 0
            node.fitness, node.error, node.failed_looks = fitness, None, 0
            node.next_look = time.monotonic() + _LOOK_LIFETIME_SECONDS

    def _mark_away(self, node: _Node, error: Error) -> None:
        if error.code == "DEADLINE_EXCEEDED":
            error = node.connection.unreachable("it does not answer")
        with self._lock:
            # A copy, since a traceback would keep a job's tensors alive.
            node.fitness, node.error = _AWAY, type(error)(error.message, error.reason, error.fields)
            pause = _LOOK_LIFETIME_SECONDS * 2 ** min(node.failed_looks, _MOST_LOOK_DOUBLINGS)
            node.next_look = time.monotonic() + pause
            node.failed_looks += 1

    def _none_serves(self) -> Error:
        stopping = UnavailableError("they are shutting down", "SHUTTING_DOWN")
        error = next((node.error for node in self._nodes if node.error), stopping)
        return _in_context(error, f"none of the {len(self._nodes)} nodes serves")


def _in_context(error: Error, context: str) -> Error:
    return type(error)(f"{context}: {error.message}", error.reason, error.fields)
