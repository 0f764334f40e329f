import os
import subprocess
import sys
import tarfile

import pytest
from harness import BIN, ROOT, WITH_GPUS

pytestmark = pytest.mark.release_only
# The whole conformance suite has a test of its own, and the rows beside PyTorch are in interop/.
QUICK = ("--size=200", "--conformance=*Random*", "--skip=pytorch", "--skip=models")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    if not (ROOT / ".conda").exists():
        pytest.skip("the bundle is made from the environment in .conda/")
    folder = tmp_path_factory.mktemp("bundle")
    script = ROOT / "tests/gpu_check/make_bundle.py"
    subprocess.run([sys.executable, script, BIN, folder / "b.tar.xz"], check=True)
    subprocess.run(["tar", "xf", "b.tar.xz"], cwd=folder, check=True)
    return folder / "gpuyard-gpu-check"


@pytest.fixture
def check(bundle, tmp_path):
    """Gives the exit status, and the table as a status and a text for each row."""

    def run(*words, **settings):
        env = {**os.environ, "PYTHON": sys.executable, "PYTHONPATH": "", **settings}
        done = subprocess.run(
            [WITH_GPUS, "1", bundle / "run", *QUICK, f"--evidence={tmp_path}", *words],
            env={"STANDIN_MEMORY_MIB": "8192", **env, "CUDA_VISIBLE_DEVICES": "0"},
            stdout=subprocess.PIPE,
            text=True,
        )
        print(done.stdout)
        assert (tmp_path / "report.txt").read_text().endswith(done.stdout)
        rows = (line.split(maxsplit=2) for line in done.stdout.split("\n\n")[-1].splitlines())
        return done.returncode, {name: " ".join(verdict) for name, *verdict in rows}

    return run


def test_it_takes_nothing_from_the_checkout(bundle):
    for program in (bundle / "bin").iterdir():
        libraries = subprocess.check_output(["ldd", program], text=True)
        assert "not found" not in libraries
        assert str(ROOT) not in libraries


def test_every_row_passes_on_a_stand_in_gpu_and_shows_no_figure(bundle, check, tmp_path):
    status, table = check("--skip=card/sticky-fault", "--skip=card/nearly-full")
    assert (status, set(table.values())) == (0, {"ok"})
    assert {name.split("/")[0] for name in table} == {
        *("conformance", "ops", "programs", "copies", "speed", "card")
    }
    assert "stand-in violation" not in (tmp_path / "log.txt").read_text()
    machine = (tmp_path / "machine.txt").read_text()
    assert all(text in machine for text in ("nvidia-smi -q", "Nothing is wrong", "/libcublas.so"))
    with tarfile.open(tmp_path / "details.tar.gz") as details:
        assert "details/card-lease.log" in details.getnames()


def test_a_full_card_and_a_sticky_fault(check, tmp_path):
    status, table = check("card/nearly-full", "card/sticky-fault", STANDIN_MEMORY_MIB="768")
    assert (status, list(table.values())) == (0, ["ok", "ok"])
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in (tmp_path / "log.txt").read_text()


def test_every_row_fails_on_a_driver_that_copies_nothing(check):
    status, table = check(STANDIN_DROP_COPIES="1", STANDIN_MEMORY_MIB="768")
    assert (status, {it.split()[0] for it in table.values()}) == (1, {"FAILED"})


def test_a_wrong_result_shows_its_first_wrong_element(check):
    _, table = check("copies/client", STANDIN_DROP_LAUNCHES="1")
    assert table["copies/client"].startswith("FAILED x + 1[0, 0] is ")


def test_it_notices_a_driver_that_refuses_direct_copies(check):
    _, table = check("copies", STANDIN_IPC_OPEN_RESULT="205")
    assert table["copies/client"] == "ok"
    assert "refused CUDA IPC" in table["copies/gpu-to-gpu"]


def test_it_notices_a_worker_that_outgrows_its_allowance(check):
    _, table = check("card/overhead", STANDIN_CONTEXT_MIB="1100")
    assert table["card/overhead"].startswith("FAILED 11")


def test_a_card_that_allows_one_context_runs_the_rows_that_it_can(check):
    _, table = check("programs/A", "copies/client", STANDIN_COMPUTE_MODE="3")
    assert table["copies/client"] == "ok"
    assert table["programs/A"] != "ok"


def test_a_row_that_hangs_ends_at_its_deadline(check):
    status, table = check("ops/shapes", "--slack=0.05", STANDIN_HANG_LAUNCH="1")
    assert status == 1
    assert table["ops/shapes"].startswith("FAILED it passed its deadline")


def test_the_table_survives_a_timeout(check):
    status, table = check("ops/shapes", "copies/client", "--timeout=2", STANDIN_HANG_LAUNCH="1")
    assert (status, table) == (1, {"ops/shapes": "not run", "copies/client": "not run"})


# It takes the real one's options, writes its kind of log, and runs the program.
SANITIZER = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do
  case $1 in --log-file=*) log=$(echo "${1#*=}" | sed "s/%p/$$/") ;; esac
  shift
done
printf '========= %s\\n' COMPUTE-SANITIZER "$FINDING" >"$log"
exec "$@"
"""


@pytest.mark.parametrize(
    ("finding", "verdict"),
    [("ERROR SUMMARY: 0 errors", "ok"), ("Invalid __global__ write of size 4 bytes", "FAILED")],
)
def test_it_reads_the_logs_of_compute_sanitizer(check, tmp_path, finding, verdict):
    (tmp_path / "compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    _, table = check("programs/A", "--sanitizer=memcheck", PATH=path, FINDING=finding)
    assert (table["programs/A"], table["compute-sanitizer"].split()[0]) == ("ok", verdict)
