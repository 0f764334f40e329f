"""The package as people get it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from client.python.support import python
from harness import ROOT

pytestmark = pytest.mark.release_only
PROJECT = ROOT / "client/python"
PIP = ["-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def git(*arguments, cwd):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def test_the_descriptor_sets_are_current(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = PROJECT / "scripts/update_descriptors.py"
    python(script, tmp_path, address="", env={"PATH": path})
    for name in ("api.binpb", "_tf_import/graph_def.binpb"):
        committed = (PROJECT / "src/gpuyard" / name).read_bytes()
        assert (tmp_path / name).read_bytes() == committed, f"{name} is stale: run {script}"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_two_towers(server, tmp_path, source):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    # Only tracked files, as a clone has, but with any edits.
    clone, site = tmp_path / "clone", tmp_path / "site"
    for name in git("ls-files", "client/python", cwd=ROOT).splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    if source == "wheel":
        python(*PIP, "wheel", *OFFLINE, "-w", tmp_path, clone / "client/python", address="")
        (requirement,) = tmp_path.glob("gpuyard-*-py3-none-any.whl")
    else:
        for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
            git(*command, cwd=clone)
        requirement = f"git+{clone.as_uri()}#subdirectory=client/python"
    python(*PIP, "install", *OFFLINE, "--target", site, requirement, address="")
    shutil.rmtree(clone)

    example = shutil.copy(ROOT / "examples/python/two_towers.py", tmp_path)
    script = f"import gpuyard, runpy; print(gpuyard.__file__); runpy.run_path({example!r})"
    output = python(
        "-c", script, address=server.address, env={"PYTHONPATH": str(site)}, cwd=tmp_path
    )
    assert output.startswith(f"{site}/gpuyard/__init__.py\n[[ 44.  56.]\n [ 98. 128.]]\n")
    for name in ("py.typed", "_tf_import/graph_def.binpb"):
        assert (site / "gpuyard" / name).exists()
