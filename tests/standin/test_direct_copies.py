"""Copies between GPUs by CUDA IPC, and through pinned host memory. The stand-in reports any memory
that is freed while another process has it open, which fails a test as its server stops."""

import contextlib
import json
import os
import signal
import subprocess

import gpuyard as gy
import numpy as np
import pytest
from harness import WITH_GPUS, Server, eventually

MIB = 1 << 20


class Machine:
    """Stand-in GPUs, of which 0 and 1 are peers, with a server on them."""

    def __init__(self, stack, folder, gpus, flags, prefix, settings):
        self.gpus = gpus
        self.env = {"STANDIN_STATE_DIR": str(folder), **settings}
        self.server = stack.enter_context(
            Server("--fixed-costs", *flags, standin_gpus=gpus, env=self.env, prefix=prefix)
        )
        self.pool = stack.enter_context(gy.connect(self.server.address))

    def count(self, name):
        command = [WITH_GPUS, str(self.gpus), "standin-smi"]
        listing = subprocess.check_output(command, env=os.environ | self.env)
        return [gpu[name] for gpu in json.loads(listing)["gpus"]]

    def relay(self, rows, *gpus):
        """Multiplies on each GPU in turn, checks the result, and gives where it was copied."""
        x = np.random.default_rng(rows).integers(-3, 4, (rows, 64)).astype(np.float32)
        shuffle = np.roll(np.eye(64, dtype=np.float32), 1, axis=0)
        y, matrix, expected = gy.input("x", "float32"), gy.input("shuffle", "float32"), x
        for gpu in gpus:
            with gy.device(f"gpu:{gpu}"):
                y, expected = y @ matrix, expected @ shuffle
        result = self.pool.run({"y": y}, {"x": x, "shuffle": shuffle})
        np.testing.assert_array_equal(result["y"], expected)
        return [
            (int(copy.source[-1]), int(copy.destination[-1]))
            for copy in result.copies
            if "host" not in (copy.source, copy.destination)
        ]


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda gpus, *flags, prefix=(), **settings: Machine(
            stack, tmp_path, gpus, flags, prefix, settings
        )


@pytest.mark.parametrize("schedule", ["lazy", "eager"])
def test_peers_copy_directly_and_others_through_the_host(start, schedule):
    machine = start(3, STANDIN_SCHEDULE=schedule)
    for rows in (8, 8192):
        assert machine.relay(rows, 0, 1, 0, 2) == [(0, 1), (1, 0)]
    # The first of each GPU's copies is a trial.
    assert machine.count("peer_copies") == [3, 3, 0]
    assert machine.pool.diagnose() == []


def test_the_parts_of_one_card_copy_directly(start):
    machine = start(1, "--split-gpus", 2)
    assert machine.relay(8192, 0, 1) == [(0, 1)]
    assert machine.count("peer_copies") == [2]


@pytest.mark.parametrize("setting", ["STANDIN_IPC_OPEN_RESULT", "STANDIN_IPC_EXPORT_RESULT"])
def test_a_job_that_is_refused_runs_again_through_the_host(start, setting):
    machine = start(2, **{setting: "205"})
    with pytest.warns(gy.PlacementWarning, match="through the host"):
        assert machine.relay(8192, 0, 1, 0) == []
    assert machine.relay(8, 1, 0) == []
    assert machine.count("peer_copies") == [0, 0]
    assert machine.server.log().count("now go through the host") == 1


def test_a_link_that_spoils_copies_is_found_before_a_job_uses_it(start):
    machine = start(4, STANDIN_SPOIL_PEER_COPIES="1:1")
    with pytest.warns(gy.PlacementWarning, match="through the host"):
        assert machine.relay(8192, 0, 1, 2, 3) == [(2, 3)]
    assert machine.count("peer_copies")[:2] == [0, 1]
    (finding,) = machine.pool.diagnose()
    assert (finding.code, finding.device) == ("no_direct_copies", "/device:GPU:0")
    assert "/device:GPU:1 go through the host: a trial" in finding.message


def test_shared_memory_makes_way_on_a_full_gpu(start):
    # No two of these jobs' slabs fit on a card at once.
    machine = start(
        2, STANDIN_MEMORY_MIB="48", STANDIN_CONTEXT_MIB="0", STANDIN_COMPUTE_CAPABILITY="80"
    )
    for mebibytes in (14, 18, 12, 17):
        assert machine.relay(mebibytes * MIB // 256, 0, 1) == [(0, 1)]
    assert machine.count("peer_copies") == [0, 5]


@pytest.mark.parametrize("victim", [0, 1], ids=["exporter", "importer"])
def test_direct_copies_go_on_after_a_worker_dies(start, victim):
    machine = start(2)
    assert machine.relay(8192, 0, 1) == [(0, 1)]
    pid = machine.pool.devices("GPU")[victim].worker_pid
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: machine.pool.devices("GPU")[victim].worker_pid not in (0, pid))
    eventually(lambda: machine.pool.devices("GPU")[victim].state == "idle")
    assert machine.relay(8192, 0, 1) == [(0, 1)]


def test_a_leased_gpu_is_closed_by_its_peer_and_left_empty(start):
    machine = start(2)
    assert machine.relay(8192, 0, 1, 0) == [(0, 1), (1, 0)]
    with machine.pool.lease(1, wait=60):
        assert sorted(used > 0 for used in machine.count("used_bytes")) == [False, True]
    assert machine.relay(8192, 0, 1, 0) == [(0, 1), (1, 0)]


def test_host_memory_is_pinned_once_it_is_copied_again_and_again(start):
    machine = start(1)
    machine.relay(8192, 0)
    assert machine.count("registrations") == [0]
    for _ in range(7):
        machine.relay(8192, 0)
    assert 2 <= machine.count("registrations")[0] <= 4


def test_a_failure_to_pin_is_logged_once(start):
    machine = start(1, STANDIN_REGISTER_RESULT="2")
    for _ in range(8):
        machine.relay(8192, 0)
    assert machine.server.log().count("not pinned") == 1
    assert "cuMemHostRegister gave CUDA_ERROR_OUT_OF_MEMORY" in machine.server.log()


@pytest.mark.parametrize("limit", ["memory.max", "memory.high"])
def test_pinning_keeps_to_a_part_of_the_cgroups_memory(start, limit):
    script = (
        "mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && "
        f"echo {128 * MIB} >{limit} && "
        "for version_1 in $(cut -d: -f2 /proc/self/cgroup); do ln -sfn . $version_1; done && "
        'exec "$@"'
    )
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*prefix, "true"], stderr=subprocess.DEVNULL).returncode != 0:
        pytest.skip("it needs a mount namespace of its own")
    machine = start(1, prefix=prefix)
    for _ in range(8):
        machine.relay(9 * MIB // 256, 0)
    assert "pins at most 8.0 MiB" in machine.server.log()
