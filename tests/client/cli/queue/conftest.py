import pytest
from queue_lab import Lab


@pytest.fixture
def lab():
    with Lab() as running:
        yield running


@pytest.fixture(scope="module")
def shared_lab():
    """For tests that neither kill anything nor leave a command unfinished."""
    with Lab() as running:
        yield running
