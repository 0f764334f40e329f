"""--timeout ends every wait of a command, and the error says which."""

import signal

import pytest
from harness import Server, send_signal


def stuck_program(cli, name):
    program = cli.folder / name
    program.write_text("#!/bin/sh\nexec sleep 1000\n")
    program.chmod(0o755)
    return program


@pytest.mark.parametrize("command", ["devices", "doctor"])
def test_a_private_server_that_never_gets_ready(cli, command):
    cli.env["GPUYARD_SERVER"] = str(stuck_program(cli, "server"))
    error = cli.json(command, "--local", "--timeout", "100ms", status=1)["error"]
    assert error["reason"] == "TIMEOUT"
    assert error["fields"] == {"waiting_for": "the private server to start"}


def test_a_slurm_controller_that_never_answers(cli):
    stuck_program(cli, "squeue")
    cli.env["PATH"] = f"{cli.folder}:{cli.env['PATH']}"
    (cli.folder / "lab/run").mkdir(parents=True)
    (cli.folder / "lab/run/job_id").write_text("7")
    words = ("cluster", "status", "--name", "lab", "--dir", cli.folder, "--timeout", "200ms")
    assert cli.json(*words, status=1)["error"]["fields"] == {"waiting_for": "an answer from squeue"}


def test_a_stopped_node_leaves_time_to_list_the_others(cli):
    with Server() as stopped:
        send_signal(stopped.process.pid, signal.SIGSTOP)
        address = f"{cli.env['GPUYARD_ADDRESS']},{stopped.address}"
        try:
            listing = cli.json("devices", "--address", address, "--timeout", 4)
        finally:
            send_signal(stopped.process.pid, signal.SIGCONT)
    assert listing["devices"]
    assert f"/task:1 at {stopped.address} is unreachable" in listing["notes"]
