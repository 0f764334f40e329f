"""Lists that print as tables, in a terminal and in a notebook."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

# A longer table shows its two ends.
_MOST_ROWS = 100


class Row(Protocol):
    def _cells(self) -> dict[str, str]: ...


RowT = TypeVar("RowT", bound=Row)


class Table(list[RowT]):
    """A list like any other, but for how it prints. Its notes come under it."""

    _note_label = ""

    def __init__(self, rows: Iterable[RowT] = (), notes: Iterable[str] = ()) -> None:
        super().__init__(rows)
        self.notes = list(notes)

    def _grid(self, whole: bool) -> list[list[str]]:
        """The headings and then the rows, without the columns that are blank throughout."""
        half = _MOST_ROWS // 2
        shown = self if whole or len(self) <= _MOST_ROWS else self[:half] + self[-half:]
        rows = [row._cells() for row in shown]
        headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
        grid = [[printable(row[heading]) for heading in headings] for row in rows]
        if len(shown) < len(self):
            grid.insert(half, [f"({len(self) - len(shown)} more)"] + [""] * (len(headings) - 1))
        return [headings, *grid]

    def __repr__(self) -> str:
        return self._text(whole=False)

    def _text(self, whole: bool) -> str:
        lines = ["(none)"]
        if self:
            grid = self._grid(whole)
            widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
            lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in grid]
        return "\n".join([*lines, *(printable(self._note_label + note) for note in self.notes)])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return self._html(whole=False)

    def _html(self, whole: bool) -> str:
        notes = "".join(f"<p>{html.escape(self._note_label + note)}</p>" for note in self.notes)
        if not self:
            return f"<p>(none)</p>{notes}"
        headings, *rows = self._grid(whole)
        body = "".join(_html_row("td", row) for row in rows)
        return (
            f"<table><thead>{_html_row('th', headings)}</thead><tbody>{body}</tbody></table>{notes}"
        )


class Log:
    """Tables and sentences that print whole, one after another."""

    def __init__(self, parts: Iterable[Table[Any] | str]) -> None:
        self._parts = [part for part in parts if part]

    def __repr__(self) -> str:
        return "\n\n".join(
            printable(part) if isinstance(part, str) else part._text(whole=True)
            for part in self._parts
        )

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{html.escape(part)}</p>" if isinstance(part, str) else part._html(whole=True)
            for part in self._parts
        )


def _html_row(tag: str, cells: list[str]) -> str:
    row = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{row}</tr>"


def printable(text: str) -> str:
    """Other users choose some of what is shown, which must not steer the terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def state_text(state: str, cause: str) -> str:
    return f"{state}: {cause}" if cause else state


def short_names(devices: Iterable[str]) -> str:
    return " ".join(device.removeprefix("/device:") for device in devices)


def seconds_text(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.{1 if seconds >= 0.01 else 2}f} ms"


def size_text(size: int) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> power:
            return f"{size / (1 << power):.1f} {unit}"
    return f"{size} B"
