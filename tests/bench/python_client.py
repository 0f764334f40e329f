#!/usr/bin/env python3
"""The Python client beside bare gRPC, taking turns in one run, with every answer checked."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpuyard as gy
import grpc
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import Server

CHUNK_BYTES = 1 << 20
CALLS_PER_TURN = 100
BASELINE = """\
The baseline is a grpcio client against a grpcio echo server in another process, on loopback TCP,
with raw bytes and no protobuf. Its stream sends the array in 1 MiB chunks, and once the server has
them all, receives them into a new array. The tiny job is the two towers, prepared, with both
matrices sent on each call, on two emulated GPUs and the CPU. Figures are medians."""


def serve_echo():
    handlers = {
        "Unary": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
        "Stream": grpc.stream_stream_rpc_method_handler(lambda chunks, _: iter(list(chunks))),
    }
    server = grpc.server(ThreadPoolExecutor(1))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Echo", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(None).wait()


@contextlib.contextmanager
def echo_channel():
    command = [sys.executable, __file__, "--serve-echo"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        address = f"127.0.0.1:{int(process.stdout.readline())}"
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            yield channel


def medians(cases, turns, calls_per_turn):
    """Each case is a call and a check of its answer. The first turn only warms up."""
    seconds = {name: [] for name in cases}
    for turn in range(turns + 1):
        for name, (call, is_right) in cases.items():
            answers = []
            for _ in range(calls_per_turn):
                start = time.perf_counter()
                answers.append(call())
                if turn:
                    seconds[name].append(time.perf_counter() - start)
            if not all(map(is_right, answers)):
                sys.exit(f"{name}: wrong answer")
    return {name: statistics.median(times) for name, times in seconds.items()}


def tiny_job(pool, channel, turns):
    a, b = gy.input("a", "float32", [2, 3]), gy.input("b", "float32", [3, 2])
    towers = []
    for gpu in ("/gpu:0", "/gpu:1"):
        with gy.device(gpu):
            towers.append(a @ b)
    with gy.device("/cpu:0"):
        step = pool.prepare({"sum": gy.add_n(towers)})
    values = np.arange(1, 7, dtype=np.float32)
    inputs = {"a": values.reshape(2, 3), "b": values.reshape(3, 2)}
    echo, payload = channel.unary_unary("/Echo/Unary"), values.tobytes() * 2
    cases = {
        "bare": (lambda: echo(payload), lambda answer: answer == payload),
        "job": (lambda: step(inputs)["sum"], lambda out: out.tolist() == [[44, 56], [98, 128]]),
    }
    return medians(cases, turns, CALLS_PER_TURN)


def round_trip(address, channel, size, turns):
    array = np.random.default_rng(0).random(size // 4, dtype=np.float32)
    echo = channel.stream_stream("/Echo/Stream")

    def bare():
        source, result = array.view(np.uint8).data, np.empty_like(array)
        target, done = result.view(np.uint8).data, 0
        starts = range(0, len(source), CHUNK_BYTES)
        for chunk in echo(bytes(source[start : start + CHUNK_BYTES]) for start in starts):
            target[done : done + len(chunk)] = chunk
            done += len(chunk)
        return result

    def through(pool):
        step = pool.prepare({"y": gy.identity(gy.input("x"))}, device="/cpu:0")
        return lambda: step({"x": array}, progress=False)["y"]

    with gy.connect(address, shared_memory=False) as tcp, gy.connect(address) as shared:
        calls = {"bare": bare, "tcp": through(tcp), "shared": through(shared)}
        cases = {
            name: (call, lambda out: np.array_equal(out, array)) for name, call in calls.items()
        }
        return medians(cases, turns, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=400, help="the size of the round trip")
    parser.add_argument("--turns", type=int, default=5, help="round trips of each kind")
    parser.add_argument("--serve-echo", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve_echo:
        return serve_echo()

    with echo_channel() as channel, Server("--emulate-gpus", 2) as server:
        with gy.connect(server.address) as pool:
            tiny = tiny_job(pool, channel, 8 * arguments.turns)
        trip = round_trip(server.address, channel, arguments.megabytes * 10**6, arguments.turns)

    def verdict(met):
        return "met" if met else "MISSED"

    cost, size = tiny["job"] / tiny["bare"], f"{arguments.megabytes} MB round trip"
    rows = [
        ("Python client", "gpuyard", "bare gRPC", "ratio", "target"),
        (
            "prepared tiny job",
            *(f"{tiny[name] * 1e6:.0f} us" for name in ("job", "bare")),
            f"{cost:.2f}x the time",
            f"at most 1.5x: {verdict(cost <= 1.5)}",
        ),
    ]
    for name, way in (("tcp", "TCP"), ("shared", "shared memory")):
        speed = trip["bare"] / trip[name]
        target = f"at least 80%: {verdict(speed >= 0.8)}" if name == "tcp" else "none"
        times = (f"{trip[name]:.3f} s", f"{trip['bare']:.3f} s")
        rows.append((f"{size}, {way}", *times, f"{speed:.0%} of the speed", target))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(BASELINE)


if __name__ == "__main__":
    main()
