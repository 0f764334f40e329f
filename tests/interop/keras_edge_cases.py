"""Keras models with nests, state, Python in their layers and odd data, against Keras itself."""

import collections

import gpuyard as gy
import keras
import numpy as np
import pytest
from interop.keras_cases import assert_same, dense, floats
from keras import layers, ops

ON_TORCH = keras.backend.backend() == "torch"
Pair = collections.namedtuple("Pair", "zeta alpha")
TEN, ONE = np.full((3, 1), 10.0), np.ones((3, 1))


def ordered(zeta, alpha):
    return collections.OrderedDict(zeta=zeta, alpha=alpha)


def of_layers(shape, *stack, dtype="float32"):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *stack])


class Calling(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        return self.function(x)


def assert_as_keras(pool, source, x, model=None, batch_size=4):
    actual = pool.predict(model or source, x, batch_size=batch_size)
    assert_same(actual, source.predict(x, batch_size=batch_size, verbose=0))


NESTS = {
    "ordered": ordered,
    "dict": lambda zeta, alpha: {"zeta": zeta, "alpha": alpha},
    "namedtuple": Pair,
    "list": lambda zeta, alpha: [zeta, alpha],
}


@pytest.mark.parametrize("name", NESTS)
def test_inputs_and_outputs_go_by_name(pool, name):
    zeta, alpha = keras.Input([1], name="zeta"), keras.Input([1], name="alpha")
    nest = NESTS[name]
    model = gy.keras.model(keras.Model(nest(zeta, alpha), nest(zeta - alpha, alpha * 2)))
    expected = nest(np.full((3, 1), 9, "float32"), np.full((3, 1), 2, "float32"))
    backward = collections.OrderedDict(alpha=ONE, zeta=TEN)
    for x in (nest(TEN, ONE), backward, dict(backward), ordered(TEN, ONE), Pair(TEN, ONE)):
        assert_same(pool.predict(model, x), expected)
    nodes = model({"alpha": gy.constant(ONE, "float32"), "zeta": gy.constant(TEN, "float32")})
    assert_same(keras.tree.map_structure(lambda n: pool.run({"y": n})["y"], nodes), expected)


def test_names_inside_nests(pool):
    zeta, alpha, other = (keras.Input([1]) for _ in range(3))
    source = keras.Model({"z": ordered(zeta, alpha), "a": [other]}, (zeta - alpha) * other)
    x = {"a": [ONE * 2], "z": {"alpha": ONE, "zeta": TEN}}
    assert pool.predict(source, x).tolist() == [[18]] * 3


def test_a_subclass_that_is_used_again_with_other_names(pool):
    class Difference(keras.Model):
        def call(self, x):
            return x["zeta"] - x["alpha"] if "zeta" in x else x["a"] * x["b"]

    source = Difference()
    model = gy.keras.model(source)
    for x in (ordered(TEN, ONE), {"zeta": TEN, "alpha": ONE}, ordered(TEN, ONE)):
        assert pool.predict(model, x).tolist() == [[9]] * 3
    assert pool.predict(model, {"a": TEN, "b": ONE}).tolist() == [[10]] * 3
    assert not source.built


def test_new_weights_are_used(pool):
    source, x = dense()
    model = gy.keras.model(source)
    assert_as_keras(pool, source, x, model)
    source.set_weights([weights + floats(*weights.shape) for weights in source.get_weights()])
    assert_as_keras(pool, source, x, model)
    source.compile(keras.optimizers.SGD(5.0), "mse")
    source.train_on_batch(x, floats(len(x), 3))
    assert_as_keras(pool, source, x, model)


def test_unchanged_weights_are_converted_once(pool, monkeypatch):
    source, x = dense()
    model = gy.keras.model(source)
    assert_as_keras(pool, source, x, model)
    monkeypatch.setattr(model, "_convert", lambda *_: pytest.fail("it was converted again"))
    assert_as_keras(pool, source, x[:7], model, batch_size=5)


def test_an_overridden_step_is_followed(pool):
    class Classifier(keras.Model):
        def predict_step(self, data):
            return {"best": ops.max(self(data / 2, training=False), -1)}

    class Own(keras.Model):
        def predict(self, x):
            return super().predict(x) * 2

    x = keras.Input([8])
    y = layers.Dense(3)(x)
    assert_as_keras(pool, Classifier(x, y), floats(9, 8))
    with pytest.raises(gy.FailedPreconditionError, match="its own `predict`"):
        pool.predict(Own(x, y), floats(9, 8))


class Counting(layers.Layer):
    def build(self, shape):
        self.count = self.add_weight(shape=(), initializer="zeros", name="count", trainable=False)

    def call(self, x):
        self.count.assign_add(1.0)
        return x + self.count


class AlwaysDropping(layers.Dropout):
    def call(self, x):
        return super().call(x, training=True)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: layers.LSTM(3, stateful=True), "stateful layer"),
        (lambda: layers.Bidirectional(layers.GRU(3, stateful=True)), "stateful layer"),
        (Counting, "changes the variable.*count"),
        (lambda: AlwaysDropping(0.5, seed=1), "changes its seeds"),
    ],
)
def test_a_model_with_state_is_refused_and_left_as_it_was(pool, make, words):
    source = keras.Sequential([keras.Input(batch_shape=[4, 5, 2]), make()])
    before = [variable.numpy() for variable in source.variables]
    with pytest.raises(gy.FailedPreconditionError, match=words):
        pool.predict(source, floats(4, 5, 2))
    np.testing.assert_equal([variable.numpy() for variable in source.variables], before)


def test_a_model_without_weights_yet_is_refused_and_stays_so(pool):
    source = keras.Sequential([layers.Dense(2)])
    with pytest.raises(gy.FailedPreconditionError, match="not built"):
        pool.predict(source, floats(4, 5))
    assert (source.built, source.weights) == (False, [])


@pytest.mark.skipif(not ON_TORCH, reason="only PyTorch has modes")
def test_pytorchs_modes_and_seed_stay(pool):
    import torch

    source, x = dense()
    source.train().layers[0].eval()
    modes, seed = [module.training for module in source.modules()], torch.get_rng_state()
    pool.predict(source, x)
    assert [module.training for module in source.modules()] == modes
    assert torch.equal(torch.get_rng_state(), seed)


def through_a_view(x):
    y = ops.zeros_like(x)
    y[:, :1] += x[:, :1]
    return x * y.max().item()


OUTSIDE_THE_TRACE = {
    "lookup": lambda: layers.IntegerLookup(vocabulary=[3, 1, 4]),
    "hashing": lambda: layers.Hashing(5),
    "if": lambda: Calling(lambda x: x * 2 if ops.max(x) > 5 else x),
    "cond": lambda: Calling(lambda x: ops.cond(ops.max(x) > 5, lambda: x * 2, lambda: x)),
    "number": lambda: Calling(lambda x: x * int(ops.max(x) // 5)),
    "numpy": lambda: Calling(lambda x: ops.convert_to_tensor(ops.convert_to_numpy(x) // 3)),
    "list": lambda: Calling(lambda x: x + max(x[:, 1].tolist()) // 5),
    "data": lambda: Calling(lambda x: x + x.data // 3),
    "view": lambda: Calling(through_a_view),
    "count": lambda: Calling(lambda x: x + len(x[x > 5])),
}


@pytest.mark.parametrize("name", OUTSIDE_THE_TRACE)
def test_no_value_or_branch_is_baked_in(pool, name):
    source = of_layers([2], OUTSIDE_THE_TRACE[name](), dtype="int32")
    x = np.array([[3, 4], [4, 9]], "int32")
    if not ON_TORCH and name == "cond":
        assert_as_keras(pool, source, x)
        assert_as_keras(pool, source, x[:1])
        return
    with pytest.raises(gy.FailedPreconditionError, match="out of PyTorch" if ON_TORCH else None):
        pool.predict(source, x)


BY_BATCH = {
    "centred": lambda x: x - ops.mean(x, 0),
    "size": lambda x: x * ops.cast(int(x.shape[0]), "float32"),
    "large": lambda x: x * 2 if x.shape[0] > 6 else x,
    "loop": lambda x: ops.stack([x[i] * i for i in range(x.shape[0])]),
}


@pytest.mark.parametrize("name", BY_BATCH)
def test_batches_are_those_of_keras(pool, name):
    source, x = of_layers([2], Calling(BY_BATCH[name])), floats(11, 2)
    expected = np.concatenate([ops.convert_to_numpy(source(part)) for part in (x[:8], x[8:])])
    assert_same(pool.predict(source, x, batch_size=8), expected)


def test_an_output_whose_first_axis_is_not_the_batch(pool):
    x = keras.Input([3])
    source = keras.Model(x, ops.expand_dims(x, 0))
    assert_as_keras(pool, source, floats(4, 3))
    with pytest.raises(gy.InvalidArgumentError, match="batch_size=8"):
        pool.predict(source, floats(8, 3), batch_size=4)


def test_bad_tokens_fail_as_in_keras(pool):
    source = of_layers([2], layers.Embedding(5, 2), dtype="int32")
    model = gy.keras.model(source)
    assert_as_keras(pool, source, np.array([[4, -1]]), model)
    for token in (5, -6):
        with pytest.raises(Exception, match=r"(?i)ind(ex|ices)"):
            source.predict(np.array([[0, token]]), verbose=0)
        with pytest.raises(gy.Error, match=r"(?i)ind(ex|ices)"):
            pool.predict(model, [[0, token]])


ACTIVATIONS = str.split("""
    relu relu6 elu selu gelu silu softplus softsign sigmoid hard_sigmoid hard_silu tanh exponential
    leaky_relu mish log_sigmoid softmax log_softmax
""")


def test_activations_on_edge_values(pool):
    x = keras.Input([2])
    source = keras.Model(x, {name: layers.Activation(name)(x) for name in ACTIVATIONS})
    sizes = np.array([0, 1e-9, 0.5, 3, 20, 100, 1e30, np.inf, np.nan])
    data = np.stack([np.concatenate([sizes, -sizes]), np.ones(18)], 1)
    expected = source.predict(data, verbose=0)
    for run in ("whole", "split") if ON_TORCH else ("auto",):
        actual = pool.predict(gy.keras.model(source, run=run), data)
        for name in ACTIVATIONS:
            np.testing.assert_allclose(actual[name], expected[name], 1e-4, 1e-6, err_msg=name)


LAYERS = {
    "normalization": lambda: layers.Normalization(mean=[1, 2], variance=[4, 9]),
    "rescaling": lambda: layers.Rescaling(0.5, 1),
    "group norm": lambda: layers.GroupNormalization(2),
    "unit norm": layers.UnitNormalization,
    "average pool": lambda: layers.AveragePooling2D(3, 2, "same"),
    "max pool": lambda: layers.MaxPooling2D(3, 2, "same"),
    "strided": lambda: layers.Conv2D(2, 1, strides=4, padding="same"),
    "dilated": lambda: layers.DepthwiseConv2D(2, dilation_rate=2, padding="same"),
    "transposed": lambda: layers.Conv2DTranspose(2, 3, 2, "same"),
    "up": lambda: layers.UpSampling2D(interpolation="bilinear"),
    "resizing": lambda: layers.Resizing(4, 9),
    "cropping": lambda: layers.CenterCrop(3, 4),
    "flipping": layers.RandomFlip,
    "masked": lambda: keras.Sequential(
        [
            layers.Reshape([6, 14]),
            layers.Masking(),
            layers.Bidirectional(layers.GRU(2, dropout=0.5)),
        ]
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(pool, name):
    x = floats(7, 6, 7, 2)
    x[1, 3:] = x[2] = 0
    assert_as_keras(pool, of_layers([6, 7, 2], LAYERS[name]()), x)


def test_ops_whose_plain_export_differs(pool):
    class Ops(keras.Model):
        def call(self, inputs):
            x, whole = inputs
            outputs = [ops.log1p(x * 1e-9) * 1e9, ops.sign(x), ops.erf(x), x // 2.0, whole // 4]
            outputs += [ops.max(x, 1), ops.min(x, 1), ops.max_pool(x[..., None], 2)]
            return outputs + ([ops.argmax(x, 1), ops.argmin(x, 1)] if ON_TORCH else [])

    random = np.random.default_rng(0)
    x = random.choice([0, -0.0, 0.5, -2.5, -7, 3, np.nan, np.inf, -np.inf], (40, 4))
    assert_as_keras(pool, Ops(), [x, random.integers(-9, 9, (40, 4), "int32")], batch_size=40)


@pytest.mark.skipif(not ON_TORCH, reason="it calls PyTorch's own methods")
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_sorting_puts_nan_where_keras_does(pool, dtype):
    class Sorts(keras.Model):
        def call(self, x):
            x = ops.cast(x, dtype)
            values, places = ops.top_k(x, 3)
            # Which of two equal values top_k picks is left open, so its places are looked up.
            outputs = [values, x.gather(1, places), x.sort(1, True).values]
            return outputs + [f(x, axis) for f in (ops.sort, ops.argsort) for axis in (-1, 0)]

    special = [] if dtype == "int32" else [np.nan, np.nan, np.inf, -np.inf, 65504]
    x = np.random.default_rng(0).choice([0, -2.5, -7, 3, *special], (40, 6))
    assert_as_keras(pool, Sorts(), x, batch_size=16)


def test_open_sizes_in_a_larger_graph(pool):
    x, node = floats(7, 9, 2).astype("float32"), gy.input("x", "float32", [None, None, 2])
    source = of_layers([None, 2], layers.Conv1D(3, 2), layers.GlobalAveragePooling1D())
    result = pool.run({"y": gy.keras.model(source)(node)}, {"x": x})
    assert_same(result["y"], source.predict(x, verbose=0))
    with pytest.raises(gy.FailedPreconditionError):
        gy.keras.model(of_layers([None, 2], Calling(BY_BATCH["large"])))(node)


def test_a_new_activation_is_used(pool):
    source, x = of_layers([3], layers.Dense(2, "softmax")), floats(5, 3).astype("float32")
    model = gy.keras.model(source)
    assert_as_keras(pool, source, x, model)
    source.layers[-1].activation = keras.activations.linear
    assert_same(pool.predict(model, x), ops.convert_to_numpy(source(x)))
