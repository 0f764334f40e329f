"""A gpuyard-server that belongs to one pool (docs/api.md, "Private servers")."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from collections import deque
from typing import IO, cast

from ._errors import Error, FailedPreconditionError

_PROGRAM = "gpuyard-server"
_READY = "listening on "
_STOP_SECONDS = 10.0


class PrivateServer:
    """It exits when its standard input closes, and so cannot outlive its owner."""

    def __init__(self, flags: list[str]) -> None:
        program = _find_program()
        try:
            self._process = subprocess.Popen(
                [program, "--private", *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,  # Ctrl-C is meant for the job, not the server.
            )
        except OSError as cause:
            raise _did_not_start(program, str(cause)) from None
        # subprocess keeps a process that is still running, and so its input, for ever.
        weakref.finalize(self, cast(IO[str], self._process.stdin).close)
        last_lines: deque[str] = deque(maxlen=20)
        reader = threading.Thread(
            target=_relay, args=(self._process.stderr, last_lines), daemon=True
        )
        reader.start()
        try:
            line = cast(IO[str], self._process.stdout).readline()
            if not line.startswith(_READY):
                self.stop()
                reader.join(_STOP_SECONDS)
                status = f"it exited with status {self._process.returncode}"
                raise _did_not_start(program, "".join(last_lines).strip() or status)
        except BaseException:
            self.stop()
            raise
        self.address = line.removeprefix(_READY).strip()

    def stop(self) -> None:
        # A signal too, since a forked child may hold the pipe open.
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)  # One that is stopped could not exit.
        for pipe in (self._process.stdin, self._process.stdout):
            cast(IO[str], pipe).close()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _relay(log: IO[str], last_lines: deque[str]) -> None:
    """Goes through sys.stderr, which is what a notebook shows."""
    with log:
        for line in log:
            last_lines.append(line)
            with contextlib.suppress(AttributeError, OSError, ValueError):
                sys.stderr.write(line)


def _find_program() -> str:
    if chosen := os.environ.get("GPUYARD_SERVER"):
        found = shutil.which(chosen)
        places = f"GPUYARD_SERVER is {chosen!r}, which is not a program"
    else:
        found = shutil.which(_PROGRAM, path=os.path.dirname(sys.executable or ""))
        found = found or shutil.which(_PROGRAM)
        places = f"it is not beside {sys.executable} or on the PATH"
    if found is None:
        raise FailedPreconditionError(
            f"gy.local() needs the program {_PROGRAM}, but {places}. The Python package is only "
            "the client. On Linux, run `make build` in gpuyard's source and set GPUYARD_SERVER to "
            "its build/release/bin/gpuyard-server; or use gy.connect(address) to reach a server.",
            "SERVER_NOT_INSTALLED",
        )
    return found


def _did_not_start(program: str, cause: str) -> Error:
    return FailedPreconditionError(f"{program} did not start: {cause}", "SERVER_DID_NOT_START")
