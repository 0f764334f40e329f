"""Runs the C++ unit tests, and the conformance suite on each back end."""

import os
import subprocess

import pytest
from harness import BIN, WITH_GPUS


def run(tests, *prefix, **env):
    finished = subprocess.run(
        [*prefix, BIN / "server_tests", f"--gtest_filter={tests}", "--gtest_brief=1"],
        env={**os.environ, **env},
        capture_output=True,
        text=True,
    )
    output = finished.stdout + finished.stderr
    assert finished.returncode == 0, output
    for sign in ("SKIPPED", "] 0 tests", "stand-in violation"):
        assert sign not in output, output


def test_units_and_cpu_conformance():
    run("-*/cuda")


@pytest.mark.parametrize(("schedule", "capability"), [("lazy", "90"), ("eager", "52")])
def test_cuda_conformance_on_a_stand_in_gpu(schedule, capability):
    run(
        "*/cuda",
        WITH_GPUS,
        "1",
        GPUYARD_TEST_CUDA="1",
        CUDA_VISIBLE_DEVICES="0",
        STANDIN_SCHEDULE=schedule,
        STANDIN_COMPUTE_CAPABILITY=capability,
    )
