#!/usr/bin/env python3
"""A BERT of 12 layers, op by op: planning for new lengths, and batches over two one-core devices.

python tests/bench/transformer.py [FOLDER], where FOLDER keeps the export.
"""

import os
import statistics
import sys
import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path

import gpuyard as gy
import numpy as np
import zoo
from harness import ROOT, Server

IN_FLIGHT = 4


def text(batch, length):
    tokens = np.random.default_rng(length).integers(5, 8000, (batch, length))
    return {"x0": tokens, "x1": np.ones_like(tokens)}


def verdict(is_met):
    return "met" if is_met else "MISSED"


def planning(pool, model):
    """A job's wait lasts from its arrival until it has its plan and its memory."""
    step = pool.prepare(model, device="/cpu:0")
    for _ in range(3):
        step(text(1, 16))
    ms = [1e3 * step(text(1, length)).wait_seconds for length in range(17, 57)]
    median = statistics.median(ms)
    print(
        f"Planning for a new length: {median:.1f} ms, and at most {max(ms):.1f} "
        f"(target 10 ms) {verdict(median < 10)}"
    )


def batches_a_second(step, inputs, expected, count):
    start, running = time.perf_counter(), deque()
    for sent in range(count + IN_FLIGHT):
        if sent >= IN_FLIGHT and not np.allclose(
            running.popleft().result()["y"], expected, 0, 1e-4
        ):
            sys.exit("wrong answer")
        if sent < count:
            running.append(step.run_future(inputs))
    return count / (time.perf_counter() - start)


def throughput(title, one, two, inputs, expected):
    """`one` and `two` are prepared calls, which take turns. The first turn only warms up."""
    turns = [
        [batches_a_second(step, inputs, expected, count) for step, count in ((one, 8), (two, 32))]
        for _ in range(4)
    ]
    slow, fast = map(statistics.median, zip(*turns[1:], strict=True))
    print(
        f"{title}: {fast:.1f} batches a second, against {slow:.1f} on one: "
        f"{fast / slow:.2f}x (target 1.7x) {verdict(fast >= 1.7 * slow)}"
    )


@contextmanager
def on_two_cores(*flags):
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    with (
        Server(*flags, prefix=("taskset", "-c", cores)) as server,
        gy.connect(server.address) as pool,
    ):
        yield pool


def main(folder=ROOT / "build/zoo"):
    path = Path(folder, "bert_any_length.onnx")
    if not path.with_suffix(".npz").exists():
        zoo.main(folder, path.stem)
    inputs = dict(np.load(path.with_suffix(".npz")))
    expected = inputs.pop("y")
    model = gy.model(path, run="split")
    with Server() as server, gy.connect(server.address) as pool:
        planning(pool, model)
    with on_two_cores("--cpu-devices", 2) as pool:
        one, two = (pool.prepare(model, device=device) for device in ("/cpu:0", "/cpu:*"))
        throughput("Two CPU devices", one, two, inputs, expected)
    # An emulated GPU is a CPU core with a memory of its own, which can be too small for the model.
    emulated = ("--emulate-gpus", 2, "--emulated-gpu-memory")
    with on_two_cores(*emulated, "1GiB") as large, on_two_cores(*emulated, "80MiB") as small:
        one, two = large.prepare(model, device="/gpu:0"), small.prepare(model, device="/gpu:*")
        throughput("Half the layers on each of two cores", one, two, inputs, expected)


if __name__ == "__main__":
    main(*sys.argv[1:])
