"""What the driver says of each GPU, as the list of devices shows it."""

import contextlib
import getpass
import re
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from harness import eventually

MIB = 1 << 20


def monitors(rig):
    children = psutil.Process(rig.server.process.pid).children()
    found = []
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            if "--monitor" in child.cmdline():
                found.append(child)
    return found


def test_an_error_on_one_gpu_and_a_missing_reading_on_another_spoil_nothing_else(rig):
    rig.set(NVML_RESULT="2:15", NVML_MISSING="3:utilization", UTILIZATION="0:0,1:37")
    a, b, c, d = rig.start().devices("GPU")
    assert [gpu.state for gpu in (a, b, c, d)] == ["idle", "idle", "faulty", "idle"]
    assert [gpu.utilization_percent for gpu in (a, b, c, d)] == [0, 37, None, None]
    assert [gpu.temperature_celsius for gpu in (a, b, c, d)] == [40, 41, None, 43]
    assert "GPU is lost" in c.reading_error
    assert "GPU is lost" in c.state_cause
    assert (a.processes, c.processes, d.reading_error) == ((), None, "")

    a, _, c, d = rig.json("devices", "--type", "GPU")["devices"]
    assert (a["utilization_percent"], a["memory_outside_bytes"], a["processes"]) == (0, 0, [])
    assert (c["power_watts"], c["memory_outside_bytes"], c["processes"]) == (None, None, None)
    assert (d["utilization_percent"], d["power_watts"]) == (None, 73)
    text = rig.cli("devices")
    assert re.search(r"^/device:GPU:0 +0% +40 C +70 / 700 W +0 +0 +0$", text, re.M)
    assert re.search(r"^/device:GPU:3 +unknown +43 C ", text, re.M)
    assert re.search(r"^note: /device:GPU:2 is faulty: .*GPU is lost", text, re.M)


def test_readings_follow_the_uuid_and_only_a_child_loads_nvml(rig):
    pool = rig.start("--split-gpus", 2, CUDA_VISIBLE_DEVICES="3,1", STANDIN_OUTSIDE_MIB="1:300")
    gpus = pool.devices("GPU")
    assert [gpu.temperature_celsius for gpu in gpus] == [43, 43, 41, 41]
    assert [gpu.memory_outside_bytes for gpu in gpus] == [0, 0, 150 * MIB, 150 * MIB]
    (monitor,) = monitors(rig)
    assert "libnvidia-ml" in Path(f"/proc/{monitor.pid}/maps").read_text()
    assert "libnvidia-ml" not in Path(f"/proc/{rig.server.process.pid}/maps").read_text()


def test_emulated_gpus_have_no_readings_and_need_no_child(rig):
    (gpu,) = rig.start("--emulate-gpus", 1, gpus=0).devices("GPU")
    assert (gpu.state, gpu.utilization_percent, gpu.reading_error) == ("idle", None, "")
    assert not monitors(rig)


def test_each_state_has_its_cause_and_each_process_its_kind(rig):
    sleeper = rig.spawn("sleep", 600)
    rig.set(OUTSIDE_MIB="0:300", OUTSIDE_PID=sleeper.pid, DISPLAY_MIB="1:100")
    pool = rig.start()
    user = getpass.getuser()
    pool.drain("/gpu:3", "new fan")
    with pool.lease(devices="/gpu:2", purpose="train\x1b[2J") as lease:
        tensor = pool.put(np.ones(MIB, np.float32), device="/gpu:1")
        a, b, c, d = rig.await_gpus(lambda a, b, c, d: len(b.processes or ()) == 2)
        text = rig.cli("devices")
    assert [gpu.state for gpu in (a, b, c, d)] == ["occupied", "idle", "leased", "draining"]
    assert f"sleep (pid {sleeper.pid}, {user})" in a.state_cause
    assert [(it.kind, it.user, it.memory_bytes) for it in a.processes] == [
        ("unleased", user, 300 * MIB)
    ]
    assert {it.kind: it.pid for it in b.processes} == {"worker": b.worker_pid, "display": 2}
    assert b.memory_outside_bytes == 100 * MIB
    assert b.memory_live_bytes >= 4 * MIB
    assert [(it.lease_id, it.user) for it in c.holders] == [(lease.id, user)]
    assert lease.id in c.state_cause
    assert "new fan" in d.state_cause
    assert re.search(rf"^/device:GPU:0 +{sleeper.pid} +{user} +300.0 MiB +unleased", text, re.M)
    assert re.search(rf"^/device:GPU:2 +{lease.id} +{user} +train\\x1b", text, re.M)
    tensor.free()


@pytest.mark.parametrize(
    ("setting", "outside"),
    [
        ({"NVML_PID_OFFSET": 5_000_000}, 300 * MIB),
        ({"NVML_MISSING": "process-ids"}, None),
        ({"NVML_MISSING": "process-memory"}, None),
    ],
)
def test_our_workers_memory_is_never_outside_memory(rig, setting, outside):
    rig.set(OUTSIDE_MIB="0:300", **setting)
    pool = rig.start(gpus=1)
    assert pool.devices("GPU")[0].memory_outside_bytes == 300 * MIB
    tensor = pool.put(np.ones(MIB, np.float32), device="/gpu:0")
    rig.set(UTILIZATION=50)
    for listing in pool.watch_devices("GPU", interval=0.01):
        assert listing[0].memory_outside_bytes in (300 * MIB, None)
        if listing[0].utilization_percent == 50:
            break
    assert listing[0].memory_outside_bytes == outside
    if "NVML_PID_OFFSET" in setting:
        kinds = {it.pid - 5_000_000: it.kind for it in listing[0].processes}
        assert kinds == {1: "unleased", listing[0].worker_pid: "worker"}
    tensor.free()


def test_only_errors_of_the_hardware_make_a_gpu_faulty(rig):
    rig.set(NVML_MISSING="3:ecc,3:events")
    rig.start()
    rig.set(ECC_CORRECTED="0:5", ECC_UNCORRECTED="2:1", XIDS="0:13,0:31,1:79")
    a, b, c, d = rig.await_gpus(
        lambda a, b, c, d: a.xid_errors and b.xid_errors and c.ecc_uncorrected_errors
    )
    assert (a.state, a.xid_errors, a.last_xid) == ("idle", 2, 31)
    assert (b.state, b.xid_errors, c.state) == ("faulty", 1, "faulty")
    assert "Xid 79" in b.state_cause
    assert "ECC" in c.state_cause
    assert (d.xid_errors, d.ecc_corrected_errors) == (None, None)
    rig.await_gpus(lambda a, *_: a.ecc_corrected_errors == 5)
    assert [(it.code, it.severity, it.device) for it in rig.pool.diagnose()] == [
        ("gpu_faulty", "error", b.name),
        ("gpu_faulty", "error", c.name),
        ("program_faults", "note", a.name),
    ]


@pytest.mark.release_only
def test_a_hanging_gpu_stalls_no_other_and_recovers(rig):
    rig.start()
    rig.set(NVML_HANG="1:1")
    _, b, _, _ = rig.await_gpus(lambda a, b, c, d: b.state == "faulty")
    assert "does not answer" in b.state_cause
    assert (b.temperature_celsius, b.processes) == (None, None)
    rig.set(UTILIZATION=80)
    rig.await_gpus(lambda *gpus: [it.utilization_percent for it in gpus] == [80, None, 80, 80])
    rig.set(NVML_HANG=0)
    rig.await_gpus(lambda a, b, c, d: (b.state, b.utilization_percent) == ("idle", 80))


@pytest.mark.release_only
def test_the_child_is_replaced_when_it_hangs_or_dies_and_ends_with_the_server(rig):
    rig.start(gpus=1)
    (frozen,) = monitors(rig)
    frozen.send_signal(signal.SIGSTOP)
    (gpu,) = rig.await_gpus(lambda gpu: gpu.reading_error)
    assert (gpu.state, gpu.temperature_celsius) == ("idle", None)
    rig.await_gpus(lambda gpu: gpu.temperature_celsius == 40)
    assert not frozen.is_running()

    monitors(rig)[0].kill()
    rig.set(UTILIZATION=9)
    rig.await_gpus(lambda gpu: gpu.utilization_percent == 9)
    (last,) = monitors(rig)
    last.send_signal(signal.SIGSTOP)
    rig.server.kill()

    def has_ended():
        try:
            return last.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(has_ended)


def test_nvlink_is_closer_than_a_shared_switch(rig):
    rig.set(NVLINK="0:1,2:1")
    with rig.start().lease(2) as lease:
        assert {gpu.name for gpu in lease.gpus} == {"/device:GPU:0", "/device:GPU:2"}
