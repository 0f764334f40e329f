"""`gpuyard cluster` and the node scripts, on a real Slurm. Run it through `make test-cluster`."""

import collections
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpuyard as gy
import numpy as np
import pytest
from harness import BIN, ROOT, WITH_GPUS, Server, eventually, run_cli, run_node
from reference import endless, plus_one

pytestmark = pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
# Eight at a time, as in Python. It prints the node of each job whose answer is right.
NODE_JOBS = """
const pool = await gy.connect(args[0]);
const x = gy.input("x");
const step = await pool.prepare({ y: gy.matMul(x, x) }, { device: "gpu" });
let next = 0;
const send = async () => {
  for (let i; (i = next++) < Number(args[1]); ) {
    const { outputs, task } = await step({ x: [[i, 1], [0, 1]] });
    if (outputs.y.data.join() === [i * i, i + 1, 0, 1].join()) console.log(task);
    if (i === Number(args[1]) / 2 && args[2]) process.kill(Number(args[2]), "SIGKILL");
  }
};
await Promise.all(Array.from({ length: 8 }, send));
await pool.close();
"""


def slurm(*words):
    return subprocess.check_output([str(word) for word in words], text=True).strip()


def write_script(path, text):
    draft = path.with_suffix(".draft")
    draft.write_text(f"#!/bin/sh\n{text}\n")
    draft.chmod(0o755)
    draft.rename(path)


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        write_script(
            folder / "server",
            f"echo $$ >{folder}/$SLURM_PROCID.pid\n"
            f'exec {WITH_GPUS} 2 {BIN}/gpuyard-server --fixed-costs "$@"',
        )

    def __call__(self, verb, *words, status=0):
        env = {**os.environ, "GPUYARD_SERVER": str(self.folder / "server")}
        return run_cli("cluster", verb, "--dir", self.folder, *words, status=status, env=env)

    def up(self, nodes, gpus, *sbatch_options):
        words = ("--json", "--nodes", nodes, "--gpus-per-node", gpus, "--", *sbatch_options)
        return json.loads(self("up", *words))["connection_file"]

    def pid(self, task):
        return int((self.folder / f"{task}.pid").read_text())


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path)
    yield made
    made("down")
    eventually(lambda: not slurm("squeue", "--noheader"))
    for log in tmp_path.glob("*/run/*.log"):
        assert "stand-in violation" not in log.read_text()


def python_jobs(pool, count, at_half=None):
    x = gy.input("x", "float32")
    step = pool.prepare({"y": x @ x}, device="gpu")

    def send(i):
        result = step({"x": [[i, 1], [0, 1]]})
        assert result["y"].tolist() == [[i * i, i + 1], [0, 1]]
        if i == count // 2 and at_half:
            at_half()
        return result.task

    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(send, range(count)))


def node_jobs(file, count, *victim):
    return [int(task) for task in run_node(NODE_JOBS, file, count, *victim).split()]


def test_400_jobs_spread_evenly_and_survive_dead_nodes(cluster):
    file = cluster.up(4, 2)
    assert "already" in cluster("up", "--nodes", 1, "--gpus-per-node", 1, status=1)
    with gy.connect(file) as pool:
        names = [f"/task:{task}/device:GPU:{gpu}" for task in range(4) for gpu in range(2)]
        assert [it.name for it in pool.devices("GPU")] == names
        assert all(name in run_cli("devices", "--address", file) for name in names)
        assert "3/GPU:1" in run_cli("top", "--address", file)
        with pytest.raises(gy.UnavailableError):
            gy.connect(pool.servers()[0].address)
        # A node that is still starting its workers is rightly given less.
        x = gy.input("x", "float32")
        for name in names:
            pool.run({"y": x @ x}, {"x": np.eye(2, dtype="f4")}, device=name)

        spread = collections.Counter(python_jobs(pool, 200) + node_jobs(file, 200))
        print("jobs by node:", spread)
        assert spread.total() == 400
        assert all(80 <= spread[task] <= 120 for task in range(4))

        def kill_node():
            os.kill(cluster.pid(2), signal.SIGKILL)
            slurm("scontrol", "update", "NodeName=n3", "State=DOWN", "Reason=test")

        assert 2 not in python_jobs(pool, 200, kill_node)[150:]
        slurm("scontrol", "update", "NodeName=n3", "State=RESUME")
        assert len(node_jobs(file, 200, cluster.pid(3))) == 200
    states = [it["state"] for it in json.loads(cluster("status", "--json"))["servers"]]
    assert states == ["serving", "serving", "unreachable", "unreachable"]


def test_a_server_owns_only_what_slurm_gave_it_and_its_jobs_outlive_the_allocation(cluster):
    with gy.connect(file := cluster.up(2, 1, "--cpus-per-task=1")) as pool:
        assert [it.name for it in pool.devices("GPU")] == [
            f"/task:{n}/device:GPU:0" for n in (0, 1)
        ]
        assert [it.cores for it in pool.devices("CPU")] == [1, 1]
        id = pool.submit(plus_one(), {"x": [1]}, device="/task:1/gpu:0").id
    token = json.loads(Path(file).read_text())["token"]
    assert "is down" in cluster("down")
    assert "not up" in cluster("status", status=1)
    assert "shutting down" in (cluster.folder / "default/run/1.log").read_text()
    with gy.connect(cluster.up(2, 1)) as pool:
        assert pool.job(id).result()["y"] == 2
    assert token not in Path(file).read_text()


def test_the_time_limits_signal_drains_the_servers(cluster):
    with gy.connect(cluster.up(1, 1, "--time=30")) as pool:
        job = pool.submit(endless("/cpu:0"))
        id = json.loads(cluster("status", "--json"))["job_id"]
        slurm("scontrol", "update", f"JobId={id}", "TimeLimit=1")
        eventually(lambda: pool.servers()[0].state == "stopping")
        assert job.info().state == "running"
        job.cancel()
    eventually(lambda: not slurm("squeue", "--noheader"))
    assert "JobState=COMPLETED" in slurm("scontrol", "show", "job", id)


def test_a_cluster_that_cannot_start_says_why_and_holds_nothing(cluster):
    assert "sbatch failed" in cluster("up", "--nodes", 1, "--gpus-per-node", 9, status=1)
    (cluster.folder / "bad.toml").write_text("max-jbos = 1\n")
    words = ("--nodes", 2, "--gpus-per-node", 1, "--config", cluster.folder / "bad.toml")
    assert "bad.toml, line 1" in cluster("up", *words, status=1)


@pytest.fixture
def standing(tmp_path):
    """A server on n1, with the packaged scripts installed there."""
    hooks = [
        Path(os.environ["SLURM_HOOKS"]) / name for name in ("prolog", "epilog", "health-check")
    ]
    with Server(standin_gpus=2, env={"STANDIN_STATE_DIR": tmp_path}) as server:
        for hook in hooks:
            write_script(
                hook,
                '[ "$SLURMD_NODENAME" = n1 ] || exit 0\n'
                f"export PATH={BIN}:/usr/bin:/bin SLURM_CONF={os.environ['SLURM_CONF']}\n"
                f"export GPUYARD_ADDRESS={server.address} GPUYARD_SLURM_DIR={tmp_path}/leases\n"
                f"[ ! -e {tmp_path}/no-{hook.name} ] || exit 0\n"
                f"export GPUYARD_SLURM_WAIT=$(cat {tmp_path}/wait 2>/dev/null)\n"
                f"exec flock --shared --close {tmp_path}/lock {ROOT}/deploy/slurm/{hook.name}",
            )
        with gy.connect(server.address) as pool:
            yield pool
        for hook in hooks:
            hook.unlink()
        # A health check that is under way would drain the node once the server has gone.
        subprocess.run(["flock", tmp_path / "lock", "true"], check=True)


def test_a_slurm_jobs_gpus_are_leased_for_its_length(standing, tmp_path):
    script = f"echo $CUDA_VISIBLE_DEVICES >{tmp_path}/seen; sleep 600"
    options = ("--parsable", "--nodelist=n1", "--gres=gpu:1", "--output=/dev/null")
    id = slurm("sbatch", *options, "--wrap", script)
    eventually(lambda: (tmp_path / "seen").exists() and (tmp_path / "seen").read_text())
    (lease,) = standing.leases()
    assert lease.purpose == f"Slurm job {id} of root"
    assert [gpu.name for gpu in lease.gpus] == [
        f"/device:GPU:{int((tmp_path / 'seen').read_text())}"
    ]
    slurm("scancel", id)
    eventually(lambda: not standing.leases() and not list(tmp_path.glob("leases/*")))


def start_job(*options):
    words = ("--parsable", "--gres=gpu:2", "--output=/dev/null", "--chdir=/", *options)
    return slurm("sbatch", *words, "--wrap", "exec sleep 600")


def job_field(id, letter):
    return slurm("squeue", "--noheader", f"--jobs={id}", f"--format=%{letter}")


def end_job(id):
    slurm("scancel", id)
    eventually(lambda: not slurm("squeue", "--noheader"))


def test_a_slurm_jobs_processes_and_time_are_its_users(standing, tmp_path):
    id = start_job("--nodelist=n1", "--uid=daemon")
    search = ["pgrep", "--uid=daemon", "--exact", "sleep"]
    eventually(lambda: subprocess.run(search, capture_output=True, check=False).stdout)
    (tmp_path / "STANDIN_OUTSIDE_PID").write_text(slurm(*search))
    (tmp_path / "STANDIN_OUTSIDE_MIB").write_text("300")
    eventually(lambda: standing.devices()[0].processes)
    assert [it.kind for it in standing.devices()[0].processes] == ["leased"]
    (lease,) = standing.leases()
    assert (lease.owner, lease.notices) == ("daemon", ())
    (usage,) = standing.usage()
    assert (usage.user, usage.unleased_gpu_hours) == ("daemon", 0)
    assert usage.leased_gpu_hours > 0
    (tmp_path / "STANDIN_OUTSIDE_MIB").unlink()
    end_job(id)
    eventually(lambda: not standing.leases())


@pytest.mark.parametrize("mender", ["prolog", "health-check"])
def test_a_lease_whose_epilog_never_ran_is_released(standing, tmp_path, mender):
    (tmp_path / "no-epilog").touch()
    (tmp_path / "no-health-check").touch()
    first = start_job("--nodelist=n1")
    eventually(lambda: [it.state for it in standing.leases()] == ["held"])
    end_job(first)
    (tmp_path / "no-epilog").unlink()
    assert len(standing.leases()) == 1
    if mender == "prolog":
        second = start_job("--nodelist=n1")
        held = [("held", f"Slurm job {second} of root")]
        eventually(lambda: [(it.state, it.purpose) for it in standing.leases()] == held)
        # The lease of a job that is running stays.
        env = {"SLURMD_NODENAME": "n1", "GPUYARD_SLURM_DIR": str(tmp_path / "leases")}
        env |= {"GPUYARD_ADDRESS": standing.address, "PATH": f"{BIN}:/usr/bin:/bin"}
        subprocess.run(ROOT / "deploy/slurm/release-stale", env=os.environ | env, check=True)
        assert [(it.state, it.purpose) for it in standing.leases()] == held
        end_job(second)
    (tmp_path / "no-health-check").unlink()
    eventually(lambda: not standing.leases() and not list(tmp_path.glob("leases/*")))
    eventually(lambda: slurm("sinfo", "--noheader", "--nodes=n1", "--format=%t") == "idle")


def test_a_job_whose_prolog_fails_starts_elsewhere(standing, tmp_path):
    (tmp_path / "wait").write_text("1s")
    with standing.lease():
        id = start_job("--exclude=n[2-4]")
        eventually(lambda: "Restarts=1" in slurm("scontrol", "show", "job", id))
        eventually(lambda: job_field(id, "T") == "PENDING")
        # Slurm would wait two minutes before it starts a requeued job.
        slurm("scontrol", "update", f"JobId={id}", "ExcNodeList=", "StartTime=now")
        eventually(lambda: job_field(id, "T") == "RUNNING")
        assert job_field(id, "N") != "n1"
        end_job(id)
    slurm("scontrol", "update", "NodeName=n1", "State=RESUME")


def test_doctor_drains_a_node_while_it_is_unfit(standing, tmp_path):
    def state():
        return slurm("sinfo", "--noheader", "--nodes=n1", "--format=%t %E")

    (tmp_path / "STANDIN_NVML_RESULT").write_text("1:15")
    eventually(lambda: state().startswith("drain gpuyard: error: /device:GPU:1"))
    (tmp_path / "STANDIN_NVML_RESULT").unlink()
    eventually(lambda: state() == "idle none")
