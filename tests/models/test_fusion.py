"""Fused kernels give what ONNX Runtime gives. tests/server/fusion_test.cc counts them."""

import json

import gpuyard as gy
import numpy as np
import pytest
from models.networks import Network, attention, random_network


@pytest.fixture(params=["pool", pytest.param("standin", marks=pytest.mark.release_only)])
def fusing(request):
    return request.getfixturevalue(request.param)


def check(fusing, pool, net, outputs, tolerance=1e-4, **options):
    """Runs twice, since the second job reads what the first made of the weights."""
    proto = net.proto(*outputs)
    wanted = pool.run(gy.model(proto, run="whole"), net.inputs, device="/cpu:0")
    model = gy.model(proto, run="split")
    for _ in range(2):
        result = fusing.run(model, net.inputs, device="/gpu:0", **options)
        for name in outputs:
            floor = tolerance * np.abs(wanted[name]).max()
            np.testing.assert_allclose(result[name], wanted[name], tolerance, floor, strict=True)
    return result


def ops_that_ran(result):
    return [entry.op for entry in result.placement if not entry.part_of and entry.device]


@pytest.mark.parametrize("seed", range(40))
def test_random_networks(pool, seed):
    check(pool, pool, *random_network(seed), unfused=seed % 8 == 0)


@pytest.mark.release_only
@pytest.mark.parametrize("seed", range(100, 103))
def test_random_networks_on_a_gpu(pool, standin, seed):
    check(standin, pool, *random_network(seed))


def test_an_epilogue_behind_an_output_that_is_read_again(pool):
    net = Network()
    x = net.input(net.normal(5, 9))
    y = net.op("Identity", net.op("Add", net.op("MatMul", x, net.normal(9, 9)), x))
    check(pool, pool, net, [y, net.op("Softmax", y)])


def seen(net, queries):
    """Which keys each query sees. The first sees none."""
    mask = net.random.random((2, 1, queries, 13)) < 0.7
    mask[0, 0, 0] = False
    return net.input(mask)


MASKS = {
    "none": lambda net, x, _: x,
    "added": lambda net, x, n: net.op(
        "Add", x, net.op("Where", seen(net, n), net.scalar(0), net.scalar(-np.inf))
    ),
    "by_key": lambda net, x, _: net.op(
        "Add", net.op("Mul", net.input(net.normal(13)), net.scalar(2)), x
    ),
    "infinite": lambda net, x, n: net.op("Where", seen(net, n), x, net.scalar(-np.inf)),
    "filled": lambda net, x, n: net.op("Where", net.op("Not", seen(net, n)), net.scalar(-1e4), x),
}


@pytest.mark.parametrize(
    ("dtype", "shared_heads", "queries"), [("float32", 4, 9), ("float32", 1, 1), ("float16", 2, 9)]
)
@pytest.mark.parametrize("mask", MASKS)
def test_attention(fusing, pool, mask, dtype, shared_heads, queries):
    net = Network(dtype=dtype)
    y = attention(net, lambda x: MASKS[mask](net, x, queries), shared_heads, queries)
    result = check(fusing, pool, net, [y], 1e-4 if dtype == "float32" else 5e-3)
    assert "Softmax" not in ops_that_ran(result)
    assert ops_that_ran(result).count("MatMul") == 4


def test_a_replica_keeps_its_filters_as_the_kernels_read_them(pool):
    net = Network()
    x = net.input(net.normal(1, 64, 6, 6))
    for _ in range(4):
        x = net.op("Relu", net.batch_norm(net.conv(x, 64, 64, 3), 64))
    result = check(pool, pool, net, [x], trace=True)
    events = [event.get("args", {}) for event in json.loads(result.trace)["traceEvents"]]
    # The four convolutions, and a transpose at each end.
    assert sum(event.get("written_bytes", 0) for event in events) == 6 * net.inputs["x0"].nbytes
