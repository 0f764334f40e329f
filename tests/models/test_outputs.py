"""Outputs that are not tensors of numbers: strings, ZipMap's probabilities, and the rest."""

import gpuyard as gy
import numpy as np
import onnx
import pytest
from models.samples import WITH_A_SEQUENCE, Classifier, parsed
from onnx import helper

WORDS = ["", "zebra", "a\0b", "naïve", "猫", "x" * 300]


def lookup(words):
    """A model that gives `words[i]`, in the shape of `i`."""
    model = parsed("lookup (int64[] i) => (string[] word) { word = Gather(words, i) }")
    table = model.graph.initializer.add(name="words", data_type=onnx.TensorProto.STRING)
    table.dims.append(len(words))
    table.string_data.extend(w if isinstance(w, bytes) else w.encode() for w in words)
    return gy.model(model)


def check(net, result, x=None):
    assert list(result) == ["output_label", "output_probability"]
    net.check(result["output_label"].tolist(), result["output_probability"], x)


@pytest.mark.parametrize("labels", [["pear", "fig", "äpfel"], [30, -1, 20]])
@pytest.mark.parametrize("device", ["/gpu:0", "/cpu:0"])
def test_a_classifier_gives_labels_and_columns_in_the_order_of_its_classes(pool, labels, device):
    net = Classifier(labels)
    for x in (net.x, net.x[:1]):
        check(net, pool.run(gy.model(net.proto), {"X": x}, device=device), x)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_large_outputs_come_as_chunks_or_in_shared_memory(pool, shared_memory):
    net = Classifier()
    x = np.tile(net.x, (60_000, 1))
    with gy.connect(pool.server.address, shared_memory=shared_memory) as own:
        check(net, own.run(gy.model(net.proto), {"X": x}), x)


@pytest.mark.parametrize("copies", [1, 20_000])
def test_a_detached_job_stores_both(pool, copies):
    net = Classifier()
    x = np.tile(net.x, (copies, 1))
    check(net, pool.submit(gy.model(net.proto), {"X": x}).result(), x)


def test_a_plan_gives_their_types(pool):
    net = Classifier()
    outputs = pool.plan(gy.model(net.proto), {"X": net.x}).outputs
    assert {name: (t.dtype.kind, len(t.shape)) for name, t in outputs.items()} == {
        "output_label": ("U", 1),
        "output_probability": ("f", 2),
    }
    assert outputs["output_probability"].shape[1] == 3


def test_later_ops_read_probabilities_while_labels_pass_by(pool):
    net = Classifier()
    label, probability = gy.model(net.proto)(gy.input("x", "float32", [None, 4]))
    result = pool.run({"label": label, "doubled": probability * 2}, {"x": net.x})
    net.check(result["label"].tolist(), result["doubled"] / 2)


def zip_map_only(labels, in_function=False):
    model = Classifier(labels).proto
    zip_map = model.graph.node[1]
    zip_map.input[0] = "X"
    del model.graph.node[0], model.graph.output[0]
    model.graph.input[0].type.tensor_type.ClearField("shape")
    if in_function:
        ports, opsets = (["X"], ["output_probability"]), [helper.make_opsetid("ai.onnx.ml", 1)]
        model.functions.append(helper.make_function("my", "Zip", *ports, [zip_map], opsets))
        model.opset_import.append(helper.make_opsetid("my", 1))
        zip_map.CopyFrom(helper.make_node("Zip", *ports, domain="my"))
    return gy.model(model)


@pytest.mark.parametrize("in_function", [False, True])
def test_a_zip_map_takes_a_vector_as_one_row_and_allows_no_rows(pool, in_function):
    model = zip_map_only([2, 1], in_function)
    assert pool.run(model, {"X": [0.25, 0.75]})["output_probability"].tolist() == [[0.25, 0.75]]
    nothing = np.zeros((0, 2), "float32")
    assert pool.run(model, {"X": nothing})["output_probability"].shape == (0, 2)


def test_a_zip_map_refuses_columns_that_are_not_its_classes(pool):
    with pytest.raises(gy.InvalidArgumentError, match=r"output_probability.*\[1, 3\].*each class"):
        pool.run(zip_map_only([2, 1]), {"X": [[1, 2, 3]]})


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (6,), (2, 3, 2)])
def test_strings_keep_their_shape_and_content(pool, shape):
    i = np.arange(np.prod(shape, dtype=int)).reshape(shape) % len(WORDS)
    word = pool.run(lookup(WORDS), {"i": i})["word"]
    assert word.shape == shape
    assert word.ravel().tolist() == [WORDS[k] for k in i.ravel()]


@pytest.mark.parametrize("bad", [b"end\0", b"\xff"])
def test_a_string_that_could_not_be_read_back_is_refused(pool, bad):
    model = lookup(["good", bad])
    with pytest.raises(gy.InvalidArgumentError, match=r'output "word".*index 1'):
        pool.run(model, {"i": [0, 1]})
    assert pool.run(model, {"i": [0]})["word"].tolist() == ["good"]


@pytest.fixture
def on_labels(pool, graph_file):
    """Makes graph files around a classifier "m", so that no client checks them first."""
    model = gy.model(Classifier().proto)
    pool.load(model)
    x = {"name": "x", "op": "Input", "attributes": {"dtype": "float32"}}
    call = {"name": "m", "op": "Model", "inputs": ["x"], "attributes": {"model": model.id}}
    return lambda nodes, outputs: graph_file([x, call, *nodes], outputs)


def test_strings_pass_through_identity_on_any_device(pool, on_labels):
    net = Classifier()
    moved = {"name": "moved", "op": "Identity", "inputs": ["m"], "device": "/gpu:1"}
    result = pool.run(on_labels([moved], ["moved", "m:1"]), {"x": net.x})
    net.check(result["moved"].tolist(), result["m:1"])


def test_no_op_sees_the_bytes_of_strings_and_they_are_not_kept(pool, on_labels):
    inputs = {"x": Classifier().x}
    same = {"name": "same", "op": "Identity", "inputs": ["m"]}
    size = {"name": "size", "op": "Shape", "inputs": ["same"]}
    with pytest.raises(gy.InvalidArgumentError, match=r'"output_label" holds strings.*"size"'):
        pool.run(on_labels([same, size], ["size"]), inputs)
    with pytest.raises(gy.InvalidArgumentError, match=r"output_label.*cannot be kept"):
        pool.run(on_labels([same], ["same"]), inputs, keep=["same"])


def test_any_other_output_is_refused_by_name_and_the_rest_can_be_picked(pool):
    model = gy.model(WITH_A_SEQUENCE)
    with pytest.raises(gy.InvalidArgumentError, match="pieces") as caught:
        pool.run(model, {"x": [1, 2]})
    assert caught.value.reason == "DTYPE_MISMATCH"
    y = model(gy.input("x", "float32", [None]))[1]
    assert pool.run({"y": y}, {"x": [1, 2]})["y"].tolist() == [-1, -2]
