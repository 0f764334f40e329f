"""The form of table.py's rows. server/graph/ops.h says what their fields mean."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class InputSpec(NamedTuple):
    key: str
    dtypes: tuple[str, ...] | None = None  # None if it shares the op's dtype.
    optional: bool = False
    many: bool = False
    # It may have a dtype of its own, but shares one if it or the other operand is a plain number.
    loose: bool = False
    # The kind of the attribute that stands for it, unless it is a node.
    setting: str = ""


class AttributeSpec(NamedTuple):
    kind: str
    optional: bool = False  # Whether it may be None.
    choices: Sequence[str] = ()


class OpSpec(NamedTuple):
    op: str
    dtypes: tuple[str, ...]
    inputs: Sequence[InputSpec]
    attributes: dict[str, AttributeSpec]
    rule: str
    output_dtypes: Sequence[str]
