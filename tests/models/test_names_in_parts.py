"""A job's own names never meet those that the server makes up when it cuts the job into parts."""

import random

import gpuyard as gy
import numpy as np
import pytest
from models.samples import parsed

# Its inner names are among those that the jobs below use.
HALVES = parsed(
    """halves (float[4] x) => (float[2] left, float[2] right, float[2] product) {
        left, right = Split <num_outputs = 2> (x)
        product = MatMul(x, w)
    }""",
    w=np.arange(8, dtype="float32").reshape(4, 2),
)
TRAPS = [
    *("m:1", "m:01", "m:2", "m:0", "m:1:1", "n:1", "n:2", "#0", "model", "part0", "/"),
    *("m/Split", "m/Split:1", "m//Split:1", "m/MatMul", "m/w", "n/Split:1", "n/w", "m/", "m/#0"),
]


def halves(x):
    return x[:2], x[2:], x @ np.arange(8).reshape(4, 2)


def node(name, op, *inputs, **attributes):
    return {"name": name, "op": op, "inputs": inputs, "attributes": attributes}


def reference(name, output, taken):
    """Zeros before the number set an output apart from a node that is spelt like it."""
    spellings = (f"{name}:{'0' * zeros}{output}" for zeros in range(9))
    return next(spelling for spelling in spellings if spelling not in taken)


@pytest.mark.parametrize("second", ["whole", "split"])
@pytest.mark.parametrize("seed", range(6))
def test_inputs_constants_and_nodes_may_have_any_names(pool, graph_file, run, second, seed):
    model, chance = gy.model(HALVES), random.Random(seed)
    pool.load(model)
    traps = TRAPS if seed < 3 else chance.sample(TRAPS, 8)
    x = np.float32([1, 2, 3, 4])
    nodes, inputs, expected = [node("x", "Input", dtype="float32")], {"x": x}, {}
    for number, name in enumerate(traps):
        value = expected[name] = np.float32([100 + number, 200 + number])
        kind = (seed + number) % 3
        if kind == 0:
            nodes.append(node(name, "Input", dtype="float32"))
            inputs[name] = value
        elif kind == 1:
            nodes.append(node(name, "Constant", dtype="float32", value=value.tolist()))
        else:
            nodes.append(node(f"{number}", "Constant", dtype="float32", value=(-value).tolist()))
            nodes.append(node(name, "Neg", f"{number}"))

    m, n = ([reference(call, i, traps) for i in range(3)] for call in "mn")
    nodes += [
        node("m", "Model", "x", model=model.id, run=run),
        node("joined", "Concat", m[1], m[2], axis=0),
        node("n", "Model", "joined", model=model.id, run=second),
        node("all", "Concat", *m, *n, *traps, axis=0),
    ]
    first = halves(x)
    values = [*first, *halves(np.concatenate(first[1:]))]
    expected["all"] = np.concatenate([*values, *expected.values()])
    expected.update(zip([*m, *n], values, strict=True))
    result = pool.run(graph_file(nodes, list(expected)), inputs)
    assert {name: value.tolist() for name, value in result.items()} == {
        name: value.tolist() for name, value in expected.items()
    }


def test_a_models_own_ports_may_have_any_names(pool, run):
    model = parsed("""
        ports (float[1] a, float[1] b, float[1] c) => (float[1] d, float[1] e) {
            d = Sub(a, b)
            e = Sub(b, c)
        }""")
    names = {"a": "model:1", "b": "model/Sub", "c": "#0", "d": "model/Sub_1", "e": "model:01"}
    for port in [*model.graph.input, *model.graph.output]:
        port.name = names[port.name]
    for op in model.graph.node:
        op.input[:], op.output[:] = ([names[it] for it in side] for side in (op.input, op.output))
    result = pool.run(gy.model(model, run=run), {"model:1": [100], "model/Sub": [10], "#0": [1]})
    assert {name: y.tolist() for name, y in result.items()} == {
        "model/Sub_1": [90],
        "model:01": [9],
    }
