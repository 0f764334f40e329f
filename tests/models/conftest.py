import json

import gpuyard as gy
import pytest
from e2e.conftest import start  # noqa: F401
from harness import Server


@pytest.fixture(scope="package")
def pool():
    """Its own server, since models stay on one."""
    with Server("--emulate-gpus", 2) as running, gy.connect(running.address) as connected:
        connected.server = running
        yield connected


@pytest.fixture(scope="package")
def standin():
    with Server(standin_gpus=2) as running, gy.connect(running.address) as connected:
        yield connected


@pytest.fixture
def graph_file(tmp_path):
    """Makes graphs whose names and references reach the server just as they are written."""

    def load(nodes, outputs):
        path = tmp_path / "graph.json"
        path.write_text(json.dumps({"nodes": nodes, "outputs": outputs}))
        return gy.load_graph(path)

    return load


@pytest.fixture(params=["whole", "split"])
def run(request):
    return request.param
