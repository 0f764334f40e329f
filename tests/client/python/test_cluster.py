"""What must be unique across a cluster's nodes: request ids, and the names of tensors."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import gpuyard as gy
import pytest
from client.python.support import python
from harness import Server

PLUS_ONE = {"y": gy.input("x") + 1}


@pytest.fixture(scope="module")
def addresses():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Server(listen="unix")).address for _ in range(3)]


@pytest.fixture
def cluster(addresses):
    with gy.connect(addresses) as pool:
        yield pool


def test_a_name_is_taken_on_every_node(cluster):
    first = cluster.put([1], name="w", lifetime=60, device="/task:0")
    keep = gy.Keep("y", "w", 60)
    for action in (
        lambda: cluster.put([2], name="w", lifetime=60, device="/task:1"),
        lambda: cluster.run(PLUS_ONE, {"x": [1]}, keep=keep, device="/task:2"),
        lambda: cluster.prepare(PLUS_ONE, device="/task:1")({"x": [1]}, keep=keep),
    ):
        with pytest.raises(gy.AlreadyExistsError) as caught:
            action()
        assert caught.value.reason == "TENSOR_NAME_TAKEN"
    assert [tensor.id for tensor in cluster.tensors()] == [cluster.tensor("w").id] == [first.id]
    first.free()


def test_of_racing_puts_at_most_one_keeps_the_name(cluster):
    start, winners = threading.Barrier(3), []

    def put(task, name):
        start.wait()
        with contextlib.suppress(gy.AlreadyExistsError):
            return cluster.put([task], name=name, lifetime=60, device=f"/task:{task}")

    with ThreadPoolExecutor(3) as threads:
        for name in "abcde":
            won = [tensor for tensor in threads.map(put, range(3), name * 3) if tensor]
            assert len(won) <= 1
            winners += won
    assert winners
    assert {it.id for it in cluster.tensors()} == {it.id for it in winners}
    for tensor in winners:
        tensor.free()


def test_a_name_on_two_nodes_is_ambiguous(cluster, addresses):
    with gy.connect(addresses[0]) as one, gy.connect(addresses[2]) as other:
        twins = [pool.put([1], name="twin", lifetime=60) for pool in (one, other)]
        with pytest.raises(gy.FailedPreconditionError) as caught:
            cluster.tensor("twin")
        assert caught.value.reason == "TENSOR_NAME_AMBIGUOUS"
        for tensor in twins:
            assert tensor.id in str(caught.value)
            tensor.free()


def test_a_repeat_finds_its_job_whatever_the_list_of_nodes(addresses):
    a, b, c = addresses
    ids = set()
    for nodes in ([b], [a, b], [b, a], [a, b, c], [c, a, b], [b, c, a]):
        with gy.connect(nodes) as pool:
            ids.add(pool.submit(PLUS_ONE, {"x": [1]}, request_id="once").id)
            with pytest.raises(gy.AlreadyExistsError) as caught:
                pool.submit(PLUS_ONE, {"x": [2]}, request_id="once")
            assert caught.value.reason == "REQUEST_ID_REUSED"
    assert len(ids) == 1


def test_a_new_request_id_waits_for_a_node_that_may_hold_it(addresses, tmp_path):
    with gy.connect(addresses[0]) as pool:
        known = pool.submit(PLUS_ONE, {"x": [1]}, request_id="known")
    with gy.connect([f"unix:{tmp_path}/away", addresses[0]], connect_timeout=1) as pool:
        assert pool.submit(PLUS_ONE, {"x": [1]}, request_id="known").id == known.id
        with pytest.raises(gy.UnavailableError, match="/task:0 may hold the job"):
            pool.submit(PLUS_ONE, {"x": [1]}, request_id="new")


def test_a_program_makes_the_same_request_each_time(addresses):
    script = """if True:
        import gpuyard as gy, numpy as np
        x, large = gy.input("x"), np.ones(2**17, "f4")
        y = gy.reduce_sum(gy.leaky_relu(x + large) * gy.random_uniform([1]), keepdims=True)
        options = {"repeat": 2, "carry": {"y": "x"}, "request_id": "program"}
        print(gy.connect().submit({"y": y, "again": y}, {"x": [1]}, **options).id)"""
    runs = (python("-c", script, address=addresses[0], env={"PYTHONHASHSEED": n}) for n in "12")
    assert len(set(runs)) == 1


def test_a_list_may_start_with_a_socket_file(addresses, server):
    with gy.connect([addresses[0], server.address]) as pool:
        assert [node.state for node in pool.servers()] == ["serving"] * 2
