"""Gives what one call of an ONNX model would, in batches wherever they give the same."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _arrays, _shapes
from .._arrays import Array
from .._errors import Error, InternalError, InvalidArgumentError, ResourceExhaustedError
from .._graph import as_graph
from .._model import Model
from .._residents import ResidentTensor
from . import batches
from .batches import Choice, Step
from .calls import Batch, Caller
from .cuts import Cut, possible_cuts
from .outline import outline_of
from .samples import as_input
from .trial import NotBatchableError, Rows, Trial

_TRIAL_BATCH_SIZE = 4


class Predictor:
    """See `batches.Predictor`."""

    def __init__(self, caller: Caller, model: Model, outputs: Choice, keep: Choice) -> None:
        names = [port.name for port in model.outputs]
        self._caller, self._model = caller, model
        self._names = [batches.one_of(names, key) for key in batches.listed(outputs)] or names
        self._keep = [batches.one_of(names, key) for key in batches.listed(keep)]
        self._single = len(self._names) == 1 and not isinstance(outputs, list | tuple)

    def holds_batches(self, items: Sequence[Any]) -> bool:
        ranks = [None if port.shape is None else len(port.shape) for port in self._model.inputs]
        return batches.holds_batches(items, ranks)

    def whole(self, x: Any, batch_size: int) -> Any:
        return self._call(x).whole(batch_size)

    def pieces(self, x: Any, batch_size: int) -> Iterator[Any]:
        return self._call(x).pieces(batch_size)

    def step(self, batch: Any) -> Step:
        if isinstance(batch, list | tuple) and self.holds_batches([batch]):
            # A loader's batch is a list, which may end with labels.
            count = len(self._model.inputs)
            batch = batch[0] if count == 1 else batch[:count]
        return self._call(batch).step()

    def _call(self, x: Any) -> ModelCall:
        model = self._model
        several = isinstance(x, list | tuple) and len(model.inputs) > 1
        fed = model._fed(x)
        values = model._in_order(tuple(x) if several else (x,), fed)
        inputs = {port.name: value for port, value in zip(model._ports(fed), values, strict=True)}
        return ModelCall(self._caller, model, inputs, self._names, self._keep, self._pack)

    def _pack(self, outputs: dict[str, Any]) -> Any:
        return outputs[self._names[0]] if self._single else [outputs[it] for it in self._names]


class ModelCall:
    """A model with its inputs, and the outputs that are wanted of it."""

    def __init__(
        self,
        caller: Caller,
        model: Model,
        inputs: dict[str, Any],
        names: Sequence[str],
        keep: Sequence[str],
        pack: Callable[[dict[str, Any]], Any],
    ) -> None:
        batches.check_kept(keep, names)
        self._caller, self._model, self._pack_named = caller, model, pack
        ports = model._ports(model._fed(inputs))
        given = {port.name: as_input(inputs[port.name]) for port in ports}
        for port in ports:
            if isinstance(value := given[port.name], np.ndarray):
                given[port.name] = _arrays.convert(value, port.dtype)
        graph = as_graph({name: model._by_itself(inputs)[name] for name in names})
        self._whole = Batch(graph, given, tuple(dict.fromkeys(keep)))

    @property
    def batch(self) -> Batch:
        """All of it as one job."""
        return self._whole

    def whole(self, batch_size: int) -> Any:
        return self._pack(self._outputs(batch_size))

    def pieces(self, batch_size: int) -> Iterator[Any]:
        obstacles: list[Exception] = []
        plan = next(self._plans(batch_size, obstacles), None)
        if plan is None:
            yield self._pack(self._in_one_call(obstacles))
            return
        for number, outputs in enumerate(plan.stream(self._caller)):
            yield self._pack(plan.unpadded(number, outputs))
        self._caller.weigh(self._whole)

    def step(self) -> Step:
        whole = self._whole
        if self._fixed_cut() is not None:
            return Step(self._outputs(1), whole.inputs, self._pack, self._batch_axes)
        return Step(whole, whole.inputs, self._pack, self._batch_axes)

    def _pack(self, outputs: Sequence[Any]) -> Any:
        return self._pack_named(dict(zip(self._whole.graph.outputs, outputs, strict=True)))

    def _cuts(self) -> list[Cut]:
        """What is on the server, or is to stay there, is never cut."""
        inputs = self._whole.inputs
        if self._whole.keep or any(isinstance(it, ResidentTensor) for it in inputs.values()):
            return []
        return possible_cuts(self._model.inputs, inputs, outline_of(self._model._source).symbols)

    def _fixed_cut(self) -> Cut | None:
        """How to cut inputs that have another number of samples than the model takes."""
        fits = all(
            size in (None, length)
            for port in self._model.inputs
            for size, length in zip(
                port.shape or (), self._whole.inputs[port.name].shape, strict=False
            )
        )
        return None if fits else next((cut for cut in self._cuts() if cut.fixed_size), None)

    def _plans(self, batch_size: int, obstacles: list[Exception]) -> Iterator[_Plan]:
        """The ways to cut the inputs that pass a trial. `obstacles` gets why the others fail."""
        for cut in self._cuts():
            if cut.fixed_size is None and cut.samples <= batch_size:
                return
            try:
                yield self._plan(cut, cut.fixed_size or batch_size)
            except NotBatchableError as obstacle:
                obstacles.append(obstacle)

    def _outputs(self, batch_size: int) -> list[Array]:
        obstacles: list[Exception] = []
        for plan in self._plans(batch_size, obstacles):
            results = list(plan.stream(self._caller))
            self._caller.weigh(self._whole)
            try:
                return plan.joined(results)
            except NotBatchableError as obstacle:
                obstacles.append(obstacle)
        return self._in_one_call(obstacles)

    def _in_one_call(self, obstacles: list[Exception]) -> list[Array]:
        if (cut := self._fixed_cut()) is not None:
            raise _refusal(self._model, self._whole, cut, obstacles[0])
        try:
            (outputs,) = self._caller.stream([self._whole], 1)
        except ResourceExhaustedError as error:
            if obstacles:
                error.message += (
                    f". predict sent all samples in one call, because {obstacles[0]}; "
                    "if separate batches will do, pass an iterator of them"
                )
            raise
        return outputs

    def _batch_axes(self) -> list[Rows | None] | None:
        with contextlib.suppress(InvalidArgumentError):
            for cut in self._cuts():
                with contextlib.suppress(NotBatchableError):
                    return self._plan(cut, cut.fixed_size or _TRIAL_BATCH_SIZE).layouts
        return None

    def _plan(self, cut: Cut, size: int) -> _Plan:
        outline, graph = outline_of(self._model._source), self._whole.graph
        # A trial can miss this, since only the samples at the ends of a range move its scale. A
        # model that takes one sample at a time has no other way to run.
        if outline.quantizes and cut.fixed_size != 1:
            raise NotBatchableError("it is quantized dynamically, with one scale for a whole batch")
        if cut.fixed_size == 1 and (op := outline.mixing_op(cut.axes)):
            raise NotBatchableError(f"its {op} works across the batch axis")
        inputs, samples = dict(self._whole.inputs), cut.samples
        if samples == 0:
            # A model of a fixed size needs something to run on, to show its outputs' shapes.
            for name, axis in cut.axes.items():
                inputs[name] = np.insert(inputs[name], 0, 0, axis)
            cut = cut._replace(samples=1)
        try:
            trial = Trial(cut, inputs, size, lambda it: self._caller.trial(Batch(graph, {**it})))
        except (InvalidArgumentError, InternalError) as error:
            raise NotBatchableError(f"a batch fails: {error.message}") from error
        likely = outline.follow(cut.axes)
        layouts = [
            trial.rows_of(output, name, likely[name]) if name in likely else None
            for output, name in enumerate(graph.outputs)
        ]
        starts = range(0, cut.samples, size)
        real = [min(size, samples - start) for start in starts]
        # A last sample by itself is doubled, since some models squeeze away every axis of size 1.
        sizes = [cut.fixed_size or max(count, min(size, 2)) for count in real]
        return _Plan(Batch(graph, inputs), cut, trial, layouts, starts, sizes, real)


class _Plan(NamedTuple):
    """Batches that a trial has found to give what one call would."""

    whole: Batch
    cut: Cut
    trial: Trial
    # None for an output that does not depend on the samples.
    layouts: list[Rows | None]
    starts: range
    sizes: list[int]
    # How many samples of each batch are not padding.
    real: list[int]

    def stream(self, caller: Caller) -> Iterator[list[Array]]:
        return caller.stream(map(self._batch, self.starts, self.sizes), len(self.starts))

    def unpadded(self, number: int, outputs: list[Array]) -> list[Array]:
        return [
            array if rows is None else rows.first(array, self.real[number])
            for rows, array in zip(self.layouts, outputs, strict=True)
        ]

    def joined(self, results: list[list[Array]]) -> list[Array]:
        outputs = []
        for output, column in enumerate(zip(*results, strict=True)):
            name, rows = self.whole.graph.outputs[output], self.layouts[output]
            parts = list(zip(column, self.sizes, self.real, strict=True))
            outputs.append(
                column[0] if rows is None else self.trial.join(output, name, rows, parts)
            )
        return outputs

    def _batch(self, start: int, size: int) -> Batch:
        end, samples = start + size, self.cut.samples
        rows = slice(start, end) if end <= samples else np.arange(start, end).clip(max=samples - 1)
        return Batch(self.whole.graph, self.cut.take(self.whole.inputs, rows))


def _refusal(model: Model, whole: Batch, cut: Cut, obstacle: Exception) -> Error:
    if isinstance(obstacle.__cause__, Error):
        return obstacle.__cause__
    port = next(port for port in model.inputs if port.name in cut.axes)
    return InvalidArgumentError(
        f"the model's input {port.name!r} takes shape {_shapes.text(port.shape)}, not "
        f"{_shapes.text(whole.inputs[port.name].shape)}, and predict cannot work in batches of "
        f"{cut.fixed_size} because {obstacle}; pass inputs of the model's own shape, or export it "
        "with a free batch size",
        "NOT_BATCHABLE",
    )
