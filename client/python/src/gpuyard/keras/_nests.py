"""Matches the caller's inputs to a model's, by name wherever they have names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._errors import invalid_request


def matched(declared: Any, given: Any) -> list[Any]:
    """Gives a value from `given` for each tensor of `declared`, in Keras's own order."""
    import keras

    values = {id(tensor): value for tensor, value in _pairs(declared, given)}
    return [values[id(tensor)] for tensor in keras.tree.flatten(declared)]


def _pairs(declared: Any, given: Any) -> Iterator[tuple[Any, Any]]:
    values, named = _by_name(given), _by_name(declared)
    if named is None and not isinstance(declared, list | tuple):
        if values is not None:
            given = _pick(values, [declared.name])[0]
        elif isinstance(given, list | tuple) and len(given) == 1 and _is_tensor(given[0]):
            given = given[0]
        yield declared, given
        return
    parts = list(declared if named is None else named.values())
    names = [getattr(part, "name", None) for part in parts] if named is None else list(named)
    if values is not None and (isinstance(given, Mapping) or set(names) <= set(values)):
        items = _pick(values, names)
    elif isinstance(declared, Mapping) and names != sorted(declared):
        # Keras refuses this too, since a list could be in either order.
        raise invalid_request(f"the model's inputs go by name; pass a dictionary of {names}")
    else:
        items = _in_order(declared, given, len(parts))
    for part, item in zip(parts, items, strict=True):
        yield from _pairs(part, item)


def layout(nest: Any) -> object:
    """Equal for two nests only if their leaves have the same places, in the same order."""
    import keras

    return repr(keras.tree.map_structure(lambda _: 0, nest))


def _is_tensor(value: Any) -> bool:
    return getattr(value, "shape", None) is not None


def _by_name(nest: Any) -> Mapping[Any, Any] | None:
    if isinstance(nest, tuple) and hasattr(nest, "_fields"):
        return dict(zip(nest._fields, nest, strict=True))
    return nest if isinstance(nest, Mapping) else None


def _pick(values: Mapping[Any, Any], names: list[Any]) -> list[Any]:
    if None in names:
        raise invalid_request("the model's inputs are nested lists; pass them in such lists")
    if not set(names) <= set(values):
        raise invalid_request(f"the model's inputs are {sorted(names)}, not {list(values)}")
    return [values[name] for name in names]


def _in_order(declared: Any, given: Any, count: int) -> list[Any]:
    import keras

    is_list = isinstance(given, list | tuple)
    if count == 1 and not (is_list and len(given) == 1 and _holds_tensors(given)):
        return [given]
    if is_list and len(given) == count:
        return list(given)
    leaves = keras.tree.flatten(declared)
    if is_list and len(given) == len(leaves) and _by_name(declared) is None:
        return list(keras.tree.pack_sequence_as(declared, given))
    raise invalid_request(
        f"the model has {len(leaves)} inputs, but was given {len(given) if is_list else 1}"
    )


def _holds_tensors(nest: Any) -> bool:
    import keras

    return all(map(_is_tensor, keras.tree.flatten(nest)))
