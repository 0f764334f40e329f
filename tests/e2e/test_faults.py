"""Workers that crash or hang, GPUs that fail, and a server that is told to stop."""

import signal
import socket
import subprocess
from pathlib import Path

import gpuyard as gy
import numpy as np
import psutil
import pytest
from harness import Server, eventually, send_signal
from raw_api import is_serving
from reference import TWO_TOWERS_SUM, endless, example, plus_one

pytestmark = pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")


def stop_worker(pool, gpu=0):
    """Its jobs then stay where they are. Gives its id."""
    pool.run(plus_one(), {"x": [0]}, device=f"/gpu:{gpu}")
    pid = pool.devices()[gpu].worker_pid
    send_signal(pid, signal.SIGSTOP)
    return pid


def start_job(pool, device="/gpu:0"):
    future = pool.run_future(plus_one(), {"x": [0]}, device=device)
    eventually(lambda: any(it.memory_live_bytes for it in pool.devices("GPU")))
    return future


def test_a_killed_workers_job_is_placed_again_and_its_tensors_are_lost(start):
    pool = start("--emulate-gpus", 2)
    pid = stop_worker(pool)
    future = start_job(pool)
    elsewhere = pool.put(np.arange(3, dtype="f4"), device="/gpu:1")
    send_signal(pid, signal.SIGKILL)
    result = future.result()
    assert result["y"].tolist() == [1]
    assert "placed again, as /device:GPU:0 failed" in str(result.log())
    assert "job placed again" in pool.server.log()

    lost = pool.put(np.arange(3, dtype="f4"), device="/gpu:0")
    send_signal(pool.devices()[0].worker_pid, signal.SIGKILL)
    with pytest.raises(gy.DataLossError, match="GPU:0"):
        lost.numpy()
    assert elsewhere.numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize("shared_memory", [True, False])
def test_large_inputs_survive_a_fatal_error(machine, shared_memory):
    address = machine.start().server.address
    x = np.arange(1 << 20, dtype=np.float32)
    (machine.folder / "STANDIN_FAIL_LAUNCH").write_text("1:1")
    with gy.connect(address, shared_memory=shared_memory) as pool:
        assert np.array_equal(pool.run(plus_one(), {"x": x}, device="/gpu:1")["y"], x + 1)


def test_a_worker_that_hangs_is_replaced_while_others_go_on(start):
    pool = start("--emulate-gpus", 2, "--hang-timeout", 5)
    stop_worker(pool)
    future = start_job(pool)
    assert pool.run(plus_one(), {"x": [1]}, device="/gpu:1")["y"] == 2
    assert "--hang-timeout" in future.result().warnings[0]


def test_a_job_that_kills_workers_fails_and_its_gpu_stays_in_service(machine):
    # A self-test is one launch, so these are the job's own.
    pool = machine.start(STANDIN_FAIL_LAUNCH="1:1,1:3,1:5")
    with pytest.raises(gy.AbortedError, match="CUDA_ERROR_ILLEGAL_ADDRESS") as caught:
        pool.run(plus_one(), {"x": [0]}, device="/gpu:1")
    assert (caught.value.reason, caught.value.fields["device"]) == (
        "WORKER_FAILED",
        "/device:GPU:1",
    )
    assert pool.run(example("two_towers"))["sum"].tolist() == TWO_TOWERS_SUM
    assert "quarantined" not in pool.server.log()


def test_after_a_fatal_error_a_gpu_gets_no_work_until_it_passes_its_self_test(machine):
    pool = machine.start(STANDIN_FAIL_LAUNCH="1:2")
    address, setting = pool.server.address, machine.folder / "STANDIN_CONTEXT_RESULT"
    pool.run(plus_one(), {"x": [0]}, device="/gpu:1")
    setting.write_text("1:46")
    with pytest.raises(gy.FailedPreconditionError, match=r"quarantined.*self-test"):
        pool.run(plus_one(), {"x": [0]}, device="/gpu:1")
    assert [it.state for it in pool.devices("GPU")] == ["idle", "faulty", "idle", "idle"]
    eventually(lambda: not is_serving(address, "/device:GPU:1"))
    assert all(is_serving(address, name) for name in ("", "gpu", "/device:GPU:0"))
    jobs = [pool.run_future(plus_one(), {"x": [0]}, device="gpu") for _ in range(12)]
    assert all(it.device != "/device:GPU:1" for job in jobs for it in job.result().placement)
    with pool.lease(3) as lease:
        assert machine.letters(lease.gpus).count("B") == 0

    setting.unlink()
    eventually(lambda: is_serving(address, "/device:GPU:1"))
    assert pool.run(example("two_towers"))["sum"].tolist() == TWO_TOWERS_SUM


def test_health_has_a_port_of_its_own_and_tells_services_apart():
    with Server("--health", "127.0.0.1:0") as server:
        address = server.announced("health on ")
        assert is_serving(address, "gpuyard.v1.JobService")
        assert not is_serving(address, "gpu")
        assert not is_serving(address, "gpuyard.v1.LeaseService")
        with pytest.raises(gy.UnavailableError):
            gy.connect(address)


def test_sigterm_lets_running_jobs_end_and_takes_no_more(start):
    pool = start("--emulate-gpus", 1, "--drain-timeout", "10m")
    pid = stop_worker(pool)
    future = start_job(pool)
    with gy.connect(pool.server.address, connect_timeout=1) as late:
        pool.server.process.terminate()
        eventually(lambda: not is_serving(pool.server.address, ""))
        assert is_serving(pool.server.address, "gpuyard.v1.StatusService")
        with pytest.raises(gy.UnavailableError) as caught:
            late.run(plus_one(), {"x": [0]})
        assert caught.value.reason == "SHUTTING_DOWN"
    send_signal(pid, signal.SIGCONT)
    assert future.result()["y"] == 1
    assert pool.server.process.wait(60) == 0


def test_a_hang_up_is_an_orderly_stop_except_under_nohup():
    with Server(prefix=("env", "--default-signal=HUP")) as server:
        server.process.send_signal(signal.SIGHUP)
        assert server.process.wait(60) == 0
    with Server(prefix=("env", "--ignore-signal=HUP")) as server:
        server.process.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(1)


def test_the_drain_has_a_deadline_and_a_detached_job_runs_again_after_it(start):
    pool = start("--emulate-gpus", 1, "--drain-timeout", 0.5, listen="unix")
    job = pool.submit(endless())
    eventually(lambda: job.info().state == "running")
    pool.server.process.terminate()
    assert pool.server.process.wait(60) == 0
    pool.server.restart()
    eventually(lambda: job.info().attempts == 2)


def test_no_worker_or_shared_memory_outlives_a_killed_server(machine):
    pool = machine.start()
    pool.run(example("two_towers"))
    workers = psutil.Process(pool.server.process.pid).children()
    assert len(workers) >= 4
    before = {file for it in workers for file in Path("/dev/shm").glob(f"*_{it.pid}_*")}
    started = psutil.Process(pool.server.process.pid).create_time()
    pool.server.kill()
    eventually(lambda: all(map(has_ended, workers)))
    # An older file may be that of another process with the same id.
    assert not [file for file in before if file.exists() and file.stat().st_mtime > started - 1]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_service_manager_is_told_when_it_is_ready_and_stopping(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{tmp_path}"[:100])
        manager.settimeout(60)
        with Server(env={"NOTIFY_SOCKET": f"@{tmp_path}"[:100]}):
            assert manager.recv(100) == b"READY=1"
        assert manager.recv(100) == b"STOPPING=1"
