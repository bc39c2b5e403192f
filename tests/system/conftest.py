import pytest

from tests.installation import Installation


@pytest.fixture
def installation(tmp_path):
    with Installation(tmp_path, REWARDLAB_LEASE_SECONDS="6").migrated() as installed:
        yield installed


@pytest.fixture
def new_installation(tmp_path):
    """With no data folder yet."""
    with Installation(tmp_path) as installed:
        yield installed
