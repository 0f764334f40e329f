"""A whole model that falls to the CPU warns if its graph and its shapes make it heavy."""

import re
import warnings

import gpuyard as gy
import numpy as np
import onnx
import onnx.parser
import pytest
from harness import Server
from models.samples import DOUBLING, Classifier, call_of, parsed
from onnx import helper

pytestmark = pytest.mark.filterwarnings("error::gpuyard.PlacementWarning")


@pytest.fixture(scope="module")
def cpu_only():
    with Server() as running, gy.connect(running.address) as connected:
        yield connected


def model_of(inputs, body, functions="", opset=20, **weights):
    """Its output is `y`. The inputs' shapes are left open, so only the call can give them."""
    ports = ", ".join(f"float[] {name}" for name in inputs)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "my": 1]>'
        f"m ({ports}) => (float[] y) {{ {body} }} {functions}"
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()
    )
    return model


def zeros(shapes):
    return {name: np.zeros(shape, "float32") for name, shape in shapes.items()}


def operations_of(report):
    return float(re.search(r"about (\S+) operations", call_of(report).reason)[1])


def estimate(pool, model, inputs):
    """The operations that a plan gives, or None if it has no warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gy.PlacementWarning)
        plan = pool.plan(gy.model(model, run="whole"), inputs)
    return operations_of(plan) if plan.warnings else None


def encoder(layers, width=64, heads=4):
    """A small BERT, which computes its shapes as PyTorch's exporter does."""
    body = """
        x0 = Gather(table, ids)
        shape = Shape(x0)
        batch = Gather(shape, zero)
        length = Gather(shape, one)
        head_width = Div(width, heads)
        batches = Unsqueeze(batch, axis)
        lengths = Unsqueeze(length, axis)
        by_head = Concat <axis = 0> (batches, lengths, heads, head_width)
    """
    layer = """
        projected@ = MatMul(x@, qkv)
        q@, k@, v@ = Split <axis = -1, num_outputs = 3> (projected@)
        qh@ = Reshape(q@, by_head)
        kh@ = Reshape(k@, by_head)
        vh@ = Reshape(v@, by_head)
        qt@ = Transpose <perm = [0, 2, 1, 3]> (qh@)
        kt@ = Transpose <perm = [0, 2, 3, 1]> (kh@)
        vt@ = Transpose <perm = [0, 2, 1, 3]> (vh@)
        scores@ = MatMul(qt@, kt@)
        shares@ = Softmax(scores@)
        mixed@ = MatMul(shares@, vt@)
        back@ = Transpose <perm = [0, 2, 1, 3]> (mixed@)
        x# = Reshape(back@, shape)
    """
    body += "".join(layer.replace("@", str(i)).replace("#", str(i + 1)) for i in range(layers))
    numbers = {"zero": 0, "one": 1, "axis": [0], "heads": [heads], "width": [width]}
    return parsed(
        f"bert (int64[B, S] ids) => (float[B, S, {width}] x{layers}) {{ {body} }}",
        table=np.ones((10, width), "float32"),
        qkv=np.zeros((width, 3 * width), "float32"),
        **{name: np.array(value) for name, value in numbers.items()},
    )


def test_a_small_bert_warns_from_its_first_heavy_call_and_never_for_a_light_one(cpu_only):
    model = gy.model(encoder(2))
    with pytest.warns(gy.PlacementWarning, match="heavy work is placed on the CPU.*no GPU"):
        cpu_only.run(model, {"ids": np.zeros((2, 512), "int64")})
    for _ in range(2):
        assert not cpu_only.run(model, {"ids": np.zeros((1, 16), "int64")}).warnings
    assert not cpu_only.run(model, {"ids": np.zeros((2, 512), "int64")}, device="/cpu:0").warnings


def test_a_plan_counts_a_berts_products(cpu_only):
    layers, batch, length, width = 12, 4, 512, 64
    products = layers * 2 * batch * length * width * (3 * width + 2 * length)
    counted = estimate(cpu_only, encoder(layers), {"ids": np.zeros((batch, length), "int64")})
    assert products < counted < 1.2 * products


def test_a_model_with_more_nodes_than_are_looked_at_is_extrapolated(cpu_only):
    count = 30_000
    model = model_of(["x0"], f"y = Identity(x{count})")
    chain = [helper.make_node("MatMul", [f"x{i}", "x0"], [f"x{i + 1}"]) for i in range(count)]
    model.graph.node.extend([*chain, model.graph.node.pop()])
    counted = estimate(cpu_only, model, zeros({"x0": (16, 16)}))
    assert counted == pytest.approx(count * 2 * 16**3, rel=0.05)


def test_large_weights_are_not_heavy_work_by_themselves(cpu_only):
    table = np.zeros((4096, 256), "float32")
    lookup = parsed("m (int64[N] i) => (float[N, 256] y) { y = Gather(table, i) }", table=table)
    assert not cpu_only.run(gy.model(lookup), {"i": [1, 2]}).warnings
    folded = model_of(["x"], "t = Transpose(w) square = MatMul(t, w) y = Add(x, square)", w=table)
    assert estimate(cpu_only, folded, zeros({"x": (256,)})) is None


def test_a_classifier_is_heavy_only_with_many_rows(cpu_only):
    net = Classifier(range(100), features=500)
    assert estimate(cpu_only, net.proto, {"X": net.x}) is None
    assert estimate(cpu_only, net.proto, zeros({"X": (4000, 500)})) == 2 * 4000 * 500 * 100


SQUARE = "(float[] a) => (float[] b) { b = MatMul(a, a) }"
BRANCHES = """<then_branch = t () => (float[] a) { a = MatMul(x, x) },
               else_branch = e () => (float[] b) { b = Identity(x) }>"""
# The inputs' shapes, the graph, and its multiplications by the op's definition.
PRODUCTS = {
    "gemm": ({"a": (500, 300), "b": (400, 500)}, "y = Gemm <transA = 1, transB = 1> (a, b)", 6e7),
    "batched": ({"a": (5, 1, 200, 100), "b": (4, 100, 300)}, "y = MatMul(a, b)", 20 * 6e6),
    "grouped_conv": (
        {"x": (2, 64, 100, 100), "w": (128, 16, 5, 5)},
        "y = Conv <group = 4, strides = [2, 2], pads = [2, 2, 2, 2]> (x, w)",
        2 * 128 * 50 * 50 * 16 * 25,
    ),
    "conv_transpose": (
        {"x": (2, 32, 10, 10, 10), "w": (32, 16, 4, 4, 4)},
        "y = ConvTranspose <strides = [2, 2, 2]> (x, w)",
        2 * 32 * 1000 * 16 * 64,
    ),
    "einsum": (
        {"a": (8, 200, 100), "b": (8, 300, 100), "c": (300, 50)},
        'y = Einsum <equation = "...ik,...jk,jl->...il"> (a, b, c)',
        8 * 200 * 300 * (100 + 50),
    ),
    "lstm": (
        {"x": (100, 20, 30), "w": (2, 400, 30), "r": (2, 400, 100)},
        'y = LSTM <hidden_size = 100, direction = "bidirectional"> (x, w, r)',
        100 * 20 * 2 * 400 * 130,
    ),
    "gru": (
        {"x": (100, 20, 30), "w": (1, 300, 30), "r": (1, 300, 100)},
        "y = GRU <hidden_size = 100> (x, w, r)",
        100 * 20 * 300 * 130,
    ),
    "attention": (
        {"q": (2, 4, 300, 32), "k": (2, 4, 500, 32)},
        "y = Attention(q, k, k)",
        2 * 8 * 300 * 500 * 32,
    ),
    "fused_attention": (
        {"x": (2, 400, 128), "w": (128, 384), "b": (384,)},
        "y = com.microsoft.Attention <num_heads = 4> (x, w, b)",
        2 * 400 * 128 * (384 + 2 * 400),
    ),
    "multi_head_attention": (
        {"q": (2, 300, 128), "k": (2, 500, 128)},
        "y = com.microsoft.MultiHeadAttention <num_heads = 4> (q, k, k)",
        2 * 2 * 300 * 500 * 128,
    ),
    "after_an_unknown_op": ({"x": (500, 500)}, "u = my.Unknown(x) y = MatMul(u, x)", 500**3),
    "function": ({"x": (500, 500)}, "once = my.Square(x) y = my.Square(once)", 2 * 500**3),
    "branch_that_the_data_picks": (
        {"x": (500, 500), "c": ()},
        f"flag = Cast <to = 9> (c) y = If(flag) {BRANCHES}",
        500**3,
    ),
    "scan": (
        {"x": (70, 100, 100)},
        f"y = Scan <num_scan_inputs = 1, body = each {SQUARE}> (x)",
        70 * 100**3,
    ),
    "loop_over_a_size": (
        {"x": (100, 100), "steps": (20_000,)},
        """count = Size(steps)
           y = Loop(count, , x) <body = step (int64 i, bool go, float[] a) => (bool on, float[] b) {
               on = Identity(go)
               b = MatMul(a, x)
           }>""",
        20_000 * 100**3,
    ),
}


@pytest.mark.parametrize("case", PRODUCTS)
def test_products_are_counted_by_their_definitions(cpu_only, case):
    shapes, body, multiplications = PRODUCTS[case]
    square = '<domain: "my", opset_import: ["": 23]> Square (a) => (b) { b = MatMul(a, a) }'
    counted = estimate(cpu_only, model_of(shapes, body, square, opset=23), zeros(shapes))
    assert counted == pytest.approx(2 * multiplications, rel=0.05)


def test_an_input_that_picks_a_branch_or_counts_a_loop_is_read(cpu_only):
    picks = gy.model(parsed(f"m (float[] x, bool c) => (float[] y) {{ y = If(c) {BRANCHES} }}"))
    x = np.zeros((500, 500), "float32")
    assert not cpu_only.run(picks, {"x": x, "c": False}).warnings
    with pytest.warns(gy.PlacementWarning, match="heavy work"):
        assert operations_of(cpu_only.run(picks, {"x": x, "c": True})) == 2 * 500**3
    assert not cpu_only.run(gy.model(DOUBLING), {"x": x.ravel(), "times": 2}).warnings
    with pytest.warns(gy.PlacementWarning, match="heavy work"):
        cpu_only.run(gy.model(DOUBLING), {"x": x.ravel(), "times": 200})


def test_work_that_only_the_data_shows_is_warned_of_once_it_has_been_slow(cpu_only):
    # The loop counts a float down, and each of its 300,000 steps runs several ops.
    model = parsed(
        """m (float left) => (float y) {
            y = Loop(, yes, left) <body = step (int64 i, bool go, float a) => (bool on, float b) {
                b = Sub(a, one)
                on = Greater(b, one)
            }>
        }""",
        yes=np.array(True),
        one=np.array(1, "float32"),
    )
    assert estimate(cpu_only, model, {"left": 3e5}) is None
    with pytest.warns(gy.PlacementWarning, match="heavy work"):
        assert cpu_only.run(gy.model(model), {"left": 3e5})["y"] == 1


# Each makes `y` from x, of shape [2, 8, 9, 10], and from the lists that it names.
SHAPES = [
    ("y = Reshape(x, a)", {"a": [0, -1, 5]}),
    ("y = Flatten <axis = -1> (x)", {}),
    ("u = Unsqueeze(x, a) y = Squeeze(u, b)", {"a": [-1, 1], "b": [1]}),
    ("y = Slice(x, a, b, c, d)", {"a": [-1, 1], "b": [-99, 2**62], "c": [3, 1], "d": [-3, 2]}),
    ("u, y = Split <axis = 2, num_outputs = 2> (x)", {}),
    ("y = Gather <axis = 2> (x, a)", {"a": [[0, 1, 2]]}),
    ("y = GatherND(x, a)", {"a": [[0, 1]] * 3}),
    ("u = Tile(x, a) y = Concat <axis = -2> (u, x)", {"a": [1, 1, 3, 1]}),
    ("y = Pad(x, a, , b)", {"a": [1, 2], "b": [-1]}),
    ("y = Resize(x, , a)", {"a": np.float32([1, 1, 1.5, 0.5])}),
    ("y = DepthToSpace <blocksize = 2> (x)", {}),
    ("y = ReduceMean <keepdims = 0> (x, a)", {"a": [-1, 1]}),
    ("y, i = TopK <axis = 1> (x, a)", {"a": [3]}),
    ("y = MaxPool <kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1> (x)", {}),
    ("y = GlobalAveragePool(x)", {}),
    (
        "y = Conv <dilations = [2, 1], pads = [0, 1, 0, 0]> (x, a)",
        {"a": np.ones((3, 8, 3, 3), "f")},
    ),
    ("y = ConvTranspose <strides = [2, 3], group = 2> (x, a)", {"a": np.ones((8, 3, 3, 3), "f")}),
    ('y = Einsum <equation = "...ji"> (x)', {}),
    (
        """s = Shape <start = 2> (x)
           open = Equal(a, b)
           sizes = Where(open, s, a)
           ones = ConstantOfShape(sizes)
           y = Expand(ones, c)""",
        {"a": [-1, 4], "b": -1, "c": [5, 1, 1]},
    ),
    (
        """s = Shape(x)
           count = ReduceProd <keepdims = 0> (s)
           third = Div(count, b)
           steps = Range(a, third, b)
           y = Cast <to = 1> (steps)""",
        {"a": 1, "b": 7},
    ),
]


@pytest.mark.parametrize(("body", "lists"), SHAPES)
def test_shapes_are_followed_as_onnx_runtime_computes_them(cpu_only, body, lists):
    inputs = zeros({"x": (2, 8, 9, 10)})
    ran = cpu_only.run(gy.model(model_of(["x"], body, **lists), run="whole"), inputs)
    # These further nodes are heavy only if every size of `y` is as it was in that run.
    probe = """
        found = Shape(y)
        same = Equal(found, expected)
        flags = Cast <to = 7> (same)
        all = ReduceProd(flags)
        size = Mul(all, billion)
        heavy = ConstantOfShape(size)
    """
    for off_by, heavy in [(0, True), (1, False)]:
        expected = np.array(ran["y"].shape) + off_by
        model = model_of(["x"], body + probe, expected=expected, billion=10**9, **lists)
        assert (estimate(cpu_only, model, inputs) is not None) == heavy
