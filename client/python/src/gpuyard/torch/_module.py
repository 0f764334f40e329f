"""Module: the user's module, which gpuyard runs and traces without changing it."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .. import _arrays
from .._arrays import Array
from .._errors import FailedPreconditionError, InvalidArgumentError, invalid_request
from .._onnx_file import naming_file
from .._predicting.samples import as_array
from . import _trees
from ._calls import Call

# A prime, so that swapping the rows of a weight moves its values to other columns.
_CHECKSUM_COLUMNS = 1021
_DEEPEST_SETTING = 4
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class ModuleFailsError(InvalidArgumentError):
    """PyTorch itself cannot run the module on these inputs."""


class Module:
    """A module, or an exported program in the form of one.

    Attributes:
        source: What the user gave. Its exports are cached for as long as it lives.
        rows: The only number of samples that an exported program takes, if it has one.
    """

    def __init__(self, source: Any) -> None:
        if isinstance(source, str | os.PathLike):
            source = _load(os.fspath(source))
        # These wrappers only say how PyTorch should run the module.
        wrappers = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
        while isinstance(source, wrappers) or hasattr(source, "_orig_mod"):
            source = source.module if isinstance(source, wrappers) else source._orig_mod
        self.source, self.name, self.rows = source, type(source).__name__, None
        if isinstance(source, torch.export.ExportedProgram):
            self.inner, self.rows = source.module(), _fixed_rows(source)
        elif isinstance(source, torch.nn.Module):
            self.inner = source
        else:
            raise invalid_request(
                f"expected an nn.Module, an exported program or a .pt2 file, not a {self.name}"
            )
        try:
            self.signature = inspect.signature(self.inner.forward)
        except ValueError:  # A TorchScript module may have none.
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        parameters = self.signature.parameters.values()
        self.parameters = [it.name for it in parameters if it.kind in _POSITIONAL]

    def takes(self, *args: Any, **kwargs: Any) -> bool:
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError:
            return False
        return True

    def unsupported(self, problem: str) -> FailedPreconditionError:
        return FailedPreconditionError(f"the module {self.name} {problem}", "UNSUPPORTED_MODEL")

    def state(self) -> list[Any]:
        """Its parameters and buffers, and the tensors that are plain attributes."""
        modules = list(self.inner.modules())
        loose = [it for module in modules for it in vars(module).values() if torch.is_tensor(it)]
        return [*self.inner.parameters(), *self.inner.buffers(), *loose]

    def float_dtype(self) -> np.dtype[Any]:
        dtypes = (it.dtype for it in self.state() if it.is_floating_point())
        return _arrays.wire_dtype(str(next(dtypes, torch.float32)).removeprefix("torch."))

    def tensors(self, call: Call) -> list[Any]:
        """Copies, since a module may write to its inputs."""
        device = next((it.device for it in self.state()), "cpu")
        return [_to_torch(np.array(value, order="C")).to(device) for value in call.values]

    def run(self, call: Call, times: int = 1) -> list[dict[str, Any]]:
        """What PyTorch gives in that many calls in a row: arrays and constants, by their paths."""
        results = []
        with self.borrowed():
            for _ in range(times):
                try:
                    result = call.apply(self.inner, self.tensors(call))
                except Exception as cause:
                    raise ModuleFailsError(
                        f"the module {self.name} fails in PyTorch on these inputs: "
                        f"{type(cause).__name__}: {str(cause)[:500]}",
                        "MODEL_FAILED",
                    ) from cause
                tree, leaves = _trees.flatten(result)
                # A result may be a view of a buffer, which is about to be restored.
                results.append(by_path(tree, [as_array(leaf).copy() for leaf in leaves]))
        return results

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Inside, the module is in evaluation mode. Afterwards it is as it was."""
        modules = list(self.inner.modules())
        # Buffers and hooks live in dictionaries among a module's attributes.
        holders = [it for module in modules for it in (vars(module), *vars(module).values())]
        saved: list[tuple[Any, Any]] = [
            (it, it.copy()) for it in holders if isinstance(it, dict | list)
        ]
        weights = {id(it) for it in self.inner.parameters()}
        buffers = [(it, it.clone()) for it in self.state() if id(it) not in weights]
        modes = [getattr(module, "training", False) for module in modules]
        fused = torch.backends.mha.get_fastpath_enabled()
        try:
            # No exporter knows the fused attention, which gives zeros at padded positions.
            torch.backends.mha.set_fastpath_enabled(False)
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                # An exported program refuses eval(), and some modules change their weights in it.
                for module in modules:
                    module.training = False
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fused)
            # A TorchScript module keeps its mode outside its attributes.
            for module, mode in zip(modules, modes, strict=True):
                module.training = mode
            for holder, before in saved:
                if isinstance(holder, list):
                    holder[:] = before
                elif type(holder).__module__ in ("builtins", "collections"):
                    for key in holder.keys() - before.keys():
                        del holder[key]
                    holder.update(before)
            for buffer, before in buffers:
                if _checksum(buffer) != _checksum(before):
                    buffer.data.copy_(before)

    def settings(self) -> bytes:
        """Changes with the weights' shapes, the hooks, and the plain attributes."""
        described: list[object] = [(it.dtype, it.shape) for it in self.state()]
        # A program has no settings, and its module is a new object each time.
        for module in self.inner.modules() if self.inner is self.source else ():
            own = {
                name: value
                for name, value in vars(module).items()
                if name != "training" and (name[:1] != "_" or isinstance(value, int | float | str))
            }
            hooks = [*module._forward_hooks, *module._forward_pre_hooks]
            described.append((type(module), _setting(own, 0), hooks))
        return hashlib.sha256(repr(described).encode()).digest()

    def versions(self) -> list[object]:
        """Shows at a glance that a weight has changed, unless that was done through `.data`."""
        state = self.state()
        if any(torch.nn.parameter.is_lazy(it) or it.is_meta for it in state):
            raise self.unsupported("has weights with no values yet; call it once, or load them")
        return [(id(it), it.dtype, 0 if it.is_inference() else it._version) for it in state]

    def checksum(self) -> bytes:
        """Reads every weight."""
        return hashlib.sha256(b"".join(map(_checksum, self.state()))).digest()


def by_path(tree: _trees.Tree, leaves: list[Array]) -> dict[str, Any]:
    return {
        path: leaves[end.place] if isinstance(end, _trees.Leaf) else end.value
        for path, end in _trees.ends(tree)
    }


def _load(path: str) -> Any:
    with naming_file(f"exported program {path!r}", path):
        os.stat(path)
        try:
            return torch.export.load(path)
        except Exception as cause:
            raise invalid_request(f"PyTorch cannot load it: {str(cause)[:500]}") from cause


def _fixed_rows(program: Any) -> int | None:
    inputs = (it for it in program.graph.nodes if it.name in program.graph_signature.user_inputs)
    shapes = (getattr(node.meta.get("val"), "shape", ()) for node in inputs)
    rows = next((shape[0] for shape in shapes if shape), None)
    return rows if isinstance(rows, int) else None


def _to_torch(array: Array) -> Any:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


def _checksum(tensor: Any) -> bytes:
    """Sums on the tensor's own device, at the speed of its memory."""
    dense = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
    data = dense.contiguous().view(-1).view(torch.uint8)
    data = data.clone() if data.storage_offset() % 8 else data
    summed = len(data) - len(data) % (8 * _CHECKSUM_COLUMNS)
    found = bytes(data[summed:].cpu().numpy())
    if summed:
        found += bytes(
            data[:summed].view(torch.int64).view(-1, _CHECKSUM_COLUMNS).sum(0).cpu().numpy()
        )
    return hashlib.sha256(found).digest()


def _setting(value: Any, depth: int) -> object:
    """Plain data goes by its value, and anything else, such as a function, by its identity."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, hashlib.sha256(value.tobytes()).digest()
    if torch.is_tensor(value):
        # A module's own tensors are among its state.
        return _checksum(value) if depth > 1 else None
    if depth < _DEEPEST_SETTING:
        if isinstance(value, dict):
            return [(key, _setting(item, depth + 1)) for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [_setting(item, depth + 1) for item in value]
        if depth == 1 and hasattr(value, "__dict__") and not callable(value):
            return _setting(vars(value), depth + 1)  # Such as a Hugging Face configuration.
    return id(value)
