"""Runs one function in TensorFlow and in gpuyard, and compares the values or the failures."""

import gpuyard as gy
import numpy as np
import tensorflow as tf

TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
WAYS = ("session", "open sizes")


def in_tensorflow(function, arrays):
    """Its outputs, or the error that TensorFlow raises."""
    try:
        return [t.numpy() for t in tf.nest.flatten(function(*map(tf.constant, arrays)))]
    except tf.errors.OpError as error:
        return error


def in_gpuyard(pool, function, arrays, way):
    """TensorFlow sees only ranks, so that it can refuse nothing while it builds the graph."""
    arrays = [np.asarray(array) for array in arrays]
    with tf.Graph().as_default() as graph:
        holders = [tf.compat.v1.placeholder(a.dtype, [None] * a.ndim) for a in arrays]
        outputs = [tf.identity(t) for t in tf.nest.flatten(function(*holders))]
    if way == "session":
        session = gy.tensorflow.Session(pool, graph)
        return session.run(outputs, dict(zip(holders, arrays, strict=True)))
    nodes = gy.tensorflow.import_graph_def(graph, [tensor.name for tensor in outputs])
    inputs = {holder.op.name: array for holder, array in zip(holders, arrays, strict=True)}
    return list(pool.run(nodes, inputs).values())


def assert_close(actual, expected, atol=0.0, label=""):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    tolerance = TOLERANCES.get(expected.dtype.name)
    if tolerance is None:
        np.testing.assert_array_equal(actual, expected, label)
        return
    # TensorFlow flushes subnormal numbers to zero on a CPU.
    tiny = {"float64": 1e-307, "float16": 2e-7}.get(expected.dtype.name, 2e-38)
    actual, expected = actual.astype("float64"), expected.astype("float64")
    np.testing.assert_allclose(actual, expected, tolerance, tiny + atol * tolerance, err_msg=label)


def assert_agree(pool, function, *arrays, atol=0.0, ways=WAYS):
    """Gives TensorFlow's outputs or error. `atol` is in units of the dtype's tolerance."""
    expected = in_tensorflow(function, arrays)
    for way in ways:
        label = f"{way}: {arrays!r}"[:600]
        try:
            actual = in_gpuyard(pool, function, arrays, way)
        except gy.InvalidArgumentError as error:
            actual = error
        if isinstance(expected, Exception) or isinstance(actual, Exception):
            assert isinstance(actual, Exception), f"{label} gave {actual}, not {expected}"
            assert isinstance(expected, Exception), f"{label} gave {actual}, not {expected}"
            continue
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, atol, label)
    return expected
