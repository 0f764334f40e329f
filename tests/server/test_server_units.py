"""Runs the C++ unit tests."""

from harness import run_gtest


def test_units():
    run_gtest("server_tests")
