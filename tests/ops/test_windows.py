"""The Python client's shapes for pools are the server's."""

import itertools

import gpuyard as gy
import numpy as np


def test_the_client_and_the_server_agree_on_each_pools_shape(cpu):
    paddings = [{"auto_pad": mode} for mode in ("VALID", "SAME_UPPER")]
    paddings += [{"pads": pads} for pads in ([0, 0], [0, 2], [1, 1])]
    known, free, refused = gy.input("known", "float32", [1, 1, 2]), gy.input("x", "float32"), 0
    x = np.ones((1, 1, 2), "float32")
    for taps, stride, dilation, ceil, padding in itertools.product(
        (1, 3), (1, 2, 4), (1, 2), (False, True), paddings
    ):
        options = {"strides": [stride], "dilations": [dilation], "ceil_mode": ceil, **padding}
        try:
            servers = cpu.run({"y": gy.max_pool(free, [taps], **options)}, {"x": x})["y"].shape
        except gy.InvalidArgumentError:
            servers, refused = None, refused + 1
        try:
            clients = gy.max_pool(known, [taps], **options).shape
        except gy.InvalidArgumentError:
            clients = None
        assert clients == servers, (taps, options)
    assert 0 < refused < 60
