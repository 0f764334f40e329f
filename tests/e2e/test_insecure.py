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


def beside(server):
    """What starts a command on the server's network."""
    return [
        "nsenter",
        f"--target={server.process.pid}",
        "--user",
        "--net",
        "--preserve-credentials",
    ]


def http_status(server, url, *flags):
    curl = ["curl", "--silent", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", *flags]
    return int(subprocess.run([*beside(server), *curl, url], capture_output=True).stdout)


def open_routes(server):
    """The statuses of the metrics, and of a route of the inference protocol."""
    return [
        http_status(server, f"http://127.0.0.1:7462/{it}") for it in ("metrics", "v2/models/stats")
    ]


def user_at(server, address):
    command = [*beside(server), BIN / "gpuyard", "version", "--address", address]
    found = re.search(
        r"you are (\S+)", subprocess.run(command, capture_output=True).stdout.decode()
    )
    return found and found[1]


def test_open_metrics_leave_tls_on(serve, tmp_path):
    with serve(*METRICS, "--insecure-metrics") as server:
        assert server.announced("metrics on ") == "http://0.0.0.0:7462/metrics"
        assert user_at(server, tmp_path / "ann.json") == "ann"
        assert user_at(server, "127.0.0.1:7461") is None
        assert open_routes(server) == [200, 403]


def test_http_for_other_machines_has_tls_by_default(serve):
    with serve(*METRICS) as server:
        assert server.announced("metrics on ") == "https://0.0.0.0:7462/metrics"
        assert open_routes(server) == [0, 0]
        assert http_status(server, "https://127.0.0.1:7462/v2/models/stats", "--insecure") == 401


def test_insecure_that_may_be_meant_only_for_the_metrics_is_refused(serve, tmp_path):
    with pytest.raises(RuntimeError, match=r"would turn off TLS.*--insecure-metrics in its place"):
        serve(*METRICS, "--insecure")
    with serve(*METRICS, "--insecure", "--insecure-metrics") as server:
        assert user_at(server, "127.0.0.1:7461") is not None
        assert open_routes(server) == [200, 200]


def test_a_stored_config_in_which_insecure_costs_no_tls_still_starts(serve, tmp_path):
    (config := tmp_path / "server.toml").write_text('http = "0.0.0.0:7462"\ninsecure = true\n')
    with serve("--config", config, listen=f"tls:{API}") as server:
        assert user_at(server, tmp_path / "ann.json") == "ann"
        assert open_routes(server) == [200, 403]
