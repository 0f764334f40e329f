"""The dtypes and shapes that nodes infer are those that the server plans."""

import itertools

import gpuyard as gy
import numpy as np
import pytest

TYPES = {
    "x": ("float32", (2, 3, 4)),
    "m": ("float32", (4, 5)),
    "v": ("float32", (4,)),
    "image": ("float16", (2, 4, 9, 7)),
    "filters": ("float16", (6, 2, 3, 2)),
    "i": ("int32", (3, 1)),
}
UNARY = (
    "neg abs sign relu sqrt reciprocal exp log sin cos tanh erf floor ceil round sigmoid softplus "
    "leaky_relu elu gelu is_nan is_inf identity softmax log_softmax flatten transpose shape clip "
    "reduce_sum reduce_prod reduce_mean reduce_max reduce_min arg_max arg_min global_max_pool "
    "global_average_pool squeeze"
)
BINARY = (
    "add sub mul div mod pow sum mean min max equal less less_or_equal greater greater_or_equal"
)


def every_op(x, m, v, image, filters, i):
    yield from (getattr(gy, name)(x) for name in UNARY.split())
    yield from (getattr(gy, name)(v, x) for name in BINARY.split())
    yield from (x**i, gy.cast_like(x, i), i // 2, gy.where(i > 0, x, v), ~(i > 0) ^ (v > 0))
    for axis, keep in itertools.product([0, -1], [False, True]):
        yield from (gy.reduce_sum(x, axis, keepdims=keep), gy.arg_min(x, axis, keepdims=keep))
        yield from gy.layer_normalization(x, v, axis=axis, return_statistics=True)
    yield gy.batch_normalization(image, v, v, v, v)
    yield from (x @ m, v @ m, x @ v, gy.gemm(m, m, v, trans_b=True), gy.einsum("...i,ij", x, m))
    yield from (gy.einsum("abc->cb", x), gy.einsum("i,i", v, v), gy.einsum("a...,b->...b", x, v))
    for window in (
        {"strides": [2, 3]},
        {"strides": [4, 2], "pads": [1, 0, 2, 1], "dilations": [1, 2]},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [4, 4], "auto_pad": "VALID"},
    ):
        yield gy.conv(image, filters, group=2, **window)
        yield gy.average_pool(image, [3, 2], **window)
        yield from gy.max_pool(image, [3, 2], ceil_mode=True, return_indices=True, **window)
    yield from (gy.flatten(x, axis) for axis in (0, -1, 3))
    yield from (gy.transpose(x, [1, -1, 0]), gy.concat([x, x[:, 1:]], 1), gy.shape(x, -2, 9))
    yield from (gy.gather(x, i, -2), gy.eye_like(m, "int8"), *gy.split(m, 3, 1))
    yield from (gy.range(7), gy.range(9, -3, -5), gy.range(0, 1, 0.1), gy.range(1, 1.3, 0.1))


def deciding_shapes(x, ints):
    yield from (gy.reshape(x, ints(0, -1, 2)), gy.expand(x, ints(5, 1, 1, 4)))
    yield from (gy.unsqueeze(x, ints(-1, 1)), gy.squeeze(x[:1], ints(0)))
    yield from (gy.reduce_max(x, ints(0, 2), keepdims=keep) for keep in (False, True))
    yield gy.reduce_sum(x, ints())
    yield from gy.split(x, ints(1, 0, 3), -1)
    yield from (gy.slice(x, ints(1, -9), [9, 2]), gy.slice(x, [-1], ints(0), ints(2), ints(-2)))
    yield from (gy.pad(x, ints(1, 0, -1, 0, 2, 0)), gy.pad(x, [1, 2], 7, ints(-2), mode="edge"))
    yield from (gy.constant_of_shape(ints(2, 0), True), gy.random_normal(ints(3), "float64"))
    yield from (gy.random_uniform(ints(3, 1)), gy.range(1, gy.shape(x)[-1]))


def assert_agree(pool, nodes, inputs, exact):
    outputs = {str(place): node for place, node in enumerate(nodes)}
    for label, planned in pool.plan(outputs, inputs).outputs.items():
        node = outputs[label]
        assert node.dtype == planned.dtype, (label, node)
        if exact:
            assert node.shape == planned.shape, (label, node)
        elif node.shape is not None:
            pairs = zip(node.shape, planned.shape, strict=True)
            assert all(size in (None, actual) for size, actual in pairs), (label, node)


DECLARED = {
    "shape": lambda shape: shape,
    "some sizes": lambda shape: [size if size % 2 else None for size in shape],
    "rank": lambda shape: [None] * len(shape),
    "nothing": lambda shape: None,
}


@pytest.mark.parametrize("known", DECLARED)
def test_every_op(pool, known):
    nodes = {k: gy.input(k, dtype, DECLARED[known](shape)) for k, (dtype, shape) in TYPES.items()}
    inputs = {name: gy.TensorType(*type) for name, type in TYPES.items()}
    assert_agree(pool, every_op(**nodes), inputs, exact=known == "shape")


@pytest.mark.parametrize("known", DECLARED)
@pytest.mark.parametrize("form", ["list", "array", "constant", "input", "mixed"])
def test_arguments_that_decide_shapes(pool, known, form):
    inputs = {"x": gy.TensorType(*TYPES["x"])}

    def fed(value):
        inputs[name := f"ints{len(inputs)}"] = np.array(value, np.int32)
        return gy.input(name, "int32", np.shape(value))

    forms = {
        "list": list,
        "array": lambda values: np.array(values, np.int64),
        "constant": lambda values: gy.constant(values, "int64"),
        "input": fed,
        "mixed": lambda values: [*map(fed, values[:1]), *values[1:]],
    }
    x = gy.input("x", "float32", DECLARED[known](TYPES["x"][1]))
    *nodes, counted = deciding_shapes(x, lambda *values: forms[form](values))
    assert_agree(pool, nodes, inputs, exact=known == "shape" and form not in ("input", "mixed"))
    assert_agree(pool, [counted], {"x": inputs["x"]}, exact=False)
