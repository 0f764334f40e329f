import contextlib
import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import gpuyard as gy
import pytest
from harness import BIN, WITH_GPUS, Server, eventually

# Makes a context on its first GPU, says so, and keeps it until it is killed.
GPU_USER = """
import ctypes, os, signal
cuda = ctypes.CDLL("libcuda.so.1")
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0
print(os.getpid(), flush=True)
signal.pause()
"""


class Machine:
    """Four stand-in GPUs, and a server that can be killed and started again at one address."""

    def __init__(self, folder):
        self.folder = folder
        self.address = f"unix:{folder}/socket"
        self.env = {"STANDIN_STATE_DIR": str(folder / "gpus")}
        self.with_gpus = [str(WITH_GPUS), "4"]
        self.gpu_user = [*self.with_gpus, sys.executable, "-Sc", GPU_USER]
        self.daemon = None

    def start(self, *flags, **options):
        self.kill()
        flags = ("--state-dir", self.folder / "state", *flags)
        self.daemon = Server(*flags, listen=self.address, standin_gpus=4, env=self.env, **options)
        self.pool = gy.connect(self.address)
        self.uuids = [gpu.uuid for gpu in self.pool.devices("GPU")]

    def kill(self):
        if self.daemon:
            self.daemon.kill()
            self.stop()

    def stop(self):
        daemon, self.daemon = self.daemon, None
        if daemon:
            self.pool.close()
            daemon.stop()

    def leases(self, state=None):
        return [lease for lease in self.pool.leases() if state in (None, lease.state)]

    def await_leases(self, **counts):
        wanted = sorted(state for state, count in counts.items() for _ in range(count))
        eventually(lambda: sorted(lease.state for lease in self.leases()) == wanted)

    def fill(self):
        """Takes every GPU."""
        return self.pool.lease(4, duration=600)

    def let_server_look(self):
        """A release is answered only after a look at every lease's processes."""
        self.pool.lease(devices="gpu:0", duration=600).release()


@pytest.fixture
def server():
    # The path of a Unix socket must be short.
    with tempfile.TemporaryDirectory(prefix="gpuyard-test-") as folder:
        machine = Machine(Path(folder))
        machine.start()
        yield machine
        machine.stop()


class Programs:
    """Starts programs in sessions of their own, with `gpuyard` on their PATH, and ends them all."""

    def __init__(self, cli, machine, stack):
        self.folder = cli.folder
        self.env = {**cli.env, **machine.env, "PATH": f"{BIN}:{cli.env['PATH']}"}
        self.env |= {"HOME": str(cli.folder), "GPU_USER": shlex.join(machine.gpu_user)}
        self._stack = stack

    def start(self, *words, **options):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [str(word) for word in words],
            cwd=self.folder,
            env=self.env,
            text=True,
            start_new_session=True,
            **{**streams, **options},
        )
        self._stack.enter_context(process)
        self._stack.callback(self._end_session, process.pid)
        return process

    def run(self, *words, **options):
        process = self.start(*words, **options)
        stdout, stderr = process.communicate(timeout=120)
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def script(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def terminal(self, *words):
        screen, terminal = pty.openpty()
        self._stack.callback(os.close, screen)
        # A session's leader takes the first terminal that it opens.
        attach = f'exec "$@" <>{os.ttyname(terminal)} >&0 2>&0'
        process = self.start("env", "PS1=", "sh", "-c", attach, "sh", *words)
        self._stack.callback(os.close, terminal)
        return Terminal(screen, process)

    @staticmethod
    def _end_session(session):
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with contextlib.suppress(OSError):
                if os.getsid(pid) == session:
                    os.kill(pid, signal.SIGKILL)


class Terminal:
    def __init__(self, screen, process):
        self.process = process
        self._screen = screen
        self._unread = ""

    def type(self, text):
        os.write(self._screen, text.encode())

    def expect(self, pattern):
        while not (match := re.search(pattern, self._unread)):
            assert select.select([self._screen], [], [], 60)[0], self._unread
            self._unread += os.read(self._screen, 4096).decode(errors="replace")
        self._unread = self._unread[match.end() :]
        return match


@pytest.fixture
def programs(cli, server):
    with contextlib.ExitStack() as stack:
        yield Programs(cli, server, stack)


@pytest.fixture
def unshare():
    """Gives the words that start a command in new namespaces."""

    def words(*flags):
        prefix = ["unshare", "--map-current-user", *flags]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode:
            pytest.skip("this machine does not let users make namespaces")
        return prefix

    return words
