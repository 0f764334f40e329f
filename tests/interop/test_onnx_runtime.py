"""Random nodes give the same whole and op by op, which is what ONNX's specification says.

ONNX Runtime in this process says which nodes it has kernels for, and must agree with the judge
on every op that the server does not correct. GPUYARD_TEST_SEEDS runs more seeds than one.
"""

import os

import gpuyard as gy
import numpy as np
import onnx
import onnxruntime
import pytest
from interop import onnx_judge
from interop.onnx_nodes import FLOATS, MAKERS, Case, Fixed, cases, epsilon, model_of

SEEDS = range(int(os.environ.get("GPUYARD_TEST_SEEDS", "1")))
WINDOWS = ["Conv", "MaxPool", "AveragePool"]
OTHERS = [op for op in MAKERS if op not in WINDOWS]
GROUPS = [*([op] for op in WINDOWS), *(OTHERS[first::8] for first in range(8))]
CORRECTED = {
    *WINDOWS,
    *(op for op in MAKERS if op.startswith(("Reduce", "Arg"))),
    *("Clip", "Erf", "Gemm", "GlobalMaxPool", "LayerNormalization", "MatMul", "Pad", "PRelu"),
    *("Mod", "Range", "Sign", "Slice", "Squeeze"),
}
OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = 1
OPTIONS.log_severity_level = 4


def difference(case, outputs, wanted):
    """Says how they differ beyond rounding, if they do."""
    for actual, right in zip(outputs, wanted, strict=True):
        if (actual.dtype, actual.shape) != (right.dtype, right.shape):
            return f"{actual.dtype}{actual.shape} is not {right.dtype}{right.shape}"
        wrong = actual != right
        if right.dtype.name in FLOATS:
            dtypes = [x.dtype for x in (right, case.arrays[0]) if x.dtype.name in FLOATS]
            bound = max(2 * max(map(epsilon, dtypes)), 1e-5)
            wrong = ~np.isclose(actual.astype(float), right.astype(float), bound, 4 * bound, True)
        if np.any(wrong):
            return f"{actual[wrong][:4]} is not {right[wrong][:4]}"
    return None


def has_kernel(case):
    """Whether ONNX Runtime implements the op for these dtypes, rightly or not."""
    model = model_of([case])[0]
    dtypes = {port.type.tensor_type.elem_type for port in (*model.graph.input, *model.graph.output)}
    dtypes |= {tensor.data_type for tensor in model.graph.initializer}
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), OPTIONS)
    except Exception as error:  # Its errors share no other base.
        if "NOT_IMPLEMENTED" in str(error):
            return False
    return onnx.TensorProto.BFLOAT16 not in dtypes


def in_onnx_runtime(case):
    model, feeds, _ = model_of([case])
    return onnxruntime.InferenceSession(model.SerializeToString(), OPTIONS).run(None, feeds)


def in_gpuyard(pool, chosen, run):
    """Each case's outputs, or the error that it gives."""
    proto, feeds, names = model_of(chosen)
    model = gy.model(proto, run=run)
    try:
        result = pool.run(model, feeds, device="/cpu:0")
        return [[result[name] for name in each] for each in names]
    except gy.Error as error:
        if len(chosen) == 1:
            return [error]
        half = len(chosen) // 2
        return in_gpuyard(pool, chosen[:half], run) + in_gpuyard(pool, chosen[half:], run)
    finally:
        pool.unload(model)


def faults(pool, chosen, run):
    for case, outputs in zip(chosen, in_gpuyard(pool, chosen, run), strict=True):
        failed = isinstance(outputs, gy.Error)
        if fault := outputs if failed else difference(case, outputs, onnx_judge.expected(case)):
            yield f"{run}: {fault}, for {case}"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("opset", [12, 24])
@pytest.mark.parametrize("ops", GROUPS, ids=lambda ops: ops[0])
def test_random_nodes(pool, ops, opset, seed):
    chosen = [case for op in ops for case in cases(op, opset, 50 if op in WINDOWS else 10, seed)]
    found = list(faults(pool, chosen, "split"))
    can_run_whole = [case for case in chosen if onnx_judge.is_settled(case) and has_kernel(case)]
    # Uncorrected, some of the others would crash this process.
    for case in (case for case in can_run_whole if case.op not in CORRECTED):
        if fault := difference(case, in_onnx_runtime(case), onnx_judge.expected(case)):
            found.append(f"ONNX Runtime: {fault}, for {case}")
    assert len(can_run_whole) > len(chosen) / 4
    found += faults(pool, can_run_whole, "whole")
    assert not found, "\n".join(found)


X = np.arange(6, dtype="float32").reshape(1, 2, 3)


@pytest.mark.parametrize("run", ["whole", "split"])
@pytest.mark.parametrize(
    "case",
    [
        Case("Gather", 18, [X, np.array([0, 3])], {"axis": 2}),
        Case("Gather", 18, [X, np.array(-4, "int32")], {"axis": -1}),
        Case("Gather", 18, [X, Fixed([2**40])], {"axis": 1}),
        Case("Gather", 18, [X[:0], Fixed([0])]),
        Case("ReduceSum", 18, [X, np.array([3])]),
        Case("ReduceL2", 18, [X, np.array([-4])]),
        Case("Reshape", 18, [X, np.array([4, -1])]),
        Case("Expand", 18, [X, np.array([1, 3, 3])]),
        Case("Split", 18, [X, np.array([1, 1])], {"axis": 2}, outputs=2),
        Case("Slice", 18, [X, *(np.array([value]) for value in (0, 2, 1, 0))]),
        Case("Squeeze", 18, [X, np.array([1])]),
        Case("Range", 18, [np.array(value) for value in (0, 5, 0)]),
        Case("MaxPool", 18, [X], {"kernel_shape": [4], "strides": [2]}),
        Case("MaxPool", 18, [X], {"kernel_shape": [4], "strides": [2]}, free_sizes=True),
        Case("AveragePool", 18, [X], {"kernel_shape": [4]}, free_sizes=True),
        Case("Conv", 18, [X, np.ones((1, 2, 4), "float32")], {"strides": [2]}, free_sizes=True),
    ],
    ids=lambda case: case.op,
)
def test_bad_indices_and_sizes_are_refused(pool, case, run):
    (outcome,) = in_gpuyard(pool, [case], run)
    assert isinstance(outcome, gy.Error), outcome
    assert outcome.code == "INVALID_ARGUMENT", outcome
