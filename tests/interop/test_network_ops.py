"""The ops of networks, with random settings, against PyTorch and ONNX Runtime."""

import itertools

import gpuyard as gy
import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnx import helper

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


def pick(*choices):
    return choices[RANDOM.integers(len(choices))]


def integers(low, high, count):
    return RANDOM.integers(low, high, count).tolist()


def check(pool, op, arrays, wanted=None, opset=22, outputs=1, **attributes):
    """Against ONNX Runtime, unless PyTorch's result is given. None skips an input."""
    names = ["" if array is None else f"x{place}" for place, array in enumerate(arrays)]
    feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    dtype = ports[0].type.tensor_type.elem_type
    results = [helper.make_tensor_value_info(f"y{i}", dtype, None) for i in range(outputs)]
    node = helper.make_node(op, names, [port.name for port in results], **attributes)
    file = helper.make_model(
        helper.make_graph([node], op, ports, results),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=10,
    ).SerializeToString()
    judged = [wanted] if wanted is not None else onnxruntime.InferenceSession(file).run(None, feeds)
    model = gy.model(file, run="split")
    for actual, right in zip(pool.run(model, feeds).values(), judged, strict=True):
        label = f"{attributes} for {[x.shape for x in feeds.values()]}"
        np.testing.assert_allclose(
            actual, np.asarray(right), 1e-4, 1e-4, err_msg=label, strict=True
        )
    pool.unload(model)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_conv_transpose(pool, rank):
    for _ in range(25):
        group, strides, dilations = pick(1, 2), integers(1, 4, rank), integers(1, 3, rank)
        taps = integers(1, 6, rank)
        pads = [RANDOM.integers(size + 1).item() for size in taps]
        extra = [RANDOM.integers(stride).item() for stride in strides]
        arrays = [normal(2, 4, *integers(7, 9, rank)), normal(4, 3, *taps), normal(3 * group)]
        judge = getattr(F, f"conv_transpose{rank}d")
        wanted = judge(*map(torch.tensor, arrays), strides, pads, extra, group, dilations)
        settings = {"strides": strides, "dilations": dilations, "output_padding": extra}
        check(pool, "ConvTranspose", arrays, wanted, group=group, pads=pads * 2, **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(pool, mode):
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for transform, _ in itertools.product(transforms, range(6)):
        # Powers of two put ties exactly, also in ONNX Runtime's float32.
        x = normal(2, 2, pick(4, 8), pick(2, 16))
        settings = {"mode": mode, "coordinate_transformation_mode": transform}
        if mode == "nearest":
            settings["nearest_mode"] = pick("floor", "ceil", "round_prefer_ceil")
            arrays = [x, None, np.array([1, 1, pick(0.5, 1, 2, 4), pick(0.5, 2)], "float32")]
        else:
            settings["exclude_outside"] = pick(0, 1) if mode == "cubic" else 0
            arrays = [x, None, None, np.array([2, 2, *integers(2, 20, 2)])]
        check(pool, "Resize", arrays, **settings)


@pytest.mark.parametrize(("mode", "a"), [("linear", -0.75), ("cubic", -0.5)])
def test_resize_with_antialiasing(pool, mode, a):
    x = normal(1, 2, 23, 17)
    for sizes in ([5, 7], [2, 30], [22, 3]):
        wanted = F.interpolate(torch.tensor(x), sizes, mode=f"bi{mode}", antialias=True)
        settings = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": a, "axes": [2, 3]}
        check(pool, "Resize", [x, None, None, np.array(sizes)], wanted, mode=mode, **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(pool, mode):
    ranks = [2] if mode == "cubic" else [2, 3]
    name = mode if mode == "nearest" else f"bi{mode}"
    for rank, padding, align in itertools.product(ranks, ["zeros", "border", "reflection"], [0, 1]):
        arrays = [normal(2, 3, *integers(1, 6, rank)), 2 * normal(2, *[3] * rank, rank)]
        wanted = F.grid_sample(*map(torch.tensor, arrays), name, padding, bool(align))
        settings = {"mode": mode, "padding_mode": padding, "align_corners": align}
        check(pool, "GridSample", arrays, wanted, **settings)


@pytest.mark.parametrize(
    ("op", "gates", "functions"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)]
)
def test_recurrent_layers(pool, op, gates, functions):
    for turn in range(20):
        direction = pick("forward", "reverse", "bidirectional")
        ways, steps = 1 + (direction == "bidirectional"), pick(1, 4, 5)
        batch, hidden = (3, 4) if turn else (1100, 8)
        width, state = gates * hidden, (ways, batch, hidden)
        lengths = RANDOM.integers(1, steps + 1, batch, "int32")
        arrays = [normal(steps, batch, 2), normal(ways, width, 2), normal(ways, width, hidden) / 2]
        arrays += [pick(None, x) for x in (normal(ways, 2 * width), lengths, normal(*state))]
        settings = pick({}, {"clip": 0.7})
        if pick(False, True):
            names = [pick("Sigmoid", "Tanh", "Softsign") for _ in range(ways * functions)]
            settings["activations"] = names
        if op == "LSTM":
            arrays += [pick(None, normal(*state)), pick(None, normal(ways, 3 * hidden))]
            settings["input_forget"] = pick(0, 1)
        if op == "GRU":
            settings["linear_before_reset"] = pick(0, 1)
        outputs = 2 + (op == "LSTM")
        check(
            pool, op, arrays, outputs=outputs, direction=direction, hidden_size=hidden, **settings
        )


def test_attention(pool):
    for key_heads, causal, mask in itertools.product([1, 2, 4], [0, 1], [None, (2, 1), (1, 4)]):
        arrays = [normal(2, 4, 5, 8), normal(2, key_heads, 5, 8), normal(2, key_heads, 5, 3)]
        bias = normal(*mask, 5, 5) if mask else None
        full = torch.full((5, 5), -torch.inf if causal else 0.0).triu(1)
        full = full if bias is None else full + torch.tensor(bias)
        wanted = F.scaled_dot_product_attention(*map(torch.tensor, arrays), full, enable_gqa=True)
        check(pool, "Attention", [*arrays, bias], wanted, opset=23, is_causal=causal)


def test_normalizations_keep_their_digits_beside_a_large_mean(pool):
    arrays = [normal(2, 6, 5, 4) + 100, normal(6), normal(6)]
    x, scale, bias = (torch.tensor(array).double() for array in arrays)
    check(pool, "GroupNormalization", arrays, F.group_norm(x, 2, scale, bias).float(), num_groups=2)
    check(pool, "InstanceNormalization", arrays, F.group_norm(x, 6, scale, bias).float())


@pytest.mark.parametrize(
    ("op", "opset", "others", "attributes"),
    [
        ("Upsample", 7, [], {"scales": [1.0, 1.0, 2.0, 1.5]}),
        ("Upsample", 9, [np.array([1, 1, 2, 3], "float32")], {"mode": "linear"}),
        ("Resize", 10, [np.array([1, 1, 0.6, 2], "float32")], {}),
        ("GridSample", 16, [normal(2, 3, 3, 2)], {"mode": "bilinear"}),
        ("Hardmax", 11, [], {"axis": 2}),
        ("BatchNormalization", 7, [np.abs(normal(4, 5, 6))] * 4, {"spatial": 0}),
    ],
)
def test_older_forms(pool, op, opset, others, attributes):
    check(pool, op, [normal(2, 4, 5, 6), *others], opset=opset, **attributes)


def test_col2im(pool):
    for _ in range(10):
        image, taps = integers(7, 11, 2), integers(1, 4, 2)
        dilations, pads, strides = integers(1, 3, 2), integers(0, 3, 2), integers(1, 4, 2)
        patches = F.unfold(torch.tensor(normal(2, 3, *image)), taps, dilations, pads, strides)
        wanted = F.fold(patches, image, taps, dilations, pads, strides)
        arrays = [patches.numpy(), np.array(image), np.array(taps)]
        check(pool, "Col2Im", arrays, wanted, dilations=dilations, pads=pads * 2, strides=strides)
