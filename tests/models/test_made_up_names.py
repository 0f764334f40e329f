"""A user's names beside those that the Python client gives a model's call and its outputs."""

import gpuyard as gy
import pytest
from models.samples import Classifier


@pytest.mark.parametrize("name", ["model", "model:1", "Model_1", "Model_1:1"])
def test_an_input_may_have_a_name_that_the_client_would_make_up(pool, name):
    sample = Classifier((1, 2, 3))
    labels, probabilities = gy.model(sample.proto)(gy.input(name))
    sample.check(*pool.run({"model": labels, "b": probabilities}, {name: sample.x}).values())
    sample.proto.graph.input[0].name = sample.proto.graph.node[0].input[0] = name
    sample.check(*pool.run(gy.model(sample.proto), {name: sample.x}).values())
