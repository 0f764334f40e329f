"""What comes back from running or planning a job. Reports are decoded only when they are read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from . import _shapes
from ._api import Message, messages
from ._arrays import numpy_dtype
from ._errors import Location
from ._graph import Graph
from ._records import record
from ._tables import Log, Table, seconds_text, short_names, size_text

_MOST_LOGGED_NODES = 200
_LEFT_OUT = "Nodes and copies were left out for the graph's size; run or plan it with detail=True."


class TensorType(NamedTuple):
    """A dtype and a shape, which is all that `plan` needs to know of an input."""

    dtype: np.dtype[Any] | type | str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Placement:
    """Where a node ran, and why: `reason` is a sentence, and `rule` a stable word."""

    node: str
    op: str
    device: str
    reason: str
    rule: str
    emulated: bool
    # The node whose kernel did its work, or "" if it had its own.
    part_of: str
    # The file and line that made the node, unless it came from a graph file.
    location: tuple[str, int] | None
    # If it was split, the device of each part. `device` is the first.
    split_over: tuple[str, ...] = ()
    # For a Model node, "whole" or "split".
    model_run: str = ""

    def _cells(self) -> dict[str, str]:
        return {
            "NODE": self.node,
            "OP": self.op,
            "DEVICE": _device_label(self.device, self.emulated),
            "SPLIT OVER": short_names(self.split_over),
            "PART OF": self.part_of,
            "REASON": self.reason,
        }


@dataclass(frozen=True)
class DeviceSummary:
    """One device's part in a job: its kernels' time, and what one iteration copies."""

    device: str
    emulated: bool
    nodes: int
    predicted_seconds: float
    measured_seconds: float | None  # None in a plan.
    bytes_in: int
    bytes_out: int

    def _cells(self) -> dict[str, str]:
        measured = self.measured_seconds
        return {
            "DEVICE": _device_label(self.device, self.emulated),
            "NODES": str(self.nodes),
            "PREDICTED": seconds_text(self.predicted_seconds),
            "MEASURED": "" if measured is None else seconds_text(measured),
            "COPIED IN": size_text(self.bytes_in),
            "COPIED OUT": size_text(self.bytes_out),
        }


def _device_label(device: str, emulated: bool) -> str:
    return f"{device} (emulated)" if emulated else device


@dataclass(frozen=True)
class Copy:
    """A tensor's move between two memories, each a GPU's name or "host"."""

    node: str
    source: str
    destination: str
    size_bytes: int

    def _cells(self) -> dict[str, str]:
        size = size_text(self.size_bytes)
        return {"COPY OF": self.node, "FROM": self.source, "TO": self.destination, "SIZE": size}


@dataclass(frozen=True)
class MemoryUse:
    """What a job reserves on a GPU, or on the "host"."""

    device: str
    peak_bytes: int

    def _cells(self) -> dict[str, str]:
        return {"MEMORY": self.device, "PEAK": size_text(self.peak_bytes)}


class _Report:
    _response: Message
    _locations: Mapping[str, Location]

    def __getstate__(self) -> dict[str, Any]:
        """Pickle cannot find the messages' classes, so the response goes in its wire form."""
        response = type(self._response)()
        response.CopyFrom(self._response)
        for tensor in response.outputs:
            tensor.ClearField("data")  # The arrays hold it too.
        return {**vars(self), "_response": (response.DESCRIPTOR.name, response.SerializeToString())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        kind, encoded = state["_response"]
        vars(self).update(state, _response=getattr(messages, kind).FromString(encoded))

    @cached_property
    def placement(self) -> list[Placement]:
        """One entry for each node, unless the report is `summarized`."""
        entries = (
            Placement(
                p.node,
                p.op,
                p.device,
                p.reason,
                p.rule,
                p.emulated,
                p.part_of,
                self._locations.get(p.node),
                tuple(p.split_over),
                p.model_run,
            )
            for p in map(messages.Placement.FromString, self._response.report.placement)
        )
        return Table(entries, [_LEFT_OUT] if self.summarized else [])

    @property
    def summarized(self) -> bool:
        """True if `placement` and `copies` were left out for the graph's size. See `detail`."""
        return bool(self._response.report.summarized)

    @cached_property
    def devices(self) -> list[DeviceSummary]:
        unknown = {} if isinstance(self, Result) else {"measured_seconds": None}
        return Table(record(DeviceSummary, d, **unknown) for d in self._response.report.devices)

    @property
    def warnings(self) -> list[str]:
        return list(self._response.report.warnings)

    @property
    def shortcuts(self) -> list[str]:
        """A sentence for each liberty that `precision="fast"` took."""
        return list(self._response.report.shortcuts)

    @cached_property
    def copies(self) -> list[Copy]:
        copies = self._response.report.copies
        return Table(Copy(c.node, c.source, c.destination, c.size_bytes) for c in copies)

    @cached_property
    def memory(self) -> list[MemoryUse]:
        return Table(MemoryUse(use.device, use.peak_bytes) for use in self._response.report.memory)

    @property
    def predicted_seconds(self) -> float:
        """An estimate, counting the work that was queued ahead."""
        return float(self._response.report.predicted_seconds)

    def log(self, *, detail: bool = False) -> Log:
        """The whole account, to print. Over 200 nodes are summarised by device, unless `detail`."""
        parts: list[Any]
        if self.summarized:
            parts = [_LEFT_OUT]
        elif detail or len(self._response.report.placement) <= _MOST_LOGGED_NODES:
            parts = [self.placement, self.copies]
        else:
            parts = ["Summarised by device; log(detail=True) lists each node and copy."]
        took = f"; took {seconds_text(self.run_seconds)}" if isinstance(self, Result) else ""
        parts += [self.devices, self.memory]
        parts += [f"Shortcut: {text}" for text in self.shortcuts]
        parts += [f"Warning: {text}" for text in self.warnings]
        return Log([*parts, f"Predicted to take {seconds_text(self.predicted_seconds)}{took}."])


class Result(_Report, Mapping[str, Any]):
    """A job's outputs by name: writable arrays, or a ResidentTensor for each that was kept."""

    def __init__(
        self, locations: Mapping[str, Location], response: Message, outputs: dict[str, Any]
    ) -> None:
        self._locations = locations
        self._response = response
        self._outputs = outputs

    def __getitem__(self, name: str) -> Any:
        try:
            return self._outputs[name]
        except KeyError:
            raise KeyError(f"no output is named {name!r}; there are {list(self)}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __repr__(self) -> str:
        outputs = ", ".join(f"{k}: {v.dtype}{_shapes.text(v.shape)}" for k, v in self.items())
        return f"<Result {outputs}>"

    @property
    def job_id(self) -> str:
        return str(self._response.job_id)

    @property
    def task(self) -> int:
        """The node of the cluster that ran it."""
        return int(self._response.task)

    @property
    def iterations(self) -> int:
        """How many times the graph ran."""
        return int(self._response.iterations)

    @property
    def wait_seconds(self) -> float:
        """From the job's arrival until its memory was reserved."""
        return float(self._response.wait_seconds)

    @property
    def run_seconds(self) -> float:
        """From then until it ended, including a streamed upload."""
        return float(self._response.run_seconds)

    @property
    def trace(self) -> str | None:
        """With `trace=True`, a timeline in JSON. Perfetto opens a file that holds it."""
        return self._response.trace or None


class Plan(_Report):
    """What the server would do with a job now."""

    def __init__(self, graph: Graph, response: Message) -> None:
        self._outputs = graph._outputs
        self._locations = graph._locations
        self._response = response

    @property
    def outputs(self) -> dict[str, TensorType]:
        tensors = {tensor.name: tensor for tensor in self._response.outputs}
        return {
            label: TensorType(numpy_dtype(tensors[name].dtype), tuple(tensors[name].shape))
            for label, name in self._outputs.items()
        }

    @property
    def dot(self) -> str | None:
        """With `dot=True`, the graph in Graphviz's language, coloured by device."""
        return self._response.dot or None

    def __repr__(self) -> str:
        return repr(self.log())

    def _repr_html_(self) -> str:
        return self.log()._repr_html_()
