"""Runs an iterable of batches, whatever the kind of model, and joins their results."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from .._arrays import Array
from .._errors import InvalidArgumentError, invalid_request
from .calls import Batch, Caller
from .trial import Rows

# One output, by its name or its number, or a list of them.
Choice: TypeAlias = str | int | Sequence[str | int] | None


class Step(NamedTuple):
    """One batch of an iterable."""

    # The call to make, or its outputs if it took several calls that have already run.
    work: Batch | list[Array]
    # The same dictionary as the call has.
    inputs: dict[str, Any]
    # Gives the outputs the structure that the user expects.
    pack: Callable[[Sequence[Any]], Any]
    # Finds where each output has its samples. It gives None if it cannot.
    layouts: Callable[[], list[Rows | None] | None]


class Predictor(Protocol):
    """What `Pool.predict` needs of each kind of model."""

    def holds_batches(self, items: Sequence[Any]) -> bool:
        """Tells a list of batches from a list of inputs or of samples."""

    def whole(self, x: Any, batch_size: int) -> Any:
        """Cuts all the samples into batches, and joins their results."""

    def pieces(self, x: Any, batch_size: int) -> Iterator[Any]:
        """Cuts all the samples into batches, and gives the result of each."""

    def step(self, batch: Any) -> Step: ...


def is_array(value: object) -> bool:
    return hasattr(value, "shape") or hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def is_iterable(x: object) -> bool:
    return isinstance(x, Iterable) and not (isinstance(x, Mapping) or is_array(x))


def holds_batches(items: Sequence[Any], ranks: Sequence[int | None]) -> bool:
    """A batch has as many axes as the model's input, whereas a sample has one fewer."""
    if not isinstance(items, list | tuple) or not items or not ranks:
        return False
    first = items[0]
    if isinstance(first, Mapping):
        return True
    if isinstance(first, list | tuple) and len(first) >= len(ranks):
        first = first[0]
    elif len(ranks) > 1:
        return False
    return hasattr(first, "shape") and len(first.shape) == ranks[0]


def listed(choice: Choice) -> list[str | int]:
    if choice is None:
        return []
    keys: list[Any] = list(choice) if isinstance(choice, list | tuple) else [choice]
    if not all(isinstance(key, str | int) for key in keys):
        raise invalid_request(f"outputs go by name or by number, not as in {choice!r}")
    return keys


def one_of(names: Sequence[Any], key: str | int) -> Any:
    """The name that `key` is, or counts to."""
    if key in names:
        return key
    if isinstance(key, int) and -len(names) <= key < len(names):
        return names[key]
    raise invalid_request(f"the model has no output {key!r}; it has {list(names)}")


def check_kept(keep: Iterable[str], chosen: Sequence[str]) -> None:
    for name in keep:
        if name not in chosen:
            raise invalid_request(f"`keep` names the output {name!r}, so `outputs` must too")


def each(caller: Caller, predictor: Predictor, batches: Iterable[Any]) -> Iterator[Any]:
    for step, outputs in _results(caller, predictor, batches):
        yield step.pack(outputs)


def joined(caller: Caller, predictor: Predictor, batches: Iterable[Any]) -> Any:
    first, counts, results = None, [], list[list[Array]]()
    for step, outputs in _results(caller, predictor, batches):
        first = first or step
        shapes = (value.shape for value in step.inputs.values() if value.shape)
        counts.append(next(shapes, (1,))[0])
        results.append(outputs)
        if len(outputs) != len(results[0]):
            raise InvalidArgumentError(
                f"the first batch gives {len(results[0])} outputs and batch {len(results)} gives "
                f"{len(outputs)}, so they cannot be joined; pass stream=True, or choose outputs",
                "NOT_BATCHABLE",
            )
    if first is None:
        raise invalid_request("predict was given no batch; an iterator can be read only once")
    columns, layouts = list(zip(*results, strict=True)), first.layouts()
    if layouts is None:
        return first.pack([_without_a_trial(column, counts) for column in columns])
    return first.pack(
        [
            column[0] if rows is None else _along(column, rows)
            for column, rows in zip(columns, layouts, strict=True)
        ]
    )


def _results(
    caller: Caller, predictor: Predictor, batches: Iterable[Any]
) -> Iterator[tuple[Step, list[Array]]]:
    steps: collections.deque[Step] = collections.deque()

    def work() -> Iterator[Batch | list[Array]]:
        for batch in batches:
            steps.append(step := predictor.step(batch))
            # The iterable may fill the same memory with its next batch, while this one waits.
            for name, value in step.inputs.items():
                if isinstance(value, np.ndarray):
                    step.inputs[name] = value.copy()
            yield step.work

    for outputs in caller.stream(work(), _length(batches)):
        yield steps.popleft(), outputs
    caller.weigh_by_time()


def _length(batches: Any) -> int | None:
    try:
        return len(batches)
    except (TypeError, NotImplementedError):
        return None


def _along(parts: Sequence[Array], rows: Rows) -> Any:
    """One array, or a list with one for each sample if the samples differ in shape."""
    axis = rows.axis
    if any(part.ndim != rows.rank for part in parts):
        raise InvalidArgumentError(
            "an output has another number of axes in some batches, as after a squeeze() of one "
            "sample, so they cannot be joined; pass stream=True",
            "NOT_BATCHABLE",
        )
    if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) == 1:
        return np.concatenate(parts, axis)
    if rows.length > 1:
        return [
            it for part in parts for it in np.split(part, part.shape[axis] // rows.length, axis)
        ]
    return [sample for part in parts for sample in np.moveaxis(part, axis, 0)]


def _without_a_trial(parts: Sequence[Any], counts: list[int]) -> Any:
    """Joins along the first axis if that counts the samples. Otherwise each batch has an entry."""
    if not isinstance(parts[0], np.ndarray):
        return list(parts)
    if all(part.ndim == 0 for part in parts):
        return np.stack(parts)
    length = parts[0].shape[0] // counts[0] if parts[0].ndim and counts[0] else 1
    sized = zip(parts, counts, strict=True)
    if length and all(part.shape[:1] == (count * length,) for part, count in sized):
        return _along(parts, Rows(0, length, parts[0].ndim))
    return list(parts)
