"""Compares what an export gives with what PyTorch gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._arrays import Array
from ._calls import is_float

# The typical error that rounding explains, relative to the size of the values.
_TOLERANCES = {"bfloat16": 8e-2, "float16": 2e-2}
FULL_PRECISION = 1e-3
# One element may be off by this many times as much.
_OUTLIER = 20
# Values below this fraction of the tolerance are rounding noise, as is the mean of a normalization.
_NOISE = 1e-1
# Masks add numbers near a dtype's limit, which say nothing of the size of the others.
_MASKED = 1e4


def tolerance_for(dtypes: Iterable[str]) -> float:
    return max((_TOLERANCES.get(name, FULL_PRECISION) for name in dtypes), default=FULL_PRECISION)


def difference(
    actual: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float
) -> str | None:
    """Says how two results differ, or gives None if rounding explains it."""
    if list(actual) != list(expected):
        return f"the outputs are {list(actual)[:8]}, not {list(expected)[:8]}"
    for path, wanted in expected.items():
        got, label = actual[path], f"the output {path!r}" if path else "the output"
        if not isinstance(wanted, np.ndarray):
            if isinstance(wanted, int | float | str) and not np.array_equal(got, wanted):
                return f"{label} is {got}, not {wanted}"
        elif not isinstance(got, np.ndarray) or got.shape != wanted.shape:
            return f"{label} has shape {np.shape(got)}, not {wanted.shape}"
        elif got.dtype != wanted.dtype:
            return f"{label} is {got.dtype}, not {wanted.dtype}"
        elif wanted.size and not _close(got, wanted, tolerance):
            with np.errstate(all="ignore"):
                worst = np.abs(got.astype("float64") - wanted.astype("float64")).max()
            return f"{label} is off by up to {worst:.3g}"
    return None


def _close(actual: Array, expected: Array, tolerance: float) -> bool:
    if not is_float(expected):
        # Rounding may break a tie the other way, as in an argmax.
        return bool(np.mean(actual != expected) <= 4 * tolerance)
    actual, expected = actual.astype("float64"), expected.astype("float64")
    sizes = np.abs(expected)
    ordinary = sizes[sizes < _MASKED]
    scale = sizes + (ordinary.mean() if ordinary.size else 0) + _NOISE * tolerance
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(all="ignore"):
        errors = np.where(same, 0, np.abs(actual - expected) / scale)
        return bool(np.mean(errors**2) <= tolerance**2 and errors.max() <= _OUTLIER * tolerance)
