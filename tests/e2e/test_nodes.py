"""Several servers as one pool, from each client. tests/cluster/ starts them through Slurm."""

import json
import signal

import gpuyard as gy
import numpy as np
import pytest
from harness import ROOT, eventually, run_cli, run_node, send_signal
from models.samples import Layers
from reference import endless, plus_one

ONE = {"x": [1]}
TOWERS = ROOT / "examples/two_towers.json"


@pytest.fixture
def nodes(start):
    return [start("--emulate-gpus", 2, listen="unix") for _ in range(3)]


@pytest.fixture
def cluster(nodes):
    with gy.connect([node.server.address for node in nodes]) as pool:
        yield pool


def test_a_hint_picks_a_node_and_a_graph_stays_on_one(cluster):
    result = cluster.run(plus_one(), ONE, device="/job:worker/task:2/gpu:1")
    assert (result.task, result.placement[-1].device) == (2, "/device:GPU:1")
    assert [it.devices[0] for it in cluster.jobs()] == ["/task:2/device:GPU:1"]
    with gy.device("/task:0/gpu:0"):
        outputs = plus_one()
    with pytest.raises(gy.InvalidArgumentError, match="one graph stays on one node"):
        cluster.run(outputs, ONE, device="/task:1")
    with pytest.raises(gy.FailedPreconditionError, match="the last is /task:2"):
        cluster.run(plus_one(), ONE, device="/task:3")
    words = ("run", TOWERS, "--json", "--address", cluster.address, "--device", "/task:1")
    assert json.loads(run_cli(*words))["task"] == 1


def test_ids_lead_back_to_their_node_in_every_client(cluster, nodes):
    tensor = cluster.put(np.ones(1, "f4"), device="/task:1/gpu:0")
    assert {cluster.run(plus_one(), {"x": tensor}).task for _ in range(6)} == {1}
    lease = cluster.lease(devices=["/task:2/gpu:0"], duration=600)
    assert [len(node.leases()) for node in nodes] == [0, 0, 1]
    run_cli("lease", "release", lease.id, "--address", cluster.address)
    eventually(lambda: not cluster.leases())

    id = cluster.submit(plus_one(), {"x": tensor}).id
    assert json.loads(run_cli("result", id, "--json", "--address", cluster.address))["task"] == 1
    script = """const pool = await gy.connect(args[0].split(","));
        const again = await pool.submit(await gy.loadGraph(args[2]), { requestId: "once" });
        console.log((await (await pool.job(args[1])).result()).task, again.id);
        await pool.close();"""
    once = cluster.submit(gy.load_graph(TOWERS), request_id="once").id
    assert run_node(script, cluster.address, id, TOWERS) == f"1 {once}"
    assert (
        run_cli("submit", TOWERS, "--request-id", "once", "--address", cluster.address).strip()
        == once
    )


def test_graphs_and_models_are_uploaded_where_they_are_needed(cluster):
    net, weights = Layers(), np.ones((300, 300), np.float32)
    model = gy.model(net.proto)
    step = cluster.prepare({"y": gy.input("x") + gy.constant(weights)})
    tasks = set()
    while len(tasks) < 6:
        inferred, stepped = cluster.run(model, {"x": net.x}), step({"x": weights})
        net.check(inferred["y"])
        assert (stepped["y"] == 2).all()
        tasks |= {("model", inferred.task), ("graph", stepped.task)}


def test_a_node_that_others_keep_busy_is_passed_over(cluster, nodes):
    jobs = [nodes[0].submit(endless(gpu)) for gpu in ("/gpu:0", "/gpu:1")]
    eventually(lambda: all(job.info().state == "running" for job in jobs))
    cluster.servers()
    assert {cluster.run(plus_one(), ONE).task for _ in range(40)} == {1, 2}


def test_a_dead_nodes_jobs_run_elsewhere_and_it_is_found_again(cluster, nodes):
    for gpu in ("/task:0/gpu:0", "/task:0/gpu:1"):
        cluster.run(plus_one(), ONE, device=gpu)
    for device in nodes[0].devices("GPU"):
        send_signal(device.worker_pid, signal.SIGSTOP)
    futures = []
    while not nodes[0].jobs(active_only=True):
        futures.append(cluster.run_future(plus_one(), ONE, device="gpu"))
    nodes[0].server.kill()
    assert all(future.result()["y"] == 2 and future.result().task != 0 for future in futures)
    assert any("/task:0" in note for note in cluster.devices().notes)
    assert "/task:0" in run_cli("devices", "--address", cluster.address)
    assert json.loads(run_cli("run", TOWERS, "--json", "--address", cluster.address))["task"] != 0
    nodes[0].server.restart()
    eventually(lambda: cluster.run(plus_one(), ONE).task == 0)


def test_a_dns_name(server):
    address = f"dns:localhost:{server.address.split(':')[1]}"
    with gy.connect(address) as pool:
        assert [it.address for it in pool.servers()] == [server.address]
    assert server.address in run_cli("version", "--address", address)
    script = """const pool = await gy.connect(args[0]);
        console.log((await pool.servers())[0].address); await pool.close();"""
    assert run_node(script, address) == server.address
