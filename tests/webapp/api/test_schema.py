"""schemathesis against our OpenAPI schema, in this process: no 500, and answers as described."""

import re

import pytest
import schemathesis
from django.core.signals import request_finished, request_started
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.mutation import ROUNDS
from tests.webapp.world import undone
from webapp.accounts import tokens

TRIES = 2 * ROUNDS
OWNERS = {"reward-tests": "test", "queues": "queue"}
WAITING = ("/test/", "/step/")  # for a model's server, or a worker


@pytest.mark.slow
@pytest.mark.either_database
def test_no_request_breaks_and_every_answer_fits_its_schema(world, project, member):
    headers = {"Authorization": f"Bearer {tokens.create(project, member('administrator'), 'x')[1]}"}
    faults, statuses = {}, set()

    def send(case, is_aimed):
        given_ids = case.path_parameters or {}
        if is_aimed:  # at what exists, or nearly all would be 404
            for owner, name in re.findall(r"([\w-]+)/\{(\w+)\}", case.path):
                given_ids[name] = world.get(OWNERS.get(owner, owner.removesuffix("s")), 1)
            if isinstance(case.body, dict):
                case.body |= {key: world[key] for key in ("environment", "run") if key in case.body}
        try:
            response = undone(case.call, headers=headers)
            statuses.add(response.status_code)
            assert response.status_code < 500 or b"needs a worker" in response.content
            case.validate_response(response, checks=[response_schema_conformance])
        except (Exception, BaseExceptionGroup) as error:
            faults[case.operation.label] = (
                f"{error!s:.400} {error!r:.99} {case.query} {case.body!r:.400}"
            )

    for signal in (request_started, request_finished):  # as Django's own test client does
        signal.disconnect(close_old_connections)
    try:
        schema = schemathesis.openapi.from_wsgi("/api/v1/schema/", get_wsgi_application())
        operations = [each.ok() for each in schema.get_all_operations()]
        for operation in (each for each in operations if not each.path.endswith(WAITING)):
            cases = st.one_of([operation.as_strategy(mode) for mode in GenerationMode])
            chosen = settings(max_examples=TRIES, phases=[Phase.generate])
            seed(0)(chosen(given(cases, st.sampled_from([True, True, True, False]))(send)))()
    finally:
        for signal in (request_started, request_finished):
            signal.connect(close_old_connections)
    assert not faults, "\n\n".join(map(": ".join, faults.items()))
    assert len(operations) > 100
    assert statuses >= {200, 201, 204, 400, 404}
