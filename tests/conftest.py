import os

import pytest
from harness import BIN, Server

# Private servers that tests start use this build, and leave real GPUs alone.
os.environ["GPUYARD_SERVER"] = str(BIN / "gpuyard-server")
os.environ["GPUYARD_BIN_DIR"] = str(BIN)  # Absolute, for programs that start in another folder.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.pop("GPUYARD_ADDRESS", None)


@pytest.fixture(scope="session")
def server():
    """A server with two emulated GPUs, shared by tests that leave it as they found it."""
    with Server("--emulate-gpus", 2) as running:
        yield running
