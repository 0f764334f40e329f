#!/usr/bin/env python3
"""A warm call of a pretrained model, beside ONNX Runtime in this process, taking turns."""

import os
import statistics
import sys
import time

import gpuyard as gy
import numpy as np
import onnxruntime
from harness import Server
from pretrained import MAGIKA, magika_input


def medians(cases, turns, calls_per_turn):
    """Each case is a call and a check of its answer. The first turn only warms up."""
    seconds = {name: [] for name in cases}
    for _ in range(turns + 1):
        for name, (call, is_right) in cases.items():
            answers = []
            for _ in range(calls_per_turn):
                start = time.perf_counter()
                answers.append(call())
                seconds[name].append(time.perf_counter() - start)
            if not all(map(is_right, answers)):
                sys.exit(f"{name}: wrong answer")
    return {name: statistics.median(times[calls_per_turn:]) for name, times in seconds.items()}


def measure(pool, rows):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session, inputs = onnxruntime.InferenceSession(MAGIKA, options), magika_input(rows)
    (expected,) = session.run(None, inputs)
    tiny, one = pool.prepare({"y": -gy.input("x")}, device="/cpu:0"), {"x": np.ones(1, "float32")}

    def is_right(outputs):
        return np.allclose(*outputs, expected, atol=1e-4)

    cases = {
        "in process": (lambda: session.run(None, inputs), is_right),
        "tiny job": (lambda: tiny(one)["y"], lambda y: y == -1),
    }
    for run in ("whole", "split"):
        step = pool.prepare(gy.model(MAGIKA, run=run), device="/cpu:0")
        cases[run] = (lambda step=step: step(inputs).values(), is_right)
    return medians(cases, turns=12, calls_per_turn=max(5, 100 // rows))


def main():
    print("Magika on the CPU, median ms. The target is in process x 1.1 + a tiny job.")
    print("batch  in process  tiny job  target   whole          op by op")
    with Server() as server, gy.connect(server.address) as pool:
        for rows in (1, 32):
            ms = {name: seconds * 1e3 for name, seconds in measure(pool, rows).items()}
            target = ms["in process"] * 1.1 + ms["tiny job"]
            verdict = "met" if ms["whole"] <= target else "MISSED"
            print(
                f"{rows:5}  {ms['in process']:10.2f}  {ms['tiny job']:8.2f}  {target:6.2f}  "
                f"{ms['whole']:6.2f} {verdict:7}  {ms['split']:8.2f}"
            )


if __name__ == "__main__":
    main()
