"""Usage, `devices`, `tensors`, and the manual."""

import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import gpuyard as gy
import numpy as np
import pytest
from harness import BIN, ROOT, Server


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "devices"),
        (["devcies"], 'nearest is "devices"'),
        (["tensors", "fre"], 'nearest is "free"'),
        (["tensors", "free"], "TENSOR"),
        (["run"], "FILE"),
        (["run", "a.json", "b.json"], "b.json"),
        (["run", "a.json", "--input", "x.npy"], "NAME=FILE"),
        (["run", "a.json", "--input", "x=a", "--input", "x=b"], "twice"),
        (["run", "a.json", "--output-dir", ""], "empty"),
        (["plan", "a.json", "--output-dir", "out"], "--output-dir"),
        (["devices", "--timeout", "soon"], "soon"),
        (["devices", "--timeout", "0"], "above zero"),
        (["devices", "--timeout", "nan"], "above zero"),
        (["devices", "--address", "nowhere"], "host:port"),
        (["devices", "--type", "tpu"], "tpu"),
        (["devices", "--emulate-gpus", "2"], "add --local"),
        (["devices", "--local", "--emulate-gpus", "-1"], "--emulate-gpus"),
        (["devices", "--local", "--emulated-gpu-memory", "lots"], "lots"),
        (["--local", "devices", "--address", "localhost:1"], "--address"),
    ],
)
def test_usage_mistakes_exit_with_2(cli, words, message):
    done = cli(*words, status=2)
    assert message in done.stderr
    assert not done.stdout


def test_version_and_help(cli):
    assert re.fullmatch(r"gpuyard \d+\.\d+\.\d+\n", cli("--version").stdout)
    assert "--output-dir" in cli("run", "--help").stdout


def test_an_unreachable_server_is_an_error(cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in cli.error("run", ROOT / "examples/two_towers.json", "--address", address)
        error = cli.json("--address", address, "devices", status=1)["error"]
    assert (error["code"], error["reason"]) == ("UNAVAILABLE", "SERVER_UNREACHABLE")


def test_a_failed_write_is_an_error(cli):
    with open("/dev/full", "w") as full:
        assert "standard output" in cli.error("devices", stdout=full)


def test_devices_say_what_is_emulated_and_what_is_hidden(cli):
    listing = cli.json("devices")
    assert [(device["name"], device["emulated"]) for device in listing["devices"]] == [
        ("/device:GPU:0", True),
        ("/device:GPU:1", True),
        ("/device:CPU:0", False),
    ]
    text = cli("devices").stdout
    assert re.search(r"^/device:GPU:1 .*emulated", text, re.M)
    cpu = listing["devices"][2]
    assert re.search(rf"^/device:CPU:0 .* {cpu['cores']} core", text, re.M)
    assert cpu["vector_instructions"] in text
    assert "CUDA_VISIBLE_DEVICES" in listing["notes"][0]
    assert listing["notes"][0] in text
    assert len(cli.json("devices", "--type", "cpu")["devices"]) == 1


def test_real_gpus_show_their_identity_and_peers(cli):
    with Server(standin_gpus=4) as server:
        gpus = cli.json("devices", "--type", "GPU", "--address", server.address)["devices"]
        text = cli("devices", "--address", server.address).stdout
    assert len(gpus) == 4
    rows = [line.split() for line in text.splitlines()]
    for gpu in gpus:
        assert [gpu["name"], gpu["uuid"], gpu["pci_id"], gpu["compute_capability"]] in rows
        access = [
            "-" if to is gpu else "yes" if to["name"] in gpu["peers"] else "no" for to in gpus
        ]
        assert [gpu["name"], *access] in rows


def test_local_finds_its_server_and_passes_the_flags(cli):
    del cli.env["GPUYARD_SERVER"]
    flags = ("--local", "--emulate-gpus", 3, "--emulated-gpu-memory", "64MiB", "--gpus", "")
    devices = cli.json("devices", *flags)["devices"]
    assert [device["memory_total_bytes"] for device in devices[:-1]] == [64 << 20] * 3
    cli.env["GPUYARD_SERVER"] = str(cli.folder / "absent")
    assert "GPUYARD_SERVER" in cli.error("devices", "--local")


def test_a_watch_prints_each_change_until_ctrl_c(cli, server):
    with cli.start("devices", "--watch", "--json", "--timeout", 60) as watch:
        assert json.loads(watch.stdout.readline())["devices"][1]["memory_live_bytes"] == 0
        with gy.connect(server.address) as pool:
            tensor = pool.put(np.ones(1000), device="/gpu:1")
            assert any(json.loads(line)["devices"][1]["memory_live_bytes"] for line in watch.stdout)
            tensor.free()
        watch.send_signal(signal.SIGINT)
    assert watch.returncode == 0


def test_tensors_are_listed_and_freed(cli):
    with Server("--emulate-gpus", 1) as server, gy.connect(server.address) as pool:
        cli.env["GPUYARD_ADDRESS"] = server.address
        assert "no resident tensors" in cli("tensors").stdout
        pool.put(np.ones((2, 3), np.float32), device="/gpu:0", name="weights", lifetime=3600)
        unnamed = pool.put(np.ones(5))
        listed = {tensor["name"]: tensor for tensor in cli.json("tensors")["tensors"]}
        assert (listed["weights"]["shape"], listed["weights"]["size_bytes"]) == ([2, 3], 24)
        assert listed[""]["id"] == unnamed.id
        assert re.search(r"weights +float32\[2, 3\] .*GPU:0 \(emulated\)", cli("tensors").stdout)

        assert "typo" in cli.error("tensors", "free", "weights", "typo")
        assert len(cli.json("tensors", "list")["tensors"]) == 2
        assert len(cli.json("tensors", "free", "weights", unnamed.id)["freed"]) == 2
        assert cli.json("tensors") == {"tensors": []}


def test_the_manuals_commands_work(cli):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs/cli.md").read_text(), re.M | re.S)
    assert {language for language, _ in blocks} == {"sh"}
    (cli.folder / "examples").symlink_to(ROOT / "examples")
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", "".join(commands for _, commands in blocks)],
        cwd=cli.folder,
        env={**cli.env, "PATH": f"{BIN}:{Path(sys.executable).parent}:{cli.env['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "(256, 256)" in done.stdout
