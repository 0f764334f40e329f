"""Finds or makes an export that is known to give what the module gives for a call."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch

from .. import _model
from .._arrays import Array
from .._control import Control
from .._errors import FailedPreconditionError, InternalError, InvalidArgumentError
from . import _comparing
from ._calls import Axis, Call, Shapes, axes_to_vary, is_float
from ._exporters import ExporterError, Written, with_torch_export, with_tracer
from ._module import Module, ModuleFailsError, by_path
from ._widening import widened

# Sizes of 0 and 1 are special to exporters, so these are the least that differ and are not.
_TRACED_SIZE = 3
_CHECKED_SIZE = 2
# Each holds a copy of the weights on the disk.
_MOST_EXPORTS = 16
_MOST_REMEMBERED_SHAPES = 4096
# Each costs every `predict` one small call in PyTorch.
_MOST_WITNESSES = 2
_REPEAT_TOLERANCE = 1e-6

# PyTorch's exporters keep their state in globals.
_exporting = threading.Lock()


class Judge(Protocol):
    """Runs exports, for their checks."""

    control: Control

    def run(self, export: Export, inputs: dict[str, Array]) -> list[Array]: ...


@dataclass(eq=False)
class Export:
    """An ONNX file, and what its checks have shown.

    Attributes:
        kind: That of the calls which it takes.
        rows: The axes that a check may shorten, since they seem to count the samples.
        cast: The dtype that the module needs its float inputs in, if they come in another.
        dtypes: Those of the module's weights and inputs.
    """

    written: Written
    kind: object
    rows: frozenset[Axis]
    cast: np.dtype[Any] | None
    dtypes: frozenset[str]
    can_split: bool | None = None
    # For each case of sizes, the sets of axes that differed from the trace in a check that passed.
    passed: dict[object, list[frozenset[Axis]]] = field(default_factory=dict)
    serves: dict[Shapes, bool] = field(default_factory=dict)
    _models: dict[str, _model.Model] = field(default_factory=dict)

    def model(self, run: _model.Run) -> _model.Model:
        if run not in self._models:
            source = self.written.source
            narrow = run != "split" and "bfloat16" in self.dtypes
            self._models[run] = _model.Model(widened(source) if narrow else source, run)
        return self._models[run]


@dataclass
class _Cache:
    """It must not refer to its module, which could then never be collected."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    settings: bytes = b""
    versions: list[object] = field(default_factory=list)
    checksum: bytes = b""
    exports: list[Export] = field(default_factory=list)
    # For each kind of call, a few samples and what the module gave for them when it was exported.
    witnesses: list[tuple[Call, dict[str, Any]]] = field(default_factory=list)


_caches: dict[int, _Cache] = {}


class Exports:
    """The exports of a module. Every handle on one module shares them."""

    def __init__(self, source: Any) -> None:
        self.module = Module(source)
        key, fresh = id(self.module.source), _Cache()
        self._cache = _caches.setdefault(key, fresh)
        if self._cache is fresh:
            weakref.finalize(self.module.source, _caches.pop, key)

    def refresh(self, control: Control, *, quickly: bool = False) -> None:
        """Forgets the exports if the module has changed. `quickly` trusts PyTorch to know that."""
        cache, module = self._cache, self.module
        with control.holding(cache.lock, "another thread to export the module"):
            versions = module.versions()
            if quickly and versions == cache.versions and cache.exports:
                return
            settings, checksum = module.settings(), module.checksum()
            if (settings, checksum) != (cache.settings, cache.checksum) or self._acts_otherwise():
                cache.exports, cache.witnesses = [], []
            cache.settings, cache.versions, cache.checksum = settings, versions, checksum

    def _acts_otherwise(self) -> bool:
        """Its code may read globals, closures and classes, so only running it shows all changes."""
        try:
            return any(
                _comparing.difference(self.module.run(call)[0], result, _REPEAT_TOLERANCE)
                for call, result in self._cache.witnesses
            )
        except ModuleFailsError:
            return True

    def last_call(self) -> Call | None:
        """Inputs like those of its latest export."""
        return self._cache.witnesses[-1][0] if self._cache.witnesses else None

    def _keep_witness(self, call: Call) -> None:
        cache = self._cache
        if all(call.kind != known.kind for known, _ in cache.witnesses):
            witness = call, self.module.run(call)[0]
            cache.witnesses = [*cache.witnesses[1 - _MOST_WITNESSES :], witness]

    def find(
        self, call: Call, judge: Judge, suits: Callable[[Export], bool] = lambda _: True
    ) -> Export:
        cache = self._cache
        with judge.control.holding(cache.lock, "another thread to export the module"):
            kind = call.kind
            known = [export for export in cache.exports if export.kind == kind]
            for export in known:
                if suits(export) and self.serves(export, call, judge):
                    return export
            problems: dict[str, Exception] = {}
            for export in self._new_exports(call, judge, known, problems):
                cache.exports = [*cache.exports[1 - _MOST_EXPORTS :], export]
                if suits(export) and self.serves(export, call, judge):
                    return export
        causes = "; and ".join(problems) or "no export gives PyTorch's results for these inputs"
        raise FailedPreconditionError(
            f"the module {self.module.name} cannot be exported: {causes}. Change that part, or "
            "run the module in PyTorch under a lease",
            "EXPORT_FAILED",
        ) from next(iter(problems.values()), None)

    def _new_exports(
        self, call: Call, judge: Judge, known: list[Export], problems: dict[str, Exception]
    ) -> Iterator[Export]:
        """Each has passed its first check. Those that leave the most sizes free come first."""
        module = self.module
        exporters = [with_torch_export, with_tracer]
        if any(isinstance(it, torch.nn.RNNBase) for it in module.inner.modules()):
            exporters.reverse()
        tried = {export.written.sizes.traced for export in known if export.written.sizes.free}
        failed = set()
        for sample, other, rows, cast, free in self._samples(call, tried):
            dtypes = frozenset(it.dtype.name for it in sample.values) | {
                str(it.dtype).removeprefix("torch.") for it in module.state()
            }
            self._check_repeatable(other, dtypes)
            for exporter in exporters:
                if (exporter, free) in failed:
                    continue
                try:
                    with judge.control.holding(_exporting, "another thread to export a module"):
                        written = exporter(module, sample, call.shapes, free)
                    if written is None:
                        break
                    export = Export(written, call.kind, rows, cast, dtypes)
                    self._check(export, other, judge)
                    if any(map(_is_uniform, other.values)):
                        # Many wrong exports are right for a batch of zeros.
                        self._check_if_valid(export, other.with_other_values(), judge)
                except ExporterError as problem:
                    problems[str(problem)] = problem
                    failed.add((exporter, free))
                else:
                    self._keep_witness(sample)
                    yield export
                    break

    def _samples(
        self, call: Call, tried: set[Shapes]
    ) -> Iterator[tuple[Call, Call, frozenset[Axis], np.dtype[Any] | None, bool]]:
        """Gives inputs to trace with and others to check with, which the module takes in PyTorch.

        With them come the `rows` and the `cast` of their export, and whether to leave sizes free.
        """
        call = call.resized((), 0)
        dtype = self.module.float_dtype()
        mixed = any(is_float(it) and it.dtype != dtype for it in call.values)
        for axes, rows in axes_to_vary(call):
            sample, other = call.resized(axes, _TRACED_SIZE), call.resized(axes, _CHECKED_SIZE)
            if axes and sample.shapes in tried:
                continue
            failure = None
            for cast in (None, dtype) if mixed else (None,):
                if cast is not None:
                    sample, other = sample.with_floats_as(cast), other.with_floats_as(cast)
                try:
                    traced = self._to_trace(sample)
                    self.module.run(other)
                except ModuleFailsError as error:
                    failure = error
                    continue
                if sample.shapes not in tried:
                    yield traced, other, rows, cast, True
                if not axes:
                    yield traced, other, rows, cast, False
                break
            else:
                if not axes and failure is not None:
                    raise failure

    def _to_trace(self, sample: Call) -> Call:
        """Other values, unless the module takes only the user's own."""
        other = sample.with_other_values()
        try:
            self.module.run(other)
        except ModuleFailsError:
            self.module.run(sample)
            return sample
        return other

    def _check_repeatable(self, call: Call, dtypes: frozenset[str]) -> None:
        first, second = self.module.run(call, times=2)
        if found := _comparing.difference(second, first, _comparing.tolerance_for(dtypes)):
            raise self.module.unsupported(
                f"gives another result when it is called again in evaluation mode ({found}), so "
                "it is random or keeps state; make the random numbers or the state its inputs"
            )

    def serves(self, export: Export, call: Call, judge: Judge) -> bool:
        shapes = call.shapes
        if shapes not in export.serves:
            if len(export.serves) >= _MOST_REMEMBERED_SHAPES:
                export.serves.clear()
            export.serves[shapes] = self._passes(export, call, judge)
        return export.serves[shapes]

    def _passes(self, export: Export, call: Call, judge: Judge) -> bool:
        """Checks the export again where the sizes differ in a new way from those checked so far."""
        sizes = export.written.sizes
        if sizes.case_of(call.shapes) is None:
            return False
        rows = {call.axes()[axis] for axis in export.rows}
        # Two samples show as much as all of them, and PyTorch may be running on a CPU.
        shorter = export.rows if len(rows) == 1 and max(rows) > _CHECKED_SIZE else frozenset()
        shapes = tuple(
            tuple(_CHECKED_SIZE if (place, axis) in shorter else n for axis, n in enumerate(shape))
            for place, shape in enumerate(call.shapes)
        )
        if sizes.unknown or sizes.case_of(shapes) is None:
            shorter, shapes = frozenset(), call.shapes
        changed = sizes.changed(shapes)
        if any(changed <= it for it in export.passed.get(sizes.case_of(shapes), ())):
            return True
        other = call.resized(shorter, _CHECKED_SIZE)
        other = other if export.cast is None else other.with_floats_as(export.cast)
        try:
            self._check(export, other, judge)
        except (ExporterError, ModuleFailsError):
            return False
        return True

    def _check_if_valid(self, export: Export, call: Call, judge: Judge) -> None:
        try:
            self._check(export, call, judge)
        except ModuleFailsError:
            return

    def _check(self, export: Export, call: Call, judge: Judge) -> None:
        written = export.written
        case = written.sizes.case_of(call.shapes)
        if case is None:
            return  # The export branched the other way. `_passes` checks it on the call itself.
        (expected,) = self.module.run(call)
        try:
            outputs = judge.run(export, dict(zip(call.names, call.values, strict=True)))
        except (InvalidArgumentError, InternalError) as error:
            if error.reason in ("INVALID_DEVICE", "INVALID_REQUEST", "LIMIT_EXCEEDED"):
                raise
            raise ExporterError(f"an export fails to run: {error.message[:400]}") from error
        tolerance = _comparing.tolerance_for(export.dtypes)
        if any(it.is_cuda for it in self.module.state()):
            tolerance = max(tolerance, _comparing.tolerance_for(["float16"]))  # It may use TF32.
        if found := _comparing.difference(by_path(written.result, outputs), expected, tolerance):
            raise ExporterError(f"an export does not give PyTorch's results ({found})")
        export.passed.setdefault(case, []).append(written.sizes.changed(call.shapes))


def _is_uniform(array: Array) -> bool:
    return is_float(array) and array.size > 0 and bool((array == array.flat[0]).all())
