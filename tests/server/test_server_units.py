"""Runs the C++ unit tests."""

import pytest
from harness import run_gtest

LONGEST = "Simulation.Thousands*"


def test_units():
    run_gtest("server_tests", f"-{LONGEST}")


@pytest.mark.release_only
def test_the_long_simulation():
    run_gtest("server_tests", LONGEST)
