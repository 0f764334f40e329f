"""Runs the conformance suite on each back end."""

import pytest
from harness import WITH_GPUS, run_gtest


def run_on_a_stand_in_gpu(tests, **settings):
    output = run_gtest(
        "conformance_tests",
        tests,
        prefix=[WITH_GPUS, "1"],
        GPUYARD_TEST_CUDA="1",
        CUDA_VISIBLE_DEVICES="0",
        **settings,
    )
    assert "SKIPPED" not in output


def test_cpu():
    run_gtest("conformance_tests", "*/cpu-*Large*")


@pytest.mark.release_only
@pytest.mark.parametrize("vectors", ["AVX2", "SSE2"])
def test_cpu_with_narrower_vectors(vectors):
    run_gtest(
        "conformance_tests",
        "*/cpu-*Large*",
        GPUYARD_TEST_VECTORS=vectors,
        ONEDNN_MAX_CPU_ISA={"AVX2": "AVX2", "SSE2": "SSE41"}[vectors],
    )


@pytest.mark.large
def test_cpu_with_large_tensors():
    run_gtest("conformance_tests", "*Large*/cpu")


@pytest.mark.parametrize(("schedule", "capability"), [("lazy", "90"), ("eager", "52")])
def test_cuda(schedule, capability):
    run_on_a_stand_in_gpu(
        "*/cuda-*Large*", STANDIN_SCHEDULE=schedule, STANDIN_COMPUTE_CAPABILITY=capability
    )


@pytest.mark.large
def test_cuda_with_large_tensors():
    run_on_a_stand_in_gpu("*Large*/cuda")
