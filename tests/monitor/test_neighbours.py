"""Cards that are set up for others too: desktops, sandboxes, MPS, exclusive mode, and no cuBLAS."""

import shutil
import subprocess
import sys

import gpuyard as gy
import numpy as np
import pytest
from harness import WITH_GPUS, eventually

MIB = 1 << 20
HOLD_A_CONTEXT = """
import ctypes, sys
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
print(cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), flush=True)
sys.stdin.read()
"""


def start_program(rig, **env):
    """A CUDA program on a machine of one GPU."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = (WITH_GPUS, 1, sys.executable, "-c", HOLD_A_CONTEXT)
    program = rig.spawn(*command, env=rig.environment(**env), **pipes)
    assert program.stdout.readline() == b"0\n"
    return program


def put(pool):
    return pool.put(np.ones(MIB, np.float32), device="/gpu:0")


def kinds(gpu):
    return sorted(it.kind for it in gpu.processes)


def after_new_readings(rig, load):
    rig.set(UTILIZATION=load)
    rig.await_gpus(lambda gpu: gpu.utilization_percent == load)
    rig.set(UTILIZATION=load + 1)
    return rig.await_gpus(lambda gpu: gpu.utilization_percent == load + 1)[0]


def test_a_desktop_program_that_computes_leaves_a_gpu_free_but_a_renderer_does_not(rig):
    rig.set(DISPLAY_MIB="0:40,1:3000", DISPLAY_COMPUTES=1)
    pool = rig.start(gpus=2)
    a, b = pool.devices("GPU")
    assert (a.state, kinds(a), a.memory_outside_bytes) == ("idle", ["display"], 40 * MIB)
    assert (b.state, kinds(b)) == ("occupied", ["unleased"])
    with pool.lease(wait=0) as lease:
        assert lease.gpus[0].name == a.name


def test_workers_holders_and_others_are_told_apart_where_every_process_is_pid_1(rig):
    rig.set(NVML_PID=1, DISPLAY_MIB=20)
    pool = rig.start(gpus=1)
    tensor = put(pool)
    gpu = after_new_readings(rig, 10)
    assert (gpu.state, kinds(gpu)) == ("idle", ["display", "worker"])
    assert gpu.memory_outside_bytes == 20 * MIB

    rig.set(OUTSIDE_MIB=300)
    (gpu,) = rig.await_gpus(lambda gpu: gpu.state == "occupied")
    assert kinds(gpu) == ["display", "unleased", "worker"]
    assert gpu.memory_outside_bytes in (320 * MIB, None)
    rig.set(OUTSIDE_MIB=0)
    rig.await_gpus(lambda gpu: gpu.state == "idle")

    with pool.lease(wait=60) as lease:
        program = start_program(rig)
        rig.await_gpus(lambda gpu: kinds(gpu) == ["display", "leased"])
        assert lease.renew().notices == ()
        program.kill()
    tensor.free()


@pytest.mark.parametrize("missing", ["", "mps-clients"])
def test_the_mps_server_occupies_a_gpu_only_for_a_client_with_no_lease(rig, missing):
    name = rig.folder / "nvidia-cuda-mps-server"
    name.symlink_to(shutil.which("sh"))
    mps = rig.spawn(name, "-c", "read line", stdin=subprocess.PIPE)
    rig.set(MPS_PID=mps.pid, COMPUTE_MODE=3, CONTEXT_MIB=200, NVML_MISSING=missing)
    pool = rig.start(gpus=1)
    (gpu,) = pool.devices("GPU")
    assert (gpu.state, kinds(gpu)) == ("idle", ["mps"])
    program = start_program(rig)
    rig.await_gpus(lambda gpu: gpu.state == "occupied")
    program.kill()

    with pool.lease(wait=60):
        program = start_program(rig)
        rig.await_gpus(lambda gpu: "leased" in kinds(gpu))
        program.kill()
    tensor = put(pool)
    gpu = after_new_readings(rig, 10)
    assert gpu.state == "idle"
    assert gpu.memory_outside_bytes == (None if missing else 30 * MIB)
    with pool.lease(memory=MIB, wait=60):
        tensor.free()


def test_exclusive_mode_refuses_what_needs_a_second_process(rig):
    rig.set(COMPUTE_MODE=3)
    with pytest.raises(RuntimeError, match=r"--split-gpus .*EXCLUSIVE_PROCESS"):
        rig.start("--split-gpus", 2, gpus=1)
    pool = rig.start(gpus=1)
    with pytest.raises(gy.FailedPreconditionError, match=r"cannot be shared.*EXCLUSIVE_PROCESS"):
        pool.lease(memory=MIB)
    tensor = put(pool)
    with pool.lease(wait=60):
        start_program(rig).kill()
    tensor.free()


def test_jobs_wait_for_a_program_that_has_an_exclusive_gpu(rig):
    rig.set(COMPUTE_MODE=3)
    program = start_program(rig)
    pool = rig.start(gpus=1)
    with gy.device("/gpu:0"):
        job = pool.run_future({"y": gy.input("x", "float32") + 1}, {"x": 1.0})
    eventually(lambda: any("allows one process" in it.state_cause for it in pool.jobs()))
    program.kill()
    assert job.result()["y"] == 2
    assert "self-test" not in rig.server.log()


def test_an_unseen_program_on_an_exclusive_gpu_is_no_fault_of_the_gpu(rig):
    rig.set(COMPUTE_MODE=3, NVML_MISSING="processes")
    program = start_program(rig)
    pool = rig.start(gpus=1)
    with pytest.raises(gy.ResourceExhaustedError, match="EXCLUSIVE_PROCESS"):
        put(pool)
    assert pool.devices("GPU")[0].state == "idle"
    program.kill()
    program.wait()
    put(pool).free()


def test_leases_and_status_need_only_the_driver(rig):
    pool = rig.start(gpus=1, GPUYARD_CUDA_LIBRARY_DIR=rig.folder)
    (gpu,) = listing = pool.devices("GPU")
    assert (gpu.state, gpu.temperature_celsius) == ("idle", 40)
    assert "can be leased, but runs no jobs" in listing.notes[0]
    assert rig.json("doctor", "--require-server")["healthy"]
    with pytest.raises(gy.FailedPreconditionError, match="cuBLAS"):
        put(pool)
    with pool.lease(wait=60) as lease:
        program = start_program(rig, CUDA_VISIBLE_DEVICES=lease.gpus[0].uuid)
        rig.await_gpus(lambda gpu: (gpu.state, kinds(gpu)) == ("leased", ["leased"]))
        program.kill()
    rig.await_gpus(lambda gpu: gpu.state == "idle")

    # No self-test can run there.
    rig.set(XIDS="0:109")
    rig.await_gpus(lambda gpu: gpu.state == "faulty")
    assert pool.undrain("/gpu:0").state == "idle"
