"""Makes calls wait together, so that the server has the chance to batch them."""

import contextlib
import signal

import gpuyard as gy
import numpy as np
from harness import eventually, send_signal


@contextlib.contextmanager
def held_up(pool, device="/cpu:0"):
    """Nothing starts on the device until the block ends, as a job ahead of all others is stuck."""
    job = {"y": -gy.input("x")}, {"x": np.ones(1, "float32")}
    name = pool.run(*job, device=device).devices[0].device
    (worker,) = [it.worker_pid for it in pool.devices() if it.name == name]
    send_signal(worker, signal.SIGSTOP)
    try:
        stuck = pool.run_future(*job, device=device, priority=10)
        eventually(lambda: any(name in it.devices for it in pool.jobs(active_only=True)))
        yield
    finally:
        send_signal(worker, signal.SIGCONT)
    stuck.result()


def start_calls(pool, step, inputs, **options):
    """Gives the calls' futures, once the server has them all."""
    before = len(pool.jobs(active_only=True))
    futures = [step.run_future(it, **options) for it in inputs]

    def arrived():
        ended = sum(it.done() for it in futures)
        return len(pool.jobs(active_only=True)) + ended >= before + len(futures)

    eventually(arrived)
    return futures


def together(pool, step, inputs):
    """The results of calls on the CPU that all had to wait."""
    with held_up(pool):
        futures = start_calls(pool, step, inputs)
    return [it.result() for it in futures]


def was_batched(result):
    return any("in a batch" in it.reason for it in result.placement)
