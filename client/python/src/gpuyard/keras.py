"""Runs Keras 3 models, on the TensorFlow or PyTorch back end. Only this module imports Keras."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from . import _model, _scopes
from ._batching import Batching, as_keras_input
from ._errors import Error, FailedPreconditionError, InvalidArgumentError, invalid_request
from ._node import Node
from ._onnx_file import naming_file, read_model
from ._ops import building, sources
from ._shapes import Shape
from .tensorflow import import_function

__all__ = ["Model", "model"]

_Spec = tuple[str, Shape]
# Gives the model's outputs, in the structure that Keras gives them.
_Converted = Callable[[list[Node]], Any]


class _Batched(NamedTuple):
    outputs: dict[str, Node]
    structure: Any
    fixed_size: int | None


class Model:
    """A Keras model, from `gy.keras.model`. Pass it to `pool.predict`, or call it on nodes.

    It is converted when it first meets inputs of some shape, with the weights that it then has.
    """

    def __init__(self, source: Any, run: _model.Run) -> None:
        import keras

        self._keras = keras
        self._source = source
        self._run = run
        self._lock = threading.Lock()
        self._batched: dict[object, _Batched] = {}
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
        """Takes nodes, and gives nodes, in the structures that the Keras model does."""
        structure = self._structured(inputs)
        nodes = [building.operand(building.ANY, x) for x in self._keras.tree.flatten(structure)]
        return self._convert(structure, [(node._dtype, node.shape) for node in nodes])(nodes)

    def __repr__(self) -> str:
        return f"<keras.Model {self._source.name}>"

    def _declared(self) -> Any:
        """The model's symbolic inputs, which a subclassed one lacks."""
        inner = getattr(self._source, "_functional", None) or self._source
        return getattr(inner, "_inputs_struct", None)

    def _structured(self, x: Any) -> Any:
        declared, tree = self._declared(), self._keras.tree
        if declared is None:
            return x
        flat = tree.flatten(declared)
        if isinstance(x, Mapping):
            names = sorted(declared) if isinstance(declared, Mapping) else [t.name for t in flat]
            if not set(names) <= set(x):
                raise invalid_request(f"the model's inputs are {names}, not {list(x)}")
            return tree.pack_sequence_as(declared, tree.flatten([x[name] for name in names]))
        arrays = tree.flatten(x)
        if len(flat) == 1 and len(arrays) > 1:
            return x if hasattr(x, "shape") else as_keras_input(x, flat[0].dtype)
        if len(arrays) != len(flat):
            raise invalid_request(f"the model has {len(flat)} inputs, but was given {len(arrays)}")
        return tree.pack_sequence_as(declared, arrays)

    def _batching(self, x: Any, batch_size: int) -> Batching:
        tree = self._keras.tree
        structure, declared = self._structured(x), self._declared()
        given = tree.flatten(structure)
        if declared is None:
            dtypes = [_usual_dtype(value, self._keras.config.floatx()) for value in given]
        else:
            dtypes = [tensor.dtype for tensor in tree.flatten(declared)]
        arrays = list(map(as_keras_input, given, dtypes))
        if declared is not None:
            for tensor, array in zip(tree.flatten(declared), arrays, strict=True):
                _check_sizes(tensor, array.shape)
        specs: list[_Spec] = [
            (d, (None, *a.shape[1:])) for d, a in zip(dtypes, arrays, strict=True)
        ]
        size = max(1, min(batch_size, len(arrays[0])))
        with self._lock:
            batched = self._batched.get((*specs, None)) or self._batched.get((*specs, size))
            if batched is None:
                batched = self._make_batched(structure, specs, size)
                self._batched[(*specs, batched.fixed_size)] = batched
        return Batching(
            batched.outputs,
            {f"input_{index}": array for index, array in enumerate(arrays)},
            batched.fixed_size,
            lambda outputs: tree.pack_sequence_as(batched.structure, outputs),
        )

    def _make_batched(self, structure: Any, specs: list[_Spec], size: int) -> _Batched:
        def attempt(fixed: int | None) -> _Batched:
            sized: list[_Spec] = [(dtype, (fixed, *(shape or ())[1:])) for dtype, shape in specs]
            inputs = [sources.input(f"input_{i}", *spec) for i, spec in enumerate(sized)]
            made = self._convert(structure, sized)(inputs)
            nodes = self._keras.tree.flatten(made)
            return _Batched({f"output_{i}": node for i, node in enumerate(nodes)}, made, fixed)

        with _scopes.device(None):
            # Some models can be converted only for one size of batch.
            with contextlib.suppress(_ExportError):
                return attempt(None)
            return attempt(size)

    def _convert(self, structure: Any, specs: list[_Spec]) -> _Converted:
        def forward(*tensors: Any) -> Any:
            inputs = self._keras.tree.pack_sequence_as(structure, list(tensors))
            return self._source(inputs, training=False)

        forward.__name__ = self._source.name
        if self._keras.backend.backend() == "torch":
            return self._through_onnx(forward, specs)
        return lambda nodes: _import_tensorflow(forward, nodes)

    def _through_onnx(self, forward: Callable[..., Any], specs: list[_Spec]) -> _Converted:
        folder = tempfile.TemporaryDirectory(prefix="gpuyard-keras-")
        path = Path(folder.name) / f"{self._source.name}.onnx"
        try:
            # The exporters talk at length about what they are doing.
            with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
                warnings.simplefilter("ignore")
                structure = _export_torch(self._source, forward, specs, path)
        except Exception as cause:
            folder.cleanup()
            raise _ExportError(
                f"Keras model {self._source.name!r} could not be exported to ONNX: "
                f"{type(cause).__name__}: {str(cause)[:500]}",
                "EXPORT_FAILED",
            ) from cause
        exported = _model.Model(read_model(path, folder), self._run)
        pack = self._keras.tree.pack_sequence_as
        # An exporter drops an input that the model does not read.
        read = [int(port.name.removeprefix("input_")) for port in exported.inputs]
        return lambda nodes: pack(structure, exported._nodes(tuple(nodes[i] for i in read), None))


class _ExportError(FailedPreconditionError):
    pass


def _check_sizes(tensor: Any, given: tuple[int, ...]) -> None:
    """Other ranks are left to Keras, which adds or drops a last axis of 1."""
    sizes = zip(tensor.shape[1:], given[1:], strict=False)
    if len(tensor.shape) == len(given) and any(size not in (None, n) for size, n in sizes):
        raise InvalidArgumentError(
            f"the model's input {tensor.name!r} takes shape {tensor.shape}, not {given}",
            "SHAPE_MISMATCH",
        )


def _usual_dtype(value: Any, floats: str) -> str:
    name = str(value.dtype).removeprefix("torch.") if hasattr(value, "dtype") else floats
    return floats if "float" in name else name


def _import_tensorflow(forward: Callable[..., Any], nodes: list[Node]) -> Any:
    try:
        return import_function(forward, *nodes)
    except Error as error:
        if error.reason not in ("UNSUPPORTED_OPS", "SHAPE_NOT_STATIC"):
            raise
        advice = "; or load the model with KERAS_BACKEND=torch"
        raise _ExportError(error.message + advice, error.reason, error.fields) from None


def _export_torch(source: Any, forward: Callable[..., Any], specs: list[_Spec], path: Path) -> Any:
    import keras
    import torch

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.source = source

        def forward(self, *tensors: Any) -> Any:
            return tuple(keras.tree.flatten(forward(*tensors)))

    # Sizes of 1 and 2 are special to broadcasting and to some layers.
    samples = tuple(
        keras.ops.ones([size or 3 for size in shape or ()], dtype) for dtype, shape in specs
    )
    names = [f"input_{index}" for index in range(len(specs))]
    open_axes = {
        name: {
            axis: f"{name}_{axis}" if axis else "batch"
            for axis, n in enumerate(shape or ())
            if n is None
        }
        for name, (_, shape) in zip(names, specs, strict=True)
    }
    with torch.no_grad():
        structure = keras.tree.map_structure(lambda _: 0, forward(*samples))
        torch.onnx.export(
            Flat().eval(),
            samples,
            str(path),
            input_names=names,
            dynamic_axes=open_axes,
            dynamo=False,
        )
    return structure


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
