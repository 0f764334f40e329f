"""Leases as the server describes them. The fields are those of leases.proto."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from ._api import Message
from ._records import record, time_text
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
    """A lease at one moment. Its `state` is "waiting", "held", "ending" or "ended"."""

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

    def _cells(self) -> dict[str, str]:
        return {
            "LEASE": self.id,
            "OWNER": self.owner,
            "PLACE": str(self.queue_position or ""),
            "GPUS": short_names(gpu.name for gpu in self.gpus),
            "SHARE": size_text(self.wish.memory_bytes) if self.wish.memory_bytes else "",
            "PID": str(self.holder_pid or ""),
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
    )
