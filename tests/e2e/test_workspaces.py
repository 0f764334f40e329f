"""Half-precision tensors whose float32 copies would pass a CPU worker's limit go in blocks."""

import re
from pathlib import Path

import gpuyard as gy
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

pytestmark = pytest.mark.release_only
STRIDE = 500_009
TAPS = 4100


def test_a_huge_image_is_convolved_and_pooled_without_a_copy(start):
    random = np.random.default_rng(0)
    x = np.tile(random.integers(-1, 2, (1, 2, 36_000)).astype(np.float16), 1000)
    weights = random.integers(-1, 2, (130, 2, TAPS)).astype(np.float16)
    bias = np.arange(130, dtype=np.float16)
    inputs = {"x": x, "weights": weights, "bias": bias}
    nodes = [gy.input(name, "float16", array.shape) for name, array in inputs.items()]
    pool = start("--fixed-costs")
    found = pool.run(
        {
            "conv": gy.conv(*nodes, strides=STRIDE),
            "max": gy.max_pool(nodes[0], 2, strides=STRIDE),
            "mean": gy.average_pool(nodes[0], 4, strides=STRIDE),
        },
        inputs,
        device="cpu",
    )
    windows = sliding_window_view(x, TAPS, axis=-1)[:, :, ::STRIDE].astype(np.float32)
    sums = np.einsum("bcpt,fct->bfp", windows, weights.astype(np.float32), optimize=True)
    np.testing.assert_array_equal(found["conv"], sums + bias[:, None])
    np.testing.assert_array_equal(found["max"], windows[..., :2].max(-1))
    np.testing.assert_array_equal(found["mean"], windows[..., :4].mean(-1))

    status = Path(f"/proc/{pool.devices('CPU')[0].worker_pid}/status").read_text()
    peak_bytes = 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])
    assert peak_bytes < x.nbytes
