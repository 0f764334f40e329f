"""Runs one row in a process of its own, which can be killed at its deadline.

The process prints "ready" once it has made its inputs, reads a line with the server's address when
its turn comes, and prints its verdict as JSON. All its other output goes to its log.
"""

import contextlib
import dataclasses
import json
import os
import select
import subprocess
import sys
import time
import traceback
from pathlib import Path

import beside_pytorch
import card_life
import conformance
import gpuyard as gy
import op_families
import reference_programs
import rows
import speed
from rows import Check, Wrong

from server import end_group

PARTS = (conformance, op_families, beside_pytorch, reference_programs, speed, card_life)
ROWS = {row.name: row for part in PARTS for row in part.ROWS}
# The threads of rows that prepare side by side would only be in one another's way.
THREADS = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "2"}


class RowProcess:
    def __init__(self, row, check):
        self.row, self.started = row, time.monotonic()
        self.log = check.details / f"{row.name.replace('/', '-')}.log"
        self.verdict = None  # Its status and text.
        self.timed_out = False
        settings = json.dumps(dataclasses.asdict(check), default=str)
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-X", "faulthandler", __file__, row.name, settings],
                env={**os.environ, **THREADS, "CUDA_VISIBLE_DEVICES": check.uuid},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )

    def _listen(self, seconds, doing):
        if not select.select([self.process.stdout], [], [], max(0, seconds))[0]:
            self.verdict, self.timed_out = ("FAILED", f"it passed its deadline while {doing}"), True
        elif not (line := self.process.stdout.readline()):
            self.verdict = ("FAILED", f"its process died while {doing}; see log.txt")
        elif line != b"ready\n":
            self.verdict = tuple(json.loads(line))
        if self.verdict:
            end_group(self.process)

    def await_ready(self, seconds):
        self._listen(self.started + seconds - time.monotonic(), "preparing")

    def take_turn(self, address, seconds):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{address}\n".encode())
        self._listen(seconds, f"running, after {seconds:.0f} s")


def main(name, settings):
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    check = Check(**json.loads(settings))
    check.work, check.details = Path(check.work), Path(check.details)
    if not check.shows_figures:
        rows.timing_seconds = 0.001
    pools = contextlib.ExitStack()

    def take_turn():
        print("ready", file=answers)
        address = input()
        return pools.enter_context(gy.connect(address)) if address else None

    check.take_turn = take_turn
    try:
        with pools:
            verdict = ("ok", ROWS[name].run(check))
    except Exception as error:
        traceback.print_exc()
        text = str(error) if isinstance(error, Wrong | gy.Error) else repr(error)
        verdict = ("FAILED", text.partition("The node was made in")[0])
    print(json.dumps(verdict), file=answers)
    os._exit(0)  # PyTorch would take a second to tidy up.


if __name__ == "__main__":
    main(*sys.argv[1:])
