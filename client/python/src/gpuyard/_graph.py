"""Graph: nodes or a graph file, encoded for the server."""

from __future__ import annotations

import functools
import json
import operator
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from google.protobuf import json_format

from . import _api
from ._api import messages
from ._arrays import Array, check_convertible, inline_tensor, is_small
from ._errors import Error, InvalidArgumentError, Location, NotFoundError, invalid_request
from ._model import Model
from ._node import Node
from ._onnx_file import ModelSource
from ._ops.building import VALUE, Op, attributes
from ._scopes import colocate_with, device

# Constants travel beside the graph, as inputs do, from this size or once the graph is this full.
_LARGE_CONSTANT_BYTES = 256 << 10
_INLINE_CONSTANTS_BYTES = 32 << 20
_MESSAGE_BYTES = 256 << 20

# Ends the name of a node that checks data for a TensorFlow node. TensorFlow allows no such sign.
CHECK_SUFFIX = "#check"

_NODES = _api.tag("Graph", "nodes")
_NAME = _api.tag("Node", "name")
_INPUT = _api.tag("Node", "inputs")
_COLOCATE_WITH = _api.tag("Node", "colocate_with")


class LargeConstant(NamedTuple):
    value: Array
    device: str


class Graph:
    """A graph file's contents, which `run`, `plan` and `prepare` take. See `load_graph`."""

    def __init__(self) -> None:
        self._encoded = b""
        # The user's name for each output, and the server's.
        self._outputs: dict[str, str] = {}
        self._input_dtypes: dict[str, str] = {}
        self._output_dtypes: dict[str, str] = {}  # Unknown for a graph file.
        self._constants: dict[str, LargeConstant] = {}
        self._models: dict[str, ModelSource] = {}
        self._locations: dict[str, Location] = {}
        self._faults: dict[str, tuple[str, str]] = {}

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self._outputs)

    @functools.cached_property
    def _task_hints(self) -> set[str]:
        """The device hints that may name a node of a cluster."""
        nodes = messages.Graph.FromString(self._encoded).nodes if b"task:" in self._encoded else ()
        return {node.device for node in nodes}

    def __repr__(self) -> str:
        return f"<Graph with outputs {', '.join(self._outputs)}>"

    def _reference(self, label: str, option: str) -> str:
        """The server's name for the output that an option names."""
        if not isinstance(label, str) or label not in self._outputs:
            raise invalid_request(
                f"`{option}` names {label!r}, but the outputs are {list(self._outputs)}"
            )
        return self._outputs[label]

    def _locate(self, error: Error) -> None:
        locate(self._locations, self._faults, error)

    def _check_not_constant(self, name: str) -> None:
        """Large constants travel as inputs, under names that the user may give by chance."""
        if name in self._constants:
            raise invalid_request(
                f"{name!r} is not an input of this graph, whose inputs are "
                f"{list(self._input_dtypes)}"
            )

    def _seal(self, encoded: bytes) -> Graph:
        if len(encoded) >= _MESSAGE_BYTES:
            raise InvalidArgumentError(
                f"the graph takes {len(encoded)} bytes, and the limit is {_MESSAGE_BYTES}; "
                "split it, or pass its constants as inputs",
                "LIMIT_EXCEEDED",
                {"limit": "message_bytes"},
            )
        self._encoded = encoded
        return self


def locate(
    locations: Mapping[str, Location], faults: Mapping[str, tuple[str, str]], error: Error
) -> None:
    """Adds to a job's error what only the client knows of the failing node."""
    node = error.fields.get("node", "")
    error.location = error.location or locations.get(node)
    if error.reason != "INDEX_OUT_OF_RANGE":
        return
    if node in faults:
        error.reason, error.message = faults[node]
    elif check := re.fullmatch(f"(.+){CHECK_SUFFIX}[0-9]*", node):
        # Another client submitted the job, and only it has the check's own words.
        error.reason = "CHECK_FAILED"
        error.message = f"a check of the TensorFlow node {check[1]!r} failed on this job's data"


NamedOutputs: TypeAlias = Mapping[str, Node] | Graph | Model
Outputs: TypeAlias = NamedOutputs | Node

# The name of the output when a node is given by itself.
ONLY_OUTPUT = "out"


def load_graph(source: str | os.PathLike[str] | Mapping[str, Any]) -> Graph:
    """Reads a graph file, or takes its parsed JSON. The server checks what the graph says."""
    what = "the graph" if isinstance(source, Mapping) else f"graph file {os.fspath(source)!r}"
    fields = {} if isinstance(source, Mapping) else {"file": os.fspath(source)}
    try:
        content = source if isinstance(source, Mapping) else _read_json(Path(source))
        if not isinstance(content, Mapping):
            raise ValueError('it must be a JSON object with "nodes" and "outputs"')
        # Through JSON again, so that tuples and NumPy values pass.
        content = json.loads(json.dumps(dict(content), default=_as_list))
        message = json_format.ParseDict(content, messages.Graph())
    except OSError as cause:
        error_class = (
            NotFoundError if isinstance(cause, FileNotFoundError) else InvalidArgumentError
        )
        raise error_class(f"cannot read {what}: {cause.strerror}", "BAD_FILE", fields) from None
    except (ValueError, TypeError, OverflowError, RecursionError, json_format.Error) as cause:
        raise InvalidArgumentError(
            f"{what} is malformed: {cause}", "INVALID_GRAPH", fields
        ) from None
    graph = Graph()
    graph._outputs = {name: name for name in message.outputs}
    graph._input_dtypes = {
        node.name: node.attributes.fields["dtype"].string_value.lower()
        for node in message.nodes
        if "dtype" in node.attributes.fields
    }
    return graph._seal(message.SerializeToString(deterministic=True))


def _read_json(path: Path) -> Any:
    data = path.read_bytes()
    # Blanks stand in for comments, so that errors name the right line and column.
    text = re.sub(
        r'"[^"\\]*(?:\\.[^"\\]*)*"|(?://|#)[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)',
        lambda found: found[0] if found[0][0] == '"' else re.sub(".", " ", found[0]),
        data.decode(json.detect_encoding(data)),
    )
    return json.loads(text)


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    check_convertible(value)
    return value.tolist()


def as_graph(outputs: Outputs, inputs: object = None) -> Graph:
    """A job's `inputs` show which of a model's defaults are replaced."""
    if isinstance(outputs, Graph):
        return outputs
    if isinstance(outputs, Model):
        outputs = outputs._by_itself(inputs)
    elif isinstance(outputs, Node):
        outputs = {ONLY_OUTPUT: outputs}
    if not isinstance(outputs, Mapping) or not outputs:
        raise InvalidArgumentError(
            'give a node, named ones as in {"out": node}, or gy.load_graph(path)',
            "INVALID_GRAPH",
        )
    for label, node in outputs.items():
        if not isinstance(label, str) or not isinstance(node, Node):
            raise InvalidArgumentError(
                f"outputs map names to nodes, but {label!r} maps to a {type(node).__name__}; "
                "wrap a value in gy.constant, or a graph file's JSON in gy.load_graph",
                "INVALID_GRAPH",
            )
    key = [(label, node._serial) for label, node in outputs.items()]
    newest = max(outputs.values(), key=_serial)
    cached = newest._graph
    if cached is None or cached[0] != key:
        cached = newest._graph = key, _compile(_distinct(outputs))
    graph: Graph = cached[1]
    return graph


_serial = operator.attrgetter("_serial")
_location = operator.attrgetter("_location")


def _distinct(outputs: Mapping[str, Node]) -> dict[str, Node]:
    """A graph lists each output once, so a node that is asked for again gets an Identity."""
    result, seen = {}, set()
    for label, node in outputs.items():
        if node in seen:
            original = node
            with device(None), colocate_with(original):
                node = Op("Identity", None).node((original,), original._dtype, original._shape)
            node._location = original._location
        seen.add(node)
        result[label] = node
    return result


def _ancestors(roots: Iterable[Node], through_colocation: bool) -> list[Node]:
    """The roots and all that they depend on, oldest first."""
    nodes = list(roots)
    found = set(nodes)
    for node in nodes:
        for source in node._inputs + node._colocated if through_colocation else node._inputs:
            if source not in found and source is not None:
                found.add(source)
                nodes.append(source)
    nodes.sort(key=_serial)
    return nodes


def _name_nodes(nodes: list[Node], outputs: dict[str, Node]) -> dict[Node, str]:
    """Names depend on the graph alone, so that the server knows one that is built again."""
    owners: dict[str, Node] = {}
    for node in nodes:
        if node._name is not None and owners.setdefault(node._name, node) is not node:
            file, line = owners[node._name]._location
            raise InvalidArgumentError(
                f'two nodes are named {node._name!r}; the first was made in "{file}", line {line}',
                "INVALID_GRAPH",
                {"node": node._name},
                node._location,
            )
    for label, node in outputs.items():
        usable = label.isprintable() and ":" not in label and 0 < len(label) < 256
        if usable and node._name is None and not node._output:
            owners.setdefault(label, node)
    given = {node: name for name, node in owners.items()}
    # If a node is named "a:1", an op with several outputs cannot be "a", even by the user's wish.
    stems = {match[1] for name in owners if (match := re.fullmatch("(.*):[0-9]+", name))}
    for node in nodes if stems else ():
        if (node._output or node._op == "Model") and given.get(node._first_output()) in stems:
            del given[node._first_output()]
    names: dict[Node, str] = {}
    counts: defaultdict[str, int] = defaultdict(int)
    for node in nodes:
        if node._output:
            name = f"{names[node._first_output()]}:{node._output}"
        elif not (name := given.get(node, "")):
            while not name or name in owners or name in stems:
                op = node._op
                count = counts[op] = counts[op] + 1
                name = f"{op}_{count}"
        names[node] = name
    return names


def _compile(outputs: dict[str, Node]) -> Graph:
    nodes = _ancestors(outputs.values(), through_colocation=True)
    names = _name_nodes(nodes, outputs)
    graph = Graph()
    graph._outputs = {label: names[node] for label, node in outputs.items()}
    graph._output_dtypes = {label: node._dtype for label, node in outputs.items()}
    graph._locations = dict(zip(names.values(), map(_location, nodes), strict=True))
    graph._models = {node._model.id: node._model for node in nodes if node._model is not None}
    graph._faults = {names[node]: node._fault for node in nodes if node._fault}
    values: dict[Node, bytes] = {}
    large, room = [], _INLINE_CONSTANTS_BYTES
    for node in [node for node in nodes if not node._inputs]:
        if node._op == "Input":
            graph._input_dtypes[names[node]] = node._dtype
        elif node._value is not None and not is_small(node._value):
            if node._value.nbytes < min(_LARGE_CONSTANT_BYTES, room + 1):
                room -= node._value.nbytes
                values[node] = inline_tensor(VALUE, "", node._value)
            else:
                values[node] = attributes(dtype=node._dtype, shape=node._shape)
                large.append(node)
    if large:
        graph._constants = {names[node]: found for node, found in _needed(large, outputs).items()}
    listed = messages.Graph(outputs=graph._outputs.values()).SerializeToString()
    return graph._seal(_encode_nodes(names, values) + bytes(listed))


def _encode_nodes(names: dict[Node, str], values: dict[Node, bytes]) -> bytes:
    """Joins bytes, which takes a fraction of the time that making messages would."""
    varint = _api.varint
    texts: dict[Node | None, bytes] = {None: varint(0)}
    for node, name in names.items():
        text = name.encode()
        texts[node] = varint(len(text)) + text
    parts, text_of = [], texts.__getitem__
    for node in names:
        if node._output:
            continue
        body = _NAME + _INPUT.join(map(text_of, (node, *node._inputs)))
        for other in node._colocated:
            body += _COLOCATE_WITH + texts[other]
        body += node._fields
        if node in values:
            body += values[node]
        parts += [_NODES, varint(len(body)), body]
    return b"".join(parts)


def _needed(constants: list[Node], outputs: dict[str, Node]) -> dict[Node, LargeConstant]:
    """The constants that the outputs need, each with its own hint or else a consumer's."""
    ordered = _ancestors(outputs.values(), through_colocation=False)
    needed = set(ordered)
    hints = {node: _hint(node) for node in constants if node in needed}
    for consumer in ordered:
        for source in consumer._inputs:
            if source is not None and hints.get(source) == "":
                hints[source] = _hint(consumer)
    return {n: LargeConstant(n._value, hint) for n, hint in hints.items() if n._value is not None}


def _hint(node: Node) -> str:
    while not node._device and node._colocated:
        node = node._colocated[-1]
    return node._device
