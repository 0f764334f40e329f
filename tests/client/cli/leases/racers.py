"""Keeps 50 processes racing for leases, and kills some, until its input ends.

Most use the Python client, which costs little for each grant, and the others `gpuyard lease run`.
"""

import contextlib
import itertools
import os
import random
import select
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import gpuyard as gy
import holder

RACERS = 50
COMMAND_RACERS = 3
GRANTS_PER_KILL = 25


def lease_in_python(count, seconds, pool):
    with pool.lease(count, progress=False, on_notice=print) as lease:
        holder.hold(lease.uuids, seconds)


def race(number, seed):
    draw = random.Random(seed)
    pool = None
    while True:
        count, seconds = draw.choice([1] * 8 + [2, 3]), draw.uniform(0, 0.01)
        if number < COMMAND_RACERS:
            run = ["gpuyard", "lease", "run", "--count", str(count), "--"]
            subprocess.run([*run, sys.executable, "-S", holder.__file__, str(seconds)])
            continue
        try:
            pool = pool or gy.connect()
            lease_in_python(count, seconds, pool)
        except gy.UnavailableError:
            time.sleep(0.05)


def start(number, seed):
    if pid := os.fork():
        os.setpgid(pid, pid)
        return pid
    try:
        os.setpgid(0, 0)
        race(number, seed)
    except Exception:
        holder.record("faults", traceback.format_exc())
    finally:
        os._exit(1)


def kill_a_holder(pid, draw):
    """Kills its racer, or only the `gpuyard lease run` above it."""
    racer = os.getpgid(pid)
    parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
    if racer != pid and os.getpgid(parent) == racer and draw.random() < 0.5:
        os.kill(parent, signal.SIGKILL)
    else:
        os.killpg(racer, signal.SIGKILL)


def main():
    draw, seeds = random.Random(1), itertools.count()
    racers = {start(number, next(seeds)): number for number in range(RACERS)}
    kills = 0
    while not select.select([sys.stdin], [], [], 0.005)[0]:
        grants = Path("grants").read_text().split()
        if len(grants) > (kills + 1) * GRANTS_PER_KILL:
            with contextlib.suppress(OSError):
                # The latest to be granted is likely to hold its GPUs still. Any other mostly waits.
                victim = int(grants[-1]) if draw.random() < 0.7 else draw.choice(list(racers))
                if os.getpgid(victim) in racers:
                    kill_a_holder(victim, draw)
                    kills += 1
        if ended := os.waitpid(-1, os.WNOHANG)[0]:
            number = racers.pop(ended)
            racers[start(number, next(seeds))] = number
    for racer in racers:
        os.killpg(racer, signal.SIGKILL)
    print(kills)


if __name__ == "__main__":
    main()
