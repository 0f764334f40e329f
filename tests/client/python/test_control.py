"""Threads, futures, asyncio, deadlines, cancellation and progress."""

import asyncio
import concurrent.futures
import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import threading
import time

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import cpu, doubling, echo, frozen_cpu, python, random_array
from harness import eventually

SIZES = pytest.mark.parametrize("size", [1, 1 << 20], ids=["small", "large"])


def ones(size):
    return {"x": np.ones(size, np.float32)}


def assert_idle(pool):
    eventually(lambda: (cpu(pool).jobs, cpu(pool).memory_live_bytes) == (0, 0))


def test_threads_share_a_pool_and_a_prepared_graph(either_pool):
    step = either_pool.prepare(doubling())

    def work(seed):
        array = random_array([3, 70_000, 400_000][seed % 3], seed=seed)
        resident = either_pool.put(array)
        answers = [step({"x": array}), either_pool.run(doubling(), {"x": resident})]
        return all(np.array_equal(answer["y"], 2 * array) for answer in answers)

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(96)))


def test_futures_are_all_in_flight_at_once(own_pool):
    step = own_pool.prepare(doubling())
    with frozen_cpu(own_pool):
        futures = [step.run_future({"x": turn}) for turn in range(100)]
        eventually(lambda: cpu(own_pool).jobs == 100)
    assert [future.result()["y"] for future in futures] == list(range(0, 200, 2))


def test_a_future_carries_its_error(pool):
    assert pool.run_future(doubling()).exception().reason == "MISSING_INPUT"


@SIZES
def test_cancelling_a_future_stops_its_job(own_server, size):
    with gy.connect(own_server.address, shared_memory=False) as pool:
        with frozen_cpu(pool):
            future = pool.run_future(doubling(), ones(size), keep="y")
            eventually(lambda: cpu(pool).jobs)
            assert future.cancel()
            # This returns only once the call itself has ended.
            assert concurrent.futures.wait([future], 60).done
            # The server hears of it a moment later, and the worker must not finish first.
            eventually(lambda: not cpu(pool).jobs)
        assert_idle(pool)


def test_asyncio(own_pool):
    step = own_pool.prepare(doubling())

    async def main():
        with frozen_cpu(own_pool):
            calls = [step.run_async(ones(1)), own_pool.run_async(doubling(), ones(1 << 20))]
            tasks = [asyncio.ensure_future(call) for call in calls]
            # The loop stays free while jobs are held.
            async for devices in own_pool.watch_devices_async("CPU", interval=0.01):
                if devices[0].jobs == 2:
                    break
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(step.run_async(ones(1), keep="y"), 0.1)
            eventually(lambda: cpu(own_pool).jobs == 2)
        return await asyncio.gather(*tasks)

    assert all((result["y"] == 2).all() for result in asyncio.run(main()))
    assert_idle(own_pool)


@SIZES
def test_a_deadline_stops_the_job(own_pool, size):
    with frozen_cpu(own_pool), pytest.raises(gy.DeadlineExceededError) as caught:
        own_pool.run(doubling(), ones(size), timeout=0.1)
    assert caught.value.reason == "TIMEOUT"
    assert_idle(own_pool)
    assert own_pool.run(doubling(), ones(1), timeout=float("inf"))["y"] == 2


def test_closing_a_pool_ends_its_calls_and_watches(own_server, own_pool):
    client = gy.connect(own_server.address)
    watch = client.watch_devices("GPU")
    assert len(next(watch)) == 2
    with frozen_cpu(own_pool), concurrent.futures.ThreadPoolExecutor() as threads:
        calls = [
            client.run_future(doubling(), ones(1)),
            threads.submit(client.run, doubling(), ones(1)),
        ]
        watching = threads.submit(list, watch)
        eventually(lambda: cpu(own_pool).jobs == 2)
        client.close()
        assert [type(call.exception()) for call in calls] == [gy.CancelledError] * 2
        assert [call.exception().reason for call in calls] == ["POOL_CLOSED"] * 2
        assert watching.result() == []
    with pytest.raises(gy.FailedPreconditionError, match="closed"):
        client.devices()


def test_a_pool_may_be_closed_at_any_moment_of_a_call(server):
    def call_until_closed(pool, answered):
        while True:
            pool.devices()
            answered.set()

    with concurrent.futures.ThreadPoolExecutor() as threads:
        for _ in range(100):
            with gy.connect(server.address) as pool:
                answered = threading.Event()
                calls = [threads.submit(call_until_closed, pool, answered) for _ in range(3)]
                assert answered.wait(60)
            assert {call.exception().reason for call in calls} == {"POOL_CLOSED"}


def test_a_program_may_end_with_jobs_in_flight(own_server, own_pool):
    script = """if True:
        import gpuyard as gy
        pool = gy.connect()
        x = gy.input("x")
        resident = pool.put([1], device="/gpu:0")
        futures = [pool.run_future({"y": x + x}, {"x": 1}, device="/cpu:0") for _ in range(20)]
    """
    with frozen_cpu(own_pool):
        python("-c", script, address=own_server.address)
    assert own_pool.tensors() == []
    assert_idle(own_pool)


@contextlib.contextmanager
def client_process(server, size, **options):
    script = f"""if True:
        import gpuyard as gy, numpy as np, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = gy.connect({server.address!r}, shared_memory=False)
        x = gy.input("x")
        try:
            pool.run({{"y": x + x}}, {{"x": np.ones({size}, "f4")}}, device="/cpu:0", keep="y")
        except KeyboardInterrupt:
            print("interrupted, with", len(pool.devices()), "devices", flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@SIZES
def test_ctrl_c_cancels_the_job_and_leaves_the_pool_usable(own_server, own_pool, size):
    with contextlib.ExitStack() as stack:
        with frozen_cpu(own_pool):
            client = stack.enter_context(client_process(own_server, size))
            eventually(lambda: cpu(own_pool).jobs)
            client.send_signal(signal.SIGINT)
            assert select.select([client.stdout], [], [], 60)[0], "the client did not stop"
            assert client.stdout.readline() == "interrupted, with 3 devices\n"
        # The client is still connected, and a job that had gone on would have kept its output.
        assert_idle(own_pool)


def test_a_long_job_draws_a_bar_on_a_terminal_and_nowhere_else(own_server, own_pool):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, screen)
        stack.callback(os.close, terminal)
        with frozen_cpu(own_pool):
            piped = stack.enter_context(client_process(own_server, 1 << 20, stderr=subprocess.PIPE))
            eventually(lambda: cpu(own_pool).jobs)
            seen = stack.enter_context(client_process(own_server, 1 << 20, stderr=terminal))
            shown, deadline = b"", time.monotonic() + 60
            while shown.count(b"running") < 3:
                assert time.monotonic() < deadline, shown
                if select.select([screen], [], [], 1)[0]:
                    shown += os.read(screen, 4096)
        assert b"%|" in shown
        assert (seen.wait(), piped.wait(), piped.stderr.read()) == (0, 0, "")


def test_progress_follows_a_streamed_job(server):
    updates = []
    with gy.connect(server.address, shared_memory=False) as pool:
        echo(pool, random_array(4 << 20), progress=updates.append)
    for state in ("uploading", "downloading"):
        fractions = [update.fraction for update in updates if update.state == state]
        assert len(fractions) > 1
        assert fractions == sorted(fractions)
    assert updates[-1] == gy.Progress("downloading", "16.0 MiB of 16.0 MiB", 1.0)


def test_a_long_job_with_small_tensors_reports_progress_and_its_listener_can_stop_it(own_pool):
    def listener(progress):
        if progress.state == "running":
            raise InterruptedError

    product = matrix = gy.random_uniform([1000, 1000], high=0.002)
    for _ in range(1000):
        product = matrix @ product
    with pytest.raises(InterruptedError):
        own_pool.run({"y": product[0, 0]}, device="/cpu:0", progress=listener)
    assert_idle(own_pool)


def test_a_listeners_error_during_the_upload_reaches_the_caller(server):
    with gy.connect(server.address, shared_memory=False) as pool, pytest.raises(ZeroDivisionError):
        echo(pool, random_array(4 << 20), progress=lambda update: 1 / 0)
