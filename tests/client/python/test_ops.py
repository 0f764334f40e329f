"""Operators, functions and indexing, against NumPy."""

import operator
import random

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import random_array


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "matmul"])
def test_operators_either_way_round(pool, name, dtype):
    apply = getattr(operator, name)
    a, b = (1 + random_array(3, 3, seed=seed).astype(dtype) for seed in (1, 2))
    other = [1, 2, 3] if name == "matmul" else 0.1
    x = gy.input("x", dtype, [None, 3])

    def forms(x):
        pairs = [(x, x), (x, b), (b, x), (x, other), (other, x), (-x, +x)]
        return {str(place): apply(*pair) for place, pair in enumerate(pairs)}

    result = pool.run(forms(x), {"x": a})
    for label, expected in forms(a).items():
        assert result[label].dtype == dtype
        np.testing.assert_allclose(result[label], expected, rtol=1e-6)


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
