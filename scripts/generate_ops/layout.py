"""Lays out generated code, which no formatter sees, so that it is the same on every machine."""

import textwrap
from collections.abc import Iterable

NOTICE = "Generated from the server's op table by `make generate`. Do not edit."
WIDTH = 100


def listed(
    before: str, items: Iterable[str], after: str, step: int, last_comma: bool = True
) -> str:
    """A list on one line if it fits, and otherwise with a line for each item."""
    items = list(items)
    line = before + ", ".join(items) + after
    if len(line) <= WIDTH and "\n" not in line:
        return line
    margin = " " * (len(before) - len(before.lstrip()))
    body = textwrap.indent(",\n".join(items), margin + " " * step)
    end = f",\n{margin}{after.lstrip()}" if last_comma else after
    return f"{before.rstrip()}\n{body}{end}"


def wrapped(text: str, margin: str) -> str:
    return textwrap.fill(text, WIDTH - 3, initial_indent=margin, subsequent_indent=margin)
