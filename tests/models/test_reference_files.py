"""Files that TensorFlow and Keras wrote, against the outputs that TensorFlow gave."""

import json

import gpuyard as gy
import numpy as np
import pytest
from harness import SHARED

FOLDER = SHARED / "tensorflow/graphs"
if not FOLDER.exists():
    pytest.skip(f"the reference graphs are not in {FOLDER}", allow_module_level=True)
INDEX = {entry["name"]: entry for entry in json.loads((FOLDER / "index.json").read_text())}


def files(*patterns):
    return [pytest.param(p, id=p.name) for it in patterns for p in sorted(FOLDER.glob(it))]


def arrays(path, kind):
    with np.load(path.with_suffix(".npz")) as saved:
        return {port["tensor"]: saved[port["npz"]] for port in INDEX[path.stem][kind]}


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("path", files("*.pb", "*.pbtxt"))
def test_a_graph_def(pool, path):
    expected = arrays(path, "fetches")
    feeds = {name.removesuffix(":0"): value for name, value in arrays(path, "feeds").items()}
    result = pool.run(gy.tensorflow.import_graph_def(path, expected), feeds)
    for name, value in expected.items():
        assert_close(result[name], value)
    assert set(INDEX[path.stem]["devices"]) <= {"", *(p.device for p in result.placement)}


@pytest.mark.parametrize(
    ("machine", "run"),
    [
        ("pool", "whole"),
        ("pool", "split"),
        pytest.param("standin", "split", marks=pytest.mark.release_only),
    ],
)
@pytest.mark.parametrize("path", files("*.onnx"))
def test_an_onnx_model(request, path, machine, run):
    (x,), (expected,) = arrays(path, "feeds").values(), arrays(path, "fetches").values()
    pool = request.getfixturevalue(machine)
    result = pool.run(gy.model(path, run=run), {"x": x}, device="/gpu:1")
    assert_close(*result.values(), expected)
    assert {p.device for p in result.placement if p.device} == {"/device:GPU:1"}
