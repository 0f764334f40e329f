"""Installs the C++ client outside the checkout, and builds the examples and docs/cpp.md on it."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from harness import BIN, ROOT, Server

BUILD = BIN.parent
MANUAL = (ROOT / "docs/cpp.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.M | re.S)


def run(*command, cwd, env):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Follows the manual's commands in an empty folder, with its C++ as a further program."""
    if not (ROOT / ".conda").is_dir():
        pytest.skip("the manual's commands need the environment in .conda/")
    if not os.access(BUILD, os.W_OK):
        pytest.skip("cmake --install writes a manifest in the build folder, which is read-only")
    home = tmp_path_factory.mktemp("home")
    shutil.copytree(ROOT / "examples", home / "examples")
    (home / ".conda").symlink_to(ROOT / ".conda")
    (home / "build").mkdir()
    (home / "build/release").symlink_to(BUILD)

    preamble, *steps = blocks("cpp")
    (home / "examples/cpp/app.cc").write_text(f"{preamble}int main() {{\n{''.join(steps)}}}\n")
    with (home / "examples/cpp/CMakeLists.txt").open("a") as project:
        project.writelines(blocks("cmake"))

    sanitized = "GPUYARD_SANITIZE:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()
    with Server("--emulate-gpus", 2) as server:
        env = {
            **os.environ,
            "HOME": str(home),
            "PATH": f"{ROOT / '.conda/bin'}:{os.environ['PATH']}",
            "GPUYARD_ADDRESS": server.address,
            "CMAKE_GENERATOR": "Ninja",
            "LDFLAGS": "-fsanitize=address,undefined" if sanitized else "",
        }
        output = run("bash", "-ec", "".join(blocks("sh")), cwd=home, env=env)
        yield home, env, output


def test_program_a_runs_on_the_installed_client(installed):
    _, _, output = installed
    assert output.endswith("[[ 44,  56],\n [ 98, 128]]\n")
    assert re.search(r"MatMul +/device:GPU:0 .*MatMul +/device:GPU:1 ", output, re.S)


def test_program_b_is_right_in_its_three_forms(installed):
    home, env, _ = installed
    output = run("build/examples/matrix_powers", "4", cwd=home, env=env)
    sums = [re.findall(r"[\d.e+-]+", text) for text in re.findall(r"\[\[.*?\]\]", output, re.S)]

    draws = home / "draws.json"
    draws.write_text(
        """{"outputs": ["A", "B"], "nodes": [
        {"name": "A", "op": "RandomUniform", "attributes": {"shape": [4, 4], "seed": 1}},
        {"name": "B", "op": "RandomUniform", "attributes": {"shape": [4, 4], "seed": 2}}]}"""
    )
    run(BIN / "gpuyard", "run", draws, "--output-dir", home, cwd=home, env=env)
    expected = sum(
        np.linalg.matrix_power(np.load(home / f"{name}.npy").astype(float), 11) for name in "AB"
    )
    np.testing.assert_allclose(np.array(sums, float), [expected.ravel()] * 3, rtol=1e-5)


def test_power_iteration_stops_at_the_eigenvalue(installed):
    home, env, _ = installed
    value, _, count, _ = run("build/examples/power_iteration", cwd=home, env=env).split()
    assert float(value) == pytest.approx((5 + 5**0.5) / 2)
    assert 10 < int(count) < 20


def test_the_manual_prints_what_its_comments_say(installed):
    home, env, _ = installed
    lines = run("build/examples/app", cwd=home, env=env).splitlines()
    promised = re.findall(r"^std::cout .*  // (.*)$", MANUAL, re.M)
    assert promised
    assert [line for line in lines if line in promised] == promised
    assert re.search(r"app\.cc:\d+: Add: ", lines[-1])


def test_the_components_hold_only_their_own(installed):
    home, env, _ = installed
    prefix = home / ".local"
    assert not (prefix / "bin").exists()
    for path in [*prefix.rglob("*.h"), *prefix.rglob("*.cmake")]:
        assert str(ROOT) not in path.read_text(), path
        assert not re.search(r"#include .(grpc|google)", path.read_text()), path
    run("cmake", "--install", BUILD, "--component", "cli", "--prefix", prefix, cwd=home, env=env)
    assert "/device:GPU:1" in run(prefix / "bin/gpuyard", "devices", cwd=home, env=env)
