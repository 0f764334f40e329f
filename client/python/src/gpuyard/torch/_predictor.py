"""`Pool.predict` for a PyTorch module."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _model
from .._arrays import Array
from .._errors import invalid_request
from .._graph import as_graph
from .._predicting import batches
from .._predicting.batches import Choice, Step
from .._predicting.calls import Batch, Caller
from .._predicting.onnx_model import ModelCall
from .._predicting.samples import as_array
from . import _trees
from ._calls import Call, call_of
from ._exports import Export, Exports


class ModulePredictor:
    """See `batches.Predictor`. It is also the `Judge` of its exports, which the server runs."""

    def __init__(
        self, caller: Caller, exports: Exports, run: _model.Run, outputs: Choice, keep: Choice
    ) -> None:
        self.control = caller.control
        self._caller, self._exports, self._module = caller, exports, exports.module
        self._run, self._outputs, self._keep = run, outputs, batches.listed(keep)
        self._stays_on_server = bool(self._keep)
        self._refreshed = False

    def holds_batches(self, items: Sequence[Any]) -> bool:
        """A tuple is always the module's arguments. A list is if it cannot be batches."""
        if not isinstance(items, list) or not items or _holds_numbers(items):
            return False
        if not all(map(batches.is_array, items)):
            return not any(map(batches.is_array, items))
        if len(items) == 1 or not self._module.takes(*items):
            return True
        types = {(str(item.dtype), len(item.shape)) for item in items}
        if len(types) > 1 or not self._module.takes(items[0]):
            return False
        if len({tuple(item.shape) for item in items}) > 1:
            return True
        raise invalid_request(
            f"this list of {len(items)} tensors could be the arguments of {self._module.name}, or "
            "batches for it; pass a tuple for arguments, or iter(...) for batches"
        )

    def whole(self, x: Any, batch_size: int) -> Any:
        return self._model_call(x).whole(batch_size)

    def pieces(self, x: Any, batch_size: int) -> Iterator[Any]:
        yield from self._model_call(x).pieces(batch_size)

    def step(self, batch: Any) -> Step:
        if isinstance(batch, list | tuple) and batch and not _holds_numbers(batch):
            # A loader's batch is a list, which may end with labels that the module does not take.
            lengths = (n for n in range(len(batch), 0, -1) if self._module.takes(*batch[:n]))
            batch = tuple(batch[: next(lengths, len(batch))])
            batch = batch[0] if isinstance(batch[0], Mapping) else batch
        return self._model_call(batch).step()

    def job(self, inputs: Mapping[str, Any]) -> Batch:
        return self._model_call(inputs).batch

    def run(self, export: Export, inputs: dict[str, Array]) -> list[Array]:
        return self._caller.trial(Batch(as_graph(self._model_of(export)), inputs))

    def _call(self, x: Any) -> Call:
        module = self._module
        if isinstance(x, Mapping):
            named = all(isinstance(key, str) for key in x)
            if named and (
                module.takes(**x) or not module.takes(x) or set(x) & {*module.parameters}
            ):
                return call_of(module.parameters, (), x)
            return call_of(module.parameters, (x,), {})
        if isinstance(x, list | tuple) and not _holds_numbers(x):
            return call_of(module.parameters, x, {})
        return call_of(module.parameters, (x if batches.is_array(x) else as_array(x),), {})

    def _model_call(self, x: Any) -> ModelCall:
        call = self._call(x)
        self._stays_on_server |= call.is_resident
        if not self._refreshed:
            # Reading every weight for each token of a generation would cost more than the token.
            self._exports.refresh(self.control, quickly=call.is_resident)
            self._refreshed = True
        rows = self._module.rows
        # ModelCall cuts and pads the samples for a program that takes a fixed number of them.
        fitted = call if rows is None or call.is_resident else call.resized(call.first_axes(), rows)
        export = self._exports.find(fitted, self)
        result, names = export.written.result, export.written.names
        chosen = [_trees.part(result, key) for key in batches.listed(self._outputs)] or [result]
        places = {place: names[place] for part in chosen for place in _trees.paths(part)}
        if not places:
            raise invalid_request(f"the output {self._outputs!r} holds no tensor")
        kept = [
            names[end.place]
            for key in self._keep
            for _, end in _trees.ends(_trees.part(result, key))
            if isinstance(end, _trees.Leaf) and end.kind == "tensor"
        ]

        def pack(outputs: dict[str, Any]) -> Any:
            leaves = {place: outputs[name] for place, name in places.items()}
            parts = [_trees.build(part, leaves) for part in chosen]
            return parts if isinstance(self._outputs, list | tuple) else parts[0]

        inputs = dict(zip(call.names, call.values, strict=True))
        model = self._model_of(export)
        return ModelCall(self._caller, model, inputs, list(places.values()), kept, pack)

    def _model_of(self, export: Export) -> _model.Model:
        """A whole model passes its tensors through the host, and takes float32 for bfloat16."""
        if self._run == "auto" and (self._stays_on_server or "bfloat16" in export.dtypes):
            if export.can_split is None:
                export.can_split = self._caller.can_split(export.written.source)
            if export.can_split:
                return export.model("split")
        return export.model(self._run)


def _holds_numbers(items: Any) -> bool:
    while isinstance(items, list | tuple) and items:
        if not all(isinstance(it, list | tuple | int | float | np.generic) for it in items):
            return False
        items = items[0]
    return isinstance(items, int | float | np.generic)
