"""Tensors that stay on the server."""

import subprocess
import sys
from datetime import datetime, timedelta, timezone

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import Forwarder, doubling, random_array
from harness import Server, eventually


def ids(pool):
    return {tensor.id for tensor in pool.tensors()}


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2), (1000, 1000)], ids=str)
def test_put_use_keep_download_free(either_pool, shape):
    array = np.asarray(random_array(*shape))
    resident = either_pool.put(array, device="/gpu:1")
    assert (resident.dtype, resident.shape) == (np.float32, shape)
    assert (resident.device, resident.size_bytes) == ("/device:GPU:1", array.nbytes)

    x = gy.input("x")
    step = either_pool.prepare({"kept": x + x, "sent": x * 4}, device="/gpu:0")
    result = step({"x": resident}, keep=["kept"])
    assert result["kept"].device == "/device:GPU:0"
    assert np.array_equal(result["kept"].numpy(), array * 2)
    assert np.array_equal(result["sent"], array * 4)
    assert np.array_equal(np.asarray(resident), array)

    resident.free()
    resident.free()
    with pytest.raises(gy.NotFoundError) as caught:
        step({"x": resident})
    assert (caught.value.reason, caught.value.fields["tensor"]) == ("TENSOR_NOT_FOUND", resident.id)


@pytest.mark.parametrize("gpu", [0, 1])
def test_a_resident_counts_in_the_ledger_and_draws_work(own_pool, gpu):
    resident = own_pool.put(random_array(512, 512), device=f"/gpu:{gpu}")
    assert own_pool.devices("GPU")[gpu].memory_live_bytes >= resident.size_bytes
    x = gy.input("x")
    result = own_pool.run({"y": gy.softmax(x)}, {"x": resident})
    assert result.placement[-1].device == resident.device
    del resident
    eventually(lambda: own_pool.devices("GPU")[gpu].memory_live_bytes == 0)


def test_only_the_first_handle_and_its_pool_own_a_tensor(own_server, own_pool):
    with gy.connect(own_server.address) as client:
        first, second = client.put([1]), client.put([2])
        assert ids(client) == {first.id, second.id}
        del first
        eventually(lambda: ids(client) == {second.id})
        assert second.numpy() == 2
    assert ids(own_pool) == set()


def test_named_tensors_outlive_their_client(own_server, own_pool):
    with gy.connect(own_server.address) as client:
        start = client.put([1, 2], name="start", lifetime=timedelta(hours=1))
        client.run(doubling(), {"x": start}, keep=[gy.Keep("y", name="twice", lifetime=3600)])
        with pytest.raises(gy.AlreadyExistsError):
            client.put([3], name="start", lifetime=1)
    twice = own_pool.tensor("twice")
    assert twice.numpy().tolist() == [2, 4]
    assert (
        timedelta(minutes=50) < twice.expire_time - datetime.now(timezone.utc) < timedelta(hours=1)
    )
    assert {"start", "twice", "float32[2]"} <= set(str(own_pool.tensors()).split())
    twice.free()
    with pytest.raises(gy.NotFoundError, match="twice"):
        own_pool.tensor("twice")


@pytest.mark.parametrize(
    "keep",
    ["absent", gy.Keep("y", name="n"), gy.Keep("y", lifetime=1), gy.Keep("y", "n", -1)],
    ids=str,
)
def test_bad_keeps(pool, keep):
    with pytest.raises(gy.InvalidArgumentError, match=r"absent|lifetime"):
        pool.run(doubling(), {"x": 1}, keep=keep)


def test_tensors_expire_when_their_client_is_gone_and_not_before():
    script = "import gpuyard as gy, sys; t = gy.connect(sys.argv[1]).put([1]); print(t.id); input()"
    with Server("--tensor-grace", 1) as server, gy.connect(server.address) as pool:
        command = [sys.executable, "-u", "-c", script, server.address]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
            theirs = client.stdout.readline().decode().strip()
            ours = pool.put([2])
            pool.put([3], name="clock", lifetime=2.5)
            eventually(lambda: len(ids(pool)) < 3)
            assert ids(pool) == {theirs, ours.id}
            client.kill()
        eventually(lambda: ids(pool) == {ours.id})


def test_a_retry_after_a_lost_answer_makes_no_second_tensor(own_server):
    with Forwarder(own_server.address) as link, gy.connect(link.address) as pool:
        link.cut_at = b"/device:GPU:1"
        resident = pool.put([1, 2], device="/gpu:1")
        assert link.cut_at is None
        assert ids(pool) == {resident.id}
        assert resident.numpy().tolist() == [1, 2]
