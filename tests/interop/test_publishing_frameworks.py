"""PyTorch modules and Keras models, published and then called with neither library's help."""

import gpuyard as gy
import numpy as np
import pytest
from harness import Server

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def pool():
    with Server("--emulate-gpus", 1) as server, gy.connect(server.address) as connected:
        yield connected


def test_pytorch_modules_with_and_without_an_example(pool):
    import torch

    class Gated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(6, 3)

        def forward(self, x, gate):
            return {"scores": self.linear(x) * gate}

    x, gate = torch.randn(7, 6), torch.randn(7, 3)
    mlp = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Dropout(), torch.nn.Linear(5, 2))
    pool.publish(mlp, "mlp")
    assert mlp.training, "the module is left as it was"
    for rows in (x[:1], x):
        expected = mlp.eval()(rows).detach()
        np.testing.assert_allclose(
            pool.predict(pool.model("mlp"), rows.numpy()), expected, atol=1e-5
        )

    gated = Gated()
    with pytest.raises(gy.InvalidArgumentError, match="example="):
        pool.publish(gated, "gated")
    pool.publish(gated, "gated", example=(x[:4], gate[:4]))
    result = pool.run(pool.model("gated"), {"x": x.numpy(), "gate": gate.numpy()})
    np.testing.assert_allclose(result["scores"], gated(x, gate)["scores"].detach(), atol=1e-5)


def test_a_keras_model_keeps_the_names_that_its_author_gave(pool):
    import keras

    features = keras.Input((300,), name="features")
    hidden = keras.layers.Dense(400, "relu")(features)
    model = keras.Model(features, {"classes": keras.layers.Dense(3, "softmax")(hidden)})
    pool.publish(model, "keras")
    for rows in (1, 9):
        x = RANDOM.standard_normal((rows, 300), "float32")
        expected = model.predict(x, verbose=0)["classes"]
        result = pool.run(pool.model("keras"), {"features": x})
        np.testing.assert_allclose(result["classes"], expected, atol=1e-5)
