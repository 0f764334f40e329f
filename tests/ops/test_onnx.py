"""ONNX's own node tests, judged as its runner judges them."""

import numpy as np
import pytest
from ops import onnx_cases

CASES = [case for case in onnx_cases.cases() if case.exclusion is None]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(target, case):
    graph = case.graph()
    data_sets = list(case.data_sets())
    assert data_sets
    for inputs, expected in data_sets:
        result = target.run(graph, inputs)
        for actual, wanted in zip(result.values(), expected, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind in "iub":
                np.testing.assert_array_equal(actual, wanted)
            else:
                wide = actual.astype(float), wanted.astype(float)
                np.testing.assert_allclose(*wide, **case.tolerances())
        last = result.placement[-1]
        assert last.device or last.op in ("Constant", "Shape"), "the device did not do the work"


def test_only_random_ops_and_inputs_have_no_case():
    tested = {node.op_type for case in CASES for node in case.model.graph.node}
    assert onnx_cases.op_names() - tested == {"Input", "RandomNormal", "RandomUniform"}
