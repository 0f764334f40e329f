#!/usr/bin/env python3
"""The models of zoo.py op by op through a server, beside ONNX Runtime and PyTorch in this process.

python tests/bench/zoo_speed.py [--folder FOLDER] [NAME...]

The three take turns, so that they meet the same noise, and every answer is checked. The
medians also go to build/zoo.json, in seconds.
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path

# OpenMP reads these when it is loaded. PyTorch's threads then spin between its ops, as they
# usually do, but not through the next system's turn.
os.environ.update(KMP_BLOCKTIME="5", GOMP_SPINCOUNT="300000", TRANSFORMERS_VERBOSITY="error")

import gpuyard as gy
import numpy as np
import onnxruntime
import torch
import zoo
from harness import ROOT, Server

CORES = len(os.sched_getaffinity(0))
CALL_MS = 1
TURNS = 5
LEAST_TURN_SECONDS = 0.05
PAUSE_SECONDS = 0.01


def in_onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    # Left alone, it binds a thread to each core of the machine, which is fastest.
    if os.cpu_count() > CORES:
        options.intra_op_num_threads = CORES
    # Its threads spin during a call, and stop at its end.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    cores = os.sched_getaffinity(0)

    def call():
        # It leaves the first core for its caller, and is three times slower if the caller strays.
        os.sched_setaffinity(0, [min(cores)])
        answer = session.run(None, inputs)[0]
        os.sched_setaffinity(0, cores)
        return answer

    return call


def in_pytorch(model, inputs):
    """Images get the faster of the two memory formats."""

    def call():
        with torch.inference_mode():
            return model(*inputs).numpy()

    def seconds_in(memory_format):
        nonlocal inputs
        model.to(memory_format=memory_format)
        inputs = [x.contiguous(memory_format=memory_format) for x in inputs]
        return timed(call)[0]

    if all(x.ndim == 4 for x in inputs):
        seconds_in(min(torch.contiguous_format, torch.channels_last, key=seconds_in))
    return call


def timed(call):
    """A turn's median time, and its last answer. Its first call only warms up."""
    call()
    times = []
    while sum(times) < LEAST_TURN_SECONDS:
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
    return statistics.median(times), answer


def measure(pool, name, folder):
    """The median milliseconds of gpuyard, ONNX Runtime and PyTorch."""
    module, tensors = zoo.build(name)
    path = zoo.export(name, module, tensors, folder)
    with torch.inference_mode():
        expected = module(*tensors).numpy()
    inputs = {f"x{i}": x.numpy() for i, x in enumerate(tensors)}
    model = gy.model(path, run="split")
    step = pool.prepare(model, device="/cpu:0")
    calls = {
        "gpuyard": lambda: step(inputs)["y"],
        "ONNX Runtime": in_onnx_runtime(path, inputs),
        "PyTorch": in_pytorch(module, tensors),
    }
    times = {system: [] for system in calls}
    for _ in range(TURNS):
        for system, call in calls.items():
            time.sleep(PAUSE_SECONDS)
            seconds, answer = timed(call)
            times[system].append(1e3 * seconds)
            error = np.abs(answer - expected).max() / np.abs(expected).max()
            if not error <= 2e-4:
                sys.exit(f"{name}: the answer of {system} is off by {error:.1e} of its range")
    pool.unload(model)
    return [statistics.median(it) for it in times.values()]


def report(title, figure, target):
    print(f"{title}: {figure:.2f}x (target {target}x) {'met' if figure <= target else 'MISSED'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/zoo", help="keeps the exports")
    parser.add_argument("names", nargs="*", default=list(zoo.SMALL))
    arguments = parser.parse_args()
    torch.set_num_threads(CORES)
    print(f"The zoo on {CORES} cores, median ms. Ratios allow gpuyard {CALL_MS} ms for the call.")
    print("model          op by op  ONNX Runtime  ratio  PyTorch eager  ratio")
    to_runtime, to_pytorch, seconds = [], [], {}
    with Server() as server, gy.connect(server.address) as pool:
        for name in arguments.names:
            ours, runtime, pytorch = measure(pool, name, arguments.folder)
            seconds[name] = {
                "gpuyard": ours / 1e3,
                "onnxruntime": runtime / 1e3,
                "pytorch": pytorch / 1e3,
            }
            to_runtime.append((ours - CALL_MS) / runtime)
            to_pytorch.append((ours - CALL_MS) / pytorch)
            print(
                f"{name:13}{ours:10.1f}{runtime:14.1f}{to_runtime[-1]:7.2f}"
                f"{pytorch:15.1f}{to_pytorch[-1]:7.2f}",
                flush=True,
            )
    (ROOT / "build/zoo.json").write_text(json.dumps(seconds, indent=1))
    report("Geometric mean beside ONNX Runtime", statistics.geometric_mean(to_runtime), 0.85)
    report("Worst beside ONNX Runtime", max(to_runtime), 1.25)
    print(f"Geometric mean beside PyTorch eager: {statistics.geometric_mean(to_pytorch):.2f}x")


if __name__ == "__main__":
    main()
