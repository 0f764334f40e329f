"""Loads that could stall the server, or take more than its budgets."""

import gpuyard as gy
import numpy as np
import psutil
import pytest
from harness import eventually

MIB = 1 << 20


def filled(value, size):
    return np.full(size // 4, value, np.float32)


def held(pool, kind):
    device = pool.devices(kind)[0]
    return device.memory_live_bytes + device.memory_cached_bytes


@pytest.mark.parametrize("kind", ["GPU", "CPU"])
def test_the_gaps_between_tensors_are_closed_for_a_large_one(start, kind):
    pool = start("--host-memory", "256MiB", "--emulate-gpus", 1, "--emulated-gpu-memory", "256MiB")
    device = f"/{kind.lower()}:0"
    tensors = {i: pool.put(filled(i, 900 << 10), device=device) for i in range(200)}
    for i in range(200):
        if i % 9:
            tensors.pop(i).free()
    tensors[-1] = pool.put(filled(-1, 100 * MIB), device=device)
    assert held(pool, kind) <= 256 * MIB
    for i, tensor in tensors.items():
        assert kind in tensor.device
        assert (tensor.numpy() == i).all()


def test_tensors_that_fill_the_host_can_be_read(machine):
    pool = machine.start("--host-memory", "64MiB")
    tensors = [pool.put(filled(i, 20 * MIB), device="/gpu:0") for i in range(3)]
    with pool.lease(4):
        for i, tensor in enumerate(tensors):
            assert (tensor.numpy() == i).all()


def test_many_tensors_leave_descriptors_for_others(start):
    pool = start(prefix=("prlimit", "--nofile=256"))
    tensors = [pool.put(filled(i, MIB), device="/cpu:0") for i in range(400)]
    assert psutil.Process(pool.server.process.pid).num_fds() < 200
    inputs = {f"x{i}": tensor for i, tensor in enumerate(tensors)}
    assert (
        pool.run({"y": gy.add_n(map(gy.input, inputs))}, inputs, device="/cpu:0")["y"]
        == sum(range(400))
    ).all()
    with gy.connect(pool.server.address) as other:
        assert (other.run({"y": gy.input("x") + 1}, {"x": filled(1, MIB)})["y"] == 2).all()


@pytest.mark.filterwarnings("ignore:the job was placed again")
@pytest.mark.parametrize("emulated", [False, True])
def test_a_cancelled_op_gives_up_its_gpu_and_loses_no_tensor(machine, start, emulated):
    pool = start("--emulate-gpus", 1) if emulated else machine.start()
    x, inputs = gy.input("x"), {"x": pool.put(filled(3, MIB), device="/gpu:0")}
    endless = gy.reduce_sum(gy.sin(gy.expand(x, [1 << 26, MIB // 4])))
    with pytest.raises(gy.DeadlineExceededError):
        pool.run({"y": endless}, inputs, device="/gpu:0", timeout=1)
    assert pool.run({"y": gy.reduce_sum(x)}, inputs, device="/gpu:0")["y"] == 3 * MIB // 4
    assert pool.devices("GPU")[0].state == "idle"
    assert "self-test" not in pool.server.log()


def test_a_cancelled_op_stops_although_the_host_has_no_room_for_its_gpus_tensors(start):
    pool = start("--emulate-gpus", 2, "--emulated-gpu-memory", "128MiB", "--host-memory", "32MiB")
    x, values = gy.input("x"), np.arange(5 * MIB, dtype="float32")
    tensor = pool.put(values, device="/gpu:0")
    ballast = pool.put(filled(0, 24 * MIB), device="/cpu:0")
    worker = pool.devices("GPU")[0].worker_pid
    endless = gy.reduce_sum(gy.sin(gy.expand(x, [1 << 30, 1 << 14])))
    with pytest.raises(gy.DeadlineExceededError):
        pool.run({"y": endless}, {"x": filled(3, 1 << 16)}, device="/gpu:0", timeout=1)
    eventually(lambda: pool.devices("GPU")[0].worker_pid != worker)
    assert pool.run({"y": gy.reduce_max(x)}, {"x": tensor}, device="/gpu:0")["y"] == values[-1]
    ballast.free()
    assert np.array_equal(tensor.numpy(), values)
