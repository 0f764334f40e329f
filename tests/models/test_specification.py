"""Models for which ONNX Runtime alone departs from ONNX's specification."""

import gpuyard as gy
import numpy as np
import onnx.parser
import pytest
from models.samples import parsed

X = np.arange(1, 9, dtype="float32").reshape(1, 1, 8)
ONE, TWO = np.ones((1, 1, 1), "float32"), np.ones((1, 1, 2), "float32")
SAME = 'auto_pad = "SAME_UPPER"'
WINDOWS = [
    (f"Conv <{SAME}, strides = [4]> (x, one)", [1, 5]),
    (f"Conv <{SAME}, strides = [4]> (x, two)", [3, 11]),
    (f"Conv <{SAME}, strides = [3], dilations = [2]> (x, two)", [4, 10, 7]),
    (f"MaxPool <{SAME}, kernel_shape = [2], dilations = [3]> (x)", [3, 4, 5, 6, 7, 8, 6, 7]),
    (f"MaxPool <{SAME}, kernel_shape = [2], strides = [4]> (x)", [2, 6]),
    (f"AveragePool <{SAME}, kernel_shape = [2], strides = [4]> (x)", [1.5, 5.5]),
    (
        'MaxPool <auto_pad = "VALID", ceil_mode = 1, kernel_shape = [3], strides = [2]> (x)',
        [3, 5, 7],
    ),
    (
        "AveragePool <ceil_mode = 1, count_include_pad = 1, kernel_shape = [3], strides = [3]> (x)",
        [2, 5, 7.5],
    ),
]


def model_of(body, size="N", opset=18):
    return parsed(
        f"m (float[1, 1, {size}] x) => (float[A, B, C] y) {{ {body} }}", opset, one=ONE, two=TWO
    )


def values(pool, proto, run="whole", **inputs):
    return pool.run(gy.model(proto, run=run), {"x": X, **inputs})["y"].ravel().tolist()


@pytest.mark.parametrize(("size", "opset"), [("N", 18), (8, 10)])
@pytest.mark.parametrize(("node", "wanted"), WINDOWS)
def test_windows(pool, run, node, wanted, size, opset):
    assert values(pool, model_of(f"y = {node}", size, opset), run) == pytest.approx(wanted)


@pytest.mark.parametrize(("node", "wanted"), [WINDOWS[1], WINDOWS[5], WINDOWS[6]])
def test_windows_in_a_subgraph(pool, node, wanted):
    proto = model_of(f"""
        sum = ReduceSum <keepdims = 0> (x)
        some = Cast <to = 9> (sum)
        y = If(some) <then_branch = yes () => (float[A, B, C] t) {{ t = {node} }},
                      else_branch = no () => (float[A, B, C] e) {{ e = Neg(x) }}>""")
    assert values(pool, proto) == wanted


def test_windows_in_functions_that_are_given_their_attributes(pool):
    proto = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18, "own": 1]>
        m (float[1, 1, N] x) => (float[A, B, C] y) { y = own.Outer <step = [4]> (x) }
        <domain: "own", opset_import: ["": 18, "own": 1]>
        Outer <step> (a) => (b) { b = own.Inner <strides: ints = @step> (a) }
        <domain: "own", opset_import: ["": 18]>
        Inner <strides, mode: string = "SAME_UPPER"> (a) => (b) {
            b = AveragePool <auto_pad: string = @mode, strides: ints = @strides,
                             kernel_shape = [2]> (a)
        }""")
    assert values(pool, proto) == [1.5, 5.5]


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ('auto_pad = "VALID", kernel_shape = [3], strides = [2]', 3),
        ("kernel_shape = [1], strides = [2]", 4),
    ],
)
def test_shape_sees_what_a_pool_gave(pool, run, settings, count):
    proto = model_of(
        f"""p = MaxPool <ceil_mode = 1, {settings}> (x)
        n = Neg(p) s = Shape(n) y = ConstantOfShape(s)""",
        8,
    )
    assert values(pool, onnx.shape_inference.infer_shapes(proto), run) == [0] * count


def test_a_pad_of_zeros_is_not_a_pools_own_padding(pool, run):
    proto = model_of("""
        pads = Constant <value_ints = [0, 0, 1, 0, 0, 1]> ()
        n = Neg(x)
        p = Pad(n, pads)
        y = MaxPool <kernel_shape = [2], strides = [2]> (p)""")
    assert values(pool, proto, run) == [0, -2, -4, -6, 0]


def test_integer_division_at_its_limits(pool, run):
    text = """m (int64[N] a, int64[N] b) => (int64[N] quotient, int64[N] rest, int64[N] c_rest) {
        quotient = Div(a, b)
        rest = Mod(a, b)
        c_rest = Mod <fmod = 1> (a, b)
    }"""
    model, a = gy.model(parsed(text), run=run), [-(2**63), 2**62 + 1, -7, 7]
    assert [y.tolist() for y in pool.run(model, {"a": a, "b": [-1, 10, 2, -1]}).values()] == [
        [-(2**63), a[1] // 10, -3, -7],
        [0, 5, 1, 0],
        [0, 5, -1, 0],
    ]
    with pytest.raises(gy.InvalidArgumentError, match="divided an integer by zero"):
        pool.run(model, {"a": a, "b": [1, 0, 1, 1]})


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "uint32", "uint64"])
def test_division_of_narrow_and_unsigned_integers(pool, run, dtype):
    top = int(np.iinfo(dtype).max)
    text = f"""m ({dtype}[2] b) => ({dtype}[2] quotient, {dtype}[2] rest)
        <{dtype}[2] a = {{{top}, 7}}> {{
        quotient = Div(a, b)
        rest = Mod <fmod = 1> (a, b)
    }}"""
    model = gy.model(parsed(text), run=run)
    results = pool.run(model, {"b": np.array([10, top], dtype)}).values()
    assert [y.dtype for y in results] == [dtype, dtype]
    assert [y.tolist() for y in results] == [[top // 10, 0], [top % 10, 7]]
    with pytest.raises(gy.InvalidArgumentError, match="divided an integer by zero"):
        pool.run(model, {"b": np.array([1, 0], dtype)})


@pytest.mark.parametrize(("op", "wanted"), [("ReduceMean", 2**30), ("ReduceL2", 1859775393)])
def test_integer_composites_do_not_wrap_before_their_result(pool, run, op, wanted):
    proto = parsed(f"m (int32[3] x) => (int32[1] y) {{ y = {op}(x) }}")
    assert values(pool, proto, run, x=[2**30] * 3) == [wanted]


def test_a_range_of_floats_has_one_length(pool, run):
    proto = parsed("m (float a, float b, float c) => (float[N] y) { y = Range(a, b, c) }")
    for bounds in np.array([[0.1, 1.1, 0.25], [-0.7, 2.3, 0.5], [0, 2000, 0.1]], "float32"):
        start, limit, delta = bounds
        count = np.ceil(float(limit - start) / float(delta))
        y = pool.run(gy.model(proto, run=run), dict(zip("abc", bounds, strict=True)))["y"]
        np.testing.assert_allclose(y, float(start) + np.arange(count) * float(delta), 1e-7)


@pytest.mark.parametrize(
    ("body", "size", "opset", "count"),
    [
        (f"y = {WINDOWS[1][0]}", "N", 10, 2),
        ('y = Pad <mode = "reflect", pads = [0, 0, 9, 0, 0, 0]> (x)', 8, 10, 17),
        ('y = Pad <mode = "reflect", pads = [0, 0, 9, 0, 0, 0]> (x)', "N", 10, 17),
    ],
)
def test_what_cannot_be_right_whole_is_refused(pool, body, size, opset, count):
    proto = model_of(body, size, opset)
    with pytest.raises(gy.InvalidArgumentError, match=r'node "y".*run it op by op') as refused:
        values(pool, proto)
    assert "Gather" not in str(refused.value)
    assert len(values(pool, proto, "split")) == count
