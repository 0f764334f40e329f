"""Reference program B at N = 10000, once, with its time and the server's peak memory."""

import argparse
import sys
import time
import warnings

import gpuyard as gy
import psutil
from bench.memory import memory_bytes
from harness import Server
from reference import example, power_inputs, power_sum_error

LIMIT_BYTES = 3.5e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000)
    parser.add_argument("--emulate-gpus", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gy.PlacementWarning)
    inputs = power_inputs(arguments.size)
    with (
        Server("--emulate-gpus", arguments.emulate_gpus) as server,
        gy.connect(server.address) as pool,
    ):
        process, peak = psutil.Process(server.process.pid), 0
        start = time.perf_counter()
        job = pool.run_future(example("matrix_powers_unpinned"), inputs)
        while not job.done():
            peak = max(peak, memory_bytes(process))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        peak = max(peak, memory_bytes(process))
        result = job.result()
    error = power_sum_error(inputs, result["sum"])
    devices = sorted({entry.device for entry in result.placement if entry.op == "MatMul"})
    print(f"B at N = {arguments.size} on {', '.join(devices)}, all on CPU cores")
    print(
        f"  time            {seconds:.1f} s, {40 * arguments.size**3 / seconds / 1e9:.0f} GFLOP/s"
    )
    verdict = "met" if peak < LIMIT_BYTES else "MISSED"
    print(f"  peak memory     {peak / 1e9:.2f} GB, under 3.5: {verdict}")
    print(f"  relative error  {error:.1e}")
    if not error < 1e-4:
        sys.exit("wrong answer")


if __name__ == "__main__":
    main()
