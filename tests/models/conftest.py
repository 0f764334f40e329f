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


@pytest.fixture(params=["whole", "split"])
def run(request):
    return request.param
