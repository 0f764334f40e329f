"""Each TensorFlow op that is imported, against TensorFlow itself."""

import gpuyard as gy
import numpy as np
import pytest
import tensorflow as tf
from gpuyard._tf_import._ops import CONVERTERS

raw, nn = tf.raw_ops, tf.nn
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, "float32")


X, Y, CUBE, IMAGES = floats(3, 4), floats(3, 4), floats(2, 3, 4), floats(2, 6, 8, 4)
VOLUMES, FILTER, CHANNELS = floats(1, 4, 5, 6, 2), floats(3, 2, 4, 5), floats(4)
X[0, 0] = Y[1, 1] = 0
ODD = np.array([0, -0.0, 1e-9, -1e-9, 0.5, -1, 1.5, 2.5, -30, 30, np.inf, -np.inf, np.nan], "f")
INTS, DIVISORS = np.array([[7, -7, 7, -7, 0], [2, 2, -2, -2, 3]], "int32")
PICKS = np.array([[2, 0], [1, 1]], "int32")
CASES = []
words = str.split


def case(label, function, *inputs):
    CASES.append(pytest.param(function, inputs, id=label))


def raw_case(op, *inputs, **attributes):
    function = getattr(raw, op).__wrapped__
    case(op, lambda *tensors: function(*tensors, **attributes), *inputs)


for op in words("""
    Abs Neg Sign Sqrt Rsqrt Square Reciprocal Inv Exp Expm1 Log Log1p Sin Cos Tan Sinh Cosh Tanh
    Asinh Acosh Atanh Erf Floor Ceil Round Rint IsNan IsInf IsFinite Sigmoid Softplus
    ZerosLike OnesLike
"""):
    raw_case(op, ODD)
for op in words("""
    Elu Selu Erfc
    Relu Relu6 LeakyRelu Softsign Softmax LogSoftmax L2Loss Identity StopGradient Snapshot
    PreventGradient DeepCopy Shape Size Rank
"""):
    raw_case(op, X * 4)
for op in words("""
    Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateMod TruncateDiv Pow Maximum
    Minimum SquaredDifference Less LessEqual Greater GreaterEqual Equal NotEqual
"""):
    raw_case(op, X, Y[0])
    if op not in ("RealDiv", "Pow"):
        raw_case(op, INTS, DIVISORS)
for op in words("""
    DivNoNan MulNoNan Xdivy Xlogy Xlog1py ApproximateEqual ReluGrad TanhGrad SigmoidGrad
"""):
    raw_case(op, X, Y)
for op in ("LogicalAnd", "LogicalOr"):
    raw_case(op, X > 0, Y > 0)
for op in ("Sum", "Mean", "Prod", "Max", "Min", "EuclideanNorm", "Any", "All"):
    data, reduce = CUBE > 0 if op in ("Any", "All") else CUBE, getattr(raw, op)
    for axis, keep in ((1, False), ([0, -1], True), (np.zeros(0, "int32"), False)):
        case(op, lambda x, f=reduce, a=axis, k=keep: f(input=x, axis=a, keep_dims=k), data)
raw_case("LogicalNot", X > 0)
raw_case("ClipByValue", X, np.float32(-0.5), np.float32(0.25))
raw_case("Select", X[:, 1] > 0, X, Y)
raw_case("SelectV2", X[0] > 0, X, Y)
raw_case("CheckNumerics", X, message="")
raw_case("EnsureShape", X, shape=[3, None])
raw_case("PlaceholderWithDefault", X, shape=[3, 4])
raw_case("BiasAdd", IMAGES, CHANNELS)
raw_case("BiasAdd", IMAGES, floats(6), data_format="NCHW")
raw_case("BiasAddV1", X, CHANNELS)
raw_case("MatMul", X, Y, transpose_a=True)
raw_case("MatMul", X, Y, transpose_b=True)
raw_case("BatchMatMul", CUBE, CUBE, adj_x=True)
raw_case("BatchMatMulV2", CUBE, X, adj_y=True)
raw_case("BatchMatMulV3", CUBE, X.T, Tout=tf.float32)
raw_case("SoftmaxCrossEntropyWithLogits", X, nn.softmax(Y).numpy())
raw_case("SparseSoftmaxCrossEntropyWithLogits", X, np.array([3, 0, 1]))
raw_case("MatrixDiag", X)
raw_case("BroadcastArgs", np.array([3, 1], "int32"), np.array([2, 1, 4], "int32"))
raw_case("Gather", X, PICKS)
raw_case("GatherNd", CUBE, PICKS[:, ::-1])
raw_case("SpaceToDepth", IMAGES, block_size=2)
raw_case("DepthToSpace", IMAGES, block_size=2)
raw_case("Conv3D", VOLUMES, floats(2, 3, 2, 2, 3), strides=[1, 1, 2, 1, 1], padding="SAME")
for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
    norm = getattr(raw, op).__wrapped__
    for training in (False, True):
        case(
            op,
            lambda x, c, f=norm, t=training: f(x, c, -c, c / 2, c * c, is_training=t)[0],
            IMAGES,
            CHANNELS,
        )
for padding in ("SAME", "VALID"):
    for op in ("MaxPool", "AvgPool"):
        raw_case(op, IMAGES, ksize=[1, 3, 2, 1], strides=[1, 2, 1, 1], padding=padding)
        raw_case(f"{op}3D", VOLUMES, ksize=[1, 2, 3, 2, 1], strides=[1] * 5, padding=padding)
    raw_case("Conv2D", IMAGES, FILTER, strides=[1, 2, 3, 1], padding=padding)
    raw_case("Conv2D", IMAGES, FILTER, strides=[1] * 4, dilations=[1, 2, 2, 1], padding=padding)
    raw_case("DepthwiseConv2dNative", IMAGES, FILTER, strides=[1, 2, 2, 1], padding=padding)
    case("atrous", lambda x, w, p=padding: nn.atrous_conv2d(x, w, 2, p), IMAGES, FILTER)
    size = [2, 12, 16, 2] if padding == "SAME" else [2, 13, 17, 2]
    case(
        "conv2d_transpose",
        lambda x, w, p=padding, s=size: nn.conv2d_transpose(x, w, s, 2, p),
        IMAGES,
        floats(3, 2, 2, 4),
    )
for mode in ("CONSTANT", "REFLECT", "SYMMETRIC"):
    case("pad", lambda x, m=mode: tf.pad(x, [[1, 0], [2, 3]], m), X)
for options in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
    for resize in (raw.ResizeBilinear, raw.ResizeNearestNeighbor):
        case("resize", lambda x, f=resize, o=options: f(images=x, size=[9, 5], **o), IMAGES)


def loop(x):
    rows = tf.TensorArray(tf.float32, 3)
    total = tf.zeros([4])
    for i in tf.range(3):
        total += x[i]
        rows = rows.write(i, total)
    return rows.stack()


def gradients(x, w):
    with tf.GradientTape() as tape:
        tape.watch(w)
        loss = tf.reduce_mean(tf.tanh(nn.relu(tf.matmul(x, w, transpose_b=True))) ** 2)
    return tape.gradient(loss, w)


for label, function in {
    "add_n": lambda x: (tf.add_n([x, x, -x]), tf.identity_n([x, -x]), tf.shape_n([x, x[0]])),
    "cast": lambda x: [tf.cast(x * 9, t) for t in (tf.int32, tf.bool, tf.float16, tf.float64)],
    "positions": lambda x: (tf.argmax(x, 1), tf.argmin(x, -1, tf.int32)),
    "cumsum": lambda x: (tf.cumsum(x, 2), tf.cumsum(x, 1, exclusive=True, reverse=True)),
    "einsum": lambda x: (tf.einsum("bij,bkj->bik", x, x), tf.tensordot(x, x, [[1], [1]])),
    "reshape": lambda x: (tf.reshape(x, [-1, 2]), tf.reshape(x, [tf.shape(x)[0], -1])),
    "axes": lambda x: (tf.squeeze(x[:1]), tf.expand_dims(x, -2), tf.transpose(x, [1, 2, 0])),
    "joining": lambda x: (tf.concat([x, x], -1), tf.stack([x, -x], 2), tf.tile(x, [2, 1, 3])),
    "old_concat": lambda x: raw.Concat(concat_dim=1, values=[x, x]),
    "parting": lambda x: (tf.unstack(x, axis=1), tf.split(x, 2, 2), tf.split(x, [1, -1], 1)),
    "slices": lambda x: (x[1, ::-1], x[..., None, 1:-1], x[:, -1, ::2], x[0:0], x[-9:9, 2:0:-1]),
    "slice": lambda x: (tf.slice(x, [0, 1, 1], [-1, 2, 1]), x[:, : tf.shape(x)[0]]),
    "reverse": lambda x: tf.reverse(x, [0, -1]),
    "one term": lambda x: (tf.gather_nd(x, [[1], [0]]), tf.raw_ops.AddN(inputs=[x])),
    "gather": lambda x: (tf.gather(x, PICKS, axis=2), tf.gather(x, PICKS, axis=2, batch_dims=1)),
    "filling": lambda x: (tf.fill(tf.shape(x), 2.5), tf.broadcast_to(x[0], [5, 3, 4])),
    "range": lambda x: (tf.range(tf.shape(x)[0]), tf.range(1.0, 2.0, 0.25) * x),
    "one_hot": lambda x: (tf.one_hot(tf.argmax(x, 1), 3), tf.one_hot(PICKS, 3, 5, -1, axis=1)),
    "matrices": lambda x: (tf.linalg.band_part(x, 1, 0), tf.linalg.diag(x), tf.eye(3) @ x),
    "pad_value": lambda x: tf.pad(x, [[0, 0], [1, 1], [0, 2]], constant_values=3),
    "composites": lambda x: (nn.moments(x, [1]), nn.l2_normalize(x, -1), tf.norm(x), nn.gelu(x)),
    "log_sum_exp": lambda x: (tf.reduce_logsumexp(x, 1), nn.silu(x), nn.softmax(x, axis=1)),
    "conv1d": lambda x: nn.conv1d(x, FILTER[0], 1, "SAME"),
    "max_pool_v2": lambda x: raw.MaxPoolV2(
        input=x[None], ksize=[1, 2, 2, 1], strides=[1] * 4, padding="SAME"
    ),
    "cond": lambda x: [tf.cond(s * x[0, 0, 0] > 0, lambda: x + 1, lambda: -x) for s in (1, -1)],
    "call": lambda x: tf.function(lambda a: a * a)(x),
    "loop": lambda x: tf.function(loop)(x[0]),
    "gradients": lambda x: gradients(x[0], x[1]),
}.items():
    case(label, function, CUBE)
case("grouped", lambda x, w: nn.conv2d(x, w, 1, "SAME"), IMAGES, floats(2, 2, 2, 6))
case("explicit", lambda x, w: nn.conv2d(x, w, 1, [[0, 0], [1, 2], [0, 3], [0, 0]]), IMAGES, FILTER)


@pytest.mark.parametrize("open_batch", [False, True], ids=["whole-shape", "open-batch"])
@pytest.mark.parametrize(("function", "arrays"), CASES)
def test_it_gives_what_tensorflow_does(pool, function, arrays, open_batch):
    inputs = {f"x{index}": np.asarray(array) for index, array in enumerate(arrays)}
    nodes = [gy.input(name, array.dtype, array.shape) for name, array in inputs.items()]
    if open_batch:
        nodes[0] = gy.input("x0", arrays[0].dtype, (None, *arrays[0].shape[1:]))
    made = tf.nest.flatten(gy.tensorflow.import_function(function, *nodes))
    result = pool.run({f"y{index}": node for index, node in enumerate(made)}, inputs)
    expected = tf.nest.flatten(function(*map(tf.constant, arrays)))
    for actual, wanted in zip(result.values(), expected, strict=True):
        tolerance = 1e-12 if arrays[0] is ODD else 1e-5
        np.testing.assert_allclose(actual, wanted.numpy(), 2e-5, tolerance, strict=True)


def test_random_ops(pool):
    draws = gy.tensorflow.import_function(
        lambda: {"uniform": tf.random.uniform([10_000], 2, 4), "normal": tf.random.normal([10_000])}
    )
    uniform, normal = (pool.run(draws)[name] for name in ("uniform", "normal"))
    assert 2 <= uniform.min() < 2.01 < 3.99 < uniform.max() <= 4
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.06)


def test_a_functions_variables_are_read_and_its_devices_kept(pool):
    weights = tf.Variable(Y)

    @tf.function
    def layer(x, scale):
        with tf.device("/gpu:1"):
            return tf.matmul(x, weights, transpose_b=True) * scale

    result = pool.run({"y": gy.tensorflow.import_function(layer, gy.constant(X), scale=2.0)})
    np.testing.assert_allclose(result["y"], X @ Y.T * 2, atol=1e-5)
    assert {p.device for p in result.placement if p.op == "MatMul"} == {"/device:GPU:1"}


def test_what_cannot_be_imported_is_listed_with_the_way_round():
    x = gy.input("x", "float32", [4, 4])
    with pytest.raises(gy.FailedPreconditionError, match=r"Cholesky.*Svd.*ONNX"):
        gy.tensorflow.import_function(lambda a: tf.linalg.svd(tf.linalg.cholesky(a))[0], x)
    with pytest.raises(gy.InvalidArgumentError, match=r"While.*times that this loop runs.*ONNX"):
        gy.tensorflow.import_function(
            lambda a: tf.while_loop(lambda b: b[0, 0] < 9, lambda b: [b * 2], [a]), x
        )


def test_every_converter_is_for_a_real_op():
    assert [op for op in CONVERTERS if not hasattr(raw, op)] == []
