"""TensorFlow 1's control flow, SavedModels and checkpoints, beside TensorFlow's own session."""

import shutil

import gpuyard as gy
import numpy as np
import pytest
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from interop.tensorflow_judge import assert_close
from tensorflow.python.eager.context import eager_mode
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

X = np.random.default_rng(0).uniform(-1, 1, (4, 3)).astype("float32")


@pytest.fixture(autouse=True)
def old_control_flow():
    tf.disable_control_flow_v2()
    with tf.Graph().as_default():
        yield
    tf.enable_control_flow_v2()


def nested(x, p):
    def inner():
        return tf.cond(x[0, 0] > 0, lambda: x * 2, lambda: tf.cond(p, lambda: x, lambda: -x))

    return tf.cond(p, inner, lambda: x + 1)


def counted(x, _):
    return tf.while_loop(lambda i, y: i < 5, lambda i, y: (i + 1, tf.tanh(y) + x), (0, x))


def loops_in_loops(x, p):
    def body(i, y):
        inner = tf.while_loop(lambda j, z: j < i, lambda j, z: (j + 1, z * x), (0, y))[1]
        return i + 1, tf.cond(p, lambda: inner + 1, lambda: tf.cond(i < 2, lambda: y, lambda: -y))

    return tf.while_loop(lambda i, y: i < 4, body, (0, x))[1]


def asserted(x, p):
    with tf.control_dependencies([tf.assert_less(x, 2.0), tf.assert_equal(p, True)]):
        return x + 1


def asserted_in_a_loop(x, p):
    def body(i, y):
        with tf.control_dependencies([tf.Assert(p | (i < 2), [i])]):
            return i + 1, y * 2

    return tf.while_loop(lambda i, y: i < 3, body, (0, x))[1]


CASES = {
    "cond": lambda x, p: tf.cond(p, lambda: (x @ tf.transpose(x), 1), lambda: (tf.eye(4), 2)),
    "known cond": lambda x, _: tf.cond(tf.size(x) > 5, lambda: x[1:], lambda: x),
    "case": lambda x, p: tf.case([(p, lambda: x), (x[0, 0] > 9, lambda: x * 3)], lambda: -x),
    "bad index": lambda x, p: tf.cond(p, lambda: x[0], lambda: tf.gather(x, tf.size(x))),
    "bad shapes": lambda x, p: tf.cond(
        p, lambda: x, lambda: tf.placeholder_with_default(x, None)[7] + x
    ),
    "nested": nested,
    "counted": counted,
    "loops in loops": loops_in_loops,
    "loop in a cond": lambda x, p: tf.cond(p, lambda: counted(x, p)[1], lambda: x),
    "map_fn": lambda x, _: tf.map_fn(lambda row: row * tf.reduce_sum(row), x),
    "scan": lambda x, _: tf.scan(lambda total, row: total * 0.5 + row, x),
    "asserted": asserted,
    "asserted in a loop": asserted_in_a_loop,
}


@pytest.mark.parametrize("case", CASES)
def test_control_flow(pool, case):
    x, p = tf.placeholder(tf.float32, X.shape, "x"), tf.placeholder(tf.bool, [], "p")
    outputs = [tf.identity(it) for it in tf2.nest.flatten(CASES[case](x, p))]
    graph = tf.get_default_graph()
    assert "Merge" in {op.type for op in graph.get_operations()}
    # Both inputs are also outputs, so that every case takes both.
    outputs += [x, p]
    nodes = gy.tensorflow.import_graph_def(graph, [it.name for it in outputs])
    for value, flag in ((X, True), (X, False), (-X, True)):
        feeds = {x: value, p: flag}
        ways = [
            lambda feeds=feeds: gy.tensorflow.Session(pool).run(outputs, feeds),
            lambda feeds=feeds: pool.run(nodes, {"x": feeds[x], "p": feeds[p]}).values(),
        ]
        for way in ways:
            try:
                with tf.Session() as session:
                    expected = session.run(outputs, feeds)
            except tf.errors.InvalidArgumentError:
                with pytest.raises(gy.InvalidArgumentError):
                    way()
                continue
            for ours, theirs in zip(way(), expected, strict=True):
                assert_close(ours, theirs, 1)


def test_a_loop_that_the_data_ends_is_refused():
    x = tf.placeholder(tf.float32, [], "x")
    y = tf.while_loop(lambda y: y < 9, lambda y: y * 2, [x])
    with pytest.raises(gy.InvalidArgumentError, match="number of times that this loop runs"):
        gy.tensorflow.import_graph_def(tf.get_default_graph(), y.name)


def trained(use_resource):
    """A recurrent net after a few steps, in a graph that still has its gradients."""
    x = tf.placeholder(tf.float32, X.shape, "x")
    weights = tf.get_variable("weights", [3, 3], use_resource=use_resource)
    table = tf.get_variable("table", [5, 3], use_resource=use_resource)
    states = tf.scan(lambda state, row: tf.tanh(state @ weights + row), x[:, None])
    y = tf.identity(states[-1] + tf.gather(table, [4]), "y")
    step = tf.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(y * y))
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    for _ in range(3):
        session.run(step, {x: X})
    return session, x, y, step


@pytest.mark.parametrize("use_resource", [False, True])
def test_checkpoints_and_old_saved_models(pool, tmp_path, use_resource):
    session, x, y, _ = trained(use_resource)
    expected, folder = session.run(y, {x: X}), tmp_path / "moved"
    tf.train.Saver().save(session, str(tmp_path / "first/model.ckpt"), 7)
    shutil.move(tmp_path / "first", folder)
    graph = tf.train.write_graph(session.graph, str(tmp_path), "graph.pbtxt")
    for source, checkpoint in [
        (folder, None),
        (folder / "model.ckpt-7", None),
        (folder / "model.ckpt-7.meta", None),
        (folder / "model.ckpt-7.data-00000-of-00001", None),
        (graph, folder),
    ]:
        nodes = gy.tensorflow.import_graph_def(source, "y", checkpoint=checkpoint)
        assert_close(pool.run(nodes, {"x": X})["y"], expected, 1)
    with pytest.raises(gy.InvalidArgumentError, match="name the `outputs`"):
        gy.tensorflow.import_graph_def(folder)
    (data,) = folder.glob("*.data-*")
    data.write_bytes(data.read_bytes()[:-9])
    with pytest.raises(gy.InvalidArgumentError, match=r"checkpoint.*moved.*cannot read"):
        gy.tensorflow.import_graph_def(folder, "y")

    k = tf.placeholder_with_default(1.0, [])
    tf.saved_model.simple_save(
        session, str(tmp_path / "saved"), {"rows": x, "k": k}, {"state": y * k}
    )
    nodes = gy.tensorflow.import_graph_def(tmp_path / "saved")
    assert_close(pool.run(nodes, {"rows": X, "k": 2})["state"], 2 * expected, 1)


def test_a_training_script_is_told_to_take_a_lease(pool):
    _, x, _, step = trained(use_resource=False)
    for fetch in (tf.global_variables_initializer(), step):
        with pytest.raises(gy.FailedPreconditionError, match=r"cannot train.*gpuyard lease run"):
            gy.tensorflow.Session(pool).run(fetch, {x: X})


def test_a_saved_model_of_tensorflow_2(pool, tmp_path):
    tf.enable_control_flow_v2()
    with eager_mode():
        net = tf2.Module()
        net.weights, net.calls = tf2.Variable(X.T @ X), tf2.Variable(0)

        @tf2.function(input_signature=[tf.TensorSpec([None, 3], name="rows")])
        def serve(rows):
            for _ in tf.range(3):
                rows = tf.tanh(rows @ net.weights)
            return {"y": tf.cond(rows[0, 0] > 0, lambda: rows, lambda: rows + net.weights[0])}

        count = tf2.function(lambda: {"n": net.calls.assign_add(1)}, input_signature=[])
        tf2.saved_model.save(net, str(tmp_path), {"serving_default": serve, "count": count})
        expected = serve(X)["y"].numpy()
        # Freezing writes the control flow in the old way.
        frozen = convert_variables_to_constants_v2(serve.get_concrete_function())
    for source in (tmp_path, tmp_path / "saved_model.pb"):
        assert_close(
            pool.run(gy.tensorflow.import_graph_def(source), {"rows": X})["y"], expected, 1
        )
    (y,) = pool.run(gy.tensorflow.import_graph_def(frozen.graph, "Identity"), {"rows": X}).values()
    assert_close(y, expected, 1)
    with pytest.raises(gy.FailedPreconditionError, match="AssignAddVariableOp"):
        gy.tensorflow.import_graph_def(tmp_path, signature="count")
    with pytest.raises(gy.InvalidArgumentError, match=r"\['count', 'serving_default'\]"):
        gy.tensorflow.import_graph_def(tmp_path, signature="other")
    (tmp_path / "saved_model.pb").write_bytes(b"\x01damaged")
    with pytest.raises(gy.InvalidArgumentError, match=r"SavedModel.*cannot read"):
        gy.tensorflow.import_graph_def(tmp_path)
