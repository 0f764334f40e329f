"""A model's steps neither overflow nor lose their digits before its result does."""

import gpuyard as gy
import ml_dtypes
import numpy as np
import pytest
from models.samples import parsed

ONNX_NAMES = {"float16": "float16", "bfloat16": "bfloat16", "float32": "float"}


def normalized(x, centred=True):
    x = x - x.mean(1, keepdims=True) * centred
    return x / np.sqrt((x * x).mean(1, keepdims=True) + 2**-10)


def length(x):
    return np.sqrt((x * x).sum(1, keepdims=True))


# In each, some step is beyond float16 for numbers of a few hundred.
SPELT_OUT = {
    "layer_norm": (
        """m = ReduceMean(x, last) d = Sub(x, m) s = Pow(d, two) v = ReduceMean(s, last)
        e = Add(v, epsilon) r = Sqrt(e) y = Div(d, r)""",
        normalized,
    ),
    "layer_norm_by_moments": (
        """m = ReduceMean(x, last) s = Mul(x, x) q = ReduceMean(s, last) mm = Mul(m, m)
        v = Sub(q, mm) e = Add(v, epsilon) r = Sqrt(e) d = Sub(x, m) y = Div(d, r)""",
        normalized,
    ),
    "rms_norm": (
        """s = Mul(x, x) v = ReduceMean(s, last) e = Add(v, epsilon) r = Sqrt(e)
        i = Reciprocal(r) y = Mul(x, i)""",
        lambda x: normalized(x, centred=False),
    ),
    "normalize": (
        """s = ReduceSumSquare(x, last) c = Max(s, epsilon) r = Sqrt(c) y = Div(x, r)""",
        lambda x: x / length(x),
    ),
    "length_through_moves": (
        """s = Pow(x, two) t = Transpose(s) a, b = Split <num_outputs = 2> (t)
        j = Concat <axis = 0> (b, a) u = Transpose(j) v = ReduceSum(u, last) y = Sqrt(v)""",
        length,
    ),
    "length_by_clip": (
        """s = Mul(x, x) v = ReduceSum(s, last) c = Clip(v, epsilon) m = ReduceMax(c, last)
        f = Flatten(m) y = Sqrt(f)""",
        length,
    ),
    "length": ("y = ReduceL2(x, last)", length),
    "log_sum": (
        "a = Abs(x) y = ReduceLogSum(a, last)",
        lambda x: np.log(np.abs(x).sum(1, keepdims=True)),
    ),
    "scaled_scores": (
        "t = Transpose(x) p = MatMul(x, t) y = Mul(p, epsilon)",
        lambda x: x @ x.T * 2**-10,
    ),
}


def model_of(body, dtype, run):
    name = ONNX_NAMES[dtype]
    text = f"m ({name}[N, M] x) => ({name}[A, B] y) {{ {body} }}"
    constants = {"two": np.array(2, dtype), "epsilon": np.array(2**-10, dtype)}
    return gy.model(parsed(text, last=np.array([-1]), **constants), run=run)


def check(y, wanted, dtype):
    assert y.dtype == dtype
    ulp = float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(y.astype(float), wanted, ulp, 1e-4 * np.abs(wanted).max())


def test_the_length_of_768_tens(pool, run):
    model = model_of("y = ReduceL2(x, last)", "float16", run)
    y = pool.run(model, {"x": np.full((1, 768), 10, "float16")})["y"]
    assert y.tolist() == [[277.25]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", SPELT_OUT)
def test_half_types_keep_float32_between_ops(pool, name, dtype):
    body, formula = SPELT_OUT[name]
    x = np.random.default_rng(0).normal(100, 200, (3, 768)).astype(dtype)
    model = model_of(body, dtype, "split")
    fused, unfused = (pool.run(model, {"x": x}, unfused=flag)["y"] for flag in (False, True))
    check(fused, formula(x.astype(float)), dtype)
    np.testing.assert_array_equal(fused, unfused)


@pytest.mark.parametrize("name", SPELT_OUT)
def test_float16_keeps_float32_between_ops_when_whole(pool, name):
    body, formula = SPELT_OUT[name]
    x = np.random.default_rng(0).normal(100, 200, (3, 768)).astype("float16")
    y = pool.run(model_of(body, "float16", "whole"), {"x": x})["y"]
    check(y, formula(x.astype(float)), "float16")


@pytest.mark.release_only
@pytest.mark.parametrize("name", ["layer_norm", "length", "scaled_scores"])
def test_half_types_keep_float32_on_a_gpu(standin, name):
    body, formula = SPELT_OUT[name]
    x = np.random.default_rng(0).normal(100, 200, (3, 768)).astype("float16")
    y = standin.run(model_of(body, "float16", "split"), {"x": x}, device="/gpu:0")["y"]
    check(y, formula(x.astype(float)), "float16")


def test_an_overflow_shows_through_a_widening_cast(pool, run):
    text = """m (float16[N] x) => (bool[N] y) {
        square = Mul(x, x)
        wide = Cast <to = 1> (square)
        y = IsInf(wide)
    }"""
    x = np.array([1, 255.9, 256, 300, np.inf, np.nan], "float16")
    y = pool.run(gy.model(parsed(text), run=run), {"x": x})["y"]
    assert y.tolist() == [False, False, True, True, True, False]


def test_casts_comparisons_and_outputs_see_rounded_values(pool):
    text = """m (float16[N] x) => (float16[N] square, bool[N] equal, float[N] wide, float[N] cut) {
        square = Mul(x, x)
        equal = Equal(square, rounded)
        wide = Cast <to = 1> (square)
        narrow = Cast <to = 10> (wide)
        cut = Cast <to = 1> (narrow)
    }"""
    x = np.array([1.001, 300], "float16")
    with np.errstate(over="ignore"):
        rounded = x * x
    model = gy.model(parsed(text, rounded=rounded), run="split")
    square, equal, wide, cut = model(gy.input("x", "float16", [2]))
    result = pool.run({"root": gy.sqrt(square), "equal": equal, "wide": wide, "cut": cut}, {"x": x})
    assert result["root"][1] == np.inf
    assert result["equal"].all()
    assert result["wide"].tolist() == (x.astype(float) ** 2).tolist()
    assert result["cut"].tolist() == rounded.tolist()


@pytest.mark.parametrize(
    ("body", "value", "wanted"),
    [
        ("y = ReduceL2(x, last)", 1e30, 2e30),
        ("y = ReduceL2(x, last)", 1e-30, 2e-30),
        ("y = ReduceLogSum(x, last)", 3e38, np.log(12e38)),
        ("y = Mean(x, x, x)", 3e38, 3e38),
    ],
)
def test_float32_composites_use_its_whole_range(pool, run, body, value, wanted):
    y = pool.run(model_of(body, "float32", run), {"x": np.full((1, 4), value, "float32")})["y"]
    np.testing.assert_allclose(y, wanted, 1e-6)


@pytest.mark.parametrize(
    "body",
    [
        SPELT_OUT["layer_norm"][0],
        """shape = Shape <start = 1> (x) ones = ConstantOfShape <value = float[1] {1}> (shape)
        y = LayerNormalization <epsilon = 0.0009765625> (x, ones)""",
    ],
    ids=["spelt_out", "one_op"],
)
def test_a_layer_norm_survives_a_large_mean(pool, run, body):
    x = np.random.default_rng(0).normal(1e4, 1, (3, 64)).astype("float32")
    y = pool.run(model_of(body, "float32", run), {"x": x})["y"]
    np.testing.assert_allclose(y, normalized(x.astype(float)), atol=5e-3)


def test_products_of_half_types_round_once(pool):
    x = gy.input("x", "float16", [2, 2])
    outputs = {
        "gemm": gy.gemm(x, x, x, beta=-599),
        "einsum": gy.einsum("ij,k->k", x * 100, [2**-10]),
    }
    result = pool.run(outputs, {"x": np.full((2, 2), 300, "float16")})
    assert result["gemm"].tolist() == [[300, 300], [300, 300]]
    assert result["einsum"].tolist() == [120000 * 2**-10]
