"""`run` and `plan`: iteration, precision, fusion, and inputs that decide shapes."""

import re

import numpy as np
import pytest

COUNT = ("--input", "n=n.npy", "--carry", "next=n")


@pytest.fixture
def counter(cli):
    np.save(cli.folder / "n.npy", np.int64(0))
    return cli.graph(
        ("n", "Input", [], {"dtype": "int64"}),
        ("one", "Constant", [], {"dtype": "int64", "value": 1}),
        ("five", "Constant", [], {"dtype": "int64", "value": 5}),
        ("next", "Add", ["n", "one"]),
        ("done", "Equal", ["next", "five"]),
        outputs=["next", "done"],
    )


def test_a_graph_repeats_until_it_is_done(cli, counter):
    result = cli.json("run", counter, *COUNT, "--repeat", 9)
    assert (result["iterations"], result["outputs"][0]["value"]) == (9, 9)
    assert (
        "Ran 5 iterations in " in cli("run", counter, *COUNT, "--repeat=9", "--until=done").stdout
    )
    assert "next, done" in cli.error("run", counter, *COUNT, "--repeat=9", "--until=over")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--carry", "a=b"], "--repeat"),
        (["--until", "a"], "--repeat"),
        (["--repeat", "0"], "from 1 to"),
        (["--repeat", "1e3"], "whole number"),
        (["--repeat", "2", "--carry", "a"], "OUTPUT=INPUT"),
        (["--repeat", "2", "--carry", "a=b", "--carry", "a=c"], "twice"),
        (["--precision", "quick"], "strict"),
    ],
)
def test_mistaken_flags(cli, flags, message):
    assert message in cli("run", "absent.json", *flags, status=2).stderr


def test_scalars_show_beside_the_bar_and_ctrl_c_stops_the_loop(cli, counter):
    frame = rb"running +\[[#-]+\] .* #(\d+) done=false next=\1\x1b"
    words = ("run", counter, *COUNT, "--repeat", 2**31 - 1)
    assert cli.interrupt_at(frame, *words, columns=80).endswith("cancelled\r\n")
    cli.wait_until_busy(False)


def test_fused_and_folded_nodes_are_accounted_for(cli):
    np.save(cli.folder / "x.npy", np.ones(5000, np.float32))
    graph = cli.graph(
        ("x", "Input", [], {"dtype": "float32"}),
        ("sizes", "Shape", ["x"]),
        ("same", "Reshape", ["x", "sizes"]),
        ("inner", "Exp", ["same"]),
        ("out", "ReduceSum", ["inner"]),
    )
    for command in (["plan"], ["run", "--log-placement"]):
        words = (*command, graph, "--input", "x=x.npy")
        table = cli(*words).stdout
        assert re.search(r"^sizes +Shape +- +\w", table, re.M)
        assert re.search(r"^inner +Exp +/device:\S+( \(emulated\))? +out ", table, re.M)
        _, sizes, _, inner, _ = cli.json(*words)["placement"]
        assert (sizes["rule"], sizes["device"], inner["part_of"]) == ("folded", "", "out")
        assert cli.json(*words, "--unfused")["placement"][3]["part_of"] == ""


def test_fast_precision_shows_its_shortcuts(cli):
    products = [(f"p{i + 1}", "MatMul", ["p0", f"p{i}"]) for i in range(10)]
    graph = cli.graph(("p0", "RandomUniform", [], {"shape": [64, 64]}), *products)
    for command in ("plan", "run"):
        assert cli.json(command, graph)["shortcuts"] == []
        shortcut = cli.json(command, graph, "--precision", "fast")["shortcuts"][0]
        assert f"shortcut: {shortcut}\n" in cli(command, graph, "--precision", "fast").stdout


def test_a_small_input_decides_the_parts_of_a_split(cli):
    np.save(cli.folder / "sizes.npy", np.array([1, 3], np.int64))
    graph = cli.graph(
        ("x", "Range", [], {"start": 0, "limit": 4, "delta": 1}),
        ("sizes", "Input", [], {"dtype": "int64", "shape": [2]}),
        ("parts", "Split", ["x", "sizes"]),
        ("parts.1", "Neg", ["parts:1"]),
        outputs=["parts:0", "parts:1", "parts.1"],
    )
    pipe = ["sh", "-c", 'cat sizes.npy | "$@"', "sh"]
    for file, prefix in (("sizes.npy", []), ("/dev/stdin", pipe)):
        plan = cli.json("plan", graph, "--input", f"sizes={file}", prefix=prefix)
        assert [output["shape"] for output in plan["outputs"]] == [[1], [3], [3]]
    cli("run", graph, "--input", "sizes=sizes.npy", "--output-dir", "out")
    saved = {file.name: np.load(file).tolist() for file in (cli.folder / "out").iterdir()}
    assert saved == {"parts.0.npy": [0], "parts.1.npy": [-1, -2, -3], "parts.1%~2.npy": [1, 2, 3]}
