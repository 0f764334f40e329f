"""Graph files as people type them, in all three readers."""

import gpuyard as gy
import pytest
from harness import run_node

TYPED = """\
// Doubles "x".
{"nodes": [  # The input comes first.
  {"name": "x", "op": "input", "attributes": {"dtype": "Int32"}},
  /* A name may look like a comment: "/*
     or // this. **/
  {"name": "a//b#\\"", "op": "ADD", "inputs": ["x", "x"]},
  {"name": "y", "op": "cast", "inputs": ["a//b#\\""], "attributes": {"to": "FLOAT32"}}
], "outputs": ["y"]} // The end"""


def test_comments_and_any_letter_case(cli):
    path, address = cli.folder / "g.json", cli.env["GPUYARD_ADDRESS"]
    path.write_text(TYPED)
    (cli.folder / "x.json").write_text("[1, 2]")
    assert cli.json("run", path, "--input", "x=x.json")["outputs"][0]["value"] == [2, 4]
    with gy.connect(address) as pool:
        assert pool.run(gy.load_graph(path), {"x": [1, 2]})["y"].tolist() == [2, 4]
    source = """
        const pool = await gy.connect(args[0]);
        const { outputs } = await pool.run(await gy.loadGraph(args[1]), { inputs: { x: [1, 2] } });
        console.log(outputs.y.toArray());
    """
    assert run_node(source, address, path) == "[ 2, 4 ]"
    path.write_text(TYPED.replace('"cast"', '/ "cast"'))
    assert "g.json:7: invalid JSON" in cli.error("run", "g.json")


@pytest.mark.parametrize(("op", "ours"), [("Const", "Constant"), ("addn", "Sum")])
def test_tensorflows_name_for_an_op_suggests_ours(cli, op, ours):
    assert f'did you mean "{ours}"' in cli.error("run", cli.graph(("y", op)))
