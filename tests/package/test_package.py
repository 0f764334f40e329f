"""What `make package` builds, used with the checkout out of reach."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from gpuyard._api import messages
from harness import BIN, ROOT, run_cli
from reference import TWO_TOWERS_SUM

pytestmark = pytest.mark.release_only


def output_of(*words, **options):
    return subprocess.check_output([str(word) for word in words], text=True, **options)


def need(*programs):
    for program in programs:
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed")


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    if not (ROOT / ".conda").exists():
        pytest.skip("packages are made from the environment in .conda/")
    folder = tmp_path_factory.mktemp("packages")
    output_of(sys.executable, ROOT / "scripts/packaging/package.py", BIN, folder, "--quick")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def tree(packages):
    (folder := packages / "any place").mkdir()
    output_of("tar", "--strip-components=1", "-xf", *packages.glob("*.tar"), cwd=folder)
    return folder


def test_the_archive_runs_from_anywhere_and_names_nothing_in_the_checkout(tree):
    assert str(ROOT) not in output_of("ldd", *(tree / "bin").iterdir())
    assert not [it for it in (tree / "lib").iterdir() if bytes(ROOT / ".conda") in it.read_bytes()]
    towers = tree / "share/doc/gpuyard/examples/two_towers.json"
    words = ("run", towers, "--local", "--emulate-gpus", 2, "--json")
    result = json.loads(output_of(tree / "bin/gpuyard", *words, env={"CUDA_VISIBLE_DEVICES": ""}))
    assert result["outputs"][0]["value"] == TWO_TOWERS_SUM
    assert "libgrpc" in (tree / "share/doc/gpuyard/third-party/README").read_text()
    assert "preact" in (tree / "share/doc/gpuyard/third-party/web-page-licences.txt").read_text()


def test_each_command_has_a_man_page_with_all_its_flags(tree):
    need("man")
    for words in ([], ["lease", "run"], ["cluster", "up"], ["access", "add"]):
        page = output_of(
            "man",
            "-M",
            tree / "share/man",
            "-".join(["gpuyard", *words]),
            env={**os.environ, "MANWIDTH": "500"},
        )
        assert set(run_cli(*words, "--help").split()) - set(page.split()) <= {
            "Usage:",
            "OPTIONS:",
            "SERVER:",
            "SUBCOMMANDS:",
            "POSITIONALS:",
        }


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("cl", "cluster"), ("--json lease re", "renew release"), ("lease acquire --fo", "--for")],
)
def test_completions(tree, typed, offered):
    need("zsh")
    bash = f"""source "$0"; COMP_WORDS=(gpuyard {typed}); COMP_CWORD={len(typed.split())}
        _gpuyard; echo "${{COMPREPLY[*]}}" """
    file = tree / "share/bash-completion/completions/gpuyard"
    assert set(output_of("bash", "-c", bash, file).split()) == set(offered.split())
    zsh = f"""words=(gpuyard {typed}); CURRENT=$#words; PREFIX=$words[-1]
        compadd() {{ echo ${{(M)@:#$PREFIX*}}; }}; f() {{ source "$1"; }}; f "$0" """
    file = tree / "share/zsh/vendor-completions/_gpuyard"
    assert set(output_of("zsh", "-fc", zsh, file).split()) == set(offered.split())


def test_the_deb_installs_serves_and_upgrades(packages, tmp_path):
    need("dpkg", "ip", "setpriv")
    if os.geteuid() != 0:
        pytest.skip("installing, even in a namespace of its own, needs root")
    namespaces = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    script = (ROOT / "tests/package/install-and-use").read_text()
    words = [*namespaces, "bash", "-c", script, "-", *packages.glob("*.deb"), tmp_path, ROOT]
    np.save(tmp_path / "a.npy", np.eye(64, dtype="f4") * 2)
    np.save(tmp_path / "x.npy", np.ones((1, 2), "f4"))
    done = subprocess.run(
        words,
        cwd="/",
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_server_of_another_version_is_explained():
    answer = messages.GetServerResponse(version="0.0.9", instance_id="0", node_id="0")

    def service(name, method, encoded):
        handler = grpc.unary_unary_rpc_method_handler(lambda *_: encoded)
        return grpc.method_handlers_generic_handler(name, {method: handler})

    services = [
        service("gpuyard.v1.DeviceService", "GetServer", answer.SerializeToString()),
        service("grpc.health.v1.Health", "Check", b"\x08\x01"),
    ]
    old = grpc.server(ThreadPoolExecutor(1), services)
    address = f"127.0.0.1:{old.add_insecure_port('127.0.0.1:0')}"
    old.start()
    try:
        assert re.search(
            r"0\.0\.9.*Upgrade the server", run_cli("version", "--address", address), re.S
        )
        assert re.search(r"0\.0\.9.*upgrade", run_cli("jobs", "--address", address, status=1))
    finally:
        old.stop(None).wait()
