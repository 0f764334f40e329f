"""GPUs by number. The judge is the stand-in driver, whose default order swaps GPUs 0 and 1."""

import json
import shlex
import sys

import gpuyard as gy
import pytest
from harness import eventually, run_node

# Prints the UUIDs of the GPUs that CUDA shows, after reading the mask as a launcher does.
SHOW_GPUS = """
import ctypes, os, uuid
[int(it) for it in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
cuda, count, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
assert cuda.cuInit(0) == cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
for device in range(count.value):
    assert cuda.cuDeviceGetUuid_v2(found, device) == 0
    print(f"GPU-{uuid.UUID(bytes=found.raw)}")
"""


def show_gpus(server):
    return [*server.with_gpus, sys.executable, "-Sc", SHOW_GPUS]


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        (["--gpus", "3,1"], {}),
        ([], {"CUDA_VISIBLE_DEVICES": "2,0", "CUDA_DEVICE_ORDER": "FASTEST_FIRST"}),
    ],
)
def test_numbers_name_the_leased_gpus_whichever_the_server_owns(programs, server, flags, env):
    server.start(*flags, inner_prefix=["env", *(f"{name}={it}" for name, it in env.items())])
    assert [uuid[-1] for uuid in server.uuids] == (["3", "1"] if flags else ["2", "1"])
    both = ["--device", "gpu:1", "--device", "gpu:0"]
    wanted = server.uuids[::-1]
    programs.env["CUDA_DEVICE_ORDER"] = "FASTEST_FIRST"
    done = programs.run("gpuyard", "lease", "run", "--numbers", *both, "--", *show_gpus(server))
    assert done.stdout.split() == wanted, done.stderr

    def shown_with(environment):
        words = (f"{name}={value}" for name, value in environment.items())
        return programs.run("env", *words, *show_gpus(server)).stdout.split()

    with server.pool.lease(devices=["gpu:1", "gpu:0"], numbers=True) as lease:
        assert shown_with(lease.environ({})) == wanted
    source = """
        const pool = await gy.connect(args[0]);
        const lease = await pool.lease({ devices: ["gpu:1", "gpu:0"], numbers: true });
        console.log(JSON.stringify(lease.env({})));
        await pool.close();
    """
    assert shown_with(json.loads(run_node(source, server.address))) == wanted
    reservation = programs.run("gpuyard", "lease", "acquire", "--numbers", *both).stdout
    assert shown_with(dict(line.split("=") for line in reservation.split())) == wanted


@pytest.mark.parametrize("order", ["", "export CUDA_DEVICE_ORDER=PCI_BUS_ID"])
def test_free_gpu_counts_in_the_order_that_its_shell_has(programs, server, order):
    text = f"""{order}
        for gpu in 0 1 1 3; do
          export CUDA_VISIBLE_DEVICES=$(gpuyard free-gpu --numbers --device gpu:$gpu)
          {shlex.join(show_gpus(server))}
        done"""
    done = programs.run("bash", "-c", text)
    assert done.stdout.split() == [server.uuids[it] for it in (0, 1, 1, 3)], done.stderr
    assert ("default order" in done.stderr) == (not order)


@pytest.mark.parametrize(
    "job",
    [
        "CUDA_VISIBLE_DEVICES=$g setsid sh -c 'read line <gate'",
        "setsid sh -c 'read line <gate' --gpu $g",
    ],
)
def test_a_job_that_was_given_a_number_keeps_the_lease(programs, server, job):
    programs.run("mkfifo", "gate")
    text = f"g=$(gpuyard free-gpu --numbers); {job} >/dev/null 2>&1 &"
    stranger = programs.start("sh", "-c", "read line; CUDA_VISIBLE_DEVICES=3 sleep 600; true")
    assert programs.run("bash", "-c", text).returncode == 0
    print(file=stranger.stdin, flush=True)
    with pytest.raises(gy.DeadlineExceededError):
        server.pool.lease(4, wait=3)
    (programs.folder / "gate").write_text("\n")
    eventually(lambda: not server.leases())


def test_a_machine_with_mig_has_no_numbers(programs, server):
    server.start("--gpus", "0", inner_prefix=["env", "STANDIN_MIG=3:2"])
    server.pool.lease(duration=600)  # The refusal must come without a wait.
    done = programs.run("gpuyard", "lease", "run", "--numbers", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert "MIG" in done.stderr
    with pytest.raises(gy.FailedPreconditionError, match="MIG") as caught:
        server.pool.lease(numbers=True)
    assert caught.value.reason == "NO_GPU_NUMBERS"


def test_a_container_that_sees_other_gpus_is_refused_numbers(programs, server, unshare):
    other_dev = """
        mkdir dev && touch dev/nvidia200 dev/urandom &&
        mount --bind /dev/urandom dev/urandom && mount --rbind dev /dev &&"""
    prefix = unshare("--mount", "--keep-caps")
    command = "gpuyard lease run --numbers -- echo ran"
    done = programs.run(*prefix, "sh", "-c", f"{other_dev} {command}")
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert "/dev/nvidia[200]" in done.stderr
