"""Writes the clients' op functions, their types and docs/functions.md from the server's op table.

`make generate` runs it. The files are committed, so that installing a client needs no server.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import for_cpp
import for_node
import for_python
from layout import NOTICE
from rows import Op, read_ops

ROOT = Path(__file__).resolve().parents[2]

PAGE = f"""\
<!-- {NOTICE} -->
# Op functions

Each [op](ops.md) has a function in each client, which also takes a `name` for the node. The pages
on [Python](python.md#graphs) and [Node.js](node.md#graphs) say what the arguments may be. The C++
functions are in [`ops.h`](../client/cpp/include/gpuyard/ops.h) and
[`generated_ops.h`](../client/cpp/include/gpuyard/generated_ops.h).

| Python | Node.js | What it gives |
|---|---|---|
"""


def page(ops: list[Op]) -> str:
    lines = []
    for op in ops:
        cells = for_python.synopsis(op), for_node.synopsis(op), op.summary.replace("|", "\\|")
        lines.append(f"| {' | '.join(cells)} |\n")
    return PAGE + "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", help="the program gpuyard-server")
    parser.add_argument("--check", action="store_true", help="only say which files are stale")
    parser.add_argument("--root", type=Path, default=ROOT, help="the tree that holds the files")
    arguments = parser.parse_args()
    ops = read_ops(json.loads(subprocess.check_output([arguments.server, "--list-ops-json"])))
    files = {"docs/functions.md": page(ops)}
    for language in (for_python, for_node, for_cpp):
        files.update(language.files(ops))
    stale = []
    for name, text in files.items():
        path = arguments.root / name
        if path.exists() and path.read_text() == text:
            continue
        stale.append(name)
        if not arguments.check:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    if stale and arguments.check:
        sys.exit(f"these differ from the op table, so run `make generate`: {', '.join(stale)}")


main()
