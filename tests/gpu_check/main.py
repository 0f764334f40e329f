"""Checks gpuyard on this machine's GPUs, and prints a table last.

Rows make their inputs in parallel, and are then timed one at a time.
"""

import argparse
import contextlib
import fnmatch
import importlib.util
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpuyard as gy
from evidence import Evidence
from row_process import ROWS, RowProcess
from rows import FULL_SIZE, Check, Turn, Wrong, run_small_job

from server import Server, end_group, sanitizer_prefix

PREPARING_SECONDS = 200
BYTES_PER_WAITING_ROW = 3 << 30  # On the host and on the card, for PyTorch and a model.
# These need a context beside the worker's, or a second GPU.
TWO_CONTEXTS = (
    *("conformance", "pytorch", "models", "tf32", "speed", "copies/gpu-to-gpu"),
    *("programs/A", "programs/B-two-gpus", "programs/B-unpinned"),
)
CORES = len(os.sched_getaffinity(0))


def parse_options():
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="PATTERN", help="rows to run, such as ops or 'models/bert*'")
    add("--skip", action="append", default=[], metavar="PATTERN", help="rows to leave out")
    add("--list", action="store_true", help="name the rows, and run nothing")
    add("--evidence", type=Path, default="gpu-check-evidence", metavar="DIR")
    add("--work", type=Path, metavar="DIR", help="keeps exports and compiled code for later runs")
    add("--size", type=int, default=FULL_SIZE, help="N in program B; it scales other rows too")
    add("--timeout", type=float, default=900, metavar="SECONDS", help="for the whole run")
    add("--slack", type=float, metavar="FACTOR", help="multiplies each row's deadline")
    modes = ("default", "reduce-overhead", "max-autotune", "none")
    add("--compile", choices=modes, default="default", help="torch.compile's mode, or none")
    add("--conformance", default="*", metavar="FILTER", help="a gtest filter for that row")
    tools = ("memcheck", "racecheck", "initcheck", "synccheck")
    add("--sanitizer", choices=tools, help="run under this tool of compute-sanitizer")
    options = parser.parse_intermixed_args()
    if options.size < 100:
        parser.error("--size must be at least 100")
    if options.sanitizer and not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer is not on the PATH")
    for pattern in options.rows + options.skip:
        if not any(matches(name, [pattern]) for name in ROWS):
            parser.error(f"no row matches {pattern}; --list '*' names them all")
    return options


def matches(name, patterns):
    return any(fnmatch.fnmatchcase(name, it) or name.startswith(f"{it}/") for it in patterns)


def chosen_rows(options):
    rows = (it for it in ROWS.values() if not matches(it.name, options.skip))
    return [
        it for it in rows if (matches(it.name, options.rows) if options.rows else it.by_default)
    ]


class Stopped(BaseException):
    pass


class Run:
    def __init__(self, options, work, details):
        self.options, self.work, self.details = options, work, details
        self.evidence = Evidence(options.evidence)
        self.started, self.lines, self.processes = time.monotonic(), {}, []
        self.server, self.flags, self.split = None, None, 1
        self.stopping = threading.Event()
        self.shows_figures, self.has_one_context = False, False

    def gpus(self):
        with gy.connect(self.server.address) as pool:
            return pool.devices("GPU")

    def stop_server(self):
        if self.server is not None:
            with contextlib.suppress(gy.Error):
                self.evidence.add_libraries(self.gpus()[0].worker_pid)
            self.server.stop()
            self.server = None

    def serve(self, *flags):
        """Gives the address of a running server that has these flags."""
        flags = (*flags, f"--split-gpus={self.split}")
        if flags != self.flags or (self.server and self.server.process.poll() is not None):
            self.stop_server()
        if self.server is None:
            prefix = sanitizer_prefix(self.options.sanitizer, self.details / "server")
            self.server = Server(self.work / "state", *flags, log=self.evidence.log, prefix=prefix)
            self.flags = flags
        return self.server.address

    def look_at_machine(self):
        options = self.options
        self.evidence.describe_machine(self.serve("--fixed-costs"))
        gpus = self.gpus()
        self.evidence.say(gpus)
        if not gpus:
            self.server = self.server.stop()
            raise Wrong("there is no GPU")
        # A single card is split in two, so that the paths between GPUs still run.
        self.split = 2 if len(gpus) == 1 else 1
        try:
            self.serve("--fixed-costs")
        except Wrong:  # The server refuses to split a card in EXCLUSIVE_PROCESS mode.
            self.split, self.has_one_context = 1, True
        is_real = not gpus[0].model.startswith("Stand-in")
        self.shows_figures = is_real and not options.sanitizer
        if not self.shows_figures:
            self.evidence.say(
                "Times on a stand-in or under a sanitizer mean nothing, so none show."
            )
        self.check = Check(
            size=options.size,
            work=self.work,
            details=self.details,
            uuid=gpus[0].uuid,
            is_real=is_real,
            shows_figures=self.shows_figures,
            compile_mode=options.compile,
            conformance=options.conformance,
            sanitizer=options.sanitizer,
            slack=options.slack or (1 if self.shows_figures else 10),
        )
        host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        room = min(host_bytes, gpus[0].memory_total_bytes) // BYTES_PER_WAITING_ROW
        self.batch_size = max(1, min(2 * CORES, room))

    def record(self, name, status, text):
        if self.stopping.is_set():
            return
        text = "" if status == "ok" and not self.shows_figures else " ".join(text.split())
        self.lines[name] = (status, f"{name:26} {status:7} {text[:1500]}".rstrip())
        self.evidence.say(f"[{time.monotonic() - self.started:4.0f} s] {self.lines[name][1]}")

    def launch(self, row):
        self.processes.append(process := RowProcess(row, self.check))
        return process

    def finish(self, process, address):
        row = process.row
        if process.verdict is None:
            process.take_turn(address, row.deadline * self.check.slack)
        self.evidence.add_log(row.name, process.log)
        self.record(row.name, *process.verdict)

    def run_shared(self, row, address):
        if not self.stopping.is_set():
            process = self.launch(row)
            process.await_ready(PREPARING_SECONDS * self.check.slack)
            self.finish(process, address)

    def run_alone(self, process):
        if process.row.turn is Turn.EMPTY_CARD:
            self.stop_server()
            return self.finish(process, "")
        earlier, address = self.server, self.serve()
        if self.server is not earlier:  # Or this row's first call would include the worker's start.
            with contextlib.suppress(gy.Error, Wrong), gy.connect(address) as pool:
                run_small_job(pool, timeout=10)
        self.finish(process, address)
        # A kernel that hangs, or a GPU in quarantine, must not fail the next row too.
        if process.verdict[0] != "ok" and (process.timed_out or not self.is_healthy()):
            self.stop_server()

    def is_healthy(self):
        with contextlib.suppress(gy.Error):
            return all(it.state != "faulty" for it in self.gpus())

    def run_rows(self, rows):
        for row in rows:
            if self.has_one_context and matches(row.name, TWO_CONTEXTS):
                self.record(row.name, "not run", "the card allows one context; see log.txt")
            elif missing := [it for it in row.needs if importlib.util.find_spec(it) is None]:
                self.record(row.name, "skipped", f"Python lacks {', '.join(missing)}")
        rows = [it for it in rows if it.name not in self.lines]
        shared = [it for it in rows if it.turn is Turn.SHARED]
        alone = [it for it in rows if it.turn is not Turn.SHARED]
        while shared or alone:
            batch = [self.launch(row) for row in alone[: self.batch_size]]
            if shared:
                # Speeds that the server measured in this crowd would mislead its later plans.
                address, threads = self.serve("--fixed-costs"), ThreadPoolExecutor(CORES)
                list(threads.map(self.run_shared, shared, [address] * len(shared)))
            for process in batch:
                process.await_ready(PREPARING_SECONDS * self.check.slack)
            for process in sorted(batch, key=lambda it: it.verdict is None):
                self.run_alone(process)
            shared, alone = [], alone[self.batch_size :]

    def judge_sanitizer(self):
        logs = sorted(self.details.glob("*.sanitizer"))
        # A clean log has only the tool's name and a summary, which is absent if it was killed.
        harmless = r"=+ (COMPUTE-SANITIZER|\w+ SUMMARY: 0 .*)|=*\s*"
        for log in logs:
            lines = log.read_text(errors="replace").splitlines()
            if complaint := next((it for it in lines if not re.fullmatch(harmless, it)), None):
                self.evidence.add_log(log.name, log)
                return "FAILED", f"{log.name}: {complaint}"
        return ("ok", "") if logs else ("FAILED", "it wrote no log")

    def close(self, rows, why):
        """Prints the table, and says whether all is well."""
        self.stopping.set()
        for process in self.processes:
            if process.process.returncode is None:
                end_group(process.process)
                self.evidence.add_log(f"{process.row.name}: unfinished", process.log)
        self.stop_server()
        table = [self.lines.get(it.name, ("not run", f"{it.name:26} not run")) for it in rows]
        if self.options.sanitizer:
            status, text = self.judge_sanitizer()
            table.append((status, f"{'compute-sanitizer':26} {status:7} {text}".rstrip()))
        self.evidence.pack(self.details, self.work)
        self.evidence.say(f"\n{why}The evidence is in {self.options.evidence}.\n")
        # A row that failed has said more above.
        self.evidence.say("\n".join(it if ok == "ok" else it[:200] for ok, it in table))
        return all(status in ("ok", "skipped") for status, _ in table)


def main():
    options = parse_options()
    rows = chosen_rows(options)
    if options.list:
        print(*(it.name for it in rows), sep="\n")
        return 0

    def stop(number, _):
        raise Stopped("it reached --timeout" if number == signal.SIGALRM else "it was stopped")

    signals = (signal.SIGALRM, signal.SIGINT, signal.SIGTERM)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        os.environ["XDG_STATE_HOME"] = scratch
        work, details = (options.work or Path(scratch, "work")).resolve(), Path(scratch, "details")
        for folder in (work, details):
            folder.mkdir(parents=True, exist_ok=True)
        run, why = Run(options, work, details), ""
        try:
            for number in signals:
                signal.signal(number, stop)
            signal.setitimer(signal.ITIMER_REAL, options.timeout)
            run.look_at_machine()
            run.run_rows(rows)
        except (Stopped, Wrong, gy.Error) as error:
            why = f"The check ended early: {error}. "
        for number in signals:
            signal.signal(number, signal.SIG_IGN)
        return 0 if run.close(rows, why) else 1


if __name__ == "__main__":
    sys.exit(main())
