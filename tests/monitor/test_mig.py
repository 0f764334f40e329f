"""MIG instances. The stand-in's CUDA shows a process only one, as older drivers do."""

import json
import sys

import gpuyard as gy
import numpy as np
import pytest

GIB = 1 << 30
CARD_0 = "GPU-a05e00d4-103c-4f82-9b67-e128c57a93f0"
CARD_1 = "GPU-a15e71d4-113c-4f82-9b67-e128c57a93f1"
INSTANCES = [f"MIG-0{4 + i}5e71d4-7{4 + i}3c-4f82-9b67-e128c57a935{4 + i}" for i in range(3)]


@pytest.fixture(autouse=True)
def divided(rig):
    """Card 0 has three instances, and card 1 is whole."""
    rig.set(MIG="0:3")


def test_each_instance_is_listed_as_a_device_of_its_card(rig):
    rig.set(OUTSIDE_MIB="101:300", OUTSIDE_PID=5_000_000)
    gpus = rig.start("--http", "127.0.0.1:0", gpus=2).devices("GPU")
    assert [it.uuid for it in gpus] == [*INSTANCES, CARD_1]
    assert [it.mig_parent_uuid for it in gpus] == [CARD_0] * 3 + [""]
    assert [it.memory_total_bytes for it in gpus] == [2 * GIB] * 3 + [8 * GIB]
    assert [it.state for it in gpus] == ["idle", "occupied", "idle", "idle"]
    assert [it.memory_outside_bytes for it in gpus] == [0, 300 << 20, 0, 0]
    assert [it.temperature_celsius for it in gpus] == [40, 40, 40, 41]
    assert [it.utilization_percent for it in gpus] == [None, None, None, 0]
    assert [it.peers for it in gpus] == [()] * 4
    assert rig.cli("devices").count(CARD_0) == 3
    metrics = rig.scrape()
    assert metrics.count("\ngpuyard_gpu_power_watts{") == 2
    assert metrics.count(f'parent_uuid="{CARD_0}"') == 3


def test_jobs_run_on_instances_and_copy_between_them_through_the_host(rig):
    pool = rig.start(gpus=2)
    y = gy.input("x", "float32")
    for hint in ("/gpu:2", INSTANCES[1], "/gpu:3"):
        with gy.device(hint):
            y = y @ y
    x = np.roll(np.eye(16, dtype=np.float32), 1, axis=0)
    np.testing.assert_array_equal(pool.run({"y": y}, {"x": x})["y"], np.linalg.matrix_power(x, 8))
    gpus = rig.await_gpus(lambda _, *used: all(it.processes for it in used))
    assert [[(it.pid, it.kind) for it in gpu.processes] for gpu in gpus] == [
        [],
        *([(gpu.worker_pid, "worker")] for gpu in gpus[1:]),
    ]


def test_a_lease_names_its_instance_as_cuda_wants_it(rig):
    rig.start(gpus=2)
    program = (
        "import ctypes, json, os; cuda = ctypes.CDLL('libcuda.so.1'); assert cuda.cuInit(0) == 0;"
        "uuid = ctypes.create_string_buffer(16); cuda.cuDeviceGetUuid_v2(uuid, 0);"
        "print(json.dumps([os.environ['CUDA_VISIBLE_DEVICES'], uuid.raw.hex()]))"
    )
    words = ("lease", "run", "--device", "gpu:1", "--", sys.executable, "-c", program)
    mask, seen = json.loads(rig.cli(*words, gpus=2))
    assert (mask, seen) == (INSTANCES[1], INSTANCES[1][4:].replace("-", ""))


def test_an_xid_is_its_instances_unless_it_names_none(rig):
    rig.start(gpus=2)
    rig.set(XIDS="101:109")
    gpus = rig.await_gpus(lambda a, b, c, d: b.state == "faulty")
    assert [it.xid_errors for it in gpus] == [0, 1, 0, 0]
    rig.set(XIDS="101:109,0:79")
    gpus = rig.await_gpus(lambda *gpus: [it.xid_errors for it in gpus] == [1, 2, 1, 0])
    assert [it.state for it in gpus] == ["faulty"] * 3 + ["idle"]


def test_an_instance_that_is_destroyed_is_faulty(rig):
    rig.start(gpus=1)
    rig.set(MIG="0:2")
    a, b, c = rig.await_gpus(lambda a, b, c: c.state == "faulty")
    assert (a.state, b.state, c.state_cause) == (
        "idle",
        "idle",
        "its MIG instance no longer exists",
    )


@pytest.mark.parametrize(
    ("flags", "env", "expected"),
    [
        ((), {"CUDA_VISIBLE_DEVICES": f"{INSTANCES[2]},{INSTANCES[0]}"}, INSTANCES[::-2]),
        ((), {"CUDA_VISIBLE_DEVICES": f"MIG-{CARD_0}/8/0"}, INSTANCES[1:2]),
        ((), {"CUDA_VISIBLE_DEVICES": "1,0"}, [CARD_1, *INSTANCES]),
        ((), {"CUDA_VISIBLE_DEVICES": "2"}, []),
        (("--gpus", CARD_0[:12]), {}, INSTANCES),
        (("--gpus", f"3,{INSTANCES[1][:12]}"), {}, [CARD_1, INSTANCES[1]]),
        ((), {"STANDIN_NVML_INIT_RESULT": 9}, INSTANCES[:1]),
        ((), {"STANDIN_NVML_INIT_RESULT": 9, "CUDA_VISIBLE_DEVICES": INSTANCES[2]}, INSTANCES[2:]),
    ],
)
def test_masks_and_flags_choose_among_cards_and_instances(rig, flags, env, expected):
    assert [it.uuid for it in rig.start(*flags, gpus=2, **env).devices("GPU")] == expected


def test_compute_instances_divide_the_memory_that_they_share(rig):
    gpus = rig.start(gpus=1, STANDIN_MIG_SHARING=2).devices("GPU")
    assert [it.memory_total_bytes for it in gpus] == [GIB, GIB, 2 * GIB]


@pytest.mark.parametrize(("gpus", "severity"), [(1, "error"), (2, "warning")])
def test_a_card_with_no_instance_is_explained(rig, gpus, severity):
    rig.set(MIG="0:0")
    pool = rig.start(gpus=gpus)
    assert len(pool.devices("GPU")) == gpus - 1
    (finding,) = pool.diagnose()
    assert (finding.code, finding.severity) == ("mig_empty", severity)
    assert CARD_0 in finding.message
