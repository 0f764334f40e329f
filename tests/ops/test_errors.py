"""Bad data, attributes and shapes give errors that name the node, and the server goes on."""

import gpuyard as gy
import numpy as np
import pytest
from ops.target import INTEGERS, sample


def assert_fails(target, outputs, inputs, reason, **options):
    with pytest.raises(gy.InvalidArgumentError) as caught:
        target.run(outputs, inputs, **options)
    assert (caught.value.reason, caught.value.fields["node"]) == (reason, "culprit")
    assert '"culprit"' in caught.value.message
    return caught.value.message


def worker(target):
    return next(d.worker_pid for d in target.pool.devices() if d.name == target.device)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    "divide",
    [gy.div, gy.mod, lambda a, b, name: gy.mod(a, b, fmod=True, name=name)],
    ids=["div", "mod", "fmod"],
)
def test_integer_division_by_zero(cpu, dtype, divide):
    x = gy.input("x", dtype)
    assert_fails(cpu, {"y": divide(7, x, name="culprit")}, {"x": [1, 0]}, "DIVISION_BY_ZERO")
    assert_fails(cpu, {"y": divide(x, 0, name="culprit")}, {"x": [1, 2]}, "DIVISION_BY_ZERO")


def test_zero_to_a_negative_power(cpu):
    power = gy.pow(gy.input("x", "int32"), -2, name="culprit")
    assert_fails(cpu, {"y": power}, {"x": [1, 0]}, "DIVISION_BY_ZERO")


def test_division_by_zero_inside_a_fused_chain(target):
    x = gy.input("x", "int32")
    outputs = {"y": gy.reduce_sum(gy.div(gy.div(gy.div(600, x), x - 1, name="culprit"), x))}
    good = np.full(100_000, 2, "int32")
    bad = np.where(np.arange(100_000) == 77_777, 1, good)
    result = target.run(outputs, {"x": good})
    assert next(entry.part_of for entry in result.placement if entry.node == "culprit") == "y"
    before = worker(target)
    assert_fails(target, outputs, {"x": bad}, "DIVISION_BY_ZERO")
    assert target.run(outputs, {"x": good})["y"] == 150 * 100_000
    assert worker(target) == before


def test_division_by_zero_in_shape_arithmetic(cpu):
    x = gy.input("x")
    sizes = gy.shape(x)
    y = gy.reshape(x, gy.div(sizes, sizes - 2, name="culprit"))
    assert_fails(cpu, {"y": y}, {"x": [1, 2]}, "DIVISION_BY_ZERO")


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_index_out_of_range(target, dtype):
    picked = gy.gather(gy.input("x"), gy.input("i", dtype) + 0, axis=1, name="culprit")
    outputs, x = {"y": gy.neg(picked)}, sample("float32", 2, 5)
    assert np.array_equal(target.run(outputs, {"x": x, "i": [4, -5]})["y"], -x[:, [4, 0]])
    before = worker(target)
    for index in (5, -6, np.iinfo(dtype).max, np.iinfo(dtype).min):
        assert_fails(target, outputs, {"x": x, "i": [0, index]}, "INDEX_OUT_OF_RANGE")
    assert_fails(target, outputs, {"x": x[:, :0], "i": [0]}, "INDEX_OUT_OF_RANGE")
    assert np.array_equal(target.run(outputs, {"x": x, "i": [1, 1]})["y"], -x[:, [1, 1]])
    assert worker(target) == before


def test_a_shape_that_depends_on_a_resident_tensor(cpu):
    y = gy.reshape(gy.input("x"), gy.input("shape", "int64"), name="culprit")
    inputs = {"x": [1, 2], "shape": cpu.pool.put(np.array([2, 1]))}
    assert_fails(cpu, {"y": y}, inputs, "SHAPE_NOT_STATIC")


def test_a_shape_that_depends_on_a_random_number(cpu):
    sizes = gy.random_uniform([1], low=1, high=5).astype("int64")
    assert_fails(cpu, {"y": gy.constant_of_shape(sizes, name="culprit")}, {}, "SHAPE_NOT_STATIC")


# Graph files, so that the server meets each mistake rather than the client.
TENSORS = {
    "matrix": sample("float32", 2, 3),
    "vector": sample("float32", 4),
    "empty": sample("float32", 0, 3),
    "image": sample("float32", 1, 4, 5, 5),
    "filters": sample("float32", 2, 4, 3, 3),
    "ints": sample("int32", 2, 3),
    "bools": sample("bool", 2, 3),
}
GRAPH, SHAPE, DTYPE = "INVALID_GRAPH", "SHAPE_MISMATCH", "DTYPE_MISMATCH"
MISTAKES = [
    ("Sqrt", "ints", {}, DTYPE, "int32"),
    ("Add", "bools bools", {}, DTYPE, "bool"),
    ("And", "ints ints", {}, DTYPE, "int32"),
    ("Less", "matrix ints", {}, DTYPE, "int32"),
    ("Where", "matrix matrix matrix", {}, DTYPE, "bool"),
    ("Where", "bools matrix vector", {}, SHAPE, "[4]"),
    ("Clip", "matrix vector", {}, SHAPE, "[4]"),
    ("Cast", "matrix", {}, GRAPH, "to"),
    ("Cast", "matrix", {"to": "complex64"}, DTYPE, "complex64"),
    ("Gelu", "matrix", {"approximate": "sigmoid"}, GRAPH, "sigmoid"),
    ("LeakyRelu", "matrix", {"alpha": "small"}, GRAPH, "alpha"),
    ("Relu", "matrix", {"alpha": 1}, GRAPH, "alpha"),
    ("ReduceSum", "matrix", {"axes": [2]}, SHAPE, "2"),
    ("ReduceSum", "matrix", {"axes": [1, -1]}, SHAPE, "twice"),
    ("ReduceSum", "matrix vector", {}, DTYPE, "float32"),
    ("ArgMax", "empty", {}, SHAPE, "0"),
    ("Softmax", "matrix", {"axis": -3}, SHAPE, "-3"),
    ("LayerNormalization", "matrix vector", {}, SHAPE, "[4]"),
    ("BatchNormalization", "matrix vector vector vector vector", {}, SHAPE, "[4]"),
    (
        "BatchNormalization",
        "image vector vector vector vector",
        {"training_mode": 1},
        GRAPH,
        "training",
    ),
    ("Gemm", "matrix matrix", {}, SHAPE, "3"),
    ("Gemm", "matrix vector", {}, SHAPE, "[4]"),
    ("Gemm", "matrix matrix vector", {"transB": 1}, SHAPE, "[4]"),
    ("Einsum", "matrix", {"equation": "ij->k"}, GRAPH, "k"),
    ("Einsum", "matrix", {"equation": "i1"}, GRAPH, "i1"),
    ("Einsum", "matrix", {"equation": "ijk"}, SHAPE, "[2, 3]"),
    ("Einsum", "matrix vector", {"equation": "ij,j"}, SHAPE, "4"),
    ("Conv", "matrix matrix", {}, SHAPE, "[2, 3]"),
    ("Conv", "image filters", {"group": 2}, SHAPE, "group"),
    ("Conv", "image filters", {"group": 0}, SHAPE, "group"),
    ("Conv", "image filters", {"strides": [1, 0]}, SHAPE, "stride"),
    ("Conv", "image filters", {"dilations": [3, 3]}, SHAPE, "5"),
    ("Conv", "image filters vector", {}, SHAPE, "[4]"),
    ("Conv", "image filters", {"auto_pad": "SAME"}, GRAPH, "SAME"),
    ("MaxPool", "image", {}, GRAPH, "kernel_shape"),
    ("MaxPool", "image", {"kernel_shape": [2, 2], "pads": [-1, 0, 0, 0]}, SHAPE, "pad"),
    ("AveragePool", "image", {"kernel_shape": [6, 6]}, SHAPE, "5"),
    ("Reshape", "matrix", {}, GRAPH, "shape"),
    ("Flatten", "matrix", {"axis": 3}, SHAPE, "3"),
    ("Transpose", "matrix", {"perm": [0, 0]}, SHAPE, "0"),
    ("Concat", "matrix vector", {"axis": 0}, SHAPE, "[4]"),
    ("Concat", "matrix matrix", {}, GRAPH, "axis"),
    ("Split", "vector", {"split": [1, 2]}, SHAPE, "4"),
    ("Split", "vector", {}, GRAPH, "num_outputs"),
    ("Split", "vector", {"num_outputs": 0}, SHAPE, "not 0"),
    ("Slice", "vector", {"starts": [0], "ends": [1], "steps": [0]}, GRAPH, "step"),
    ("Gather", "matrix vector", {}, DTYPE, "float32"),
    ("Expand", "matrix", {"shape": [4]}, SHAPE, "[4]"),
    ("Pad", "vector", {"pads": [-3, -2]}, SHAPE, "4"),
    ("Pad", "vector", {"pads": [1, 1], "mode": "mirror"}, GRAPH, "mirror"),
    ("Pad", "empty", {"pads": [1, 0, 0, 0], "mode": "edge"}, SHAPE, "empty"),
    ("EyeLike", "vector", {}, SHAPE, "[4]"),
    ("ConstantOfShape", "", {"shape": [-1]}, "INVALID_TENSOR", "-1"),
    ("Range", "", {"start": 0, "limit": 1, "delta": 0}, GRAPH, "delta"),
    ("RandomNormal", "", {"shape": [1], "dtype": "int32"}, DTYPE, "int32"),
    ("Expand", "vector", {"shape": [2**40, 2**40, 1]}, "LIMIT_EXCEEDED", "2^56"),
    ("Pad", "vector", {"pads": [str(2**63 - 1)] * 2}, "LIMIT_EXCEEDED", ""),
    ("Range", "", {"start": 0, "limit": 1e15, "delta": 1e-15}, "LIMIT_EXCEEDED", ""),
]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason", "words"), MISTAKES, ids=[m[0] for m in MISTAKES]
)
def test_mistakes(cpu, op, inputs, attributes, reason, words):
    fed = {name: TENSORS[name] for name in inputs.split()}
    nodes = [
        {"name": k, "op": "Input", "attributes": {"dtype": v.dtype.name}} for k, v in fed.items()
    ]
    nodes.append({"name": "culprit", "op": op, "inputs": inputs.split(), "attributes": attributes})
    graph = gy.load_graph({"nodes": nodes, "outputs": ["culprit"]})
    assert words in assert_fails(cpu, graph, fed, reason)
