"""Runs the C++ unit tests, and the conformance suite on each back end."""

import pytest
from harness import WITH_GPUS, run_gtest


def test_units_and_cpu_conformance():
    run_gtest("server_tests", "-*/cuda")


@pytest.mark.parametrize(("schedule", "capability"), [("lazy", "90"), ("eager", "52")])
def test_cuda_conformance_on_a_stand_in_gpu(schedule, capability):
    output = run_gtest(
        "server_tests",
        "*/cuda",
        prefix=[WITH_GPUS, "1"],
        GPUYARD_TEST_CUDA="1",
        CUDA_VISIBLE_DEVICES="0",
        STANDIN_SCHEDULE=schedule,
        STANDIN_COMPUTE_CAPABILITY=capability,
    )
    assert "SKIPPED" not in output
