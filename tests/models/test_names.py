"""No name that the server makes up for a model's nodes is taken for one of the user's."""

import gpuyard as gy
import numpy as np
import pytest
from models.samples import parsed
from onnx import TensorProto, helper

HALVES = parsed("""
    halves (float[4] x) => (float[2] first, float[2] second) {
        a, b = Split <num_outputs = 2> (x)
        first = Neg(a)
        second = Neg(b)
    }""")
X = np.array([1, 2, 3, 4], "float32")


def constant(name):
    return {"name": name, "op": "Constant", "attributes": {"value": [100, 200]}}


@pytest.mark.parametrize("name", ["m:1", "m:01", "m/Split", "m/Split:1", "m/Neg", "m/Neg_1", "#0"])
def test_a_node_of_the_job_may_have_any_name(pool, run, name):
    second = "m:001" if name.startswith("m:") else "m:1"
    call = {"model": pool.load(gy.model(HALVES)).id, "run": run}
    nodes = [
        {"name": "x", "op": "Input", "attributes": {"dtype": "float32"}},
        {"name": "m", "op": "Model", "inputs": ["x"], "attributes": call},
        constant(name),
        {"name": "sum", "op": "Add", "inputs": [name, second]},
    ]
    outputs = {"m": [-1, -2], second: [-3, -4], "m:+1": [-3, -4], name: [100, 200]}
    outputs["sum"] = [97, 196]
    result = pool.run(gy.load_graph({"nodes": nodes, "outputs": list(outputs)}), {"x": X})
    assert {label: value.tolist() for label, value in result.items()} == outputs


def test_an_ops_second_output_passes_a_model_beside_a_node_of_its_spelling(pool, run):
    call = {"model": pool.load(gy.model(HALVES)).id, "run": run}
    nodes = [
        {"name": "x", "op": "Input", "attributes": {"dtype": "float32"}},
        {"name": "s", "op": "Split", "inputs": ["x"], "attributes": {"num_outputs": 2}},
        constant("s:1"),
        {"name": "m", "op": "Model", "inputs": ["x"], "attributes": call},
        {"name": "sum", "op": "Sum", "inputs": ["m", "s:01", "s:1"]},
    ]
    result = pool.run(gy.load_graph({"nodes": nodes, "outputs": ["sum"]}), {"x": X})
    assert result["sum"].tolist() == [102, 202]


@pytest.mark.parametrize(
    "names",
    [
        ("#0", "#1", "Split", "Split:1", "Clip", "y"),
        ("model/Split:1", "model:1", "model", "model/Clip", "model/Split", "model:0"),
        ("gpuyard_1", "gpuyard__1", "gpuyard_2", "gpuyard_3", "/", ":"),
    ],
)
def test_a_models_values_and_nodes_may_have_any_names(pool, run, names):
    x, low, a, b, clipped, y = names
    nodes = [
        helper.make_node("Split", [x], [a, b], num_outputs=2),
        helper.make_node("Clip", [b, low], [clipped], name=b),
        helper.make_node("Sub", [clipped, a], [y], name=x),
    ]
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in each]
        for each in ([(x, [4]), (low, [])], [(y, [2]), (b, [2])])
    ]
    graph = helper.make_graph(nodes, "names", *ports)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    result = pool.run(gy.model(proto, run=run), {x: X, low: 3.5})
    assert (result[y].tolist(), result[b].tolist()) == ([2.5, 2], [3, 4])
