"""From whatever the user holds to NumPy arrays, and from those to the bytes that travel."""

from __future__ import annotations

import functools
import math
from collections import UserList, deque
from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _api
from ._errors import Error, FailedPreconditionError, InvalidArgumentError


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Array: TypeAlias = NDArray[Any]
Value: TypeAlias = ArrayLike | SupportsDLPack

_NUMBERS = (int, float, np.generic)
_LISTS = (list, tuple, deque, UserList)
# These take the dtype that is wanted of them, if one is.
PLAIN_VALUES = (*_NUMBERS, list, tuple, range)

# The most elements that the server works out while planning. Shapes are nearly always integers.
_MOST_FOLDED = 4096
_MOST_DIMENSIONS = 64  # NumPy's limit.

_INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_NATIVE = ("float32", "float64", "float16", *_INTEGERS, "bool")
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


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The dtype of the arrays that results hold. A model's output may also be of strings."""
    return np.dtype(str) if name == "string" else wire_dtype(name)


def to_array(value: Any, plain_dtype: str | None, *, cast: bool = False) -> Array:
    """An array of a supported dtype, in any layout, sharing `value`'s memory where it can.

    Arrays keep their dtype. Numbers and lists take `plain_dtype`, but a list of arrays does so only
    if that changes no value, or if the user asked for a `cast`.
    """
    if plain_dtype == "string":
        return _padded_strings(value)
    try:
        types = _item_types(value)
        items = _unwrapped(value) if _any_array(types) else value
        if isinstance(value, PLAIN_VALUES):
            return _from_plain(items, types, plain_dtype, cast)
        array = np.asarray(items)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError, OverflowError) as cause:
        raise _not_an_array(value, str(cause)) from cause
    if array.dtype.kind in "OSU":
        raise _not_an_array(value, "it is not made of numbers")
    dtype_of(array)
    return array


def _padded_strings(value: Any) -> Array:
    """Strings as a model takes them: uint8, with a further axis for UTF-8 and its padding."""
    items = np.asarray(value, dtype=object)
    if not all(isinstance(item, str) and not item.endswith("\0") for item in items.flat):
        raise _mismatch("the model takes an array of str, none of which ends with a zero byte")
    try:
        encoded = np.array([item.encode() for item in items.flat], dtype=bytes)
    except UnicodeEncodeError as cause:
        raise _mismatch(f"a string is not valid Unicode: {cause}") from None
    return encoded.view(np.uint8).reshape(*items.shape, encoded.itemsize)


def _unwrapped(value: Any) -> Any:
    """`value`, with a NumPy array in place of each array of another library."""
    if isinstance(value, _LISTS):
        return [_unwrapped(item) for item in value]
    if isinstance(value, _NUMBERS):
        return value
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    # A wrapper, such as a netCDF variable, may give a masked array.
    array = np.asanyarray(value)
    _check_meaning(array)
    return array


def check_convertible(value: object) -> None:
    """Refuses what would lose part of its meaning as a plain array, at any depth of a list."""
    _item_types(value)


def holds_arrays(value: object) -> bool:
    return _any_array(_item_types(value))


def own_dtype(value: object) -> np.dtype[Any] | None:
    """None for Python's numbers, and for lists of nothing else."""
    return to_array(value, None).dtype if _any_dtype(_item_types(value)) else None


def _any_array(types: set[type]) -> bool:
    return not all(issubclass(kind, (*_NUMBERS, range)) for kind in types)


def _any_dtype(types: set[type]) -> bool:
    return _any_array(types) or any(issubclass(kind, np.generic) for kind in types)


def _item_types(value: Any, depth: int = 0) -> set[type]:
    """The types of the numbers and arrays that `value` is made of."""
    if not isinstance(value, _LISTS):
        if not isinstance(value, _NUMBERS) and type(value) is not np.ndarray:
            _check_meaning(value)
        return {type(value)}
    types = set(map(type, value))
    if all(issubclass(kind, _NUMBERS) for kind in types):
        return types
    if depth == _MOST_DIMENSIONS:
        raise _not_an_array(value, "it is nested too deeply")
    return set().union(*(_item_types(item, depth + 1) for item in value))


def _check_meaning(value: Any) -> None:
    # A table's columns show as its attributes, so only an array's own are trusted.
    holder = value if isinstance(value, np.ndarray) else type(value)
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and not value.dtype.names:
        raise _not_an_array(
            value,
            "its mask would be ignored; pass .filled(...) with a value for the masked elements, "
            "and the mask as another tensor if it is needed",
        )
    for attribute in ("unit", "units"):
        if hasattr(holder, attribute) and getattr(value, attribute) is not None:
            raise _not_an_array(value, "its unit would be ignored; pass its numbers alone")


def convert(array: Array, dtype: str) -> Array:
    """Floats may round. Integers and bools must stay exactly what they were."""
    target = wire_dtype(dtype)
    if target.kind not in "iub" or array.dtype == target:
        return array.astype(target, copy=False)
    try:
        with np.errstate(invalid="ignore"):
            converted = array.astype(target, copy=False)
    except (OverflowError, ValueError):
        worst = max(array.flat, key=lambda item: abs(item) if item == item else math.inf)
        raise _mismatch(f"{dtype} cannot hold {worst}") from None
    if (changed := array[converted != array]).size:
        raise _mismatch(f"{dtype} cannot hold {changed.flat[0]}")
    return converted


def _from_plain(value: Any, types: set[type], dtype: str | None, cast: bool) -> Array:
    array = np.asarray(value)
    # Python's integers past 64 bits come as objects.
    if array.dtype.kind not in "iubf" and not _is_real(array):
        raise _not_an_array(value, "it is not made of real numbers")
    if types <= {bool, float} and dtype is not None:
        return convert(array, dtype)
    if dtype is None:
        dtype = dtype_of(array) if _any_dtype(types) or array.dtype.kind == "b" else "float32"
        with np.errstate(over="ignore"):
            result = convert(array, dtype)
        _check_chosen_dtype(value, types, array, result)
        return result
    exact = array
    # To put large integers beside floats, or beside other large integers, NumPy rounds them.
    if array.dtype == np.float64 and (np.abs(array) >= 2**53).any():
        exact = np.vectorize(_python_number, [object])(np.array(value, object))
    result = convert(exact if wire_dtype(dtype).kind in "iub" else array, dtype)
    if not cast and result is not array and _any_array(types) and _differ(result, exact):
        raise _mismatch(
            f"this list holds {array.dtype} arrays, which {dtype} would round; nothing is "
            "converted silently, so give them that dtype with .astype(...)"
        )
    return result


def _check_chosen_dtype(value: Any, types: set[type], array: Array, result: Array) -> None:
    """A dtype that the user did not name may round floats, but must keep integers and range."""
    if result.dtype.kind != "f":
        return
    # A float holds every integer below this.
    large = np.abs(result) >= np.float64(2 ** (np.finfo(result.dtype).nmant + 1))
    if not large.any():
        return
    if result is not array and (np.isinf(result) & (abs(array) != math.inf)).any():
        raise _mismatch("these numbers are too large for float32, the default dtype; give a dtype")
    if all(issubclass(kind, float | np.floating) for kind in types):
        return
    for item, kept in zip(np.array(value, object)[large], result[large].tolist(), strict=True):
        if isinstance(item, int | np.integer) and int(item) != kept:
            default = ", the default dtype," if result.dtype == np.float32 else ""
            raise _mismatch(f"{result.dtype}{default} would round the integer {item}; give a dtype")


def _python_number(item: Any) -> Any:
    return item.item() if hasattr(item, "item") else item


def _differ(result: Array, exact: Array) -> bool:
    """Python compares an integer with a float exactly, and NumPy as two floats."""
    wide = result.astype(np.float64 if exact.dtype.kind == "f" else object)
    return bool(((wide != exact) & (result == result)).any())


def _is_real(array: Array) -> bool:
    if array.dtype != object:
        return array.dtype.name == "bfloat16"
    return all(isinstance(item, int | float | np.integer | np.floating) for item in array.flat)


def _mismatch(message: str) -> Error:
    return InvalidArgumentError(message, "DTYPE_MISMATCH")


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


def wire_form(tensor: _api.Message) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and dtype of a Tensor message's content. Strings come as padded UTF-8."""
    if tensor.dtype == "string":
        return tuple(tensor.shape), np.dtype(f"S{max(1, tensor.string_bytes)}")
    return tuple(tensor.shape), wire_dtype(tensor.dtype)


def decoded(content: Array) -> Array:
    """What the user gets for an array in its `wire_form`."""
    if content.dtype.kind != "S":
        return content
    texts = [item.decode() for item in content.reshape(-1).tolist()]
    return np.array(texts, str).reshape(content.shape)


def from_inline(tensor: _api.Message) -> Array:
    if (dtype := _WIRE_DTYPES.get(tensor.dtype)) is not None:
        return np.ndarray(tensor.shape[:], dtype, bytearray(tensor.data))
    return decoded(np.ndarray(*wire_form(tensor), bytearray(tensor.data)))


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
