"""Paths of the CUDA back end that depend on the card's size, or that show only in its counts."""

import contextlib
import json
import os
import subprocess
from functools import partial

import gpuyard as gy
import numpy as np
import pytest
from harness import WITH_GPUS, Server
from models.samples import parsed
from numpy.lib.stride_tricks import sliding_window_view


class Card:
    """One that unfolds convolutions into 8 MiB."""

    def __init__(self, pool, settings):
        self.pool, self.settings = pool, settings

    def counts(self, *names):
        command = [WITH_GPUS, "1", "standin-smi"]
        (gpu,) = json.loads(subprocess.check_output(command, env=os.environ | self.settings))[
            "gpus"
        ]
        return np.array([gpu[name] for name in names])

    def run(self, function, *arrays, counting=("kernels", "gemms"), earlier_calls=0, **options):
        """Runs a function of arrays, and gives its result and how much the counts rose."""
        inputs = {f"x{i}": array for i, array in enumerate(arrays)}
        node = function(*(gy.input(name, it.dtype, it.shape) for name, it in inputs.items()))
        if earlier_calls:  # All but the first are then resident, as a model's weights are.
            inputs |= {k: self.pool.put(it, device="/gpu:0") for k, it in list(inputs.items())[1:]}
        step = self.pool.prepare({"y": node}, device="/gpu:0")
        for _ in range(earlier_calls):
            step(inputs, **options)
        before = self.counts(*counting)
        return step(inputs, **options)["y"], tuple(self.counts(*counting) - before)


@contextlib.contextmanager
def started_card(folder, **more):
    settings = {"STANDIN_STATE_DIR": str(folder), "STANDIN_MEMORY_MIB": "512", **more}
    with (
        Server("--fixed-costs", standin_gpus=1, env=settings) as server,
        gy.connect(server.address) as pool,
    ):
        yield Card(pool, settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with started_card(tmp_path_factory.mktemp("machine")) as card:
        yield card.run


def whole_numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("images", "length", "taps", "parts"),
    [
        pytest.param(5, 3000, 64, 2, id="several images at a time"),
        pytest.param(2, 20001, 64, 5, id="part of an image at a time"),
        pytest.param(1, 140008, 140000, 0, id="not even a few positions"),
    ],
)
def test_convolutions_that_outgrow_the_workspace(run, images, length, taps, parts):
    x, weights, bias = whole_numbers(images, 4, length), whole_numbers(8, 2, taps), whole_numbers(8)
    windows = sliding_window_view(x.reshape(images, 2, 2, length), taps, axis=-1)
    sums = np.einsum("bgcpt,gfct->bgfp", windows, weights.reshape(2, 4, 2, taps))
    found, counted = run(lambda *nodes: gy.conv(*nodes, group=2), x, weights, bias)
    np.testing.assert_array_equal(found, sums.reshape(images, 8, -1) + bias[:, None])
    # Three maps change the layouts. Each part is unfolded and given a bias, or one kernel does all.
    assert counted == (3 + (2 * parts or 1), parts)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_convolution_large_enough_for_long_strips(run, stride):
    x, weights = whole_numbers(3, 72, 60, 61 * stride), whole_numbers(72, 1, 3, 5)
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 2)]), (3, 5), (2, 3))
    options = {"group": 72, "pads": [1, 2, 1, 2], "strides": [1, stride]}
    found, _ = run(lambda x, weights: gy.conv(x, weights, **options), x, weights)
    expected = np.einsum("bchwij,cij->bchw", windows[:, :, :, ::stride], weights[:, 0])
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("columns", "launches"), [(40, (0, 1)), (39, (1, 1))])
def test_a_bias_costs_a_kernel_only_if_rows_are_not_aligned(run, dtype, columns, launches):
    a, b = whole_numbers(3, 5, 16, dtype=dtype), whole_numbers(columns, 16, dtype=dtype)
    bias = whole_numbers(columns, dtype=dtype)
    found, counted = run(lambda a, b, bias: a @ gy.transpose(b) + bias, a, b, bias)
    np.testing.assert_array_equal(found, a @ b.T + bias)
    assert counted == launches


@pytest.mark.parametrize(
    ("shape", "axis", "kernels"),
    [((3, 100003), 1, 2), ((2, 20001, 12), 1, 2), ((30001, 9), 1, 1), ((9, 30004), 0, 1)],
)
def test_only_a_few_long_sums_take_a_second_launch(run, shape, axis, kernels):
    x = whole_numbers(*shape)
    found, counted = run(lambda x: gy.reduce_sum(x * x, [axis]), x)
    np.testing.assert_array_equal(found, (x * x).sum(axis))
    assert counted == (kernels, 0)


def noise(*shape, scale=1.0):
    return np.random.default_rng(shape).normal(0, scale, shape).astype(np.float16)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("length", [768, 1001])
def test_softmax_and_layer_normalization_are_one_launch_each(run, length):
    x, scale = noise(9, length), noise(length)
    found, counted = run(gy.softmax, x)
    np.testing.assert_allclose(found, softmax(x.astype(float)), rtol=2e-3, atol=1e-7)
    assert counted == (1, 0)
    found, counted = run(gy.layer_normalization, x, scale)
    np.testing.assert_allclose(found, normalized(x.astype(float)) * scale, rtol=2e-3, atol=1e-6)
    assert counted == (1, 0)


@pytest.fixture(scope="module")
def traffic(tmp_path_factory):
    """Gives what a function of arrays reads and writes, and how many bytes each load has."""
    with started_card(tmp_path_factory.mktemp("machine"), STANDIN_COUNT_BYTES="1") as card:

        def measure(function, *arrays):
            counting = ("bytes_read", "bytes_written", "loads")
            _, (read, written, loads) = card.run(
                function, *arrays, counting=counting, earlier_calls=1
            )
            return read, written, read / loads

        yield measure


def test_softmax_and_layer_normalization_read_and_write_once(traffic):
    x, scale = noise(64, 1024), noise(1024)
    assert traffic(gy.softmax, x) == (x.nbytes, x.nbytes, 16)
    # Each row reads the scale again, which a card has in its cache.
    assert traffic(gy.layer_normalization, x, scale) == (2 * x.nbytes, x.nbytes, 16)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        pytest.param(gy.transpose, (128, 192), id="a transpose"),
        pytest.param(gy.softmax, (64, 1001), id="softmax of odd rows"),
        pytest.param(lambda x: gy.reduce_sum(x, [1]), (64, 1001), id="sums of odd rows"),
        pytest.param(gy.tanh, (64, 1001), id="a map of odd rows"),
    ],
)
def test_float16_is_read_in_wide_loads(traffic, function, shape):
    x = noise(*shape)
    read, _, bytes_per_load = traffic(function, x)
    assert bytes_per_load > 12
    assert read < 1.1 * x.nbytes


def test_attention_does_not_write_its_scores(traffic):
    q, k, v = noise(3, 1, 2, 128, 32)
    _, written, _ = traffic(lambda q, k, v: gy.softmax(q @ k.transpose(0, 1, 3, 2)) @ v, q, k, v)
    assert written == q.nbytes


def test_a_bert_layer_is_ten_launches_and_one_replay(run):
    def layer(softmax, normalize, activate, x, mask, bias, *weights):
        q, k, v = ((x @ w + bias).reshape(2, 24, 4, 16).transpose(0, 2, 1, 3) for w in weights[:3])
        heads = softmax(q @ k.transpose(0, 1, 3, 2) * 0.25 + mask) @ v
        x = normalize(heads.transpose(0, 2, 1, 3).reshape(2, 24, 64) @ weights[3] + bias + x, bias)
        return normalize(activate(x @ weights[4] + bias) @ weights[5] + bias + x, bias)

    arrays = [noise(2, 24, 64), noise(2, 1, 1, 24), noise(64), *noise(6, 64, 64, scale=0.1)]
    found, (kernels, gemms, replays) = run(
        partial(layer, gy.softmax, gy.layer_normalization, gy.tanh),
        *arrays,
        counting=("kernels", "gemms", "replays"),
        earlier_calls=4,
    )
    wide = [it.astype(float) for it in arrays]
    expected = layer(softmax, lambda x, scale: normalized(x) * scale, np.tanh, *wide)
    np.testing.assert_allclose(found, expected, atol=0.03)
    assert (kernels, gemms, replays) == (4, 6, 1)


@pytest.mark.parametrize(
    ("settings", "launches"),
    [
        ({}, (0, 3)),
        ({"STANDIN_CUDNN": "absent"}, (1, 3)),
        ({"STANDIN_CUDNN": "wrong"}, (1, 3)),
        ({"STANDIN_RELU_KEEPS_NAN": "0"}, (3, 3)),
    ],
)
def test_a_residual_block_is_one_launch_for_each_convolution(tmp_path, settings, launches):
    def block(x, bias, first, middle, last):
        def conv(x, weights):
            pads = [weights.shape[1] // 2] * 4
            return gy.conv(x, weights.transpose(0, 3, 1, 2), bias, pads=pads)

        x = x.transpose(0, 3, 1, 2)
        y = gy.relu(conv(gy.relu(conv(x, first)), middle))
        return gy.relu(conv(y, last) + x).transpose(0, 2, 3, 1)

    def conv(x, weights):
        size = weights.shape[1]
        padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2, (0, 0)])
        windows = sliding_window_view(padded, (size, size), (1, 2))
        return np.einsum("bhwcij,fijc->bhwf", windows, weights.astype(float)) + bias

    x, bias = noise(2, 7, 7, 16), noise(16)
    x[0, 0, 0, 0] = np.nan
    weights = [noise(16, size, size, 16, scale=0.1) for size in (1, 3, 1)]
    with started_card(tmp_path, **settings) as card:
        found, counted = card.run(block, x, bias, *weights, earlier_calls=3)
    y = np.maximum(conv(np.maximum(conv(x, weights[0]), 0), weights[1]), 0)
    np.testing.assert_allclose(found, np.maximum(conv(y, weights[2]) + x, 0), atol=0.01)
    assert counted == launches


def narrow_resnet50():
    """ResNet-50's layers in float16, with an eighth of its channels."""
    random, lines, weights = np.random.default_rng(0), [], {}

    def op(text):
        lines.append(f"t{len(lines)} = {text}")
        return f"t{len(lines) - 1}"

    def weight(*shape, low=-1.0, high=1.0):
        weights[f"w{len(weights)}"] = random.uniform(low, high, shape).astype(np.float16)
        return f"w{len(weights) - 1}"

    def conv(x, wide, narrow, size, stride=1):
        bound = (wide * size * size) ** -0.5
        window = f"strides=[{stride},{stride}], pads={[size // 2] * 4}"
        y = op(f"Conv<{window}>({x}, {weight(narrow, wide, size, size, low=-bound, high=bound)})")
        statistics = ", ".join(weight(narrow, low=0.5) for _ in range(4))
        return op(f"BatchNormalization({y}, {statistics})")

    x, channels = op(f"Relu({conv('x', 3, 8, 7, 2)})"), 8
    x = op(f"MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>({x})")
    for width, blocks in ((8, 3), (16, 4), (32, 6), (64, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 8 else 1
            y = op(f"Relu({conv(x, channels, width, 1)})")
            y = conv(op(f"Relu({conv(y, width, width, 3, stride)})"), width, 4 * width, 1)
            shortcut = x if block else conv(x, channels, 4 * width, 1, stride)
            x, channels = op(f"Relu({op(f'Add({y}, {shortcut})')})"), 4 * width
    x = op(f"Flatten({op(f'GlobalAveragePool({x})')})")
    lines.append(f"y = Gemm<transB=1>({x}, {weight(1000, channels)}, {weight(1000)})")
    return parsed(
        f"m (float16[N,3,32,32] x) => (float16[N,1000] y) {{ {' '.join(lines)} }}", **weights
    )


def test_resnet50_is_under_75_launches(tmp_path):
    model, inputs = gy.model(narrow_resnet50(), run="split"), {"x": noise(64, 3, 32, 32)}
    with started_card(tmp_path) as card:
        for _ in range(2):  # These prepare the weights, and try each of the libraries' kernels.
            card.pool.run(model, inputs, device="/gpu:0")
        before = card.counts("kernels", "gemms")
        found = card.pool.run(model, inputs, device="/gpu:0")["y"]
        launches = card.counts("kernels", "gemms") - before
        expected = card.pool.run(model, inputs, device="/cpu:0")["y"]
    np.testing.assert_allclose(found, expected, atol=0.02 * np.abs(expected).max())
    assert tuple(launches) == (7, 54)


def test_small_iterations_are_replayed_with_few_waits(run):
    def step(x, turn):
        for _ in range(4):
            x = x @ turn
        return x

    x, turn = whole_numbers(8, 8), np.roll(np.eye(8, dtype=np.float32), 1, 1)
    found, (replays, waits) = run(
        step, x, turn, counting=("replays", "waits"), repeat=1001, carry={"y": "x0"}
    )
    np.testing.assert_array_equal(found, np.roll(x, 4, 1))
    assert replays >= 990
    # How many iterations fit in a turn depends on the machine.
    assert waits < 1001


def test_a_fault_word_full_of_noise_fails_only_the_job(tmp_path):
    with started_card(tmp_path, STANDIN_DROP_COPIES="1") as card:
        with pytest.raises(gy.Error, match="cannot be trusted"):
            card.run(gy.gather, whole_numbers(4, 3), np.array([1]))
        assert card.pool.run({"y": gy.constant(1) + 1}, device="/cpu:0")["y"] == 2
