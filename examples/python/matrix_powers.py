"""Two chains of ten matrix products, on one GPU, on two, and wherever the scheduler likes.

Usage: matrix_powers.py [N]
Start a server first. Without two GPUs: gpuyard-server --emulate-gpus 2
"""

import sys

import gpuyard as gy
import numpy as np


def power(name: str, device: str) -> gy.Node:
    with gy.device(device):
        matrix = product = gy.input(name, "float32", [None, None])
        for _ in range(10):
            product = matrix @ product
    return product


n = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
random = np.random.default_rng(0)
inputs = {name: random.random((n, n), dtype=np.float32) for name in "AB"}
forms = [("one GPU", "/gpu:0", "/gpu:0"), ("two GPUs", "/gpu:0", "/gpu:1"), ("unpinned", "", "")]

with gy.connect() as pool:
    for form, first, second in forms:
        powers = [power("A", first), power("B", second)]
        with gy.device("/cpu:0"):
            total = gy.add_n(powers)
        result = pool.run({"sum": total}, inputs)
        used = ", ".join(sorted({p.device for p in result.placement if p.op == "MatMul"}))
        corner = result["sum"][0, 0]
        print(f"{form}: sum[0, 0] = {corner:.6e}, {result.run_seconds:.3f} s on {used}")
