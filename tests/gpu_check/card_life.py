"""A card's life besides jobs: leases, NVML, memory and faults. Each row starts its own server."""

import contextlib
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bare_card
import gpuyard as gy
import numpy as np
from rows import MIB, Row, Turn, Wrong, compare, ms, program, require, run_small_job, timed, uniform

from server import Server

HOST_ALLOWANCE = 512 * MIB
WILD_KERNEL = 'extern "C" __global__ void run() { *(volatile long long*)4096 = 1; }'


def card_allowance(gpu):
    """What docs/gpus.md promises for a worker's overhead."""
    return min(gpu.memory_total_bytes // 8, 1024 * MIB)


@contextlib.contextmanager
def serving(check, *flags, state=None):
    state = state or check.work / "card-state"
    with Server(state, *flags) as server, gy.connect(server.address) as pool:
        yield pool, server.address


def gpu_once(pool, condition, otherwise):
    """The server reads NVML once a second."""
    end = time.monotonic() + 15
    while not condition(gpu := pool.devices("GPU")[0]):
        require(time.monotonic() < end, f"{otherwise}: {gpu!r}")
        time.sleep(0.05)
    return gpu


def kinds(gpu):
    return {it.kind for it in gpu.processes or ()}


def lease(check):
    values = uniform(1 << 20, 1)
    check.take_turn()
    with serving(check) as (pool, address):
        outputs = {"y": gy.input("x", "float32") + 1}
        resident = pool.run(outputs, {"x": values}, device="/gpu:0", keep=["y"])["y"]
        command = [program("gpuyard"), "lease", "run", "--timeout", "15s", "--"]
        with subprocess.Popen(
            [*command, sys.executable, bare_card.__file__],
            env={**os.environ, "GPUYARD_ADDRESS": address},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as holder:
            seconds, line = timed(holder.stdout.readline)
            require(line.startswith("ok "), f"the leased program failed: {line or 'see log.txt'}")
            require(line.split()[2] in check.uuid, f"the leased program got GPU {line.split()[2]}")
            gpu = gpu_once(pool, lambda it: "leased" in kinds(it), "no process is seen as leased")
            require(gpu.state == "leased", f"the GPU is {gpu.state}, not leased")
            require(gpu.worker_pid == 0, "the server's worker stayed on the leased GPU")
        require(holder.returncode == 0, f"`lease run` exited with {holder.returncode}")
        back, _ = timed(lambda: run_small_job(pool))
        compare("a tensor from before the lease", resident.numpy(), values + 1)
    return f"its kernel had run after {ms(seconds)}; the next job took {ms(back)}"


def nvml_view(check):
    check.take_turn()
    with serving(check) as (pool, _):
        run_small_job(pool)
        gpu = gpu_once(
            pool,
            lambda it: "worker" in kinds(it) and it.state == "idle",
            "NVML's list does not show an idle GPU with our worker on it",
        )
        require(
            "unleased" not in kinds(gpu), f"a process is taken for an intruder: {gpu.processes}"
        )
        print(repr(gpu), pool.diagnose(), sep="\n")
        errors = [it.message for it in pool.diagnose() if it.severity == "error"]
        require(not errors, f"doctor says: {errors}")
    worker = next(it for it in gpu.processes if it.kind == "worker")
    held, outside = (
        "unknown" if it is None else f"{it / MIB:.0f} MiB"
        for it in (worker.memory_bytes, gpu.memory_outside_bytes)
    )
    return f"worker {held}, outside {outside}, {gpu.temperature_celsius} C, {gpu.power_watts} W"


def use_every_workspace(pool):
    for dtype in ("float32", "float16"):
        x, filters = gy.input("x", dtype), gy.input("filters", dtype)
        features = gy.conv(x, filters, pads=[1] * 4)
        rows = gy.reshape(features, [-1, 64])
        outputs = {"sum": gy.reduce_sum(gy.cast(features, "float32")), "y": rows.T @ rows + rows[0]}
        inputs = {
            "x": uniform((2, 8, 32, 32), 1, dtype),
            "filters": uniform((8, 8, 3, 3), 2, dtype),
        }
        gpu, cpu = (pool.run(outputs, inputs, device=it) for it in ("/gpu:0", "/cpu:0"))
        compare(f"a {dtype} product", gpu["y"], cpu["y"], 1e-2)


def overhead(check):
    check.take_turn()
    before = bare_card.used_bytes(check.uuid)
    with serving(check, "--fixed-costs") as (pool, _):
        use_every_workspace(pool)
        gpu = pool.devices("GPU")[0]
        tensors = gpu.memory_live_bytes + gpu.memory_cached_bytes
        on_card = bare_card.used_bytes(check.uuid) - before - tensors
        status = Path(f"/proc/{gpu.worker_pid}/status").read_text()
    sizes = {name: int(kib) << 10 for name, kib in re.findall(r"(\w+):\s+(\d+) kB", status)}
    # Pages of libraries are shared, and the kernel can take them back.
    libraries = sizes.get("RssFile", 0)
    on_host = sizes["VmRSS"] - libraries
    figures = (
        f"{on_card / MIB:.0f} of {card_allowance(gpu) / MIB:.0f} MiB on the card; "
        f"{on_host / MIB:.0f} of {HOST_ALLOWANCE // MIB} MiB on the host, "
        f"and {libraries / MIB:.0f} MiB of libraries"
    )
    require(0 < on_card <= card_allowance(gpu) and on_host <= HOST_ALLOWANCE, figures)
    return figures


def nearly_full(check):
    check.take_turn()
    with serving(check, "--fixed-costs") as (pool, _):
        gpu = gpu_once(pool, lambda it: it.memory_outside_bytes is not None, "NVML gives nothing")
        total = gpu.memory_total_bytes
        room = total - card_allowance(gpu) - gpu.memory_outside_bytes - 128 * MIB
        count = room // 16 // (2 * MIB) * (2 * MIB) // 4
        value = gy.input("value", "int32", [])
        fill = pool.prepare({"x": gy.expand(value, [count]) + 1}, device="/gpu:0")
        pieces = [fill({"value": i}, keep=["x"])["x"] for i in range(16)]
        # The worker makes its workspaces and loads cuBLAS's kernels only now.
        use_every_workspace(pool)
        used = bare_card.used_bytes(check.uuid)
        require(used >= 16 * 4 * count, f"the card holds only {used // MIB} MiB")
        x = gy.input("x", "int32", [count])
        ends = pool.prepare({"least": gy.reduce_min(x), "most": gy.reduce_max(x)}, device="/gpu:0")
        for i, piece in enumerate(pieces):
            compare(f"the range of piece {i}", list(ends({"x": piece}).values()), [i + 1] * 2)
        too_large = {"x": gy.expand(value, [total // 4]) + 1}
        with contextlib.suppress(gy.ResourceExhaustedError):
            pool.run(too_large, {"value": 0}, device="/gpu:0", keep=["x"], timeout=10)
            raise Wrong("a tensor as large as the card was not refused")
        run_small_job(pool)
    return f"jobs ran with {used // MIB} MiB in use, of {total // MIB}"


def cubins(state):
    """The kernel cache's files, each of which starts with the digest of the rest."""
    files = (it for it in Path(state, "kernels").rglob("*") if it.is_file())
    return {it for it in files if re.match(rb"[0-9a-f]{64}\n", it.read_bytes())}


def sticky_fault(check):
    """No job can make a kernel fault, so it swaps one in its own server's cache for a wild one."""
    cubin = bare_card.Card().compile(WILD_KERNEL)
    values = uniform(1000, 1)
    x = gy.input("x", "float32")
    job = ({"y": abs(x) * x - x}, {"x": values})
    check.take_turn()
    with tempfile.TemporaryDirectory() as state:
        with serving(check, "--fixed-costs", state=state) as (pool, _):
            run_small_job(pool)
            others = cubins(state)
            compare("y", pool.run(*job, device="/gpu:0")["y"], np.abs(values) * values - values)
        own = cubins(state) - others
        require(own, "the job left no kernel in the state folder")
        for file in own:
            file.write_bytes(hashlib.sha256(cubin).hexdigest().encode() + b"\n" + cubin)
        with serving(check, "--fixed-costs", state=state) as (pool, _):
            run_small_job(pool)
            first_worker, start = pool.devices("GPU")[0].worker_pid, time.monotonic()
            try:
                pool.run(*job, device="/gpu:0")
                raise Wrong("a job whose kernel writes to a wild address succeeded")
            except gy.Error as error:
                print(error)
                require("CUDA_ERROR_ILLEGAL_ADDRESS" in str(error), f"the error is: {error}")
            failed = time.monotonic() - start
            back, _ = timed(lambda: run_small_job(pool))
            gpu = gpu_once(pool, lambda it: it.state == "idle", "the GPU did not become idle")
            require(gpu.worker_pid != first_worker, "the worker was not replaced")
    xids = f"{gpu.xid_errors} Xids, the last {gpu.last_xid}"
    return f"the job failed after {ms(failed)}; the next took {ms(back)}; {xids}"


ROWS = [
    Row(f"card/{name}", run, Turn.EMPTY_CARD, deadline=60)
    for name, run in [
        ("nvml", nvml_view),
        ("overhead", overhead),
        ("lease", lease),
        ("nearly-full", nearly_full),
        ("sticky-fault", sticky_fault),
    ]
]
