"""gy.tensorflow.Session, beside tf.compat.v1.Session."""

import collections
import re
import runpy
import sys

import gpuyard as gy
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import ROOT


@pytest.fixture(autouse=True)
def graph(server, monkeypatch):
    monkeypatch.setenv("GPUYARD_ADDRESS", server.address)
    # The examples call this, which would reach the other tests too.
    monkeypatch.setattr(tf, "disable_eager_execution", lambda: None)
    with tf.Graph().as_default() as fresh:
        yield fresh


def session(**config):
    return gy.tensorflow.Session(config=tf.ConfigProto(**config))


def product(device, name="product"):
    with tf.device(device):
        return tf.matmul(tf.constant([[1.0, 2.0]]), tf.constant([[3.0], [4.0]]), name=name)


def device_of(ran, name="product"):
    return {p.node: p.device for p in ran.last_result.placement}[name]


def test_the_two_towers(capsys):
    runpy.run_path(ROOT / "examples/tf1/two_towers.py")
    printed, log = capsys.readouterr()
    assert printed == "[[ 44.  56.]\n [ 98. 128.]]\n"
    assert re.findall(r"\((MatMul|AddN)\): \S+device:(\S+)", log) == [
        ("MatMul", "GPU:0"),
        ("MatMul", "GPU:1"),
        ("AddN", "CPU:0"),
    ]


def test_the_matrix_powers(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["matrix_powers.py", "64"])
    script = runpy.run_path(ROOT / "examples/tf1/matrix_powers.py")
    printed, log = capsys.readouterr()
    with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as real:
        assert float(printed) == pytest.approx(
            real.run(script["total"], script["feeds"])[0, 0], 1e-5
        )
    assert re.findall(r"\(MatMul\): \S+device:(\S+)", log) == ["GPU:0"] * 10 + ["GPU:1"] * 10


def test_nested_fetches_and_every_kind_of_feed():
    x, axis = tf.placeholder(tf.float32, [None, 2], "x"), tf.placeholder(tf.int32, [])
    scale = tf.placeholder_with_default(2.0, [])
    scaled = x * scale
    left, right = tf.split(scaled, 2, 1)
    pair = collections.namedtuple("Pair", "a b")
    fetches = {"list": [left, (right, "x:0")], "pair": pair(tf.cumsum(x, axis), tf.no_op())}
    fetches["scalar"] = tf.reduce_sum(scaled)
    with tf.Session() as real, session() as ours:
        for feeds in (
            {x: [[1, 2]], axis: 0},
            {"x:0": [[1, 2], [3, 4]], axis: 1, scale: 5},
            {(x, axis): (np.ones((1, 2)), 1), scaled: [[7, 8]], right: [[9]]},
        ):
            assert repr(ours.run(fetches, feeds)) == repr(real.run(fetches, feeds))
        assert (x + 1).eval({x: [[1, 2]]}).tolist() == [[2, 3]]
        assert ours.last_result.placement


def test_a_graph_whose_axis_is_fed_is_imported_once_for_each_value(monkeypatch):
    axis = tf.placeholder(tf.int32, [])
    sums = tf.cumsum([[1.0, 2.0], [3.0, 4.0]], axis)
    with session() as ours:
        first = [ours.run(sums, {axis: value}).tolist() for value in (0, 1)]
        assert first == [[[1, 2], [4, 6]], [[1, 3], [3, 7]]]
        monkeypatch.setattr(ours, "_prepare", lambda *_: pytest.fail("it was imported again"))
        assert [ours.run(sums, {axis: value}).tolist() for value in (0, 1)] == first


def test_colocation_is_kept():
    anchor = product("/gpu:1", "anchor")
    with tf.colocate_with(anchor):
        follower = product(None)
    with session() as ours:
        ours.run(follower)
        assert device_of(ours) == "/device:GPU:1"


def test_a_missing_gpu_fails_unless_placement_is_soft():
    far = product("/gpu:5")
    with session() as ours, pytest.raises(gy.Error, match="GPU:5"):
        ours.run(far)
    with session(allow_soft_placement=True) as ours, pytest.warns(gy.PlacementWarning):
        assert ours.run(far) == 11


def test_no_gpus_means_no_gpus_and_a_warning():
    with pytest.warns(gy.PlacementWarning, match="2 GPUs stay idle"):
        ours = session(device_count={"GPU": 0})
    with ours:
        ours.run(tf.matmul(*[tf.random.uniform([512, 512])] * 2, name="product"))
        assert {p.device for p in ours.last_result.placement if p.device} == {"/device:CPU:0"}
        assert [device.device_type for device in ours.list_devices()] == ["CPU"]
        with pytest.raises(gy.FailedPreconditionError, match="device_count"):
            ours.run(product("/gpu:0"))


def test_visible_devices_are_renumbered():
    first = product("/gpu:0")
    with session(gpu_options={"visible_device_list": "1"}) as ours:
        ours.run([first, product(None, "free")])
        assert {device_of(ours), device_of(ours, "free")} == {"/device:GPU:1"}
    with pytest.raises(gy.InvalidArgumentError, match="visible_device_list"):
        session(gpu_options={"visible_device_list": "0,2"})


def test_mistakes_are_named():
    x, weight = tf.placeholder(tf.float32, [2], "x"), tf.Variable(1.0)
    with session() as ours:
        with pytest.raises(gy.InvalidArgumentError, match='"x"'):
            ours.run(x + 1)
        with pytest.raises(gy.InvalidArgumentError, match=r"shape \(3,\) to 'x:0'"):
            ours.run(x + 1, {x: [1, 2, 3]})
        with pytest.raises(gy.FailedPreconditionError, match="variables into constants"):
            ours.run(weight + 1)
