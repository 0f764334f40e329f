"""One system's client, in a process of its own, which is frozen with its servers between turns.

Ray and Dask use the cores even when idle, and so would slow the others.
"""

import contextlib
import multiprocessing
import signal
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import programs
import psutil
import systems
from bench.memory import memory_bytes

# A turn ends after the call that passes this.
TURN_SECONDS = 0.3
# Beside a call this long, the cost of having paused does not show.
LONG_CALL_SECONDS = 3


def timed(call, case):
    start = time.perf_counter()
    answer = call()
    seconds = time.perf_counter() - start
    if not case.is_right(answer):
        sys.exit(f"wrong answer in {case.name}")
    return seconds


def median_of_a_turn(sample):
    """The first call after a pause does not count.

    A virtual machine gives memory that has been free for a moment back to its host, and takes
    several times as long to touch it again. That would fall on the systems that allocate for each
    call, and only because they take turns.
    """
    if (first := sample()) > LONG_CALL_SECONDS:
        return first
    figures, end = [], time.monotonic() + TURN_SECONDS
    while not figures or time.monotonic() < end:
        figures.append(sample())
    return statistics.median(figures)


class Client:
    """What a driver can be asked. The first call of `again` with new arguments warms up."""

    def __init__(self, system):
        self.system = getattr(systems, system)()
        self.bound, self.cases = {}, contextlib.ExitStack()
        self.system.start()

    def name(self):
        return self.system.name

    def forget(self):
        self.bound.clear()
        self.cases.close()

    def stop(self):
        self.forget()
        self.system.close()

    def _once(self, case):
        with self.system.bind(case, once=True) as run:
            return run()

    def _warm(self, name, size, options):
        key = (name, *size, *options.items())
        if key not in self.bound:
            case = getattr(programs, name)(*size)
            run = self.cases.enter_context(self.system.bind(case, **options))
            timed(run, case)
            self.bound[key] = run, case
        return self.bound[key]

    def again(self, name, *size, **options):
        """Seconds for a graph that the server knows."""
        run, case = self._warm(name, size, options)
        return median_of_a_turn(lambda: timed(run, case))

    def new(self, name, *size):
        """Seconds to build a graph, run it once and let it go."""
        case = getattr(programs, name)(*size)
        return median_of_a_turn(lambda: timed(lambda: self._once(case), case))

    def first(self, name, *size, **options):
        """Seconds for the first run of a graph that has been built."""
        case = getattr(programs, name)(*size)
        with self.system.bind(case, **options) as run:
            return timed(run, case)

    def first_transfer(self, backed):
        """Seconds for a new server's first round trip.

        With `backed`, as much memory has just been used, so a virtual machine still has it.
        """
        case = programs.round_trip()
        self.restart()
        time.sleep(3)  # It measures its speeds first.
        if backed:
            np.ones(4 * case.inputs[0].nbytes, np.uint8)
        with self.system.bind(case) as run:
            return timed(run, case)

    def restart(self):
        """Seconds from launching the server to a tiny job's answer."""
        self.stop()
        case = programs.tiny()
        return timed(lambda: self.system.start() or self._once(case), case)

    def idle_bytes(self):
        time.sleep(2)
        return sum(it.memory_full_info().pss for it in psutil.Process().children(recursive=True))

    def peak_bytes(self, name, *size, **options):
        """Of a new gpuyard server: when idle, and at most during two runs."""
        self.restart()
        time.sleep(2)  # It measures its speeds first.
        (server,) = psutil.Process().children()
        idle = peak = memory_bytes(server)
        with ThreadPoolExecutor(1) as thread:
            work = thread.submit(self.again, name, *size, **options)
            while not work.done():
                time.sleep(0.01)
                peak = max(peak, memory_bytes(server))
            work.result()
        self.forget()
        return idle, peak


def serve(system, pipe):
    client = Client(system)
    for verb, arguments, options in iter(pipe.recv, None):
        pipe.send(getattr(client, verb)(*arguments, **options))
    client.stop()


class Driver:
    def __init__(self, system):
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(system, far_end))
        self.process.start()
        far_end.close()
        self.name = self("name")

    def _signal(self, number):
        client = psutil.Process(self.process.pid)
        for process in (client, *client.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def __call__(self, verb, *arguments, **options):
        self._signal(signal.SIGCONT)
        time.sleep(0.1)  # For the heartbeats and timers that have come due.
        self.pipe.send((verb, arguments, options))
        answer = self.pipe.recv()
        self._signal(signal.SIGSTOP)
        return answer

    def close(self):
        if self.process.is_alive():
            self._signal(signal.SIGCONT)
            self.pipe.send(None)
        self.process.join()
