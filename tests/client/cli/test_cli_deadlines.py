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


def test_a_submission_that_slurm_never_answers(cli):
    stuck_program(cli, "sbatch")
    cli.env["PATH"] = f"{cli.folder}:{cli.env['PATH']}"
    words = ("cluster", "up", "--nodes", 1, "--gpus-per-node", 1, "--dir", cli.folder)
    error = cli.json(*words, "--timeout", "200ms", status=1)["error"]
    assert error["fields"] == {"waiting_for": "an answer from sbatch"}
    assert not (cli.folder / "default/run/node.sh").exists()


@pytest.mark.parametrize("command", [["down"], ["up", "--nodes", 1, "--gpus-per-node", 1]])
def test_a_cancellation_that_slurm_never_answers(cli, command):
    stuck_program(cli, "scancel")
    stuck_program(cli, "sbatch").write_text("#!/bin/sh\necho 7\n")
    stuck_program(cli, "squeue").write_text("#!/bin/sh\necho '7|PENDING|1:00|(Resources)'\n")
    cli.env["PATH"] = f"{cli.folder}:{cli.env['PATH']}"
    if command == ["down"]:
        (cli.folder / "default/run").mkdir(parents=True)
        (cli.folder / "default/run/job_id").write_text("7")
    error = cli.json("cluster", *command, "--dir", cli.folder, "--timeout", 1, status=1)["error"]
    assert error["reason"] == "TIMEOUT"


def test_a_doctor_that_finds_no_server_and_cannot_start_one(cli):
    cli.env["GPUYARD_SERVER"] = str(stuck_program(cli, "server"))
    report = cli.json("doctor", "--address", f"unix:{cli.folder}/none", "--timeout", 1, status=1)
    assert [it["code"] for it in report["findings"]] == ["no_server", "not_examined"]
    assert "waiting for the private server" in report["findings"][1]["message"]
