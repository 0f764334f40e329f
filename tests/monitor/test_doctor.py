"""`gpuyard doctor`, with a server and without."""

import re
import sys

import gpuyard as gy
import pytest
from harness import BIN, ROOT, eventually


def summary(report):
    return [(it["code"], it["severity"]) for it in report["findings"]]


def test_a_healthy_machine_has_no_findings(rig):
    rig.start()
    assert rig.cli("doctor", "--strict", "--require-server") == "Nothing is wrong.\n"
    report = rig.json("doctor", CUDA_VISIBLE_DEVICES="gpuyard-no-gpu")
    assert (report["healthy"], report["server_answered"]) == (True, True)
    assert summary(report) == [("hidden_from_shell", "warning")]
    # Looking at the machine does not mind that a server has its GPUs.
    assert rig.json("doctor", "--local")["findings"] == []


def test_it_says_that_no_server_answered_and_takes_no_gpu(rig):
    text = rig.cli("doctor")
    assert re.match(rf"warning: no server answered.*{rig.address}.*\n  fix: Start", text)
    assert not list((rig.folder / "locks").iterdir())
    report = rig.json("doctor", "--require-server", status=1)
    assert (report["healthy"], report["server_answered"]) == (False, False)
    assert summary(report) == [("no_server", "error")]
    absent = rig.json("doctor", status=1, GPUYARD_SERVER=rig.folder / "absent")
    assert summary(absent) == [("no_server", "warning"), ("not_examined", "error")]


@pytest.mark.parametrize(
    ("env", "code", "message", "fix"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "hidden_by_environment", "hides 1 of 1", "Unset"),
        ({"STANDIN_INIT_RESULT": 34}, "driver_missing", "(34)", "Install"),
        ({"STANDIN_INIT_RESULT": 100}, "no_gpu", "(100)", "/dev/nvidia"),
        ({"STANDIN_INIT_RESULT": 803}, "driver_mismatch", "(803)", "Reboot"),
        ({"STANDIN_INIT_RESULT": 999}, "driver_failed", "(999)", "dmesg"),
        ({"STANDIN_NVML_INIT_RESULT": 18}, "driver_mismatch", "version mismatch", "Reboot"),
        ({"STANDIN_COMPUTE_MODE": 2}, "compute_prohibited", "PROHIBITED", "compute-mode"),
        ({"STANDIN_NVML_RESULT": 15}, "gpu_faulty", "GPU is lost", "reset"),
    ],
)
def test_what_makes_a_machine_unfit_is_found_with_no_server(rig, env, code, message, fix):
    report = rig.json("doctor", gpus=1, status=1, **env)
    assert summary(report) == [("no_server", "warning"), (code, "error")]
    assert message in report["findings"][1]["message"]
    assert fix in report["findings"][1]["fix"]


@pytest.mark.parametrize(
    ("env", "code", "message", "fix"),
    [
        ({"STANDIN_DRIVER_VERSION": 11080}, "driver_too_old", "CUDA 11.8", "525"),
        ({"GPUYARD_CUDA_LIBRARY_DIR": "/nowhere"}, "library_missing", "libnvrtc", "cuBLAS"),
        ({"STANDIN_COMPUTE_CAPABILITY": 35}, "gpu_too_old", "capability 3.5", "CUDA 12"),
        ({"STANDIN_COMPUTE_CAPABILITY": 200}, "gpu_too_new", "capability 20.0", "later CUDA"),
    ],
)
def test_what_stops_only_jobs_is_a_warning_since_leases_work(rig, env, code, message, fix):
    report = rig.json("doctor", gpus=1, **env)
    assert summary(report) == [("no_server", "warning"), (code, "warning")]
    assert message in report["findings"][1]["message"]
    assert fix in report["findings"][1]["fix"]


def test_warnings_fail_only_a_strict_check(rig):
    rig.start("--gpus", "0,1", CUDA_VISIBLE_DEVICES="0,1,2", STANDIN_NVML_INIT_RESULT=4)
    assert summary(rig.json("doctor")) == [
        ("hidden_by_environment", "warning"),
        ("hidden_by_flag", "warning"),
        ("no_readings", "warning"),
    ]
    assert rig.cli("doctor", "--strict", status=1).endswith("0 errors and 3 warnings.\n")


@pytest.mark.filterwarnings("ignore")
def test_a_fallback_to_the_cpu_is_remembered_behind_many_small_jobs(rig):
    pool = rig.start("--gpus", "none", gpus=1)
    matrix = gy.random_uniform([1500, 1500])
    heavy = pool.run({"sum": gy.reduce_sum(matrix @ matrix)})
    small = pool.prepare({"one": gy.constant(1.0)})
    for _ in range(510):
        small({})
    report = rig.json("doctor", status=1)
    assert summary(report) == [("hidden_by_flag", "error"), ("cpu_fallback", "warning")]
    assert "--gpus" in report["findings"][1]["message"]
    jobs = pool.jobs()
    assert len(jobs) <= 510
    assert [job.id for job in jobs if job.fallback_cause] == [heavy.job_id]


@pytest.mark.release_only
def test_idle_leases_unleased_use_and_drains_are_named(rig):
    sleeper = rig.spawn("sleep", 600)
    rig.set(OUTSIDE_MIB="0:300", OUTSIDE_PID=sleeper.pid)
    pool = rig.start("--idle-warning", "100ms")
    pool.drain("/gpu:1", "new fan")
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    rig.spawn(
        BIN / "gpuyard", "lease", "run", "--", sys.executable, "-c", spin, env=rig.environment()
    )
    findings = []

    def has_all():
        findings[:] = pool.diagnose()
        return len(findings) == 3

    eventually(has_all)
    idle, unleased, drained = findings
    assert (idle.code, idle.device) == ("leased_but_idle", "/device:GPU:3")
    assert f"lease release {pool.leases()[0].id}" in idle.fix
    assert (unleased.code, unleased.device) == ("unleased_use", "/device:GPU:0")
    assert f"sleep (pid {sleeper.pid}" in unleased.message
    assert (drained.code, drained.severity) == ("drained", "note")
    assert "new fan" in drained.message


def test_the_manual_lists_every_code():
    source = (ROOT / "server/monitor/findings.cc").read_text()
    source += (ROOT / "server/monitor/disk_findings.cc").read_text()
    source += (ROOT / "server/monitor/speed_findings.cc").read_text()
    source += (ROOT / "server/monitor/waste_findings.cc").read_text()
    source += (ROOT / "client/cli/doctor.cc").read_text()
    codes = {
        code.lower() for code in re.findall(r'\{"(\w+_\w+|drained)",\s+(?=F|"|flags|it)', source)
    }
    codes |= set(re.findall(r'\{LeaseNotice::\w+,\s+"(\w+)"', source))
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert len(codes) > 20
    assert [code for code in codes if f"`{code}`" not in manual] == []
