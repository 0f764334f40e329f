"""From whatever the user holds to NumPy arrays, and from those to the bytes that travel."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _api
from ._errors import Error, FailedPreconditionError, InvalidArgumentError

Array: TypeAlias = NDArray[Any]

# These have no dtype that their writer chose, so they take the one that is wanted of them.
PLAIN_VALUES = (int, float, list, tuple, range, np.generic)

# The most elements that the server works out while planning. Shapes are nearly always integers.
_MOST_FOLDED = 4096

_NATIVE = ("float32", "float64", "float16", "int32", "int64", "uint8", "int8", "bool")
_NAMES = (*_NATIVE, "bfloat16")
_WIRE_DTYPES: dict[str, np.dtype[Any]] = {n: np.dtype(n).newbyteorder("<") for n in _NATIVE}
# `dtype.name` takes microseconds.
_NAME_BY_DTYPE = {form: n for n in _NATIVE for form in (np.dtype(n), np.dtype(n).newbyteorder())}


def dtype_name(dtype: DTypeLike) -> str:
    """The API's name for a dtype, or for anything that NumPy takes as one."""
    if isinstance(dtype, str) and dtype in _NAMES:
        return dtype
    try:
        name = "None" if dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError):
        name = str(dtype)
    if name not in _NAMES:
        raise InvalidArgumentError(
            f"dtype {name} is not supported; use one of {', '.join(_NAMES)}", "DTYPE_MISMATCH"
        )
    return name


def has_numpy_dtype(array: Array) -> bool:
    """True for the supported dtypes that NumPy itself has: all but bfloat16."""
    return array.dtype in _NAME_BY_DTYPE


def is_small(array: Array) -> bool:
    """Such a tensor always travels inside its request, since its values may decide a shape."""
    return array.size <= (_MOST_FOLDED if array.dtype.kind == "i" else _MOST_FOLDED // 4)


def dtype_of(array: Array) -> str:
    return _NAME_BY_DTYPE.get(array.dtype) or dtype_name(array.dtype)


def wire_dtype(name: str) -> np.dtype[Any]:
    """The little-endian NumPy dtype of that name."""
    if name not in _WIRE_DTYPES:
        dtype_name(name)
        try:
            import ml_dtypes
        except ImportError:
            raise FailedPreconditionError(
                "NumPy has no bfloat16 of its own; install the package ml_dtypes", "MISSING_PACKAGE"
            ) from None
        _WIRE_DTYPES[name] = np.dtype(ml_dtypes.bfloat16)
    return _WIRE_DTYPES[name]


def to_array(value: Any, plain_dtype: str | None) -> Array:
    """An array of a supported dtype, in any layout, sharing `value`'s memory where it can.

    Arrays keep their dtype. Numbers and lists take `plain_dtype`.
    """
    try:
        if isinstance(value, PLAIN_VALUES):
            return _from_plain(value, plain_dtype)
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            array = np.from_dlpack(value)
        else:
            array = np.asarray(value)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError) as cause:
        raise _not_an_array(value, str(cause)) from cause
    if array.dtype.kind in "OSU":
        raise _not_an_array(value, "it is not made of numbers")
    dtype_of(array)
    return array


def convert(array: Array, dtype: str) -> Array:
    """Floats may round. Integers and bools must stay exactly what they were."""
    target = wire_dtype(dtype)
    if target.kind not in "iub" or array.dtype == target:
        return array.astype(target, copy=False)
    try:
        with np.errstate(invalid="ignore"):
            converted = array.astype(target, copy=False)
        changed = array[converted != array]
    except (OverflowError, ValueError):
        changed = array[np.abs(array) >= 2**63]
    if changed.size:
        raise InvalidArgumentError(f"{dtype} cannot hold {changed.flat[0]}", "DTYPE_MISMATCH")
    return converted


def _from_plain(value: Any, dtype: str | None) -> Array:
    array = np.asarray(value)
    # Python's integers past 64 bits come as objects.
    if array.dtype.kind not in "iubf" and not all(map(_is_real, array.flat)):
        raise _not_an_array(value, "it is not made of real numbers")
    if dtype is not None:
        return convert(array, dtype)
    if array.dtype.kind == "b" or isinstance(value, np.generic):
        return convert(array, dtype_of(array))
    result = convert(array, "float32")
    if array.dtype.kind != "f" and not np.array_equal(result.astype(object), array.astype(object)):
        raise InvalidArgumentError(
            "float32, the default dtype, would round these integers; give a dtype", "DTYPE_MISMATCH"
        )
    return result


def _is_real(item: object) -> bool:
    return isinstance(item, int | float) or type(item).__name__ == "bfloat16"


def _not_an_array(value: object, cause: str) -> Error:
    return InvalidArgumentError(
        f"cannot make an array of this {type(value).__name__}: {cause}", "INVALID_TENSOR"
    )


def inline_tensor(tag: bytes, name: str, array: Array) -> bytes:
    """A field that holds a Tensor message, elements and all."""
    header, conversion = _inline_header(tag, name, array.dtype, array.shape)
    return header + (array if conversion is None else array.astype(conversion)).tobytes()


@functools.lru_cache(maxsize=1024)
def _inline_header(
    tag: bytes, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> tuple[bytes, np.dtype[Any] | None]:
    """All that comes before the elements, and the dtype to convert them to, if any."""
    type_name, size = dtype_name(dtype), math.prod(shape) * dtype.itemsize
    fields = _api.messages.Tensor(name=name, dtype=type_name, shape=shape).SerializeToString()
    fields += _api.field_header(_api.tag("Tensor", "data"), size)
    header = _api.field_header(tag, len(fields) + size) + fields
    return header, None if dtype == wire_dtype(type_name) else wire_dtype(type_name)


def from_inline(tensor: _api.Message) -> Array:
    return np.ndarray(tensor.shape[:], wire_dtype(tensor.dtype), bytearray(tensor.data))


def byte_view(array: Array) -> memoryview:
    """The memory of a row-major array."""
    return array.reshape(-1).view(np.uint8).data


def pieces(array: Array, limit: int) -> Iterator[memoryview]:
    """The wire bytes, at most `limit` at a time. Other layouts are converted piece by piece."""
    dtype = wire_dtype(dtype_of(array))
    if array.size == 0:
        return
    if array.flags.c_contiguous and array.dtype == dtype:
        whole = byte_view(array)
        for start in range(0, len(whole), limit):
            yield whole[start : start + limit]
    elif array.nbytes <= limit:
        yield byte_view(np.ascontiguousarray(array, dtype))
    elif rows := limit // (array.nbytes // len(array)):
        for start in range(0, len(array), rows):
            yield from pieces(array[start : start + rows], limit)
    else:
        for row in array:
            yield from pieces(row, limit)
