"""NumPy's functions and methods give the same on nodes as on arrays."""

import functools
import warnings
import zlib

import gpuyard as gy
import numpy as np
import pytest
from gpuyard._numpy import ufuncs

pytestmark = pytest.mark.skipif(np.__version__ < "2.1", reason="the cases use NumPy 2.1's names")

DTYPES = ["float64", "float32", "float16", "int64", "int32", "int8", "uint8", "uint64", "bool"]
SHAPES = {"x": (3, 4, 5), "m": (4, 4), "v": (4,), "s": ()}
SPECIAL = [0.0, -0.0, 1, -1, 8, 1000, 1e-4, -0.5, np.inf, -np.inf, np.nan]

REDUCTIONS = "sum prod mean var std max min ptp any all median count_nonzero average"
NAN_REDUCTIONS = "nansum nanprod nanmean nanvar nanstd nanmax nanmin"
CALLS = [
    *(
        f"np.{name}({arguments})"
        for name in f"{REDUCTIONS} {NAN_REDUCTIONS}".split()
        for arguments in ("m", "x, -1", "x, axis=(0, 2), keepdims=True")
    ),
    *"""
    x.sum(1, dtype="float32"); m.sum(where=v != 1, initial=2); m.sum(()); s.sum(); m[:0].sum(0)
    v.prod(dtype="int32"); x.mean(0, "float64"); m.mean(1, where=v == v); x.std(1, ddof=1)
    np.var(a=x, axis=-2, correction=2); m.max(0, where=m != 0, initial=1); x.min(keepdims=True)
    m[:0].any(0); m[:0].all(); np.average(x, 1, [1, 2, 3, 4])
    np.average(m, weights=np.exp(m), returned=True); x.argmax(); x.argmin(-2)
    np.argmax(x, keepdims=True); np.add.reduce(x); np.maximum.reduce(x, None); np.quantile(x, 0.3)
    np.percentile(x, [0, 45, 100], axis=(1, 0), keepdims=True); np.linalg.norm(x)
    np.linalg.norm(x, axis=1, keepdims=True); np.linalg.norm(v, 1); np.linalg.norm(v, 0)
    np.linalg.norm(v, 3); np.linalg.norm(v, -np.inf); np.linalg.norm(m, "fro"); np.linalg.norm(m, 1)
    np.linalg.norm(x, np.inf, (2, 0)); np.linalg.vector_norm(x, ord=np.inf); np.sort(x)
    np.sort(x, 0); np.sort(m, None); x.argsort(1, kind="stable"); np.add.accumulate(m); x.cumsum()
    np.cumsum(x, -2, "float64"); m.cumprod(1); np.cumprod(v); np.where(m, v, 2)
    np.where(v != 1, 1, 0); np.where(v != 1, m, 0.5); np.where(True, v, np.ones(4)); m.clip(0, 1)
    np.clip(m, v, None); np.clip(m, -1.5, 300); np.clip(v, max=1); np.clip(v, -999, 999); m.round()
    np.round(m, 1); np.round(np.add(m, 12), -1); np.isclose(m, v); np.allclose(m, m)
    np.nan_to_num(v); np.zeros_like(x); np.ones_like(m, "int8"); np.full_like(v, 2.5)
    np.astype(v, "float32"); m.copy(); x.reshape(-1, 6); x.reshape((5, 12)); np.reshape(s, 1)
    m[:0].reshape(2, 0, 3); x.ravel(); m.flatten(); x.transpose(); x.transpose(1, -1, 0)
    np.transpose(x, (2, 0, 1)); x.swapaxes(0, -1); x.mT; m.real; np.moveaxis(x, (0, 1), (-1, 0))
    x[:1].squeeze(0); np.expand_dims(m, (0, -1)); np.atleast_2d(s, v); np.atleast_3d(v)
    np.broadcast_to(v, (2, 3, 4)); np.flip(x); np.flip(x, -2); np.fliplr(m); np.roll(x, 7)
    np.roll(x, (1, -2), (0, 2)); np.tile(m, 2); np.tile(v, (2, 1, 3)); m.repeat(2)
    np.repeat(x, 3, 1); np.pad(m, 1); np.pad(m, ((1, 0), (2, 3)), "reflect")
    np.pad(m, (1, 2), constant_values=(1, 0)); x.take([7, -1]); np.take(x, [[9]], 1, mode="wrap")
    np.take(v, [-2, 9], mode="clip"); np.take_along_axis(x, x.argsort(1, kind="stable")[:1], 1)
    np.triu(x, 1); np.tril(m, -1); np.tril(v); x.diagonal(1, 2, 0); m.trace(-1); np.diag(v, -1)
    np.diag(m); np.concatenate([m, v[None], np.ones((1, 4), "int8")]); np.concatenate((x, m), None)
    np.append(v, 1); np.stack([v, v], -1); np.vstack([m, v]); np.hstack([v, s]); np.dstack([m, m])
    np.column_stack([v, m]); np.split(x, [1, 4], -1); np.diff(x); np.diff(m, 2, 0, prepend=0)
    np.dot(m, v); v.dot(v); np.dot(m, 2); np.dot(m, x); np.matmul(m, x)
    np.matmul(np.ones((2, 4), "int8"), m); np.inner(m, m); np.outer(v, m); np.vdot(m, m)
    np.tensordot(m, m); np.tensordot(x, m, ([1], [0])); np.einsum("ij,j", m, v)
    np.einsum("...jk,jl,l->...k", x, m, v); np.multiply.outer(v, m); np.linalg.matrix_power(m, 0)
    np.linalg.matrix_power(m, 3); np.add(v, 1); np.add(v, 1.5); np.multiply(np.float64(2), v)
    np.subtract(np.arange(4), v); np.divide(v, 2); np.maximum(v, [1, 2, 3, 4])
    np.add(v, v, dtype="float64"); np.less(v, 300); np.greater(v, -1)
    np.less_equal(v, np.arange(-2, 2)); np.equal(v, np.arange(4, dtype="uint64"))
    x.std(0, None, None, 1, True); x.max(0, None, True); np.select([v == 1, m != 0], [2, m], 3)
    v << 2; v >> 1
    """.replace(";", "\n").split("\n"),
]
CALLS = [call.strip() for call in CALLS if call.strip()]
# These need the size of the axis while building.
OF_KNOWN_SIZES = [
    "np.cov(m, v)",
    "np.cov(v, ddof=0)",
    "np.corrcoef(m, rowvar=False)",
    "np.split(m, 2)",
    "np.array_split(x, 3, 2)",
    "np.unstack(m)",
    "v.repeat([1, 0, 2, 1])",
]


def sample(dtype, shape, seed):
    values = np.random.default_rng([zlib.crc32(dtype.encode()), seed]).uniform(-4, 4, shape)
    if dtype == "bool":
        return np.asarray(values > 0)
    return np.asarray(np.abs(values) if dtype[0] == "u" else values).astype(dtype)


def compare(pool, calls, arrays, declare=lambda shape: shape):
    """Each call that NumPy accepts on the arrays must give the same on nodes."""
    nodes = {name: gy.input(name, it.dtype, declare(it.shape)) for name, it in arrays.items()}
    outputs, expected = {}, {}
    for call in calls:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                right = eval(call, {"np": np, **arrays})
        except (TypeError, OverflowError):
            continue
        ours = eval(call, {"np": np, **nodes})
        several = isinstance(right, list | tuple)
        for place, pair in enumerate(zip(ours, right, strict=True) if several else [(ours, right)]):
            outputs[f"{call} {place}"], expected[f"{call} {place}"] = pair[0], np.asarray(pair[1])
    assert len(outputs) > len(calls) // 2
    wrong = []
    for label, actual in pool.run({**outputs, **nodes}, arrays).items():
        right = {**expected, **arrays}[label]
        floats = [it.itemsize for it in (right, *arrays.values()) if it.dtype.kind == "f"]
        tolerance = {2: 1e-2, 4: 1e-5, 8: 1e-12}[min(floats)] if right.dtype.kind == "f" else 0
        same_type = (actual.dtype, actual.shape) == (right.dtype, right.shape)
        close = functools.partial(np.allclose, rtol=tolerance, atol=tolerance, equal_nan=True)
        if not same_type or not (close if tolerance else np.array_equal)(actual, right):
            wrong.append(
                (label, actual.dtype, right.dtype, actual.ravel()[:12], right.ravel()[:12])
            )
    assert wrong == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_and_methods(pool, dtype):
    arrays = {name: sample(dtype, shape, len(shape)) for name, shape in SHAPES.items()}
    compare(pool, CALLS + OF_KNOWN_SIZES, arrays)


def test_sizes_that_only_the_job_tells(pool):
    arrays = {name: sample("float32", shape, 7) for name, shape in SHAPES.items()}
    compare(pool, CALLS, arrays, lambda shape: [None] * len(shape))


def test_nan(pool):
    arrays = {name: sample("float64", shape, 9) for name, shape in SHAPES.items()}
    arrays["x"][1, ::2, 1:3] = arrays["x"][2, 0] = arrays["m"][1, 2] = np.nan
    compare(pool, [call for call in CALLS if "int" not in call], arrays)


def ufunc_calls():
    for name in [*ufuncs._ARITHMETIC, *ufuncs._TESTS, *ufuncs._LOGIC]:
        yield f"np.{name}({'a, b' if getattr(np, name).nin == 2 else 'a'})"


@pytest.mark.parametrize(
    "dtypes",
    [*zip(DTYPES, DTYPES, strict=True), ("int8", "uint8"), ("int32", "float32"), ("bool", "int64")],
    ids="-".join,
)
def test_ufuncs(pool, dtypes):
    # The server refuses to divide integers by zero, and NumPy refuses their negative powers.
    a, b = sample(dtypes[0], (40,), 0), abs(sample(dtypes[1], (40,), 1))
    calls = [call for call in ufunc_calls() if "reciprocal" not in call or a.dtype.kind == "f"]
    compare(pool, calls, {"a": a, "b": np.where(b == 0, b.dtype.type(1), b)})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ufuncs_of_special_values(pool, dtype):
    a, b = np.meshgrid(*[np.array(SPECIAL, dtype)] * 2)
    # No op tells the sign of NaN.
    calls = [call for call in ufunc_calls() if "sign" not in call or call == "np.sign(a)"]
    compare(pool, calls, {"a": a.ravel(), "b": b.ravel()})


def test_small_arguments_keep_their_precision(pool):
    x = np.array([1e-300, -1e-17, 1e-9, 1e-3])
    for function in (np.log1p, np.expm1, np.cbrt):
        np.testing.assert_allclose(pool.run(function(gy.constant(x))), function(x), rtol=1e-14)


def test_attributes():
    x, rows, any_shape = (gy.input("x", "int16", it) for it in ([2, 3], [None, 3], None))
    assert (x.ndim, x.size, x.itemsize, x.nbytes, len(x), np.ndim(x)) == (2, 6, 2, 12, 2, 2)
    assert (rows.ndim, rows.size, np.shape(rows), any_shape.ndim) == (2, None, (None, 3), None)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("np.linalg.svd(x)", "numpy.linalg.svd"),
        ("np.fft.fft(x)", "numpy.fft.fft"),
        ("np.unique(x)", "numpy.unique"),
        ("np.nextafter(x, x)", "numpy.nextafter"),
        ("np.subtract.reduce(x)", "numpy.subtract.reduce"),
        ("np.where(x)", "numpy.where with one argument"),
        ("np.exp(x, np.ones((2, 2)))", "numpy.exp with this `out`"),
        ("np.exp(x, where=True)", "numpy.exp with `where`"),
        ("np.sum(x, 0, None, np.ones(2))", "numpy.sum with this `out`"),
        ("x.reshape(4, order='F')", "numpy.reshape with this `order`"),
        ("np.linalg.norm(x, 2)", "ord=2"),
    ],
)
def test_what_is_not_supported_says_so_by_name(call, words):
    with pytest.raises(gy.UnimplementedError, match=words) as caught:
        eval(call, {"np": np, "x": gy.input("x", "float32", [2, 2])})
    assert isinstance(caught.value, TypeError)


def test_a_method_that_is_not_supported_says_so_by_name():
    with pytest.raises(AttributeError, match=r"ndarray\.nonzero is not supported"):
        gy.input("x").nonzero()


def test_an_operator_converts_nothing_whichever_side_the_array_is_on():
    x = gy.input("x", "float32", [2])
    assert (np.float64(2) * x).dtype == "float32"
    assert (np.float64(2) < x).op == "Greater"
    for other in (np.ones(2), np.ma.array(np.ones(2, "float32"))):
        with pytest.raises(gy.InvalidArgumentError):
            other + x


def test_a_node_runs_by_itself(pool):
    x = gy.input("x", "int32")
    assert pool.run(x.sum(), {"x": [1, 2]}) == 3
    assert pool.run_future(x * 2, {"x": [1, 2]}).result().tolist() == [2, 4]
    assert pool.run(x + 1, {"x": 0}, repeat=5, carry={"out": "x"}, keep="out").numpy() == 5
    assert pool.prepare(-x)({"x": 1})["out"] == -1


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_a_node_of_plain_numbers_takes_the_dtype_beside_it(pool, dtype):
    x, root = gy.constant([1, 3], dtype), gy.sqrt(2.0)
    nodes = [x * root, (1 + root) / 2 - x, x**root, gy.where(x > 2, 0.1, root) * x]
    a, r = np.array([1.0, 3.0]), 2**0.5
    for node, right in zip(nodes, [a * r, (1 + r) / 2 - a, a**r, [r, 0.1] * a], strict=True):
        assert node.dtype == dtype
        np.testing.assert_allclose(pool.run(node), right, rtol=4 * np.finfo(dtype).eps)
    assert root.dtype == "float32"
    with pytest.raises(gy.InvalidArgumentError, match="int32 and float32"):
        gy.input("i", "int32") * root
