"""What the machine is used for, and what is wrong with it. The fields are those of status.proto."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from ._tables import seconds_text, short_names, state_text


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


@dataclass(frozen=True)
class Usage:
    """One user's GPU time: in graph jobs, under leases, and in programs with no lease."""

    user: str
    job_gpu_hours: float
    leased_gpu_hours: float
    unleased_gpu_hours: float

    def _cells(self) -> dict[str, str]:
        return {
            "USER": self.user,
            "JOBS": f"{self.job_gpu_hours:.2f} h",
            "LEASED": f"{self.leased_gpu_hours:.2f} h",
            "UNLEASED": f"{self.unleased_gpu_hours:.2f} h",
        }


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
