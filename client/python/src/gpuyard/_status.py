"""What the machine is used for, and what is wrong with it. The fields are those of status.proto."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from ._api import Message
from ._records import record
from ._tables import seconds_text, short_names, state_text


@dataclass(frozen=True)
class ServerInfo:
    """A server whose `state` is "serving", "stopping" or "unreachable", as it last answered."""

    task: int
    address: str
    state: str
    state_cause: str
    version: str
    node_id: str
    user: str
    role: str
    jobs: int
    queued_seconds: float

    def _cells(self) -> dict[str, str]:
        return {
            "TASK": str(self.task),
            "ADDRESS": self.address,
            "VERSION": self.version,
            "JOBS": str(self.jobs),
            "STATE": self.state,
        }


@dataclass(frozen=True)
class JobInfo:
    """A job whose `state` is "waiting", "running", "done", "failed" or "cancelled"."""

    id: str
    owner: str
    state: str
    state_cause: str
    priority: int
    queue_position: int
    devices: tuple[str, ...]
    nodes: int
    fraction: float
    create_time: datetime
    wait_seconds: float
    run_seconds: float
    predicted_seconds: float
    fallback_cause: str
    detached: bool
    attempts: int
    expire_time: datetime | None

    def _cells(self) -> dict[str, str]:
        return {
            "JOB": self.id,
            "OWNER": self.owner,
            "PLACE": str(self.queue_position or ""),
            "PRIORITY": str(self.priority or ""),
            "DEVICES": short_names(self.devices),
            "WAITED": seconds_text(self.wait_seconds),
            "RAN": seconds_text(self.run_seconds),
            "STATE": state_text(self.state, self.state_cause),
        }


def job_info(message: Message, prefix: str) -> JobInfo:
    return record(JobInfo, message, devices=tuple(prefix + name for name in message.devices))


@dataclass(frozen=True)
class Finding:
    """A cause of idle GPUs or ill health. `severity` is "error", "warning" or "note"."""

    code: str
    severity: str
    device: str
    message: str
    fix: str

    def _cells(self) -> dict[str, str]:
        return {
            "SEVERITY": self.severity,
            "DEVICE": self.device,
            "FINDING": self.message,
            "FIX": self.fix,
        }
