"""Starts the real programs for tests and benchmarks."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(os.environ.get("GPUYARD_BIN_DIR", ROOT / "build/release/bin")).resolve()
SHARED = ROOT.parent / "shared"
WITH_GPUS = ROOT / "tests/standin/with-gpus"
FAULT_SIGNS = ("Sanitizer", "runtime error:", "stand-in violation")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def send_signal(pid, number):
    """A device with no worker gives 0, which os.kill takes for our own process group."""
    assert pid > 0
    os.kill(pid, number)


def python_blocks(document, address):
    """A document's Python as one script, which reaches only the server at `address`."""
    lines, language = [], None
    for line in (ROOT / document).read_text().splitlines():
        if line.startswith("```"):
            language = line.removeprefix("```") if language is None else None
            assert language in (None, "python") or document != "docs/python.md", "an untested block"
        # Blank lines keep a traceback's numbers those of the document.
        lines.append(line if language == "python" and not line.startswith("```") else "")
    assert any(lines)
    return "\n".join(lines).replace("127.0.0.1:7460", address)


def run_gtest(program, tests="*", prefix=(), **env):
    done = subprocess.run(
        [*prefix, BIN / program, f"--gtest_filter={tests}", "--gtest_brief=1"],
        env={**os.environ, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    for sign in ("] 0 tests", *FAULT_SIGNS):
        assert sign not in done.stdout, done.stdout
    return done.stdout


def run_cli(*words, status=0, **options):
    """Gives what `gpuyard` printed: on standard error, if it is expected to fail."""
    command = [str(word) for word in (BIN / "gpuyard", *words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def run_node(source, *words):
    """Gives what a script printed. It has the client as `gy`."""
    script = f'import * as gy from "gpuyard"; const args = process.argv.slice(1); {source}'
    command = ["node", "--input-type=module", "--eval", script, *map(str, words)]
    return subprocess.check_output(command, cwd=ROOT, text=True, timeout=300).strip()


class Server:
    """A gpuyard-server process, on a free loopback port unless `listen` is given.

    It sees no real GPU. `standin_gpus` gives it that many stand-in ones, and `prefix` is a command
    to start it under, as is `inner_prefix` inside the stand-in. In `env`, None unsets a variable.
    A `listen` of "unix" is a socket of its own, which nothing can take while it restarts.
    """

    # Tests turn this on, since plans must not depend on what else the machine was doing when the
    # server measured its speeds. `measuring` exempts one server.
    fixed_costs = False

    def __init__(
        self,
        *flags,
        listen="127.0.0.1:0",
        standin_gpus=0,
        env=None,
        prefix=(),
        inner_prefix=(),
        measuring=False,
    ):
        self._folder = tempfile.TemporaryDirectory(prefix="gpuyard-test-")
        self.folder = Path(self._folder.name)
        self._log = self.folder / "log"
        listen = f"unix:{self.folder}/socket" if listen == "unix" else listen
        command = [*inner_prefix, BIN / "gpuyard-server", "--listen", listen]
        if "--state-dir" not in flags:
            command += ["--state-dir", self.folder]
        if self.fixed_costs and not measuring and "--fixed-costs" not in flags:
            command.append("--fixed-costs")
        if "--drain-timeout" not in flags:
            command += ["--drain-timeout", 0]
        if standin_gpus:
            command = [WITH_GPUS, standin_gpus, *command]
        environment = {
            **os.environ,
            "GPUYARD_BIN_DIR": str(BIN),
            "CUDA_VISIBLE_DEVICES": None if standin_gpus else "",
            **(env or {}),
        }
        self._command = [str(word) for word in (*prefix, *command, *flags)]
        self._env = {name: str(value) for name, value in environment.items() if value is not None}
        self._start()

    def _start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.address = self.announced("listening on ")

    def announced(self, start):
        """The rest of the next line of its output."""
        line = self.process.stdout.readline()
        if not line.startswith(start):
            self.kill()
            message = self.log()
            self._close()
            raise RuntimeError(f"the server did not start:\n{message}")
        return line.removeprefix(start).strip()

    def restart(self):
        """With SIGKILL, if it is still running."""
        self.kill()
        self.process.stdout.close()
        self._start()

    def log(self):
        return self._log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Fails if the server ends badly, or a sanitizer or the stand-in reported a fault."""
        running = self.process.poll() is None
        self.process.terminate()
        try:
            status = self.process.wait(60)
        finally:
            self.kill()
        log = self.log()
        self._close()
        assert status == 0 or not running, log
        for sign in FAULT_SIGNS:
            assert sign not in log, log

    def _close(self):
        self.process.stdout.close()
        self._folder.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
