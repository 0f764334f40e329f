import os
import subprocess

import pytest
from harness import BIN, ROOT, WITH_GPUS

pytestmark = pytest.mark.release_only
ROWS = 32


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    if not (ROOT / ".conda").exists():
        pytest.skip("the bundle is made from the environment in .conda/")
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run([ROOT / "tests/gpu_check/make-bundle", BIN, folder / "b.tar.xz"], check=True)
    subprocess.run(["tar", "xf", "b.tar.xz"], cwd=folder, check=True)
    return folder / "gpuyard-gpu-check"


def check(bundle, **settings):
    # The whole conformance suite has a test of its own. This shard of it has both back ends.
    shard = {"GTEST_TOTAL_SHARDS": "39", "GTEST_SHARD_INDEX": "1"}
    return subprocess.run(
        [WITH_GPUS, "1", bundle / "run", "300"],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "0", **shard, **settings},
        capture_output=True,
        text=True,
    )


def test_it_takes_nothing_from_the_checkout(bundle):
    for program in (bundle / "bin").iterdir():
        libraries = subprocess.check_output(["ldd", program], text=True)
        assert "not found" not in libraries
        assert str(ROOT) not in libraries


def test_it_passes_on_one_stand_in_gpu_and_shows_no_figures(bundle):
    done = check(bundle)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "stand-in violation" not in done.stderr
    assert [row.split()[-1] for row in done.stdout.splitlines()[-ROWS:]] == ["ok"] * ROWS


def test_it_fails_on_a_faulty_gpu(bundle):
    done = check(bundle, STANDIN_CONTEXT_RESULT="46")
    assert done.returncode == 1
    assert all("FAILED" in row for row in done.stdout.splitlines()[-ROWS:])


def test_it_notices_a_driver_that_refuses_direct_copies(bundle):
    done = check(bundle, STANDIN_IPC_OPEN_RESULT="205")
    (failed,) = [row for row in done.stdout.splitlines() if "FAILED" in row]
    assert "refused CUDA IPC" in failed
