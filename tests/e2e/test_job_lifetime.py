"""Jobs that end early stop their work and free their memory, and the server goes on."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import gpuyard as gy
import numpy as np
import psutil
import pytest
from harness import ROOT, eventually
from reference import TWO_TOWERS_SUM, endless, example


def await_work(pool):
    eventually(lambda: pool.devices()[0].worker_pid and pool.devices()[0].memory_live_bytes)


def await_quiet(pool):
    """The ledger is clear only once the workers have answered for all of the job's stages."""
    eventually(lambda: not any(it.jobs or it.memory_live_bytes for it in pool.devices()))
    assert pool.devices()[0].memory_cached_bytes == 0
    assert pool.run(example("two_towers"))["sum"].tolist() == TWO_TOWERS_SUM


def test_cancelling(start):
    pool = start("--emulate-gpus", 2)
    future = pool.run_future(endless())
    await_work(pool)
    assert pool.devices()[0].state == "busy"
    future.cancel()
    await_quiet(pool)


def test_a_deadline(start):
    pool = start("--emulate-gpus", 2)
    with pytest.raises(gy.DeadlineExceededError):
        pool.prepare(endless())(timeout=0.3)
    await_quiet(pool)


def test_a_client_that_is_killed(start):
    pool = start("--emulate-gpus", 2)
    program = "import gpuyard, reference; gpuyard.connect().run(reference.endless())"
    env = {**os.environ, "GPUYARD_ADDRESS": pool.server.address, "PYTHONPATH": str(ROOT / "tests")}
    with subprocess.Popen([sys.executable, "-c", program], env=env) as client:
        try:
            await_work(pool)
        finally:
            client.kill()
    await_quiet(pool)


def test_a_job_waits_for_memory_and_says_so(start):
    pool = start("--emulate-gpus", 1, "--emulated-gpu-memory", "60MiB")
    holder = pool.run_future(endless())
    await_work(pool)
    updates = []
    x = np.ones(5 << 20, np.float32)
    with gy.connect(pool.server.address, shared_memory=False) as remote:
        waiter = remote.run_future(
            {"y": gy.input("x") + 1}, {"x": x}, device="gpu", progress=updates.append
        )
        eventually(lambda: any("of /device:GPU:0 memory" in it.detail for it in updates))
        holder.cancel()
        assert (waiter.result()["y"] == 2).all()


def test_jobs_that_each_fit_all_run_when_sent_together(start):
    pool = start("--host-memory", "256MiB")
    x = np.ones(5 << 20, np.float32)
    wide = gy.input("x") + np.zeros((9, 1), np.float32)
    step = pool.prepare({"y": wide[8, :1]}, device="cpu")
    assert [job.result()["y"][0] for job in [step.run_future({"x": x}) for _ in range(8)]] == [
        1
    ] * 8


def test_memory_that_an_outside_program_took_is_named_as_the_cause(machine):
    pool = machine.start(STANDIN_OUTSIDE_MIB="0:8000", STANDIN_NVML_INIT_RESULT=9)
    with pytest.raises(gy.ResourceExhaustedError, match=r'"big".*driver refused 256.*Another'):
        pool.run({"big": gy.random_uniform([64 << 20])}, device="/gpu:0")
    assert pool.run(example("two_towers"))["sum"].tolist() == TWO_TOWERS_SUM


def test_compiled_kernels_are_kept_and_a_damaged_one_is_made_again(machine, tmp_path):
    def add():
        pool = machine.start("--state-dir", tmp_path / "state")
        assert pool.run({"y": gy.constant(1.0) + 2}, device="/gpu:0")["y"] == 3
        pool.server.kill()
        eventually(lambda: not machine.gpus()[0]["processes"])
        (source,) = (tmp_path / "state/kernels").glob("*.cu")
        kernel = source.with_suffix("")
        return kernel, kernel.stat().st_ino, kernel.read_bytes()

    kernel, inode, contents = add()
    assert add()[1] == inode
    kernel.write_bytes(contents[:100])
    assert add()[2] == contents


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_server(start, ending):
    pool = start("--emulate-gpus", 2)
    with gy.connect(pool.server.address, connect_timeout=0.2) as client:
        future = client.run_future(endless())
        await_work(pool)
        workers = psutil.Process(pool.server.process.pid).children()
        assert len(workers) == 2
        pool.server.process.send_signal(ending)
        with pytest.raises(gy.UnavailableError):
            future.result()
    assert pool.server.process.wait(60) == (0 if ending == signal.SIGTERM else -ending)
    eventually(lambda: not any(is_alive(worker) for worker in workers))
    assert not [name for it in workers for name in Path("/dev/shm").glob(f"*_{it.pid}_*")]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
