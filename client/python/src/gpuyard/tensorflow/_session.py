"""Session: stands in for tf.compat.v1.Session."""

from __future__ import annotations

import sys
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _job, _scopes
from .._arrays import Array, check_convertible, is_small
from .._connect import connect
from .._control import Control
from .._errors import FailedPreconditionError, InvalidArgumentError, invalid_request
from .._graph import as_graph
from .._ops import functions
from .._pool import Pool
from .._prepared import PreparedGraph
from .._results import Result
from .._tf_import import _checks
from .._tf_import._body import CONTROL, Port, port_of
from .._tf_import._call import Tensor, Value
from .._tf_import._graph_def import read_graph_def
from .._tf_import._importer import Importer, constant_tensor
from ._visible import VisibleDevices

_MOST_PREPARED = 32
# The output that makes a job run its checks. No tensor has such a name.
_CHECKS = "#checks"


class DeviceAttributes(NamedTuple):
    name: str
    device_type: str
    memory_limit_bytes: int | None


class _Prepared(NamedTuple):
    step: PreparedGraph | None
    reusable: bool


class Session:
    """Runs a stateless TensorFlow graph on a gpuyard server.

    Args:
        target: The server's address, or a Pool. The default is that of `gy.connect`.
        graph: The default is TensorFlow's default graph.
        config: A ConfigProto. Its `log_device_placement`, `allow_soft_placement`, `device_count`
            and `gpu_options.visible_device_list` are obeyed, and the rest ignored.

    Attributes:
        last_result: The Result of the latest run, with its placement log.
    """

    def __init__(
        self, target: str | Pool | None = "", graph: Any = None, config: Any = None
    ) -> None:
        import tensorflow as tf  # The caller has paid for it already.

        self._tf = tf
        self.graph = tf.compat.v1.get_default_graph() if graph is None else graph
        self.last_result: Result | None = None
        self._owns_pool = not isinstance(target, Pool)
        self._pool = target if isinstance(target, Pool) else connect(_address(target))
        try:
            self._visible = VisibleDevices(list(self._pool.devices()), config)
        except BaseException:
            self.close()
            raise
        self._logs = bool(config is not None and config.log_device_placement)
        self._lock = threading.Lock()
        self._importer: tuple[int, Importer] | None = None
        self._prepared: OrderedDict[object, _Prepared] = OrderedDict()
        self._need_values: set[object] = set()
        self._draws: Counter[str] = Counter()
        self._contexts: list[Any] = []
        self._closed = False
        if self._logs:
            names = self._visible.names().items()
            _log("Device mapping:", *(f"{name} -> {d.name}, {d.model}" for name, d in names))

    @property
    def graph_def(self) -> Any:
        return self.graph.as_graph_def()

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        """Gives `fetches` with each tensor replaced by its value, and each op by None."""
        if self._closed:
            raise FailedPreconditionError("the session is closed", "POOL_CLOSED")
        ports: list[Port] = []
        _map_fetches(fetches, lambda fetch: ports.append(self._port(fetch)))
        feeds = self._feeds(feed_dict or {})
        wanted = tuple(port for port in dict.fromkeys(ports) if port not in feeds)
        control = Control(getattr(options, "timeout_in_ms", 0) / 1000 or None)
        values = {**feeds, **self._compute(wanted, feeds, control)}

        def value_of(fetch: Any) -> Any:
            array = values.get(self._port(fetch))
            return None if array is None else array[()] if array.ndim == 0 else array

        return _map_fetches(fetches, value_of)

    def list_devices(self) -> list[DeviceAttributes]:
        names = self._visible.names().items()
        return [DeviceAttributes(name, d.type, d.memory_total_bytes) for name, d in names]

    def as_default(self) -> Any:
        """Inside it, `tensor.eval()` uses this session."""
        from tensorflow.python.framework import ops, stack

        return (getattr(stack, "default_session", None) or ops.default_session)(self)

    def close(self) -> None:
        self._closed = True
        self._prepared = OrderedDict()
        if self._owns_pool:
            self._pool.close()

    def __enter__(self) -> Session:
        self._contexts = [self.graph.as_default(), self.as_default()]
        for context in self._contexts:
            context.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        for context in reversed(self._contexts):
            context.__exit__(None, None, None)
        self.close()

    def _element(self, item: Any) -> Any:
        try:
            return self.graph.as_graph_element(item)
        except (KeyError, TypeError, ValueError) as cause:
            raise invalid_request(f"{item!r} is not in the session's graph: {cause}") from None

    def _port(self, fetch: Any) -> Port:
        element = self._element(fetch)
        is_op = isinstance(element, self._tf.Operation)
        return (element.name, CONTROL) if is_op else port_of(element.name)

    def _feeds(self, feed_dict: Mapping[Any, Any]) -> dict[Port, Array]:
        feeds = {}
        for key, value in feed_dict.items():
            nest = self._tf.nest
            pairs = zip(key, value, strict=True) if isinstance(key, tuple) else [(key, value)]
            for each, given in pairs:
                if nest.is_nested(each):
                    feeds.update(self._feeds({each: given}))
                    continue
                tensor = self._element(each)
                if isinstance(tensor, self._tf.Operation):
                    raise invalid_request(f"cannot feed the op {tensor.name!r}; add ':0'")
                check_convertible(given)
                array = np.asarray(given, tensor.dtype.as_numpy_dtype)
                if not tensor.shape.is_compatible_with(array.shape):
                    raise InvalidArgumentError(
                        f"cannot feed shape {array.shape} to {tensor.name!r}, whose shape is "
                        f"{tensor.shape}",
                        "SHAPE_MISMATCH",
                        {"node": tensor.op.name},
                    )
                feeds[port_of(tensor.name)] = array
        return feeds

    def _compute(
        self,
        wanted: tuple[Port, ...],
        feeds: dict[Port, Array],
        control: Control,
        *,
        by_value: bool = False,
    ) -> dict[Port, Array]:
        # Small feeds may be axes or counts. The graph is then imported for their values.
        small = {p: a for p, a in feeds.items() if a.dtype.kind in "ib" and is_small(a)}
        call = (wanted, frozenset(feeds))
        fixed = small if by_value or call in self._need_values else {}
        sent = {port: array for port, array in feeds.items() if port not in fixed}
        try:
            step, fresh = self._step(wanted, sent, fixed, control)
        except InvalidArgumentError as error:
            if error.reason != "SHAPE_NOT_STATIC" or fixed or not small:
                raise
            self._need_values.add(call)
            return self._compute(wanted, feeds, control)
        if step is None:
            return {}
        used = step._graph._input_dtypes
        inputs = {_input_name(p): array for p, array in sent.items() if _input_name(p) in used}
        job = _job.Job(self._pool._runner, step._graph, inputs, control, detail=self._logs)
        try:
            result = self.last_result = step._run(job)
        except InvalidArgumentError as error:
            # Both branches of a cond are planned. With the values known, only the taken one is.
            if error.reason not in ("SHAPE_MISMATCH", "INVALID_TENSOR") or fixed or not small:
                raise
            return self._compute(wanted, feeds, control, by_value=True)
        if self._logs and fresh:
            self._log_placement(result)
        return {port_of(label): value for label, value in result.items() if label != _CHECKS}

    def _step(
        self,
        wanted: tuple[Port, ...],
        sent: dict[Port, Array],
        fixed: dict[Port, Array],
        control: Control,
    ) -> tuple[PreparedGraph | None, bool]:
        """Also says whether this is its first run."""
        shapes = frozenset((port, array.shape) for port, array in sent.items())
        values = frozenset((port, a.shape, a.tobytes()) for port, a in fixed.items())
        key = (wanted, shapes, values)
        with control.holding(self._lock, "another thread to prepare its step"):
            is_new = key not in self._prepared
            if not is_new:
                self._prepared.move_to_end(key)
                if (found := self._prepared[key]).reusable:
                    return found.step, False
            before = self._draws
            step = self._prepare(wanted, sent, fixed, control)
            # A seed is part of a job's graph, and the next run needs the next one.
            self._prepared[key] = _Prepared(step, reusable=self._draws == before)
            if len(self._prepared) > _MOST_PREPARED:
                self._prepared.popitem(last=False)
            return step, is_new

    def _prepare(
        self,
        wanted: tuple[Port, ...],
        sent: dict[Port, Array],
        fixed: dict[Port, Array],
        control: Control,
    ) -> PreparedGraph | None:
        if self._importer is None or self._importer[0] != self.graph.version:
            importer = Importer(read_graph_def(self.graph), self._visible.place)
            self._importer = self.graph.version, importer
        with _scopes.device(None):
            given: dict[Port, Value] = {port: constant_tensor(a) for port, a in fixed.items()}
            for port, array in sent.items():
                given[port] = Tensor(functions.input(_input_name(port), array.dtype, array.shape))
            nodes, checks, self._draws = self._importer[1].parts(wanted, given, "", self._draws)
            outputs = {f"{name}:{output}": node for (name, output), node in nodes.items()}
            if checks:
                outputs[_CHECKS] = _checks.all_passed([c for own in checks.values() for c in own])
        if not outputs:
            return None
        options = _job.job_options(self._visible.default_hint, self._visible.server_may_move)
        return PreparedGraph(self._pool._runner, as_graph(outputs), options, control)

    def _log_placement(self, result: Result) -> None:
        assert self._importer is not None
        nodes = self._importer[1].main.nodes
        names = {device.name: name for name, device in self._visible.names().items()}
        _log(
            *(
                f"{p.node}: ({nodes[p.node].op}): {names.get(p.device, p.device)}"
                f"{' (emulated)' if p.emulated else ''}  # {p.reason}"
                for p in result.placement
                if p.device and p.node in nodes
            )
        )


def _address(target: str | None) -> str | None:
    return target.removeprefix("grpc://") if target else None


def _input_name(port: Port) -> str:
    """A later output's has no colon, which would make it that of the node's own output."""
    return port[0] if port[1] == 0 else f"{port[0]}#{port[1]}"


def _log(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr)


def _map_fetches(fetches: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(fetches, Mapping):
        changed = {key: _map_fetches(value, change) for key, value in fetches.items()}
        return OrderedDict(changed) if isinstance(fetches, OrderedDict) else changed
    if isinstance(fetches, list | tuple):
        items = [_map_fetches(item, change) for item in fetches]
        return type(fetches)(*items) if hasattr(fetches, "_fields") else type(fetches)(items)
    return change(fetches)
