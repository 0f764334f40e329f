"""GraphDefs are read without TensorFlow. tests/interop compares each op with the real one."""

import contextlib
import random

import gpuyard as gy
import pytest

GRAPH = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node {
  name: "two" op: "Const"
  attr { key: "value" value {
    tensor { dtype: DT_FLOAT tensor_shape { dim { size: 2 } } float_val: 2 }
  } }
}
node { name: "y" op: "Mul" input: ["x", "two"] device: "/device:GPU:1" }
"""


def imported(tmp_path, text, **options):
    (tmp_path / "g.pbtxt").write_text(text, newline="")
    return gy.tensorflow.import_graph_def(tmp_path / "g.pbtxt", **options)


@pytest.mark.parametrize("text", [GRAPH, "\ufeff" + GRAPH.replace("\n", "\r\n")])
def test_it_keeps_names_and_pins(pool, tmp_path, text):
    result = pool.run(imported(tmp_path, text), {"x": [1, 2]})
    assert result["y"].tolist() == [2, 4]
    assert {p.node: p.device for p in result.placement}["y"] == "/device:GPU:1"


def test_it_can_be_part_of_a_larger_graph(pool, tmp_path):
    first = imported(tmp_path, GRAPH, inputs={"x": [1.0, 2.0]}, prefix="a/")["y"]
    second = imported(tmp_path, GRAPH, inputs={"x": first + 1}, prefix="b/")["y"]
    assert pool.run({"y": second})["y"].tolist() == [6, 10]


def test_unsupported_ops_are_listed_at_once(tmp_path):
    more = 'node { name: "s" op: "Svd" input: "y" } node { name: "f" op: "FFT" input: "s" }'
    with pytest.raises(gy.FailedPreconditionError, match=r"FFT \(node 'f'\), Svd.*ONNX"):
        imported(tmp_path, GRAPH + more)
    assert list(imported(tmp_path, GRAPH + more, outputs="y")) == ["y"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", r"g\.pbtxt.*no nodes"),
        (GRAPH[:100], r"g\.pbtxt.*damaged"),
        (GRAPH.replace('["x", "two"]', '["x", "three"]'), "no node named 'three'"),
        (GRAPH.replace('["x", "two"]', '["x", "y"]'), "cycle"),
        (GRAPH.replace('["x", "two"]', '["x"]'), r"node 'y' \(Mul\)"),
    ],
)
def test_a_malformed_graph_says_what_is_wrong(tmp_path, text, words):
    with pytest.raises(gy.InvalidArgumentError, match=words):
        imported(tmp_path, text, outputs="y")


def test_random_damage_raises_only_our_errors(tmp_path):
    chance, survivors = random.Random(3), 0
    for _ in range(500):
        at = chance.randrange(len(GRAPH))
        with contextlib.suppress(gy.Error):
            imported(tmp_path, GRAPH[:at] + chance.choice('0 9-:^"x') + GRAPH[at + 1 :])
            survivors += 1
    assert 0 < survivors < 500
