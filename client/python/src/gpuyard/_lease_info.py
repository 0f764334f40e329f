"""Leases as the server describes them. The fields are those of leases.proto."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from ._api import Message
from ._records import read_seconds, record, time_text
from ._tables import short_names, size_text, state_text


@dataclass(frozen=True)
class GpuWish:
    """What a lease asks for. `memory_bytes` is its share of each GPU, or 0 for whole ones."""

    count: int
    min_memory_bytes: int
    model: str
    devices: tuple[str, ...]
    memory_bytes: int


@dataclass(frozen=True)
class LeasedGpu:
    name: str
    uuid: str
    model: str


@dataclass(frozen=True)
class LeaseNotice:
    """Something that a holder should know. `kind` is such as "intruder", "idle_gpu" or "lost"."""

    kind: str
    message: str


@dataclass(frozen=True)
class LeaseInfo:
    """A lease or a booking at one moment.

    Its `state` is "waiting", "held", "ending", "ended" or "booked". `time_limit` and
    `idle_seconds` are in seconds. What is not known is None.
    """

    id: str
    state: str
    state_cause: str
    owner: str
    purpose: str
    wish: GpuWish
    gpus: tuple[LeasedGpu, ...]
    queue_position: int
    holder_pid: int
    create_time: datetime
    grant_time: datetime | None
    expire_time: datetime | None
    notices: tuple[LeaseNotice, ...]
    expected_start_time: datetime | None
    time_limit: float | None
    start_time: datetime | None
    group: str
    idle_seconds: float | None
    peak_memory_bytes: int | None
    mean_utilization_percent: float | None

    def _cells(self) -> dict[str, str]:
        return {
            "LEASE": self.id,
            "OWNER": self.owner,
            "PLACE": str(self.queue_position or ""),
            "GPUS": short_names(gpu.name for gpu in self.gpus),
            "SHARE": size_text(self.wish.memory_bytes) if self.wish.memory_bytes else "",
            "PID": str(self.holder_pid or ""),
            "STARTS": time_text(self.start_time or self.expected_start_time),
            "EXPIRES": time_text(self.expire_time),
            "STATE": state_text(self.state, self.state_cause),
            "PURPOSE": self.purpose,
        }


def lease_info(message: Message, prefix: str) -> LeaseInfo:
    """`prefix` names its node, in a cluster."""
    return record(
        LeaseInfo,
        message,
        wish=record(GpuWish, message.wish),
        gpus=tuple(record(LeasedGpu, gpu, name=prefix + gpu.name) for gpu in message.gpus),
        notices=tuple(record(LeaseNotice, notice) for notice in message.notices),
        time_limit=_optional_seconds(message, "time_limit"),
        idle_seconds=_optional_seconds(message, "idle_duration"),
    )


def _optional_seconds(message: Message, field: str) -> float | None:
    return read_seconds(getattr(message, field)) if message.HasField(field) else None
