"""Lengths of time as people type them, by the rules of the command line (docs/cli.md)."""

from __future__ import annotations

import re

from ._errors import Error, invalid_request

_UNITS = {
    "w wk wks week weeks": 7 * 86400.0,
    "d day days": 86400.0,
    "h hr hrs hour hours": 3600.0,
    "m min mins minute minutes": 60.0,
    "s sec secs second seconds": 1.0,
    "ms msec msecs millisecond milliseconds": 1e-3,
    "us": 1e-6,
    "ns": 1e-9,
}
_SECONDS = {name: seconds for names, seconds in _UNITS.items() for name in names.split()}
_DAYS = {
    **dict.fromkeys(["mo", "mon", "month", "months"], (30, 31)),
    **dict.fromkeys(["y", "yr", "yrs", "year", "years"], (365, 366)),
}
_CLOCK_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_CLOCK_FORM = r"(?:([0-9]+)-)?([0-9]+)(?::([0-9]+))?(?::([0-9]+))?"
_TERM = r"([0-9]+(?:\.[0-9]*|,[0-9]+)?|\.[0-9]+)\s*(?:([a-z]+)[\s,]*(?:and )?|$)"


def parse_seconds(text: str, what: str) -> float:
    """Reads "90min", "1h 30m", "1:30:00" and the like. `what` names the argument."""

    def two_readings(one: str, other: str) -> Error:
        return invalid_request(
            f"{what} {text!r} could mean {one} or {other}; write the one that you mean"
        )

    not_a_time = invalid_request(
        f"{what} {text!r} is not a time; write it like 30s, 90min, 1h30m, 2d or 1:30:00"
    )
    bare = text.strip()
    # systemd and others write months with a capital M. Nobody counts more than twelve of them.
    if (months := re.fullmatch(r"([0-9]{1,2}) *M", bare)) and 0 < int(months[1]) <= 12:
        raise two_readings(f"{int(months[1])}min", f"{30 * int(months[1])}d")
    if clock := re.fullmatch(_CLOCK_FORM, bare):
        days, first, second, third = clock.groups()
        if days is None and second is None:
            return float(first)
        fields = zip(clock.groups(), _CLOCK_UNITS.values(), strict=True)
        total = sum(float(count or 0) * unit for count, unit in fields)
        if days is None and third is None and total > 0:
            raise two_readings(_duration_text(total), _duration_text(total / 60))
        return total

    total, last, rest = 0.0, None, bare.lower()
    while rest or last is None:
        term = re.match(_TERM, rest)
        if term is None:
            raise not_a_time
        digits, name, rest = term[1], term[2] or "", rest[term.end() :]
        count = float(digits.replace(",", "."))
        if digits[-4:-3] == ",":
            raise two_readings(digits.replace(",", "") + name, digits.replace(",", ".") + name)
        if name in _DAYS:
            raise two_readings(*(f"{count * days:g}d" for days in _DAYS[name]))
        if not name and last is not None and last > 60:
            smaller = max(unit for unit in _UNITS.values() if unit < last)
            raise two_readings(*(_duration_text(total + count * it) for it in (smaller, 1)))
        last = _SECONDS.get("s" if not name and last in (None, 60) else name)
        if last is None:
            raise not_a_time
        total += count * last
    return total


def _duration_text(seconds: float) -> str:
    text, rest = "", round(min(seconds, 1e18))
    for name, unit in _CLOCK_UNITS.items():
        count, rest = divmod(rest, unit)
        text += f"{count}{name}" if count else ""
    return text
