"""docs/ops.md and the Python client follow the server's op table."""

import json
import re

import gpuyard as gy
from ops import onnx_cases, write_doc


def test_the_page_is_current():
    assert write_doc.DOC.read_text() == write_doc.fresh_text(), write_doc.__doc__


def test_its_graphs_run(cpu):
    blocks = re.findall(r"```json\n(.*?)```", write_doc.DOC.read_text(), re.DOTALL)
    results = [cpu.pool.run(gy.load_graph(json.loads(text)), {"x": [[1, 2, 3]]}) for text in blocks]
    assert [result["y"].tolist() for result in results] == [[[22, 28]], [[1], [2], [3]]]


def test_every_op_has_a_python_function():
    functions = {name.replace("_", "") for name in gy.__all__ if name.islower()}
    assert {name.lower() for name in onnx_cases.op_names()} <= functions
