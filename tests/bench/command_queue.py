#!/usr/bin/env python3
"""`gpuyard queue` with 10,000 commands waiting, from each program's start to its exit."""

import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from queue_lab import Lab

QUEUED = 10_000


def report(what, action, count, target_ms=None):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - start))
    median = statistics.median(times)
    verdict = f"under {target_ms}: {'met' if median < (target_ms or 0) else 'MISSED'}"
    print(f"{what:<40}{median:8.1f}{max(times):8.1f}  {verdict if target_ms else ''}")


def main():
    print(__doc__)
    print(f"{'ms':<40}{'median':>8}{'worst':>8}  target")
    with Lab() as lab, lab.fill():
        me = lab.me
        lines = (f"python train.py --seed {seed} --output runs/{seed}\n" for seed in range(QUEUED))
        (me.home / "sweep").write_text("".join(lines))
        report("queue add --file, all 10,000", lambda: me.queue("add", "--file", "sweep"), 1)
        report("queue add", lambda: me.queue("add", "--", "true"), 40, target_ms=50)
        assert len(me.queue("list").stdout.splitlines()) > QUEUED
        report("queue list, every row", lambda: me.queue("list"), 15, target_ms=200)
        report("queue list --json, every row", lambda: me.queue("list", "--json"), 5)
        waiting = sum(lease.state == "waiting" for lease in lab.pool.leases())
        report("queue cancel --all", lambda: me.queue("cancel", "--all"), 1)
    print(f"The lease queue held {waiting} requests for them.")


if __name__ == "__main__":
    main()
