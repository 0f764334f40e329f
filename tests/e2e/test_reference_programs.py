import json

import gpuyard as gy
import numpy as np
import pytest
from harness import ROOT, Server
from reference import TWO_TOWERS_SUM, power_inputs, power_sum

SET_UPS = {
    "cpu devices": (["--cpu-devices", 2], {}),
    "emulated gpus": (["--emulate-gpus", 2], {}),
    "stand-in gpus, lazy": ([], {"standin_gpus": 4}),
    "stand-in gpus, eager": ([], {"standin_gpus": 4, "env": {"STANDIN_SCHEDULE": "eager"}}),
    "one stand-in gpu, split": (["--split-gpus", 2], {"standin_gpus": 1}),
}


@pytest.fixture(scope="module", params=SET_UPS)
def pool(request):
    flags, options = SET_UPS[request.param]
    # Learnt costs would split the powers on some runs and not on others.
    server = Server(*flags, "--fixed-costs", **options)
    with server, gy.connect(server.address) as connected:
        connected.kind = "GPU" if connected.devices("GPU") else "CPU"
        yield connected


def load(pool, name):
    text = (ROOT / "examples" / f"{name}.json").read_text()
    text = text.replace("GPU:", f"{pool.kind}:").replace("gpu:", f"{pool.kind}:")
    return gy.load_graph(json.loads(text))


def devices(result, prefix):
    return {entry.device for entry in result.placement if entry.node.startswith(prefix)}


def test_two_towers(pool):
    result = pool.run(load(pool, "two_towers"))
    assert result["sum"].tolist() == TWO_TOWERS_SUM
    assert devices(result, ("a0", "b0", "product0")) == {f"/device:{pool.kind}:0"}
    assert devices(result, ("a1", "b1", "product1")) == {f"/device:{pool.kind}:1"}
    assert devices(result, "sum") == {"/device:CPU:0"}
    assert {entry.rule for entry in result.placement} == {"pinned"}


@pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
@pytest.mark.parametrize(("form", "second"), [("one_gpu", 0), ("two_gpus", 1), ("unpinned", 1)])
def test_matrix_powers(pool, form, second):
    inputs = power_inputs(777)
    result = pool.run(load(pool, f"matrix_powers_{form}"), inputs)
    expected = power_sum({name: value.astype(np.float64) for name, value in inputs.items()})
    np.testing.assert_allclose(result["sum"], expected, rtol=2e-5)
    assert devices(result, "A") == {f"/device:{pool.kind}:0"}
    assert devices(result, "B") == {f"/device:{pool.kind}:{second}"}
    copied = sorted(copy.node for copy in result.copies)
    assert copied == (["A", "A11", "B", "B11"] if pool.kind == "GPU" else [])
    assert bool(result.warnings) == (pool.kind == "CPU" and form == "unpinned")


@pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_with_random_hints_match_numpy(pool, seed):
    random = np.random.default_rng(seed)
    size = [3, 64, 300][seed % 3]
    dtype = [np.float32, np.float64][seed % 2]
    hints = [None, None, "cpu", pool.kind, f"{pool.kind}:0", f"{pool.kind}:1"]
    inputs = {name: random.random((size, size)).astype(dtype) for name in "xyz"}
    pairs = [(gy.input(name, dtype), value.astype(np.float64)) for name, value in inputs.items()]
    formulas = [
        lambda a, b: (a @ b) / size,
        lambda a, b: a * b + 0.25,
        lambda a, b: (a + b[0]) * 0.5,
        lambda a, b: a[::-1] / (b + 1),
        lambda a, b: -(0 - a[None][0]),
    ]
    for _ in range(25):
        formula = formulas[random.integers(len(formulas))]
        (a, a_value), (b, b_value) = (pairs[i] for i in random.integers(len(pairs), size=2))
        with gy.device(hints[random.integers(len(hints))]):
            pairs.append((formula(a, b), formula(a_value, b_value)))
    total = gy.add_n(node for node, _ in pairs)
    result = pool.run({"total": total, "last": pairs[-1][0]}, inputs)
    tolerance = 1e-4 if dtype is np.float32 else 1e-12
    np.testing.assert_allclose(result["total"], sum(value for _, value in pairs), rtol=tolerance)
    np.testing.assert_allclose(result["last"], pairs[-1][1], rtol=tolerance)


@pytest.mark.parametrize(
    ("a", "b"),
    [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 5, 3), (3,)), ((0, 3), (3, 2)), ((2, 0), (0, 2))],
)
def test_products_of_vectors_and_empty_tensors(pool, a, b):
    a, b = (np.arange(np.prod(shape), dtype=np.float64).reshape(shape) for shape in (a, b))
    with gy.device(f"{pool.kind}:1"):
        product = gy.constant(a) @ gy.constant(b)
    np.testing.assert_array_equal(pool.run({"c": product})["c"], a @ b, strict=True)


def test_large_batched_products(pool):
    random = np.random.default_rng(0)
    a, b = (random.random(shape, np.float32) for shape in ((1025, 1030), (2, 1030, 1040)))
    result = pool.run({"c": gy.input("a") @ gy.input("b")}, {"a": a, "b": b}, device=pool.kind)
    np.testing.assert_allclose(result["c"], a.astype(np.float64) @ b, rtol=1e-5)


def test_random_values_repeat_only_with_a_seed(pool):
    with gy.device(f"{pool.kind}:1"):
        outputs = {name: gy.random_uniform([50_000]) for name in "ab"}
        outputs["seeded"] = gy.random_uniform([50_000], seed=7)
    with gy.device("/cpu:0"):
        outputs["on_cpu"] = gy.random_uniform([50_000], seed=7)
    first, second = pool.run(outputs), pool.run(outputs)
    np.testing.assert_array_equal(first["seeded"], second["on_cpu"])
    assert abs(first["seeded"].mean() - 0.5) < 0.01
    assert not np.array_equal(first["a"], first["b"])
    assert not np.array_equal(first["a"], second["a"])
