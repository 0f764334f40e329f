"""Finds the formula for a NumPy function, and names whatever is not supported."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._errors import UnimplementedError

Formula = TypeVar("Formula", bound=Callable[..., Any])

# By name, as in "linalg.norm", since not every version of NumPy has each of them.
FUNCTIONS: dict[str, Callable[..., Any]] = {}

# These arguments are supported only with the values that change nothing for a node.
_HARMLESS: dict[str, tuple[object, ...]] = {
    "out": (None,),
    "order": (None, "C", "K", "A"),
    "subok": (True, False),
    "casting": ("same_kind", "safe"),
    "device": (None,),
}


class UnsupportedError(UnimplementedError, TypeError):
    """NumPy itself raises TypeError for what a kind of array does not support."""


def unsupported(what: str, advice: str = "") -> UnsupportedError:
    advice = advice or "run the node first, and call it on the array"
    return UnsupportedError(f"{what} is not supported on nodes; {advice}", "NOT_SUPPORTED")


def implements(*names: str) -> Callable[[Formula], Formula]:
    """The formula takes its positional arguments in the order that NumPy's function does."""

    def register(formula: Formula) -> Formula:
        FUNCTIONS.update(dict.fromkeys(names, formula))
        return formula

    return register


_signature = functools.cache(inspect.signature)


def call(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    package = [part for part in function.__module__.split(".") if part != "numpy"]
    name = ".".join([*package, function.__name__])
    if name not in FUNCTIONS:
        raise unsupported(f"numpy.{name}")
    return checked_call(f"numpy.{name}", FUNCTIONS[name], args, kwargs)


def checked_call(
    name: str, formula: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    parameters = _signature(formula).parameters
    positional = [key for key, it in parameters.items() if it.kind < it.VAR_POSITIONAL]
    # NumPy marks an argument that was left out with an object of this class.
    kwargs = {key: it for key, it in kwargs.items() if type(it).__name__ != "_NoValueType"}
    for key, value in [*zip(positional, args, strict=False), *kwargs.items()]:
        if key in _HARMLESS:
            if not (isinstance(value, str | bool | None) and value in _HARMLESS[key]):
                raise unsupported(f"{name} with this `{key}`", "leave it out, and use the result")
        elif key not in parameters:
            raise unsupported(f"{name} with `{key}`")
    return formula(*args, **{key: it for key, it in kwargs.items() if key in parameters})
