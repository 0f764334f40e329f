"""Operators, functions and indexing, against NumPy."""

import operator
import random

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import python, random_array


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
    ],
)
def test_operators_either_way_round(pool, name, dtype):
    apply = getattr(operator, name)
    a, b = (1 + random_array(3, 3, seed=seed).astype(dtype) for seed in (1, 2))
    other = [1, 2, 3] if name == "matmul" else 0.1
    x = gy.input("x", dtype, [None, 3])

    def forms(x):
        pairs = [(x, x), (x, b), (b, x), (x, other), (other, x), (+x, -x)]
        return {str(place): apply(*pair) for place, pair in enumerate(pairs)}

    result = pool.run(forms(x), {"x": a})
    for label, expected in forms(a).items():
        assert result[label].dtype == (bool if expected.dtype == bool else dtype)
        np.testing.assert_allclose(result[label], expected, rtol=1e-6)


def test_logic_and_unary_operators(pool):
    def forms(x):
        low, odd = x < 2, x % 2 == 1
        return {
            "logic": (low & odd) | ~(low ^ np.array([True, False, True])),
            "scalars": (True & low) ^ (False | odd),
            "others": abs(x).T.astype("float16"),
        }

    a = np.arange(-2, 4, dtype=np.int32).reshape(2, 3)
    result = pool.run(forms(gy.input("x", "int32")), {"x": a})
    for label, expected in forms(a).items():
        assert result[label].dtype == expected.dtype
        assert np.array_equal(result[label], expected)


def test_reductions_default_as_in_numpy(pool):
    a = random_array(2, 3, 4)
    x = gy.input("x", "float32", [None, 3, 4])
    cases = {
        "all": (gy.reduce_sum(gy.tanh(x)), np.tanh(a).sum()),
        "axis": (gy.reduce_mean(x, axis=1), a.mean(axis=1)),
        "kept": (gy.reduce_max(x, (0, -1), keepdims=True), a.max((0, -1), keepdims=True)),
        "none": (gy.reduce_prod(x, ()), a),
        "flat": (gy.argmax(x), a.argmax()),
    }
    result = pool.run({label: node for label, (node, _) in cases.items()}, {"x": a})
    for label, (_, expected) in cases.items():
        assert result[label].shape == expected.shape
        np.testing.assert_allclose(result[label], expected, rtol=1e-6)


def test_later_outputs_can_be_read_returned_kept_and_followed(pool):
    with gy.device("/gpu:1"):
        first, second, third = gy.split(gy.input("x"), [1, 2, 3], name="parts")
    with gy.colocate_with(third):
        total = gy.reduce_sum(second) + first
    outputs = {"total": total, "third": third, "again": third, "second": second}
    result = pool.run(outputs, {"x": range(6)}, keep="second")
    assert result["total"].tolist() == [3]
    assert result["third"].tolist() == result["again"].tolist() == [3, 4, 5]
    assert result["second"].numpy().tolist() == [1, 2]
    assert [entry.node for entry in result.placement if entry.op == "Split"] == ["parts"]
    assert {entry.device for entry in result.placement} == {"/device:GPU:1"}


def test_optional_operands_may_be_skipped(pool):
    x = gy.constant([1, 5, 3, 9])
    values, indices = gy.max_pool(x[None, None], 2, strides=2, return_indices=True)
    outputs = {
        "below": gy.clip(x, max=4),
        "padded": gy.pad(x, [1, 0], axes=gy.constant(0, "int32")),
    }
    result = pool.run({**outputs, "values": values[0, 0], "indices": indices[0, 0]})
    assert [v.tolist() for v in result.values()] == [[1, 4, 3, 4], [0, 1, 5, 3, 9], [5, 9], [1, 3]]


def test_bfloat16_comes_and_goes_as_ml_dtypes(pool):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    a = random_array(5).astype(bfloat16)
    y = gy.input("x", bfloat16) * 0.1 + a
    assert y.dtype == bfloat16
    assert pool.run({"y": y}, {"x": a})["y"].tobytes() == (a * bfloat16(0.1) + a).tobytes()


def test_bfloat16_inside_a_graph_needs_no_package(server):
    script = """if True:
        import sys
        sys.modules["ml_dtypes"] = None
        import gpuyard as gy
        pool, y = gy.connect(), gy.input("x").astype("bfloat16") + 1
        print(pool.run({"y": y.astype("float32")}, {"x": 256})["y"])
        try:
            pool.run({"y": y}, {"x": 256})
        except gy.Error as error:
            print(error.reason)
    """
    assert python("-c", script, address=server.address).split() == ["256.0", "MISSING_PACKAGE"]


def test_functions(pool):
    a = random_array(2, 1, 6)
    x = gy.constant(a)
    cases = {
        "sum": (gy.sum(x, 1, x), a + 1 + a),
        "add_n": (gy.add_n(x for _ in range(2)), a + a),
        "reshape": (gy.reshape(x, [0, -1, 2]), a.reshape(2, 3, 2)),
        "empty": (gy.reshape(x[:0], [6, 0], allowzero=True), np.zeros((6, 0))),
        "squeeze": (gy.squeeze(x), a[:, 0]),
        "no axes": (gy.squeeze(x, []), a),
        "unsqueeze": (gy.unsqueeze(x, -1), a[..., None]),
        "slice": (gy.slice(x, [-2], [-(2**63)], [2], [-2]), a[:, :, -2::-2]),
    }
    result = pool.run({label: node for label, (node, _) in cases.items()})
    for label, (node, expected) in cases.items():
        assert result[label].shape == node.shape == expected.shape
        np.testing.assert_allclose(result[label], expected, rtol=1e-6)


def test_random_uniform_follows_every_bit_of_its_seed(pool):
    seeds = {"a": 2**60, "again": 2**60, "next": 2**60 + 1}
    nodes = {k: gy.random_uniform(100, "float64", low=2, high=3, seed=s) for k, s in seeds.items()}
    result = pool.run(nodes)
    assert ((result["a"] >= 2) & (result["a"] < 3)).all()
    assert np.array_equal(result["a"], result["again"])
    assert not np.array_equal(result["a"], result["next"])


def test_constants_are_exact_copies(pool):
    special = np.array([np.nan, -np.inf, -0.0, 1e-45], np.float32)
    changing = special.copy()
    outputs = {"floats": gy.constant(changing), "integer": gy.constant(2**53 + 1, "int64")}
    changing[:] = 0
    result = pool.run(outputs)
    assert result["floats"].tobytes() == special.tobytes()
    assert result["integer"].tolist() == 9007199254740993


def random_key(rng, shape):
    def bound():
        return rng.choice([None, None, rng.randint(-7, 7), rng.choice([-1, 1]) * 10**20])

    def item(size):
        if size and rng.random() < 0.3:
            return rng.randrange(-size, size)
        return slice(bound(), bound(), rng.choice([None, 1, 2, -1, -1, -3, 10**20]))

    key = [item(size) for size in shape]
    start = rng.randint(0, len(key))
    key[start : rng.randint(start, len(key))] = [...]
    if key[-1] is ... and rng.random() < 0.5:
        key.pop()
    for _ in range(rng.randint(0, 2)):
        key.insert(rng.randint(0, len(key)), None)
    return tuple(key)


@pytest.mark.parametrize("shape", [(4, 1, 5), (3,), (0, 2), ()], ids=str)
@pytest.mark.parametrize("known", ["shape", "rank", "nothing"])
def test_indexing_is_numpys(pool, shape, known):
    rng = random.Random(0)
    array = np.arange(np.prod(shape), dtype=np.int64).reshape(shape)
    x = gy.input(
        "x", "int64", {"shape": shape, "rank": [None] * len(shape), "nothing": None}[known]
    )
    keys = {repr(key): key for key in (random_key(rng, shape) for _ in range(300))}
    nodes = {label: x[key] for label, key in keys.items()}
    result = pool.run(nodes, {"x": array})
    for label, key in keys.items():
        assert np.array_equal(result[label], array[key]), label
        assert known != "shape" or nodes[label].shape == array[key].shape, label


@pytest.mark.parametrize("shape", [(4, 3, 5), None], ids=str)
def test_indexing_by_arrays_and_nodes(pool, shape):
    def forms(x, i, table):
        keys = [table, (1, table), (..., table, i), (i, ..., i), (slice(1, 3), None, table, -1)]
        keys += [(i, i, table), (..., [-1, 0], None), (slice(None), np.uint16([2])), [], (i, 0)]
        return {str(place): x[key] for place, key in enumerate(keys)}

    arrays = {"x": random_array(4, 3, 5), "i": np.array(-2), "table": np.int8([[0, 2], [-1, 0]])}
    nodes = forms(
        gy.input("x", "float32", shape),
        gy.input("i", "int64", []),
        gy.input("table", "int8", [2, 2]),
    )
    result = pool.run(nodes, arrays)
    for label, expected in forms(**arrays).items():
        assert np.array_equal(result[label], expected), label
        assert nodes[label].shape == (shape and expected.shape), label


@pytest.mark.parametrize("position", [3, -4, -5, 10**20, -(10**20)])
def test_an_index_past_a_size_known_only_at_run_time_is_an_error(pool, position):
    element = gy.input("x", "float32", [None])[position]
    with pytest.raises(gy.InvalidArgumentError, match=r"\[position\]"):
        pool.run({"y": element}, {"x": [1, 2, 3]})


def test_a_deep_graph(pool):
    y, one = gy.input("x"), gy.constant(1)
    for _ in range(100_000):
        y = y + one
    assert pool.run({"y": y}, {"x": 0.0}, device="/cpu:0")["y"] == 100_000
