"""Wasted GPUs, as the holder, `doctor`, the listings and Prometheus see them."""

import re
import subprocess

import gpuyard as gy
from harness import BIN, eventually


def test_everybody_hears_of_a_forgotten_program_that_overruns_and_blocks(rig):
    pool = rig.start("--idle-warning", "0.5s", "--http", "127.0.0.1:0", gpus=2)
    run = (BIN / "gpuyard", "lease", "run")
    options = {"env": rig.environment(), "text": True}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    holder = rig.spawn(
        *run, "--memory", "1GiB", "--", "sh", "-c", "echo $$; read line", **options, **pipes
    )
    rig.set(OUTSIDE_PID=int(holder.stdout.readline()), OUTSIDE_MIB="1:3000")
    rig.spawn(*run, "--count", 2, "--", "true", **options)

    wanted = [
        ("forgotten_lease", "/device:GPU:1"),
        ("idle_while_waiting", "/device:GPU:0"),
        ("idle_while_waiting", "/device:GPU:1"),
        ("share_overrun", "/device:GPU:1"),
    ]
    eventually(lambda: sorted((it.code, it.device) for it in pool.diagnose()) == wanted)
    (kept,) = (it for it in pool.diagnose() if it.device == "/device:GPU:0")
    assert "2 GPUs" in kept.message
    counts = dict(re.findall(r'^gpuyard_findings\{code="(\w+)".* (\d+)$', rig.scrape(), re.M))
    assert counts == {"forgotten_lease": "1", "idle_while_waiting": "2", "share_overrun": "1"}
    told = "".join(holder.stderr.readline() for _ in range(3))
    for words in ("forgotten notebook", "but its share is 1.0 GiB", "while other requests wait"):
        assert words in told

    eventually(lambda: rig.json("lease", "list")["leases"][0]["idle_duration_seconds"] > 1)
    assert pool.leases()[0].peak_memory_bytes == 3000 << 20
    for command in ("lease", "top"):
        lines = rig.cli(command).splitlines()
        heading = next(n for n, line in enumerate(lines) if " IDLE " in line)
        assert re.match(r"\d+ s", lines[heading + 1][lines[heading].index("IDLE") :])
    # With no policy, nothing was stopped.
    assert "stopped" not in holder.communicate("\n")[1]
    assert holder.returncode == 0


def test_doctor_names_the_idle_lease_that_a_job_waits_for(rig):
    pool = rig.start("--emulate-gpus", 1, gpus=0)
    with gy.device("/gpu:0"):
        pinned = {"out": gy.random_uniform([2])}
    with pool.lease() as lease:
        future = pool.run_future(pinned)
        eventually(lambda: any(lease.id in it.message for it in pool.diagnose()))
        (finding,) = (it for it in pool.diagnose() if it.code == "idle_while_waiting")
        assert "1 job waits" in finding.message
    future.result()
