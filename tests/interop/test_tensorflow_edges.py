"""Imported ops against TensorFlow, on edge values and on seeded random shapes and indices."""

import math

import numpy as np
import pytest
import tensorflow as tf
from interop.tensorflow_judge import assert_agree, assert_close, in_gpuyard, in_tensorflow

raw, words = tf.raw_ops, str.split
FLOATS = ["float32", "float64", "float16", tf.bfloat16.as_numpy_dtype]
INTEGERS = ["int32", "int64", "int8", "uint8"]
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")


def op_named(name):
    return getattr(raw, name).__wrapped__


def edges(dtype):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min + 1, limits.max, 1, 2, 3, 7, -1, -2, -7, 0]).astype(dtype)
    sizes = [0, 1e-12, 1e-4, 0.3, 0.5, 0.999, 1, 1.001, 1.5, 2.5, 4, 9, 11, 17, 30, 89, 1e4, np.inf]
    large = {"float32": [1e25, 3e38], "float64": [20, 710, 1e200, 1.7e308]}
    sizes = np.array(sizes + large.get(np.dtype(dtype).name, []))
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


def supported(function, *arrays):
    """TensorFlow lacks some ops for some dtypes."""
    return not isinstance(in_tensorflow(function, [np.ones_like(a) for a in arrays]), Exception)


UNARY = words("""
    Abs Neg Sign Sqrt Rsqrt Square Reciprocal Exp Expm1 Log Log1p Sin Cos Tan Sinh Cosh Tanh Asinh
    Acosh Atanh Erf Erfc Floor Ceil Round Rint IsNan IsInf IsFinite Sigmoid Softplus Softsign Relu
    Relu6 Elu Selu LeakyRelu ZerosLike OnesLike
""")
BINARY = words("""
    AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateMod TruncateDiv Pow Maximum Minimum
    SquaredDifference Less LessEqual Greater GreaterEqual Equal NotEqual DivNoNan MulNoNan Xdivy
    Xlogy Xlog1py ApproximateEqual ReluGrad TanhGrad SigmoidGrad
""")


@pytest.mark.parametrize("op", UNARY)
def test_a_function_of_one_number(pool, op):
    # TensorFlow's own Elu loses its digits near 0, and its Round makes every integer 0.
    atol = 0.1 * (op in ("Elu", "Selu"))
    for dtype in FLOATS + INTEGERS * (op != "Round"):
        if supported(op_named(op), edges(dtype)):
            assert_agree(pool, op_named(op), edges(dtype), atol=atol, ways=["open sizes"])


@pytest.mark.parametrize("op", BINARY)
def test_a_function_of_two_numbers(pool, op):
    for dtype in FLOATS + INTEGERS:
        a, b = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))
        if op == "FloorDiv":  # TensorFlow flushes a subnormal quotient to 0 before it floors.
            usable = np.abs(b.astype("float64")) < 1e20
            a, b = a[usable], b[usable]
        if supported(op_named(op), a, b):
            assert_agree(pool, op_named(op), a, b, ways=["open sizes"])
            if dtype in INTEGERS:  # Without the divisors and powers that fail the whole call.
                usable = b > 0 if op == "Pow" else b != 0
                assert_agree(pool, op_named(op), a[usable], b[usable], ways=["open sizes"])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erfc_keeps_its_digits(pool, dtype):
    x = np.linspace(-3, 9 if dtype == "float32" else 26, 500).astype(dtype)
    (actual,) = in_gpuyard(pool, tf.math.erfc, [x], "session")
    assert_close(actual, np.array([math.erfc(each) for each in x], dtype))
    (log,) = in_gpuyard(pool, lambda: tf.math.log(tf.math.erfc(4.0)), [], "session")
    assert log == pytest.approx(-17.9878, abs=1e-4)


def test_casts(pool):
    for source in FLOATS + INTEGERS:
        x = edges(source)
        # C++ leaves a float's cast undefined where the integer cannot hold it.
        fitting = x if source in INTEGERS else x[(x > -1) & (x < 100)]
        assert_agree(pool, lambda a: [tf.cast(a, to) for to in [*FLOATS, "bool"]], x)
        assert_agree(pool, lambda a: [tf.cast(a, to) for to in INTEGERS], fitting)


REDUCTIONS = {
    **{op: op_named(op) for op in words("Sum Mean Prod Max Min EuclideanNorm ArgMax ArgMin")},
    "Cumsum": tf.cumsum,
    "Softmax": tf.nn.softmax,
    "LogSoftmax": tf.nn.log_softmax,
    "LogSumExp": tf.reduce_logsumexp,
}


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions(pool, op):
    random = np.random.default_rng(1)
    odd = random.choice([0, -0.0, 1, -2, 3, 3, np.inf, -np.inf, np.nan], (60, 3))
    cases = [odd.astype("float32"), np.zeros((0, 3), "float32"), np.zeros((3, 0), "float32")]
    cases += [np.full((2, 300), 20, "float16")] * (op in ("Mean", "Softmax"))
    if op in ("Sum", "Mean", "Prod", "Max", "Min", "ArgMax", "ArgMin", "Cumsum"):
        cases += [random.choice(edges(dtype), (20, 3)) for dtype in INTEGERS]
    for x in cases:
        assert_agree(pool, lambda a: REDUCTIONS[op](a, 1), x, atol=1, ways=["session"])


def test_losses_clipping_and_pools_on_edge_values(pool):
    random = np.random.default_rng(2)
    x, y = random.choice([0, 1, -2, 90, np.inf, -np.inf, np.nan], (2, 80, 3)).astype("float32")
    labels = random.integers(0, 3, 80)
    images = x.reshape(1, 10, 8, 3)
    assert_agree(pool, op_named("SparseSoftmaxCrossEntropyWithLogits"), x, labels, atol=1)
    one_hot = np.eye(3, dtype="float32")[labels]
    assert_agree(pool, op_named("SoftmaxCrossEntropyWithLogits"), x, one_hot, atol=1)
    assert_agree(pool, op_named("ClipByValue"), x, np.float32(-1), np.float32(1))
    assert_agree(pool, lambda a, b: tf.matmul(a, b, transpose_b=True), x, y)
    assert_agree(pool, lambda a: tf.nn.avg_pool2d(a, 2, 1, "SAME"), images)
    assert_agree(pool, lambda a: tf.nn.max_pool2d(a, 2, 1, "SAME"), images)


RANGES = [(0, 1, 0.01), (0, 1, 0.1), (1, 0, -0.01), (0.1, 0.4, 0.1), (-3, 7, 0.001), (2, 2, 1)]
RANGES += [(0, 1, -1), (1, 0, 1), (0, 1, 0), (5, -5, -3), (0, 0.3, 0.1), (1, 1.3, 0.1)]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_ranges(pool, dtype):
    random = np.random.default_rng(3)
    drawn = [
        (start, start + step * random.integers(1, 60), step)
        for start, step in random.integers(-30, 30, (12, 2)) / 10
    ]
    for bounds in np.array(RANGES + drawn).astype(dtype):
        expected = assert_agree(pool, op_named("Range"), *bounds, atol=1, ways=["open sizes"])
        if not isinstance(expected, Exception):
            assert_agree(pool, lambda b=bounds: tf.range(*b), atol=1, ways=["session"])


def test_a_hundred_steps_and_linspace(pool):
    (steps,) = in_gpuyard(pool, lambda: tf.range(0.0, 1.0, 0.01), [], "session")
    assert steps.shape == (100,)
    for count in (1, 2, 101):
        for ends in (np.float32([0, 1]), np.float64([3, -0.7])):
            assert_agree(
                pool, lambda a, b, n=count: tf.linspace(a, b, n), *ends, atol=1, ways=["session"]
            )


class Draw:
    """Arguments that are mostly valid, and otherwise just outside."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def ints(self, low, high, *shape):
        return np.asarray(self.random.integers(low, high + 1, shape), "int32")

    def mostly(self, usual, low, high):
        """`usual`, or a third of the time a copy with one element from `low` to `high`."""
        usual = np.array(usual, "int32")
        if usual.size and self.random.random() < 1 / 3:
            usual.flat[self.random.integers(usual.size)] = self.ints(low, high)
        return usual

    def floats(self, *shape):
        return self.random.standard_normal(shape, "float32")

    def near(self, *shape):
        return self.floats(*self.mostly(shape, 0, 1))

    def indices(self, size, *shape):
        return self.mostly(self.ints(0, size - 1, *shape), -size, 2 * size)


def window(d, padding):
    size, stride = (d.ints(1, 3, 2).tolist() for _ in range(2))
    return size, stride, d.floats(2, *d.ints(3, 7, 2), 2), padding


def convolution(d, padding):
    size, stride, x, _ = window(d, padding)
    weights = d.floats(*size, 2, 3)
    return lambda a: tf.nn.conv2d(a, weights, stride, padding), x


def transposed_convolution(d, padding):
    size, stride, x, _ = window(d, padding)
    weights = d.floats(*size, 2, 3)
    y = tf.nn.conv2d(x, weights, stride, padding).numpy()
    return lambda a: tf.nn.conv2d_transpose(a, weights, x.shape, stride, padding), y


def pools(d, padding):
    size, stride, x, _ = window(d, padding)
    return lambda a: [f(a, size, stride, padding) for f in (tf.nn.max_pool, tf.nn.avg_pool)], x


def strided(d):
    step = int(d.random.choice([-2, -1, 1, 2]))
    return lambda x, a, b: x[..., a:b:step], d.near(2, 4), d.ints(-7, 7), d.ints(-7, 7)


def mirrored(d, mode):
    pads = d.mostly(d.ints(0, 2, 2, 2), 3, 5)
    return lambda x: tf.pad(x, pads, mode), d.floats(3, 4)


def resized(d):
    size, method = d.ints(1, 9, 2), str(d.random.choice(["bilinear", "nearest"]))
    x = d.floats(1, *d.ints(1, 6, 2), 2)
    return lambda a: tf.image.resize(tf.reshape(a, x.shape), size, method), x


DRAWN = {
    "gather": lambda d: (tf.gather, d.near(4, 2), d.indices(4, 3)),
    "gather axis": lambda d: (lambda x, i: tf.gather(x, i, axis=-1), d.floats(2, 4), d.indices(4)),
    "gather batch": lambda d: (
        lambda x, i: tf.gather(x, i, batch_dims=1),
        d.floats(3, 2),
        d.indices(2, 3, 1),
    ),
    "gather_nd": lambda d: (
        lambda x, i: tf.gather_nd(x, tf.reshape(i, [-1, 2])),
        d.floats(3, 3, 2),
        d.indices(3, 2),
    ),
    "embedding": lambda d: (tf.nn.embedding_lookup, d.floats(4, 2), d.indices(4, 2, 2)),
    "element": lambda d: (lambda x, i: x[:, i], d.near(2, 3), d.ints(-5, 4)),
    "strided": strided,
    "slice": lambda d: (
        lambda x, a, n: tf.slice(x, tf.reshape(a, [2]), tf.reshape(n, [2])),
        d.floats(3, 4),
        d.mostly(d.ints(0, 1, 2), -2, 5),
        d.mostly(d.ints(-1, 2, 2), -3, 5),
    ),
    "labels": lambda d: (
        op_named("SparseSoftmaxCrossEntropyWithLogits"),
        d.near(2, 3),
        d.indices(3, 2),
    ),
    "one_hot": lambda d: (tf.one_hot, d.indices(3, 4), d.ints(-1, 4)),
    "pad": lambda d: (
        lambda x, p: tf.pad(x, tf.reshape(p, [2, 2])),
        d.near(2, 3),
        d.mostly(d.ints(0, 2, 4), -2, -1),
    ),
    "reflect": lambda d: mirrored(d, "REFLECT"),
    "symmetric": lambda d: mirrored(d, "SYMMETRIC"),
    "tile": lambda d: (tf.tile, d.near(2, 3), d.ints(-1, 3, 2)),
    "split": lambda d: (lambda x: tf.split(x, 3), d.floats(d.ints(0, 9), 2)),
    "split sizes": lambda d: (lambda x: tf.split(x, [2, -1, 1]), d.floats(d.ints(1, 6))),
    "unstack": lambda d: (lambda x: tf.unstack(x, 2), d.near(2, 3)),
    "reshape": lambda d: (tf.reshape, d.near(2, 3), d.mostly([3, -1], -2, 4)),
    "broadcast": lambda d: (tf.broadcast_to, d.near(2, 3), d.mostly([2, 2, 3], 0, 1)),
    "fill": lambda d: (tf.fill, d.ints(-1, 3, 2), d.floats()),
    "band": lambda d: (tf.linalg.band_part, d.floats(3, 4), d.ints(-2, 4), d.ints(-2, 5)),
    "concat": lambda d: (lambda a, b: tf.concat([a, b], 1), d.near(2, 3), d.floats(2, 1)),
    "stack": lambda d: (lambda a, b: tf.stack([a, b]), d.near(2, 3), d.floats(2, 3)),
    "add_n": lambda d: (lambda a, b: tf.add_n([a, b]), d.near(2, 3), d.near(2, 3)),
    "bias": lambda d: (tf.nn.bias_add, d.near(2, 3), d.near(3)),
    "select": lambda d: (op_named("Select"), d.near(2) > 0, d.near(2, 3), d.floats(2, 3)),
    "matmul": lambda d: (tf.matmul, d.near(2, 3), d.near(3, 2)),
    "einsum": lambda d: (
        lambda a, b: tf.einsum("ij,ij->i", a, b),
        d.floats(*d.mostly([2, 3], 1, 1)),
        d.floats(2, 3),
    ),
    "resize": resized,
    **{
        f"{make.__name__} {padding}": lambda d, make=make, padding=padding: make(d, padding)
        for make in (convolution, transposed_convolution, pools)
        for padding in ("SAME", "VALID")
    },
}


@pytest.mark.parametrize("name", DRAWN)
def test_random_shapes_and_indices(pool, name):
    draw = Draw(4)
    outcomes = [assert_agree(pool, *DRAWN[name](draw), atol=1) for _ in range(16)]
    assert not all(isinstance(outcome, Exception) for outcome in outcomes)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_bitwise_ops(pool, dtype):
    def every_op(x, y):
        bits = tf.bitwise
        binary = (bits.bitwise_and, bits.bitwise_or, bits.bitwise_xor, bits.left_shift)
        return [bits.invert(x), bits.right_shift(x, y), x + 6, *(op(x, y) for op in binary)]

    x = np.array([0, 1, 5, -1, -100, 2**62 + 77]).astype(dtype)
    assert_agree(pool, every_op, x[:, None], np.array([0, 1, 7, 31, 70, -2]).astype(dtype))


@pytest.mark.parametrize("places", [[0, 2, 2], [3, 0, 1], [0, -1, 1], [4, 0, 1]])
def test_scatters(pool, places):
    data, places = np.arange(8.0).reshape(4, 2), np.array(places)
    for op in (tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_sub, tf.tensor_scatter_nd_max):
        assert_agree(pool, lambda x, i, op=op: op(x, tf.reshape(i, [-1, 1]), -x[1:]), data, places)
    assert_agree(
        pool, lambda x, i: tf.scatter_nd(tf.reshape(i, [-1, 1]), x, [4, 2]), data[1:], places
    )
    for op in (tf.math.unsorted_segment_sum, tf.math.unsorted_segment_prod):
        assert_agree(pool, lambda x, i, op=op: op(x, i, 4), data[1:], places)
    assert_agree(pool, lambda x, n: tf.reverse_sequence(x, n, 0, 1), np.eye(3) + places, places)


def test_sorts_scans_and_angles(pool):
    x = np.random.default_rng(1).integers(-3, 4, (3, 7)).astype("float32")
    assert_agree(
        pool, lambda x: [*tf.math.top_k(x, 3), tf.sort(x, 0), tf.argsort(x, stable=True)], x
    )
    assert_agree(pool, lambda x: tf.math.top_k(x, 8), x)
    assert_agree(pool, lambda x: tf.math.cumprod(x, 1, exclusive=True, reverse=True), x)
    assert_agree(
        pool, lambda x: [tf.asin(x / 2), tf.acos(x / 2), tf.atan(x), tf.atan2(x, x[:1])], x
    )


@pytest.mark.parametrize(("padding", "size"), [("SAME", 5), ("SAME", 6), ("VALID", 8)])
def test_transposed_convolutions_in_three_dimensions(pool, padding, size):
    x, w = (
        np.random.default_rng(2).normal(size=s).astype("float32")
        for s in [(2, 3, 3, 3, 4), (3, 3, 3, 2, 4)]
    )
    shape = [2, size, size, size, 2]
    assert_agree(pool, lambda x: tf.nn.conv3d_transpose(x, w, shape, 2, padding), x, atol=10)
