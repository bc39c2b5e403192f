import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from environments.trajectory import Step, Stop
from rewards.grader_spec import GraderSpec
from rewards.graders import grader_types
from rewards.graders.base import TextGrader
from tests.samples import BREVITY, grade

PICK_B = [
    *("B) Washington, D.C.", "答案是B"),
    *(
        "Answer: B\nOption A is wrong.",
        "The answer is B (vitamin A).",
        "Berlin (A) is not it, so the answer is B.",
    ),
    *("B) Vitamin C", "B. John F. Kennedy", "B) I and II only", "B: 37 °C", "b) Paris"),
    *("Option B best describes it", "The statement that is NOT true is (B)", "Answer: B. Plan A"),
]
HEDGE_B = [
    "I don't believe the answer is B.",
    "If the answer is B, no.\nSo the correct choice is A.",
    "The answer is B.\nWait. It should be A.",
    "The answer is B.\nOr C.",
    "B or c",
    "Answer: A with B as runner-up",
    "The answer is B or C",
    "Answer: B, C",
    "I don't think the answer is B",
    "A but maybe B",
    "A could be right, or B",
    "(B) or (C)",
    "B) one\nC) two",
    "B. Or C.",
]
NEEDS = {
    "regex": {"pattern": "1"},
    "length": {"full_until": 5, "zero_at": 50},
    "checklist": {"items": ["1"]},
    "choice": {"options": ["1", "2"]},
}


@pytest.mark.parametrize(
    ("extract", "reply", "extracted"),
    [
        ({"after": "A:"}, "A: one\nA: two \nThanks", "two"),
        ({"after": "A:"}, "A: one\nA:\ntwo", "two"),
        ({"after": "A:"}, "**A:** two", "two"),
        ({"after": "#### "}, "####  two", "two"),
        ({"after": "####"}, "####\ntwo", "two"),
        ({"after": "The answer is"}, "So the **answer** is: two", "two"),
        ({"after": "答案："}, "**答案**:\ntwo", "two"),
        ({"tag": "answer"}, '<Answer final="yes">two</Answer >', "two"),
        ({"json": "a"}, '{"a": "two"}\nMissing fields are `{}`, and ["y"] is a list.', "two"),
        ({"after": "A:"}, "<think>A: one</think>two", None),
        ({"tag": "answer"}, "<answer>one</answer><answer>\ntwo\n</answer>", "two"),
        ({"tag": "answer"}, "<answer>one</answer><answer>two", None),
        ({"boxed": True}, r"\boxed{1}, no: \boxed{\frac{1}{2}}", r"\frac{1}{2}"),
        ({"boxed": True}, r"\boxed{1} \boxed{2", None),
        ({"regex": r"is (\w+)"}, "it is one, it is two", "two"),
        ({"json": "$.a.b[-1]"}, 'So: ```json\n{"a": {"b": ["one", "two"]}}\n``` [1]', "two"),
        ({"json": "a"}, '{"a": "one"} or {"a": "two",}', None),
        ({"json": "a"}, '{"outer": {"a": "one"}', None),
    ],
)
def test_only_the_last_slot_counts(extract, reply, extracted):
    measurement = grade("exact", reply, "two", extract=extract)
    assert measurement.extracted == extracted
    assert measurement.status == ("ok" if extracted else "failed")


@pytest.mark.parametrize(
    ("type_", "reply", "target", "settings", "value"),
    [
        ("exact", " New\n York ", "New York", {}, 1),
        ("exact", "paris", "Paris", {}, 0),
        ("exact", "**paris.**", "Paris", {"ignore_case": True, "ignore_marks": True}, 1),
        ("exact", "NYC", "New York", {"also": ["NYC"]}, 1),
        ("contains", "It is PARIS.", "Paris", {}, 1),
        ("contains", "711", "11", {}, 0),
        ("contains", "711", "11", {"whole_words": False}, 1),
        ("regex", "x\nA: 1", None, {"pattern": "(?m)^A: "}, 1),
        ("regex", "12x", None, {"pattern": r"\d+", "full_match": True}, 0),
        ("choice", "(b)", "B", {}, 1),
        ("choice", "I think the answer is **B**. A cat would agree.", "B", {}, 1),
        ("choice", "A or B", "B", {}, 0),
        ("choice", "It is not B", "B", {}, 0),
        *(("choice", reply, "B", {}, 1) for reply in PICK_B),
        *(("choice", reply, "B", {}, 0) for reply in HEDGE_B),
        ("choice", "The answer is Vitamin C", "B", {"options": ["Iron", "Vitamin C", "Zinc"]}, 1),
        ("choice", "Iron or Zinc", "A", {"options": ["Iron", "Zinc"]}, 0),
        ("tags", "Hm.</think><answer>1</answer>", None, {}, 0),
        ("tags", "Hm.</think><answer>1</answer>", None, {"opened_already": True}, 1),
        ("choice", "B. Vitamin A", "vitamin a", {"options": ["Iron", "Vitamin A"]}, 1),
        ("choice", "iron", "0", {"options": ["Iron", "Zinc"], "target_is": "index from 0"}, 1),
        ("tags", "<think>a\nb</think>\n<answer>\n1\n</answer>", None, {}, 1),
        ("tags", "<think>use <answer></think><answer>1</answer>", None, {}, 1),
        ("tags", Step("<answer>1</answer>", reasoning="Hm."), None, {}, 1),
        ("tags", "<think>a</think><answer>1</answer><answer>2</answer>", None, {}, 0),
        ("tags", "<think>a</think><think>b</think><answer>1</answer>", None, {}, 0),
        ("tags", "<answer>1</answer><think>a</think>", None, {}, 0),
        ("tags", "<think> </think><answer>1</answer>", None, {}, 0),
        ("tags", "So <answer>1</answer>", None, {"tags": ["answer"], "allow_outside": False}, 0),
        ("length", "x" * 100, None, BREVITY, 1),
        ("length", "x" * 550, None, BREVITY, 0.5),
        ("length", "x" * 2000, None, BREVITY, 0),
        ("length", f"<think>{'x' * 900}</think>y", None, BREVITY, 1),
        ("length", "a b c", None, {"unit": "words", "full_until": 2, "zero_at": 2}, 0),
        (
            "length",
            Step("a", output_tokens=90),
            None,
            {"unit": "tokens", "full_until": 80, "zero_at": 100},
            0.5,
        ),
        ("similarity", "kitten", "Sitten", {}, 5 / 6),
        ("similarity", "kitten", "sitten", {"zero_below": 0.9}, 0),
        ("similarity", "c b a", "a b c", {"method": "words"}, 1),
        ("similarity", "c b a", "a b c", {"method": "word order"}, 1 / 3),
        (
            "checklist",
            "Fees apply.",
            None,
            {"items": ["fees", {"text": "risk", "weight": 3}]},
            0.25,
        ),
        ("checklist", "Fees apply.", None, {"items": ["fees", "risk"], "all_or_nothing": True}, 0),
        (
            "checklist",
            "9% sure",
            None,
            {"items": [{"text": r"\d%", "match": "pattern", "must": "not appear"}]},
            0,
        ),
    ],
)
def test_values(type_, reply, target, settings, value):
    settings = {key: item for key, item in settings.items() if key != "type"}
    assert grade(type_, reply, target, **settings).value == pytest.approx(value)


TEXT_GRADERS = [name for name, kind in grader_types().items() if issubclass(kind, TextGrader)]


@pytest.mark.parametrize("type_", TEXT_GRADERS)
@pytest.mark.parametrize("reply", [" \n", "<think>1", Step("1", stop=Stop.TOKEN_LIMIT)])
def test_no_answer_is_a_failure_for_every_grader(type_, reply):
    assert grade(type_, reply, "1", **NEEDS.get(type_, {})).status == "failed"


PIECES = [
    *'10.,-/e^{}[]":$%\\ \n()A=x٣²',
    r"\boxed{",
    r"\frac",
    "<think>",
    "</answer>",
    "9" * 5000,
    "null",
]


@pytest.mark.parametrize("type_", TEXT_GRADERS)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_no_reply_can_make_a_grader_err(type_, reply):
    if type_ == "math":
        reply = reply.replace("^", "")  # a tower needs the pool's time limit
    measurement = grade(type_, reply, "1", **NEEDS.get(type_, {}))
    assert measurement.status == "failed" or 0 <= measurement.value <= 1, measurement
    assert measurement.explanation


@pytest.mark.parametrize(
    ("type_", "settings", "cell", "value"),
    [
        ("number", {"tolerance": {"column": "My Cell"}}, "2", 1),
        ("number", {"tolerance": {"column": "my_cell"}}, "", 0),
        ("number", {"expected": {"column": "my_cell"}}, 7, 1),
        ("exact", {"also": {"column": "my_cell"}}, '["6", "7"]', 1),
        ("exact", {"also": {"column": "my_cell"}}, "6\n7", 1),
        ("exact", {"also": {"column": "my_cell"}}, "['6', '7']", 1),
        ("exact", {"also": {"column": "my_cell"}}, "['6' '7']", None),
        ("checklist", {"items": {"column": "my_cell"}}, ["7", "8"], 0.5),
        ("regex", {"pattern": {"column": "my_cell"}}, "[0-9]", 1),
        ("regex", {"pattern": "7", "extract": {"regex": {"column": "my_cell"}}}, r"\d", 1),
        ("json_schema", {"schema": {"column": "my_cell"}}, '{"type": "integer"}', 1),
        ("regex", {"pattern": {"column": "my_cell"}}, "(", None),
        ("regex", {"pattern": {"column": "other"}}, "7", None),
    ],
)
def test_any_setting_can_come_from_a_column(type_, settings, cell, value):
    measurement = grade(type_, "7", "5", {"my cell": cell}, **settings)
    assert (measurement.status, measurement.value) == ("error" if value is None else "ok", value)


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "nothing"},
        {"type": "regex"},
        {"type": "regex", "pattern": "("},
        {"type": "number", "tolerence": {"column": "x"}},
        {"type": "number", "extract": {"after": "A:", "boxed": True}},
        {"type": "length", "full_until": 9, "zero_at": 1},
        {"type": "length", "full_until": {"column": "x"}, "zero_at": -1},
        {"type": "json_schema", "schema": {"type": "thing"}},
        {"type": "json_schema", "schema": {"properties": {"a": {"$ref": "#/$defs/gone"}}}},
    ],
)
def test_bad_settings_are_refused(spec):
    with pytest.raises(ValidationError):
        GraderSpec(**spec)


def test_the_key_follows_the_config_and_not_its_spelling():
    plain = GraderSpec(type="number", tolerance=1)
    assert plain.key == GraderSpec(type="number", tolerance="1.0", relative_tolerance=0).key
    assert plain.key != GraderSpec(type="number", tolerance=2).key
