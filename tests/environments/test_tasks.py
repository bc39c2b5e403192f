import pytest
from hypothesis import given
from hypothesis import strategies as st

from environments.common.text import make_storable
from environments.tasks import Task


@pytest.mark.parametrize(
    ("prompt", "target", "holds"),
    [
        ("Is it 11?", "11", True),
        ("It is PARIS.", "Paris", True),
        ("答案是北京吗", "北京", True),
        ("Take 711, -11, 1.11 and 11,000.", "11", False),
        ("A comparison.", "Paris", False),
        ("A) one B) two", "B", False),
        ("No target.", None, False),
    ],
)
def test_a_prompt_holds_its_target_only_as_a_whole(prompt, target, holds):
    assert Task(id=1, prompt=prompt, target=target).holds_target is holds


def test_values_are_read_as_people_type_them():
    task = Task(id=7.0, prompt="?", target=42, split=" Held-Out ", tags="a, b;a", reference="x")
    assert (task.id, task.target, task.split, task.tags) == ("7", "42", "held_out", ("a", "b"))
    assert task.reference.completion == "x"


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_becomes_storable_at_the_same_length(text):
    stored = make_storable(text)
    assert len(stored) == len(text)
    assert b"\x00" not in stored.encode()
