"""`lease acquire`, `renew`, `list` and `release`; `drain` and `undrain`; and the manual."""

import re
from datetime import UTC, datetime

import pytest
from harness import ROOT


def hours_left(lease):
    left = datetime.fromisoformat(lease["expire_time"]) - datetime.now(UTC)
    return round(left.total_seconds() / 3600)


def test_a_reservation_outlives_its_command_and_is_renewed_and_released(cli, server):
    assert cli("lease").stdout == "There are no leases.\n"
    printed = cli("lease", "acquire", "--for", "2h", "--count", 2, "--purpose", "a\x1b[2Jb").stdout
    [lease] = cli.json("lease", "list")["leases"]
    uuids = ",".join(gpu["uuid"] for gpu in lease["gpus"])
    assert printed == f"CUDA_VISIBLE_DEVICES={uuids}\nGPUYARD_LEASE_ID={lease['id']}\n"
    assert (lease["state"], hours_left(lease), "key" in lease) == ("held", 2, False)

    assert hours_left(cli.json("lease", "renew", lease["id"], "--for", "5h")) == 5
    with cli.start("lease", "acquire", "--count", 3, "--timeout", 60) as waiter:
        server.await_leases(held=1, waiting=1)
        table = cli("lease", "list").stdout
        assert re.search(
            rf"^{lease['id']} +held .* GPU:3, GPU:2 .* 5 h +(\d+ s +)?a\\x1b\[2Jb$", table, re.M
        )
        assert re.search(r"waiting #1 .* 3 GPUs", table)
        assert "has ended" in cli("lease", "release", lease["id"]).stdout
        assert waiter.communicate()[0].count("GPU-") == 3
    error = cli.json("lease", "renew", lease["id"], "--for", "1h", status=1)["error"]
    assert error["reason"] == "LEASE_NOT_FOUND"


def test_the_flags_choose_the_gpus(cli, server):
    def granted(*flags):
        return [gpu["name"][-1] for gpu in cli.json("lease", "acquire", *flags)["gpus"]]

    for flags in (("--min-memory", "9GiB"), ("--model", "H100")):
        error = cli.json("lease", "acquire", *flags, status=1)["error"]
        assert error["reason"] == "LEASE_IMPOSSIBLE"
    assert sorted(granted("--device", "gpu:0", "--device", server.uuids[2])) == ["0", "2"]
    assert granted("--min-memory", "7GiB", "--model", "stand-in") == ["3"]
    assert granted("--memory", "1GiB") == granted("--memory", "1GiB", "--no-wait") == ["1"]


def test_a_guest_owns_its_leases_and_no_others(cli, server, unshare):
    elsewhere = {"prefix": unshare("--net")}
    local = server.pool.lease(duration=600)
    lease = dict(line.split("=") for line in cli("lease", "acquire", **elsewhere).stdout.split())
    refusal = cli.json("lease", "release", local.id, status=1, **elsewhere)
    assert refusal["error"]["reason"] == "NOT_HOLDER"
    assert cli.json("drain", "gpu:0", status=1, **elsewhere)["error"]["reason"] == "NOT_ADMIN"
    cli("lease", "release", lease["GPUYARD_LEASE_ID"], **elsewhere)
    cli.env["GPUYARD_LEASE_KEY"] = local.key
    cli("lease", "release", local.id, **elsewhere)
    assert not server.leases()


def test_a_drained_gpu_is_not_leased_until_it_is_undrained(cli, server):
    assert re.match(
        "/device:GPU:3 is draining .*new fan", cli("drain", "gpu:3", "--reason", "new fan").stdout
    )
    server.start()
    assert cli.json("lease", "acquire")["gpus"][0]["name"] == "/device:GPU:2"
    assert cli.json("undrain", server.uuids[3])["devices"][0]["state"] == "idle"
    assert cli.json("lease", "acquire")["gpus"][0]["name"] == "/device:GPU:3"
    assert "gpu:9" in cli.error("drain", "gpu:9")


def test_mistakes_are_explained(cli):
    for words, status, message in [
        ("lease run", 2, "after --"),
        ("lease run python", 2, 'put -- before the command to run, "python"'),
        ("lease run --count 0 -- true", 2, "whole number"),
        ("lease acquire --memory 0", 2, "above zero"),
        ("lease run --min-memory 40 -- true", 2, "needs a unit, as in 40GiB"),
        ("lease run --gpus 2 -- true", 2, "use --count"),
        ("result j4", 1, "whole id"),
        ("lease acquire --for ever", 2, "90min"),
        ("lease renew 1", 2, "--for"),
        ("lease relase 1", 2, 'nearest is "release"'),
        ("drain", 2, "DEVICE"),
        ("lease acquire --local", 1, "leave out --local"),
        ("drain gpu:0 --local", 1, "leave out --local"),
    ]:
        assert message in cli(*words.split(), status=status).stderr


@pytest.mark.release_only
def test_the_commands_of_the_page_on_leases_work(programs):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/leases.md").read_text(), re.M | re.S)
    (programs.folder / "train.py").write_text(
        "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    for block in blocks:
        done = programs.run("bash", "-eo", "pipefail", "-c", block)
        assert done.returncode == 0, done.stderr
        assert re.search(r"GPU|^\d$", done.stdout, re.M)
