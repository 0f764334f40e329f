"""Request ids and tensor names, in a cluster."""

import gpuyard as gy
import pytest
from harness import Server


@pytest.fixture
def nodes(cli):
    with Server(listen="unix") as first, Server(listen="unix") as second:
        cli.env["GPUYARD_ADDRESS"] = f"{first.address},{second.address}"
        yield first, second


def submission(cli, value, request_id="once"):
    graph = cli.graph(("y", "Constant", [], {"value": value, "dtype": "float32"}))
    return "submit", graph, "--request-id", request_id


def test_a_repeat_finds_its_job_whatever_the_list_of_nodes(cli, nodes):
    first, second = (node.address for node in nodes)
    id = cli(*submission(cli, 1), "--address", second).stdout.strip()
    for address in (f"{first},{second}", f"{second},{first}"):
        assert cli.json(*submission(cli, 1), "--address", address)["id"] == id
        error = cli.json(*submission(cli, 2), "--address", address, status=1)["error"]
        assert error["reason"] == "REQUEST_ID_REUSED"
    nodes[0].kill()
    assert cli.json(*submission(cli, 1))["id"] == id
    error = cli.json(*submission(cli, 1, "new"), status=1)["error"]
    assert (error["code"], error["fields"]["address"]) == ("UNAVAILABLE", first)
    assert "may hold the job" in error["message"]


def test_a_name_that_two_nodes_have_frees_nothing(cli, nodes):
    ids = []
    for node in nodes:
        with gy.connect(node.address) as pool:
            ids.append(pool.put([1.0], name="twin", lifetime=600).id)
    error = cli.json("tensors", "free", "twin", status=1)["error"]
    assert error["reason"] == "TENSOR_NAME_AMBIGUOUS"
    assert all(id in error["message"] for id in ids)
    cli("tensors", "free", ids[0])
    assert cli.json("tensors", "free", "twin") == {"freed": [ids[1]]}
