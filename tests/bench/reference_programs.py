"""The reference programs beside their floors, taking turns in one run, with answers checked."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
import warnings

import gpuyard as gy
from harness import BIN, ROOT, Server
from reference import example, power_inputs, power_sum_error

SIZE = 2048
TURNS = 15
# An idle OpenMP thread would otherwise spin into the next case's turn.
PAUSE_SECONDS = 0.25
BARE_CHAIN = f"""
import sys
import numpy as np
matrix = np.random.default_rng(0).random(({SIZE}, {SIZE}), dtype=np.float32)
for line in sys.stdin:
    chains, columns = map(int, line.split())
    for _ in range(chains):
        power = matrix[:, :columns]
        for _ in range(10):
            power = matrix @ power
    print(flush=True)
"""


def medians(cases, inputs, turns=TURNS):
    """The first turn only warms up. A case that returns a matrix has it checked."""
    seconds = {name: [] for name in cases}
    for _ in range(turns + 1):
        for name, run in cases.items():
            start = time.perf_counter()
            answer = run()
            seconds[name].append(time.perf_counter() - start)
            if answer is not None and not power_sum_error(inputs, answer) < 1e-5:
                sys.exit(f"{name}: wrong answer")
            time.sleep(PAUSE_SECONDS)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def unpinned(stack, server, inputs):
    pool = stack.enter_context(gy.connect(stack.enter_context(server).address))
    return lambda: pool.run(example("matrix_powers_unpinned"), inputs, progress=False)["sum"]


def verdict(met):
    return "met" if met else "MISSED"


def bare_process(stack, core):
    command = ["taskset", "-c", str(core), sys.executable, "-c", BARE_CHAIN]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return stack.enter_context(subprocess.Popen(command, text=True, **pipes))


def run_bare(processes, chains, columns=SIZE):
    for process in processes:
        print(chains, columns, file=process.stdin, flush=True)
    if not all(process.stdout.readline() for process in processes):
        sys.exit("a bare process died")


def two_physical_cores():
    by_siblings = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") as siblings:
            by_siblings.setdefault(siblings.read(), cpu)
    return list(by_siblings.values())[:2]


def on_two_devices(inputs):
    cores = two_physical_cores()
    if len(cores) < 2:
        return print("Skipped two one-core devices: there is one core")
    with contextlib.ExitStack() as stack:
        bare = [bare_process(stack, core) for core in cores]
        one = Server(prefix=["taskset", "-c", cores[0]])
        two = Server("--cpu-devices", 2, prefix=["taskset", "-c", f"{cores[0]},{cores[1]}"])
        cases = {
            ("bare processes", 1): lambda: run_bare(bare[:1], 2),
            ("gpuyard devices", 1): unpinned(stack, one, inputs),
            ("bare processes", 2): lambda: run_bare(bare, 1),
            ("gpuyard devices", 2): unpinned(stack, two, inputs),
        }
        seconds = medians(cases, inputs)
    print(f"Unpinned B at N = {SIZE} on one and on two single cores")
    print_speed_ups(seconds, 0.9)


def print_speed_ups(seconds, target):
    """The first kind of case is the floor for the others."""
    floor = None
    for kind in dict.fromkeys(kind for kind, _ in seconds):
        gain = seconds[kind, 1] / seconds[kind, 2]
        line = f"  {kind:23} {seconds[kind, 1]:.3f} s  {seconds[kind, 2]:.3f} s  {gain:.2f}x"
        if floor is None:
            floor = gain
        else:
            share = gain / floor
            line += f"  {share:.0%} of the bare speed-up, at least {target:.0%}: "
            line += verdict(share >= target)
        print(line)


def one_chain(stack, server, matrix):
    pool = stack.enter_context(gy.connect(stack.enter_context(server).address))
    power = a = gy.input("A")
    for _ in range(10):
        power = a @ power
    step = pool.prepare({"power": power})
    return lambda: step({"A": matrix}, progress=False)["power"]


def one_chain_on_two_devices(matrix, turns=TURNS):
    """The bare processes each take half of the columns, and exchange nothing."""
    cores = two_physical_cores()
    if len(cores) < 2:
        return print("Skipped a chain on two one-core devices: there is one core")
    with contextlib.ExitStack() as stack:
        bare = [bare_process(stack, core) for core in cores]
        cases = {
            ("bare processes", 1): lambda: run_bare(bare[:1], 1),
            ("bare processes", 2): lambda: run_bare(bare, 1, SIZE // 2),
        }
        for kind, flag in (("CPU devices", "--cpu-devices"), ("emulated GPUs", "--emulate-gpus")):
            for count in (1, 2):
                prefix = ["taskset", "-c", ",".join(map(str, cores[:count]))]
                cases[kind, count] = one_chain(stack, Server(flag, count, prefix=prefix), matrix)
        seconds = medians(cases, {"A": matrix}, turns)
    print(f"One unpinned chain of ten products at N = {SIZE} on one and on two single cores")
    print_speed_ups(seconds, 0.85)


def beside_echo():
    with Server("--emulate-gpus", 2) as server:
        command = [BIN / "latency_bench", server.address, ROOT / "examples/two_towers.json", "1"]
        rows = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    print("A from C++ on two emulated GPUs, over loopback TCP: median, 99th percentile")
    labels = {
        "echo": "bare gRPC echo",
        "cpu": "gpuyard, on one device",
        "prepared": "gpuyard, prepared",
        "sent": "gpuyard, graph sent",
    }
    for name, _, median, tail in rows:
        times = f"{float(median) * 1e6:.0f} us  {float(tail) * 1e6:.0f} us"
        print(f"  {labels[name]:23} {times}  {float(median) / float(rows[0][2]):.2f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore", gy.PlacementWarning)
    matrices = power_inputs(SIZE)
    on_two_devices(matrices)
    one_chain_on_two_devices(matrices["A"])
    subprocess.run([BIN / "scaling_model"], check=True)
    beside_echo()
