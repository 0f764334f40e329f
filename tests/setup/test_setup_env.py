"""scripts/setup-env on a bare machine, against a loopback mirror of micromamba's releases.

The package managers here are scripts that note how they were called, so nothing is downloaded.
"""

import hashlib
import platform
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import ROOT

pytestmark = pytest.mark.release_only
SCRIPT = ROOT / "scripts/setup-env"
RELEASE = re.search(r"micromamba_release=(\S+)", SCRIPT.read_text())[1]
PLATFORM = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[platform.machine()]
PROGRAM = f"/{RELEASE}/micromamba-{PLATFORM}"
CHECKSUM = f"{PROGRAM}.sha256"
BASIC_TOOLS = "bash chmod cmp cp dirname mkdir mv realpath rm rmdir sed sha256sum uname"
MANAGER = b"""#!/usr/bin/env bash
echo "${0##*/} $*" >>"$HOME/calls"
while [[ $1 != --prefix ]]; do shift; done
mkdir -p "$2/conda-meta"
[[ ! -e $HOME/offline ]]
"""
ENVIRONMENT = """channels:
  - conda-forge
  - nodefaults
dependencies:
  # Tools
  - ninja >=1.13,<2
  - openblas =0.3 openmp*  # A remark - with a dash.
"""
DIGEST = hashlib.sha256(MANAGER).hexdigest().encode()


class Mirror(BaseHTTPRequestHandler):
    """Like GitHub, it answers with a redirect to where the file is."""

    def do_GET(self):
        name = self.path.removeprefix("/assets")
        body = self.server.files.get(name)
        if name == self.path:
            self.server.requests.append(name)
            self.send_response(302)
            self.send_header("Location", f"/assets{name}")
            self.end_headers()
        elif body is None:
            self.send_error(404)
        else:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror():
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        # The makers publish the digest alone, with no file name and no newline.
        server.files = {PROGRAM: MANAGER, CHECKSUM: DIGEST}
        server.requests = []
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


class Machine:
    """A home folder with a checkout, and a PATH that has only what a test puts there."""

    def __init__(self, home, mirror):
        self.home = home
        self.url = f"http://127.0.0.1:{mirror.server_port}"
        self.bin = home / "bin"
        self.checkout = home / "my checkout"
        self.bin.mkdir()
        self.checkout.mkdir()
        self.prefix = self.checkout / ".conda"
        self.file = self.checkout / "environment.yml"
        self.file.write_text(ENVIRONMENT)
        self.add_tools(*BASIC_TOOLS.split())

    def add_tools(self, *names):
        for name in names:
            if not shutil.which(name):
                pytest.skip(f"{name} is not installed")
            (self.bin / name).symlink_to(shutil.which(name))

    def add_managers(self, *names):
        for name in names:
            (self.bin / name).write_bytes(MANAGER)
            (self.bin / name).chmod(0o755)

    def set_up(self, **env):
        return subprocess.run(
            [SCRIPT, "environment.yml", ".conda"],
            cwd=self.checkout,
            env={"PATH": self.bin, "HOME": self.home, "MICROMAMBA_RELEASES_URL": self.url, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def calls(self):
        log = self.home / "calls"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def bare(tmp_path, mirror):
    return Machine(tmp_path.resolve(), mirror)


@pytest.fixture(params=["curl", "wget"])
def online(request, bare):
    bare.add_tools(request.param)
    return bare


@pytest.mark.parametrize("published", [DIGEST, DIGEST + b"  micromamba\n"], ids=["bare", "named"])
def test_good_checksum(online, mirror, published):
    mirror.files[CHECKSUM] = published
    result = online.set_up()
    assert result.returncode == 0, result.stderr
    [call] = online.calls()
    assert call.startswith(f"micromamba-{RELEASE} create --yes")
    assert call.endswith(f"--prefix {online.prefix} --file environment.yml")


@pytest.mark.parametrize(
    "damage",
    [{PROGRAM: MANAGER + b"\n"}, {CHECKSUM: b""}, {CHECKSUM: b"*"}],
    ids=["other program", "empty checksum", "pattern"],
)
def test_bad_checksum_is_never_run(online, mirror, damage):
    mirror.files.update(damage)
    for _ in range(2):  # The first try must leave nothing that the second trusts.
        result = online.set_up()
        assert result.returncode == 1
        assert "checksum" in result.stderr
    assert online.calls() == []
    assert not online.prefix.exists()


@pytest.mark.parametrize("missing", [PROGRAM, CHECKSUM], ids=["program", "checksum"])
def test_missing_file_is_named_and_a_retry_works(online, mirror, missing):
    content = mirror.files.pop(missing)
    result = online.set_up()
    assert result.returncode == 1
    assert f"could not download {online.url}{missing};" in result.stderr
    assert online.calls() == []
    mirror.files[missing] = content
    assert online.set_up().returncode == 0


def test_no_downloader(bare):
    result = bare.set_up()
    assert result.returncode == 1
    assert "install curl or wget" in result.stderr


def test_second_run_does_nothing_until_the_file_changes(online, mirror):
    online.set_up()
    result = online.set_up()
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert len(online.calls()) == 1

    online.file.write_text(ENVIRONMENT + "  - cmake\n")
    assert online.set_up().returncode == 0
    assert len(online.calls()) == 2
    assert sorted(mirror.requests) == [PROGRAM, CHECKSUM]


def test_failed_install_is_tried_again(bare):
    bare.add_managers("micromamba")
    (bare.home / "offline").touch()
    assert bare.set_up().returncode != 0
    (bare.home / "offline").unlink()
    assert bare.set_up().returncode == 0
    assert len(bare.calls()) == 2


@pytest.mark.parametrize(
    ("managers", "command"),
    [
        (["micromamba", "mamba", "conda"], "micromamba create"),
        (["mamba", "conda"], "mamba env create"),
        (["conda"], "conda create"),
    ],
)
def test_manager_on_the_path_is_preferred(online, mirror, managers, command):
    online.add_managers(*managers)
    assert online.set_up().returncode == 0
    [call] = online.calls()
    assert call.startswith(command)
    assert mirror.requests == []


def test_conda_gets_the_packages_and_one_channel(bare):
    bare.add_managers("conda")
    assert bare.set_up().returncode == 0
    assert bare.calls()[0].endswith(
        "--override-channels --channel conda-forge ninja >=1.13,<2 openblas =0.3 openmp*"
    )


def test_missing_environment_file_spares_the_environment(bare):
    bare.add_managers("micromamba")
    bare.set_up()
    bare.file.unlink()
    result = bare.set_up()
    assert result.returncode == 1
    assert "environment.yml" in result.stderr
    assert len(bare.calls()) == 1
    assert bare.prefix.exists()


def test_folder_that_is_no_environment_is_not_deleted(bare):
    bare.add_managers("micromamba")
    bare.prefix.mkdir()
    (bare.prefix / "notes").touch()
    result = bare.set_up()
    assert result.returncode == 1
    assert str(bare.prefix) in result.stderr
    assert (bare.prefix / "notes").exists()


def test_a_driver_brings_other_builds_in_place_of_the_usual(bare):
    bare.add_managers("conda")
    amendments = "# Why.\ndependencies:\n  - openblas =0.3 cuda*\n  - nin =1\n"
    bare.file.with_suffix(".nvidia.yml").write_text(amendments)
    for answer in ("yes", "yes", "no"):
        assert bare.set_up(GPUYARD_NVIDIA=answer).returncode == 0
    assert [call.partition("conda-forge ")[2] for call in bare.calls()] == [
        "ninja >=1.13,<2 openblas =0.3 cuda* nin =1",
        "ninja >=1.13,<2 openblas =0.3 openmp*",
    ]
    assert "yes or no" in bare.set_up(GPUYARD_NVIDIA="1").stderr
