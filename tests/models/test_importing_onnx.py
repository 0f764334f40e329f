"""ONNX's node tests as model files, with the ops that the server writes in terms of others."""

import gpuyard as gy
import numpy as np
import onnx
import pytest
from models.samples import parsed
from ops import onnx_cases

REWRITTEN = {
    *("HardSigmoid", "HardSwish", "Mish", "Softsign", "Swish", "PRelu", "Selu", "ThresholdedRelu"),
    *("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "Size", "Tan"),
}


def cases():
    known = REWRITTEN | onnx_cases.op_names()
    for folder in sorted(onnx_cases.FOLDER.iterdir()):
        case = onnx_cases.Case(folder.name, onnx.load(folder / "model.onnx"))
        ops = {node.op_type for node in case.model.graph.node}
        recent = case.model.opset_import[0].version >= 7
        if recent and ops <= known and case.exclusion is None:
            marks = [] if ops & REWRITTEN else [pytest.mark.release_only]
            yield pytest.param(case, id=case.name, marks=marks)


@pytest.mark.parametrize("case", list(cases()))
def test_case(pool, case):
    model = gy.model(case.model, run="split")
    for inputs, expected in case.data_sets():
        result = pool.run(model, inputs, device="/cpu:0")
        for actual, wanted in zip(result.values(), expected, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            wide = actual.astype(float), wanted.astype(float)
            np.testing.assert_allclose(*wide, **case.tolerances())
    pool.unload(model)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Clip <min = -0.5, max = 0.25> (x)"),
        (9, "y = Clip <max = 0.25> (x)"),
        (9, "y = Pad <pads = [0, 1, 0, 0, 0, 2], value = 3.0> (x)"),
        (9, "y = Slice <starts = [1], ends = [3], axes = [2]> (x)"),
        (11, "y = Softmax (x)"),
        (11, "y = LogSoftmax <axis = 0> (x)"),
        (11, "a, y = Split <axis = 2> (x)"),
        (11, "a, y = Split <axis = 2, split = [1, 3]> (x)"),
        (11, "a = Unsqueeze <axes = [1]> (x) b = Neg(a) y = Squeeze <axes = [1]> (b)"),
        (11, "y = ReduceSum <axes = [1]> (x)"),
        (13, "y = ReduceL2 <axes = [1]> (x)"),
        (13, "y = Dropout (x)"),
    ],
)
def test_older_opsets_agree_with_onnx_runtime(pool, opset, body):
    model = parsed(f"m (float[2, 3, 4] x) => (float[A, B, C] y) {{ {body} }}", opset)
    x = np.random.default_rng(0).standard_normal((2, 3, 4), "float32")
    whole, split = (pool.run(gy.model(model, run=run), {"x": x})["y"] for run in ("whole", "split"))
    np.testing.assert_allclose(split, whole, rtol=1e-5, atol=1e-6, strict=True)
    pool.unload(gy.model(model))
