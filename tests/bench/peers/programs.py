"""The cases, each written once against a module of array functions."""

import numpy as np

CHAIN_LENGTH = 1 << 24
LATTICE_DEPTH = 100


def chain(math, x):
    """Ten elementwise ops."""
    line = x * 1.5 + 0.25
    return math.exp(-(math.tanh(math.sqrt(line * line + 1.0)) * x)) - 0.25


def chain_sum(begin, end, step):
    return chain(np, np.arange(begin, end, dtype=np.float32) * step).sum()


def expected_chain_sum():
    return chain(np, np.arange(CHAIN_LENGTH) / CHAIN_LENGTH).sum()


def lattice(rows, add, add_n):
    """Layers of adds, each of which reads two nodes of the layer before."""
    for _ in range(LATTICE_DEPTH):
        rows = [add(left, right) for left, right in zip(rows, rows[1:] + rows[:1], strict=True)]
    return add_n(rows)


def lattice_input(width):
    """Small enough that doubling in each layer stays finite."""
    values = np.random.default_rng(0).uniform(1, 2, (width, 4))
    return (values * 2.0**-LATTICE_DEPTH).astype(np.float32)


def expected_lattice(x):
    return x.astype(np.float64).sum(axis=0) * 2.0**LATTICE_DEPTH
