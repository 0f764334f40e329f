"""The check's private servers."""

import contextlib
import os
import signal
import subprocess

from rows import Wrong, program


def sanitizer_prefix(tool, log):
    if tool is None:
        return []
    # The back end expects some calls to fail, such as an allocation that is too large.
    options = ["--target-processes=all", "--report-api-errors=no", "--error-exitcode=1"]
    options.append("--require-cuda-init=no")  # The server itself never uses CUDA.
    return ["compute-sanitizer", f"--tool={tool}", *options, f"--log-file={log}.%p.sanitizer"]


def end_group(process):
    """Ends a process that was started in a session of its own, and all that it started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(10)  # One that is stuck in the driver must not hold up the table.


class Server(contextlib.AbstractContextManager):
    """It logs to `log`, a file or by default our own standard error."""

    def __init__(self, state, *flags, log=None, prefix=()):
        command = [program("gpuyard-server"), "--private", "--state-dir", state, "--log-level=info"]
        self.process = subprocess.Popen(
            [*prefix, *command, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
        line = self.process.stdout.readline()
        if not line.startswith("listening on "):
            self.stop()
            raise Wrong("the server did not start; see log.txt")
        self.address = line.split()[-1]

    def stop(self):
        self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        end_group(self.process)

    def __exit__(self, *_):
        self.stop()
