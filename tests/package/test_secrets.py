"""Keys and tokens stay out of git and out of the image."""

import os
import re
import shutil
import subprocess

import pytest
from harness import BIN, ROOT, run_cli

pytestmark = pytest.mark.release_only


def test_the_kubernetes_steps_leave_no_key_in_the_folder_that_they_run_in(tmp_path):
    (checkout := tmp_path / "checkout").mkdir()
    (home := tmp_path / "home").mkdir()
    manual = (ROOT / "docs/deploy.md").read_text()
    steps = re.search(r"```sh\n(docker build.*?)```", manual, re.S)[1]
    # The mock lists the folder that the Secret would be made from.
    mocks = 'docker() { :; }; kubectl() { [ "$1" = apply ] || ls "${@: -1}"; }\n'
    env = {"HOME": str(home), "PATH": f"{BIN}:{os.defpath}"}
    said = subprocess.check_output(["bash", "-ec", mocks + steps], cwd=checkout, env=env, text=True)
    assert {"tls.crt", "tls.key", "users"} <= set(said.split())
    assert not list(checkout.iterdir())
    (file,) = home.rglob("ann.json")
    assert not (file.stat().st_mode | file.parent.stat().st_mode) & 0o077


@pytest.mark.parametrize("folder", [".", "deploy", "deploy/kubernetes"])
def test_git_ignores_keys_that_are_made_in_the_checkout(tmp_path, folder):
    shutil.copy(ROOT / ".gitignore", tmp_path)
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    (where := tmp_path / folder).mkdir(parents=True, exist_ok=True)
    run_cli("access", "add", "ann", "--access-dir", "access", cwd=where)
    assert (where / "ann.json").exists()
    command = ["git", "ls-files", "--others", "--exclude-standard"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == [".gitignore"]


def test_the_image_build_gets_only_what_is_listed_and_that_is_all_the_build_reads():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    rules = [line for line in lines if not line.startswith("#")]
    assert rules[0] == "*"
    listed = {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((ROOT / name).exists() for name in listed)
    built = re.findall(r"add_subdirectory\((\w+)\)", (ROOT / "CMakeLists.txt").read_text())
    packed = re.findall(r'"(\w+\.md|LICENSE)"', (ROOT / "scripts/packaging/package.py").read_text())
    assert {*built, *packed} <= listed
