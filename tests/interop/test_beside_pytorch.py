"""The GPU check's rows beside PyTorch: ours on a stand-in GPU, and PyTorch's on the CPU."""

import os
import subprocess
import sys

from harness import BIN, ROOT, WITH_GPUS


def table(folder, *words, **settings):
    paths = [ROOT / "tests/bench", ROOT / "tests/bench/peers", os.environ.get("PYTHONPATH", "")]
    env = {
        **os.environ,
        **settings,
        "PYTHONPATH": ":".join(map(str, paths)),
        "GPUYARD_SERVER": str(BIN / "gpuyard-server"),
        "CUDA_VISIBLE_DEVICES": "0",
    }
    script = ROOT / "tests/gpu_check/main.py"
    command = [WITH_GPUS, "1", sys.executable, script, "--size=300", f"--evidence={folder}", *words]
    output = subprocess.run(command, env=env, text=True, stdout=subprocess.PIPE).stdout
    print(output)
    return [row.split(maxsplit=1)[1] for row in output.split("\n\n")[-1].splitlines()]


def test_every_row_gives_the_right_answer_and_no_figure(tmp_path):
    assert table(tmp_path, "pytorch") == ["ok"] * 7


def test_every_row_fails_on_a_driver_that_copies_nothing(tmp_path):
    rows = table(tmp_path, "pytorch", STANDIN_DROP_COPIES="1")
    assert [row.split()[0] for row in rows] == ["FAILED"] * 7
