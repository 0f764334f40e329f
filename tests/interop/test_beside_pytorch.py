"""The GPU check's rows beside PyTorch: ours on a stand-in GPU, and PyTorch's on the CPU."""

import os
import subprocess
import sys

from harness import ROOT, WITH_GPUS


def test_every_row_gives_the_right_answer_and_no_figure():
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests/bench/peers"), "CUDA_VISIBLE_DEVICES": "0"}
    script = ROOT / "tests/gpu_check/beside_pytorch.py"
    command = [WITH_GPUS, "1", sys.executable, script, "300", "cpu"]
    rows = subprocess.check_output(command, env=env, text=True).splitlines()
    assert [row.split()[-1] for row in rows] == ["ok"] * 7
