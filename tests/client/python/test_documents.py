"""The examples, and the code in the documents."""

import re

import numpy as np
import pytest
from client.python.support import python
from harness import ROOT, python_blocks

pytestmark = pytest.mark.release_only


def test_two_towers(server):
    output = python(ROOT / "examples/python/two_towers.py", address=server.address)
    assert output.startswith("[[ 44.  56.]\n [ 98. 128.]]\n")
    assert re.findall(r"MatMul +(\S+)", output) == ["/device:GPU:0", "/device:GPU:1"]


def test_matrix_powers(server):
    output = python(ROOT / "examples/python/matrix_powers.py", 64, address=server.address)
    random = np.random.default_rng(0)
    matrices = [random.random((64, 64), dtype=np.float32).astype(float) for _ in "AB"]
    expected = sum(np.linalg.matrix_power(matrix, 11) for matrix in matrices)[0, 0]
    values, devices = zip(*re.findall(r"= (\S+), .* on (.*)", output), strict=True)
    assert [float(value) for value in values] == pytest.approx([expected] * 3, rel=1e-5)
    assert devices[:2] == ("/device:GPU:0", "/device:GPU:0, /device:GPU:1")


def test_power_iteration(server):
    output = python(ROOT / "examples/python/power_iteration.py", address=server.address)
    found, iterations, expected = map(float, re.findall(r"[\d.]+", output))
    assert found == pytest.approx(expected, rel=1e-4)
    assert 10 < iterations < 10_000


def test_k_means(server):
    output = python(ROOT / "examples/python/k_means.py", address=server.address)
    iterations, *centres = map(float, re.findall(r"-?[\d.]+", output))
    assert centres == pytest.approx([-4, 0, 1, 5, 6, -2], abs=0.1)
    assert 1 < iterations < 100


def test_data_parallel_training(server):
    output = python(ROOT / "examples/python/data_parallel_training.py", address=server.address)
    first, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 10
    assert output.endswith("after 1000 steps on /device:GPU:0, /device:GPU:1\n")


@pytest.mark.parametrize(
    "document", ["docs/python.md", "docs/execution.md", "docs/models.md", "README.md"]
)
def test_a_documents_python_blocks_run_in_order(own_server, tmp_path, document):
    script = tmp_path / "blocks.py"
    script.write_text(python_blocks(document, own_server.address))
    python(script, address=own_server.address, cwd=ROOT)
