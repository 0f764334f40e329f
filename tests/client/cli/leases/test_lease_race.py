"""Fifty processes race for four GPUs, while holders and the server are killed and graphs run."""

import contextlib
import json
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpuyard as gy
import numpy as np
import pytest

GRANTS = 1000
SERVER_KILLS = 4


def run_graphs(address, over):
    """Gives the number of jobs that ended, each of which ran on a GPU."""
    x = np.arange(64, dtype=np.float32).reshape(8, 8) / 64
    with gy.device("gpu"):
        a = gy.input("a", "float32", [8, 8])
        graph = {"out": gy.tanh(a @ a)}
    jobs = 0
    while not over.wait(0.2):
        with contextlib.suppress(gy.UnavailableError), gy.connect(address) as pool:
            result = pool.run(graph, inputs={"a": x}, timeout=120, progress=False)
            np.testing.assert_allclose(result["out"], np.tanh(x @ x), rtol=1e-5)
            jobs += 1
    return jobs


@pytest.mark.release_only
@pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
def test_no_gpu_is_held_twice_and_no_stage_runs_on_a_leased_one(programs, server):
    grants, faults = programs.folder / "grants", programs.folder / "faults"
    grants.touch()
    faults.touch()

    def await_grants(count):
        seen, stalled_at = 0, time.monotonic() + 60
        while (now := len(grants.read_text().split())) < count:
            if now > seen:
                seen, stalled_at = now, time.monotonic() + 60
            assert time.monotonic() < stalled_at, server.leases()
            assert not faults.read_text()
            time.sleep(0.02)

    def launches():
        gpus = json.loads(programs.run(*server.with_gpus, "standin-smi").stdout)["gpus"]
        return sum(gpu["kernels"] + gpu["gemms"] for gpu in gpus)

    over = threading.Event()
    with ThreadPoolExecutor() as threads, (programs.folder / "log").open("w") as log:
        script = Path(__file__).with_name("racers.py")
        racers = programs.start(*server.with_gpus, sys.executable, script, stderr=log)
        jobs = threads.submit(run_graphs, server.address, over)
        try:
            await_grants(50)
            early_launches = launches()
            for count in sorted(random.Random(1).sample(range(50, GRANTS), SERVER_KILLS)):
                await_grants(count)
                server.start()
            await_grants(GRANTS)
            assert launches() > early_launches, "no graph ran during the race"
        finally:
            over.set()
            output = racers.communicate(timeout=60)[0]
    assert not faults.read_text()
    assert int(output.split()[-1]) >= 20, "too few racers were killed"
    assert jobs.result() > 0
    server.await_leases()
