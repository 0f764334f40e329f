"""Runs placement_bench as its users do."""

import json
import statistics
import subprocess

import pytest
from bench import placement
from harness import BIN

pytestmark = pytest.mark.release_only
# The reader comes first in the file, and may only use the device that cannot hold both.
CASE = {
    "devices": [{"name": "a", "memory": 10}, {"name": "b"}],
    "bandwidth": [[0, 1], [1, 0]],
    "latency": [[0, 0], [0, 0]],
    "tasks": [{"time": [1, None], "memory": 6}, {"time": [1, 5], "memory": 6}],
    "edges": [[1, 0, 3]],
}


def run(tmp_path, text, *flags):
    (tmp_path / "case.json").write_text(text)
    command = [BIN / "placement_bench", *flags, tmp_path / "case.json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("change", "schedule"),
    [
        ({}, [[0], [1]]),
        ({"devices": [{}, {}]}, [[1, 0], []]),
        ({"tasks": [], "edges": []}, [[], []]),
    ],
)
def test_prints_a_schedule(tmp_path, change, schedule):
    assert json.loads(run(tmp_path, json.dumps(CASE | change)).stdout) == schedule


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"devices": []}, "devices must not be empty"),
        ({"latency": [[0, 0], [0]]}, "latency[1] must have 2 entries"),
        ({"bandwidth": [[0, 0], [1, 0]]}, "bandwidth[0][1] must be above 0"),
        ({"edges": [[0, 2, 1]]}, "edges[0][1] must be the index of one of the 2 tasks"),
        ({"edges": [[0, 1, 1], [1, 0, 1]]}, "cycle"),
        ({"tasks": [{"time": [1, -1]}] * 2}, "tasks[1].time[1] must be a number"),
        ({"tasks": [{"time": [None, None]}] * 2}, "tasks[1].time allows no device"),
        ({"tasks": [{}, {}]}, 'tasks[1] has no "time"'),
        ({"tasks": [{"time": [1, None], "memory": 6}] * 2}, "no placement within"),
    ],
)
def test_says_what_is_wrong_with_a_case(tmp_path, change, complaint):
    done = run(tmp_path, json.dumps(CASE | change))
    assert (done.returncode, done.stdout) == (1, "")
    assert complaint in done.stderr


def test_refuses_other_text_and_unknown_flags(tmp_path):
    assert "case.json: not JSON" in run(tmp_path, "{").stderr
    assert run(tmp_path, json.dumps(CASE), "--fast").returncode == 2


def test_schedules_are_near_the_best_known():
    if not placement.CASES.exists():
        pytest.skip(f"{placement.CASES} is absent")
    ratios, lost = placement.compare()
    assert statistics.geometric_mean(ratios.values()) <= 1.045
    assert max(ratios.values()) <= 1.25
    assert not lost
