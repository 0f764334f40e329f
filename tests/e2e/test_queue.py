"""Jobs that compete: for devices, for memory, and with leases and outside programs."""

import collections
import subprocess

import gpuyard as gy
import numpy as np
import psutil
import pytest
from harness import eventually

MEBIFLOATS = 1 << 18


def endless(pool, device, **options):
    """A job that runs until it is cancelled, once it has begun."""
    x = gy.input("x")
    step = pool.prepare({"y": gy.tanh(x @ x)}, device=device)
    updates = []
    future = step.run_future(
        {"x": np.eye(256, dtype=np.float32)},
        repeat=2**31 - 1,
        carry={"y": "x"},
        progress=updates.append,
        **options,
    )
    eventually(lambda: any(update.iterations for update in updates))
    return future


def waiting(pool):
    return [job for job in pool.jobs() if job.state == "waiting"]


def test_a_hundred_equal_products_spread_over_four_gpus(start):
    pool = start("--emulate-gpus", 4)
    x = gy.input("x")
    step = pool.prepare({"y": x @ x})
    inputs = {"x": np.eye(512, dtype=np.float32)}
    for gpu in range(4):
        pool.run({"y": x @ x}, inputs, device=f"/gpu:{gpu}")
    workers = [psutil.Process(gpu.worker_pid) for gpu in pool.devices("GPU")]
    # None ends before all are placed, so that this machine's speed does not matter.
    try:
        for worker in workers:
            worker.suspend()
        jobs = [step.run_future(inputs) for _ in range(100)]
        eventually(lambda: sum(job.state != "done" for job in pool.jobs()) == 100)
    finally:
        for worker in workers:
            worker.resume()
    counts = collections.Counter(job.result().placement[-1].device for job in jobs)
    assert all(20 <= counts[f"/device:GPU:{gpu}"] <= 30 for gpu in range(4)), counts


def test_float32_products_keep_every_bit(machine):
    x = np.full((256, 256), 1 + 2**-12, np.float32)
    product = gy.constant(x) @ np.eye(256, dtype=np.float32)
    assert (machine.start().run({"y": product}, device="/gpu:0")["y"] == 1.000244140625).all()


def test_jobs_that_give_up_behind_a_long_one_never_run_and_hold_nothing(start):
    pool = start("--emulate-gpus", 1, "--emulated-gpu-memory", "8MiB")
    long_job = endless(pool, "gpu")
    held = pool.devices()[0].memory_live_bytes
    step = pool.prepare({"y": gy.random_uniform([8 * MEBIFLOATS])}, device="gpu")
    with pytest.raises(gy.DeadlineExceededError):
        step(timeout=0.1)
    eventually(lambda: not waiting(pool))
    cancelled = step.run_future()
    eventually(lambda: waiting(pool))
    (job,) = waiting(pool)
    assert (job.queue_position, job.state_cause) == (
        1,
        "waiting for 8.0 MiB of /device:GPU:0 memory",
    )
    cancelled.cancel()
    eventually(lambda: not waiting(pool))
    assert (pool.devices()[0].jobs, pool.devices()[0].memory_live_bytes) == (1, held)
    assert {it.run_seconds for it in pool.jobs() if it.state != "running"} == {0}
    long_job.cancel()


def test_a_small_job_is_served_while_a_large_one_goes_on(start):
    pool = start()
    long_job = endless(pool, "cpu", priority=1)
    assert pool.run({"y": gy.constant(2.0) * 3})["y"] == 6
    assert not long_job.done()
    long_job.cancel()


def test_a_cgroup_of_one_core_gives_one_thread_and_bounds_the_memory(start):
    limits = (
        "mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && "
        'echo "100000 100000" >cpu.max && echo 1073741824 >memory.max && '
        "for version_1 in $(cut -d: -f2 /proc/self/cgroup); do ln -sfn . $version_1; done && "
        'exec "$@"'
    )
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", limits, "sh"]
    if subprocess.run([*prefix, "true"], stderr=subprocess.DEVNULL).returncode != 0:
        pytest.skip("it needs a mount namespace of its own")
    (cpu,) = start(prefix=prefix).devices()
    assert cpu.cores == 1
    assert 512 << 20 <= cpu.memory_total_bytes <= 768 << 20


def test_idle_tensors_move_to_the_host_and_back_whole(start):
    pool = start("--emulate-gpus", 1, "--emulated-gpu-memory", "32MiB")
    values = np.arange(20 * MEBIFLOATS, dtype=np.float32)
    resident = pool.put(values, device="gpu", name="values", lifetime=600)
    assert pool.run({"y": gy.random_uniform([20 * MEBIFLOATS])}, device="gpu")["y"].max() < 1
    assert pool.tensor("values").device == "/device:CPU:0"
    largest = pool.run({"y": gy.reduce_max(gy.input("x"))}, {"x": resident}, device="gpu")["y"]
    assert largest.item() == values[-1]
    eventually(lambda: pool.tensor("values").device == "/device:GPU:0")
    np.testing.assert_array_equal(resident.numpy(), values)


def test_a_loop_pauses_for_a_lease_and_gives_the_right_answer(machine):
    pool = machine.start()
    count, stop = gy.input("count", "int64", []), 2**31 - 1
    start = np.arange(1000, dtype=np.int64)
    resident = pool.put(start, device="/gpu:3")
    x, done = gy.input("x", "int64"), count > gy.input("limit", "int64")
    step = pool.prepare({"next": count + 1, "x1": x + 1, "done": done}, device="/gpu:3")
    updates = []

    def count_to(limit):
        inputs = {"count": np.int64(0), "x": resident, "limit": np.int64(limit)}
        carry = {"next": "count", "x1": "x"}
        return step.run_future(
            inputs, repeat=stop, carry=carry, until="done", progress=updates.append
        )

    count_to(10).result()
    # About two seconds' worth, however fast this machine is.
    job = count_to(int(2 * 500 / count_to(500).result().run_seconds))
    updates.clear()
    eventually(lambda: any(update.iterations for update in updates))
    with pool.lease(devices=["/gpu:3"]):
        assert machine.gpus()[3]["used_bytes"] == 0
        np.testing.assert_array_equal(resident.numpy(), start)
        eventually(lambda: job.done() or "which is leased" in updates[-1].detail)
        if job.done():
            pytest.skip("the job ended before it had to make way")
    with pytest.warns(gy.PlacementWarning, match="paused"):
        result = job.result()
    np.testing.assert_array_equal(result["x1"], start + result.iterations)
    assert result["next"] == result.iterations


def test_a_pinned_job_waits_for_an_outside_program_and_others_go_elsewhere(machine):
    (machine.folder / "STANDIN_OUTSIDE_MIB").write_text("0:7000")
    pool = machine.start()
    x = {"x": np.eye(64, dtype=np.float32)}
    elsewhere = pool.run({"y": gy.input("x") + 1}, x, device="gpu")
    assert elsewhere.placement[-1].device == "/device:GPU:1"
    updates = []
    zeros = {"y": gy.constant_of_shape([200 * MEBIFLOATS])}
    pinned = pool.run_future(zeros, device="/gpu:0", keep=["y"], progress=updates.append)
    eventually(lambda: any("other programs hold" in update.detail for update in updates))
    (machine.folder / "STANDIN_OUTSIDE_MIB").unlink()
    assert pinned.result()["y"].device == "/device:GPU:0"


def test_a_job_that_loses_its_memory_unseen_is_placed_again_with_its_upload(machine):
    pool = machine.start(STANDIN_OUTSIDE_MIB="0:8100", STANDIN_NVML_INIT_RESULT=9)
    x = np.arange(20 * MEBIFLOATS, dtype=np.float32)
    with (
        gy.connect(pool.server.address, shared_memory=False) as remote,
        pytest.warns(gy.PlacementWarning, match="placed again, as another program took memory"),
    ):
        result = remote.run({"y": gy.input("x")[::-1]}, {"x": x}, device="gpu")
    np.testing.assert_array_equal(result["y"], x[::-1])
    assert result.placement[-1].device != "/device:GPU:0"
