"""Model: a PyTorch module that runs in `predict`, or as nodes of a larger graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import _model
from .._errors import FailedPreconditionError
from .._ops import building
from .._predicting.batches import Choice, Predictor
from .._predicting.calls import Batch, Caller


class Model:
    """A PyTorch module, from `gy.torch.model`. Pass it to `predict` or `run`, or call it on nodes.

    It is exported when it first meets inputs, and again after its weights have changed.
    """

    def __init__(self, source: Any, run: _model.Run) -> None:
        building.choice(run, "run", "auto", "whole", "split")
        try:
            from ._exports import Exports
        except ModuleNotFoundError as cause:
            raise FailedPreconditionError(
                f"running a PyTorch module needs the package {cause.name}; install torch, onnx "
                "and onnxscript, which is what gpuyard[torch] does",
                "MISSING_PACKAGE",
            ) from cause
        self._exports = Exports(source)
        self._run = run

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes nodes, and gives nodes, where the module takes and gives tensors.

        The nodes hold the weights that the module has now.
        """
        from ._standalone import call_on_nodes

        return call_on_nodes(self._exports, self._run, args, kwargs)

    def export(self, *args: Any, **kwargs: Any) -> _model.Model:
        """Gives the checked ONNX model for arguments like these, as `gy.model` would."""
        from ._calls import call_of
        from ._standalone import export_for

        call = call_of(self._exports.module.parameters, args, kwargs)
        return export_for(self._exports, self._run, call)

    def __repr__(self) -> str:
        return f"<torch.Model {self._exports.module.name}>"

    def _to_publish(self, example: Any) -> _model.Model:
        from ._examples import example_call
        from ._standalone import export_for

        return export_for(self._exports, self._run, example_call(self._exports, example))

    def _job(self, caller: Caller, inputs: Mapping[str, Any]) -> Batch:
        from ._predictor import ModulePredictor

        return ModulePredictor(caller, self._exports, self._run, None, None).job(inputs)

    def _predictor(self, caller: Caller, outputs: Choice, keep: Choice) -> Predictor:
        from ._predictor import ModulePredictor

        return ModulePredictor(caller, self._exports, self._run, outputs, keep)


def model(source: Any, *, run: _model.Run = "auto") -> Model:
    """Takes an `nn.Module`, a `torch.export.ExportedProgram`, or a .pt2 file's path.

    `run` is as for `gy.model`.
    """
    return Model(source, run)
