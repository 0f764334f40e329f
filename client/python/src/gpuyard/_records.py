"""The server's messages as frozen dataclasses with the same fields."""

from __future__ import annotations

import dataclasses
from datetime import datetime, timedelta, timezone
from typing import Any, TypeAlias, TypeVar

from ._api import Message
from ._errors import invalid_request
from ._time_text import parse_seconds

T = TypeVar("T")
# Seconds, or a text such as "90min", "1h 30m" or "1:30:00".
TimeSpan: TypeAlias = float | timedelta | str


def record(kind: type[T], message: Message, **given: Any) -> T:
    """Fills in the fields that are not `given`. One that the message lacks becomes None."""
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if field.name not in given:
            given[field.name] = _value(message, field.name)
    return kind(**given)


def _value(message: Message, name: str) -> Any:
    field, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    if (field.containing_oneof or field.message_type) and not message.HasField(name):
        return None
    if field.message_type:
        return read_time(value)
    return value if isinstance(value, str | int | float) else tuple(value)


def read_time(stamp: Message) -> datetime:
    since_epoch = timedelta(seconds=stamp.seconds, microseconds=stamp.nanos // 1000)
    return datetime.fromtimestamp(0, timezone.utc) + since_epoch


def time_text(time: datetime | None) -> str:
    return "" if time is None else f"{time:%Y-%m-%d %H:%M:%S} UTC"


def read_seconds(duration: Message) -> float:
    return float(duration.seconds + duration.nanos / 1e9)


def to_seconds(value: TimeSpan, what: str) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, str):
        return parse_seconds(value, what)
    if isinstance(value, bool):
        raise invalid_request(f'{what} must be seconds, a timedelta or such as "2h", not {value!r}')
    return value


def set_duration(duration: Message, value: TimeSpan, what: str) -> None:
    seconds = to_seconds(value, what)
    if not 0 < seconds < 1e11:
        raise invalid_request(f"{what} must be a positive, finite number of seconds, not {value}")
    duration.seconds, duration.nanos = divmod(round(seconds * 1e9), 10**9)
