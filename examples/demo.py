"""Starts a private server, lists its devices, and runs the two reference programs on them."""

import time
from pathlib import Path

import gpuyard as gy
import numpy as np

EXAMPLES = Path(__file__).parent
SIZE = 2048


def count_real_gpus() -> int:
    with gy.local() as pool:
        return sum(gpu.state == "idle" for gpu in pool.devices("GPU"))


def two_towers(pool: gy.Pool) -> None:
    print("\nA. Two towers: a product on each GPU, summed on the CPU\n")
    step = pool.prepare(gy.load_graph(EXAMPLES / "two_towers.json"))
    step()  # The first job on a GPU starts its worker.
    start = time.perf_counter()
    result = step()
    seconds = time.perf_counter() - start
    print(result.placement)
    print(f"\nsum = {result['sum'].tolist()} in {seconds * 1e3:.2f} ms")


def matrix_powers(pool: gy.Pool) -> None:
    print(f"\nB. Matrix powers: A^11 + B^11 at N = {SIZE}\n")
    random = np.random.default_rng(0)
    inputs = {name: random.random((SIZE, SIZE), dtype=np.float32) for name in "AB"}
    for form in ("one_gpu", "two_gpus", "unpinned"):
        step = pool.prepare(gy.load_graph(EXAMPLES / f"matrix_powers_{form}.json"))
        start = time.perf_counter()
        result = step(inputs)
        seconds = time.perf_counter() - start
        a, b = (entry.device for entry in result.placement if entry.node in ("A11", "B11"))
        corner = result["sum"][0, 0]
        print(f"{form:9} {seconds:5.2f} s  A on {a}, B on {b}, sum[0, 0] = {corner:.5g}")
    print("\nHow the scheduler placed the unpinned form:\n")
    print(result.placement)


def main() -> None:
    emulated = max(0, 2 - count_real_gpus())
    with gy.local(emulate_gpus=emulated) as pool:
        print(pool.devices())
        if emulated:
            print(
                f"\nThis machine has fewer than two usable GPUs, so the demo emulates {emulated}."
            )
            print("An emulated GPU computes on CPU cores: its times say nothing about a real one.")
        two_towers(pool)
        matrix_powers(pool)


if __name__ == "__main__":
    main()
