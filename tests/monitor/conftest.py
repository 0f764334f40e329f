import contextlib
import json
import os
import subprocess
import urllib.request

import gpuyard as gy
import pytest
from harness import BIN, WITH_GPUS, Server, eventually


class Rig:
    """A machine with stand-in GPUs whose settings can change, its server, and its CLI."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.stack = stack
        self.address = f"unix:{folder}/socket"
        self.env = {"STANDIN_STATE_DIR": str(folder), "GPUYARD_ADDRESS": self.address}

    def start(self, *flags, gpus=4, **env):
        self.server = self.stack.enter_context(
            Server(
                *("--state-dir", self.folder / "state", *flags),
                listen=self.address,
                standin_gpus=gpus,
                env={**self.env, **env},
            )
        )
        if "--http" in flags:
            self.metrics_url = self.server.process.stdout.readline().split()[-1]
        self.pool = self.stack.enter_context(gy.connect(self.address))
        return self.pool

    def stop(self):
        self.server.process.terminate()
        assert self.server.process.wait(60) == 0

    def set(self, **settings):
        for name, value in settings.items():
            (self.folder / "setting").write_text(str(value))
            (self.folder / "setting").replace(self.folder / f"STANDIN_{name}")

    def spawn(self, *words, **options):
        process = self.stack.enter_context(subprocess.Popen([str(it) for it in words], **options))
        self.stack.callback(process.kill)
        return process

    def environment(self, **env):
        inherited = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
        return {**inherited, **self.env, **{name: str(value) for name, value in env.items()}}

    def cli(self, *words, status=0, gpus=4, **env):
        """Runs where a server would see `gpus` stand-in GPUs."""
        done = subprocess.run(
            [str(word) for word in (WITH_GPUS, gpus, BIN / "gpuyard", *words)],
            env=self.environment(**env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def json(self, *words, **options):
        return json.loads(self.cli(*words, "--json", **options))

    def await_gpus(self, condition):
        """Gives the first listing of which `condition(*gpus)` holds."""
        listing = []

        def holds():
            listing[:] = self.pool.devices("GPU")
            return condition(*listing)

        eventually(holds)
        return listing

    def scrape(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.metrics_url, timeout=60) as answer:
            return answer.read().decode()


@pytest.fixture
def rig(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Rig(tmp_path_factory.mktemp("rig"), stack)
