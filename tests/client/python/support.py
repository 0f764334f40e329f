"""Parts that several of the Python client's tests need."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading

import gpuyard as gy
import numpy as np
import pytest

NEW_NETWORK = ("unshare", "--user", "--map-root-user", "--net")


def need_network_namespace():
    try:
        subprocess.run([*NEW_NETWORK, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this user cannot make a network namespace")


def random_array(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, dtype=np.float32)


def echo(pool, value, dtype=None, **options):
    x = gy.input("x", value.dtype if dtype is None else dtype)
    return pool.run({"y": gy.identity(x)}, {"x": value}, **options)["y"]


def doubling():
    """The outputs of a job that needs the CPU's worker."""
    with gy.device("/cpu:0"):
        x = gy.input("x")
        return {"y": x + x}


def cpu(pool):
    return pool.devices("CPU")[0]


@contextlib.contextmanager
def frozen_cpu(pool):
    """Holds every job on the CPU of a server that the test started, by stopping its worker."""
    pool.run(doubling(), {"x": [1]})
    pid = cpu(pool).worker_pid
    assert pid > 0
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def python(*arguments, address, prefix=(), env=None, **options):
    """Runs Python to its successful end, and gives what it printed."""
    done = subprocess.run(
        [*prefix, sys.executable, *map(str, arguments)],
        env={**os.environ, "GPUYARD_ADDRESS": address, **(env or {})},
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Forwarder:
    """A port forward from loopback to a server, which counts the bytes that pass."""

    def __init__(self, target, listener=None):
        self._target = target
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self._links = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = self.sent = self.received = 0
        # Cuts the connection in place of the next answer that holds these bytes.
        self.cut_at = None
        # A bytearray here collects what clients send.
        self.heard = None
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for link in (self._listener, *self._links):
            _shut(link)
            link.close()

    def stop_listening(self):
        """Gives the port up, and keeps the connections."""
        _shut(self._listener)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self._target.startswith("unix:"):
                    far = socket.socket(socket.AF_UNIX)
                    far.connect(self._target.removeprefix("unix:"))
                else:
                    far = socket.create_connection(self._target.rsplit(":", 1))
                self._links += [near, far]
                self.connections += 1
                for ends in ((near, far, "sent"), (far, near, "received")):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, counter):
        with contextlib.suppress(OSError):
            if sink.family != socket.AF_UNIX:
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                if counter == "received" and self.cut_at and self.cut_at in data:
                    self.cut_at = None
                    break
                if counter == "sent" and self.heard is not None:
                    self.heard += data
                setattr(self, counter, getattr(self, counter) + len(data))
                sink.sendall(data)
        _shut(source)
        _shut(sink)


def _shut(link):
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)
