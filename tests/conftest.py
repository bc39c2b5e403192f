import gc
import os
import sys
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
from django.db.models.signals import post_migrate
from hypothesis import HealthCheck, settings

from environments.common import process_pool
from environments.sandboxes.runtime import SandboxRuntime
from environments.sandboxes.spec import SandboxSpec
from tests.agents import DEBIAN, lacks, settings_for
from tests.standin import StandIn

gc.set_threshold(50_000)  # as the command does
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_CONTENT_TYPES = "django.contrib.contenttypes.management"
_SERVICE_FIXTURES = {"runtime_on", "public_data", "harbor", "redis_with_tls"}


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    for marker in (
        "needs_service: needs a browser, a sandbox, a server or public data; set by itself",
        "slow: takes over ten seconds, so `make quick` leaves it out",
    ):
        config.addinivalue_line("markers", marker)
    # Django makes these rows anew after each test, which takes a quarter of it. We use neither.
    post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")
    post_migrate.disconnect(import_module(_CONTENT_TYPES).create_contenttypes)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        needs_more = _SERVICE_FIXTURES.intersection(item.fixturenames)
        if needs_more or item.nodeid.startswith(("tests/system/", "tests/browser/")):
            item.add_marker("needs_service")
    yield
    # The longest files go first, so that no process is left with one of them at the end.
    first = ("tests/system/", "tests/browser/", "tests/webapp/")
    items.sort(key=lambda item: [not item.nodeid.startswith(folder) for folder in first])


@pytest.fixture(scope="session", autouse=True)
def _guarded_pool():
    yield
    process_pool.shut_down()


@pytest.fixture(scope="session", autouse=True)
def _own_user_cache(tmp_path_factory):
    """For `score`, `new` and `load`, also where a test starts them as commands."""
    os.environ["REWARDLAB_CACHE"] = str(tmp_path_factory.mktemp("user-cache"))


@pytest.fixture(scope="session")
def public_data():
    if folder := os.environ.get("REWARDLAB_TEST_DATA"):
        return Path(folder)
    return lacks("REWARDLAB_TEST_DATA is not set")


@pytest.fixture(scope="session")
def runtime_on():
    """The one runtime for a back end, so that what it has prepared is used again."""
    with ExitStack() as stack:

        @cache
        def get(backend):
            runtime = stack.enter_context(SandboxRuntime.temporary(settings_for(backend)))
            if unavailable_reason := runtime.unavailable_reason(SandboxSpec()):
                lacks(unavailable_reason)
            if backend == "docker" and not runtime.backend("docker").api.images(DEBIAN):
                lacks("the engine lacks the images that .ci/docker makes")
            return runtime

        yield get


@pytest.fixture
def runtime(runtime_on):
    return runtime_on("bubblewrap")


@pytest.fixture(params=["bubblewrap", "docker"])
def each_runtime(request, runtime_on):
    return runtime_on(request.param)


@pytest.fixture
def standin():
    with StandIn() as server:
        yield server


@pytest.fixture(scope="session")
def harbor():
    """Harbor's own model of ATIF. `make test` fetches the package, without its dependencies."""
    folder = Path(sys.prefix, "harbor")
    if not folder.exists():
        lacks("Harbor is not installed: make test")
    sys.path.append(str(folder))
    return import_module("harbor.models.trajectories").Trajectory
