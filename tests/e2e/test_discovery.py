import os
import subprocess
import sys
from pathlib import Path

import gpuyard as gy
import numpy as np
import psutil
import pytest
from harness import BIN, ROOT, Server

B, C = "GPU-a15e71d4-113c", "GPU-a15e71d4-123c-4f82-9b67-e128c57a93f2"


def square(pool, size, device=None):
    with gy.device(device):
        x = gy.input("x")
        return pool.run({"y": x @ x}, {"x": np.eye(size, dtype=np.float32)})


def test_gpus_are_described_in_pci_order(machine):
    gpus = machine.start().devices("GPU")
    assert machine.letters(gpus) == "ABCD"
    assert [gpu.pci_id for gpu in gpus] == sorted({gpu.pci_id for gpu in gpus})
    assert {(gpu.compute_capability, gpu.memory_total_bytes) for gpu in gpus} == {("9.0", 8 << 30)}
    assert [list(gpu.peers) for gpu in gpus] == [[f"/device:GPU:{i}"] for i in (1, 0, 3, 2)]
    assert not gpus.notes


@pytest.mark.parametrize(
    ("mask", "letters", "note"),
    [
        (C, "C", "hides 3 of 4 GPUs"),
        (C[:16], "C", "hides 3 of 4 GPUs"),
        (C[:12], "", f"and {C}"),
        (f"{C},{B},0", "CB", 'entry "0" is not a UUID'),
        ("0,2,-1,1", "AC", 'entry "-1"'),
        ("0,0", "", "repeats a GPU"),
        ("0, 1", "AB", "hides 2 of 4"),
        ("1,9,0", "B", 'entry "9" is out of range'),
        ("+3,1gpu2", "DB", "hides 2 of 4"),
        ("NoDevFiles", "", '"NoDevFiles"'),
        ("", "", 'CUDA_VISIBLE_DEVICES="" hides 4 of 4'),
        ("-1", "", 'CUDA_VISIBLE_DEVICES="-1"'),
    ],
)
def test_masks(machine, mask, letters, note):
    pool = machine.start(CUDA_VISIBLE_DEVICES=mask)
    gpus = pool.devices("GPU")
    assert machine.letters(gpus) == letters
    assert note in gpus.notes[0]
    assert gpus.notes[0] in pool.server.log()


def test_the_gpus_flag_chooses_among_the_visible_ones(machine):
    pool = machine.start("--gpus", "2,0", "--fixed-costs", CUDA_VISIBLE_DEVICES="1,2,3")
    assert machine.letters(pool.devices("GPU")) == "DB"
    square(pool, 2, "/gpu:0")
    assert [gpu["gemms"] for gpu in machine.gpus()] == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("gpus", "letters"),
    [
        ("0-3", "ABCD"),
        ("0 1", "AB"),
        (" 3, 0-1 ", "DAB"),
        ("gpu:3 /gpu:0,/device:GPU:2", "DAC"),
        (f"{C.lower()} 0,gpu:1", "CAB"),
        ("gpu:1-2", "BC"),
    ],
)
def test_the_gpus_flag_takes_ranges_and_names(machine, gpus, letters):
    assert machine.letters(machine.start("--gpus", gpus).devices("GPU")) == letters


@pytest.mark.parametrize(
    ("flag", "gpus", "words"),
    [
        ("--gpus", "0,1gpu2", '"1gpu2" names no GPU'),
        ("--gpus", ",", '"," names no GPU'),
        ("--gpus", "0;1", '"0;1" names no GPU'),
        ("--gpus", "0,cpu:0", '"cpu:0" names no GPU'),
        ("--gpus", "0,-1", '"-1" names no GPU'),
        ("--gpus", "3-1", '"3-1" runs backwards'),
        ("--gpus", "2-4", 'there is no GPU "4"'),
        ("--gpus", "0-2,gpu:1", '"gpu:1" names GPU 1 a second time'),
        ("--gpus", C[:12], "fits both"),
        ("--jobs-only-gpus", "0-x", '"0-x" names no GPU'),
        ("--jobs-only-gpus", "3-4", '"4" is not a GPU'),
    ],
)
def test_a_list_of_gpus_that_cannot_be_followed_is_refused(machine, flag, gpus, words):
    with pytest.raises(RuntimeError, match=f"{flag}: .*{words}"):
        machine.start(flag, gpus)


def test_a_private_server_refuses_a_gpu_that_is_not_there():
    with pytest.raises(gy.FailedPreconditionError, match='there is no GPU "0"'):
        gy.local(gpus="0-1")


def test_a_failed_driver_is_no_mistake_in_the_gpus_flag(machine):
    pool = machine.start("--gpus", "0-3", STANDIN_INIT_RESULT=803)
    assert "driver_mismatch" in [finding.code for finding in pool.diagnose()]


def test_jobs_only_gpus_takes_ranges_and_names(machine):
    pool = machine.start("--jobs-only-gpus", "2-3 /gpu:0")
    assert machine.letters(pool.lease().gpus) == "B"
    with pytest.raises(gy.FailedPreconditionError, match="kept for graph jobs"):
        pool.lease(2)


def test_cuda_device_order_is_honoured_when_set(machine):
    assert (
        machine.letters(machine.start(CUDA_DEVICE_ORDER="FASTEST_FIRST").devices("GPU")) == "BACD"
    )


def test_only_a_gpu_that_a_job_uses_gets_a_context(machine):
    pool = machine.start()
    pool.devices()
    with gy.device("gpu:1"):
        assert pool.run({"y": gy.constant(1.0) + 2})["y"] == 3
    assert [gpu["contexts_created"] for gpu in machine.gpus()] == [0, 1, 0, 0]
    assert [gpu["used_bytes"] > 0 for gpu in machine.gpus()] == [False, True, False, False]
    maps = Path(f"/proc/{pool.server.process.pid}/maps").read_text()
    assert "libcuda" not in maps
    assert "libnvidia" not in maps


def test_a_gpu_has_one_server(machine):
    first = machine.start("--gpus", "1,2")
    gpus = machine.start().devices("GPU")
    assert machine.letters(gpus) == "ADBC"
    assert [gpu.name for gpu in gpus] == ["/device:GPU:0", "/device:GPU:1", "", ""]
    assert [gpu.state for gpu in gpus[2:]] == ["owned_elsewhere"] * 2
    first.server.kill()
    assert machine.letters(gpu for gpu in machine.start().devices("GPU") if gpu.name) == "BC"


# Runs a command as the packaged unit does: with a /tmp of its own, and a /run/lock that only root
# can write. The folders before `--` stay where they are, even if they are in /tmp.
PRIVATE_FOLDERS = """
mount -t tmpfs -o mode=755 none /run
mkdir /run/lock /run/tmp
mount -t tmpfs none /run/tmp
while [ "$1" != -- ]; do
  case $1 in /tmp/*) mkdir -p "/run$1" && mount --bind "$1" "/run$1" ;; esac
  shift
done
shift
mount --rbind /run/tmp /tmp
exec env -u GPUYARD_LOCK_DIR "$@"
"""


def test_servers_with_private_folders_see_each_others_claims(machine, start, tmp_path_factory):
    if os.getuid() != 0 or subprocess.run(["unshare", "--mount", "--net", "true"]).returncode:
        pytest.skip("it takes root, and namespaces, to give a server folders of its own")
    # The network namespace keeps these claims from the tests that run beside this one.
    words = ["unshare", "--net", "sh", "-c", "echo; read line"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as network:
        network.stdout.readline()
        owners = []
        for name, flags in (("a", ("--gpus", "1,2")), ("b", ())):
            folder = tmp_path_factory.mktemp(name)
            kept = {ROOT, BIN.parent, Path(sys.prefix), machine.folder, folder}
            prefix = ["nsenter", f"--net=/proc/{network.pid}/ns/net", "unshare", "--mount"]
            pool = start(
                *("--state-dir", folder, *flags),
                listen=f"unix:{folder}/socket",
                standin_gpus=4,
                inner_prefix=[*prefix, "sh", "-ec", PRIVATE_FOLDERS, "sh", *sorted(kept), "--"],
                env={"STANDIN_STATE_DIR": machine.folder},
            )
            owners.append(machine.letters(gpu for gpu in pool.devices("GPU") if gpu.name))
    assert owners == ["BC", "AD"]


@pytest.mark.parametrize(
    ("env", "reason", "cause"),
    [
        ({"STANDIN_INIT_RESULT": 100}, "DEVICE_NOT_FOUND", "CUDA_ERROR_NO_DEVICE"),
        ({"STANDIN_DRIVER_VERSION": 11080}, "DEVICE_UNUSABLE", "runs only CUDA 11.8"),
        ({"STANDIN_COMPUTE_CAPABILITY": 35}, "DEVICE_UNUSABLE", "compute capability 3.5"),
        ({"STANDIN_COMPUTE_MODE": 2}, "DEVICE_UNUSABLE", "PROHIBITED"),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, "DEVICE_NOT_FOUND", "hides 4 of 4"),
    ],
)
def test_without_a_usable_gpu_pins_fail_and_heavy_work_says_why(machine, env, reason, cause):
    pool = machine.start(**env)
    with pytest.raises(gy.FailedPreconditionError, match=cause) as caught:
        square(pool, 2, "/gpu:0")
    assert caught.value.reason == reason
    with pytest.warns(gy.PlacementWarning, match=f"heavy work is placed on the CPU.*{cause}"):
        entry = square(pool, 1024).placement[-1]
    assert (entry.device, entry.rule) == ("/device:CPU:0", "no_gpu")
    assert cause in entry.reason
    assert cause in pool.server.log()


def test_missing_cuda_libraries_are_named(start, tmp_path):
    command = ["env", f"GPUYARD_CUDA_LIBRARY_DIR={tmp_path}"]
    pool = start(standin_gpus=1, inner_prefix=command)
    assert "runs no jobs" in pool.devices("GPU").notes[0]
    with pytest.raises(gy.FailedPreconditionError, match=r"libnvrtc\.so\.12"):
        square(pool, 2, "/gpu:0")


def test_a_faulty_gpu_keeps_its_number_and_gets_no_work(machine):
    pool = machine.start(STANDIN_COMPUTE_MODE="0:2")
    assert [gpu.state for gpu in pool.devices("GPU")] == ["faulty", "idle", "idle", "idle"]
    assert square(pool, 1024).placement[-1].device == "/device:GPU:1"


def threads_of(pool, device):
    square(pool, 512, device.name)
    pid = next(it.worker_pid for it in pool.devices() if it.name == device.name)
    return [os.sched_getaffinity(thread.id) for thread in psutil.Process(pid).threads()]


def test_each_cpu_device_computes_on_its_own_cores(start):
    if psutil.cpu_count(logical=False) < 2 or len(os.sched_getaffinity(0)) < psutil.cpu_count():
        pytest.skip("it needs the whole of a machine with two cores")
    pool = start("--cpu-devices", 2)
    first, second = (set().union(*threads_of(pool, device)) for device in pool.devices())
    assert not first & second
    assert pool.devices()[0].vector_instructions


def test_affinity_limits_the_compute_threads(start):
    core = max(os.sched_getaffinity(0))
    pool = start(prefix=["taskset", "-c", core])
    assert pool.devices()[0].cores == 1
    assert threads_of(pool, pool.devices()[0]) == [{core}]


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:{}/socket"])
def test_an_address_has_one_server(start, tmp_path, listen):
    pool = start(listen=listen.format(tmp_path))
    for address in {pool.server.address, pool.server.address.replace("127.0.0.1", "localhost")}:
        with pytest.raises(RuntimeError, match="the address is in use"):
            Server(listen=address)
    assert square(pool, 2)["y"].trace() == 2
    pool.server.kill()
    assert start(listen=pool.server.address).devices()


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--listen", "0.0.0.0:0"], 1, "--insecure"),
        (["--listen", "7460"], 2, "host:port"),
        (["--listen", "unix:notes.txt"], 1, "not a socket"),
        (["--emulated-gpu-memory", "lots"], 2, '"lots" is not a size'),
        (["--host-memory", "16000"], 2, "needs a unit, as in 16000MiB"),
        (["--state-dir=~/state"], 2, "without ~"),
        (["--listen", "127.0.0.1:0", "--private", "--health", "tls:127.0.0.1:0"], 1, "no TLS"),
        (["--cpu-devices", "0"], 2, "--cpu-devices"),
        (["--config", "notes.txt"], 2, "emulate-gups"),
    ],
)
def test_bad_flags(tmp_path, flags, status, words):
    (tmp_path / "notes.txt").write_text("emulate-gups = 2\n")
    done = subprocess.run(
        [BIN / "gpuyard-server", *flags], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == status
    assert words in done.stderr
    assert (tmp_path / "notes.txt").read_text()


@pytest.mark.parametrize("value", ["[3, 1]", '"3,1"', '"3 gpu:1"', '["/gpu:3", "1-1"]'])
def test_a_config_file_lists_gpus_either_way(machine, tmp_path, value):
    (tmp_path / "server.toml").write_text(f"gpus = {value}\n")
    gpus = machine.start("--config", tmp_path / "server.toml").devices("GPU")
    assert [gpu.uuid[-1] for gpu in gpus] == ["3", "1"]


def test_a_config_file_sets_flags(start, tmp_path):
    (tmp_path / "server.toml").write_text('emulate-gpus = 3\nemulated-gpu-memory = "1.5GiB"\n')
    gpus = start("--config", tmp_path / "server.toml").devices("GPU")
    assert [gpu.memory_total_bytes for gpu in gpus] == [3 << 29] * 3
