import subprocess
import sys

import pytest
from harness import ROOT


@pytest.mark.release_only
def test_the_demo_says_that_it_emulates_and_runs_both_programs():
    output = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    assert "the demo emulates 2" in output
    assert "sum = [[44.0, 56.0], [98.0, 128.0]]" in output
    rows = [line for line in output.splitlines() if "sum[0, 0]" in line]
    assert ["B on /device:GPU:1" in row for row in rows] == [False, True, True]
