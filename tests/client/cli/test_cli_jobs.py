"""`run` and `plan`: graph files, what is printed and saved, and the terminal."""

import re

import numpy as np
import pytest
from harness import ROOT

TOWERS = ROOT / "examples/two_towers.json"


def constant(name, value, dtype="float32", **attributes):
    return (name, "Constant", [], {"dtype": dtype, "value": value, **attributes})


def test_two_towers(cli):
    done = cli("run", TOWERS, "--log-placement")
    assert "sum: float32[2, 2]\n[[ 44,  56],\n [ 98, 128]]\n" in done.stdout
    assert re.search(r"MatMul +/device:GPU:1 \(emulated\) +\w", done.stdout)
    assert not done.stderr

    result = cli.json("run", TOWERS)
    assert result["outputs"] == [
        {"name": "sum", "dtype": "float32", "shape": [2, 2], "value": [[44, 56], [98, 128]]}
    ]
    assert result["warnings"] == []
    assert all(entry["reason"] for entry in result["placement"])
    products = [entry["device"] for entry in result["placement"] if entry["op"] == "MatMul"]
    assert products == ["/device:GPU:0", "/device:GPU:1"]


def test_matrix_powers_are_planned_and_run(cli):
    a, b = np.random.default_rng(1).random((2, 300, 300), np.float32)
    np.save(cli.folder / "a=1.npy", a)
    np.save(cli.folder / "b.npy", b)
    job = ("--input", "A=a=1.npy", "--input=B=b.npy", ROOT / "examples/matrix_powers_two_gpus.json")
    plan = cli.json("plan", *job)
    assert plan["outputs"] == [{"name": "sum", "dtype": "float32", "shape": [300, 300]}]
    assert re.search(r"PEAK.*GPU:1 \(emulated\) .*Predicted", cli("plan", *job).stdout, re.S)

    result = cli.json("run", *job, "--output-dir", "new/folder")
    assert [e["device"] for e in result["placement"]] == [e["device"] for e in plan["placement"]]
    assert "value" not in result["outputs"][0]
    expected = sum(np.linalg.matrix_power(matrix.astype(float), 11) for matrix in (a, b))
    np.testing.assert_allclose(np.load(cli.folder / result["outputs"][0]["file"]), expected, 1e-4)


def test_device_and_soft(cli):
    graph = cli.graph(constant("a", 1), ("b", "Add", ["a", "a"]))
    assert (
        cli.json("plan", graph, "--device", "cuda:1")["placement"][1]["device"] == "/device:GPU:1"
    )
    assert "--soft" in cli.error("run", graph, "--device", "/gpu:9")
    flags = ("--device", "/gpu:9", "--soft")
    warning = cli.json("run", graph, *flags)["warnings"][0]
    assert f"warning: {warning}\n" in cli("run", graph, *flags).stderr


def test_json_values_are_exact(cli):
    integers = [2**53 - 1, "9007199254740992", "-9223372036854775808"]
    floats = ["NaN", "Infinity", "-Infinity", 2**-24, -1.5]
    nodes = [
        constant("int64", integers, "int64"),
        *(constant(dtype, floats, dtype) for dtype in ("float16", "bfloat16", "float32")),
        constant("scalar", 0.1, "float64"),
        constant("truth", [True, False], "bool"),
        constant("empty", [[], []]),
    ]
    graph = cli.graph(*nodes, outputs=[node[0] for node in nodes])
    values = [output["value"] for output in cli.json("run", graph)["outputs"]]
    assert values == [node[3]["value"] for node in nodes]
    assert "saved as float32" in cli("run", graph, "--output-dir", ".").stderr
    np.testing.assert_array_equal(np.load(cli.folder / "bfloat16.npy"), np.array(floats, float))


def test_output_names_stay_in_their_folder_and_apart(cli):
    names = ["../up", str(cli.folder / "root"), "..", ".", "a/b", "a%2Fb", "a_b", "A_B", "a\\b"]
    names += ["é" * 300 + "1", "é" * 300 + "2", "/" * 200, "-rf", "link"]
    graph = cli.graph(*(constant(name, i) for i, name in enumerate(names)), outputs=names)
    out = cli.folder / "out"
    out.mkdir()
    (out / "link.npy").symlink_to("../graph.json")
    outputs = cli.json("run", graph, "--output-dir", "out")["outputs"]
    files = [cli.folder / output["file"] for output in outputs]
    assert [np.load(file) for file in files] == list(range(len(names)))
    assert set(cli.folder.rglob("*")) == {out, cli.folder / graph, *files}
    assert {file.parent for file in files} == {out}
    assert (cli.folder / graph).read_text().startswith("{")


def test_a_bad_output_folder_fails_before_the_job(cli):
    graph = cli.endless_graph()
    assert "--output-dir" in cli.error("run", graph, "--output-dir", f"{graph}/out")


@pytest.mark.parametrize("name", ["a\x1b[2Jb", "a\x9b2Jb", "a\x7f\r\nb"])
@pytest.mark.parametrize("flags", [["--log-placement", "--output-dir", "."], ["--json"], ["--x"]])
def test_control_characters_never_reach_the_terminal(cli, name, flags):
    graph = cli.graph(constant(name, 1))
    for words in ([graph], [name], [graph, name], [graph, "--device", name]):
        with cli.start("run", *words, *flags) as process:
            text = "".join(process.communicate())
        assert text
        assert text.replace("\n", "").isprintable()
        assert "\nb" not in text


@pytest.mark.parametrize(
    ("node", "reason", "words"),
    [
        (("bad", "MatMull", ["a", "a"]), "UNKNOWN_OP", '"MatMul"'),
        (("bad", "Add", ["a", "bad"]), "CYCLE", "bad"),
        (("bad", "Add", ["a", "ghost"]), "UNKNOWN_NODE", "ghost"),
        (("bad", "Input", [], {"dtype": "float32"}), "MISSING_INPUT", "--input bad="),
        (("bad", "MatMul", ["a", "a"]), "SHAPE_MISMATCH", "[1, 2]"),
        (("bad", "Identity", ["a"], {}, "/gpu:x"), "INVALID_DEVICE", "/gpu:x"),
        (constant("bad", [2**53 + 1], "int64"), "INVALID_GRAPH", "9007199254740993"),
        (constant("bad", -(2**53) - 1, "float64"), "INVALID_GRAPH", "as strings"),
        (constant("bad", 2**70, "int64"), "INVALID_GRAPH", "as strings"),
    ],
)
@pytest.mark.parametrize("command", ["run", "plan"])
def test_errors_name_the_node_and_its_line(cli, command, node, reason, words):
    error = cli.json(command, cli.graph(constant("a", [[1, 2]]), node), status=1)["error"]
    assert (error["reason"], error["fields"]["node"]) == (reason, "bad")
    assert error["message"].startswith("graph.json:3: ")
    assert "bad" in error["message"]
    assert words in error["message"]


def test_an_input_of_the_wrong_shape_names_its_file(cli):
    np.save(cli.folder / "wide.npy", np.ones(2))
    graph = cli.graph(("x", "Input", [], {"dtype": "float32", "shape": [1]}))
    assert "wide.npy" in cli.error("run", graph, "--input", "x=wide.npy")


def test_graph_files_may_have_a_bom_and_crlf_or_be_a_pipe(cli):
    windows = cli.folder / "windows.json"
    windows.write_text(TOWERS.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert "128]]" in cli("run", windows).stdout
    assert (
        "128]]" in cli("run", "/dev/stdin", prefix=["sh", "-c", 'cat "$0" | "$@"', windows]).stdout
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "g.json: it is empty"),
        (b"\xef\xbb\xbf\r\n", "g.json: it is empty"),
        (b'{"nodes": [\r\n{"name": "a', "g.json:2: .*truncated"),
        (b'{"nodes": [\n{"name": "a"},\n]}', "g.json:3: invalid JSON.*comma"),
        (b'{"nodes": [\n{"attributes": {"value": -Infinity}}]}', "g.json:2: .*in quotes"),
        (b'{"nodes": []}\n{}', "g.json:2: invalid JSON"),
        (b'{"nodes": [\n{"name": "\xff"}]}', "g.json:2: .*UTF-8"),
        (b'{"nodes": [\n\n{"name": "a", "imputs": []}]}', "g.json:3: .*imputs"),
        (b'{"nodes": [\n{"name": 5}]}', r"g.json:2: in nodes\[0\].name"),
        (b'{"nodes": [\n{"op": "Add",\n"op": "Mul"}]}', 'g.json:3: .*"op" is given twice'),
        (b'{"nodes": [\n[{"name": "a"}]]}', "g.json:2: .*must be an object"),
        (b"[]", "g.json:1: .*object"),
        (b"{}", "g.json: .*output"),
        ("{}".encode("utf-16"), "g.json: .*UTF-16"),
        ("{}".encode("utf-16-le"), "g.json:1: .*UTF-8"),
        (b"{}\n\0{}", "g.json:2: .*zero byte"),
        (b'{"nodes": [{},\n{"inputs": ["a", 1]}]}', r"g.json:2: in nodes\[1\].inputs\[1\]"),
        (b'{"nodes": [\n{"attributes": []}]}', "g.json:2: .*attributes: it must be an object"),
        (b'{"nodes": [\n{"value": {"shape": [1.5]}}]}', "g.json:2: .*must be an integer"),
        (b'{"nodes": [\n{"value": {"data": "?"}}]}', "g.json:2: .*base64"),
        (b'{"nodes": [\n{"value": {"data": "", "streamed": true}}]}', "g.json:2: .*already"),
        (b'{"nodes": [{"colocate_with": [],\n"colocateWith": []}]}', "g.json:2: .*twice"),
    ],
)
def test_malformed_graph_files(cli, content, message):
    (cli.folder / "g.json").write_bytes(content)
    assert re.match(f"error: {message}", cli.error("run", "g.json"))


@pytest.mark.parametrize("path", ["absent.json", ".", "/dev/zero"])
def test_unreadable_graph_files(cli, path):
    assert cli.error("plan", path).startswith(f"error: {path}: ")


def test_a_timeout_stops_the_job(cli):
    assert "timeout" in cli.error("run", cli.endless_graph(), "--timeout", "700ms")
    cli.wait_until_busy(False)


@pytest.mark.parametrize("flags", [[], ["--local", "--emulate-gpus", 1]])
def test_a_terminal_gets_a_bar_and_ctrl_c_cancels(cli, flags):
    bar = rb"running +\[[#-]+\] +\d+%"
    shown = cli.interrupt_at(bar, "run", cli.endless_graph(), *flags, columns=50)
    *frames, last = shown.split("\x1b[K")
    assert max(len(frame.strip("\r")) for frame in frames) < 50
    assert last == "error: the call was cancelled\r\n"
    cli.wait_until_busy(False)


def test_killing_the_command_stops_the_job(cli):
    with cli.start("run", cli.endless_graph(), "--timeout", 60) as job:
        cli.wait_until_busy(True)
        job.kill()
    cli.wait_until_busy(False)
