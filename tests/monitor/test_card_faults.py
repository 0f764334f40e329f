"""What Xids and ECC errors do to a GPU, its jobs and its leases."""

import getpass
import re

import gpuyard as gy
import pytest
from harness import eventually

# By the immediate actions of NVIDIA's Xid catalog.
HARMLESS = [8, 13, 31, 32, 43, 45, 63, 68, 69, 92, 94, 137]
NEED_A_RESET = [48, 62, 64, 79, 95, 109, 119, 140]


def run_on(pool, gpu):
    with gy.device(f"/gpu:{gpu}"):
        return pool.run({"y": gy.input("x", "float32") + 1}, {"x": 1.0}, timeout=120)["y"]


def test_only_the_xids_that_need_a_reset_take_a_gpu_out_of_service(rig):
    pool = rig.start(gpus=1 + len(NEED_A_RESET))
    events = [(0, xid) for xid in HARMLESS] + list(enumerate(NEED_A_RESET, start=1))
    rig.set(XIDS=",".join(f"{gpu}:{xid}" for gpu, xid in events))
    fit, *unfit = rig.await_gpus(lambda *gpus: sum(it.xid_errors for it in gpus) == len(events))
    assert (fit.state, fit.xid_errors) == ("idle", len(HARMLESS))
    assert [(it.state, it.state_cause) for it in unfit] == [
        ("faulty", f"the driver reported Xid {xid}") for xid in NEED_A_RESET
    ]
    assert run_on(pool, 0) == 2


def test_a_contained_memory_error_is_no_fault_but_a_later_one_is(rig):
    pool = rig.start(gpus=1)
    rig.set(XIDS="0:94", ECC_UNCORRECTED=1)
    (gpu,) = rig.await_gpus(lambda gpu: gpu.ecc_uncorrected_errors and gpu.xid_errors)
    assert gpu.state == "idle"
    assert run_on(pool, 0) == 2
    rig.set(XIDS="0:94,0:95", ECC_UNCORRECTED=2)
    rig.await_gpus(lambda gpu: gpu.state == "faulty")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"XIDS": "0:109"}, "Xid 109"),
        ({"ECC_UNCORRECTED": 1}, "ECC"),
        ({"RECOVERY_ACTION": 1}, "needs a reset"),
    ],
)
def test_pinned_jobs_fail_and_undrain_has_the_gpu_tested(rig, fault, cause):
    pool = rig.start(gpus=1)
    rig.set(**fault)
    rig.await_gpus(lambda gpu: gpu.state == "faulty")
    with pytest.raises(gy.FailedPreconditionError, match=cause):
        run_on(pool, 0)

    rig.set(CONTEXT_RESULT=999)
    pool.undrain("/gpu:0")
    rig.await_gpus(lambda gpu: "failed its self-test" in gpu.state_cause)
    rig.set(CONTEXT_RESULT=0)
    pool.undrain("/gpu:0")
    rig.await_gpus(lambda gpu: gpu.state == "idle")
    assert run_on(pool, 0) == 2


@pytest.mark.release_only
def test_a_gpu_that_passes_its_self_test_returns_unless_the_driver_wants_a_reset(rig):
    pool = rig.start(gpus=2)
    rig.set(XIDS="0:109,1:119", RECOVERY_ACTION="1:1")
    rig.await_gpus(lambda a, b: a.xid_errors and b.xid_errors)
    _, b = rig.await_gpus(lambda a, b: a.state == "idle" and "needs a reset" in b.state_cause)
    assert b.state == "faulty"
    assert rig.server.log().count("GPU back in service") == 1
    assert run_on(pool, 0) == 2


@pytest.mark.parametrize(("version", "state"), [(12090, "idle"), (12040, "faulty")])
def test_an_nvlink_error_is_the_drivers_to_judge_if_it_can(rig, version, state):
    rig.start(gpus=1, STANDIN_DRIVER_VERSION=version)
    rig.set(XIDS="0:145")
    assert rig.await_gpus(lambda gpu: gpu.xid_errors)[0].state == state


def test_a_holder_is_told_of_a_drain_and_a_fault_and_is_still_shown(rig):
    pool = rig.start(gpus=1)
    notices = {}
    with pool.lease(on_notice=lambda it: notices.setdefault(it.kind, it.message)) as lease:
        held = rf"held by {getpass.getuser()} \(lease {lease.id}\)"
        pool.drain("/gpu:0", "new fan")
        assert re.search(rf"^GPU:0 +draining .*\n +{held}; drained", rig.cli("top"), re.M)
        rig.set(NVML_RESULT=15)
        eventually(lambda: len(notices) == 2)
        assert re.search(rf"^GPU:0 +faulty .*\n +{held}; NVML", rig.cli("top"), re.M)
    assert "new fan" in notices["gpu_drained"]
    assert "GPU is lost" in notices["gpu_faulty"]
