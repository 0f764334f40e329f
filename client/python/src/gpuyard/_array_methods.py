"""The methods of NumPy's arrays. Each calls NumPy's function, which hands a node to _numpy/."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ._shapes import Integers

Self = TypeVar("Self", bound="ArrayMethods")
Axes = Integers | None


class ArrayMethods:
    """Their arguments, results and dtypes are NumPy's."""

    __slots__ = ()

    def _numpy(self: Self, function: Callable[..., Any], *args: Any, **options: Any) -> Self:
        result: Self = function(self, *args, **options)
        return result

    def sum(
        self: Self, axis: Axes = None, dtype: DTypeLike | None = None, *more: Any, **options: Any
    ) -> Self:
        return self._numpy(np.sum, axis, dtype, *more, **options)

    def prod(
        self: Self, axis: Axes = None, dtype: DTypeLike | None = None, *more: Any, **options: Any
    ) -> Self:
        return self._numpy(np.prod, axis, dtype, *more, **options)

    def mean(
        self: Self, axis: Axes = None, dtype: DTypeLike | None = None, *more: Any, **options: Any
    ) -> Self:
        return self._numpy(np.mean, axis, dtype, *more, **options)

    def var(
        self: Self, axis: Axes = None, dtype: DTypeLike | None = None, *more: Any, **options: Any
    ) -> Self:
        return self._numpy(np.var, axis, dtype, *more, **options)

    def std(
        self: Self, axis: Axes = None, dtype: DTypeLike | None = None, *more: Any, **options: Any
    ) -> Self:
        return self._numpy(np.std, axis, dtype, *more, **options)

    def max(self: Self, axis: Axes = None, *more: Any, **options: Any) -> Self:
        return self._numpy(np.max, axis, *more, **options)

    def min(self: Self, axis: Axes = None, *more: Any, **options: Any) -> Self:
        return self._numpy(np.min, axis, *more, **options)

    def any(self: Self, axis: Axes = None, *more: Any, **options: Any) -> Self:
        return self._numpy(np.any, axis, *more, **options)

    def all(self: Self, axis: Axes = None, *more: Any, **options: Any) -> Self:
        return self._numpy(np.all, axis, *more, **options)

    def argmax(self: Self, axis: int | None = None, *more: Any, **options: Any) -> Self:
        return self._numpy(np.argmax, axis, *more, **options)

    def argmin(self: Self, axis: int | None = None, *more: Any, **options: Any) -> Self:
        return self._numpy(np.argmin, axis, *more, **options)

    def argsort(self: Self, axis: int | None = -1, **options: Any) -> Self:
        return self._numpy(np.argsort, axis, **options)

    def cumsum(
        self: Self, axis: int | None = None, dtype: DTypeLike | None = None, **options: Any
    ) -> Self:
        return self._numpy(np.cumsum, axis, dtype, **options)

    def cumprod(
        self: Self, axis: int | None = None, dtype: DTypeLike | None = None, **options: Any
    ) -> Self:
        return self._numpy(np.cumprod, axis, dtype, **options)

    def clip(self: Self, min: Any = None, max: Any = None, **options: Any) -> Self:
        return self._numpy(np.clip, min, max, **options)

    def round(self: Self, decimals: int = 0, **options: Any) -> Self:
        return self._numpy(np.round, decimals, **options)

    def __round__(self: Self, decimals: int = 0) -> Self:
        return self.round(decimals)

    def __lshift__(self: Self, count: Any) -> Self:
        return self._numpy(np.left_shift, count)

    def __rshift__(self: Self, count: Any) -> Self:
        return self._numpy(np.right_shift, count)

    def dot(self: Self, other: Any, **options: Any) -> Self:
        return self._numpy(np.dot, other, **options)

    def reshape(self: Self, *shape: Any, **options: Any) -> Self:
        return self._numpy(np.reshape, shape[0] if len(shape) == 1 else shape, **options)

    def ravel(self: Self, order: str = "C") -> Self:
        return self._numpy(np.ravel, order)

    flatten = ravel

    def transpose(self: Self, *axes: Any) -> Self:
        return self._numpy(np.transpose, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self: Self, axis1: int, axis2: int) -> Self:
        return self._numpy(np.swapaxes, axis1, axis2)

    @property
    def mT(self: Self) -> Self:
        return self.swapaxes(-1, -2)

    def squeeze(self: Self, axis: Axes = None) -> Self:
        return self._numpy(np.squeeze, axis)

    def take(self: Self, indices: Any, axis: int | None = None, **options: Any) -> Self:
        return self._numpy(np.take, indices, axis, **options)

    def repeat(self: Self, repeats: Integers, axis: int | None = None) -> Self:
        return self._numpy(np.repeat, repeats, axis)

    def diagonal(self: Self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Self:
        return self._numpy(np.diagonal, offset, axis1, axis2)

    def trace(self: Self, offset: int = 0, axis1: int = 0, axis2: int = 1, **options: Any) -> Self:
        return self._numpy(np.trace, offset, axis1, axis2, **options)

    def copy(self: Self, order: str = "C") -> Self:
        """A node never changes, so it is its own copy."""
        return self

    @property
    def real(self: Self) -> Self:
        return self

    def conj(self: Self) -> Self:
        return self
