"""Paths of the CUDA back end that depend on the card's size, or that show only in its counts."""

import json
import os
import subprocess

import gpuyard as gy
import numpy as np
import pytest
from harness import WITH_GPUS, Server
from numpy.lib.stride_tricks import sliding_window_view


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a function of arrays on a card that unfolds convolutions into 8 MiB.

    It gives the result, and how many kernels and GEMMs were launched.
    """
    folder = tmp_path_factory.mktemp("machine")
    settings = {"STANDIN_STATE_DIR": str(folder), "STANDIN_MEMORY_MIB": "512"}

    def launches():
        listing = subprocess.check_output(
            [WITH_GPUS, "1", "standin-smi"], env=os.environ | settings
        )
        (gpu,) = json.loads(listing)["gpus"]
        return np.array([gpu["kernels"], gpu["gemms"]])

    def run_on_the_card(function, *arrays):
        inputs = {f"x{i}": array for i, array in enumerate(arrays)}
        node = function(*(gy.input(name, array.dtype) for name, array in inputs.items()))
        before = launches()
        result = pool.run({"y": node}, inputs, device="/gpu:0")["y"]
        return result, tuple(launches() - before)

    with (
        Server("--fixed-costs", standin_gpus=1, env=settings) as server,
        gy.connect(server.address) as pool,
    ):
        yield run_on_the_card


def whole_numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("images", "length", "taps", "launches"),
    [
        pytest.param(5, 3000, 64, (4, 5), id="two images at a time"),
        pytest.param(2, 20001, 64, (7, 6), id="part of an image at a time"),
        pytest.param(1, 140002, 140000, (1, 0), id="not even one position"),
    ],
)
def test_convolutions_that_outgrow_the_workspace(run, images, length, taps, launches):
    x, weights, bias = whole_numbers(images, 4, length), whole_numbers(8, 2, taps), whole_numbers(8)
    windows = sliding_window_view(x.reshape(images, 2, 2, length), taps, axis=-1)
    sums = np.einsum("bgcpt,gfct->bgfp", windows, weights.reshape(2, 4, 2, taps))
    found, counted = run(lambda *nodes: gy.conv(*nodes, group=2), x, weights, bias)
    np.testing.assert_array_equal(found, sums.reshape(images, 8, -1) + bias[:, None])
    assert counted == launches


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("columns", "launches"), [(40, (0, 1)), (39, (1, 1))])
def test_a_bias_costs_a_kernel_only_if_rows_are_not_aligned(run, dtype, columns, launches):
    a, b = whole_numbers(3, 5, 16, dtype=dtype), whole_numbers(columns, 16, dtype=dtype)
    bias = whole_numbers(columns, dtype=dtype)
    found, counted = run(lambda a, b, bias: a @ gy.transpose(b) + bias, a, b, bias)
    np.testing.assert_array_equal(found, a @ b.T + bias)
    assert counted == launches


@pytest.mark.parametrize(
    ("shape", "axis", "kernels"),
    [((3, 100003), 1, 2), ((2, 20001, 12), 1, 2), ((30001, 9), 1, 1), ((9, 30004), 0, 1)],
)
def test_only_a_few_long_sums_take_a_second_launch(run, shape, axis, kernels):
    x = whole_numbers(*shape)
    found, counted = run(lambda x: gy.reduce_sum(x * x, [axis]), x)
    np.testing.assert_array_equal(found, (x * x).sum(axis))
    assert counted == (kernels, 0)
