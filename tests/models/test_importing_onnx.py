"""Older opsets, functions and the quirks of real files."""

import gpuyard as gy
import numpy as np
import onnx
import pytest
from models.samples import parsed


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Clip <min = -0.5, max = 0.25> (x)"),
        (9, "y = Clip <max = 0.25> (x)"),
        (9, "y = Pad <pads = [0, 1, 0, 0, 0, 2], value = 3.0> (x)"),
        (9, "y = Slice <starts = [1], ends = [3], axes = [2]> (x)"),
        (11, "y = Softmax (x)"),
        (11, "y = LogSoftmax <axis = 0> (x)"),
        (11, "a, y = Split <axis = 2> (x)"),
        (11, "a, y = Split <axis = 2, split = [1, 3]> (x)"),
        (11, "a = Unsqueeze <axes = [1]> (x) b = Neg(a) y = Squeeze <axes = [1]> (b)"),
        (11, "y = ReduceSum <axes = [1]> (x)"),
        (13, "y = ReduceL2 <axes = [1]> (x)"),
        (13, "y = Dropout (x)"),
    ],
)
def test_older_opsets_agree_with_onnx_runtime(pool, opset, body):
    model = parsed(f"m (float[2, 3, 4] x) => (float[A, B, C] y) {{ {body} }}", opset)
    x = np.random.default_rng(0).standard_normal((2, 3, 4), "float32")
    whole, split = (pool.run(gy.model(model, run=run), {"x": x})["y"] for run in ("whole", "split"))
    np.testing.assert_allclose(split, whole, rtol=1e-5, atol=1e-6, strict=True)
    pool.unload(gy.model(model))


def with_functions(text):
    header = '<ir_version: 9, opset_import: ["": 18, "own": 1]>'
    prefix = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    return onnx.parser.parse_model(header + text.replace("function", prefix))


def test_a_model_may_have_functions_of_its_own(pool, run):
    proto = with_functions("""
        m (float[2] x) => (float[2] y) { a = own.Twice <slope = 0.5> (x) y = own.Leak(a) }
        function Twice <slope> (x) => (y) {
            a = own.Leak <alpha: float = @slope> (x) y = own.Leak <alpha: float = @slope> (a) }
        function Leak <alpha: float = 0.25> (x) => (y) {
            y = LeakyRelu <alpha: float = @alpha> (x) }""")
    assert pool.run(gy.model(proto, run=run), {"x": [-32, 3]})["y"].tolist() == [-2, 3]


@pytest.mark.parametrize("last", ["own.F0", "Neg"])
def test_functions_that_never_end_are_refused(pool, last):
    calls = [*(f"own.F{i}" for i in range(1, 35)), last]
    proto = with_functions(
        "m (float[2] x) => (float[2] y) { y = own.F0(x) }"
        + "".join(
            f"function F{i} (x) => (y) {{ a = {call}(x) y = {call}(a) }}"
            for i, call in enumerate(calls)
        )
    )
    with pytest.raises(gy.FailedPreconditionError, match="too many nodes"):
        pool.run(gy.model(proto, run="split"), {"x": [1, 2]})


@pytest.mark.parametrize("run", ["auto", "whole", "split"])
def test_an_opset_from_the_future_is_refused(pool, run):
    model = gy.model(parsed("m (float[2] x) => (float[2] y) { y = Neg(x) }", 99), run=run)
    with pytest.raises(gy.Error, match=r"(?i)opset 99"):
        pool.run(model, {"x": [1, 2]})


@pytest.mark.parametrize("size", [2, 500])
def test_an_input_with_a_default_can_be_fed(pool, run, size):
    text = f"m (float[{size}] a, float[{size}] x, float[{size}] b) => (float[{size}] y)"
    ones = np.ones(size, "float32")
    proto = parsed(text + "{ p = Mul(x, a) y = Add(p, b) }", a=2 * ones, b=3 * ones)
    model = gy.model(proto, run=run)
    for fed, wanted in (({"b": 0}, 10), ({}, 13), ({"a": 1}, 8), ({"b": 1, "a": 0}, 1)):
        inputs = {name: value * ones for name, value in {"x": 5, **fed}.items()}
        assert set(pool.run(model, inputs)["y"]) == {wanted}
        assert set(pool.run({"y": -model(inputs)})["y"]) == {-wanted}


@pytest.mark.parametrize("declared", ["1, 3", "7"])
def test_a_stale_output_shape_is_not_trusted(pool, run, declared):
    proto = parsed(f"m (float[N, 3] x) => (float[{declared}] y) {{ y = Neg(x) }}")
    y = gy.model(proto, run=run)(gy.input("x", "float32", [2, 3]))
    result = pool.run(
        {"flat": gy.reshape(y, [6]), "shape": gy.shape(y)}, {"x": np.ones((2, 3), "float32")}
    )
    assert (result["flat"].tolist(), result["shape"].tolist()) == ([-1] * 6, [2, 3])


def test_a_size_may_be_a_root_or_a_power_of_another(pool):
    proto = parsed("""m (float[N] x) => (float[A, B] y) {
        half = Constant <value_float = 0.5> () three = Constant <value_int = 3> ()
        size = Shape(x) real = Cast <to = 1> (size) root = Pow(real, half)
        side = Cast <to = 7> (root) cube = Pow(side, three) other = Div(cube, size)
        shape = Concat <axis = 0> (side, other) y = Reshape(x, shape) }""")
    assert pool.run(gy.model(proto, run="split"), {"x": np.ones(49, "float32")})["y"].shape == (
        7,
        7,
    )
