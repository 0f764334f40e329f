#!/usr/bin/env python3
"""Rewrites the package's descriptor sets after a change to a .proto file. Needs protoc.

Usage: update_descriptors.py [OUTPUT_FOLDER]
"""

import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
PACKAGE = PROJECT / "src/gpuyard"
PROTO = PROJECT.parent.parent / "proto"


def compile_folder(folder: Path, output: Path) -> None:
    sources = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.proto"))
    output.parent.mkdir(exist_ok=True)
    # protoc lists each file after those that it imports. Google's own files are left out: the
    # package takes them from the installed protobuf.
    subprocess.run(["protoc", f"--descriptor_set_out={output}", *sources], cwd=folder, check=True)


def main() -> None:
    output = Path(sys.argv[1]).resolve() if sys.argv[1:] else PACKAGE
    compile_folder(PROTO, output / "api.binpb")
    compile_folder(PACKAGE / "_tf_import", output / "_tf_import/graph_def.binpb")


if __name__ == "__main__":
    main()
