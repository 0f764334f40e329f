"""`gpuyard web` as a server: who may ask, and the JSON under /api/."""

import gzip
import json
import os
import re
import shlex
import ssl
import subprocess

import gpuyard as gy
import pytest
from harness import BIN, ROOT, Server, eventually, run_cli
from reference import plus_one
from web.web_page import WebPage


@pytest.fixture(scope="module")
def lab():
    with Server(standin_gpus=2) as server, WebPage(server.address) as page:
        yield server, page


def test_without_the_token_there_is_no_data(lab):
    _, page = lab
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[0-9a-f]{48}", page.url)
    paths = re.findall(r"`(GET|POST) (/api/\S+?)`", (ROOT / "docs/web.md").read_text())
    assert {path for _, path in paths} == set(
        re.findall(r"/api/[a-z/]+", page.api("x", status=404)["message"])
    ) - {"/api/x"}
    for method, path in paths:
        form = {} if method == "POST" else None
        for query in ("", "?token=", f"?token={page.token[:-1]}", f"?token={page.token}0"):
            response = page.request(path + query, form)
            assert response.status == 401, path
            assert json.loads(response.body)["error"]["reason"] == "BAD_TOKEN"
    assert page.request(f"/api/devices?token={page.token}").status == 200
    assert page.token.encode() not in page.request(f"/?token={page.token}").body


def test_host_and_origin_are_checked(lab):
    server, page = lab
    for host in ("localhost:8000", f"127.0.0.1:{page.port}", "[::1]:1", "LOCALHOST"):
        page.api("version", Host=host, Origin=f"http://{host}")
    for host in ("other.example", "localhost.example", "127.0.0.1.example", "192.0.2.1", ""):
        assert page.api("version", status=403, Host=host)["reason"] == "BAD_HOST"
        assert page.request("/", Host=host).status == 403
    for origin in ("http://other.example", "null", f"http://127.0.0.1:{page.port + 1}"):
        error = page.api("drain", {"device": "gpu:0"}, status=403, Origin=origin)
        assert error["reason"] == "BAD_ORIGIN"
    assert page.api("drain?device=gpu:0", status=405)["message"] == "/api/drain takes POST"
    assert page.api("devices")["devices"][0]["state"] == "idle"
    with WebPage(server.address, "--allow-host", "GPUs.example") as named:
        named.api("version", Host="gpus.example", Origin="https://gpus.example")


def test_the_page_is_small_and_loads_only_its_own_files(lab):
    _, page = lab
    index = page.request("/")
    policy = index.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';")
    assert set(re.findall(r" ([^ ;]+)(?=;|$)", policy)) == {"'none'", "'self'"}
    files = ["", *re.findall(r'(?:src|href)="([^"]+)"', index.body.decode())]
    assert len(files) == 4
    sent = [page.request(f"/{file}", Accept_Encoding="gzip").body for file in files]
    assert all(gzip.decompress(it) for it in sent)
    assert sum(map(len, sent)) < 400_000
    licences = page.request("/licences.txt").body.decode()
    for library in ("preact", "uplot", "@dagrejs/dagre"):
        assert f"\n{library} " in licences


def test_the_api_gives_the_commands_json(lab):
    server, page = lab

    def printed(*words):
        return json.loads(run_cli(*words, "--json", "--address", server.address))

    def shape(value):
        """Readings and times move, so only the fields and the text are compared."""
        if isinstance(value, dict):
            return {k: shape(v) for k, v in value.items() if not k.endswith("_time")}
        if isinstance(value, list):
            return [shape(it) for it in value]
        return value if isinstance(value, str) else "figure"

    with gy.connect(server.address) as pool:
        for _ in range(22):
            pool.run(plus_one(), {"x": [1, 2]}, device="cpu:0")
    lease = printed("lease", "acquire", "--for", "1h", "--device", "gpu:1")
    printed("models", "publish", ROOT / "examples/tiny_model.onnx", "--name", "tiny")
    same = {
        "devices?type=GPU": ("devices", "--type", "GPU"),
        "jobs": ("jobs",),
        "jobs?all": ("jobs", "--all"),
        "jobs?active=1": ("jobs", "--active"),
        "leases": ("lease", "list"),
        "queue": ("queue", "list"),
        "models": ("models",),
        "usage?since=1d": ("usage", "--since", "1d"),
        "version": ("version",),
    }
    for path, words in same.items():
        assert shape(page.api(path)) == shape(printed(*words)), path
    assert page.api("jobs")["left_out"] == printed("jobs")["left_out"] >= 2
    assert page.api("doctor").keys() == printed("doctor").keys()
    assert page.api("lease/release", {"id": lease["id"]})["state"] == "ended"


def test_mistakes_are_named(lab):
    _, page = lab
    for path, words in {
        "devices?typ=GPU": 'no parameter "typ"; this call takes type',
        "jobs?limit=many": '"many" is not a whole number',
        "usage?since=1d&since=2d": "given twice",
        "history?since=31d": "at most 30 days",
        "history?device=gpu9": "/device:GPU:0",
        "history?device=%FF": "UTF-8",
        "report": 'give the parameter "id"',
    }.items():
        assert words in page.api(path, status=400)["message"]
    assert page.request("/" + "a" * 8000).status == 414
    assert page.api("job?id=nothing", status=404)["reason"] == "JOB_NOT_FOUND"


def test_a_read_only_page_has_a_viewers_rights_whoever_starts_it(lab):
    server, own = lab
    command = ["lease", "run", "--address", server.address, "--", "sh", "-c", "cat", "s3cret"]
    with (
        subprocess.Popen([BIN / "gpuyard", *command], stdin=subprocess.PIPE),
        WebPage(server.address, "--read-only") as page,
        gy.connect(server.address) as pool,
    ):
        eventually(lambda: "s3cret" in json.dumps(own.api("devices")))
        job = pool.run(plus_one(), {"x": [1]}, device="cpu:0").job_id
        assert own.api("version")["servers"][0]["role"] == "admin"
        assert page.api("version")["servers"][0]["role"] == "viewer"
        for path in ("devices", "leases", "doctor", "jobs", "queue", "models", "usage", "history"):
            assert "s3cret" not in json.dumps(page.api(path))
        assert page.api(f"job?id={job}")["state"] == "done"
        assert own.api(f"report?id={job}")["report"]["placement"]
        assert page.api(f"report?id={job}", status=403)["reason"] == "NOT_PERMITTED"
        (lease,) = page.api("leases")["leases"]
        assert "read-only" in page.api("lease/release", {"id": lease["id"]}, 403)["message"]
        assert own.api("leases")["leases"][0]["state"] == "held"


def test_other_addresses_need_tls_or_a_flag(lab, tmp_path):
    server, page = lab

    def refusal(*flags, status=1):
        return run_cli("web", "--no-open", "--address", server.address, *flags, status=status)

    for address in ("0.0.0.0:0", "[::]:0"):
        assert "--tls-cert and --tls-key, or --insecure" in refusal("--listen", address)
    assert "already in use" in refusal("--listen", f"127.0.0.1:{page.port}")
    assert "is not HOST:PORT" in refusal("--listen", "127.0.0.1:70000", status=2)
    where = ("--access-dir", tmp_path, "--server", server.address, "--output", tmp_path / "a.json")
    run_cli("access", "add", "ann", *where)
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    swapped = ("--listen", "127.0.0.1:0", "--tls-cert", key, "--tls-key", certificate)
    assert "are not a certificate" in refusal(*swapped)
    trust = ssl.create_default_context(cafile=certificate)
    trust.check_hostname = False
    with WebPage(server.address, "--tls-cert", certificate, "--tls-key", key, tls=trust) as secure:
        assert secure.url.startswith("https://")
        assert len(secure.api("devices?type=GPU")["devices"]) == 2


def test_the_units_command_keeps_its_url(lab, tmp_path):
    server, _ = lab
    unit = (ROOT / "deploy/systemd/gpuyard-web.service").read_text()
    line = re.search(r"ExecStart=/usr/bin/gpuyard web (.*) \$GPUYARD_WEB_FLAGS", unit)[1]
    flags = shlex.split(line.replace("/var/lib/gpuyard-web", str(tmp_path)))
    with WebPage(server.address, *flags, env=os.environ) as first:
        assert first.api("version")["servers"][0]["role"] == "viewer"
    file = tmp_path / "token"
    assert file.stat().st_mode & 0o777 == 0o600
    file.write_bytes(b"\xef\xbb\xbf" + first.token.encode() + b"\r\n")
    with WebPage(server.address, *flags, env=os.environ) as second:
        assert second.token == first.token
    for text in ("", "short", f"{first.token}\n{first.token}"):
        file.write_text(text)
        assert "must hold one token" in run_cli(
            "web", *flags, "--address", server.address, status=1
        )


def test_the_browser_gets_the_token_in_a_private_file_and_not_in_its_arguments(lab, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "$@" > "$0.new" && mv "$0.new" "$0.words"\n')
    browser.chmod(0o700)
    with WebPage(lab[0].address, env={**os.environ, "BROWSER": str(browser)}) as page:
        eventually((tmp_path / "browser.words").exists)
        file = tmp_path / (tmp_path / "browser.words").read_text().strip()
        assert page.token not in str(file)
        assert page.url in file.read_text()
        assert file.stat().st_mode & 0o777 == 0o600
    assert not file.exists()
