"""What the server keeps of the past: the devices' history, and jobs' reports."""

import contextlib
import json
import sqlite3
import time
from itertools import pairwise

import gpuyard as gy
import numpy as np
import pytest
from harness import Server, eventually, run_cli
from reference import plus_one
from web.web_page import WebPage

GPU = "/device:GPU:0"
DAY = 86400


def known(values):
    return [it for it in values if it is not None]


def stop_and_open(server):
    server.process.terminate()
    assert server.process.wait(60) == 0
    return contextlib.closing(sqlite3.connect(server.folder / "state.db", isolation_level=None))


def test_history_outlives_a_restart_and_is_thinned_and_bounded():
    env = {"STANDIN_UTILIZATION": 40, "STANDIN_NVML_MISSING": "power"}
    with Server(standin_gpus=1, listen="unix", env=env) as server, WebPage(server.address) as page:

        def history(query=""):
            return page.api(f"history?device={GPU}&{query}")["history"][0]

        eventually(lambda: known(history()["utilization_percent"]))
        hour = history()
        assert (len(hour["states"]), hour["step_seconds"]) == (360, 10)
        assert set(hour["utilization_percent"]) == {None, 40}
        assert hour["power_watts"] == []
        gpu, cpu = page.api("history?steps=50")["history"]
        assert (len(gpu["states"]), gpu["step_seconds"]) == (45, 80)
        assert cpu["utilization_percent"] == []
        assert known(cpu["busy_percent"])[0] == 0

        # What a server would have stored 2 hours, 2 days and 31 days ago, at a load of 70%.
        with stop_and_open(server) as database:
            assert page.api("devices", status=503)["code"] == "UNAVAILABLE"
            rows = database.execute("SELECT * FROM device_history WHERE device LIKE 'GPU-%'")
            for step, row in {row[0]: row for row in rows}.items():
                for age in (2 * 3600 + 600, 2 * DAY, 31 * DAY):
                    if step < 7200 or age > DAY:
                        start = (row[1] - age) // step * step
                        old = (step, start, *row[2:5], 700, 10, *row[7:])
                        database.execute(f"INSERT INTO device_history VALUES {old}")
        server.restart()
        assert set(known(history("since=1h")["utilization_percent"])) == {40}
        for period, step, age in (("1d", 300, 7800), ("30d", 7200, 2 * DAY)):
            longer = history(f"since={period}")
            loads = longer["utilization_percent"]
            assert longer["step_seconds"] == step
            assert known(loads)[:2] == [70, 40]
            assert abs(len(loads) - 1 - loads.index(70) - age / step) <= 2
            assert longer["states"][loads.index(70) - 1 :][:2] == ["", "idle"]
        with stop_and_open(server) as database:
            oldest = dict(
                database.execute("SELECT step, min(start) FROM device_history GROUP BY 1")
            )
        for step, period in ((10, 3600), (300, DAY), (7200, 30 * DAY)):
            assert time.time() - oldest[step] < period + 600


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    where = ("--access-dir", folder, "--server", "127.0.0.1:1", "--output", folder / "ann.json")
    run_cli("access", "add", "ann", *where)
    flags = ("--access-dir", folder, "--listen", "tls:127.0.0.1:0", "--report-memory", "1MiB")
    with Server("--emulate-gpus", 2, *flags) as server:
        ann = json.loads((folder / "ann.json").read_text())
        ann["addresses"] = [server.announced("listening on ")]
        (folder / "ann.json").write_text(json.dumps(ann))
        with WebPage(folder / "ann.json") as page, gy.connect(folder / "ann.json") as pool:
            yield server, page, pool


def chain(length, name="step"):
    value = gy.input("x", "float32")
    for i in range(length):
        with gy.device(["/gpu:0", "/gpu:1", "/cpu:0"][3 * i // length]):
            value = gy.tanh(value, name=f"{name}{i}")
    return {"y": value}


@pytest.mark.parametrize("length", [4, 300])
def test_a_report_agrees_with_the_jobs_own_result(site, length):
    _, page, pool = site
    result = pool.run(chain(length), {"x": np.ones(8, "f4")}, trace=True)
    kept = page.api(f"report?id={result.job_id}")
    nodes = kept["report"]["placement"]
    assert {it["node"]: (it["device"], it["reason"]) for it in nodes} == {
        it.node: (it.device, it.reason) for it in result.placement
    }
    assert [(it["device"], it["measured_seconds"]) for it in kept["report"]["devices"]] == [
        (it.device, it.measured_seconds) for it in result.devices
    ]
    names = ["x", *(f"step{i}" for i in range(length))]
    edges = zip(kept["edge_sources"], kept["edge_targets"], strict=True)
    assert [(nodes[a]["node"], nodes[b]["node"]) for a, b in edges] == [*pairwise(names)]
    slices = [it for it in json.loads(result.trace)["traceEvents"] if "steps" in it.get("args", {})]
    assert [kept["stages"][it["stage"]]["name"] for it in kept["timeline"]] == [
        it["name"] for it in slices
    ]
    assert [it["seconds"] * 1e3 for it in kept["timeline"]] == pytest.approx(
        [it["args"]["measured_ms"] for it in slices], rel=1e-4
    )


def test_a_loops_runs_count_all_its_iterations(site):
    _, page, pool = site
    result = pool.run(plus_one(), {"x": [0.0]}, repeat=500, carry={"y": "x"}, device="cpu:0")
    kept = page.api(f"report?id={result.job_id}")
    runs = [it for it in kept["timeline"] if kept["stages"][it["stage"]]["repeats"]]
    assert sum(it["iterations"] for it in runs) == kept["iterations"] == 500


def test_only_its_owner_sees_inside_a_job(site):
    server, page, pool = site
    id = pool.submit(plus_one(), {"x": [1.0]}).id
    pool.job(id).result()
    assert page.api(f"report?id={id}")["timeline"]
    with WebPage(server.address) as admins:
        assert admins.api("version")["servers"][0]["role"] == "admin"
        assert admins.api(f"job?id={id}")["owner"] == "ann"
        assert admins.api(f"report?id={id}", status=404)["reason"] == "JOB_NOT_FOUND"


def test_the_oldest_reports_make_room(site):
    _, page, pool = site

    def is_kept(id):
        return page.request(f"/api/report?id={id}&token={page.token}").status == 200

    # Each has 200 kB of names, and 8 MB of constants that its report does not need.
    def run(letter):
        graph = chain(200, letter * 1000)
        graph["sum"] = gy.reduce_sum(graph["y"] + gy.constant(np.zeros((1 << 21, 1), "f4")))
        return pool.run(graph, {"x": np.ones(1, "f4")}, unfused=True).job_id

    ids = [run(letter) for letter in "abcdef"]
    eventually(lambda: not is_kept(ids[0]))
    assert "--report-memory" in page.api(f"report?id={ids[0]}", status=404)["message"]
    assert is_kept(ids[-1])
