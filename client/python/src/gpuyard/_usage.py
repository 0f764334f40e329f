"""Asking who has used the GPUs, and adding up the nodes of a cluster."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from ._api import Message, messages
from ._errors import invalid_request
from ._records import TimeSpan, set_duration


@dataclass(frozen=True)
class Usage:
    """One user's GPU time: in graph jobs, under leases, and in programs with no lease.

    Attributes:
        used_gpu_hours: The leased hours with load. None if the load was never known.
        idle_gpu_hours: The leased hours without load. None if the load was never known.
        unmeasured_gpu_hours: The other leased hours.
        energy_kwh: None if the GPUs' power was never known.
        unmetered_gpu_hours: The hours that `energy_kwh` leaves out.
    """

    user: str
    job_gpu_hours: float
    leased_gpu_hours: float
    unleased_gpu_hours: float
    used_gpu_hours: float | None
    idle_gpu_hours: float | None
    unmeasured_gpu_hours: float
    energy_kwh: float | None
    unmetered_gpu_hours: float

    def _cells(self) -> dict[str, str]:
        used, energy = self.used_gpu_hours, self.energy_kwh
        return {
            "USER": self.user,
            "JOBS": f"{self.job_gpu_hours:.2f} h",
            "LEASED": f"{self.leased_gpu_hours:.2f} h",
            "USED": "unknown" if used is None else f"{used:.2f} h",
            "UNLEASED": f"{self.unleased_gpu_hours:.2f} h",
            "ENERGY": "unknown" if energy is None else f"{energy:.2f} kWh",
        }


def usage_request(period: TimeSpan | None, start: date | None, end: date | None) -> Message:
    request = messages.ListUsageRequest()
    if period is not None:
        set_duration(request.period, period, "period")
    if start is not None:
        request.start_time.seconds = _seconds_since_1970(start, "start", days_later=0)
    if end is not None:
        request.end_time.seconds = _seconds_since_1970(end, "end", days_later=1)
    return request


def _seconds_since_1970(moment: date, what: str, *, days_later: int) -> int:
    if not isinstance(moment, date):
        raise invalid_request(f"{what} must be a date or a datetime, not {moment!r}")
    # The ends of the calendar, such as date.max, have no timestamp.
    if not 1970 <= moment.year < 9999:
        return 0 if moment.year < 1970 else 2**37
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment + timedelta(days=days_later), time())
    return math.floor(moment.timestamp())


def add_up(entries: Iterable[Message]) -> list[Usage]:
    """One for each user, with the heaviest first."""
    by_user: dict[str, list[Message]] = {}
    for entry in entries:
        by_user.setdefault(entry.user, []).append(entry)
    sums = [_sum(user, parts) for user, parts in by_user.items()]
    return sorted(
        sums, key=lambda it: -(it.job_gpu_hours + it.leased_gpu_hours + it.unleased_gpu_hours)
    )


def _sum(user: str, parts: list[Message]) -> Usage:
    def total(field: str) -> float:
        return float(sum(getattr(part, field) for part in parts))

    leased, used, idle = (total(f"{kind}_gpu_hours") for kind in ("leased", "used", "idle"))
    load_known = used + idle > 0 or leased == 0
    power_known = any(part.HasField("energy_kwh") for part in parts)
    return Usage(
        user=user,
        job_gpu_hours=total("job_gpu_hours"),
        leased_gpu_hours=leased,
        unleased_gpu_hours=total("unleased_gpu_hours"),
        used_gpu_hours=used if load_known else None,
        idle_gpu_hours=idle if load_known else None,
        unmeasured_gpu_hours=total("unmeasured_gpu_hours"),
        energy_kwh=total("energy_kwh") if power_known else None,
        unmetered_gpu_hours=total("unmetered_gpu_hours"),
    )
