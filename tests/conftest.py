import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from environments import pool
from tests.standin import StandIn

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _guarded_pool():
    yield
    pool.shut_down()


@pytest.fixture(scope="session")
def public_data():
    if folder := os.environ.get("REWARDLAB_TEST_DATA"):
        return Path(folder)
    (pytest.fail if os.environ.get("CI") else pytest.skip)("REWARDLAB_TEST_DATA is not set")
    return None


@pytest.fixture
def standin():
    with StandIn() as server:
        yield server
