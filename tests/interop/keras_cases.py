"""Keras models against their own `predict`. Keras picks its back end once, as it is imported."""

import gpuyard as gy
import keras
import numpy as np
import pytest
from keras import layers

RANDOM = np.random.default_rng(0)
RUNS = ["whole", "split"] if keras.backend.backend() == "torch" else ["auto"]


def floats(*shape):
    return RANDOM.standard_normal(shape)


def dense():
    stack = [layers.Dense(16, "relu"), layers.Dropout(0.5), layers.Dense(3, "softmax")]
    return keras.Sequential([keras.Input([8]), *stack]), floats(37, 8)


def convolutional():
    stack = [
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.BatchNormalization(moving_mean_initializer="uniform"),
        layers.MaxPooling2D(),
        layers.SeparableConv2D(4, 2, strides=2),
        layers.GlobalAveragePooling2D(),
        layers.Dense(2),
    ]
    return keras.Sequential([keras.Input([12, 12, 3]), *stack]), floats(11, 12, 12, 3)


def attention():
    tokens = keras.Input([6], dtype="int32")
    x = layers.Embedding(20, 8)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    return keras.Model(tokens, layers.Dense(4, "gelu")(x)), RANDOM.integers(0, 20, (11, 6))


def recurrent():
    stack = [layers.LSTM(4, return_sequences=True), layers.GRU(3)]
    return keras.Sequential([keras.Input([5, 2]), *stack]), floats(11, 5, 2)


def named_ports():
    a, b = keras.Input([2], name="a"), keras.Input([3], name="b")
    both = layers.Concatenate()([a, b])
    model = keras.Model({"b": b, "a": a}, {"z": layers.Dense(1)(both), "both": both})
    return model, {"a": floats(11, 2), "b": floats(11, 3)}


def subclassed():
    class Doubler(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(2)

        def call(self, inputs):
            return [self.dense(inputs[0]) * 2, inputs[1] + 1]

    return Doubler(), [floats(11, 3), floats(11, 1), floats(11, 2)]  # It ignores the last.


def assert_same(actual, expected):
    keras.tree.assert_same_structure(actual, expected)
    for ours, theirs in zip(*map(keras.tree.flatten, (actual, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(
    "make", [dense, convolutional, attention, recurrent, named_ports, subclassed]
)
def test_predict(pool, make, run):
    source, x = make()
    expected, model = source.predict(x, verbose=0), gy.keras.model(source, run=run)
    assert_same(pool.predict(model, x, device="/gpu:1", batch_size=4), expected)
    assert_same(pool.predict(model, x, batch_size=3), expected)


def test_a_file_and_the_one_line(pool, tmp_path):
    source, x = dense()
    source.save(tmp_path / "m.keras")
    for model in (gy.keras.model(tmp_path / "m.keras"), source):
        assert_same(pool.predict(model, x, device="/gpu:1"), source.predict(x, verbose=0))
    with pytest.raises(gy.Error, match="gpu:7"):
        pool.predict(source, x, device="/gpu:7")


def test_inside_a_graph(pool):
    source, x = dense()
    with gy.device("/gpu:1"):
        scores = gy.keras.model(source)(gy.input("x", "float32", [None, 8]))
    result = pool.run({"class": gy.arg_max(scores, 1)}, {"x": x.astype("float32")})
    assert result["class"].tolist() == source.predict(x, verbose=0).argmax(1).tolist()
    assert {p.device for p in result.placement if p.op in ("Model", "MatMul")} == {"/device:GPU:1"}


def test_bad_files_and_inputs(pool, tmp_path):
    (tmp_path / "cut.keras").write_bytes(b"PK\3\4")
    for name in ("cut.keras", "absent.keras"):
        with pytest.raises(gy.Error, match=name):
            gy.keras.model(tmp_path / name)
    source, x = named_ports()
    with pytest.raises(gy.InvalidArgumentError, match="one number of samples"):
        pool.predict(source, {**x, "b": x["b"][1:]})
    with pytest.raises(gy.InvalidArgumentError, match=r"inputs are \['a', 'b'\]"):
        pool.predict(source, {"a": x["a"]})
    with pytest.raises(gy.Error, match="8"):
        pool.predict(dense()[0], floats(2, 5))


def test_batches_with_labels_stream_and_outputs_can_be_chosen(pool):
    x = keras.Input([3])
    model = keras.Model(x, [layers.Dense(2, name="a")(x), layers.Dense(1, name="b")(x)])
    samples = floats(7, 3)
    _, expected = model.predict(samples, verbose=0)
    batches = [(part, np.zeros(len(part))) for part in np.split(samples, [4])]
    np.testing.assert_allclose(pool.predict(model, batches, outputs="b"), expected, atol=1e-5)
    parts = list(pool.predict(model, samples, batch_size=4, outputs=1, stream=True))
    assert [len(part) for part in parts] == [4, 3]
    np.testing.assert_allclose(np.concatenate(parts), expected, atol=1e-5)
