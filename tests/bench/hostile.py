#!/usr/bin/env python3
"""The longest that another client's x + 1 waits during each hostile load, on stand-in GPUs."""

import contextlib
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import gpuyard as gy
import numpy as np
import onnx
import onnx.parser

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import Server

TARGET_MS = 200
MIB = 1 << 20
CASES = {}


def case(*flags, **options):
    """Enters a load, with what its server is started with. Its docstring is its title."""

    def enter(load):
        CASES[load.__name__] = (load, flags, options)
        return load

    return enter


def floats(size):
    return np.ones(size // 4, np.float32)


@contextlib.contextmanager
def whole_model():
    """A loop can only run whole."""
    text = """<ir_version: 9, opset_import: ["": 18]>
    doubling (float[N] x) => (float[N] y) {
        once = Constant <value = int64 {1}> ()
        y = Loop(once, , x) <body = step (int64 i, bool go, float[N] a) => (bool on, float[N] b) {
            on = Identity(go)
            b = Add(a, a)
        }>
    }"""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(text), path := Path(folder, "doubling.onnx"))
        yield gy.model(path)


@case()
def products(pool):
    """Planning 150 chained products of a 60000² matrix"""
    y = x = gy.random_uniform([60000, 60000])
    for _ in range(150):
        y = y @ x
    with contextlib.suppress(gy.ResourceExhaustedError):
        pool.plan({"y": gy.reduce_sum(y)})


@case()
def references(pool):
    """A Sum of a million references"""
    pool.run({"y": gy.add_n([gy.input("x")] * 1_000_000)}, {"x": floats(4)})


@case()
def tiny_tensors(pool):
    """A lease moves 40,000 tiny resident tensors"""
    x = gy.input("x")
    outputs = {f"y{i}": x + i for i in range(1000)}
    step = pool.prepare(outputs, device="/gpu:0")
    kept = [step({"x": floats(4)}, keep=list(outputs)) for _ in range(40)]
    with pool.lease(4):
        kept.clear()


@case()
def cancelled_reduction(pool):
    """A huge reduction times out, and its GPU is leased"""
    tensor = pool.put(floats(MIB), device="/gpu:0")
    endless = gy.reduce_sum(gy.sin(gy.expand(gy.input("x"), [1 << 26, MIB // 4])))
    with contextlib.suppress(gy.DeadlineExceededError):
        pool.run({"y": endless}, {"x": tensor}, device="/gpu:0", timeout=1)
    with pool.lease(4):
        pass


@case("--host-memory", "256MiB", env={"STANDIN_MEMORY_MIB": 512})
def gaps(pool):
    """A large put among the gaps that freed tensors left"""
    for device in ("/gpu:0", "/cpu:0"):
        tensors = [pool.put(floats(900 << 10), device=device) for _ in range(200)]
        for i, tensor in enumerate(tensors):
            if i % 9:
                tensor.free()
        pool.put(floats(100 * MIB), device=device).free()


@case("--host-memory", "64MiB")
def full_host(pool):
    """Reading three 20 MiB tensors on a 64 MiB host"""
    tensors = [pool.put(floats(20 * MIB), device="/gpu:0") for _ in range(3)]
    with pool.lease(4):
        for tensor in tensors:
            tensor.numpy()


@case(prefix=("prlimit", "--nofile=256"))
def descriptors(pool):
    """236 tensors of 1 MiB, with 256 descriptors"""
    for tensor in [pool.put(floats(MIB), device="/cpu:0") for _ in range(236)]:
        tensor.free()


@case()
def detached_jobs(pool):
    """128 detached jobs wait for a leased GPU"""
    graph, inputs = {"y": gy.input("x") * 2}, {"x": floats(4)}
    with pool.lease(devices=["/gpu:0"]):
        jobs = [pool.submit(graph, inputs, device="/gpu:0") for _ in range(128)]
        pool.submit(graph, inputs, device="/gpu:1").result(timeout=60)
    for job in jobs:
        job.result()


@case("--host-memory", "256MiB")
def model_calls(pool):
    """16 calls of a whole model, 20 MB in and out, on a 256 MiB host"""
    inputs = {"x": floats(20_000_000)}
    with whole_model() as model:
        for call in [pool.run_future(model, inputs, device="/cpu:0") for _ in range(16)]:
            call.result()


@case("--quota-jobs", 5)
def models_in_a_graph(pool):
    """40 calls of a model inside a 20,000-node graph, with a quota of 5"""
    with whole_model() as model:
        y = gy.input("x", shape=[1])
        for _ in range(20_000):
            y = gy.tanh(y)
        step = pool.prepare({"y": model(y)}, device="/cpu:0")
        for call in [step.run_future({"x": floats(4)}) for _ in range(40)]:
            with contextlib.suppress(gy.ResourceExhaustedError):
                call.result()


def run_tiny_jobs(address, pipe):
    """In a process of its own, so that it never waits for the load's interpreter."""
    with gy.connect(address) as pool:
        step, inputs = pool.prepare({"y": gy.input("x") + 1}), {"x": floats(4)}
        step(inputs)
        pipe.send("ready")
        longest = 0.0
        while not pipe.poll(0.005):
            start = time.perf_counter()
            # The quota counts the load's jobs too, since both clients are one user.
            try:
                step(inputs)
            except gy.ResourceExhaustedError as error:
                if error.reason != "QUOTA_EXCEEDED":
                    raise
            longest = max(longest, time.perf_counter() - start)
        pipe.send(1000 * longest)


def measure(load, flags, options):
    processes = multiprocessing.get_context("spawn")
    with Server(*flags, standin_gpus=4, **options) as server, gy.connect(server.address) as pool:
        pipe, its_end = processes.Pipe()
        other = processes.Process(target=run_tiny_jobs, args=(server.address, its_end), daemon=True)
        other.start()
        its_end.close()
        pipe.recv()
        start = time.perf_counter()
        load(pool)
        seconds = time.perf_counter() - start
        pipe.send("stop")
        longest = pipe.recv()
        other.join()
    print(f"{load.__doc__:<68}{seconds:8.1f}{longest:10.1f}", flush=True)
    return longest


def main():
    print(__doc__)
    print(f"{'':<68}{'load, s':>8}{'wait, ms':>10}")
    longest = max([measure(*CASES[name]) for name in sys.argv[1:] or CASES])
    print(f"The target, under {TARGET_MS} ms, is {'met' if longest < TARGET_MS else 'MISSED'}.")


if __name__ == "__main__":
    main()
