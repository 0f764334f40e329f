"""Opening the metrics to other machines does not open the API."""

import re
import subprocess

import pytest
from harness import BIN, Server, run_cli

OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"']
API, METRICS = "0.0.0.0:7461", ("--http", "0.0.0.0:7462")


@pytest.fixture
def serve(tmp_path):
    """Starts a server that has a certificate, on a network that nothing else is on."""
    if subprocess.run([*OWN_NETWORK, "-", "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a network namespace")
    access = ("--access-dir", tmp_path / "access")
    run_cli("access", "add", "ann", *access, "--server", "127.0.0.1:7461", cwd=tmp_path)
    return lambda *flags, listen=API: Server(
        *access, *flags, listen=listen, prefix=[*OWN_NETWORK, "-"]
    )


def user_at(server, address):
    enter = [
        "nsenter",
        f"--target={server.process.pid}",
        "--user",
        "--net",
        "--preserve-credentials",
    ]
    command = [*enter, BIN / "gpuyard", "version", "--address", address]
    found = re.search(
        r"you are (\S+)", subprocess.run(command, capture_output=True).stdout.decode()
    )
    return found and found[1]


def test_open_metrics_leave_tls_on(serve, tmp_path):
    with serve(*METRICS, "--insecure-metrics") as server:
        assert server.announced("metrics on ") == "http://0.0.0.0:7462/metrics"
        assert user_at(server, tmp_path / "ann.json") == "ann"
        assert user_at(server, "127.0.0.1:7461") is None


def test_insecure_that_may_be_meant_only_for_the_metrics_is_refused(serve, tmp_path):
    with pytest.raises(RuntimeError, match=r"would turn off TLS.*--insecure-metrics in its place"):
        serve(*METRICS, "--insecure")
    with serve(*METRICS, "--insecure", "--insecure-metrics") as server:
        assert user_at(server, "127.0.0.1:7461") is not None


def test_a_stored_config_in_which_insecure_costs_no_tls_still_starts(serve, tmp_path):
    (config := tmp_path / "server.toml").write_text('http = "0.0.0.0:7462"\ninsecure = true\n')
    with serve("--config", config, listen=f"tls:{API}") as server:
        assert user_at(server, tmp_path / "ann.json") == "ann"
