"""Small ONNX models, and what they should give."""

import re

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper


def parsed(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


class Layers:
    """y = tanh(...tanh(x @ w0)... @ wN)"""

    def __init__(self, count=2, width=64, seed=0):
        random = np.random.default_rng(seed)
        self.weights = [
            random.standard_normal((width, width), "float32") / np.float32(width**0.5)
            for _ in range(count)
        ]
        self.x = random.standard_normal((5, width), "float32")
        names = ["x", *(f"h{i}" for i in range(1, count)), "y"]
        body = " ".join(
            f"p{i} = MatMul({names[i]}, w{i}) {names[i + 1]} = Tanh(p{i})" for i in range(count)
        )
        self.proto = parsed(
            f"layers (float[N, {width}] x) => (float[N, {width}] y) {{ {body} }}",
            **{f"w{i}": weight for i, weight in enumerate(self.weights)},
        )

    def expected(self, x):
        for weight in self.weights:
            x = np.tanh(x.astype(float) @ weight)
        return x

    def check(self, y, x=None):
        np.testing.assert_allclose(y, self.expected(self.x if x is None else x), atol=2e-5)

    def save(self, path, **external):
        copy = onnx.ModelProto.FromString(self.proto.SerializeToString())
        onnx.save(copy, path, save_as_external_data=bool(external), **external)
        return path


POSITIVES = parsed("""
    positives (float[N] x) => (int64[1, M] places) {
        zero = Constant <value = float {0}> ()
        above = Greater(x, zero)
        places = NonZero(above)
    }""")

DOUBLING = parsed("""
    doubling (float[N] x, int64 times) => (float[N] y) {
        y = Loop(times, , x) <body = step (int64 i, bool go, float[N] a) => (bool on, float[N] b) {
            on = Identity(go)
            b = Add(a, a)
        }>
    }""")

SUM_AND_DIFFERENCE = parsed("""
    both (float[N] a, float[N] b) => (float[N] sum, float[N] difference) {
        sum = Add(a, b)
        difference = Sub(a, b)
    }""")


class Classifier:
    """Logistic regression as scikit-learn's exporter writes it: labels, and a ZipMap's output.

    `labels` are all integers or all strings. The columns follow their order, sorted or not.
    """

    def __init__(self, labels=("setosa", "versicolor", "virginica"), features=4):
        random = np.random.default_rng(0)
        self.labels = list(labels)
        self.weights = random.standard_normal((len(labels), features), "float32")
        self.x = random.standard_normal((7, features), "float32")
        text = isinstance(labels[0], str)
        label_type = onnx.TensorProto.STRING if text else onnx.TensorProto.INT64
        linear = helper.make_node(
            "LinearClassifier",
            ["X"],
            ["output_label", "probabilities"],
            domain="ai.onnx.ml",
            coefficients=self.weights.ravel().tolist(),
            intercepts=[0.0] * len(labels),
            post_transform="SOFTMAX",
            **{"classlabels_strings" if text else "classlabels_ints": self.labels},
        )
        zip_map = helper.make_node(
            "ZipMap",
            ["probabilities"],
            ["output_probability"],
            domain="ai.onnx.ml",
            **{"classlabels_strings" if text else "classlabels_int64s": self.labels},
        )
        number = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
        maps = helper.make_sequence_type_proto(helper.make_map_type_proto(label_type, number))
        graph = helper.make_graph(
            [linear, zip_map],
            "classifier",
            [helper.make_tensor_value_info("X", onnx.TensorProto.FLOAT, [None, features])],
            [
                helper.make_tensor_value_info("output_label", label_type, [None]),
                helper.make_value_info("output_probability", maps),
            ],
        )
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 1)]
        self.proto = helper.make_model(graph, ir_version=9, opset_imports=opsets)

    def expected(self, x):
        """The labels as a list, and the probabilities."""
        odds = np.exp(np.asarray(x, float) @ self.weights.T)
        return [self.labels[i] for i in odds.argmax(1)], odds / odds.sum(1, keepdims=True)

    def check(self, labels, probabilities, x=None):
        right_labels, right_probabilities = self.expected(self.x if x is None else x)
        assert list(labels) == right_labels
        np.testing.assert_allclose(probabilities, right_probabilities, atol=1e-5)

    def save(self, path):
        onnx.save(self.proto, path)
        return path


WITH_A_SEQUENCE = parsed("""
    pieces (float[N] x) => (seq(float) pieces, float[N] y) {
        pieces = SplitToSequence(x)
        y = Neg(x)
    }""")


def external_tensor(name, shape, location, **more):
    tensor = helper.make_tensor(name, onnx.TensorProto.FLOAT, [0], [])
    tensor.dims[:] = shape
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **more}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def call_of(result, name="model"):
    (entry,) = [p for p in result.placement if p.node == name]
    return entry


def model_workers(server):
    return [int(pid) for pid in re.findall(r"started model worker (\d+)", server.log())]
