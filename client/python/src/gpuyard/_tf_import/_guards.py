"""Follows TensorFlow 1's branches, which begin at Switch nodes and end at Merge nodes.

TensorFlow skips every node that reads from the side of a Switch that was not taken. Here such a
node is left out if the predicate is known while importing. Otherwise both sides are computed, and
each node has a guard: the predicates under which TensorFlow would have run it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TypeAlias

from .._api import Message
from .._node import Node
from ._body import CONTROL, Body, Port, port_of
from ._call import Tensor, Value
from ._graph_def import malformed

# Each predicate, with the value that it must have. None is for a node that never runs.
Guard: TypeAlias = frozenset[tuple[Port, bool]] | None


class Guards:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._of_nodes: dict[str, Guard] = {}
        self._of_sides: dict[Port, Guard] = {}
        self._predicates: dict[Port, Node] = {}
        self._failed: set[str] = set()

    def of(self, port: Port) -> Guard:
        return self._of_sides.get(port, self._of_nodes.get(port[0], frozenset()))

    def visit(
        self, node: Message, ports: list[Port], values: dict[Port, Value]
    ) -> list[Port] | None:
        """Takes each node after its inputs. Gives what it reads, or None if it is left out."""
        if (guard := self._enter(node, ports)) is None:
            return None
        if node.op == "Switch" and len(ports) > 1:
            self._split(node, guard, values.get(ports[1]))
        if node.op == "Merge":
            ports = self._arriving(ports, guard, values)
        if (node.op == "Merge" and not ports) or any(name in self._failed for name, _ in ports):
            if not guard:
                raise malformed(f"with these shapes, both branches before {node.name!r} fail")
            self.fail(node)
            return None
        return ports

    def fail(self, node: Message) -> None:
        """With these shapes the node always fails, which matters only if its branch is taken."""
        self._failed.add(node.name)

    def holds(self, guard: Guard) -> Node | None:
        """Whether the job meets a guard, or None if every job does."""
        terms = [
            self._predicates[port] if value else ~self._predicates[port]
            for port, value in sorted(guard or ())
        ]
        return functools.reduce(operator.and_, terms) if terms else None

    def _enter(self, node: Message, ports: Sequence[Port]) -> Guard:
        if node.op == "Merge":
            guard = self._merged(node, [self.of(port) for port in ports if port[1] != CONTROL])
        elif not self._of_sides:
            return frozenset()
        else:
            guards = [it for it in map(self.of, ports) if it is not None]
            guard = frozenset().union(*guards) if len(guards) == len(ports) else None
        self._of_nodes[node.name] = guard
        return guard

    def _split(self, switch: Message, guard: Guard, predicate: Value | None) -> None:
        """Gives a Switch's outputs their guards. A predicate is missing after a failed op."""
        if guard is None or not isinstance(predicate, Tensor):
            return
        port = self._source(port_of(switch.input[1]))
        self._predicates[port] = predicate.node
        known = None if predicate.known is None else predicate.known.item()
        for side in (False, True):
            if known is not None:
                self._of_sides[switch.name, side] = guard if bool(known) == side else None
            else:
                is_possible = (port, not side) not in guard
                self._of_sides[switch.name, side] = guard | {(port, side)} if is_possible else None

    def _arriving(self, ports: list[Port], merged: Guard, values: dict[Port, Value]) -> list[Port]:
        """What a Merge reads. If two inputs can arrive, a third says whether the first does."""
        live = [port for port in ports if port[1] != CONTROL and self.of(port) is not None]
        live = [port for port in live if port[0] not in self._failed]
        if len(live) < 2:
            return live
        first = self.holds((self.of(live[0]) or frozenset()) - (merged or frozenset()))
        assert first is not None
        choice = f"{live[0][0]}#arrives", live[0][1]
        values[choice] = Tensor(first)
        return [*live, choice]

    def _source(self, port: Port) -> Port:
        """One predicate reaches its Switches by several ways."""
        seen = set()
        while (node := self._body.nodes.get(port[0])) and port not in seen and node.input:
            if node.op not in ("Identity", "Switch"):
                break
            seen.add(port)
            port = port_of(node.input[0])
        return port

    @staticmethod
    def _merged(node: Message, inputs: list[Guard]) -> Guard:
        guards = [guard for guard in inputs if guard is not None]
        if len(guards) < 2:
            return guards[0] if guards else None
        differing = guards[0] ^ guards[1]
        if len(guards) > 2 or len(differing) != 2 or len({port for port, _ in differing}) != 1:
            raise malformed(f"node {node.name!r} (Merge) does not join the two sides of a tf.cond")
        return guards[0] & guards[1]
