"""The cases. Each program is written once, with operators and a system's own `math` functions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

LATTICE_DEPTH = 100


@dataclass
class Case:
    name: str
    program: Callable
    inputs: list
    is_right: Callable
    size: int = 0


def sum_of_products(math, *matrices):
    first, *others = (a @ b for a, b in zip(matrices[::2], matrices[1::2], strict=True))
    return sum(others, first)


def tiny(towers=2):
    """Products of 2x3 by 3x2, and their sum."""
    values = np.arange(1, 7, dtype=np.float32)
    inputs = [values.reshape(shape).copy() for shape in [(2, 3), (3, 2)] * towers]
    expected = (towers * inputs[0] @ inputs[1]).tolist()
    return Case("tiny", sum_of_products, inputs, lambda answer: answer.tolist() == expected)


def eleventh_power(matrix):
    power = matrix
    for _ in range(10):
        power = matrix @ power
    return power


def matpow(size=2048):
    """Reference program B, on matrices whose powers neither grow nor shrink."""

    def program(math, a, b):
        return eleventh_power(a) + eleventh_power(b)

    random = np.random.default_rng(0)
    inputs = [random.standard_normal((size, size), "f4") / np.float32(size**0.5) for _ in "AB"]
    probe = random.standard_normal(size, "f4")
    images = [probe, probe]
    for _ in range(11):
        images = [matrix @ image for matrix, image in zip(inputs, images, strict=True)]
    expected = sum(images)

    def is_right(answer, tolerance=1e-4):
        # Not by BLAS, whose threads would spin on into the next call.
        found = np.einsum("ij,j", answer, probe)
        return np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)

    return Case("matpow", program, inputs, is_right)


def round_trip(megabytes=400):
    x = np.random.default_rng(0).random(megabytes * 250_000, np.float32)

    def is_right(answer):
        pieces = (slice(start, start + (1 << 18)) for start in range(0, len(x), 1 << 18))
        return answer.shape == x.shape and all(np.array_equal(answer[i], x[i] + 1) for i in pieces)

    return Case("round trip", lambda math, x: x + 1, [x], is_right)


def lattice(rows):
    for _ in range(LATTICE_DEPTH):
        rows = [left + right for left, right in zip(rows, rows[1:] + rows[:1], strict=True)]
    return rows


def lattice_sum(x):
    return sum(lattice(list(x)))


def nodes(width=100):
    """Layers of adds on four floats, each of which reads two nodes of the layer before."""

    def program(math, x):
        return math.add_n(lattice(list(math.unstack(x, width))))

    # Small enough that doubling in each layer stays finite.
    x = (np.random.default_rng(0).uniform(1, 2, (width, 4)) * 2.0**-LATTICE_DEPTH).astype("f4")
    expected = x.astype(float).sum(axis=0) * 2.0**LATTICE_DEPTH
    return Case("nodes", program, [x], lambda answer: np.allclose(answer, expected, rtol=1e-4))


def chain(math, x):
    """Ten elementwise ops."""
    line = x * 1.5 + 0.25
    return math.exp(-(math.tanh(math.sqrt(line * line + 1.0)) * x)) - 0.25


def chain_sum(begin, end, step):
    return chain(np, np.arange(begin, end, dtype=np.float32) * step).sum()


def fused(length=1 << 24):
    """The floats are made where the work is done."""

    def program(math, step):
        return math.reduce_sum(chain(math, math.ramp(length) * step))

    expected = chain(np, (np.arange(1 << 16) + 0.5) / (1 << 16)).mean() * length
    step = np.array(1 / length, np.float32)
    return Case("fused", program, [step], lambda it: abs(it / expected - 1) < 1e-3, length)
