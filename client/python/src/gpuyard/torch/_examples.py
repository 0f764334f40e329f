"""Finds inputs to export a module with, for a publisher who has given none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .._errors import invalid_request
from .._predicting import batches
from .._predicting.samples import as_array
from ._calls import Call, call_of
from ._exports import Exports
from ._module import Module, ModuleFailsError

_ROWS = 2
# The usual sizes of images, and so the likeliest to suit a network that ends in a Linear.
_SIDES = (224, 32, 28, 64, 128, 256, 299)
_TOKENS = 8


def example_call(exports: Exports, example: Any) -> Call:
    module = exports.module
    if isinstance(example, Mapping):
        by_name = all(isinstance(key, str) for key in example) and module.takes(**example)
        return call_of(module.parameters, () if by_name else (example,), example if by_name else {})
    if isinstance(example, tuple):
        return call_of(module.parameters, example, {})
    if example is not None:
        array = example if batches.is_array(example) else as_array(example)
        return call_of(module.parameters, (array,), {})
    if (earlier := exports.last_call()) is not None:
        return earlier
    if recorded := getattr(module.source, "example_inputs", None):
        return call_of(module.parameters, *recorded)
    for guess in _guesses(module):
        with contextlib.suppress(ModuleFailsError):
            call = call_of(module.parameters, (guess,), {})
            module.run(call)
            return call
    raise invalid_request(
        f"the module {module.name} does not show what inputs it takes; pass some, as in "
        "publish(module, name, example=x)"
    )


def _guesses(module: Module) -> Iterator[Any]:
    """Inputs that would suit the first layer that has weights."""
    layers = (it for it in module.inner.modules() if any(True for _ in it.parameters(False)))
    first, random = next(layers, None), np.random.default_rng(1)
    if not module.takes(None):
        return
    if isinstance(first, torch.nn.Embedding):
        yield random.integers(0, first.num_embeddings, (_ROWS, _TOKENS))
    shapes: list[tuple[int, ...]] = []
    if isinstance(first, torch.nn.Linear):
        shapes = [(first.in_features,)]
    elif isinstance(first, torch.nn.Conv1d | torch.nn.Conv2d):
        shapes = [(first.in_channels, *[side] * len(first.kernel_size)) for side in _SIDES]
    for shape in shapes:
        yield random.standard_normal((_ROWS, *shape)).astype(module.float_dtype())
