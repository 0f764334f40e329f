"""Checks, branches and random numbers, against TensorFlow."""

import signal

import gpuyard as gy
import numpy as np
import pytest
import tensorflow as tf
from harness import Server
from interop.tensorflow_judge import assert_agree, assert_close

v1 = tf.compat.v1
GOOD, BAD = np.float32([1, 2]), np.float32([1, -2])


def imported(pool, function, *arrays):
    inputs = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    nodes = [gy.input(name, a.dtype, [None] * a.ndim) for name, a in inputs.items()]
    return pool.run({"y": gy.tensorflow.import_function(function, *nodes)}, inputs)["y"]


def as_dependency(x):
    with tf.control_dependencies([tf.debugging.assert_positive(x, message="my words")]):
        return x * 2


def unused(x):
    tf.debugging.assert_greater(x, 0.0, message="my words")
    return tf.constant(1)


def unused_numerics(x):
    tf.debugging.check_numerics(tf.math.log(x), "my words")
    return x[:0]


def in_a_loop(x):
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, as_dependency(y)), (0, x))[1]


CHECKED = {
    "dependency": as_dependency,
    "unused": unused,
    "numerics": lambda x: tf.debugging.check_numerics(tf.sqrt(x), "my words"),
    "unused numerics": unused_numerics,
    "shape only": lambda x: tf.shape(as_dependency(x)),
    "function": lambda x: tf.function(unused)(x) + 1,
    "branch": lambda x: tf.cond(x[0] > 0, lambda: as_dependency(x), lambda: x * 3),
    "loop": in_a_loop,
}


@pytest.mark.parametrize("name", CHECKED)
def test_a_check_in_a_function_fails_the_job(pool, name):
    function = tf.function(CHECKED[name])
    assert_close(imported(pool, function, GOOD), function(GOOD))
    with pytest.raises(tf.errors.InvalidArgumentError):
        function(BAD)
    with pytest.raises(gy.InvalidArgumentError, match=r"\((Assert|CheckN).*my words") as caught:
        imported(pool, function, BAD)
    assert caught.value.reason == "CHECK_FAILED"


@pytest.mark.parametrize("name", ["dependency", "unused numerics", "loop"])
def test_a_check_fails_a_detached_job(pool, name):
    function = tf.function(CHECKED[name])
    outputs = {"y": gy.tensorflow.import_function(function, gy.input("x", "float32", [None]))}
    good, bad = (pool.submit(outputs, {"x": x}) for x in (GOOD, BAD))
    assert_close(good.result()["y"], function(GOOD))
    for handle, words in ((bad, "my words"), (pool.job(bad.id), "a check of the TensorFlow node")):
        with pytest.raises(gy.InvalidArgumentError, match=words) as caught:
            handle.result()
        assert caught.value.reason == "CHECK_FAILED"


def test_a_lookup_table_is_refused_by_name():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([3, 1], [1, 2]), 0)
    with pytest.raises(gy.FailedPreconditionError, match="lookup table"):
        gy.tensorflow.import_function(table.lookup, gy.input("x", "int32", [2]))


def test_a_sessions_timeout_covers_preparing():
    with tf.Graph().as_default() as graph:
        y = tf.constant(1.0) + 1
    with Server() as server, gy.tensorflow.Session(server.address, graph) as session:
        server.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(gy.DeadlineExceededError, match="an answer from the server"):
                session.run(y, options=v1.RunOptions(timeout_in_ms=200))
        finally:
            server.process.send_signal(signal.SIGCONT)


def test_a_graph_runs_only_the_checks_that_its_fetches_need(pool):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None], "x")
        assertion = v1.assert_positive(x)
        checked, free = tf.identity(as_dependency(x), "checked"), tf.negative(x, "free")
    session = gy.tensorflow.Session(pool, graph)
    assert session.run(assertion, {x: GOOD}) is None
    assert session.run(free, {x: BAD}).tolist() == [-1, 2]
    for fetch in (assertion, checked, [free, assertion]):
        with pytest.raises(gy.InvalidArgumentError, match="assertion failed"):
            session.run(fetch, {x: BAD})
    nodes = gy.tensorflow.import_graph_def(graph, ["checked", "free"])
    assert pool.run({"y": nodes["free"]}, {"x": BAD})["y"].tolist() == [-1, 2]
    with pytest.raises(gy.InvalidArgumentError, match="my words"):
        pool.run(nodes, {"x": BAD})


def test_ensure_shape(pool):
    for shape in ((2, 3), (5, 3), (2, 1), (0, 3)):
        assert_agree(pool, lambda x: tf.ensure_shape(x, [None, 3]), np.ones(shape, "float32"))
    node = gy.tensorflow.import_function(lambda x: tf.ensure_shape(x, [2]), gy.input("x"))
    assert pool.run({"y": node}, {"x": GOOD})["y"].tolist() == [1, 2]
    for x in (1, [1], [[1], [2]]):
        with pytest.raises(gy.InvalidArgumentError, match=r"EnsureShape.*shape \[2\]"):
            pool.run({"y": node}, {"x": x})


def test_a_bad_index_or_label_names_its_op(pool):
    x, loss = np.ones((2, 3), "float32"), tf.nn.sparse_softmax_cross_entropy_with_logits
    for bad in (-1, 3):
        with pytest.raises(gy.InvalidArgumentError, match=r"SparseSoftmax.*a label") as caught:
            imported(pool, loss, [0, bad], x)
        assert caught.value.reason == "INDEX_OUT_OF_RANGE"
        with pytest.raises(gy.InvalidArgumentError, match=r"GatherV2.*an index is negative"):
            imported(pool, tf.gather, x, [bad])


def nested(x, d):
    def inner():
        return tf.cond(d > -5, lambda: 10 // d, lambda: 10 % (d + 2))

    return tf.cond(tf.not_equal(d, 0), inner, lambda: tf.size(x))


def guarded(taken):
    return lambda x, d: tf.cond(d > 0, lambda: taken(x, d), lambda: tf.reduce_sum(x))


BRANCHES = {
    "division": lambda x, d: tf.cond(tf.not_equal(d, 0), lambda: 10 // d, lambda: d) + tf.size(x),
    "nested": nested,
    "power": lambda x, d: tf.cond(d >= 0, lambda: 2**d, lambda: tf.size(x)),
    "gather": guarded(tf.gather),
    "element": guarded(lambda x, d: x[d]),
    "constant index": guarded(lambda x, d: x[1] + tf.gather(x, 1)),
    "assertion": guarded(lambda x, d: as_dependency(tf.cast(d, "float32"))),
    "numerics": guarded(lambda x, d: tf.debugging.check_numerics(1 / tf.cast(d, "float32"), "")),
    "label": guarded(
        lambda x, d: tf.nn.sparse_softmax_cross_entropy_with_logits([d], [[1.0, 2.0]])[0]
    ),
    "function": guarded(tf.function(lambda x, d: tf.cast(7 // d, "float32"))),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_only_the_branch_that_is_taken_can_fail(pool, name):
    for x in (GOOD, GOOD[:0]):
        for d in (-2, 0, 1, 2):
            assert_agree(pool, BRANCHES[name], x, np.int32(d))


def test_branches_of_different_sizes_are_not_broadcast(pool):
    def choose(a, b):
        return tf.cond(a[0] > 0, lambda: a, lambda: b)

    assert imported(pool, choose, GOOD, BAD).tolist() == [1, 2]
    with pytest.raises(gy.InvalidArgumentError, match="different shapes"):
        imported(pool, choose, GOOD[:1], BAD)


def test_a_function_that_assigns_is_refused_and_changes_nothing():
    count = tf.Variable(0.0)

    def counting(x):
        count.assign_add(1.0)
        return x + count

    with pytest.raises(gy.FailedPreconditionError, match="changes a variable"):
        gy.tensorflow.import_function(counting, gy.input("x"))
    assert count.numpy() == 0


@pytest.mark.parametrize(("graph_seed", "op_seed"), [(None, None), (1, None), (None, 2), (0, 0)])
def test_seeds_repeat_where_tensorflows_do(pool, graph_seed, op_seed):
    with tf.Graph().as_default() as graph:
        v1.set_random_seed(graph_seed)
        draws = [draw([4], seed=op_seed) for draw in (tf.random.uniform, tf.random.normal) * 2]

    def which_are_equal(new_session):
        values = []
        for session in (new_session(), new_session()):
            for fetches in (draws, draws[:1], draws):
                values += session.run(fetches)
        return [[np.array_equal(a, b) for a in values] for b in values]

    ours = which_are_equal(lambda: gy.tensorflow.Session(pool, graph))
    assert ours == which_are_equal(lambda: v1.Session(graph=graph))


def test_a_seeded_op_in_a_loop_draws_anew_and_repeats(pool):
    def rows():
        return tf.map_fn(lambda _: tf.random.uniform([], seed=3), tf.zeros([5]))

    first = imported(pool, rows)
    assert len(set(first)) == 5
    assert imported(pool, rows).tolist() == first.tolist()


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64, tf.float16, tf.bfloat16])
def test_stateless_ops_give_tensorflows_values(pool, dtype):
    def draws(seed):
        both = tf.random.stateless_uniform, tf.random.stateless_normal
        return [draw([3, 7], seed, dtype=dtype) for draw in both]

    for seed in (np.int32([1, -2]), np.int64([2**62 + 5, 0])):
        assert_agree(pool, draws, seed, atol=1, ways=["open sizes"])


@pytest.mark.parametrize("shaped", [lambda a, n: tf.reshape(a, [n, -1]), lambda _, n: tf.ones([n])])
def test_a_session_ignores_bad_sizes_in_a_branch_that_is_not_taken(pool, shaped):
    with tf.Graph().as_default() as graph:
        a, n = v1.placeholder(tf.float32, [2]), v1.placeholder(tf.int32, [])
        y = tf.cond(n > 0, lambda: tf.reduce_sum(shaped(a, n)), lambda: 0.0)
    with gy.tensorflow.Session(pool, graph) as ours, v1.Session(graph=graph) as theirs:
        for size in (2, 0, -1, 1):
            assert ours.run(y, {a: GOOD, n: size}) == theirs.run(y, {a: GOOD, n: size})
