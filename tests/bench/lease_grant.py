#!/usr/bin/env python3
"""The time to grant an idle GPU. The GPUs are stand-ins, so this measures gpuyard and no driver."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import gpuyard as gy

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import BIN, Server

TARGET_MS = 50


def time_library(pool, uuids):
    start = time.perf_counter()
    with pool.lease(wait=0) as lease:
        seconds = time.perf_counter() - start
        assert lease.uuids[0] in uuids
    return seconds


def time_command(uuids, *words):
    """Until the command prints its GPU."""
    start = time.perf_counter()
    with subprocess.Popen([BIN / "gpuyard", *words], stdout=subprocess.PIPE, text=True) as command:
        assert command.stdout.readline().strip() in uuids
        seconds = time.perf_counter() - start
    assert command.returncode == 0
    return seconds


def time_free_gpu(pool, uuids, flags):
    seconds = time_command(uuids, "free-gpu", *flags)
    # The lease is this process's, and the next call would have to take it over.
    for lease in pool.leases():
        pool.release_lease(lease.id)
    return seconds


def report(what, measure, count):
    times = sorted(1000 * measure() for _ in range(count))
    median = statistics.median(times)
    print(f"{what:<52}{median:8.1f}{times[len(times) * 95 // 100]:8.1f}")
    return median


def main():
    print(__doc__)
    print(f"{'ms':<52}{'median':>8}{'95%':>8}")
    with Server(standin_gpus=4) as server, gy.connect(server.address) as pool:
        uuids = [gpu.uuid for gpu in pool.devices("GPU")]
        flags = ("--address", server.address, "--no-wait")
        run = ("lease", "run", *flags, "--", "printenv", "CUDA_VISIBLE_DEVICES")
        grant = report("A grant, stored and confirmed", lambda: time_library(pool, uuids), 200)
        report(
            "gpuyard lease run, from its start to CMD's output",
            lambda: time_command(uuids, *run),
            40,
        )
        report(
            "gpuyard free-gpu, from its start to its output",
            lambda: time_free_gpu(pool, uuids, flags),
            40,
        )
    verdict = "met" if grant < TARGET_MS else "MISSED"
    print(f"The target for a grant, under {TARGET_MS} ms, is {verdict}.")


if __name__ == "__main__":
    main()
