"""Reports, drawings and timelines."""

import itertools
import json
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from xml.etree import ElementTree

import gpuyard as gy
import grpc
import numpy as np
import pytest
from gpuyard._api import messages
from harness import ROOT
from raw_api import methods

SIDE = 300
MATRIX_BYTES = 4 * SIDE * SIDE
INPUTS = {"x": np.full((SIDE, SIDE), 1 / SIDE, np.float32)}
AWKWARD = ['a"b', "back\\", r"\N\G\l", "<b>&amp;&x;</b>", r'x\"];y[z="', "é{|}%s"]


def relay(names=("first", "second")):
    """Products that take turns on two GPUs."""
    x = gy.input("x", "float32", [SIDE, SIDE])
    for i, name in enumerate(names):
        with gy.device(f"/gpu:{i % 2}"):
            x = gy.mat_mul(x, x, name=name)
    return {"y": x}


def chain(length, name="n{}"):
    nodes = [{"name": name.format(0), "op": "Constant", "attributes": {"value": 1}}]
    nodes[0]["attributes"]["dtype"] = "float32"
    for i in range(1, length):
        nodes.append({"name": name.format(i), "op": "Neg", "inputs": [name.format(i - 1)]})
    for i, node in enumerate(nodes):
        node["device"] = f"/gpu:{2 * i // length}"
    return gy.load_graph({"nodes": nodes, "outputs": [nodes[-1]["name"]]})


def tracks(trace):
    """The slices of each (process, thread), by their names."""
    events = json.loads(trace)["traceEvents"]
    names = {(e["name"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    slices = defaultdict(list)
    for e in events:
        if e["ph"] == "X":
            slices[names["process_name", e["tid"]], names["thread_name", e["tid"]]].append(e)
    return slices


@pytest.fixture
def plain_rpc(server):
    """A client with gRPC's default limit of 4 MiB for a reply."""
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield methods(channel)


def run_plainly(rpc, graph, **fields):
    request = messages.RunRequest(graph=messages.Graph.FromString(graph._encoded), **fields)
    return messages.RunResponse.FromString(rpc["Run"](request.SerializeToString()))


def test_each_device_has_its_nodes_times_and_copies(pool):
    plan, result = pool.plan(relay(), INPUTS), pool.run(relay(), INPUTS)
    for report in (plan, result):
        assert [
            (d.device, d.emulated, d.nodes, d.bytes_in, d.bytes_out) for d in report.devices
        ] == [
            ("/device:GPU:0", True, 2, MATRIX_BYTES, MATRIX_BYTES),
            ("/device:GPU:1", True, 1, MATRIX_BYTES, MATRIX_BYTES),
        ]
        assert all(0 < d.predicted_seconds < report.predicted_seconds for d in report.devices)
    assert [d.measured_seconds for d in plan.devices] == [None, None]
    assert all(0 < d.measured_seconds <= result.run_seconds for d in result.devices)
    assert (plan.dot, result.trace) == (None, None)


@pytest.mark.parametrize("repeat", [None, 3])
def test_a_trace_agrees_with_the_report(pool, repeat):
    result = pool.run(relay(), INPUTS, repeat=repeat, trace=True)
    slices = tracks(result.trace)
    waiting, running = slices[f"job {result.job_id}", "queue and run"]
    assert (waiting["name"], waiting["ts"], running["name"]) == ("waiting", 0, "running")
    assert waiting["dur"] == pytest.approx(result.wait_seconds * 1e6, abs=0.01)
    assert running["dur"] == pytest.approx(result.run_seconds * 1e6, abs=0.01)

    products = []
    for index, (name, summary) in enumerate(zip(["first", "second"], result.devices, strict=True)):
        device = f"GPU:{index} (emulated)"
        kernels = slices[device, "compute"]
        assert [e["name"] for e in kernels] == [name] * result.iterations
        assert [e["args"].get("iteration") for e in kernels] == ([0, 1, 2] if repeat else [None])
        assert {e["args"]["written_bytes"] for e in kernels} == {MATRIX_BYTES}
        for kind in ("predicted", "measured"):
            total = sum(e["args"][f"{kind}_ms"] for e in kernels) / 1e3
            assert total == pytest.approx(getattr(summary, f"{kind}_seconds"), rel=1e-4)
        assert {e["args"]["copied_bytes"] for e in slices[device, "upload"]} == {MATRIX_BYTES}
        products.append(kernels[0])
    assert slices["GPU:1 (emulated)", "download"][-1]["name"] == "copy second"
    assert running["ts"] <= products[0]["ts"] < products[0]["ts"] + products[0]["dur"]
    assert products[0]["ts"] + products[0]["dur"] <= products[1]["ts"]
    assert products[1]["ts"] + products[1]["dur"] <= running["ts"] + running["dur"]


@pytest.mark.release_only
@pytest.mark.parametrize("name", ["n{}", "{}" + "x" * 100], ids=["by count", "by size"])
def test_a_long_trace_is_cut_short_says_so_and_fits_a_reply(plain_rpc, name):
    options = {"trace": True, "iteration": {"repeat": 5001}, "options": {"unfused": True}}
    reply = run_plainly(plain_rpc, chain(12, name), **options)
    slices = tracks(reply.trace)
    stages = sum(map(len, slices.values())) - 2
    [warning] = reply.report.warnings
    shown, total = map(int, re.findall(r"\d+", warning))
    assert 5000 < stages == shown <= 10_000 < total
    assert (shown == 10_000) == (name == "n{}")
    assert json.loads(reply.trace)["traceEvents"][-1]["name"] == warning
    for one, after in (pair for track in slices.values() for pair in itertools.pairwise(track)):
        assert round(1000 * (one["ts"] + one["dur"])) <= round(1000 * after["ts"])


def test_names_stay_text_in_a_trace(pool):
    slices = tracks(pool.run(relay(AWKWARD), INPUTS, trace=True).trace)
    for gpu in (0, 1):
        assert [e["name"] for e in slices[f"GPU:{gpu} (emulated)", "compute"]] == AWKWARD[gpu::2]


def statements(dot):
    """The attributes of each node and edge, read by DOT's rules for quoted strings."""
    attribute = r'(\w+)=("(?:[^"\\]|\\.)*"|\w+)'
    found = re.findall(rf"^  ([nm]\d+(?: -> [nm]\d+)?)(?: \[((?:{attribute} ?)*)\])?;$", dot, re.M)
    return {
        name: {key: value.strip('"') for key, value in re.findall(attribute, rest)}
        for name, rest, *_ in found
    }


def test_a_drawing_has_colours_reasons_copies_and_a_legend(pool):
    graph = json.loads((ROOT / "examples/two_towers.json").read_text())
    graph["nodes"].append({"name": "spare", "op": "Neg", "inputs": ["sum"]})
    plan = pool.plan(gy.load_graph(graph), dot=True)
    drawn = statements(plan.dot)
    legend = dict(re.findall(r'bgcolor="(#\w+)">([^<]*)<', plan.dot))
    assert list(legend.values()) == ["GPU:0 (emulated)", "GPU:1 (emulated)", "CPU:0"]
    for i, entry in enumerate(plan.placement[:-1]):
        node = drawn[f"n{i}"]
        assert node["label"].startswith(f"{entry.node}\\n{entry.op} on ")
        assert legend[node["fillcolor"]].startswith(entry.device.removeprefix("/device:"))
        assert entry.reason.split('"')[0] in node["tooltip"]
    assert drawn["n7"]["style"] == "dashed"
    assert drawn["n0 -> n2"]["label"].strip() == "host → GPU:0, 24 B"
    assert drawn["n5 -> n6"]["label"].strip() == "GPU:1 → host, 16 B"
    assert drawn["n6 -> n7"] == {}
    assert sum(it.get("label", "").count("→") for it in drawn.values()) == len(plan.copies)


def test_names_stay_text_in_a_drawing(pool):
    drawn = statements(pool.plan(relay(AWKWARD), INPUTS, dot=True).dot)
    assert Counter("->" in name for name in drawn) == {False: len(AWKWARD) + 1, True: len(AWKWARD)}
    for i, name in enumerate(AWKWARD, 1):
        first_line = re.match(r"(?:[^\\]|\\[^n])*", drawn[f"n{i}"]["label"])[0]
        assert re.sub(r"\\(.)", r"\1", first_line).replace("&amp;", "&") == name


def test_graphviz_shows_names_as_they_are(pool):
    if shutil.which("dot") is None:
        pytest.skip("Graphviz is not installed")
    dot = pool.plan(relay([*AWKWARD, "\uffff"]), INPUTS, dot=True).dot
    done = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    parts = list(ElementTree.fromstring(done.stdout).iter())
    assert set(AWKWARD) <= {part.text for part in parts}
    tooltips = {part.get("{http://www.w3.org/1999/xlink}title", "") for part in parts}
    assert set(AWKWARD) <= {tooltip.split(": ")[0] for tooltip in tooltips}


def test_a_large_graph_is_drawn_by_device_unless_in_detail(pool):
    drawn = statements(pool.plan(chain(1002), dot=True).dot)
    assert drawn["m1"]["label"] == r"GPU:0 (emulated)\n500 Neg\n1 Constant"
    assert drawn["m2"]["label"] == r"GPU:1 (emulated)\n501 Neg"
    assert drawn["m2 -> m0"]["label"].strip() == "4 B"
    assert len(drawn) < 10
    assert len(statements(pool.plan(chain(1002), dot=True, detail=True).dot)) == 1002 + 1001


@pytest.mark.release_only
def test_a_huge_graphs_report_is_summarized_unless_in_detail(pool):
    step = pool.prepare(chain(20_002))
    for detail in (False, True, False):
        result = step(detail=detail)
        assert result.summarized != detail
        assert (len(result.placement), bool(result.copies)) == (20_002 * detail, detail)
        assert [device.nodes for device in result.devices] == [10_001, 10_001]
        assert ("detail=True" in str(result.log(detail=True))) != detail


@pytest.mark.release_only
def test_a_report_that_would_overfill_a_reply_is_summarized(plain_rpc):
    report = run_plainly(plain_rpc, chain(2500, "{}" + "x" * 1000)).report
    assert report.summarized
    assert sum(device.nodes for device in report.devices) == 2500


def test_a_printed_log_is_whole_up_to_200_nodes(pool):
    text = str(pool.run(chain(200)).log())
    assert len(re.findall(r"^n\d+ +(?:Neg|Constant)", text, re.M)) == 200
    assert re.search(r"COPY OF.*n199 +/device:GPU:1 +host +4 B.*PREDICTED +MEASURED", text, re.S)
    assert re.search(r"Predicted to take .*s; took .*s\.$", text)

    plan = pool.plan(chain(202))
    assert re.search(r"^Summarised.*GPU:1 \(emulated\) +101 ", str(plan), re.S)
    assert not re.search("n201|MEASURED", str(plan))
    assert "n101 " in str(plan.log(detail=True))


def test_a_split_node_names_its_devices(start):
    pool = start("--emulate-gpus", 2, "--emulated-gpu-memory", "40MiB")
    a, b = gy.input("a", "float32", [4096, 2048]), gy.input("b", "float32", [2048, 1024])
    plan = pool.plan({"y": gy.mat_mul(a, b, name="y")}, dot=True)
    product = plan.placement[-1]
    assert set(product.split_over) == {"/device:GPU:0", "/device:GPU:1"}
    assert re.search(r"SPLIT OVER.*GPU:0 .*GPU:1", str(plan), re.S)
    drawn = statements(plan.dot)["n2"]
    assert (drawn["style"], len(set(drawn["fillcolor"].split(":")))) == ("striped", 2)


@pytest.mark.parametrize("priority", [-11, 11, -(2**31)])
def test_a_priority_out_of_range_is_refused(plain_rpc, priority):
    with pytest.raises(grpc.RpcError, match=f"priority must be from -10 to 10, not {priority}"):
        run_plainly(plain_rpc, chain(2), options={"priority": priority})
