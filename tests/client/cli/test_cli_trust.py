"""Who serves a local address, and `gpuyard trust`."""

import contextlib
import hashlib
import os
import pwd
import socket
import tempfile
from pathlib import Path

import pytest
from harness import Server

NOBODY = 65534
# The checkout may be in a folder that only root can enter.
MAY_READ = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *MAY_READ]
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="it needs a second account")


@pytest.fixture
def remembered(cli):
    cli.env["XDG_STATE_HOME"] = str(cli.folder / "state")
    return cli.folder / "state/gpuyard/client/servers" / socket.gethostname()


@pytest.fixture
def public():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


@contextlib.contextmanager
def nobodys_server(address, public):
    with Server("--state-dir", public / "state", listen=address, prefix=AS_NOBODY) as running:
        yield running


@pytest.mark.parametrize("kind", ["tcp", "unix"])
def test_another_account_is_refused_until_it_is_trusted(cli, remembered, public, kind):
    graph = cli.graph(("y", "RandomUniform", [], {"shape": [1]}))
    with Server(listen=f"unix:{public}/socket" if kind == "unix" else "127.0.0.1:0") as first:
        address = cli.env["GPUYARD_ADDRESS"] = first.address
        cli("run", graph)
    digest = hashlib.sha256(f"{public}/socket".encode()).hexdigest()[:16]
    port = address.split(":")[1]
    file = remembered / (f"unix-{digest}" if kind == "unix" else f"tcp-{port}")
    assert file.read_text() == "0\n"
    (public / "socket").unlink(missing_ok=True)
    assert "nothing was accepted" in cli.error("trust")

    spellings = [f"unix://{public}/./socket"]
    if kind == "tcp":
        spellings = [f"{host}:{port}" for host in ("localhost", "0.0.0.0", "[::ffff:127.0.0.1]")]
    with nobodys_server(address, public):
        error = cli.json("run", graph, status=1)["error"]
        assert (error["code"], error["reason"]) == ("FAILED_PRECONDITION", "SERVER_CHANGED")
        assert error["fields"] == {"address": address, "expected": "0", "found": str(NOBODY)}
        for words in ("root", pwd.getpwuid(NOBODY).pw_name, f"gpuyard trust {address}", str(file)):
            assert words in error["message"]
        for spelling in spellings:
            assert "is now served by" in cli.error("devices", "--address", spelling)
        with Server(listen="unix") as other:
            cluster = f"{other.address},{address}"
            assert "is now served by" in cli.error("devices", "--address", cluster)
        findings = cli.json("doctor", status=1)["findings"]
        assert [finding["code"] for finding in findings] == ["server_changed"]

        assert f"(uid {NOBODY})" in cli("trust", address).stdout
        assert file.read_text() == f"{NOBODY}\n"
        assert cli.json("jobs", "--all")["jobs"] == []
        cli("run", graph)


def test_a_private_server_is_not_remembered(cli, remembered):
    cli("devices", "--local")
    assert not remembered.exists()
