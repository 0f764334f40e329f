"""Networks that PyTorch exports match it op by op, at other sizes than they were traced with."""

import io

import gpuyard as gy
import numpy as np
import pytest
import torch
from harness import Server
from interop.architectures import MAKERS

pytestmark = pytest.mark.filterwarnings("ignore")


def exported(name, width):
    """The model's file, some inputs, and PyTorch's output for them."""
    torch.manual_seed(0)
    module, make_inputs = MAKERS[name](width)
    traced, inputs = make_inputs(2), make_inputs(3)
    names = [f"x{place}" for place in range(len(inputs))]
    free = {0: "batch"} if inputs[0].is_floating_point() else {0: "batch", 1: "length"}
    file = io.BytesIO()
    options = {"input_names": names, "dynamic_axes": dict.fromkeys(names, free)}
    torch.onnx.export(module.eval(), traced, file, dynamo=False, **options)
    feeds = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    return file.getvalue(), feeds, module(*inputs).detach().numpy()


def check(result, wanted):
    [actual] = result.values()
    np.testing.assert_allclose(actual, wanted, 0, 1e-4 * np.abs(wanted).max(), strict=True)


@pytest.fixture(scope="module")
def standin():
    with Server(standin_gpus=1) as running, gy.connect(running.address) as pool:
        yield pool


@pytest.mark.parametrize("name", MAKERS)
def test_on_the_cpu_and_a_gpu(standin, name):
    file, feeds, wanted = exported(name, 8)
    for device in ("/cpu:0", "/gpu:0"):
        check(standin.run(gy.model(file, run="split"), feeds, device=device), wanted)


@pytest.mark.parametrize("name", ["resnet", "llama"])
def test_on_four_gpus_that_are_each_too_small(name):
    file, feeds, wanted = exported(name, 512)
    memory = f"{len(file) * 9 // 10 >> 10}KiB"
    flags = ("--emulate-gpus", 4, "--emulated-gpu-memory", memory, "--fixed-costs")
    with Server(*flags) as running, gy.connect(running.address) as pool:
        model = gy.model(file)
        check(pool.run(model, feeds, device="/gpu:*"), wanted)
        result = pool.run(model, feeds, device="/gpu:*")
    check(result, wanted)
    assert sum(copy.size_bytes for copy in result.copies) < len(file) / 4, "weights moved again"
    assert len({entry.device for entry in result.placement if "GPU" in entry.device}) > 1
