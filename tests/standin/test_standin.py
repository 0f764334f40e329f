"""The stand-in catches planted bugs, passes their correct twins, and models the machine."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import WITH_GPUS

pytestmark = pytest.mark.release_only
VIOLATION = "stand-in violation"
BOTH = ("lazy", "eager")

# Scenario: the schedules under which its bug must show, and what must then be printed.
BUGS = {
    "event-wait": (BOTH, "missing wait"),
    "slab-reuse": (BOTH, "missing wait"),
    "kernel-wait": (["lazy"], "wrong result"),
    "free": (BOTH, "early free"),
    "two-contexts": (BOTH, "wrong context"),
    "thread-context": (BOTH, "this thread has no context"),
    "host-read": (BOTH, "host code touched device memory"),
    "leak": (BOTH, "leaked a 100-byte block of device memory"),
    "upload-staging": (["lazy"], "wrong result: 2.000000 2.000000"),
    "download-staging": (["eager"], "wrong result: 2.000000 2.000000"),
    "copy-bounds": (BOTH, "the source is out of bounds"),
    "fresh-memory": (BOTH, "nan"),
    "polling": (["lazy"], "wrong result"),
    "ipc-free": (BOTH, "early free: another process has yet to close"),
    "ipc-close": (BOTH, "early free: nothing has waited for a copy from another process"),
    "ipc-wait": (BOTH, "a copy by another process: missing wait"),
    "ipc-write": (BOTH, "the destination is another process's memory"),
    "row-major": (BOTH, "the leading dimension of A is 3, but it has 4 rows"),
    "row-major-square": (BOTH, "wrong result"),
    "gemm-in-place": (BOTH, "C overlaps A"),
    "gemm-empty-sum": (BOTH, "the leading dimension of B is 0"),
    "gemm-batch": (BOTH, "B is out of bounds"),
    "gemm-precision": (BOTH, "wrong result: 1.000000"),
    "gemm-half-sum": (BOTH, "wrong result: 0.000000"),
    "gemm-bias-alignment": (BOTH, "A is less aligned than the algorithm expects"),
    "kernel-overrun": (BOTH, "CUDA_ERROR_ILLEGAL_ADDRESS"),
    "kernel-overrun-into-padding": (BOTH, "a kernel wrote out of bounds"),
    "kernel-alignment": (BOTH, "CUDA_ERROR_MISALIGNED_ADDRESS"),
    "kernel-host-pointer": (BOTH, "CUDA_ERROR_ILLEGAL_ADDRESS"),
    "kernel-foreign-pointer": (BOTH, "CUDA_ERROR_ILLEGAL_ADDRESS"),
    "kernel-architecture": (BOTH, "CUDA_ERROR_NO_BINARY_FOR_GPU"),
    "kernel-source": (BOTH, 'could not open source file "cstdint"'),
    "kernel-barrier": (BOTH, "wrong result"),
    "kernel-fresh-shared": (BOTH, "nan"),
    "kernel-grid": (BOTH, "no GPU runs a grid of (2, 65536, 4)"),
}


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("CUDA_", "STANDIN_", "NVIDIA_")) or name == "GPUYARD_LOCK_DIR":
            monkeypatch.delenv(name)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Puts all that a test runs on one machine, and gives its state folder."""
    monkeypatch.setenv("STANDIN_STATE_DIR", str(tmp_path))
    return tmp_path


def run(*command, stdin="", **settings):
    return subprocess.run(
        [WITH_GPUS, "4", *command],
        env=os.environ | {name: str(value) for name, value in settings.items()},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )


def lines(scenario, **settings):
    """What a scenario prints when it is not at fault."""
    result = run("standin-scenario", scenario, **settings)
    assert result.stderr == ""
    return result.stdout.splitlines()


def smi():
    return json.loads(run("standin-smi").stdout)["gpus"]


def visible(**settings):
    """CUDA's GPUs, as letters in PCI order."""
    letters = {gpu["uuid"][4:].replace("-", ""): "ABCD"[gpu["index"]] for gpu in smi()}
    listed = lines("list-by-cuda", **settings)
    if listed == ["CUDA_ERROR_NO_DEVICE"]:
        return ""
    return "".join(letters[line.split()[1]] for line in listed)


def hold():
    holder = subprocess.Popen(
        [WITH_GPUS, "4", "standin-scenario", "hold"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert holder.stdout.readline() == b"holding\n"
    return holder


@pytest.mark.parametrize("schedule", BOTH)
@pytest.mark.parametrize("scenario", [*BUGS, "threads"])
def test_correct_twin_passes(scenario, schedule):
    result = run("standin-scenario", scenario, STANDIN_SCHEDULE=schedule)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("scenario", "schedule"),
    [(scenario, schedule) for scenario, (schedules, _) in BUGS.items() for schedule in schedules],
)
def test_planted_bug_is_caught(scenario, schedule):
    result = run("standin-scenario", scenario, "bug", STANDIN_SCHEDULE=schedule)
    assert result.returncode != 0 or result.stderr.startswith(VIOLATION)
    assert BUGS[scenario][1] in result.stdout + result.stderr


def test_cubin_runs_in_another_process_unless_damaged_or_for_another_card():
    cubin = run("standin-scenario", "print-cubin").stdout
    assert run("standin-scenario", "run-cubin", stdin=cubin).returncode == 0
    assert lines("run-cubin", stdin=cubin[:-20]) == ["CUDA_ERROR_INVALID_IMAGE"]
    assert lines("run-cubin", stdin=cubin, STANDIN_COMPUTE_CAPABILITY=120) == [
        "CUDA_ERROR_NO_BINARY_FOR_GPU"
    ]


def test_kernels_are_compiled_once_and_a_damaged_cubin_again(tmp_path):
    def compile_and_run():
        assert lines("kernel-alignment", STANDIN_CACHE_DIR=tmp_path) == []
        return [next(tmp_path.glob(kind)).stat().st_ino for kind in ("*.cubin", "*.so")]

    cubin, library = compile_and_run()
    assert compile_and_run() == [cubin, library]
    os.truncate(next(tmp_path.glob("*.cubin")), 100)
    new_cubin, same_library = compile_and_run()
    assert (new_cubin != cubin, same_library) == (True, library)


def test_default_order_is_not_pci_order():
    assert visible() == "BACD"
    assert visible(CUDA_VISIBLE_DEVICES="0") == "B"
    listed = [line.split() for line in lines("list-by-cuda", CUDA_DEVICE_ORDER="PCI_BUS_ID")]
    addresses, uuids, peers = zip(*listed, strict=True)
    assert list(addresses) == sorted(set(addresses))
    assert 0 in bytes.fromhex(uuids[0])
    assert peers == ("0100", "1000", "0001", "0010")


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        ("2,1", "CB"),
        ("0,2,-1,1", "AC"),
        ("0,0", ""),
        ("0, +1", "AB"),
        ("1,9,0", "B"),
        ("1gpu2,2ampere", "BC"),
        ("GPU-a15e71d4-123c-4f82-9b67-e128c57a93f2", "C"),
        ("GPU-a15e71d4-12,GPU-a0", "CA"),
        ("GPU-a15e71d4", ""),
        ("GPU-a3,0", "D"),
        ("GPU-a3,GPU-ff,GPU-a0", "D"),
    ],
)
def test_mask(mask, expected):
    assert visible(CUDA_VISIBLE_DEVICES=mask, CUDA_DEVICE_ORDER="PCI_BUS_ID") == expected


@pytest.mark.usefixtures("machine")
def test_memory_is_shared_between_processes_and_lapses_with_them(monkeypatch):
    monkeypatch.setenv("STANDIN_MEMORY_MIB", "2048")
    lines("list-by-cuda")
    with hold() as holder:
        assert lines("list-by-nvml", CUDA_VISIBLE_DEVICES="") == [
            "0 0",
            f"1088 0 {holder.pid}:1088",
            "0 0",
            "0 0",
        ]
        assert smi()[1]["processes"] == [{"pid": holder.pid, "used_bytes": 1088 << 20}]
        assert lines("hold") == ["CUDA_ERROR_OUT_OF_MEMORY"]
        assert lines("hold", STANDIN_COMPUTE_MODE=3) == ["CUDA_ERROR_DEVICE_UNAVAILABLE"]
        holder.kill()
    assert lines("list-by-nvml") == ["0 0"] * 4
    assert lines("hold") == ["holding"]
    assert [gpu["contexts_created"] for gpu in smi()] == [0, 3, 0, 0]


def test_nvml_faults_and_outside_programs():
    assert lines(
        "list-by-nvml",
        STANDIN_OUTSIDE_MIB="0:300",
        STANDIN_OUTSIDE_PID=77,
        STANDIN_UTILIZATION="5,1:90",
        STANDIN_NVML_RESULT="2:15",
        STANDIN_NVML_MISSING="3:utilization",
    ) == ["300 5 77:300", "0 90", "GPU is lost", "0 ?"]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"STANDIN_INIT_RESULT": 803}, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ({"STANDIN_CONTEXT_RESULT": "1:214"}, "CUDA_ERROR_ECC_UNCORRECTABLE"),
        ({"STANDIN_OUTSIDE_MIB": 7500}, "CUDA_ERROR_OUT_OF_MEMORY"),
    ],
)
def test_start_up_faults(settings, error):
    assert lines("hold", **settings) == [error]


@pytest.mark.parametrize("schedule", BOTH)
@pytest.mark.parametrize(
    ("fault", "result"), [("STANDIN_FAIL_LAUNCH", "700"), ("STANDIN_HANG_LAUNCH", "600")]
)
def test_launch_fault_lasts_for_one_process(machine, schedule, fault, result):
    (machine / fault).write_text("1:2\n")
    assert lines("three-launches", CUDA_VISIBLE_DEVICES=1) == ["0", "0", "0"]
    assert lines("three-launches", STANDIN_SCHEDULE=schedule) == ["0", result, result]
    assert lines("three-launches") == ["0", "0", "0"]


def test_with_gpus_becomes_the_command_and_tidies_up_after_the_dead(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = 'echo $$ "$GPUYARD_LOCK_DIR"; read -r _'
    with subprocess.Popen(
        [WITH_GPUS, "1", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as command:
        pid, locks = command.stdout.readline().decode().split()
        assert int(pid) == command.pid
        assert run("printenv", "GPUYARD_LOCK_DIR").stdout.strip() != locks
        assert Path(locks).is_dir()
        command.terminate()
        assert command.wait() == -signal.SIGTERM
    assert run("sh", "-c", "exit 7").returncode == 7
    assert not Path(locks).exists()
    assert len(list(tmp_path.iterdir())) == 1


def test_with_gpus_keeps_the_callers_lock_folder(tmp_path):
    assert run("printenv", "GPUYARD_LOCK_DIR", GPUYARD_LOCK_DIR=tmp_path).stdout == f"{tmp_path}\n"


def test_with_gpus_says_what_to_build(tmp_path):
    result = run("true", GPUYARD_BIN_DIR=tmp_path / "bin")
    assert result.returncode == 1
    assert "build the target standin" in result.stderr
