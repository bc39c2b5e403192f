import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from environments.common.errors import InputError
from webapp.api import list_limits


class Inner(BaseModel):
    ids: list[object] = Field([], max_length=2)


class Body(BaseModel):
    items: list[object] | None = Field(None, max_length=3)
    filter: Inner | None = None
    other: object = None


TEXT = st.text('"\\,[]{}: é\n', max_size=6) | st.sampled_from(["items", "ids", "filter"])
VALUES = st.recursive(
    TEXT | st.integers(),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(TEXT, inner, max_size=5),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=60)
@given(st.lists(VALUES, max_size=5), st.lists(VALUES, max_size=3), VALUES)
def test_it_refuses_just_the_lists_that_are_too_long(items, ids, other):
    text = json.dumps({"other": other, "items": items, "filter": {"ids": ids}})
    if len(items) > 3 or len(ids) > 2:
        with pytest.raises(InputError, match="items: " if len(items) > 3 else "filter.ids: "):
            list_limits.check(text, Body)
    else:
        list_limits.check(text, Body)


def test_a_list_without_a_limit_of_its_own_has_the_body_s(monkeypatch):
    monkeypatch.setattr(list_limits, "MAX_VALUES", 10)
    with pytest.raises(InputError, match="more than 10 values"):
        list_limits.check(json.dumps({"other": [[0] * 4] * 4}), Body)


@pytest.mark.parametrize(
    ("path", "start", "cause"),
    [
        ("score/", '{"attempts": [', "attempts: should have at most 20,000 items"),
        ("versions/", '{"tasks": [', "tasks: should have at most 20,000 items"),
        ("tasks/bulk/", '{"tasks": {"ids": [', "tasks.ids: should have at most 900 items"),
    ],
)
def test_a_route_refuses_before_it_has_parsed_the_body(api, environment, path, start, cause):
    never_ends = start + "{}," * 20_001
    assert cause in api("post", f"environments/{environment.pk}/{path}", never_ends, 400)["detail"]
