import contextlib
import json
import os
import subprocess

import gpuyard as gy
import pytest
from harness import WITH_GPUS, Server, eventually


@pytest.fixture
def pool(server):
    with gy.connect(server.address) as connected:
        # A job that an earlier test cancelled may still be ending, which would sway placement.
        eventually(lambda: not any(device.jobs for device in connected.devices()))
        yield connected


@pytest.fixture
def start():
    """Starts servers that stop with the test. Each call gives a pool, with its `server`."""
    with contextlib.ExitStack() as stack:

        def start_server(*flags, **options):
            running = stack.enter_context(Server(*flags, **options))
            connected = stack.enter_context(gy.connect(running.address))
            connected.server = running
            return connected

        yield start_server


class StandinMachine:
    """Four stand-in GPUs, A to D in PCI order, that several programs can share."""

    def __init__(self, folder, start):
        self.folder = folder
        self._start = start
        self.uuids = [gpu["uuid"] for gpu in self.gpus()]

    def start(self, *flags, listen="127.0.0.1:0", measuring=False, **env):
        env["STANDIN_STATE_DIR"] = self.folder
        return self._start(*flags, listen=listen, measuring=measuring, standin_gpus=4, env=env)

    def gpus(self):
        env = {**os.environ, "STANDIN_STATE_DIR": str(self.folder)}
        return json.loads(subprocess.check_output([WITH_GPUS, "4", "standin-smi"], env=env))["gpus"]

    def letters(self, devices):
        return "".join("ABCD"[self.uuids.index(device.uuid)] for device in devices)


@pytest.fixture
def machine(tmp_path, start):
    return StandinMachine(tmp_path, start)
