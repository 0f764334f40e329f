"""PyTorch's two ONNX exporters. Neither is trusted: `_exports.py` checks what they write."""

from __future__ import annotations

import contextlib
import inspect
import io
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnxscript.optimizer
import torch

from .._onnx_file import ModelSource, read_model
from . import _trees
from ._calls import Axis, Call, Shapes, distinct
from ._module import Module, ModuleFailsError
from ._sizes import Sizes, sizes_of
from ._watch import DataLeavesTraceError, StateChangesError, Watch

# The newest that the older exporter writes.
_OPSET = 20


class Written(NamedTuple):
    source: ModelSource
    # The module's result, and the file's name for each tensor in it.
    result: _trees.Tree
    names: list[str]
    sizes: Sizes


class ExporterError(Exception):
    """The text says why this exporter cannot write the module."""


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """The module as exporters want it: from tensors to tensors."""

    def __init__(
        self, module: Module, call: Call, watch: Callable[[Any], Any], numbers: bool
    ) -> None:
        super().__init__()
        self.training = False
        self.module = module.inner
        self._call, self._watch, self._numbers = call, watch, numbers
        # torch.export undoes what a trace does to a module's attributes, but not to a closure.
        results: list[_trees.Tree] = []
        self._note = results.append
        self.result: Callable[[], _trees.Tree] = lambda: results[-1]

    def train(self, mode: bool = True) -> _Flat:
        """An exporter calls this, and the module's own may do more than set a flag."""
        return self

    def forward(self, tensors: Sequence[Any]) -> Any:
        with self._watch(tensors):
            # The module may write to its inputs, and may return one of them.
            result = self._call.apply(self.module, [it.clone() for it in tensors])
            tree, leaves = _trees.flatten(result, numbers=self._numbers)
        self._note(tree)
        return tuple(leaves)


def with_torch_export(module: Module, sample: Call, wanted: Shapes, free: bool) -> Written | None:
    """Gives None as soon as it is clear that a trace of `sample` cannot serve `wanted`."""
    flat = _Flat(module, sample, lambda _: contextlib.nullcontext(), numbers=False)
    axes = [dict.fromkeys(range(len(it)), torch.export.Dim.AUTO) for it in sample.shapes]
    with _exporting(module, "torch.export") as (folder, path):
        with _symbolic_len(module):
            program = torch.export.export(
                flat,
                (module.tensors(sample),),
                dynamic_shapes=(axes,) if free and axes else None,
                strict=False,
            )
        if sizes_of(program, sample.shapes).case_of(wanted) is None:
            return None
        names = _output_names(flat.result(), sample)
        # The exporter's own optimizer breaks some networks, such as ResNet-50.
        written = torch.onnx.export(
            program, dynamo=True, optimize=False, opset_version=_OPSET, verbose=False
        )
        onnxscript.optimizer.fold_constants(written.model, onnx_shape_inference=True)
        onnxscript.optimizer.remove_unused_nodes(written.model)
        _name_ports(written.model, sample.names, names)
        written.save(path, external_data=True)
        sizes = sizes_of(program, sample.shapes)
    return Written(read_model(path, folder), flat.result(), names, sizes)


@contextlib.contextmanager
def _symbolic_len(module: Module) -> Iterator[None]:
    """Python's `len` must give an int, so `x.view(len(x), -1)` would fix the batch size.

    Inside, the files that define the module's layers see a `len` that may give a free size.
    """

    def length(value: Any) -> Any:
        return value.shape[0] if torch.is_tensor(value) and value.ndim else len(value)

    files = []
    for layer in module.inner.modules():
        names = getattr(
            inspect.unwrap(getattr(layer, "forward", len)), "__globals__", {"len": None}
        )
        if "len" not in names and not names.get("__name__", "").startswith("torch."):
            names["len"] = length
            files.append(names)
    try:
        yield
    finally:
        for names in files:
            del names["len"]


def with_tracer(module: Module, sample: Call, wanted: Shapes, free: bool) -> Written | None:
    """The older exporter, which alone keeps a recurrent layer as one op for any length."""
    sizes = Sizes(sample.shapes, _free_axes(module, sample) if free else frozenset())
    if sizes.case_of(wanted) is None:
        return None
    watches: list[Watch] = []

    def watch(tensors: Any) -> Watch:
        watches.append(Watch(tensors, module.state(), ("torch.nn.",)))
        return watches[-1]

    # In this trace a size is a tensor, so any integer in the result may turn into one.
    flat = _Flat(module, sample, watch, numbers=True)
    open_axes: dict[str, dict[int, str]] = {name: {} for name in sample.names}
    for place, axis in sorted(sizes.free):
        open_axes[sample.names[place]][axis] = f"size_{place}_{axis}"
    with _exporting(module, "the TorchScript exporter") as (folder, path):
        # Only a call shows the outputs, and this exporter wants their names beforehand.
        flat(module.tensors(sample))
        result = flat.result()
        names = _output_names(result, sample)
        # The exporter's own trace cannot enter a module that is TorchScript already.
        scripted = any(isinstance(it, torch.jit.ScriptModule) for it in flat.modules())
        arguments = (tuple(module.tensors(sample)),)
        torch.onnx.export(
            torch.jit.trace(flat, arguments, check_trace=False) if scripted else flat,
            arguments,
            str(path),
            input_names=sample.names,
            output_names=names,
            dynamic_axes=open_axes,
            opset_version=_OPSET,
            dynamo=False,
        )
        # The module may have caught the error that the watch raised.
        if watches[-1].failure is not None:
            raise watches[-1].failure
    sizes.unknown = bool(watches[-1].sizes_read)
    return Written(read_model(path, folder), result, names, sizes)


def _free_axes(module: Module, sample: Call) -> frozenset[Axis]:
    """Those that the module takes at another size: alone, or with the others of their size."""
    sizes, free = sample.axes(), set[Axis]()
    for size in {size for size in sizes.values() if size > 1}:
        alike = [axis for axis in sizes if sizes[axis] == size]
        firsts = [axis for axis in alike if axis[1] == 0]
        for group in dict.fromkeys(map(tuple, [alike, firsts, *([it] for it in alike)])):
            if not free.issuperset(group):
                with contextlib.suppress(ModuleFailsError):
                    module.run(sample.resized(group, size + 1))
                    free.update(group)
    return frozenset(free)


def _output_names(result: _trees.Tree, call: Call) -> list[str]:
    paths = _trees.paths(result).values()
    if not paths:
        raise ExporterError("it returns no tensor")
    named = [f"output.{it}" if it[:1].isdigit() else it or "output" for it in paths]
    return distinct(named, call.names)


def _name_ports(model: Any, inputs: list[str], outputs: list[str]) -> None:
    """Each output gets a node of its own, since two may be one tensor, or one may be a weight."""
    ir, graph = onnxscript.ir, model.graph
    taken = {*inputs, *outputs}
    nodes = ir.traversal.RecursiveGraphIterator(graph)
    for value in [it for node in nodes for it in node.outputs if it.name in taken]:
        value.name = f"inner/{value.name}"
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    for place, name in enumerate(outputs):
        value = graph.outputs[place]
        port = ir.Value(name=name, type=value.type, shape=value.shape)
        graph.append(ir.Node("", "Identity", [value], outputs=[port], name=f"output/{name}"))
        graph.outputs[place] = port


@contextlib.contextmanager
def _exporting(module: Module, exporter: str) -> Iterator[tuple[object, Path]]:
    """Gives a folder that lasts as long as it is referred to, and the path of a file in it."""
    folder = tempfile.TemporaryDirectory(prefix="gpuyard-torch-")
    # The exporters talk at length about what they are doing.
    talk, level = io.StringIO(), logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(talk),
            contextlib.redirect_stderr(talk),
            module.borrowed(),
        ):
            warnings.simplefilter("ignore")
            yield folder, Path(folder.name) / f"{module.name}.onnx"
    except (OSError, ExporterError):
        raise
    except Exception as cause:
        raise ExporterError(_explained(exporter, cause)) from cause
    finally:
        logging.disable(level)


def _explained(exporter: str, error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    kind = type(error).__name__
    if isinstance(error, DataLeavesTraceError) or kind == "GuardOnDataDependentSymNode":
        return (
            "its Python code depends on a tensor's values, as an `if` on a tensor does, and an "
            "export would keep one branch for all inputs (use torch.where or torch.cond)"
        )
    if isinstance(error, StateChangesError):
        return "it changes a parameter or a buffer when it is called"
    first_line = str(error).strip().partition("\n")[0]
    return f"{exporter} fails with {kind}: {first_line[:300]}"
