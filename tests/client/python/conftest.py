import gpuyard as gy
import pytest
from harness import Server


@pytest.fixture
def pool(server):
    with gy.connect(server.address) as connected:
        yield connected


@pytest.fixture(params=["shared memory", "streams"])
def either_pool(server, request):
    with gy.connect(server.address, shared_memory=request.param == "shared memory") as connected:
        yield connected


@pytest.fixture
def own_server():
    """For tests that freeze a worker, or count what the server holds."""
    with Server("--emulate-gpus", 2) as running:
        yield running


@pytest.fixture
def own_pool(own_server):
    with gy.connect(own_server.address) as connected:
        yield connected
