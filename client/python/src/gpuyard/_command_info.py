"""Queued commands as the server describes them. The fields are those of commands.proto."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from ._api import Message
from ._lease_info import GpuWish
from ._records import read_seconds, record, time_text
from ._tables import short_names, size_text, state_text


@dataclass(frozen=True)
class CommandInfo:
    """A command from `gpuyard queue add`. The server never has its text or its log.

    Its `state` is "waiting", "running", "succeeded", "failed", "cancelled", "stopped",
    "interrupted" or "skipped". `time_limit` is in seconds. What is not known is None.
    """

    id: int
    state: str
    state_cause: str
    owner: str
    name: str
    wish: GpuWish
    priority: int
    time_limit: float | None
    after: tuple[int, ...]
    create_time: datetime
    start_time: datetime | None
    end_time: datetime | None
    expected_start_time: datetime | None
    exit_status: int | None
    gpus: tuple[str, ...]
    lease_id: str
    peak_memory_bytes: int | None
    mean_utilization_percent: float | None
    retry_of: int
    retried_as: int

    def _cells(self) -> dict[str, str]:
        return {
            "ID": str(self.id),
            "OWNER": self.owner,
            "NAME": self.name,
            "EXIT": "" if self.exit_status is None else str(self.exit_status),
            "GPUS": short_names(self.gpus),
            "STARTED": time_text(self.start_time),
            "ENDED": time_text(self.end_time),
            "PEAK MEMORY": size_text(self.peak_memory_bytes) if self.peak_memory_bytes else "",
            "STATE": state_text(self.state, self.state_cause),
        }


def command_info(message: Message) -> CommandInfo:
    limit = read_seconds(message.time_limit) if message.HasField("time_limit") else None
    return record(CommandInfo, message, wish=record(GpuWish, message.wish), time_limit=limit)
