"""Exports for use outside `predict`, where there is no server to run their checks."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import _arrays, _model
from .._arrays import Array
from .._control import Control
from .._errors import InvalidArgumentError
from .._node import Node
from .._predicting.samples import as_array, as_input
from . import _trees
from ._calls import Axis, Call, bound
from ._exporters import ExporterError
from ._exports import Export, Exports

# The size that stands in for an open one.
_OPEN_SIZE = 5


class _LocalJudge:
    """Uses ONNX Runtime where it can, and otherwise ONNX's own evaluator, which is slow."""

    def __init__(self) -> None:
        self.control = Control(None)

    def run(self, export: Export, inputs: dict[str, Array]) -> list[Array]:
        source = export.written.source
        path, read = (
            str(source.files[0].content),
            {it.name: inputs[it.name] for it in source.inputs},
        )
        if "bfloat16" not in export.dtypes:
            with contextlib.suppress(Exception):
                import onnxruntime

                options = onnxruntime.SessionOptions()
                options.log_severity_level = 4
                session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
                return list(session.run(None, read))
        from onnx.reference import ReferenceEvaluator

        try:
            with np.errstate(all="ignore"):
                return [np.asarray(it) for it in ReferenceEvaluator(path).run(None, read)]
        except Exception as cause:
            raise ExporterError(f"an export fails to run: {str(cause)[:400]}") from cause


def export_for(exports: Exports, run: _model.Run, call: Call) -> _model.Model:
    return _unconditional(exports, call, call.first_axes()).model(run)


def call_on_nodes(
    exports: Exports, run: _model.Run, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    module = exports.module
    tree, leaves = bound(module.parameters, args, kwargs)
    operands = [it if isinstance(it, Node) else as_array(it) for it in leaves]
    call = Call(tree, len(args), [_sample_of(it) for it in operands])
    open_axes = frozenset(
        (place, axis)
        for place, operand in enumerate(operands)
        for axis, size in enumerate(operand.shape or ())
        if size is None
    )
    export = _unconditional(exports, call, open_axes)
    if not open_axes <= export.written.sizes.free:
        raise InvalidArgumentError(
            f"the module {module.name} does not work in the same way for every size of input; "
            "give its inputs whole shapes, or use pool.predict",
            "SHAPE_NOT_STATIC",
        )
    model, named = export.model(run), dict(zip(call.names, operands, strict=True))
    inputs = [named[port.name].astype(_arrays.wire_dtype(port.dtype)) for port in model.inputs]
    return _trees.build(export.written.result, model._nodes(inputs, (), None))


def _unconditional(exports: Exports, call: Call, varying: frozenset[Axis]) -> Export:
    """An export that is right for every size that it takes, since nothing will watch its calls."""
    judge = _LocalJudge()
    exports.refresh(judge.control)
    single = call.resized(varying, 1)

    def suits(export: Export) -> bool:
        sizes = export.written.sizes
        if sizes.has_conditions:
            return False
        return not (varying and varying <= sizes.free) or exports.serves(export, single, judge)

    return exports.find(call, judge, suits)


def _sample_of(operand: Any) -> Any:
    if not isinstance(operand, Node):
        return as_input(operand)
    if operand.shape is None:
        raise InvalidArgumentError(
            "a PyTorch module needs to know how many axes its inputs have; give them shapes",
            "SHAPE_NOT_STATIC",
        )
    shape = [_OPEN_SIZE if size is None else size for size in operand.shape]
    random, dtype = np.random.default_rng(1), _arrays.wire_dtype(operand._dtype)
    if "float" in dtype.name:
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    # 0 and 1 are valid as indices and as masks. A mask must not hide a whole row.
    values = np.asarray(random.integers(0, 2, shape))
    if shape:
        values[..., :1] = 1
    return values.astype(dtype)
