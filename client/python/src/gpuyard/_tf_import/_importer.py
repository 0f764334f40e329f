"""Turns the part of a GraphDef that some outputs need into our nodes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import _arrays
from .._api import Message
from .._errors import Error, FailedPreconditionError, InvalidArgumentError
from .._graph import CHECK_SUFFIX
from .._node import Node, scope
from .._ops import building
from .._ops import functions as ops
from . import _checks
from ._body import CONTROL, Body, Port, port_of
from ._call import Call, NotStaticError, Tensor, Text, Value
from ._frames import Function, without_frames
from ._graph_def import attribute_of, dtype_of, has_dtype, malformed, text_of
from ._guards import Guards
from ._known import known_array, known_result
from ._ops import CONVERTERS, control

# A resource is a variable's value or a list's handle, and a variant is a list.
_OPAQUE_TYPES = (20, 21)
_TYPE_ATTRIBUTES = ("T", "dtype", "DstT", "SrcT")
_STATEFUL_MARKS = ("Variable", "VarHandle", "Assign", "Resource", "Apply")
_THROUGH_ONNX = "export it to ONNX (with tf2onnx) and run that with gy.model"
_FOR_VARIABLES = (
    "A job keeps no variables, so it cannot train. Run a training script unchanged on a leased "
    "GPU: gpuyard lease run -- python train.py. To run a trained graph, turn its variables into "
    "constants by passing its SavedModel or checkpoint to import_graph_def"
)


def constant_tensor(value: _arrays.Value) -> Tensor:
    node = building.constant(value)
    return Tensor(node, known_array(node._value))


def _placeholder(call: Call) -> Node:
    return ops.input(call.definition.name, call.attr("dtype"), call.attr("shape", None))


def _constant(call: Call) -> Value:
    text = text_of(call.definition)
    return constant_tensor(call.attr("value")) if text is None else Text(text)


_CONVERTERS = {
    **CONVERTERS,
    "Const": _constant,
    "Placeholder": _placeholder,
}


class Imported(NamedTuple):
    nodes: dict[Port, Node]
    # The checks made for each node of the graph, with those inside the functions that it calls.
    checks: dict[str, list[Node]]
    # How often each seeded random op has drawn, this import included.
    draws: Counter[str]


class _Frame(NamedTuple):
    """The graph, or one call of a function."""

    prefix: str
    # The same for every iteration of a loop, unlike the prefix.
    path: str
    taken: Node | None
    draws: Counter[str]


@dataclass
class _Context:
    importer: Importer
    frame: _Frame
    node: str
    checks: list[Node] = field(default_factory=list)
    calls: int = 0

    @property
    def name(self) -> str:
        return self.frame.prefix + self.node

    @property
    def taken(self) -> Node | None:
        return self.frame.taken

    def run_function(
        self, function: str, arguments: Sequence[Value], when: Node | None = None
    ) -> list[Value]:
        body, parameters, results = self.importer._function(function)
        path = f"{self.frame.path}{self.node}/{function}/"
        frame = _Frame(
            f"{self.name}/{self.calls}/", path, _both(self.taken, when), self.frame.draws
        )
        self.calls += 1
        given = dict(zip(parameters, arguments, strict=True))
        values, checks = self.importer._import(body, results, given, frame)
        self.checks += itertools.chain(*checks.values())
        return [_look_up(values, port) for port in results if port[1] != CONTROL]

    def add_check(self, holds: Node, reason: str, message: str) -> None:
        holds = holds if self.taken is None else holds | ~self.taken
        name = f"{self.name}{CHECK_SUFFIX}{len(self.checks) or ''}"
        self.checks.append(_checks.check(holds, name, reason, message))

    def count_draw(self) -> int:
        key = self.frame.path + self.node
        self.frame.draws[key] += 1
        return self.frame.draws[key] - 1


class Importer:
    """`place` turns a node's name and TensorFlow's device for it into a hint."""

    def __init__(self, graph: Message, place: Callable[[str, str], str] | None = None) -> None:
        self.main = Body(graph.node)
        self._functions = {f.signature.name: _function_of(f) for f in graph.library.function}
        self._place = place or (lambda _, device: device)

    def outputs(
        self,
        wanted: Sequence[Port],
        given: Mapping[Port, Value],
        prefix: str = "",
        effects: Sequence[Port] = (),
    ) -> dict[Port, Node]:
        """Each output comes after the checks that it depends on, and after those of `effects`."""
        nodes, checks, _ = self.parts([*wanted, *effects], given, prefix, Counter())
        for port in nodes if checks else ():
            needed = self.main.order([port, *effects], given)
            found = [check for node in needed for check in checks.get(node.name, ())]
            nodes[port] = _checks.after(found, nodes[port])
        return nodes

    def parts(
        self, wanted: Sequence[Port], given: Mapping[Port, Value], prefix: str, draws: Counter[str]
    ) -> Imported:
        """The scope in force applies to nodes that have no device of their own."""
        body, loops = without_frames(self.main, wanted, given)
        self._functions.update(loops)
        self._check_supported(body, wanted, given)
        frame = _Frame(prefix, "", None, draws.copy())
        values, checks = self._import(body, wanted, given, frame)
        for name in checks.keys() & body.nodes.keys() - self.main.nodes.keys():
            # The graph itself has no node for such a loop, but each result needs its condition.
            checks[loops[f"{name}/cond"].results[0][0]] = checks.pop(name)
        nodes = {}
        for port in wanted:
            if port[1] == CONTROL:
                continue
            value = _look_up(values, port)
            if not isinstance(value, Tensor):
                raise malformed(f"{port[0]!r} is a list or a string, not a tensor of numbers")
            nodes[port] = value.node
        return Imported(nodes, checks, frame.draws)

    def _function(self, name: str) -> Function:
        if name not in self._functions:
            raise malformed(f"the graph's library has no function {name!r}")
        return self._functions[name]

    def _check_supported(
        self, main: Body, wanted: Sequence[Port], given: Mapping[Port, Value]
    ) -> None:
        nodes = main.order(wanted, given)
        seen: set[str] = set()
        lacking: dict[str, str] = {}
        for node in nodes:
            if (obstacle := _obstacle(node)) is not None:
                lacking.setdefault(obstacle, node.name)
            called = {attribute_of(node, key) for key in control.FUNCTIONS.get(node.op, ())}
            for name in called - seen:
                seen.add(name)
                body, arguments, results = self._function(name)
                nodes += body.order(results, arguments)
        if not lacking:
            return
        ops = ", ".join(f"{op} (node {name!r})" for op, name in sorted(lacking.items()))
        stateful = any(mark in op for op in lacking for mark in _STATEFUL_MARKS)
        advice = _FOR_VARIABLES if stateful else f"To run the graph, {_THROUGH_ONNX}"
        raise FailedPreconditionError(
            f"gpuyard cannot import these TensorFlow ops: {ops}. {advice}",
            "UNSUPPORTED_OPS",
            {"ops": ", ".join(sorted(lacking))},
        )

    def _import(
        self, body: Body, wanted: Sequence[Port], given: Mapping[Port, Value], frame: _Frame
    ) -> tuple[dict[Port, Value], dict[str, list[Node]]]:
        values = dict(given)
        checks: dict[str, list[Node]] = {}
        leaders: dict[str, Node] = {}
        guards = Guards(body)
        for node in body.order(wanted, given):
            ports = guards.visit(node, body.inputs_of(node, given), values)
            if ports is None:
                continue
            guard = guards.of((node.name, CONTROL))
            taken = _both(frame.taken, guards.holds(guard))
            context = _Context(self, frame._replace(taken=taken), node.name)
            group, own = body.group_of(node.name), body.device_of(node)
            device, colocated = (self._place(context.name, own), ()) if own else scope.get()
            token = scope.set((device, (leaders[group],) if group in leaders else colocated))
            try:
                made = self._convert(node, ports, values, context)
            except InvalidArgumentError as error:
                if not guard or error.reason not in control.FAULTS_OF_DATA:
                    raise
                context.add_check(building.constant(False), error.reason, error.message)
                made = []
                guards.fail(node)
            finally:
                scope.reset(token)
            if context.checks:
                checks[node.name] = context.checks
            if made and isinstance(made[0], Tensor) and body.is_colocated(node.name):
                leaders.setdefault(group, made[0].node._first_output())
            for output, value in enumerate(made):
                values.setdefault((node.name, output), value)
        for port in wanted:
            if port[1] != CONTROL and guards.of(port) != frozenset():
                raise malformed(f"{port[0]!r} has a value only if its branch of a tf.cond is taken")
        return values, checks

    def _convert(
        self, node: Message, ports: list[Port], values: Mapping[Port, Value], context: _Context
    ) -> list[Value]:
        name = context.name
        try:
            call = Call(node, [_look_up(values, p) for p in ports if p[1] != CONTROL], context)
            made = _CONVERTERS[node.op](call)
            if isinstance(made, Node | Tensor):
                made = [_named(made, name, call)]
            outputs = list(made) if isinstance(made, Sequence) else [made]
            return [_with_known(call, value, index) for index, value in enumerate(outputs)]
        except NotStaticError as unknown:
            error: Error = InvalidArgumentError(
                f"{unknown} must be known while importing; give the graph's inputs whole shapes, "
                f"or {_THROUGH_ONNX}",
                "SHAPE_NOT_STATIC",
            )
        except Error as failure:
            if "tensorflow_op" in failure.fields:
                raise
            error = failure
        except (
            ArithmeticError,
            LookupError,
            TypeError,
            ValueError,
            MemoryError,
            RecursionError,
        ) as cause:
            error = malformed(f"it cannot be imported: {cause}")
        error.message = f"node {name!r} ({node.op}): {error.message}"
        error.fields.update(node=name, tensorflow_op=node.op)
        raise error from None


def _function_of(function: Message) -> Function:
    results = [port_of(function.ret[arg.name]) for arg in function.signature.output_arg]
    effects = [(node, CONTROL) for node in function.control_ret.values()]
    parameters = [(arg.name, 0) for arg in function.signature.input_arg]
    return Function(Body(function.node_def), parameters, results + effects)


def _both(a: Node | None, b: Node | None) -> Node | None:
    return a if b is None else b if a is None else a & b


def _look_up(values: Mapping[Port, Value], port: Port) -> Value:
    if port not in values:
        raise malformed(f"'{port[0]}:{port[1]}' is on a cycle, or is an output that gpuyard lacks")
    return values[port]


def _obstacle(node: Message) -> str | None:
    if node.op not in _CONVERTERS:
        return str(node.op)
    if text_of(node) is not None or node.op in ("Switch", "Enter"):
        return None
    for name in _TYPE_ATTRIBUTES:
        if name in node.attr and node.attr[name].WhichOneof("value") == "type":
            number = node.attr[name].type
            if not has_dtype(number) and number not in _OPAQUE_TYPES:
                return f"{node.op} of {dtype_of(number)}"
    return None


def _named(made: Node | Tensor, name: str, call: Call) -> Node | Tensor:
    """Gives it the TensorFlow node's name. One that only passes an input on gets a new node."""
    if call.definition.op == "Placeholder":
        return made
    node = made.node if isinstance(made, Tensor) else made
    inputs = [value.node for value in call.values if isinstance(value, Tensor)]
    from_list = len(inputs) < len(call.values)
    if from_list or node._output or node._name or any(node is n for n in inputs):
        node = ops.identity(node)
    node._name = name
    return Tensor(node, made.known) if isinstance(made, Tensor) else node


def _with_known(call: Call, value: Node | Value, output: int) -> Value:
    return Tensor(value, known_result(call, value, output)) if isinstance(value, Node) else value
