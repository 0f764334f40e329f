"""Runs one function of the client on arrays that are fed to it."""

import gpuyard as gy
import numpy as np


def apply(target, function, *arrays, **settings):
    """Gives its output, or a list of them."""
    inputs = {f"x{place}": np.asarray(array) for place, array in enumerate(arrays)}
    made = function(*(gy.input(name, x.dtype, x.shape) for name, x in inputs.items()), **settings)
    nodes = made if isinstance(made, list | tuple) else [made]
    result = target.run({f"y{place}": node for place, node in enumerate(nodes)}, inputs)
    outputs = [result[f"y{place}"] for place in range(len(nodes))]
    for node, output in zip(nodes, outputs, strict=True):
        assert node.dtype == output.dtype
        if node.shape is not None:
            assert all(a in (None, b) for a, b in zip(node.shape, output.shape, strict=True))
    return outputs if nodes is made else outputs[0]


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
