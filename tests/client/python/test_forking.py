"""Forked processes, and what they pass back."""

import copy
import pickle

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import python, random_array

START = """
import gc, multiprocessing, os, sys, threading, time
import gpuyard as gy, numpy as np

x = gy.input("x")
with gy.device("cpu"):
    DOUBLE = {"y": x + x}

def in_child(work):
    sys.stdout.flush()
    if (pid := os.fork()) == 0:
        work()
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0
"""


def run(script, server, **env):
    return python("-c", f"{START}\nif True:{script}", address=server.address, env=env)


@pytest.mark.parametrize("env", [{}, {"GRPC_ENABLE_FORK_SUPPORT": "1"}], ids=["default", "grpc's"])
def test_workers_connect_while_their_parent_is_in_calls(server, env):
    script = """
    def work(number):
        with gy.connect(shared_memory=number % 2 == 0) as own:
            return own.run(DOUBLE, {"x": np.full(2**19, number, "f4")})

    def keep_busy():
        while not done.is_set():
            assert pool.run(DOUBLE, {"x": [4]})["y"] == 8
        print("the parent went on")

    pool, done = gy.connect(), threading.Event()
    watch = pool.watch_devices()
    next(watch)
    busy = threading.Thread(target=keep_busy)
    busy.start()
    with multiprocessing.get_context("fork").Pool(3) as workers:
        results = workers.map(work, range(6))
    done.set()
    busy.join()
    print([np.unique(result["y"]).item() for result in results], results[0].placement[-1].op)
    """
    assert run(script, server, **env) == "the parent went on\n[0.0, 2.0, 4.0, 6.0, 8.0, 10.0] Add\n"


def test_a_child_has_every_kind_of_call_and_may_fork_again(server):
    script = """
    def reason(action):
        try:
            action()
        except gy.Error as error:
            return error.reason

    def grandchild():
        with gy.local() as private:
            print(private.run(DOUBLE, {"x": [3]})["y"])

    def child():
        with gy.connect() as own:
            job = own.submit(DOUBLE, {"x": np.ones(2**19, "f4")})
            print(job.result()["y"].min(), len(next(own.watch_devices("GPU"))))
            job.delete()
            with own.lease() as lease:
                print(lease.info.holder_pid == os.getpid())
            print(reason(lambda: own.run(DOUBLE, {"x": [1]}, device="/gpu:9", keep="z")))
            print(reason(lambda: own.put([1], device="/gpu:9")))
            endless = {"inputs": {"x": [0]}, "repeat": 2**31 - 1, "carry": {"y": "x"}}
            print(reason(lambda: own.run(DOUBLE, timeout=0.2, **endless)))
            for stop in (lambda: future.cancel(), own.close):
                while own.jobs(active_only=True):
                    time.sleep(0.01)
                future = own.run_future(DOUBLE, **endless)
                while not own.jobs(active_only=True):
                    time.sleep(0.01)
                stop()
            print(reason(future.result))
        in_child(grandchild)

    gy.connect().close()
    in_child(child)
    """
    reasons = ["INVALID_REQUEST", "DEVICE_NOT_FOUND", "TIMEOUT", "POOL_CLOSED"]
    assert run(script, server).split() == ["2.0", "2", "True", *reasons, "[6.]"]


def test_a_child_leaves_its_parents_pool_alone(server):
    script = """
    def child():
        global pool, tensor, watch
        try:
            pool.devices()
        except gy.Error as error:
            print(error.reason)
        pool.close()
        del pool, tensor, watch
        gc.collect()
        sys.executable = "/bin/false"
        try:
            gy.connect()
        except gy.FailedPreconditionError as error:
            print(error.reason, "spawn" in str(error))

    with gy.local(emulate_gpus=1) as pool:
        tensor, watch = pool.put([7]), pool.watch_devices(interval=0.1)
        next(watch)
        in_child(child)
        with pool.lease():
            print(tensor.numpy(), bool(next(watch)))
    """
    assert run(script, server) == "POOL_FORKED\nRELAY_FAILED True\n[7.] True\n"


def again(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("size", [3, 2**23])
def test_a_result_and_a_plan_can_be_pickled(pool, size):
    outputs, inputs = {"y": -gy.input("x")}, {"x": random_array(size)}
    result, plan = pool.run(outputs, inputs, trace=True), pool.plan(outputs, inputs, dot=True)
    for twin in (again(result), copy.deepcopy(result)):
        assert np.array_equal(twin["y"], -inputs["x"])
        assert twin["y"].flags.writeable
        assert (twin.job_id, twin.trace) == (result.job_id, result.trace)
        assert (twin.placement, repr(twin.log())) == (result.placement, repr(result.log()))
    twin = again(plan)
    assert (twin.outputs, twin.dot, repr(twin)) == (plan.outputs, plan.dot, repr(plan))


def test_errors_and_records_can_be_pickled(pool):
    with pytest.raises(gy.Error) as caught:
        pool.run({"y": gy.neg(gy.input("x"))}, {"x": [1]}, device="/gpu:9")
    error, twin = caught.value, again(caught.value)
    assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))
    updates = []
    pool.run({"y": gy.constant(1) + 1}, repeat=3, progress=updates.append)
    with pool.lease():
        listings = [pool.devices(), pool.leases(), pool.jobs(), pool.servers(), pool.usage()]
    for records in (*listings, pool.diagnose(), updates):
        assert (again(records), repr(again(records))) == (records, repr(records))
    for handle in (pool, pool.put([1]), pool.job("any")):
        with pytest.raises(TypeError, match=r"gy\.connect"):
            pickle.dumps(handle)


def test_a_copy_of_a_node_is_not_taken_for_its_original(pool):
    draw = gy.random_uniform([100])
    twin = again(draw)
    newest = gy.constant(0)
    same = pool.run({"a": draw, "b": draw, "c": newest})
    other = pool.run({"a": draw, "b": twin, "c": newest})
    assert np.array_equal(same["a"], same["b"])
    assert not np.array_equal(other["a"], other["b"])
