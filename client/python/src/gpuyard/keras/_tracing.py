"""What the two back ends' conversions share."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from .._errors import FailedPreconditionError
from .._shapes import Shape

# An input's dtype and shape.
Spec = tuple[str, Shape]


class Forward:
    """Calls a model on a flat list of tensors, since libraries disagree on how to flatten a nest.

    Attributes:
        structure: After a call, the nest that the model gave, with 0 for each tensor.
    """

    def __init__(self, name: str, function: Callable[[Any], Any], inputs: Any) -> None:
        import keras

        self.__name__ = name
        self._tree = keras.tree
        self._function = function
        self._inputs = self._tree.map_structure(lambda _: 0, inputs)
        self.structure: Any = None

    def __call__(self, *tensors: Any) -> list[Any]:
        outputs = self._function(self._tree.pack_sequence_as(self._inputs, list(tensors)))
        self.structure = self._tree.map_structure(lambda it: None if it is None else 0, outputs)
        return [it for it in self._tree.flatten(outputs) if it is not None]

    def packed(self, outputs: Any) -> Any:
        """Gives the outputs the model's own structure."""
        rest = iter(outputs)
        leaves = [None if it is None else next(rest) for it in self._tree.flatten(self.structure)]
        return self._tree.pack_sequence_as(self.structure, leaves)


class ExportError(FailedPreconditionError):
    """A conversion failed, but one for whole shapes may work."""


def export_failed(model: Any, cause: Exception) -> ExportError:
    # TensorFlow puts a traceback before the message, and Keras puts terminal colours in it.
    kind = type(cause).__name__
    words = re.sub(r"\x1b\[\d*m", "", str(cause).rpartition(f"{kind}: ")[2])
    return ExportError(
        f"Keras model {model.name!r} could not be converted: {kind}: {words[:500]}", "EXPORT_FAILED"
    )
