"""The placement log, `plan --dot`, `run --trace`, and a job's place in the queue."""

import json
import re

import gpuyard as gy
import pytest
from harness import ROOT, Server, eventually

TOWERS = ROOT / "examples/two_towers.json"


def chain(cli, length):
    negations = [(f"n{i}", "Neg", [f"n{i - 1}"], {}, "/gpu:1") for i in range(1, length)]
    return cli.graph(("n0", "Constant", [], {"dtype": "float32", "value": 1}, "/gpu:0"), *negations)


def test_the_log_has_copies_and_both_times(cli):
    log = cli("run", TOWERS, "--log-placement").stdout
    assert re.search(r"product1 +/device:GPU:1 \(emulated\) +host +16 B", log)
    assert re.search(r"NODES +PREDICTED +MEASURED +COPIED IN +COPIED OUT", log)
    assert re.search(r"GPU:1 \(emulated\) +3 +[\d.]+ m?s +[\d.]+ m?s +48 B +16 B", log)
    assert re.search(r"Predicted to take .*; took ", log)
    assert "MEASURED" not in cli("plan", TOWERS).stdout

    result = cli.json("run", TOWERS)
    assert [(d["nodes"], d["bytes_out"]) for d in result["devices"][:2]] == [(3, 16), (3, 16)]
    assert all(d["measured_seconds"] > 0 for d in result["devices"])
    assert result["placement"][0]["split_over"] == []


@pytest.mark.parametrize("command", [["plan"], ["run", "--log-placement"]])
def test_a_long_log_is_summarised_unless_in_detail(cli, command):
    graph = chain(cli, 201)
    brief = cli(*command, graph).stdout
    assert re.match(r"Summarised.*--detail.*GPU:1 \(emulated\) +200 ", brief, re.S)
    assert "Neg" not in brief
    assert cli(command[0], graph, "--detail").stdout.count(" Neg ") == 200


@pytest.mark.release_only
def test_json_has_every_node_of_a_huge_graph(cli):
    assert len(cli.json("plan", chain(cli, 20_001))["placement"]) == 20_001


def test_dot_is_all_that_plan_prints(cli):
    dot = cli("plan", TOWERS, "--dot").stdout
    assert re.fullmatch(r"digraph plan \{\n.*product1.*\n\}\n", dot, re.S)
    assert cli.json("plan", TOWERS, "--dot")["dot"].startswith("digraph plan {")
    graph = cli.graph(("a\x9b2J", "Constant", [], {"dtype": "float32", "value": 1}))
    assert cli("plan", graph, "--dot").stdout.replace("\n", "").isprintable()


def test_a_trace_is_written_only_by_a_job_that_ran(cli):
    assert "128]]" in cli("run", TOWERS, "--trace", "t.json").stdout
    trace = (cli.folder / "t.json").read_text()
    assert any("product1" in event["name"] for event in json.loads(trace)["traceEvents"])
    cli.error("run", chain(cli, 1), "--input", "x=absent.npy", "--trace", "t.json")
    cli.error("run", cli.identity("float32"), "--trace", "t.json")
    assert (cli.folder / "t.json").read_text() == trace
    assert "--trace /dev/full" in cli.error("run", TOWERS, "--trace", "/dev/full")


@pytest.mark.parametrize("path", [".", "absent/t.json", "graph.json/t.json"])
def test_a_bad_trace_path_fails_before_the_job(cli, path):
    assert f"--trace {path}" in cli.error("run", cli.endless_graph(), "--trace", path)


@pytest.mark.parametrize("priority", ["11", "-11", "high", "1.5", ""])
def test_a_bad_priority_is_a_usage_error(cli, priority):
    assert "-10 to 10" in cli("run", TOWERS, "--priority", priority, status=2).stderr


def test_a_waiting_job_shows_its_place_and_has_its_priority(cli):
    with Server("--emulate-gpus", 2) as server, gy.connect(server.address) as pool:
        words = ("run", TOWERS, "--priority", -7, "--address", server.address, "--timeout", 60)
        with pool.lease(devices="/gpu:1") as lease, cli.start(*words) as job:
            assert re.match(r"waiting: number 1 in the queue; .*leased", job.stderr.readline())
            eventually(lambda: [it.priority for it in pool.jobs(active_only=True)] == [-7])
            lease.release()
            assert job.wait() == 0
