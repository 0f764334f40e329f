"""Leases, draining and status."""

import asyncio
import contextlib
import os
import queue
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import gpuyard as gy
import pytest
from client.python.support import NEW_NETWORK, Forwarder, need_network_namespace
from harness import Server, eventually


def states(pool):
    return [lease.state for lease in pool.leases()]


@pytest.fixture
def pool(own_pool):
    return own_pool


def test_a_lease_gives_its_gpus_to_a_child_and_ends_with_its_block(pool):
    with contextlib.suppress(KeyError), pool.lease(2, purpose="train\x1b[2J") as lease:
        assert sorted(lease.uuids) == sorted(gpu.uuid for gpu in pool.devices("GPU"))
        show = ["sh", "-c", 'printf %s "$CUDA_VISIBLE_DEVICES"']
        assert subprocess.check_output(show, env=lease.environ(), text=True) == ",".join(
            lease.uuids
        )
        assert lease.environ({"A": "b"})["A"] == "b"
        [listed] = pool.leases()
        assert (listed.id, listed.owner, listed.holder_pid) == (lease.id, pool.user, os.getpid())
        assert (listed.gpus, listed.expire_time, lease.held) == (lease.gpus, None, True)
        assert r"train\x1b[2J" in str(pool.leases())
        assert lease.key not in repr([lease, lease.info])
        gpu = pool.devices("GPU")[0]
        assert (gpu.state, [it.lease_id for it in gpu.holders]) == ("leased", [lease.id])
        raise KeyError
    assert not lease.held
    eventually(lambda: not pool.leases())
    lease.release()


def test_a_wish_chooses_gpus_and_shares(pool):
    first = pool.devices("GPU")[0]
    with pool.lease(devices=first, memory="1.5MiB"), pool.lease(devices=["/gpu:0"], memory=4 << 20):
        assert [it.memory_bytes for it in pool.devices("GPU")[0].holders] == [3 << 19, 4 << 20]
    with pool.lease(min_memory="1 MB", model="EMULATED") as lease:
        assert (lease.info.wish.min_memory_bytes, lease.gpus[0].name) == (10**6, "/device:GPU:1")
    for wish in ({"count": 3}, {"model": "H100"}, {"min_memory": "100T"}):
        with pytest.raises(gy.FailedPreconditionError) as caught:
            pool.lease(**wish)
        assert caught.value.reason == "LEASE_IMPOSSIBLE"


def test_bad_arguments_are_refused(pool):
    bad = {
        "count": [0, -1, 1.5, 2**40],
        "memory": [0, -1, 40, "40", "lots", "4GiBs", True],
        "wait": [-1, float("nan"), "soon"],
        "duration": [0, float("inf"), "1:30"],
        "devices": [0, [1]],
    }
    for name, values in bad.items():
        for value in values:
            with pytest.raises(gy.InvalidArgumentError, match=name.removesuffix("s")):
                pool.lease(**{name: value})
    with pytest.raises(gy.InvalidArgumentError, match="priority"):
        pool.run({"y": gy.constant(1)}, priority=11)
    assert not pool.leases()


def test_waiting_shows_its_place_and_may_give_up(pool):
    updates = queue.SimpleQueue()
    with ThreadPoolExecutor() as threads, pool.lease(2) as held:
        with pytest.raises(gy.ResourceExhaustedError):
            pool.lease(wait=0)
        with pytest.raises(gy.DeadlineExceededError):
            pool.lease(wait=timedelta(milliseconds=50))
        first = threads.submit(pool.lease, wait=60)
        eventually(lambda: states(pool) == ["held", "waiting"])
        second = threads.submit(pool.lease, wait=60, progress=updates.put)
        update = updates.get(timeout=60)
        assert (update.state, update.queue_position, bool(update.detail)) == ("waiting", 2, True)
        held.release()
        assert sorted(first.result().uuids + second.result().uuids) == sorted(held.uuids)


@pytest.mark.release_only
def test_a_wait_shows_its_place_in_a_bar_and_ctrl_c_ends_it(pool):
    script = f"""if True:
        import gpuyard as gy, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = gy.connect({pool.address!r})
        try:
            pool.lease(wait=60, progress=True)
        except KeyboardInterrupt:
            input()"""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with pool.lease(2), subprocess.Popen([sys.executable, "-c", script], **pipes) as waiter:
        assert any("number 1 in the queue" in frame for frame in waiter.stderr)
        waiter.send_signal(signal.SIGINT)
        eventually(lambda: states(pool) == ["held"])
        waiter.communicate("\n")
        assert waiter.returncode == 0


def test_a_cancelled_task_leaves_the_queue(pool):
    async def cancel_one_then_wait():
        task = asyncio.create_task(pool.lease_async())
        await asyncio.to_thread(eventually, lambda: "waiting" in states(pool))
        task.cancel()
        await asyncio.to_thread(eventually, lambda: states(pool) == ["held"])
        task = asyncio.create_task(pool.lease_async(2))
        held.release()
        async with await task as lease:
            assert lease.held
        assert not lease.held

    held = pool.lease(2)
    asyncio.run(cancel_one_then_wait())


def test_a_grant_that_crosses_a_cancellation_is_given_back(pool):
    def fail_once_granted(_):
        held.release()
        eventually(lambda: states(pool) == ["held"])
        raise KeyError

    held = pool.lease(2)
    with pytest.raises(KeyError):
        pool.lease(duration=3600, progress=fail_once_granted)
    assert "held" not in states(pool)


def test_closing_a_pool_ends_only_its_untimed_leases(pool):
    with gy.connect(pool.address) as other:
        untimed, timed = other.lease(), other.lease(duration=60)
        assert timed.renew(timedelta(hours=1)).expire_time > in_hours(0.9)
    assert (untimed.held, timed.held, timed.info.holder_pid) == (False, True, 0)
    eventually(lambda: [lease.id for lease in pool.leases()] == [timed.id])
    assert pool.renew_lease(timed.id, 7200).expire_time > in_hours(1.9)
    pool.release_lease(timed.id)
    eventually(lambda: not pool.leases())


def in_hours(hours):
    return datetime.now(timezone.utc) + timedelta(hours=hours)


@pytest.mark.release_only
def test_a_holder_is_warned_when_its_lease_is_taken_away(pool, recwarn):
    with pool.lease() as lease:
        pool.release_lease(lease.id)
        eventually(lambda: any(it.category is gy.LeaseWarning for it in recwarn))
    assert recwarn.pop(gy.LeaseWarning).filename == __file__
    assert not lease.held


@pytest.mark.release_only
def test_a_followed_child_keeps_the_lease_of_a_killed_holder(pool):
    script = """if True:
        import gpuyard as gy, os, subprocess
        pool = gy.connect()
        alone, followed = pool.lease(), pool.lease(purpose="followed")
        followed.follow(subprocess.Popen(["cat"]).pid)
        os.kill(os.getpid(), 9)"""
    env = {**os.environ, "GPUYARD_ADDRESS": pool.address}
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, env=env) as holder:
        assert holder.wait() == -9
        eventually(lambda: [lease.purpose for lease in pool.leases()] == ["followed"])
        with pytest.raises(gy.ResourceExhaustedError):
            pool.lease(2, wait=0)
    eventually(lambda: not pool.leases())


def test_a_lost_grant_is_asked_for_again_under_the_same_id(pool):
    with Forwarder(pool.address) as forward, gy.connect(forward.address) as other:
        forward.cut_at = b"held"
        with other.lease(2, wait=30) as lease:
            assert forward.connections == 2
            assert [it.id for it in pool.leases()] == [lease.id]


@pytest.mark.release_only
def test_holders_and_waiters_carry_on_over_a_restart(tmp_path):
    def start():
        return Server("--emulate-gpus", 1, "--state-dir", tmp_path, listen=f"unix:{tmp_path}/s")

    with (
        start() as first,
        ThreadPoolExecutor() as threads,
        gy.connect(first.address, connect_timeout=60) as pool,
    ):
        held = pool.lease()
        waiter = threads.submit(pool.lease, wait=120)
        eventually(lambda: states(pool) == ["held", "waiting"])
        first.kill()
        with start():
            eventually(lambda: states(pool) == ["held", "waiting"])
            assert held.renew().state == "held"
            held.release()
            with waiter.result() as lease:
                assert (lease.uuids, lease.info.holder_pid) == (held.uuids, os.getpid())


def test_a_lease_that_is_taken_away_is_lost(pool):
    notices = queue.SimpleQueue()
    lease = pool.lease(on_notice=notices.put)
    pool.release_lease(lease.id)
    eventually(lambda: lease.info.state == "ended")
    assert "lost" in iter(lambda: notices.get(timeout=10).kind, None)


def test_in_a_cluster_a_leased_gpus_name_says_its_node(server, own_server):
    with gy.connect([server.address, own_server.address]) as cluster:
        with cluster.lease(devices="/task:1/gpu:1", duration=600) as lease:
            (listed,) = (it for it in cluster.leases() if it.id == lease.id)
            views = (lease, listed, lease.renew(), cluster.renew_lease(lease.id, 600))
            assert [it.gpus[0].name for it in views] == ["/task:1/device:GPU:1"] * 4
        assert cluster.drain(lease.gpus[0].name).name == lease.gpus[0].name


def test_an_answer_without_a_lease_is_a_bad_response(pool, monkeypatch):
    monkeypatch.setattr("gpuyard._lease_queue.follow_stream", lambda *_: ())
    with pytest.raises(gy.InternalError) as caught:
        pool.lease()
    assert caught.value.reason == "BAD_RESPONSE"


@pytest.mark.release_only
def test_a_block_ends_with_a_warning_if_the_server_is_gone(own_server):
    notices = []
    with gy.connect(own_server.address, connect_timeout=0.5) as pool:
        with pool.lease(on_notice=notices.append) as lease:
            own_server.kill()
        assert [notice.kind for notice in notices] == ["unreleased"]
        with pytest.raises(gy.UnavailableError):
            lease.release()


@pytest.mark.release_only
def test_a_holder_elsewhere_names_no_process_and_sends_heartbeats(tmp_path):
    need_network_namespace()
    server = Server("--emulate-gpus", 1, listen=f"unix:{tmp_path}/s", prefix=NEW_NETWORK)
    with server, Forwarder(server.address) as forward, gy.connect(forward.address) as pool:
        with pytest.raises(gy.FailedPreconditionError, match="same_machine=False"):
            pool.lease()
        assert not pool.leases()
        with pytest.warns(gy.LeaseWarning, match="another machine"):
            pool.lease(duration=60).release()
        with pool.lease(same_machine=False) as lease:
            assert (lease.info.owner, lease.info.holder_pid) == (pool.user, 0)
            for _ in range(2):
                eventually(lambda before=lease.info: lease.info is not before)
            with pytest.raises(gy.PermissionDeniedError):
                pool.drain("/gpu:0")
            pool.release_lease(lease.id)  # A guest owns its leases, and so needs no key.
        eventually(lambda: not pool.leases())


def test_a_drained_gpu_is_passed_over(pool):
    drained = pool.drain("/gpu:1", "new fan")
    assert (drained.state, "new fan" in drained.state_cause) == ("draining", True)
    with pool.lease() as lease:
        assert lease.gpus[0].name == "/device:GPU:0"
    assert pool.undrain(drained).state == "idle"


def test_waiting_jobs_have_places_by_priority_and_are_counted(pool):
    with gy.device("/gpu:1"):
        step = pool.prepare({"y": gy.mat_mul([[1, 2]], [[3], [4]])})
    places = {-3: [], 5: []}
    with pool.lease(devices="/gpu:1"):
        futures = []
        for priority, seen in places.items():
            futures.append(step.run_future(priority=priority, progress=seen.append))
            eventually(lambda seen=seen: seen)
        eventually(lambda: [seen[-1].queue_position for seen in places.values()] == [2, 1])
        jobs = pool.jobs(active_only=True)
        assert [(job.state, job.priority, job.queue_position) for job in jobs] == [
            ("waiting", 5, 1),
            ("waiting", -3, 2),
        ]
    ids = {future.result().job_id for future in futures}
    assert not pool.jobs(active_only=True)
    assert {job.id for job in pool.jobs() if job.state == "done"} == ids
    assert in_hours(-1) < pool.jobs()[0].create_time < in_hours(0)
    assert "GPU:1" in str(pool.jobs())
    eventually(lambda: any(it.job_gpu_hours and it.leased_gpu_hours for it in pool.usage(3600)))
    assert pool.user in str(pool.usage())


def test_readings_that_are_unknown_are_none():
    env = {
        "STANDIN_NVML_MISSING": "1:utilization,2:processes",
        "STANDIN_OUTSIDE_MIB": "0:300",
        "STANDIN_OUTSIDE_PID": os.getpid(),
    }
    with Server(standin_gpus=3, env=env) as server, gy.connect(server.address) as pool:
        eventually(lambda: pool.devices()[0].state == "occupied")
        used, unread, unlisted, cpu = devices = pool.devices()
        [process] = used.processes
        assert (process.pid, process.memory_bytes) == (os.getpid(), 300 << 20)
        assert (used.utilization_percent, unread.utilization_percent) == (0, None)
        assert (unread.processes, unlisted.processes, cpu.power_watts) == ((), None, None)
        assert "unknown" in str(devices).splitlines()[2]
        [finding] = [it for it in pool.diagnose() if it.device == used.name]
        assert str(os.getpid()) in finding.message
        assert finding.fix in str(pool.diagnose())
