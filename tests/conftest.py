import os
import signal

import pytest
from harness import BIN, ROOT, Server

# Private servers that tests start use this build, and leave real GPUs alone.
os.environ["GPUYARD_SERVER"] = str(BIN / "gpuyard-server")
os.environ["GPUYARD_BIN_DIR"] = str(BIN)  # Absolute, for programs that start in another folder.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.pop("GPUYARD_ADDRESS", None)
os.environ["LSAN_OPTIONS"] = f"print_suppressions=0:suppressions='{ROOT}/tests/leaks.supp'"
Server.fixed_costs = True
# A shell ignores these in a background job, and nohup the last. Programs under test would inherit
# that, but not a handler.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(
            number, signal.default_int_handler if number == signal.SIGINT else lambda *_: None
        )


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """Keeps the costs that private servers measure in tests out of the user's own state."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def server():
    """A server with two emulated GPUs, shared by tests that leave it as they found it."""
    with Server("--emulate-gpus", 2) as running:
        yield running
