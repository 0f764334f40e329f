"""The command line and the Python client read the same times. time_text.test.mjs adds Node.js."""

import json

import gpuyard as gy
import pytest
from harness import ROOT, Server

CASES = json.loads((ROOT / "tests/client/time_cases.json").read_text())


@pytest.fixture(scope="module")
def server():
    with Server("--emulate-gpus", 1) as daemon:
        yield daemon


@pytest.fixture
def pool(server):
    with gy.connect(server.address) as connected:
        yield connected


def length(lease):
    return round((lease.expire_time - lease.grant_time).total_seconds())


def test_each_form_gives_its_length(cli, pool):
    for text, seconds in CASES["seconds"].items():
        with pool.lease(duration=text, wait="1 min") as lease:
            assert length(lease.info) == seconds, text
        cli("lease", "acquire", "--for", text)
        (reservation,) = pool.leases()
        assert length(reservation) == seconds, text
        pool.release_lease(reservation.id)
    assert pool.leases(timeout="1min") == []


def test_a_time_with_two_readings_is_refused_with_both(cli, pool):
    for text, (one, other) in CASES["readings"].items():
        readings = f"could mean {one} or {other}"
        assert readings in cli("lease", "acquire", "--for", text, status=2).stderr
        with pytest.raises(gy.InvalidArgumentError, match=readings):
            pool.lease(duration=text)
    with pytest.raises(RuntimeError, match="could mean 1h30m or 1m30s"):
        Server("--max-lease", "1:30")


def test_what_is_no_time_is_refused(cli, pool):
    for text in CASES["refused"]:
        cli("lease", "acquire", f"--for={text}", status=2)
        with pytest.raises(gy.InvalidArgumentError, match="duration"):
            pool.lease(duration=text)
    assert pool.leases() == []
