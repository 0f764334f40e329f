"""The planner's schedules against the best known, and its time for 100,000 tasks."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BIN, SHARED

CASES = SHARED / "placement"
LARGE_TASKS = 100_000


def makespan(case, *flags):
    """Of placement_bench's schedule, as the benchmark's own checker times it."""
    with tempfile.NamedTemporaryFile() as schedule:
        subprocess.run([BIN / "placement_bench", *flags, case], stdout=schedule, check=True)
        checker = [sys.executable, CASES / "check.py", case, schedule.name]
        return float(subprocess.run(checker, stdout=subprocess.PIPE, check=True).stdout)


def compare(*flags):
    """Returns each case's makespan over the best known, and the cases that a baseline won."""
    ratios, lost = {}, []
    for name, known in json.loads((CASES / "reference.json").read_text()).items():
        found = makespan(CASES / "cases" / f"{name}.json", *flags)
        ratios[name] = found / known["best_known"]
        if found > min(filter(None, [known["heft"], known["single_device"]])) * (1 + 1e-9):
            lost.append(name)
    return ratios, lost


def large_case(devices):
    """Each task reads two of the thousand before it."""
    rng = random.Random(1)
    return {
        "devices": [{"name": f"gpu{i}"} for i in range(devices)],
        "bandwidth": [[12e6] * devices] * devices,
        "latency": [[0.01] * devices] * devices,
        "tasks": [
            {"name": f"t{i}", "time": [round(rng.uniform(0.1, 2), 3)] * devices, "memory": 0}
            for i in range(LARGE_TASKS)
        ],
        "edges": [
            [rng.randrange(max(0, i - 1000), i), i, rng.randrange(10**7)]
            for i in range(1, LARGE_TASKS)
            for _ in range(2)
        ],
    }


def time_large_cases():
    with tempfile.TemporaryDirectory() as folder:
        case = Path(folder) / "case.json"
        for devices in (4, 8):
            case.write_text(json.dumps(large_case(devices)))
            start = time.perf_counter()
            subprocess.run([BIN / "placement_bench", case], stdout=subprocess.DEVNULL, check=True)
            seconds = time.perf_counter() - start
            print(f"placement_bench, {LARGE_TASKS} tasks, {devices} devices: {seconds:.2f} s")


def main():
    if CASES.exists():
        for label, flags in [("at once", []), ("with --refine", ["--refine"])]:
            ratios, lost = compare(*flags)
            worst = max(ratios, key=ratios.get)
            print(
                f"Makespan over best known, {label}, {len(ratios)} cases: geometric mean"
                f" {statistics.geometric_mean(ratios.values()):.4f}, worst {ratios[worst]:.3f}"
                f" ({worst}); worse than HEFT or one device: {', '.join(lost) or 'none'}"
            )
    else:
        print(f"Schedules are not compared, as {CASES} is absent")
    time_large_cases()
    sys.stdout.flush()
    subprocess.run([BIN / "planning_bench"], check=True)


if __name__ == "__main__":
    main()
