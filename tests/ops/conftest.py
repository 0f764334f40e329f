import gpuyard as gy
import pytest
from harness import Server
from ops.target import Target


@pytest.fixture(scope="session")
def cpu(server):
    with gy.connect(server.address) as pool:
        yield Target(pool, "/device:CPU:0")


@pytest.fixture(scope="package")
def gpu():
    with Server(standin_gpus=2) as running, gy.connect(running.address) as pool:
        yield Target(pool, "/device:GPU:0")


# Under the sanitizers, tests/conformance already puts the CUDA back end through its kernels.
@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.release_only)])
def target(request):
    return request.getfixturevalue(request.param)
