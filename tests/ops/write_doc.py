"""Rewrites the generated parts of docs/ops.md, if all of ONNX's cases that apply pass.

Usage: PYTHONPATH=tests .conda/bin/python tests/ops/write_doc.py
"""

import re
import subprocess
import sys
from collections import Counter

import onnx
from harness import ROOT
from ops import onnx_cases

DOC = ROOT / "docs/ops.md"


def onnx_results():
    reasons = Counter(case.exclusion for case in onnx_cases.cases())
    passed = reasons.pop(None)
    release = ".".join(onnx.__version__.split(".")[:2])
    return "\n".join(
        [
            f"ONNX {release} has {len(onnx_cases.cases()):,} node tests. **{passed:,} pass** op by "
            "op, on a CPU device and on a stand-in GPU,",
            f"and none gives a wrong value. The other {reasons.total()} are refused:",
            "",
            "| What they need | Count |",
            "|---|---|",
            *(f"| {why} | {count} |" for why, count in reasons.most_common()),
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
