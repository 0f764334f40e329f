"""The nodes of a graph or of a function, and the order in which some outputs need them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator

from .._api import Message
from ._graph_def import attribute_of, malformed, text_of

# A node's name and the number of one of its outputs, or CONTROL if only the node is meant.
Port = tuple[str, int]
CONTROL = -1

# Inside functions, outputs go by name. Of those that we give, these are not their op's first.
_LATER_OUTPUTS = {"backprop": 1, "batch_mean": 1, "batch_variance": 2, "counter": 1, "indices": 1}


def port_of(reference: str) -> Port:
    if reference.startswith("^"):
        return reference[1:], CONTROL
    name, *rest = reference.split(":")
    if rest and not rest[-1].isdecimal():
        raise malformed(f"{reference!r} does not name a node's output")
    first = _LATER_OUTPUTS.get(rest[0], 0) if len(rest) == 2 else 0
    return name, first + (int(rest[-1]) if rest else 0)


class Body:
    def __init__(self, nodes: Iterable[Message]) -> None:
        self.nodes = {node.name: node for node in nodes}
        self._leaders: dict[str, str] = {}
        self._devices: dict[str, str] = {}
        for node in self.nodes.values():
            for other in attribute_of(node, "_class") or ():
                name = str(other).removeprefix("loc:@")
                self._leaders[self.group_of(node.name)] = self.group_of(name)
                self._leaders.setdefault(name, name)
        for name in self._leaders.keys() & self.nodes.keys():
            if self.nodes[name].device:
                self._devices[self.group_of(name)] = self.nodes[name].device

    def is_colocated(self, name: str) -> bool:
        return name in self._leaders

    def group_of(self, name: str) -> str:
        while self._leaders.get(name, name) != name:
            name = self._leaders[name]
        return name

    def device_of(self, node: Message) -> str:
        """A pin on a node that does not run still binds those colocated with it."""
        return str(node.device or self._devices.get(self.group_of(node.name), ""))

    def sinks(self) -> list[str]:
        """The nodes that nothing reads."""
        read = {port_of(text)[0] for node in self.nodes.values() for text in node.input}
        ignored = ("NoOp", "Placeholder", "Assert", "PrintV2")
        return [name for name, n in self.nodes.items() if name not in read and n.op not in ignored]

    def inputs_of(self, node: Message, given: Container[Port]) -> list[Port]:
        """Leaves out what a node only prints, but for the words of an assertion's message."""
        ports = [port_of(text) for text in node.input]
        if node.op not in ("Assert", "PrintV2"):
            return ports
        return [
            port
            for place, port in enumerate(ports)
            if port[1] == CONTROL
            or (node.op == "Assert" and (place == 0 or port in given or self._is_text(port[0])))
        ]

    def _is_text(self, name: str) -> bool:
        return name in self.nodes and text_of(self.nodes[name]) is not None

    def order(self, wanted: Iterable[Port], given: Container[Port]) -> list[Message]:
        """Each node after its inputs. It has no recursion, since graphs can be deep."""
        order: list[Message] = []
        seen: set[str] = set()
        path: list[tuple[Message | None, Iterator[Port]]] = [(None, iter(wanted))]
        while path:
            node, rest = path[-1]
            port = next(rest, None)
            if port is None:
                path.pop()
                order += [] if node is None else [node]
                continue
            name, output = port
            if name in seen or (name, max(output, 0)) in given:
                continue
            if name not in self.nodes:
                raise malformed(f"the graph has no node named {name!r}")
            seen.add(name)
            path.append((self.nodes[name], iter(self.inputs_of(self.nodes[name], given))))
        return order
