"""The part of a request that makes a job repeat on the server."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral

from ._api import messages
from ._errors import invalid_request
from ._graph import Graph

_MOST_ITERATIONS = 2**31 - 1


def encode(graph: Graph, repeat: int | None, carry: Mapping[str, str], until: str | None) -> bytes:
    if repeat is None:
        raise invalid_request("`carry` and `until` need `repeat`, the most times to run the graph")
    if not isinstance(repeat, Integral) or not 1 <= int(repeat) <= _MOST_ITERATIONS:
        raise invalid_request(
            f"`repeat` must be an integer from 1 to {_MOST_ITERATIONS}, not {repeat!r}"
        )
    if not isinstance(carry, Mapping) or not all(isinstance(to, str) for to in carry.values()):
        raise invalid_request('`carry` maps outputs to inputs by name, as in {"new_w": "w"}')
    iteration = messages.Iteration(
        repeat=int(repeat), until=None if until is None else graph._reference(until, "until")
    )
    for output, fed in carry.items():
        graph._check_not_constant(fed)
        iteration.carry.add(output=graph._reference(output, "carry"), input=fed)
    return bytes(messages.RunRequest(iteration=iteration).SerializeToString())
