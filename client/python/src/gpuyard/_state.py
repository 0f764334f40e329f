"""The files that a user's clients share, whichever language they are in."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path


def client_folder() -> Path:
    """Raises OSError if the user has no home."""
    home = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(home):
        home = os.path.expanduser("~/.local/state")
    if not os.path.isabs(home):
        raise FileNotFoundError("there is no home folder")
    return Path(home, "gpuyard", "client")


def read_or_create(path: Path, line: str) -> str:
    """The file's text. If there is no file, the first of any racing writers decides it."""
    if not path.exists():
        for folder in reversed(path.parents):
            if not folder.is_dir():
                folder.mkdir(0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
        try:
            with open(descriptor, "w") as file:
                file.write(f"{line}\n")
                file.flush()
                os.fsync(descriptor)
            with contextlib.suppress(FileExistsError):
                os.link(draft, path)
        finally:
            os.unlink(draft)
    return path.read_bytes().decode(errors="replace").strip()
