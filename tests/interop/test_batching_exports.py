"""Models as PyTorch's two exporters write them are batched, and give PyTorch's answers."""

import gpuyard as gy
import numpy as np
import pytest
import torch
from models.crowds import together, was_batched
from torch import nn


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 8, batch_first=True)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.norm = nn.LayerNorm(8)

    def forward(self, x):
        x = self.lstm(x)[0]
        x = self.norm(x + self.attention(x, x, x)[0])
        return x[torch.arange(x.shape[0]), x[..., 0].argmax(-1)]


def encoder():
    return nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)


def images():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16, 3), nn.Softmax(-1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "shape", "dynamo"),
    [(Sequences, (5, 8), False), (images, (3, 6, 6), False), (encoder, (5, 8), True)],
)
def test_an_export_with_a_dynamic_batch_size_is_batched(pool, tmp_path, make, shape, dynamo):
    torch.manual_seed(0)
    module, path = make().eval(), tmp_path / "model.onnx"
    sizes = {"dynamic_shapes": [{0: "N"}]} if dynamo else {"dynamic_axes": {"x": {0: "N"}}}
    example = (torch.randn(2, *shape),)
    torch.onnx.export(module, example, path, input_names=["x"], dynamo=dynamo, **sizes)
    model = gy.model(path)
    info = pool.load(model)
    assert info.batched, info.batching_reason
    inputs = [torch.randn(rows, *shape) for rows in (1, 2, 1, 1, 1)]
    step = pool.prepare(model, device="/cpu:0")
    results = together(pool, step, [{"x": x.numpy()} for x in inputs])
    pool.unload(info)
    assert sum(map(was_batched, results)) > 1
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_allclose(*result.values(), module(x).detach().numpy(), atol=1e-4)
