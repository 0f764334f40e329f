"""The conformance suite on the card. Each test has a process, so a sticky fault costs only one."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from rows import FULL_SIZE, Row, Turn, program, require, timed

from server import sanitizer_prefix

TEST_SECONDS = 100


def list_tests(check):
    command = [program("conformance_tests"), "--gtest_list_tests"]
    listing = subprocess.check_output([*command, f"--gtest_filter={check.conformance}"], text=True)
    tests = []
    for line in listing.splitlines():
        if not line.startswith(" "):
            suite = line.strip()
        elif (name := line.split()[0]).endswith("/cuda"):
            tests.append(suite + name)
    return [it for it in tests if "Large" not in it or check.size >= FULL_SIZE]


def passes(check, test, name, kernels):
    prefix = sanitizer_prefix(check.sanitizer, check.details / name)
    try:
        seconds, done = timed(
            lambda: subprocess.run(
                [*prefix, program("conformance_tests"), f"--gtest_filter={test}"],
                env={**os.environ, "GPUYARD_TEST_CUDA": "1", "GPUYARD_TEST_KERNEL_DIR": kernels},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                timeout=TEST_SECONDS * check.slack,
            )
        )
    except subprocess.TimeoutExpired:
        print(f"{name} did not end in time", flush=True)
        return False
    passed = done.returncode == 0 and "[  PASSED  ] 1 test" in done.stdout
    passed = passed and "stand-in violation" not in done.stdout
    output = "passed" if passed else f"FAILED with status {done.returncode}\n{done.stdout[:20_000]}"
    print(f"{name}, in {seconds:.1f} s, {output}", flush=True)
    return passed


def run_test(check, test):
    name = test.split(".")[1].removesuffix("/cuda")
    kernels = check.work / "conformance" / name
    if not (passed := passes(check, test, name, kernels)):
        (kept := check.details / "failed-tests" / name).mkdir(parents=True)
        for source in kernels.rglob("*.cu"):
            shutil.copy2(source, kept)
    return name, passed


def run(check):
    tests = list_tests(check)
    require(tests, f"no conformance test matches {check.conformance}")
    check.take_turn()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        results = list(threads.map(lambda test: run_test(check, test), tests))
    failed = [name for name, passed in results if not passed]
    require(not failed, f"{len(failed)} of {len(tests)} tests failed: {', '.join(failed)}")
    return f"{len(tests)} tests"


ROWS = [Row("conformance", run, Turn.SHARED, deadline=240)]
