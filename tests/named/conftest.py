import itertools

import pytest
from e2e.conftest import start  # noqa: F401
from e2e.test_access import Site

_numbers = itertools.count()


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """A server with the users `ann` and `bo`, a `viewer` and an `admin`, each with a pool."""
    with Site(tmp_path_factory.mktemp("site"), "--emulate-gpus", 2) as running:
        running.ann, running.bo = running.connect("ann"), running.connect("bo")
        running.viewer = running.connect("viewer", "viewer")
        running.admin = running.connect("admin", "admin")
        yield running


@pytest.fixture
def pool(site):
    return site.ann


@pytest.fixture
def name():
    return f"model-{next(_numbers)}"
