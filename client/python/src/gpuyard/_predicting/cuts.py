"""The ways in which an ONNX model's inputs could be cut into batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._arrays import Array
from .._onnx_file import ModelPort
from .samples import sample_count

# Each costs up to three small calls to try.
_MOST_CUTS = 8


class Cut(NamedTuple):
    # The batch axis of each input that has one. Every batch gets the other inputs whole.
    axes: dict[str, int]
    samples: int
    # The only size of batch that the model takes, if it has one.
    fixed_size: int | None

    def take(self, inputs: Mapping[str, Array], rows: slice | Array) -> dict[str, Array]:
        return {
            name: array[(slice(None),) * self.axes[name] + (rows,)] if name in self.axes else array
            for name, array in inputs.items()
        }


class _Axis(NamedTuple):
    input: str
    number: int
    length: int
    declared: int | None
    symbol: str

    @property
    def is_named_batch(self) -> bool:
        return self.symbol.lower() in ("n", "b", "bs") or "batch" in self.symbol.lower()


def possible_cuts(
    ports: Sequence[ModelPort], inputs: Mapping[str, Array], symbols: Mapping[str, list[str]]
) -> list[Cut]:
    """The likeliest come first. There are none if the inputs fit no batch, or are one sample."""
    axes = []
    for port in ports:
        shape = inputs[port.name].shape
        declared = (None,) * len(shape) if port.shape is None else port.shape
        if len(declared) != len(shape):
            return []
        names = symbols[port.name] or [""] * len(shape)
        sizes = enumerate(zip(shape, declared, names, strict=True))
        axes += [_Axis(port.name, number, *size) for number, size in sizes]
    free = [axis for axis in axes if axis.declared is None]
    unfit = [axis for axis in axes if axis.declared not in (None, axis.length)]
    cuts = _fixed_cuts(unfit, free) if unfit else _free_cuts(free, axes)
    distinct = {tuple(sorted(cut.axes.items())): cut for cut in itertools.islice(cuts, 64)}
    return list(distinct.values())[:_MOST_CUTS]


def _fixed_cuts(unfit: list[_Axis], free: list[_Axis]) -> Iterator[Cut]:
    """The batch axes are those on which the inputs differ from what the model declares."""
    chosen, size = {axis.input: axis.number for axis in unfit}, unfit[0].declared
    has_free_batch = any(axis.is_named_batch and axis.input in chosen for axis in free)
    if has_free_batch or len(chosen) < len(unfit) or {a.declared for a in unfit} != {size}:
        return
    samples = sample_count({axis.input: axis.length for axis in unfit})
    if size:
        yield from _completed(Cut(chosen, samples, size), free)


def _free_cuts(free: list[_Axis], axes: list[_Axis]) -> Iterator[Cut]:
    one_sample = all(axis.length == 1 for axis in axes if axis.number == 0)
    for lead in sorted(free, key=lambda axis: (not axis.is_named_batch, axis.number)):
        if one_sample and lead.number and not lead.is_named_batch:
            return
        alike = [axis for axis in reversed(free) if lead.symbol and axis.symbol == lead.symbol]
        chosen = {axis.input: axis for axis in [*alike, lead]}
        lengths = {name: axis.length for name, axis in chosen.items()}
        if lead.is_named_batch or len(set(lengths.values())) == 1:
            numbers = {name: axis.number for name, axis in chosen.items()}
            yield from _completed(Cut(numbers, sample_count(lengths), None), free)


def _completed(cut: Cut, free: list[_Axis]) -> Iterator[Cut]:
    """Another input with an axis of the same length may hold samples, or match by chance."""
    options: dict[str, list[int | None]] = {}
    for axis in free:
        if axis.input not in cut.axes and axis.length == cut.samples:
            options.setdefault(axis.input, [None]).insert(-1, axis.number)
    for numbers in itertools.product(*options.values()):
        more = {name: n for name, n in zip(options, numbers, strict=True) if n is not None}
        yield cut._replace(axes={**cut.axes, **more})
