"""On CPUs, a replica keeps its weights packed for the products that read them."""

import json

import gpuyard as gy
import numpy as np
import pytest
from harness import Server
from models.networks import Network
from models.samples import parsed

RANDOM = np.random.default_rng(0)
# Stored by rows, by columns, and in a batch. No width is a whole number of panels.
A, B, C = (
    RANDOM.standard_normal(shape, "float32") / 16
    for shape in ((200, 300), (170, 300), (2, 170, 45))
)
CHAIN = parsed(
    """m (float[N, 200] x) => (float[2, N, 45] y) {
        p = MatMul(x, a)
        q = Gemm <transB = 1> (p, b)
        y = MatMul(q, c)
    }""",
    a=A,
    b=B,
    c=C,
)


def run_chain(pool, model, rows, **options):
    x = np.random.default_rng(rows).standard_normal((rows, 200), "float32")
    result = pool.run(model, {"x": x}, trace=True, **options)
    np.testing.assert_allclose(result["y"], x.astype(float) @ A @ B.T @ C, atol=1e-4)
    events = json.loads(result.trace)["traceEvents"]
    return sum(event.get("args", {}).get("written_bytes", 0) for event in events)


def test_weights_are_packed_once_for_every_batch_size(pool):
    model = gy.model(CHAIN, run="split")
    assert run_chain(pool, model, 3, device="/cpu:0") > A.nbytes + B.nbytes + C.nbytes
    for rows in (3, 1, 40):
        assert run_chain(pool, model, rows, device="/cpu:0") == 4 * rows * (300 + 170 + 2 * 45)
    pool.unload(model)


def test_a_gpu_is_never_given_packed_weights(standin):
    model = gy.model(CHAIN, run="split")
    for device in ("/cpu:0", "/gpu:0", "", "/cpu:0", ""):
        run_chain(standin, model, 3, device=device)
    standin.unload(model)


def test_packed_products_are_split_over_cpu_devices():
    with Server("--cpu-devices", 2) as running, gy.connect(running.address) as pool:
        model = gy.model(CHAIN, run="split")
        for rows in (2, 6000, 6000):
            run_chain(pool, model, rows, device="/cpu:*")


@pytest.mark.parametrize(("channels", "rank"), [(27, 2), (48, 2), (20, 1), (17, 3)])
def test_convolutions_give_what_onnx_runtime_gives(pool, channels, rank):
    net = Network()
    x = net.input(net.normal(2, 3, *[9, 10, 4][:rank]))
    x = net.op("Relu", net.conv(x, 3, channels, 3, rank))
    for taps, groups in ((3, 1), (1, 1), (5, channels)):
        y = net.batch_norm(net.conv(x, channels, channels, taps, rank, groups), channels)
        x = net.op("Relu", net.op("Add", x, y))
    proto = net.proto(x)
    wanted = pool.run(gy.model(proto, run="whole"), net.inputs, device="/cpu:0")[x]
    for _ in range(2):
        result = pool.run(gy.model(proto, run="split"), net.inputs, device="/cpu:0")
        np.testing.assert_allclose(result[x], wanted, 0, 1e-5 * wanted.max(), strict=True)
