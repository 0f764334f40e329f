"""ONNX's own node tests, run op by op and judged as its runner judges them."""

import gpuyard as gy
import numpy as np
import onnx
import pytest
from ops import onnx_cases
from ops.target import epsilon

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


NETWORK_OPS = {
    *("Attention", "RotaryEmbedding", "RNN", "GRU", "LSTM", "ConvTranspose", "Resize", "LRN"),
    *("GridSample", "GroupNormalization", "InstanceNormalization", "RMSNormalization", "LpPool"),
    *("LpNormalization", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("op", sorted(NETWORK_OPS))
def test_network_ops_in_the_other_float_dtypes(target, op, dtype):
    case = next(case for case in CASES if case.ops == {op})
    inputs, expected = next(case.data_sets())
    proto = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port in (*proto.graph.input, *proto.graph.output):
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT and port.name != "scales":
            port.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            if port.name in inputs:
                inputs[port.name] = inputs[port.name].astype(dtype)
    model = gy.model(proto, run="split")
    for actual, wanted in zip(target.run(model, inputs).values(), expected, strict=True):
        assert actual.dtype == dtype
        bound = max(4 * epsilon(dtype), 1e-5) * np.abs(wanted).max()
        np.testing.assert_allclose(actual.astype(float), wanted, 0, bound)
    target.pool.unload(model)
