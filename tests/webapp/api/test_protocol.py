import inspect
import io
import sys
from collections import defaultdict
from typing import get_args, get_type_hints

import pytest
from django.core.management import call_command
from pydantic import BaseModel

from tests.samples import BREVITY, REWARD
from webapp.api import urls


@pytest.mark.either_database
def test_the_openapi_schema_is_valid_and_complete():
    output = io.StringIO()
    call_command("spectacular", "--validate", "--fail-on-warn", stdout=output)
    assert "/api/v1/environments/{id}/score/" in output.getvalue()


def test_the_main_job(api, work):
    tasks = [
        {"id": "a/1", "prompt": "One and one?", "target": 2, "reference": {"completion": "A: 2"}}
    ]
    made = api("post", "environments/", {"name": "Sums", "tasks": tasks, "reward": REWARD})
    assert (
        made["latest"]["formula"] == "1 × correct + 0.1 × brevity (if correct); 0 if format fails"
    )
    run = api("post", "runs/", {"environment": made["id"], "policy": "reference", "group_size": 2})
    work()
    assert api("get", f"runs/{run['id']}/")["mean_reward"] == 1.1
    first = api("get", f"runs/{run['id']}/rollouts/", {"page_size": 1})
    assert (first["count"], first["next"].endswith("page=2&page_size=1")) == (2, True)
    api("delete", f"runs/{run['id']}/")
    assert api("get", "runs/")["count"] == 0


def test_what_the_api_returns_it_takes_back_unchanged(api, environment):
    path = f"environments/{environment.pk}/"
    latest = api("get", path)["latest"]
    same = {
        "reward": latest["reward"],
        "harness": latest["harness"],
        "tasks": api("get", f"{path}tasks/")["results"],
    }
    assert api("post", f"{path}versions/", same)["number"] == 1


def test_scoring(api, environment):
    chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "A: 9"}]
    attempts = [{"task": 1, "completion": "A: 2"}, {"task": "2", "messages": chat}]
    path = f"environments/{environment.pk}/score/"
    first, second = api("post", path, {"attempts": attempts})["results"]
    assert (first["task"], first["reward"], second["task"], second["reward"]) == (1, 1.1, "2", 0)
    assert second["parts"]["correct"] == {
        "status": "ok",
        "value": 0,
        "explanation": "9 is not the target, 3.",
        "extracted": "9",
        "contribution": 0,
    }
    draft = {"parts": [{"name": "short", "weight": 3, "grader": BREVITY}]}
    assert api("post", path, {"attempts": attempts, "reward": draft})["results"][1]["reward"] == 3


def test_a_stale_save_is_a_conflict(api, environment):
    path = f"environments/{environment.pk}/versions/"
    api("post", path, {"harness": {"system": "First"}, "base_version": 1})
    refusal = api("post", path, {"harness": {"system": "Second"}, "base_version": 1}, status=409)
    assert "changed the harness" in refusal["detail"]


@pytest.mark.parametrize(
    ("path", "body", "detail"),
    [
        ("score/", "{broken", "The request body: not valid JSON"),
        ("score/", b"\xff", "The request body: not UTF-8"),
        ("score/", "[" * 100_000, "The request body: nested more than 64"),
        ("score/", "[1]", "should be a set of keys and values"),
        ("score/", {"attempts": [{"task": 99, "completion": ""}]}, "There is no task “99”"),
        ("score/", {"attempts": [{"task": 1}]}, "attempts.0: needs “completion”"),
        ("score/", {"attempts": [], "version": 10**30}, "There is no version"),
        ("versions/", {"rewrd": {}}, "rewrd: unknown key"),
        (
            "versions/",
            {"tasks": [{"id": 1, "prompt": "a"}, {"id": 1, "prompt": "b"}]},
            "Two tasks have the id",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_its_cause(api, environment, path, body, detail):
    assert (
        detail in api("post", f"environments/{environment.pk}/{path}", body, status=400)["detail"]
    )


def test_no_two_models_share_a_name_in_the_schema():
    """One would stand for the other there."""
    seen = defaultdict(set)

    def visit(kind):
        if (
            inspect.isclass(kind)
            and issubclass(kind, BaseModel)
            and kind not in seen[kind.__name__]
        ):
            seen[kind.__name__].add(kind)
            for field in kind.model_fields.values():
                visit(field.annotation)
        for argument in get_args(kind):
            visit(argument)

    modules = (m for name, m in list(sys.modules.items()) if name.startswith("webapp.api."))
    for function in (f for m in modules for f in vars(m).values() if inspect.isfunction(f)):
        for kind in get_type_hints(function).values() if hasattr(function, "rank") else ():
            visit(kind)
    assert len(seen) > len(urls.urlpatterns)
    assert {name: kinds for name, kinds in seen.items() if len(kinds) > 1} == {}
