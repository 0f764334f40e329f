"""Random ops. The stateless ones give TensorFlow's own values."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable

import numpy as np

from ..._node import Node
from ..._ops import building
from ..._ops import functions as ops
from .._call import Call, Converter
from .shapes import reshaped

_WORD = 1 << 32
# The constants of Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3").
_MULTIPLIERS = np.array([[0xCD9E8D57], [0xD2511F53]])
_KEY_STEPS = np.array([[0x9E3779B9], [0xBB67AE85]])
_ROUNDS = 10
# TensorFlow scrambles a seed by running Philox on it with this key.
_SEED_KEY = np.array([0x3EC8F720, 0x02461E29])
_PHILOX, _ANY_ALGORITHM = 1, 3
_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23}


def _stateful(draw: Callable[..., Node]) -> Converter:
    def convert(call: Call) -> Node:
        seeds, seed = (call.attr("seed", 0), call.attr("seed2", 0)), None
        if seeds != (0, 0):
            # Each use of the op, in a loop or in a later run, continues its sequence.
            digest = hashlib.sha256(repr((*seeds, call.context.count_draw())).encode()).digest()
            seed = int.from_bytes(digest[:6], "little")
        return draw(call.sizes(0), call.attr("dtype"), seed=seed)

    return convert


def _halves(x: Node) -> tuple[Node, Node]:
    """The low and the high 32 bits of an int64, each as a number from 0 up."""
    low = x % _WORD
    return low, ops.div(x - low, _WORD) % _WORD


def _philox(even: Node, odd: Node, key: Node) -> Node:
    """Takes words 0 and 2 of each counter, and words 1 and 3, as [2, n]. Gives [n, 4]."""
    # The server has no bitwise ops, so exclusive or is looked up a byte at a time.
    byte = np.arange(256, dtype="uint8")
    table = building.constant(np.bitwise_xor.outer(byte, byte).ravel())
    places = building.constant(256 ** np.arange(4).reshape(4, 1, 1))

    def xor(*words: Node) -> Node:
        first, *rest = (ops.div(word, places).astype("uint8") for word in words)
        for other in rest:
            first = ops.gather(table, first.astype("int32") * 256 + other.astype("int32"))
        return ops.reduce_sum(first.astype("int64") * places, 0)

    for turn in range(_ROUNDS):
        low, high = _halves(even[::-1] * _MULTIPLIERS)
        even, odd = xor(high, odd, (key[:, None] + turn * _KEY_STEPS) % _WORD), low
    return ops.concat([part[:, None] for part in (even[0], odd[0], even[1], odd[1])], 1)


def _key_and_counter(call: Call, index: int) -> list[Node]:
    """As 32-bit words. TensorFlow packs them in uint64, which only these ops read."""
    low, high = _halves(ops.reshape(call[index].astype("int64"), [2, 1]))
    mixed = _philox(low, high, building.constant(_SEED_KEY))[0]
    return [mixed[:2], mixed[2:]]


def _words(key: Node, counter: Node, count: Node) -> Node:
    low, high = _halves(ops.range(ops.div(count + 3, 4))[None])
    even, odd = (ops.concat([part, part * 0 + counter[i]]) for i, part in enumerate((low, high)))
    return ops.reshape(_philox(even, odd, key), [-1])


def _fractions(key: Node, counter: Node, count: Node, dtype: str) -> Node:
    """At least `count` numbers in [0, 1), in a multiple of two."""
    if dtype == "float64":
        words = _words(key, counter, count * 2)
        return (words[::2] % (1 << 20) * _WORD + words[1::2]).astype(dtype) / 2**52
    steps = 1 << _FRACTION_BITS[dtype]
    return ((_words(key, counter, count) % steps).astype("float32") / steps).astype(dtype)


def _normals(key: Node, counter: Node, count: Node, dtype: str) -> Node:
    """The method of Box and Muller."""
    drawn = _fractions(key, counter, count, "float64" if dtype == "float64" else "float32")
    radius = ops.sqrt(ops.log(ops.maximum(drawn[::2], 1e-7)) * -2)[:, None]
    angle = (drawn[1::2].astype("float64") * (2 * math.pi)).astype(drawn._dtype)[:, None]
    return ops.reshape(ops.concat([ops.sin(angle), ops.cos(angle)], 1) * radius, [-1]).astype(dtype)


def _stateless(draw: Callable[[Node, Node, Node, str], Node]) -> Converter:
    def convert(call: Call) -> Node:
        if len(call.values) == 2:
            key, counter = _key_and_counter(call, 1)
        elif call.static(3) in (_PHILOX, _ANY_ALGORITHM):
            key, counter = call[1], call[2]
        else:
            raise ValueError("only the Philox algorithm is supported")
        count = ops.reduce_prod(call[0].astype("int64"))
        drawn = draw(key, counter, count, call.attr("dtype"))
        return reshaped(ops.slice(drawn, [0], [count]), call.sizes(0))

    return convert


CONVERTERS: dict[str, Converter] = {
    "RandomUniform": _stateful(ops.random_uniform),
    "RandomStandardNormal": _stateful(ops.random_normal),
    "StatelessRandomGetKeyCounter": lambda call: _key_and_counter(call, 0),
    **dict.fromkeys(["StatelessRandomUniform", "StatelessRandomUniformV2"], _stateless(_fractions)),
    **dict.fromkeys(["StatelessRandomNormal", "StatelessRandomNormalV2"], _stateless(_normals)),
}
