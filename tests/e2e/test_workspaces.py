"""The memory that workers need besides tensors."""

import re
from pathlib import Path

import gpuyard as gy
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

STRIDE = 500_009
TAPS = 4100


@pytest.mark.release_only
def test_a_huge_image_is_convolved_and_pooled_without_a_copy(start):
    random = np.random.default_rng(0)
    x = np.tile(random.integers(-1, 2, (1, 2, 36_000)).astype(np.float16), 1000)
    weights = random.integers(-1, 2, (130, 2, TAPS)).astype(np.float16)
    bias = np.arange(130, dtype=np.float16)
    # An image with its channels first would get a copy with them last, which the job reserves.
    inputs = {"x": x.transpose(0, 2, 1).copy(), "weights": weights, "bias": bias}
    nodes = [gy.input(name, "float16", array.shape) for name, array in inputs.items()]
    nodes[0] = nodes[0].transpose(0, 2, 1)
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


def test_a_worker_with_no_room_for_its_own_needs_is_out_of_memory(machine):
    # NVML is off, so that the server learns of the outside program only from the driver.
    pool = machine.start(STANDIN_OUTSIDE_MIB="0:8100", STANDIN_NVML_INIT_RESULT=9)
    x = gy.input("x", "float32")
    inputs = {"x": np.ones((4, 4), np.float32)}
    with pytest.raises(gy.ResourceExhaustedError, match="out of memory on /device:GPU:0"):
        pool.run({"y": x @ x}, inputs, device="gpu:0")
    (machine.folder / "STANDIN_OUTSIDE_MIB").write_text("0\n")
    assert pool.run({"y": x @ x}, inputs, device="gpu:0")["y"][0, 0] == 4
