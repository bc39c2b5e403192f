import json

import pytest
from django.test import Client

from webapp.accounts import tokens
from webapp.accounts.access import Access
from webapp.review import bringing
from webapp.runs.importing import Names


@pytest.fixture
def bring(project, tmp_path):
    """Imports paths, or lists of records as files of lines."""

    def do(*given, **names):
        paths = []
        for each in given:
            if isinstance(each, list):
                path = tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
                path.write_text("\n".join(map(json.dumps, each)))
            paths.append(path if isinstance(each, list) else each)
        named = [(path, path.name) for path in paths]
        return bringing.bring(Access.of(None, project), named, Names(**names)).run

    return do


@pytest.fixture
def person(project, member, api_with):
    """A member's API, with their signed-in client as `pages`."""

    def make(name, role="reviewer"):
        user = member(role, name)
        call = api_with(tokens.create(project, user, "tests")[1])
        call.pages = Client()
        call.pages.force_login(user, "django.contrib.auth.backends.ModelBackend")
        return call

    return make


@pytest.fixture
def run(environment, recorded):
    """Three tasks, each with a right attempt and a wrong one: rollouts 0 to 5 of `ids`."""
    return recorded(environment, {n: [f"A: {n + 1}", f"It is done.\nA: {n}0"] for n in (1, 2, 3)})


@pytest.fixture
def ids(run):
    return list(run.rollouts.order_by("id").values_list("id", flat=True))
