"""ONNX's own node tests, run op by op and judged as its runner judges them."""

import gpuyard as gy
import numpy as np
import onnx
import pytest
from ops import onnx_cases

CASES = [case for case in onnx_cases.cases() if case.exclusion is None]
EXCLUDED = [case for case in onnx_cases.cases() if case.exclusion is not None]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(target, case):
    model = gy.model(case.model, run="split")
    data_sets = list(case.data_sets())
    assert data_sets
    for inputs, expected in data_sets:
        result = target.run(model, inputs)
        for actual, wanted in zip(result.values(), expected, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind in "iub":
                np.testing.assert_array_equal(actual, wanted)
            else:
                wide = actual.astype(float), wanted.astype(float)
                np.testing.assert_allclose(*wide, **case.tolerances())
    target.pool.unload(model)


@pytest.mark.parametrize("case", EXCLUDED, ids=lambda case: case.name)
def test_the_other_cases_are_refused(cpu, case):
    model = gy.model(case.model, run="split")
    tensors = all(port.type.HasField("tensor_type") for port in case.model.graph.input)
    folder = onnx_cases.FOLDER / case.name / "test_data_set_0"
    inputs = {
        port.name: onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"input_{i}.pb"))
        for i, port in enumerate(model.inputs if tensors else ())
    }
    with pytest.raises(gy.Error):
        cpu.run(model, inputs)


def test_enough_cases_apply():
    assert len(CASES) >= 1300


def test_every_op_of_onnx_but_the_random_ones_has_a_case():
    untested = onnx_cases.op_names().difference(*(case.ops for case in CASES))
    assert {op for op in untested if onnx.defs.has(op)} == {"RandomNormal", "RandomUniform"}
