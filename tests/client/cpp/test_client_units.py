from harness import run_gtest


def test_the_cpp_client():
    run_gtest("client_tests")
