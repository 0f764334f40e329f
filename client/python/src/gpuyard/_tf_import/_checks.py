"""Checks that fail a job, as TensorFlow's own would fail a step.

The server has no op that asserts. So a check is a Gather whose index is out of range when the
condition is false, and an output waits for it by being selected with its result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _scopes
from .._node import Node
from .._ops import functions as ops

FAILED = "CHECK_FAILED"


def all_of(condition: Node) -> Node:
    return condition if condition.shape == () else ops.reduce_min(condition)


def check(holds: Node, name: str, reason: str, message: str) -> Node:
    """A true scalar, which fails the job unless the scalar `holds` is true."""
    node = ops.gather(np.array([True]), (~holds).astype("int32"), name=name)
    node._fault = reason, message
    return node


def all_passed(checks: Sequence[Node]) -> Node:
    return checks[0] if len(checks) == 1 else ops.reduce_min(ops.concat([c[None] for c in checks]))


def after(checks: Sequence[Node], node: Node) -> Node:
    """The value of `node`, which cannot be computed without running the checks."""
    if not checks:
        return node
    with _scopes.colocate_with(node):
        return ops.where(all_passed(checks), node, node)


def every(conditions: Sequence[Any]) -> Any:
    """Joins conditions that are bools where they are known, and otherwise nodes."""
    nodes = [all_of(it) for it in conditions if isinstance(it, Node)]
    if not all(it for it in conditions if not isinstance(it, Node)):
        return False
    return all_passed(nodes) if nodes else True
