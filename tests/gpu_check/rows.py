"""What the rows of the GPU check share. Each row runs in a process of its own."""

import enum
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gpuyard as gy
import numpy as np

FULL_SIZE = 10_000
MIB = 1 << 20
# The least that one timing lasts. A row's process lowers it where no figure will be shown.
timing_seconds = 0.25


class Turn(enum.Enum):
    SHARED = "It is not timed, so it runs beside other rows."
    TIMED = "Nothing else computes while it runs."
    EMPTY_CARD = "As TIMED, and no server is running, so that it can start its own."


@dataclass(frozen=True)
class Row:
    """`run` takes a Check and gives the row's figures. It raises if anything is wrong."""

    name: str
    run: Callable
    turn: Turn = Turn.TIMED
    deadline: float = 40  # In seconds, from the start of its turn.
    needs: tuple = ()  # Python packages, without which it is skipped.
    by_default: bool = True


@dataclass
class Check:
    """What a row is told."""

    size: int
    work: Path  # Kept for later runs.
    details: Path  # Packed into the evidence.
    uuid: str  # Of the card that holds /gpu:0.
    is_real: bool
    shows_figures: bool
    compile_mode: str
    conformance: str
    sanitizer: str | None
    slack: float  # Multiplies every deadline.
    # Waits for the row's turn, and gives a pool unless the card is to be empty. A row makes its
    # inputs before it calls this, in parallel with other rows.
    take_turn: Callable | None = None


class Wrong(Exception):
    pass


def require(condition, otherwise):
    if not condition:
        raise Wrong(otherwise)


def program(name):
    return Path(os.environ["GPUYARD_SERVER"]).with_name(name)


def compare(what, found, expected, tolerance=0.0):
    """Gives the largest error. Like `tolerance`, that is a share of the largest expected value."""
    found, expected = np.asarray(found), np.asarray(expected)
    require(found.shape == expected.shape, f"{what} has shape {found.shape}, not {expected.shape}")
    if tolerance == 0:
        wrong, error = found != expected, 0.0
    else:
        wide = np.promote_types(expected.dtype, np.float32)
        errors = np.abs(found.astype(wide) - expected) / np.abs(expected).max()
        wrong, error = ~(errors <= tolerance), float(errors.max())
    if wrong.any():
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        worst = f", by up to {error:.1e} where {tolerance:.1e} is allowed" if tolerance else ""
        raise Wrong(
            f"{what}{[int(i) for i in first]} is {found[first]!s}, not {expected[first]!s}; "
            f"{wrong.sum()} of {wrong.size} elements are wrong{worst}"
        )
    return error


def require_on_gpu(result):
    for entry in result.placement:
        elsewhere = entry.op != "Input" and entry.device not in ("", "/device:GPU:0")
        require(not elsewhere, f"{entry.node} ({entry.op}) ran on {entry.device}")


def timed(call):
    start = time.perf_counter()
    answer = call()
    return time.perf_counter() - start, answer


def median_seconds(call, least=5):
    """Of at least `least` calls, and of more if they are short."""
    times, end = [], time.perf_counter() + timing_seconds
    while len(times) < least or time.perf_counter() < end:
        times.append(timed(call)[0])
    return statistics.median(times)


def seconds_each(repeat):
    """`repeat(n)` does something n times. Nothing is subtracted, so noise cannot flatter it."""
    count = 2
    repeat(count)
    while (took := timed(lambda n=count: repeat(n))[0]) < timing_seconds:
        count = int(count * min(20, 1.3 * timing_seconds / took)) + 1
    return min(took, timed(lambda: repeat(count))[0]) / count


def ms(seconds):
    return f"{seconds * 1e3:.3f} ms" if seconds < 0.1 else f"{seconds * 1e3:.0f} ms"


def target(met, text):
    return f"(target {text}{'' if met else ', MISSED'})"


def uniform(shape, seed, dtype="float32"):
    """From -1 to 1."""
    return (np.random.default_rng(seed).random(shape, np.float32) * 2 - 1).astype(dtype, copy=False)


def run_small_job(pool, timeout=None):
    """One with a copy each way, a product and a generated kernel."""
    x, values = gy.input("x", "float32"), uniform((64, 64), 5)
    result = pool.run({"y": gy.relu(x @ x) * x}, {"x": values}, device="/gpu:0", timeout=timeout)
    compare("a small job's y", result["y"], np.maximum(values @ values, 0) * values, 1e-5)
