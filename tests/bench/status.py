#!/usr/bin/env python3
"""How long status calls take while every core is computing. It fails past the limit."""

import os
import statistics
import sys
import time
import urllib.request
from pathlib import Path

import gpuyard as gy

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import Server, eventually

LIMIT_SECONDS = 0.020
CALLS = 200


def endless_products():
    with gy.device("/cpu:0"):
        power = matrix = gy.random_uniform([2048, 2048], high=1 / 1024)
        for _ in range(3000):
            power = matrix @ power
    return {"power": power}


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def time_calls(call):
    times = []
    for _ in range(CALLS):
        time.sleep(0.003)  # So that each call has to wake the server, as a real one does.
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return sorted(times)


def main():
    with (
        Server("--http", "127.0.0.1:0", standin_gpus=4) as server,
        gy.connect(server.address) as pool,
    ):
        url = server.process.stdout.readline().split()[-1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        calls = {
            "devices": pool.devices,
            "jobs": pool.jobs,
            "leases": pool.leases,
            "usage": pool.usage,
            "diagnose": pool.diagnose,
            "metrics": lambda: opener.open(url).read(),
        }
        for _ in range(20):
            pool.run({"one": gy.constant(1.0)})
        job = pool.run_future(endless_products())
        eventually(lambda: pool.devices("CPU")[0].state == "busy")
        cpu = pool.devices("CPU")[0]
        start, used = time.perf_counter(), cpu_seconds(cpu.worker_pid)
        results = {name: time_calls(call) for name, call in calls.items()}
        load = (cpu_seconds(cpu.worker_pid) - used) / (time.perf_counter() - start)
        assert not job.done(), "the job ended before the calls did"
        job.cancel()

    print(f"Status calls from Python on 4 stand-in GPUs, {CALLS} of each.")
    print(f"Meanwhile matrix products kept {load:.1f} of {cpu.cores} cores busy.")
    print(f"{'call':10}{'median':>10}{'99th':>10}{'worst':>10}")
    slow = []
    for name, times in results.items():
        figures = (statistics.median(times), times[CALLS * 99 // 100 - 1], times[-1])
        print(f"{name:10}" + "".join(f"{1e3 * seconds:7.2f} ms" for seconds in figures))
        if figures[1] >= LIMIT_SECONDS:
            slow.append(name)
    if slow:
        sys.exit(f"the 99th percentile is over {1e3 * LIMIT_SECONDS:.0f} ms for {', '.join(slow)}")


if __name__ == "__main__":
    main()
