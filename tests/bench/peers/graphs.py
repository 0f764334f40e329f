"""A fused chain and a graph of many tiny nodes, on gpuyard and its peers, with answers checked.

Run it through `make bench`. Peers probe outside addresses by default, so it moves into a network
namespace of its own, with only loopback.
"""

import fcntl
import os
import socket
import statistics
import struct
import sys
import time

import numpy as np
import programs
import systems

WIDTH = 100
# An idle thread would otherwise spin into the next system's turn.
PAUSE_SECONDS = 0.05


def isolate():
    if os.environ.get("GPUYARD_BENCH_ISOLATED") is None:
        os.environ["GPUYARD_BENCH_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("peers start only in a network namespace that has nothing but loopback")
    set_flags, up = 0x8914, 0x1
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
    os.environ.update(
        CUDA_VISIBLE_DEVICES="",
        TF_CPP_MIN_LOG_LEVEL="3",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0",
    )


def timed(run, expected):
    start = time.perf_counter()
    answer = run()
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(answer, expected, rtol=1e-3)
    return seconds


def in_turns(samplers, turns):
    """The median of each sampler's figures."""
    samples = {name: [] for name in samplers}
    for _ in range(turns):
        for name, sample in samplers.items():
            time.sleep(PAUSE_SECONDS)
            samples[name].append(sample())
    return {name: statistics.median(figures) for name, figures in samples.items()}


def warm_medians(runs, expected, turns, calls):
    def sampler(run):
        timed(run, expected)
        return lambda: statistics.median(timed(run, expected) for _ in range(calls))

    return in_turns({name: sampler(run) for name, run in runs.items()}, turns)


def fused(running, turns):
    step = np.float32(1 / programs.CHAIN_LENGTH)
    runs = {name: run for system in running for name, run in system.fused(step).items()}
    return warm_medians(runs, programs.expected_chain_sum(), turns, calls=3)


def nodes(running, widths, turns, calls):
    """Microseconds for each node, on first sight and on a re-run, by system and width."""
    inputs = {width: programs.lattice_input(width) for width in widths}
    latest = {}

    def first_sight(system, width):
        run = latest[system.name, width] = system.nodes(inputs[width])
        return timed(run, programs.expected_lattice(inputs[width]))

    def re_run(system, width):
        expected = programs.expected_lattice(inputs[width])
        return statistics.median(timed(latest[system.name, width], expected) for _ in range(calls))

    cases = [(system, width) for system in running for width in widths]
    first, again = (
        in_turns({case: lambda case=case, sample=sample: sample(*case) for case in cases}, count)
        for sample, count in ((first_sight, turns), (re_run, turns * calls))
    )
    return {
        (case[0].name, case[1]): [
            1e6 * seconds[case] / (case[1] * programs.LATTICE_DEPTH) for seconds in (first, again)
        ]
        for case in cases
    }


def report(label, figure, met):
    print(f"  {label}: {figure}, {'met' if met else 'MISSED'}")


def main():
    isolate()
    with systems.Gpuyard() as ours:
        scaled = nodes([ours], [WIDTH, 10 * WIDTH], turns=5, calls=3)
        with systems.TensorFlow() as tensorflow:
            chains = fused([ours, tensorflow], turns=15)
            lattices = nodes([ours, tensorflow], [WIDTH], turns=3, calls=5)
    # These take seconds for one graph, and use the cores even when idle, so they run alone.
    for peer in (systems.Ray, systems.Dask):
        with peer() as running:
            chains |= fused([running], turns=3)
            lattices |= nodes([running], [WIDTH], turns=1, calls=1)

    print(f"Ten elementwise ops and a sum over 2^24 floats, on {systems.CORES} CPUs")
    for name, seconds in chains.items():
        print(f"  {name:23} {seconds * 1e3:.1f} ms")
    gain = chains["TensorFlow with XLA"] / chains[ours.name]
    report("at least 2.5x as fast as XLA", f"{gain:.1f}x", gain >= 2.5)

    print(f"{WIDTH * programs.LATTICE_DEPTH:,} tiny adds, for each node: first sight, re-run")
    for (name, _), (first, again) in lattices.items():
        print(f"  {name:23} {first:.1f} us  {again:.2f} us")
    first, again = lattices[ours.name, WIDTH]
    gain = lattices[tensorflow.name, WIDTH][1] / again
    report("first sight, at most 15 us", f"{first:.1f} us", first <= 15)
    report("re-run, faster than TensorFlow", f"{gain:.1f}x", gain > 1)
    for label, small, large in zip(("first sight", "re-run"), *scaled.values(), strict=True):
        figure = f"{large:.2f} us against {small:.2f} us, {large / small:.2f}x"
        report(f"ten times the nodes, {label}, within 1.3x", figure, large / small <= 1.3)


if __name__ == "__main__":
    main()
