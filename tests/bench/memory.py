"""How much memory a server takes."""

import contextlib
import re
from pathlib import Path


def memory_bytes(server):
    """Of the server and its workers. A page of tensors counts once, even if the client maps it."""
    total = 0
    for process in (server, *server.children()):
        status = Path(f"/proc/{process.pid}/status").read_text()
        total += 1024 * sum(map(int, re.findall(r"Rss(?:Anon|File):\s+(\d+)", status)))
    for file in Path(f"/proc/{server.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # Closed meanwhile.
            if "memfd:" in str(file.readlink()):
                total += 512 * file.stat().st_blocks
    return total
