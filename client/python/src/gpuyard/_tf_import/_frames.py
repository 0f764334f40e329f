"""Turns each of TensorFlow 1's loops, which is a cycle in the graph, into one While node.

Its condition and its body stay where they are. They are called as functions whose parameters are
the loop's Merge nodes, and those cut the cycle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from .._api import Message
from ._body import Body, Port, port_of
from ._graph_def import attribute_of, malformed


class Function(NamedTuple):
    body: Body
    parameters: list[Port]
    # They end with the nodes that are wanted for their effects.
    results: list[Port]


def without_frames(
    body: Body, wanted: Iterable[Port], given: Container[Port]
) -> tuple[Body, dict[str, Function]]:
    """Keeps only the loop variables that `wanted` needs, as TensorFlow does."""
    if not any(node.op == "Enter" for node in body.nodes.values()):
        return body, {}
    needed = {node.name: node for node in body.order(wanted, given)}
    enters: dict[str, list[Message]] = defaultdict(list)
    readers: dict[tuple[str, str], Message] = {}
    for node in needed.values():
        if node.op == "Enter":
            enters[attribute_of(node, "frame_name")].append(node)
        for text in node.input[: 2 if node.op == "Merge" else 1]:
            readers[port_of(text)[0], node.op] = node
    nodes = dict(body.nodes)
    signatures: dict[str, tuple[list[Port], list[Port]]] = {}
    for frame, entering in enters.items():
        try:
            signatures.update(_replace_frame(frame, entering, readers, nodes))
        except (LookupError, ValueError):
            raise malformed(f"the loop {frame!r} is not one that tf.while_loop makes") from None
    changed = Body(nodes.values())
    return changed, {name: Function(changed, *ports) for name, ports in signatures.items()}


def _replace_frame(
    frame: str,
    enters: list[Message],
    readers: dict[tuple[str, str], Message],
    nodes: dict[str, Message],
) -> dict[str, tuple[list[Port], list[Port]]]:
    """Changes `nodes`, and gives the parameters and results of the loop's two functions."""
    make, name = type(enters[0]), f"{frame}#loop"
    parameters, results, conditions = [], [], set()
    for place, enter in enumerate(enters):
        merge = None if attribute_of(enter, "is_constant") else readers.get((enter.name, "Merge"))
        if merge is None:
            parameters.append((enter.name, 0))
            results.append((enter.name, 0))
            continue
        parameters.append((merge.name, 0))
        (again,) = {port_of(text) for text in merge.input[:2]} - {(enter.name, 0)}
        results.append(again)
        if (switch := readers.get((merge.name, "Switch"))) is None:
            continue
        conditions.add(port_of(switch.input[1]))
        nodes[switch.name] = make(name=switch.name, op="IdentityN", input=[merge.name] * 2)
        if (leave := readers.get((switch.name, "Exit"))) is not None:
            nodes[leave.name] = make(name=leave.name, op="Identity", input=[f"{name}:{place}"])
    (condition,) = conditions
    nodes[name] = make(name=name, op="While", input=[enter.name for enter in enters])
    signatures = {}
    for role, ports in (("cond", [condition]), ("body", results)):
        nodes[name].attr[role].func.name = f"{name}/{role}"
        signatures[f"{name}/{role}"] = parameters, ports
    return signatures
