"""Reference program B at N = 10000, once, with its time and the server's peak memory."""

import argparse
import re
import sys
import time
import warnings
from pathlib import Path

import gpuyard as gy
import psutil
from harness import Server
from reference import example, power_inputs, power_sum_error

LIMIT_BYTES = 3.5e9


def memory_bytes(server):
    """Of the server and its workers. A page of tensors counts once, even if the client maps it."""
    total = 0
    for process in (server, *server.children()):
        status = Path(f"/proc/{process.pid}/status").read_text()
        total += 1024 * sum(map(int, re.findall(r"Rss(?:Anon|File):\s+(\d+)", status)))
    for file in Path(f"/proc/{server.pid}/fd").iterdir():
        try:
            if "memfd:" in str(file.readlink()):
                total += 512 * file.stat().st_blocks
        except FileNotFoundError:
            continue  # Closed meanwhile.
    return total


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
