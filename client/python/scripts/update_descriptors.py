#!/usr/bin/env python3
"""Rewrites the package's copy of the API after a change under proto/. Needs protoc.

Usage: update_descriptors.py [OUTPUT]
"""

import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
PROTO = PROJECT.parent.parent / "proto"


def main() -> None:
    output = Path(sys.argv[1]).resolve() if sys.argv[1:] else PROJECT / "src/gpuyard/api.binpb"
    sources = sorted(str(path.relative_to(PROTO)) for path in PROTO.glob("gpuyard/**/*.proto"))
    # protoc lists each file after those that it imports. Google's own files are left out: the
    # package takes them from the installed protobuf.
    subprocess.run(["protoc", f"--descriptor_set_out={output}", *sources], cwd=PROTO, check=True)


if __name__ == "__main__":
    main()
