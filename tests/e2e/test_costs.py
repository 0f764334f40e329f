"""Costs are measured on real workers, and kept between servers."""

import json

import gpuyard as gy
import numpy as np
import pytest
from harness import Server, eventually

SQUARE = {"x": np.ones((512, 512), np.float32)}


def product():
    x = gy.input("x", "float32")
    return {"y": x @ x}


def stored(folder):
    return {file.stem: json.loads(file.read_text()) for file in folder.glob("costs/*.json")}


def test_a_gpu_is_calibrated_when_a_job_starts_its_worker(machine, tmp_path):
    pool = machine.start("--state-dir", tmp_path / "state", measuring=True)
    eventually(lambda: "CPU:0: calibrated" in pool.server.log())
    assert [gpu["contexts_created"] for gpu in machine.gpus()] == [0] * 4
    before = pool.plan(product(), SQUARE, device="gpu:3").predicted_seconds

    pool.run(product(), {"x": np.ones((2, 2), np.float32)}, device="gpu:1")
    eventually(lambda: set(machine.uuids) < set(stored(tmp_path / "state")))
    rates = stored(tmp_path / "state")[machine.uuids[1]]["calibration"]
    # The stand-in multiplies on this machine's cores, far slower than its data sheet says.
    assert rates["float32_flops"] < 1e13
    assert [gpu["contexts_created"] for gpu in machine.gpus()] == [0, 1, 0, 0]
    assert pool.plan(product(), SQUARE, device="gpu:3").predicted_seconds > before


def test_stored_costs_decide_plans_unless_they_are_fixed(tmp_path):
    def predicted(*flags):
        with (
            Server("--state-dir", tmp_path, *flags, measuring=True) as server,
            gy.connect(server.address) as pool,
        ):
            return pool.plan(product(), SQUARE).predicted_seconds

    with Server("--state-dir", tmp_path, measuring=True):
        eventually(lambda: stored(tmp_path))
    (file,) = tmp_path.glob("costs/*.json")
    costs = json.loads(file.read_text())
    costs["calibration"]["float32_flops"] = 2 * 512**3 / 1000
    file.write_text(json.dumps(costs))
    assert predicted() == pytest.approx(1000, rel=0.5)
    assert predicted("--fixed-costs") < 1


def test_a_host_budget_past_the_machines_memory_is_refused():
    with pytest.raises(RuntimeError, match=r"--host-memory .* is more than the"):
        Server("--host-memory", "900000GiB")
