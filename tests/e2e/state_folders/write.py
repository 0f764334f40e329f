"""Adds this release's state folder to the fixtures. Its token guards nothing.

PYTHONPATH=tests .conda/bin/python tests/e2e/state_folders/write.py
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import gpuyard as gy
from harness import Server, eventually, run_cli
from models.samples import Layers
from reference import plus_one

folder = Path(__file__).parent / run_cli("--version").split()[1]
folder.mkdir()
file, small, net = folder / "fixture.json", {"x": [0, 1, 2]}, Layers(width=4)
words = ["--role", "admin", "--server", "127.0.0.1:1", "--access-dir", folder / "access"]
run_cli("access", "add", "fixture", *words, "--output", file)
with Server("--emulate-gpus", 2, "--state-dir", folder, listen="tls:127.0.0.1:0") as server:
    live = server.folder / "live.json"
    live.write_text(file.read_text().replace("127.0.0.1:1", server.address))
    with gy.connect(live) as pool:
        pool.submit(plus_one(), small, device="/gpu:0", request_id="done").result()
        failed = pool.submit({"q": gy.div(gy.input("x", "int32"), 0)}, {"x": [1]})
        eventually(lambda: failed.info().state == "failed")
        pool.drain("/gpu:1", "for the fixture")
        pool.lease(1, duration=50 * 365 * 86400, purpose="the fixture")
        pool.submit(plus_one(), small, device="/gpu:0")
        pool.submit(gy.model(net.proto), {"x": net.x}, device="/gpu:0")
with contextlib.closing(sqlite3.connect(folder / "state.db")) as database:
    database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
shutil.rmtree(folder / "costs", ignore_errors=True)
(folder / "token").write_text(json.loads(file.read_text())["token"])
for name in ("lock", "state.db-reserve", file.name, "access/tls.key", "access/tls.crt"):
    (folder / name).unlink()
