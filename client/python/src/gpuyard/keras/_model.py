"""Model: a Keras model that runs in `predict`, or as nodes of a larger graph."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _arrays, _model, _scopes
from .._arrays import Array
from .._errors import Error, FailedPreconditionError, InvalidArgumentError, invalid_request
from .._graph import Graph, _ancestors, as_graph
from .._node import Node
from .._onnx_file import naming_file
from .._ops import building
from .._ops import functions as ops
from .._predicting import batches
from .._predicting.batches import Choice, Step
from .._predicting.calls import Batch, Caller
from .._predicting.samples import as_array, sample_count
from .._tf_import._importing import import_function
from . import _nests, _state
from ._tracing import ExportError, Forward, Spec, export_failed

_MOST_CONVERSIONS = 64


class _Converted(NamedTuple):
    graph: Graph
    forward: Forward


class Model:
    """A Keras model, from `gy.keras.model`. Pass it to `pool.predict`, or call it on nodes.

    It is converted when it meets inputs of a new shape, and again after its weights have changed.
    """

    def __init__(self, source: Any, run: _model.Run) -> None:
        import keras

        self._keras = keras
        self._source = source
        self._run = run
        self._lock = threading.Lock()
        self._fingerprint = b""
        # None stands for open sizes that the model cannot be converted for.
        self._converted: dict[object, _Converted | None] = {}
        if keras.backend.backend() not in ("tensorflow", "torch"):
            raise FailedPreconditionError(
                f"Keras is on its {keras.backend.backend()} back end; set KERAS_BACKEND to "
                "tensorflow or torch, and load the model there",
                "UNSUPPORTED_BACKEND",
            )
        if run == "whole" and keras.backend.backend() == "tensorflow":
            raise invalid_request(
                "on TensorFlow a Keras model runs op by op; to run it whole, export it to ONNX for "
                "gy.model, or load it with KERAS_BACKEND=torch"
            )

    def __call__(self, inputs: Any) -> Any:
        """Takes nodes, and gives nodes, in the structures that the Keras model does.

        The nodes hold the weights that the model has now.
        """
        declared = self._declared()
        given = self._leaves(declared, inputs)
        nodes = [building.operand(building.ANY, value) for value in given]
        forward = Forward(
            self._source.name,
            lambda x: self._source(x, training=False),
            inputs if declared is None else declared,
        )
        with self._lock:
            return forward.packed(self._convert(forward, nodes))

    def __repr__(self) -> str:
        return f"<keras.Model {self._source.name}>"

    def _declared(self) -> Any:
        """The model's symbolic inputs, which a subclassed one lacks."""
        inner = getattr(self._source, "_functional", None) or self._source
        return getattr(inner, "_inputs_struct", None)

    def _leaves(self, declared: Any, x: Any) -> list[Any]:
        return (
            list(self._keras.tree.flatten(x)) if declared is None else _nests.matched(declared, x)
        )

    def _overrides(self, method: str) -> bool:
        own = getattr(getattr(self._source, method), "__func__", None)
        return own is not getattr(self._keras.Model, method)

    def _check_plain_predict(self) -> None:
        for method in ("predict", "make_predict_function"):
            if self._overrides(method):
                raise _state.unsupported(
                    self._source, f"has its own `{method}`; move that code into `predict_step`"
                )

    def _to_publish(self, example: Any) -> Graph:
        """What `predict` computes for one batch of any size, with the weights that it has now."""
        self._check_plain_predict()
        declared = None if self._overrides("predict_step") else self._declared()
        tensors = [] if declared is None else self._keras.tree.flatten(declared)
        specs: list[Spec] = [(it.dtype, tuple(it.shape)) for it in tensors]
        nest = declared
        if example is not None:
            nest, arrays = self._samples(example)
            specs = [(_arrays.dtype_of(array), (None, *array.shape[1:])) for array in arrays]
        elif declared is None:
            raise invalid_request(
                f"the Keras model {self._source.name!r} declares no inputs; pass some, as in "
                "publish(model, name, example=x)"
            )
        names = _port_names("input", [tensor.name for tensor in tensors], len(specs))
        with self._lock:
            forward, nodes = self._step_nodes(nest, specs, names)
        result = forward.packed(nodes)
        if isinstance(result, Mapping) and all(
            isinstance(key, str) and isinstance(node, Node) for key, node in result.items()
        ):
            return as_graph(dict(result))
        given = getattr(self._source, "output_names", ())
        labels = _port_names("output", [it for it in given if it not in names], len(nodes))
        return as_graph(dict(zip(labels, nodes, strict=True)))

    def _predictor(self, caller: Caller, outputs: Choice, keep: Choice) -> _Predictor:
        self._check_plain_predict()
        if batches.listed(keep):
            raise invalid_request(
                "predict keeps no output of a Keras model; call the model on nodes, and pass "
                "`keep` to pool.run"
            )
        with caller.control.holding(self._lock, "another thread to convert the model"):
            if (fingerprint := _state.fingerprint(self._source)) != self._fingerprint:
                self._fingerprint, self._converted = fingerprint, {}
        return _Predictor(caller, self, outputs)

    def _samples(self, x: Any) -> tuple[Any, list[Array]]:
        """The structure that the model takes, and an array for each of its leaves."""
        # A step of the user's own may take other inputs than the model's layers do.
        declared = None if self._overrides("predict_step") else self._declared()
        arrays = [as_array(value) for value in self._leaves(declared, x)]
        if not arrays or any(array.ndim == 0 for array in arrays):
            raise invalid_request("predict takes arrays with a row for each sample")
        if declared is None:
            floats = self._keras.config.floatx()
            dtypes = [floats if "float" in a.dtype.name else a.dtype.name for a in arrays]
        else:
            tensors = self._keras.tree.flatten(declared)
            dtypes = [tensor.dtype for tensor in tensors]
            for tensor, array in zip(tensors, arrays, strict=True):
                _check_sizes(tensor, array.shape)
        # Keras casts whatever it is given.
        cast = [
            array.astype(_arrays.wire_dtype(dtype), copy=False)
            for array, dtype in zip(arrays, dtypes, strict=True)
        ]
        return x if declared is None else declared, cast

    def _for_batch(self, nest: Any, arrays: list[Array], size: int) -> _Converted:
        """One conversion serves all sizes of batch, unless the model depends on the size."""

        def converted(rows: int | None) -> _Converted | None:
            specs = [(_arrays.dtype_of(array), (rows, *array.shape[1:])) for array in arrays]
            key = (_nests.layout(nest), *specs)
            if key not in self._converted:
                if len(self._converted) >= _MOST_CONVERSIONS:
                    self._converted.clear()
                try:
                    self._converted[key] = self._convert_step(nest, specs)
                except ExportError:
                    if rows is not None:
                        raise
                    self._converted[key] = None
            return self._converted[key]

        found = converted(None) or converted(size)
        assert found is not None
        return found

    def _convert_step(self, nest: Any, specs: Sequence[Spec]) -> _Converted:
        forward, nodes = self._step_nodes(nest, specs, _port_names("input", [], len(specs)))
        return _Converted(as_graph({f"output_{i}": node for i, node in enumerate(nodes)}), forward)

    def _step_nodes(
        self, nest: Any, specs: Sequence[Spec], names: Sequence[str]
    ) -> tuple[Forward, Sequence[Node]]:
        def step(x: Any) -> Any:
            # Keras wraps a list or a tuple, which could otherwise be taken for (x, y).
            return self._source.predict_step((x,) if isinstance(x, list | tuple) else x)

        forward = Forward(self._source.name, step, nest)
        with _scopes.device(None):
            inputs = [ops.input(name, *spec) for name, spec in zip(names, specs, strict=True)]
            return forward, self._convert(forward, inputs)

    def _convert(self, forward: Forward, nodes: list[Node]) -> Sequence[Node]:
        _state.check_convertible(self._source)
        convert: Callable[[Forward, list[Node]], Sequence[Node]] = (
            self._through_onnx if self._keras.backend.backend() == "torch" else self._imported
        )
        with _state.unchanged(self._source) as scope:
            outputs = convert(forward, nodes)
        if scope.state_mapping and _use_random_numbers(outputs):
            raise _state.changes_state(self._source, "its seeds")
        return outputs

    def _through_onnx(self, forward: Forward, nodes: list[Node]) -> Sequence[Node]:
        from ._torch_export import export  # It imports PyTorch.

        specs = [(node._dtype, node.shape) for node in nodes]
        exported = _model.Model(export(self._source, forward, specs), self._run)
        # An exporter drops an input that the model does not read.
        read = [int(port.name.removeprefix("input_")) for port in exported.inputs]
        outputs = exported(*(nodes[index] for index in read))
        return outputs if isinstance(outputs, tuple) else [outputs]

    def _imported(self, forward: Forward, nodes: list[Node]) -> Sequence[Node]:
        try:
            return list(import_function(forward, *nodes))
        except Error as error:
            if error.reason not in ("UNSUPPORTED_OPS", "SHAPE_NOT_STATIC"):
                raise
            advice = "; or load the model with KERAS_BACKEND=torch"
            raise ExportError(error.message + advice, error.reason, error.fields) from None
        except Exception as cause:
            raise export_failed(self._source, cause) from cause


class _Predictor:
    """Makes the batches that Keras would, so nothing is padded. See `batches.Predictor`."""

    def __init__(self, caller: Caller, model: Model, outputs: Choice) -> None:
        self._caller, self._model, self._outputs = caller, model, outputs

    def holds_batches(self, items: Sequence[Any]) -> bool:
        declared = self._model._declared()
        if declared is None or len(items) < 2:
            return False
        ranks = [len(tensor.shape) for tensor in self._model._keras.tree.flatten(declared)]
        is_nested = isinstance(declared, list | tuple) and not all(map(batches.is_array, declared))
        return not is_nested and batches.holds_batches(items, ranks)

    def whole(self, x: Any, batch_size: int) -> Any:
        steps = self._steps(x, batch_size)
        sizes = [len(step.inputs["input_0"]) for step in steps]
        columns = zip(*self._stream(steps), strict=True)
        return steps[0].pack([_joined(parts, sizes) for parts in columns])

    def pieces(self, x: Any, batch_size: int) -> Iterator[Any]:
        steps = self._steps(x, batch_size)
        for outputs, step in zip(self._stream(steps), steps, strict=True):
            yield step.pack(outputs)

    def step(self, batch: Any) -> Step:
        # To Keras, a loader's list and a dataset's tuple are inputs, labels and weights.
        declared = self._model._declared()
        several = isinstance(declared, list | tuple) and len(declared) > 1
        if isinstance(batch, list | tuple) and batch:
            flat = several and batches.is_array(batch[0])
            batch = batch[: len(declared)] if flat else batch[0]
        return self._steps(batch, None)[0]

    def _steps(self, x: Any, batch_size: int | None) -> list[Step]:
        model = self._model
        nest, arrays = model._samples(x)
        inputs = {f"input_{index}": array for index, array in enumerate(arrays)}
        samples = sample_count({name: len(array) for name, array in inputs.items()})
        batch_size = batch_size or max(samples, 1)
        starts = range(0, max(samples, 1), batch_size)
        sizes = [min(batch_size, samples - start) for start in starts]
        with self._caller.control.holding(model._lock, "another thread to convert the model"):
            converted = {size: model._for_batch(nest, arrays, size) for size in set(sizes)}
        self._all = Batch(converted[sizes[0]].graph, inputs)
        steps = []
        for start, size in zip(starts, sizes, strict=True):
            part = {name: array[start : start + size] for name, array in inputs.items()}
            pack = functools.partial(self._pack, converted[size].forward)
            steps.append(Step(Batch(converted[size].graph, part), part, pack, lambda: None))
        return steps

    def _stream(self, steps: list[Step]) -> Iterator[list[Array]]:
        yield from self._caller.stream((step.work for step in steps), len(steps))
        if len(steps) > 1:
            self._caller.weigh(self._all)

    def _pack(self, forward: Forward, outputs: Sequence[Any]) -> Any:
        result = forward.packed(outputs)
        if self._outputs is None:
            return result
        if not isinstance(result, Mapping):
            parts = result if isinstance(result, list | tuple) else [result]
            names = getattr(self._model._source, "output_names", ())
            named = len(set(names)) == len(parts)
            result = dict(zip(names if named else map(str, range(len(parts))), parts, strict=True))
        chosen = [result[batches.one_of(list(result), it)] for it in batches.listed(self._outputs)]
        return chosen if isinstance(self._outputs, list | tuple) else chosen[0]


def _port_names(kind: str, given: Sequence[str], count: int) -> list[str]:
    """Keras numbers the names that it makes up, so they would change from version to version."""
    made_up = any(re.fullmatch(r"(input_layer|keras_tensor)|.*_[0-9]+", name) for name in given)
    if len(set(given)) == len(given) == count and not made_up and (kind == "input" or count > 1):
        return list(given)
    return [f"{kind}_{place}" for place in range(count)]


def _use_random_numbers(outputs: Sequence[Node]) -> bool:
    """On TensorFlow, Keras draws with stateless ops, which would repeat their first values."""
    nodes = _ancestors(outputs, through_colocation=False)
    return any("StatelessRandom" in (node.name or "") for node in nodes)


def _joined(parts: Sequence[Array], sizes: list[int]) -> Array:
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    for part, size in zip(parts, sizes, strict=True):
        # A sample may have several rows.
        rows = len(first) // sizes[0] * size if first.ndim else None
        if part.shape != (rows, *first.shape[1:]):
            raise InvalidArgumentError(
                f"a batch of {size} gives an output of shape {part.shape}, whose first axis does "
                f"not count the samples, so batches cannot be joined; pass batch_size={sum(sizes)}",
                "NOT_BATCHABLE",
            )
    return np.concatenate(parts)


def _check_sizes(tensor: Any, given: tuple[int, ...]) -> None:
    """Other ranks are left to Keras, which adds or drops a last axis of 1."""
    sizes = zip(tensor.shape[1:], given[1:], strict=False)
    if len(tensor.shape) == len(given) and any(size not in (None, n) for size, n in sizes):
        raise InvalidArgumentError(
            f"the model's input {tensor.name!r} takes shape {tensor.shape}, not {given}",
            "SHAPE_MISMATCH",
        )


def model(source: Any, *, run: _model.Run = "auto") -> Model:
    """Takes a Keras 3 model, or a .keras file's path.

    On PyTorch it is exported to ONNX, and `run` is as for `gy.model`. On TensorFlow it is imported
    op by op.
    """
    import keras

    building.choice(run, "run", "auto", "whole", "split")
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        with naming_file(f"Keras file {path!r}", path):
            os.stat(path)
            try:
                source = keras.saving.load_model(path, compile=False)
            except Exception as cause:
                raise invalid_request(f"Keras cannot load it: {str(cause)[:500]}") from cause
    if not isinstance(source, keras.Model):
        raise invalid_request(
            f"expected a Keras 3 model, a .keras file or a gy.model, not a {type(source).__name__}"
        )
    return Model(source, run)
