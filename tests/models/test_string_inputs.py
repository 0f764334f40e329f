"""Models that take strings."""

import gpuyard as gy
import numpy as np
import onnx.reference
import pytest
from models.samples import parsed

JOIN = parsed("m (string[] a, string[] b) => (string[] y) { y = StringConcat(a, b) }", opset=20)
for port in (*JOIN.graph.input, *JOIN.graph.output):
    port.type.tensor_type.ClearField("shape")
PARSE = parsed("m (string[N, 2] text) => (float[N, 2] y) { y = Cast<to=1>(text) }")


@pytest.mark.parametrize("a", ["one", ["", ""], [["größe", "a\0b"], ["x" * 5000, "🙂"]]], ids=len)
def test_strings_reach_the_model_exactly(pool, a):
    got = pool.run(gy.model(JOIN), {"a": a, "b": "!"})["y"]
    (expected,) = onnx.reference.ReferenceEvaluator(JOIN).run(
        None, {"a": np.array(a), "b": np.array("!")}
    )
    assert got.tolist() == expected.tolist()


def test_numbers_come_of_strings_in_an_array(pool):
    model = gy.model(PARSE)
    assert pool.run(model, {"text": np.array([["1.5", "-200"]])})["y"].tolist() == [[1.5, -200]]
    assert pool.run(model, {"text": np.empty((0, 2), str)})["y"].shape == (0, 2)


@pytest.mark.parametrize(
    ("text", "words"),
    [([[1, 2]], "array of str"), ([["a\0", "b"]], "zero byte"), (["1", "2"], "shape")],
)
def test_other_inputs_are_refused(pool, text, words):
    with pytest.raises(gy.InvalidArgumentError, match=words):
        pool.run(gy.model(PARSE), {"text": text})
