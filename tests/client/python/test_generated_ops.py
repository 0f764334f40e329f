"""The op functions follow the server's table, and their rules for shapes agree with the server."""

import inspect
import json
import subprocess
import sys

import gpuyard as gy
import pytest
from gpuyard._ops import applying, rules, table
from harness import BIN, ROOT

CASES = json.loads((ROOT / "tests/client/shape_cases.json").read_text())


def generate(*arguments):
    command = [sys.executable, ROOT / "scripts/generate_ops", BIN / "gpuyard-server", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def rows():
    listed = subprocess.check_output([BIN / "gpuyard-server", "--list-ops-json"])
    return {row["op"]: row for row in json.loads(listed)}


def test_the_generated_files_are_current():
    result = generate("--check")
    assert result.returncode == 0, result.stderr


def test_a_stale_file_is_named(tmp_path):
    assert generate("--root", tmp_path).returncode == 0
    (tmp_path / "client/node/src/ops/table.ts").write_text("")
    result = generate("--check", "--root", tmp_path)
    assert result.returncode == 1
    assert result.stderr.endswith("`make generate`: client/node/src/ops/table.ts\n")


def test_each_rule_is_used_and_has_cases(rows):
    named = {"", *(row["shape"] for row in rows.values())}
    assert named == set(rules.RULES) == {"", *(rows[case["op"]]["shape"] for case in CASES)}


def test_each_function_has_a_docstring():
    functions = filter(inspect.isfunction, (getattr(gy, name) for name in gy.__all__))
    assert [function for function in functions if not function.__doc__] == []


def dtypes_of(case):
    return ["float32", "int64"] if case["op"] == "Gather" else ["float32"] * len(case["inputs"])


def planned_shapes(pool, case, count):
    types = {
        f"x{place}": gy.TensorType(dtype, tuple(shape))
        for place, (dtype, shape) in enumerate(zip(dtypes_of(case), case["inputs"], strict=True))
    }
    nodes = [{"name": k, "op": "Input", "attributes": {"dtype": v.dtype}} for k, v in types.items()]
    nodes.append({"name": "y", "op": case["op"], "inputs": list(types)})
    nodes[-1]["attributes"] = case["attributes"]
    outputs = ["y", *(f"y:{index}" for index in range(1, count))]
    plan = pool.plan(gy.load_graph({"nodes": nodes, "outputs": outputs}), types)
    return [list(plan.outputs[name].shape) for name in outputs]


def inferred_shapes(row, case):
    spec, given = getattr(table, case["op"]), case["attributes"]
    nodes = [gy.input("x", *type) for type in zip(dtypes_of(case), case["inputs"], strict=True)]
    inputs = [
        nodes if it.many else given.get(it.key) if it.setting or not nodes else nodes.pop(0)
        for it in spec.inputs
    ]
    defaults = {it["name"]: it["default"] for it in row["attributes"]}
    settings = {key: given.get(key, defaults[key]) for key in spec.attributes}
    for key, value in settings.items():
        if spec.attributes[key].kind == "integer" and value is not None:
            settings[key] = int(value)
    return [list(node.shape) for node in applying.apply_all(spec, None, *inputs, **settings)]


@pytest.mark.parametrize("side", ["server", "client"])
def test_the_shared_cases(pool, rows, side):
    for case in CASES:
        try:
            if side == "server":
                shapes = planned_shapes(pool, case, len(case["outputs"] or [0]))
            else:
                shapes = inferred_shapes(rows[case["op"]], case)
        except gy.InvalidArgumentError:
            shapes = None
        assert shapes == case["outputs"], case


def test_settings_options_and_outputs_of_each_kind_reach_the_server(pool):
    x, cell = gy.constant([[3, 1, 2]]), gy.constant([[[1]]])
    quantized = gy.quantize_linear(x, 0.5, 10)
    cases = [
        (gy.top_k(x, 2)[1], "int64", [0, 2]),
        (gy.top_k(x, gy.constant([1], "int64"), largest=False)[0], "float32", [1]),
        (gy.resize(x, scales=[1, 2]), "float32", [3, 3, 1, 1, 2, 2]),
        (gy.resize(x, scales=gy.constant([2, 1])), "float32", [3, 1, 2, 3, 1, 2]),
        (quantized, "uint8", [16, 12, 14]),
        (gy.dequantize_linear(quantized, 0.5, 10), "float32", [3, 1, 2]),
        (gy.one_hot([1], 2, [0.5, 7]), "float32", [0.5, 7]),
        (gy.rnn([[[3]]], cell, cell, activations=["Relu"])[1], "float32", [3]),
    ]
    for node, dtype, values in cases:
        result = pool.run(node)
        assert (node.dtype, result.dtype, result.ravel().tolist()) == (dtype, dtype, values), node
