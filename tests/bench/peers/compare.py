"""gpuyard beside its peers, taking turns, with every answer checked. See `make bench-peers`.

Peers probe outside addresses by default, so it moves into a network namespace with only loopback.
"""

import argparse
import contextlib
import fcntl
import functools
import json
import os
import socket
import statistics
import struct
import subprocess
import sys

from driver import Driver
from harness import BIN, ROOT, Server

OURS, PEERS = "Gpuyard", ("TensorFlow", "Ray", "Dask")


def isolate():
    if os.environ.get("GPUYARD_BENCH_ISOLATED") is None:
        os.environ["GPUYARD_BENCH_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("peers start only in a network namespace that has nothing but loopback")
    set_flags, up = 0x8914, 0x1
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
    os.environ.update(
        PYTHONPATH=f"{ROOT}/tests:{ROOT}/tests/bench/peers",  # For the functions in Dask's tasks.
        CUDA_VISIBLE_DEVICES="",
        TF_CPP_MIN_LOG_LEVEL="3",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0",
        DASK_LOGGING__DISTRIBUTED="critical",
    )


def target(text, figure, met):
    print(f"  {text}: {figure:.3g}, {'met' if met else 'MISSED'}", flush=True)


def at_least(least, text, figure):
    target(f"{text}, at least {least}", figure, figure >= least)


def at_most(most, text, figure):
    target(f"{text}, at most {most}", figure, figure <= most)


def gain(figures, over=PEERS):
    return min(figures[name] for name in over) / figures[OURS]


class Comparison(contextlib.ExitStack):
    """Each row of the table is a method. A system starts when a row first needs it."""

    def __init__(self):
        super().__init__()
        self.drivers, self.figures = {}, {}

    def driver(self, system):
        if system not in self.drivers:
            self.drivers[system] = self.enter_context(contextlib.closing(Driver(system)))
        return self.drivers[system]

    def asks(self, systems, *question, **options):
        return {
            name: functools.partial(self.driver(name), *question, **options) for name in systems
        }

    def in_turns(self, title, turns, samplers, unit="ms", scale=1e3, slow=()):
        """Prints and gives medians. The `slow` ones, which take seconds, have only two turns."""
        samples = {name: [] for name in samplers}
        for turn in range(turns):
            for name, sample in samplers.items():
                if turn < 2 or name not in slow:
                    samples[name].append(sample())
        for driver in self.drivers.values():
            driver("forget")
        medians = {name: statistics.median(figures) for name, figures in samples.items()}
        print(title)
        for name, median in medians.items():
            label = self.drivers[name].name if name in self.drivers else name
            print(f"  {label:26} {median * scale:10.4g} {unit}")
        self.figures[title] = medians
        return medians

    def tiny(self):
        asks = self.asks([OURS, "Echo", *PEERS], "again", "tiny")
        known = self.in_turns("Tiny job, known graph", 15, asks)
        at_most(1.4, "times a bare echo", known[OURS] / known["Echo"])
        at_least(1.5, "times as fast as TensorFlow", gain(known, ["TensorFlow"]))
        new = self.in_turns("Tiny job, new graph", 9, self.asks([OURS, *PEERS], "new", "tiny"))
        at_least(4, "times as fast as the best peer", gain(new))

    def throughput(self):
        def rates(callers):
            with Server("--emulate-gpus", 2) as server:
                graph = ROOT / "examples/two_towers.json"
                command = [BIN / "latency_bench", server.address, graph, str(callers)]
                rows = map(str.split, subprocess.check_output(command, text=True).splitlines())
            return {name: float(rate) for name, rate, *_ in rows}

        print("Tiny jobs per second, from C++")
        few, many = rates(16), rates(160)
        for name in ("echo", "cpu", "prepared"):
            print(f"  {name:10} {few[name]:8.0f} from 16 callers {many[name]:8.0f} from 160")
        at_least(0.6, "share of a bare echo server's", few["cpu"] / few["echo"])
        at_most(1.3, "time for each job, with ten times the callers", few["cpu"] / many["cpu"])

    def matpow(self):
        asks = self.asks([OURS, "NumPy", *PEERS], "again", "matpow")
        asks["gpuyard, fast"] = functools.partial(asks[OURS], precision="fast")
        seconds = self.in_turns("Matrix powers, N = 2048", 3, asks)
        at_most(1.08, "times NumPy in process", seconds[OURS] / seconds["NumPy"])
        at_least(1, "times as fast as the best peer", gain(seconds))
        at_least(
            1.7, "times as fast with precision: fast", seconds[OURS] / seconds["gpuyard, fast"]
        )

    def round_trip(self):
        asks = self.asks([OURS, *PEERS], "again", "round_trip")
        seconds = self.in_turns("400 MB round trip", 5, asks, slow=["TensorFlow"])
        at_least(1.5, "times as fast as the best peer", gain(seconds))
        at_most(
            900, "MB in server and workers", self.driver(OURS)("peak_bytes", "round_trip")[1] / 1e6
        )
        for where, backed in (("in memory that the machine has", True), ("after a pause", False)):
            asks = self.asks([OURS], "first_transfer", backed)
            first = self.in_turns(f"First 400 MB round trip, {where}", 2, asks)
            at_most(3, "times a later one", first[OURS] / seconds[OURS])
        asks = self.asks([OURS, "Echo"], "again", "round_trip", tcp=True)
        seconds = self.in_turns("400 MB round trip over TCP", 5, asks)
        at_least(0.85, "share of bare streaming's speed", gain(seconds, ["Echo"]))

    def nodes(self):
        for title, verb, least in (("first run", "first", 40), ("re-run", "again", 1.5)):
            asks = self.asks([OURS, *PEERS], verb, "nodes")
            # Ray and Dask keep no graph, so their first run is like any other.
            graphs = self.asks(["Ray", "Dask"], "first", "nodes", task_per_op=True)
            asks |= {
                f"{name}, a task for each op": graphs[name] for name in graphs if verb == "first"
            }
            slow = [
                name
                for name in asks
                if "each op" in name or (name, verb) == ("TensorFlow", "first")
            ]
            seconds = self.in_turns(f"10,000 nodes, {title}", 7, asks, slow=slow)
            if slow:
                at_least(
                    least, "times as fast as the best peer that runs a graph", gain(seconds, slow)
                )
            else:
                at_least(least, "times as fast as the best peer", gain(seconds))

    def fused(self):
        seconds = self.in_turns("Fused chain", 15, self.asks([OURS, *PEERS], "again", "fused"))
        at_least(3, "times as fast as TensorFlow with XLA", gain(seconds, ["TensorFlow"]))

    def start(self):
        seconds = self.in_turns("Start to first answer", 3, self.asks([OURS, *PEERS], "restart"))
        at_most(0.25, "share of the best peer's time", 1 / gain(seconds))
        sizes = self.in_turns("Idle memory", 1, self.asks([OURS, *PEERS], "idle_bytes"), "MB", 1e-6)
        at_most(0.5, "share of the best peer's", 1 / gain(sizes))

    def scaling(self):
        """gpuyard alone. Memory is what the server grows by, and under a megabyte counts as one."""
        ours = self.driver(OURS)
        for verb, case, small, large, options in (
            ("again", "tiny", 2, 20, {}),
            ("new", "tiny", 2, 20, {}),
            ("again", "matpow", 2048, 4412, {}),  # Ten times the arithmetic.
            ("again", "matpow", 2048, 4412, {"precision": "fast"}),
            ("again", "round_trip", 400, 4000, {}),
            ("again", "round_trip", 400, 4000, {"tcp": True}),
            ("first", "nodes", 100, 1000, {}),
            ("again", "nodes", 100, 1000, {}),
            ("again", "fused", 1 << 24, 10 << 24, {}),
        ):
            ask = {
                f"size {it}": functools.partial(ours, verb, case, it, **options)
                for it in (small, large)
            }
            title = " ".join(["Ten times the size:", case, verb, *options])
            once, tenfold = self.in_turns(title, 3 if case == "matpow" else 5, ask).values()
            at_most(1.3, "time for each unit of work", tenfold / once / 10)
            if verb == "again":
                peaks = [ours("peak_bytes", case, size, **options) for size in (small, large)]
                once, tenfold = (max(peak - idle, 1e6) for idle, peak in peaks)
                at_most(1.3, "memory for each unit of work", tenfold / once / 10)


def main():
    rows = ["tiny", "throughput", "matpow", "round_trip", "nodes", "fused", "start", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=", ".join(rows))
    chosen = parser.parse_args().rows or rows
    isolate()
    with Comparison() as comparison:
        for row in chosen:
            getattr(comparison, row)()
    (ROOT / "build/peers.json").write_text(json.dumps(comparison.figures, indent=1))


if __name__ == "__main__":
    main()
