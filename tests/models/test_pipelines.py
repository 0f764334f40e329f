"""A model that needs two GPUs is cut once, so that a stream of calls can keep both busy."""

import gpuyard as gy
import numpy as np
from harness import Server
from models.networks import Network


def test_whole_layers_go_to_each_gpu():
    net = Network()
    x = net.input(net.normal(256, 512))
    gain = net.op("Identity", net.normal(512))
    for _ in range(8):
        # Three products side by side, as in attention, tempt the search to scatter them.
        q, k, v = (net.op("MatMul", x, net.normal(512, 512, scale=0.04)) for _ in range(3))
        x = net.op("Tanh", net.op("Add", net.op("Mul", q, k), v))
        x = net.op("Mul", x, gain)
    proto = net.proto(x)
    flags = ("--emulate-gpus", 2, "--emulated-gpu-memory", "16MiB")
    with Server(*flags) as running, gy.connect(running.address) as pool:
        wanted = pool.run(gy.model(proto, run="whole"), net.inputs, device="/cpu:0")[x]
        for _ in range(2):
            result = pool.run(gy.model(proto, run="split"), net.inputs, device="/gpu:*")
            np.testing.assert_allclose(result[x], wanted, atol=1e-3)
    devices = [it.device for it in result.placement if it.op == "MatMul"]
    assert 9 <= devices.count(devices[0]) <= 15
    assert devices[:9] == [devices[0]] * 9
    assert devices[-9:] == [devices[-1]] * 9
    assert sum(copy.size_bytes for copy in result.copies) < 8 * result[x].nbytes
