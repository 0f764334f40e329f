"""The sizes of input for which an export is the module, as far as its exporter knows."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch

from ._calls import Axis, Shapes, axes_of

_PYTORCH = os.path.dirname(torch.__file__) + os.sep


@dataclass
class Sizes:
    """What an export assumes of its inputs' sizes.

    Attributes:
        traced: The shapes of the trace.
        free: The axes whose size may differ from the trace's.
        formulas: The size that an axis must have, in terms of `symbols`.
        branches: Conditions on which the module's own code branched. Where one is false, the export
            holds the wrong branch.
        assumptions: Conditions from inside PyTorch's ops. Most have no bearing on the export.
        unknown: Whether the module's code read sizes in a way that left no condition.
    """

    traced: Shapes
    free: frozenset[Axis]
    symbols: dict[Any, Axis] = field(default_factory=dict)
    formulas: dict[Axis, Any] = field(default_factory=dict)
    branches: list[Any] = field(default_factory=list)
    assumptions: list[Any] = field(default_factory=list)
    unknown: bool = False

    @property
    def has_conditions(self) -> bool:
        return bool(self.free and (self.branches or self.unknown))

    def case_of(self, shapes: Shapes) -> object | None:
        """None if the export cannot serve these shapes. One check covers all shapes of a case.

        PyTorch traces as if no free size were 0 or 1, so those make cases of their own.
        """
        sizes, traced = axes_of(shapes), axes_of(self.traced)
        if any(size != traced[axis] for axis, size in sizes.items() if axis not in self.free):
            return None
        if self.unknown:
            return shapes
        values = {symbol: sympy.Integer(sizes[axis]) for symbol, axis in self.symbols.items()}
        if any(formula.xreplace(values) != sizes[axis] for axis, formula in self.formulas.items()):
            return None
        small = {symbol for symbol, value in values.items() if value < 2}
        broken = [it for it in self.branches if not _holds(it, values)]
        if any(not it.free_symbols & small for it in broken):
            return None
        broken += [it for it in self.assumptions if not _holds(it, values)]
        return frozenset(broken), frozenset((it, sizes[it]) for it in self.free if sizes[it] < 2)

    def changed(self, shapes: Shapes) -> frozenset[Axis]:
        traced = axes_of(self.traced)
        return frozenset(axis for axis, size in axes_of(shapes).items() if size != traced[axis])


def _holds(condition: Any, values: dict[Any, Any]) -> bool:
    try:
        return bool(condition.xreplace(values))
    except (TypeError, ArithmeticError, AssertionError):  # Such as a division by a size of 0.
        return False


def sizes_of(program: Any, traced: Shapes) -> Sizes:
    """Reads the guards that `torch.export` gathered, which an ONNX file does not keep."""
    inputs = (it for it in program.graph.nodes if it.name in program.graph_signature.user_inputs)
    shapes: Sequence[Any] = [node.meta["val"].shape for node in inputs]
    symbolic = {
        (place, axis): size.node
        for place, shape in enumerate(shapes)
        for axis, size in enumerate(shape)
        if isinstance(size, torch.SymInt) and not size.node.expr.is_number
    }
    sizes = Sizes(traced, frozenset(symbolic))
    for axis, node in symbolic.items():
        if node.expr.is_Symbol and node.expr not in sizes.symbols:
            sizes.symbols[node.expr] = axis
        else:
            sizes.formulas[axis] = node.expr
    if symbolic:
        known = next(iter(symbolic.values())).shape_env
        for guard in known.guards:
            condition = known.replace(guard.expr)
            if condition.free_symbols and condition.free_symbols <= sizes.symbols.keys():
                place = getattr(guard.sloc.framework_loc, "filename", "")
                inside = place.startswith(_PYTORCH)
                (sizes.assumptions if inside else sizes.branches).append(condition)
    sizes.unknown = any(it.free_symbols - sizes.symbols.keys() for it in sizes.formulas.values())
    return sizes
