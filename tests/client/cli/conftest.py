import contextlib
import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import termios
import time

import numpy as np
import pytest
from harness import BIN


class Cli:
    """Runs `gpuyard` in a folder of its own, and writes its files there."""

    def __init__(self, folder, address):
        self.folder = folder
        self.env = {**os.environ, "GPUYARD_ADDRESS": address, "TERM": "xterm"}

    def start(self, *words, prefix=(), **options):
        return subprocess.Popen(
            [str(word) for word in (*prefix, BIN / "gpuyard", *words)],
            cwd=self.folder,
            env=self.env,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )

    def __call__(self, *words, status=0, **options):
        with self.start(*words, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=300)
            finally:
                process.kill()
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(words, status, stdout, stderr)

    def json(self, *words, **options):
        def refuse(word):
            raise ValueError(f"{word} is not JSON")

        return json.loads(self(*words, "--json", **options).stdout, parse_constant=refuse)

    def error(self, *words, **options):
        done = self(*words, status=1, **options)
        assert not done.stdout
        assert done.stderr.startswith("error: ")
        return done.stderr

    def interrupt_at(self, pattern, *words, columns):
        """Presses Ctrl-C once the terminal shows `pattern`, and gives all that it showed."""
        screen, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        with (
            self.start(*words, "--timeout", 60, stderr=terminal, process_group=0) as job,
            open(screen, "rb", buffering=0) as reader,
        ):
            os.close(terminal)
            shown = b""
            while not re.search(pattern, shown):
                shown += reader.read(4096)
            os.killpg(job.pid, signal.SIGINT)
            assert job.wait() == 1
            with contextlib.suppress(OSError):
                while more := reader.read(4096):
                    shown += more
        return shown.decode()

    def graph(self, *nodes, outputs=None):
        """Each node is (name, op, inputs, attributes, device), or a start of that.

        The first is on line 2, and the last is the default output.
        """
        keys = ("name", "op", "inputs", "attributes", "device")
        lines = ",\n".join(json.dumps(dict(zip(keys, node, strict=False))) for node in nodes)
        outputs = json.dumps(outputs or [nodes[-1][0]])
        (self.folder / "graph.json").write_text(f'{{"nodes": [\n{lines}],\n"outputs": {outputs}}}')
        return "graph.json"

    def identity(self, dtype):
        return self.graph(("x", "Input", [], {"dtype": dtype}), ("y", "Identity", ["x"]))

    def echo(self, dtype, *flags, file="x.npy", **options):
        """Passes a file through the server, and loads what comes back."""
        graph = self.identity(dtype)
        self("run", graph, "--input", f"x={file}", "--output-dir", "out", *flags, **options)
        return np.load(self.folder / "out/y.npy", mmap_mode="r")

    def endless_graph(self):
        draw = {"shape": [2048, 2048], "high": 1 / 1024, "seed": 1}
        products = [(f"p{i + 1}", "MatMul", ["p0", f"p{i}"], {}, "/gpu:0") for i in range(2000)]
        return self.graph(("p0", "RandomUniform", [], draw, "/gpu:0"), *products)

    def wait_until_busy(self, busy):
        limit = time.monotonic() + 60
        while busy != any(
            device["jobs"] or device["memory_live_bytes"]
            for device in self.json("devices")["devices"]
        ):
            assert time.monotonic() < limit
            time.sleep(0.01)


@pytest.fixture
def cli(tmp_path, server):
    return Cli(tmp_path, server.address)
