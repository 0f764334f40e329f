"""Starts `gpuyard lease watch`, which keeps a lease while a process that was given it lives."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys

_PROGRAM = "gpuyard"
_START_SECONDS = 30.0


def start_watcher(address: str, id: str, key: str, *, timed: bool) -> str | None:
    """Returns once the watcher has reported to the server. Gives the cause if it did not start."""
    beside = [os.environ.get("GPUYARD_SERVER"), sys.executable]
    folders = [*(os.path.dirname(path) for path in beside if path), *os.get_exec_path(), os.defpath]
    program = shutil.which(_PROGRAM, path=os.pathsep.join(filter(None, folders)))
    if program is None:
        return f"the program {_PROGRAM} is not on the PATH"
    holder = [] if timed else [f"--pid={os.getpid()}"]
    try:
        done = subprocess.run(
            [program, "lease", "watch", id, "--address", address, *holder],
            # Anyone can read a command line, so the key goes here.
            env={**os.environ, "GPUYARD_LEASE_KEY": key},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            timeout=_START_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as cause:
        return str(cause)
    return f"{program} failed: {done.stderr.strip()}" if done.returncode else None
