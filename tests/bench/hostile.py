#!/usr/bin/env python3
"""The longest that another client's x + 1 waits during each hostile load, on stand-in GPUs."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

import gpuyard as gy
import grpc
import numpy as np
import onnx
import onnx.parser

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import Server, eventually
from raw_api import calls, echo_request, stream_part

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


# A loop can only run whole.
DOUBLING = """doubling (float[N] x) => (float[N] y) {
    once = Constant <value = int64 {1}> ()
    y = Loop(once, , x) <body = step (int64 i, bool go, float[N] a) => (bool on, float[N] b) {
        on = Identity(go)
        b = Add(a, a)
    }>
}"""
# Only a run shows the size of its result, which is eight bytes for each element.
PLACES = "places (float[N] x) => (int64[1, M] y) { y = NonZero(x) }"
LARGEST_OF_ONES = """largest (int64[1] size) => (float y) {
    ones = ConstantOfShape <value = float[1] {1}> (size)
    y = ReduceMax <keepdims = 0> (ones)
}"""


@contextlib.contextmanager
def whole_model(text=DOUBLING):
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]>\n{text}')
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(proto, path := Path(folder, "model.onnx"))
        yield gy.model(path, run="whole")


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
    """4,000 detached jobs wait for a leased GPU, which is then released"""
    graph, inputs = {"y": gy.input("x") * 2}, {"x": floats(4)}
    with pool.lease(devices=["/gpu:0"]):
        jobs = [pool.submit(graph, inputs, device="/gpu:0") for _ in range(4000)]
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


@case("--job-disk", "20MiB")
def job_disk(pool):
    """24 whole-model results of 8 MiB, with --job-disk 20MiB"""
    with whole_model(PLACES) as model:
        graph = {"y": model(gy.constant_of_shape([MIB], 1.0) * gy.input("x", "float32"))}
        jobs = []
        for _ in range(24):
            # Once results have filled the disk, a new job may be refused.
            with contextlib.suppress(gy.ResourceExhaustedError):
                jobs.append(pool.submit(graph, {"x": [1]}, device="/cpu:0"))
    warnings.filterwarnings("ignore", "the job was started")
    while jobs:
        for job in [job for job in jobs if job.info().state == "done"]:
            job.result()
            job.delete()
            jobs.remove(job)
        if failed := [job for job in jobs if job.info().state == "failed"]:
            failed[0].result()
        time.sleep(0.1)


# The stand-in cannot run ONNX Runtime, so the models go to an emulated GPU.
@case("--emulate-gpus", 1, "--emulated-gpu-memory", "256MiB", standin_gpus=0)
def work_space(pool):
    """A whole model with a 130 MiB intermediate, on a 256 MiB emulated GPU"""
    with whole_model(LARGEST_OF_ONES) as model:
        for size in (130 * MIB // 4, 1) * 3:
            pool.run(model, {"size": [size]}, device="/gpu:0")


@case()
def timeouts(pool):
    """Jobs and a lease time out on a GPU whose worker is stopped"""
    graph, inputs = {"y": gy.input("x") * 2}, {"x": floats(4 * MIB)}
    pool.run(graph, inputs, device="/gpu:0")
    worker = pool.devices()[0].worker_pid
    os.kill(worker, signal.SIGSTOP)
    try:
        for call in [pool.run_future(graph, inputs, device="/gpu:0", timeout=1) for _ in range(16)]:
            with contextlib.suppress(gy.DeadlineExceededError):
                call.result()
        with contextlib.suppress(gy.DeadlineExceededError):
            pool.lease(devices=["/gpu:0"], wait=2).release()
    finally:
        # The server may have replaced it.
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker, signal.SIGCONT)


@case("--stall-timeout", 1)
def stalled_download(pool):
    """A client stops reading a 96 MiB result"""
    with calls(pool.address) as rpc:
        request = [echo_request(96 * MIB, streamed=True), *[bytes(MIB)] * 96]
        download = rpc["RunStream"](map(stream_part, request))
        next(part for part in download if len(part) > MIB)
        eventually(lambda: pool.devices()[-1].memory_live_bytes < MIB)
        try:
            list(download)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                raise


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
    options = {"standin_gpus": 4, **options}
    with Server(*flags, **options) as server, gy.connect(server.address) as pool:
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
