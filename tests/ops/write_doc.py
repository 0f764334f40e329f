"""Rewrites the generated parts of docs/ops.md, if all of ONNX's cases that apply pass.

Usage: PYTHONPATH=tests .conda/bin/python tests/ops/write_doc.py
"""

import re
import subprocess
import sys
from collections import defaultdict

import onnx
from harness import ROOT
from ops import onnx_cases

DOC = ROOT / "docs/ops.md"


def onnx_results():
    excluded = defaultdict(list)
    for case in onnx_cases.cases():
        if case.exclusion is not None:
            excluded[case.exclusion].append(f"`{case.name.removeprefix('test_')}`")
    total, left_out = len(onnx_cases.cases()), sum(map(len, excluded.values()))
    release = ".".join(onnx.__version__.split(".")[:2])
    return "\n".join(
        [
            f"ONNX {release} has {total} node tests whose models use only these ops. "
            f"**{total - left_out} pass** on a CPU",
            f"device and on a stand-in GPU, and none fails. The other {left_out} need something "
            "that gpuyard lacks:",
            "",
            "| What they need | Count | Cases |",
            "|---|---|---|",
            *(
                f"| {why} | {len(names)} | {', '.join(names)} |"
                for why, names in sorted(excluded.items())
            ),
        ]
    )


def fresh_text():
    text = DOC.read_text()
    for marker, content in (("ops", onnx_cases.op_table()), ("onnx", onnx_results())):
        before, _, after = re.split(f"<!-- /?generated: {marker} -->", text)
        text = (
            f"{before}<!-- generated: {marker} -->\n{content}\n<!-- /generated: {marker} -->{after}"
        )
    return text


if __name__ == "__main__":
    tests = [sys.executable, "-m", "pytest", "-q", "tests/ops/test_onnx.py"]
    if subprocess.run(tests, cwd=ROOT).returncode != 0:
        sys.exit(f"{DOC.name} was left as it is, since it would claim that these tests pass")
    DOC.write_text(fresh_text())
