"""A machine with four stand-in GPUs on which users queue commands, for tests and benchmarks."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import gpuyard as gy
from harness import BIN, Server, eventually


def as_account(uid):
    return [] if uid is None else ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def has_other_accounts():
    if os.getuid() != 0 or shutil.which("setpriv") is None:
        return False
    probe = [*as_account(4001), BIN / "gpuyard", "--help"]
    return subprocess.run(probe, capture_output=True).returncode == 0


class User:
    """Runs `gpuyard queue` in a home of its own. With no `uid` it is the test's own account."""

    def __init__(self, lab, uid):
        self.uid, self.home = uid, lab.folder / f"home-{uid}"
        self.home.mkdir()
        if uid is not None:
            os.chown(self.home, uid, uid)
        # Without a login's id, the runner's start asks nothing of the real systemd.
        unset = ("XDG_STATE_HOME", "XDG_SESSION_ID")
        self.env = {name: value for name, value in os.environ.items() if name not in unset}
        self.env |= {
            "HOME": str(self.home),
            "GPUYARD_ADDRESS": lab.address,
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "STANDIN_STATE_DIR": str(lab.folder / "gpus"),
        }

    def start(self, *words, env=None, **options):
        return subprocess.Popen(
            [str(word) for word in (*as_account(self.uid), *words)],
            env=self.env | (env or {}),
            text=True,
            **{
                "cwd": self.home,
                "stdin": subprocess.DEVNULL,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.PIPE,
                **options,
            },
        )

    def run(self, *words, status=0, **options):
        with self.start(*words, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=240)
            finally:
                process.kill()
        assert status in (None, process.returncode), stdout + stderr
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def queue(self, *words, **options):
        return self.run("gpuyard", "queue", *words, **options)

    def add(self, script, *flags, **options):
        return int(self.queue("add", *flags, "--", "sh", "-c", script, **options).stdout)

    def add_held(self, name, *flags):
        """A command that notes its start in a file, and exits with 7 once `let_go` is called."""
        script = f"echo $$ >>{name}; until [ -e {name}.go ]; do sleep 0.05; done; exit 7"
        return self.add(script, *flags)

    def await_start(self, name):
        """Gives the process id of a command from `add_held`."""
        eventually(lambda: self.lines(name))
        return int(self.lines(name)[0])

    def let_go(self, name):
        (self.home / f"{name}.go").touch()

    def lines(self, name):
        file = self.home / name
        return file.read_text().splitlines() if file.exists() else []

    def listed(self, *flags):
        commands = json.loads(self.queue("list", "--json", *flags).stdout)["commands"]
        return {command["id"]: command for command in commands}

    def processes(self, name=None):
        """Those that were started from this home."""
        mark, found = f"HOME={self.home}".encode(), []
        for pid in (int(entry) for entry in os.listdir("/proc") if entry.isdigit()):
            with contextlib.suppress(OSError):
                is_named = name in (None, Path(f"/proc/{pid}/comm").read_text().strip())
                if is_named and mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    found.append(pid)
        return found

    def kill(self, name=None):
        pids = self.processes(name)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return len(pids)


class Lab(contextlib.ExitStack):
    def __init__(self, *flags, server_uid=None):
        super().__init__()
        # The path of a Unix socket must be short.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="gpuyard-test-")))
        self.folder.chmod(0o777)
        self.address = f"unix:{self.folder}/socket"
        self.server = self.enter_context(
            Server(
                *("--state-dir", self.folder / "state", *flags),
                listen=self.address,
                standin_gpus=4,
                prefix=as_account(server_uid),
                env={"STANDIN_STATE_DIR": self.folder / "gpus"},
            )
        )
        self.pool = self.enter_context(gy.connect(self.address))
        self.uuids = {gpu.name: gpu.uuid for gpu in self.pool.devices("GPU")}
        self.me = self.user(None)

    def user(self, uid):
        user = User(self, uid)
        self.callback(eventually, lambda: not user.kill())
        return user

    def command(self, id):
        """As the server has it. Unlike `queue list`, this starts no runner."""
        return next(command for command in self.pool.commands() if command.id == id)

    def await_state(self, id, state):
        eventually(lambda: self.command(id).state == state)
        return self.command(id)

    def fill(self, count=4):
        return self.pool.lease(count, duration=3600)
