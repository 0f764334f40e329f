#!/usr/bin/env python3
"""Callers of single rows of an MLP, with and without batching, beside ONNX Runtime in this process.

The cases take turns, and each figure is the median of its turns.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import gpuyard as gy
import numpy as np
import onnxruntime
from harness import BIN, Server
from models.samples import parsed

WIDTHS = (768, 3072, 3072, 10)
CALLERS = 32


def write_model(folder):
    """Gives a session of ONNX Runtime, and the rows whose answers the callers check."""
    random = np.random.default_rng(0)
    weights = {}
    for i, (before, after) in enumerate(pairwise(WIDTHS)):
        weights[f"w{i}"] = random.standard_normal((after, before), "float32") / before**0.5
        weights[f"b{i}"] = random.standard_normal(after, "float32")
    text = """mlp (float[N, 768] x) => (float[N, 10] y) {
        p0 = Gemm <transB = 1> (x, w0, b0) h0 = Relu(p0)
        p1 = Gemm <transB = 1> (h0, w1, b1) h1 = Relu(p1)
        y = Gemm <transB = 1> (h1, w2, b2)
    }"""
    (folder / "mlp.onnx").write_bytes(parsed(text, **weights).SerializeToString())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(folder / "mlp.onnx", options)
    x = random.standard_normal((256, WIDTHS[0]), "float32")
    x.tofile(folder / "x.bin")
    session.run(None, {"x": x})[0].tofile(folder / "y.bin")
    return session, x


def in_process(session, x, seconds):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        session.run(None, {"x": x})
        times.append(time.perf_counter() - start)
    return len(x) * len(times) / sum(times), *np.percentile(times, [50, 99])


def from_cpp(protocol, address, folder, callers, seconds):
    command = [BIN / "batching_bench", protocol, address, folder, callers, seconds]
    return tuple(map(float, subprocess.check_output(list(map(str, command)), text=True).split()))


def measure(folder, turns, seconds):
    session, x = write_model(folder)
    with Server("--http", "127.0.0.1:0") as on, Server("--no-batching") as off:
        http = urlsplit(on.announced("metrics on ")).netloc
        for server in (on, off):
            with gy.connect(server.address) as pool:
                pool.publish(gy.model(folder / "mlp.onnx"), "mlp", shared=True, device="/cpu:0")
        loads = {
            "32 callers": ("grpc", on.address, CALLERS),
            "32 callers, no batching": ("grpc", off.address, CALLERS),
            "32 callers over HTTP": ("http", http, CALLERS),
            "1 caller": ("grpc", on.address, 1),
            "1 caller, no batching": ("grpc", off.address, 1),
            "1 caller over HTTP": ("http", http, 1),
        }
        results = {name: [] for name in ("in process, batch 32", *loads)}
        for _ in range(turns):
            results["in process, batch 32"].append(in_process(session, x[:CALLERS], seconds))
            for name, (protocol, address, callers) in loads.items():
                results[name].append(from_cpp(protocol, address, folder, callers, seconds))
    return {name: [*map(statistics.median, zip(*it, strict=True))] for name, it in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.8, help="of each case in each turn")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = measure(Path(folder), options.turns, options.seconds)
    print(f"A {'-'.join(map(str, WIDTHS))} MLP on the CPU, called from C++ with one row a call.")
    print(f"{'':24}  rows/s  median ms  99th ms")
    for name, (rate, median, slowest) in figures.items():
        print(f"{name:24}  {rate:6.0f}  {median * 1e3:9.2f}  {slowest * 1e3:7.2f}")
    share = figures["32 callers"][0] / figures["in process, batch 32"][0]
    gain = figures["32 callers"][0] / figures["32 callers, no batching"][0]
    cost = figures["1 caller"][1] / figures["1 caller, no batching"][1] - 1
    for text, met in (
        (f"{share:.0%} of ONNX Runtime's rate in process; the target is 60%", share >= 0.6),
        (f"{gain:.1f}x the rate without batching; the target is 6x", gain >= 6),
        (f"a lone caller's median changes by {cost:+.1%}; the limit is +10%", cost <= 0.1),
    ):
        print(f"{text}: {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    main()
