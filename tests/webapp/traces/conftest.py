import pytest
from django.utils import timezone

from tests.spans import export
from webapp import jobs
from webapp.traces.models import Trace


@pytest.fixture
def build(work):
    """Does all the work that spans lead to, without waiting for any trace's root."""

    def do():
        Trace.objects.exclude(due=None).update(due=timezone.now())
        for _ in range(10):
            if not jobs.unclaimed_work():
                return
            work()
        pytest.fail(f"The work does not end: {jobs.unclaimed_work()}")

    return do


@pytest.fixture
def send(api, build):
    def post(*spans, **resource):
        response = api.client.post("/v1/traces", export(spans, **resource), "application/json")
        assert response.status_code == 200, response.content
        build()
        return response.json()

    return post
