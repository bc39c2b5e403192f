import pytest

from tests.installation import Installation


@pytest.fixture
def installation(tmp_path):
    with Installation(tmp_path, REWARDLAB_LEASE_SECONDS="6") as installed:
        yield installed
