"""Google's Magika (Apache-2.0), which tells a file's type from its first and last bytes."""

import importlib.util
from pathlib import Path

import numpy as np

MAGIKA = Path(importlib.util.find_spec("magika").origin).parent / "models/standard_v3_3/model.onnx"


def magika_input(count):
    """From the source files of NumPy."""
    paths = [p for p in sorted(Path(np.__file__).parent.rglob("*.*")) if p.stat().st_size > 2048]
    contents = [path.read_bytes() for path in paths[:: len(paths) // count][:count]]
    return {"bytes": np.array([list(data[:1024] + data[-1024:]) for data in contents], "int32")}
