"""Runs each family of ops on the GPU and on the CPU, and compares the results."""

from functools import partial

import gpuyard as gy
from rows import Row, Turn, compare, require_on_gpu, uniform


def elementwise(sample):
    x, y = sample(67, 132), sample(132)
    positive = abs(x) + 0.5
    smooth = gy.gelu(x * y) + gy.sigmoid(x) * gy.tanh(y) - gy.softplus(x) + gy.elu(x)
    chosen = gy.where(x < y, gy.log(positive), gy.pow(positive, y))
    return [smooth + gy.sin(x) * gy.cos(y), chosen + gy.sqrt(positive) + gy.round(x * 8)]


def integers(sample):
    x, y = gy.cast(sample(67, 131) * 1000, "int32"), gy.cast(sample(67, 1) * 5 + 7, "int32")
    return [gy.cast(gy.div(x, y) + gy.mod(x, y), "int8") * 3, gy.reduce_sum(x, axis=0)]


def reductions(sample):
    x = sample(301, 523)
    by_axis = [gy.reduce_mean(x, axis=0), gy.reduce_max(x, axis=1), gy.arg_min(x, 1)]
    return [gy.reduce_sum(x * x), *by_axis]


def normalizations(sample):
    x, row, channel = sample(5, 12, 132), sample(132), sample(12)
    batch = gy.batch_normalization(x, channel, channel, channel, abs(channel) + 1)
    return [gy.softmax(x), gy.layer_normalization(x, row, row), batch]


def products(sample):
    a, b = sample(3, 40, 72), sample(56, 72)
    return [a @ b.T + sample(56), gy.einsum("bij,bkj->bik", a, a)]


def convolutions(sample):
    x, window = sample(2, 8, 19, 23), {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 2]}
    return [
        gy.conv(x, sample(16, 4, 3, 3), sample(16), group=2, **window),
        gy.conv(x, sample(12, 8, 1, 1)),
        gy.conv(x, sample(8, 1, 3, 3), group=8),
        gy.relu(gy.conv(x, sample(8, 8, 3, 3), sample(8), pads=1) + x),
    ]


def pools(sample):
    x, window = sample(2, 3, 19, 23), {"strides": [2, 2], "pads": [1, 0, 1, 1]}
    largest = gy.max_pool(x, [3, 2], return_indices=True, **window)
    return [*largest, gy.average_pool(x, [3, 2], **window), gy.global_average_pool(x)]


def shapes(sample):
    x, rows = sample(3, 67, 131), gy.cast(sample(50) * 67, "int64")
    moved = [gy.transpose(x, [2, 0, 1]), gy.gather(x, rows, 1), gy.pad(x, [0, 2, 1, 0, 1, 3])]
    return [*moved, gy.concat([x, x[:, 60:3:-2]], 1)]


def random_numbers(_):
    return [gy.random_uniform([1001], seed=1), gy.random_normal([1001], seed=2)]


def run(family, dtype, tolerance, check):
    inputs = {}

    def sample(*shape):
        name = f"x{len(inputs)}"
        inputs[name] = uniform(shape, len(inputs))
        return gy.cast(gy.input(name, "float32", shape), dtype)

    outputs = {
        f"result{i}": node if dtype == "float32" else gy.cast(node, "float32")
        for i, node in enumerate(family(sample))
    }
    pool = check.take_turn()
    gpu, cpu = (pool.run(outputs, inputs, device=device) for device in ("/gpu:0", "/cpu:0"))
    require_on_gpu(gpu)
    worst = max(
        compare(name, gpu[name], expected, tolerance if expected.dtype.kind == "f" else 0)
        for name, expected in cpu.items()
    )
    return f"within {worst:.1e} of the CPU"


ROWS = [
    Row(f"ops/{name}", partial(run, *arguments), Turn.SHARED, deadline=90)
    for name, *arguments in [
        ("elementwise", elementwise, "float32", 1e-5),
        ("integers", integers, "float32", 0),
        ("reductions", reductions, "float32", 1e-5),
        ("normalizations-f32", normalizations, "float32", 1e-5),
        ("normalizations-f16", normalizations, "float16", 4e-3),
        ("products-f32", products, "float32", 1e-5),
        ("products-f16", products, "float16", 4e-3),
        ("products-bf16", products, "bfloat16", 3e-2),
        ("convolutions-f32", convolutions, "float32", 1e-5),
        ("convolutions-f16", convolutions, "float16", 4e-3),
        ("pools", pools, "float32", 1e-5),
        ("shapes", shapes, "float32", 0),
        ("random", random_numbers, "float32", 1e-5),
    ]
]
