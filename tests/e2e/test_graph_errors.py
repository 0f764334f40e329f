"""A bad graph is refused before anything runs, with an error that names its node."""

import gpuyard as gy
import numpy as np
import pytest


def constant(name, value, dtype="float32", **more):
    return {"name": name, "op": "Constant", "attributes": {"dtype": dtype, "value": value, **more}}


def node(op, *inputs, name="y", **more):
    return {"name": name, "op": op, "inputs": list(inputs), **more}


def graph(*nodes, outputs=("y",)):
    return gy.load_graph({"nodes": list(nodes), "outputs": list(outputs)})


X = constant("x", [[1, 2, 3], [4, 5, 6]])
MISTAKES = [
    ([node("matmull", "x", "x")], "UNKNOWN_OP", 'did you mean "MatMul"'),
    ([node("Add", "x", "z"), node("Neg", "y", name="z")], "CYCLE", '"y" needs "z" needs "y"'),
    ([node("Neg", "y")], "CYCLE", '"y" needs "y"'),
    ([node("Neg", "xx")], "UNKNOWN_NODE", 'the nearest is "x"'),
    ([node("Neg", "x:1")], "UNKNOWN_NODE", "has one output"),
    ([node("Neg", "x", colocate_with=["w"])], "UNKNOWN_NODE", "colocate_with"),
    ([node("Add", "x")], "INVALID_GRAPH", "takes 2 inputs, but has 1"),
    ([node("Sum")], "INVALID_GRAPH", "1 or more"),
    ([node("Neg", "x"), node("Neg", "x")], "INVALID_GRAPH", "same name"),
    ([node("MatMul", "x", "x")], "SHAPE_MISMATCH", "3 columns, the second 2 rows"),
    ([constant("w", [1, 2]), node("Add", "x", "w")], "SHAPE_MISMATCH", "[2, 3] and [2]"),
    ([constant("w", 1, "float64"), node("Mul", "x", "w")], "DTYPE_MISMATCH", "float64[]"),
    ([constant("w", 1, "int32"), node("Exp", "w")], "DTYPE_MISMATCH", "not int32"),
    ([node("Input", attributes={"dtype": "float32"})], "MISSING_INPUT", "no tensor"),
    ([node("Input", attributes={"dtype": "float"})], "DTYPE_MISMATCH", "float32, float64"),
    ([node("Neg", "x", device="/gpu:one")], "INVALID_DEVICE", "malformed"),
    ([node("Neg", "x", device="/gpu:2")], "DEVICE_NOT_FOUND", "/device:GPU:1 (emulated)"),
    ([node("Neg", "x", attributes={"axis": 1})], "INVALID_GRAPH", 'unknown attribute "axis"'),
    ([constant("y", [[1, 2], [3]])], "INVALID_GRAPH", "ragged"),
    ([constant("y", [1, [2]])], "INVALID_GRAPH", "found a list"),
    ([constant("y", 1.5, "int32")], "INVALID_GRAPH", "found 1.5"),
    ([constant("y", 256, "uint8")], "INVALID_GRAPH", "256 does not fit uint8"),
    ([constant("y", 1e39)], "INVALID_GRAPH", "does not fit float32"),
    ([constant("y", 2.0**53, "int64")], "INVALID_GRAPH", "write it as a string"),
    ([constant("y", [1, 2, 3], shape=[2, 2])], "SHAPE_MISMATCH", "do not fill"),
    ([node("Reshape", "x", attributes={"shape": [4, -1]})], "SHAPE_MISMATCH", "cannot reshape"),
    ([node("Squeeze", "x", attributes={"axes": [2]})], "SHAPE_MISMATCH", "out of range"),
    ([node("RandomUniform", attributes={"shape": [1] * 17})], "LIMIT_EXCEEDED", "limit is 16"),
    ([node("RandomUniform", attributes={"shape": [2**40] * 2})], "LIMIT_EXCEEDED", "2^56"),
    ([node("RandomUniform", attributes={"shape": [1], "low": 2})], "INVALID_GRAPH", "low = 2"),
]


@pytest.mark.parametrize(("nodes", "reason", "words"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_mistakes(pool, nodes, reason, words):
    with pytest.raises(gy.Error) as caught:
        pool.run(graph(X, *nodes))
    assert (caught.value.reason, caught.value.fields["node"]) == (reason, "y")
    assert 'node "y"' in caught.value.message
    assert words in caught.value.message


def test_a_name_cannot_carry_control_characters(pool):
    with pytest.raises(gy.InvalidArgumentError, match="control character") as caught:
        pool.run(graph(X, node("Neg", "x", name="\x1b[2J")))
    assert "\x1b" not in caught.value.message


def test_an_error_about_a_huge_name_still_arrives(pool):
    with pytest.raises(gy.InvalidArgumentError, match="the limit is 1024"):
        pool.run(graph(constant("é" * 50_000, 1)))


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("int64", ["9007199254740993", -1], [9007199254740993, -1]),
        ("float32", ["NaN", "-Infinity", 3.4028235e38], [np.nan, -np.inf, 3.4028235e38]),
        ("float16", [0.1, 65504], [0.1, 65504]),
        ("bool", [True, 0], [True, False]),
        ("uint8", [[], []], [[], []]),
    ],
)
def test_constants_are_exact(pool, dtype, value, expected):
    result = pool.run(graph(constant("y", value, dtype)), device="gpu")
    np.testing.assert_array_equal(result["y"], np.array(expected, dtype), strict=True)


def test_a_tensor_too_large_for_any_device_is_refused_and_the_next_job_runs(pool):
    column, row = np.ones((1_000_000, 1), np.float32), np.ones((1, 1_000_000), np.float32)
    with pytest.raises(gy.ResourceExhaustedError) as caught:
        pool.run({"table": gy.input("a") + gy.input("b")}, {"a": column, "b": row})
    fields = caught.value.fields
    assert fields["node"] == "table"
    assert int(fields["needed_bytes"]) >= 4 * 10**12 > int(fields["available_bytes"])
    assert pool.run(graph(X, node("Neg", "x:0")))["y"][1, 2] == -6


def test_a_very_long_chain_written_backwards(pool):
    chain = [node("Add", f"n{i}", "n0", name=f"n{i + 1}") for i in reversed(range(30_000))]
    assert pool.run(graph(*chain, constant("n0", 1), outputs=["n30000"]))["n30000"] == 30_001


@pytest.mark.release_only
def test_a_small_graph_cannot_ask_for_endless_steps(pool):
    nodes = [{"name": "x0", "op": "Input", "attributes": {"dtype": "float32"}}]
    for i in range(18):
        nodes += [
            {"name": f"x{i + 1}", "op": "Neg", "inputs": [f"x{i}"]},
            {
                "name": f"s{i}",
                "op": "Split",
                "inputs": [f"x{i}"],
                "attributes": {"num_outputs": 65536},
            },
        ]
    graph = gy.load_graph({"nodes": nodes, "outputs": ["x18"]})
    with pytest.raises(gy.Error) as caught:
        pool.plan(graph, {"x0": gy.TensorType("float32", (65536,))})
    assert caught.value.fields["limit"] == "steps"
