"""Tests beside the real TensorFlow, Keras and ONNX Runtime."""

import os

import gpuyard as gy
import pytest

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
os.environ.setdefault("KERAS_BACKEND", "tensorflow")


@pytest.fixture
def pool(server):
    with gy.connect(server.address) as connected:
        yield connected
