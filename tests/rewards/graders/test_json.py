import json
from random import Random
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import grade, read_jsonl

KEYS = [{"name": "a", "type": "integer"}, {"name": "b", "presence": "optional"}]


@pytest.mark.parametrize(
    ("reply", "settings", "value"),
    [
        ('Here: {"a": 1}', {"keys": KEYS}, 1),
        ('Here: {"a": 1}', {"keys": KEYS, "json_only": True}, 0),
        ('{"a": true}', {"keys": KEYS}, 0),
        ('{"a": 1, "c": 2}', {"keys": KEYS}, 0),
        ('[{"a": 1}, {}]', {"keys": KEYS, "list_of_objects": True}, 0),
        ("[1, 2]", {"schema": {"type": "array", "maxItems": 2}}, 1),
        ('[{"a": 1}, {"a": true}, [1]]', {"schema": {"uniqueItems": True}}, 1),
        ('[{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]', {"schema": {"uniqueItems": True}}, 0),
        ('{"a": 1, "a": 2}', {}, None),
        ('{"a": NaN}', {}, None),
        ("19.99", {"schema": {"multipleOf": 0.01}}, 1),
        pytest.param("1" * 400, {"schema": {"multipleOf": 0.07}}, 0, id="too large for a float"),
        ("[1]", {"schema": {"items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"const": 1}}}}, 1),
    ],
)
def test_schema(reply, settings, value):
    assert grade("json_schema", reply, **settings).value == value


def test_a_schema_never_fetches_what_it_refers_to(standin):
    standin.verify_request = lambda *_: standin.requests.append("a connection")
    found = grade("json_schema", "1", columns={"s": {"$ref": standin.url}}, schema={"column": "s"})
    assert (found.status, "which is not in it" in found.explanation) == ("error", True)
    assert standin.requests == []


def fields(target, answer, **settings):
    return grade("json_fields", json.dumps(answer), json.dumps(target), **settings)


PAIR = [{"n": "a", "q": 1}, {"n": "b", "q": 2}]


@pytest.mark.parametrize(
    ("target", "answer", "settings", "value"),
    [
        ({"a": "x", "b": "", "c": None, "d": []}, {"a": "", "b": "", "c": None, "d": []}, {}, 0),
        ({"a": "x"}, {}, {"score": "f1"}, 0),
        ({"a": None}, {}, {}, 1),
        ({"a": "New  York", "b": 1}, {"a": "new york", "b": 2}, {}, 0.5),
        ({"a": 1, "b": 3}, {"a": True, "b": "3"}, {}, 0),
        ({"a": "x"}, {"a": "x", "b": "invented"}, {}, 0.5),
        ({"a": "x"}, {"a": "x", "b": "invented"}, {"score": "f1"}, 2 / 3),
        ({"a": "x"}, {"a": ["x", "y", "z", "x"]}, {}, 0.25),
        (PAIR, PAIR[::-1], {}, 1),
        (PAIR, [PAIR[0], PAIR[0]], {}, 0.5),
        (PAIR, [{"n": "a", "q": 2}, {"n": "b", "q": 1}], {}, 0.5),
        (
            {"a": 3.5},
            {"a": "$3.52"},
            {"fields": [{"path": "a", "compare": "number", "tolerance": 0.05}]},
            1,
        ),
        ({"A": "5 kg"}, {"A": "5 g"}, {"fields": [{"path": "a", "compare": "number"}]}, 0),
        ({"a": "colour"}, {"a": "color"}, {"fields": [{"path": "a", "compare": "similar"}]}, 1),
        ({"a": "X"}, {"a": "x"}, {"fields": [{"path": "a", "compare": "exact"}]}, 0),
        ({"a": {"x": 1}, "b": 1}, {"a": {"x": 1}}, {"fields": [{"path": "a", "weight": 3}]}, 0.75),
        ({"a": 1, "b": 1}, {"a": 1, "b": 2}, {"fields": [{"path": "b", "weight": 0}]}, 1),
    ],
)
def test_fields(target, answer, settings, value):
    assert fields(target, answer, **settings).value == pytest.approx(value)


def test_the_explanation_gives_the_arithmetic_and_each_fault():
    found = fields(PAIR, [{"n": "b", "q": 9}], score="f1", fields=[{"path": "n", "weight": 3}])
    assert (found.value, found.explanation.split("\n")) == (
        0.5,
        [
            "F1 = 2 × 3 right / (4 given + 8 expected), by weight.",
            'n (record 1): missed "a".',
            "q (record 1): missed 1.",
            "q (record 2): 9, not 2.",
        ],
    )


def test_counts_by_field_include_what_a_broken_reply_missed():
    found = fields({"items": PAIR}, {"items": [{"n": "a", "q": 9}]})
    assert found.details["fields"] == {"items.n": [1, 1, 2], "items.q": [0, 1, 2]}
    broken = grade("json_fields", '{"a": ', '{"a": 1}')
    assert (broken.status, broken.details["fields"]) == ("failed", {"a": [0, 0, 1]})


RECORDS = st.lists(
    st.dictionaries(st.sampled_from("abc"), st.sampled_from([1, 2, "x", None])), max_size=4
)


@given(RECORDS, RECORDS, st.randoms(), st.sampled_from(["share", "f1"]))
def test_the_order_of_records_never_matters(target, answer, random, score):
    value = fields(target, answer, score=score).value
    random.shuffle(answer)
    assert fields(target, answer, score=score).value == pytest.approx(value)
    assert fields(target, target[::-1], score=score).value == 1


def orders(count):
    return [
        {"id": n, "name": f"Customer {n * 7919}", "price": n / 4, "tags": [f"t{n % 7}", "new"]}
        for n in range(1, count + 1)
    ]


@pytest.mark.parametrize("count", [60, 1600])  # the second is more than one table of gains holds
def test_long_lists_are_paired_as_well_as_short_ones(count):
    target = orders(count)
    answer = [{**record, "name": "?", "tags": record["tags"][::-1]} for record in target]
    Random(0).shuffle(answer)
    assert fields(target, target[::-1]).value == 1
    assert fields(target, answer).value == pytest.approx(4 / 5)


def test_long_lists_are_paired_by_values_that_are_only_near():
    target = [{"name": r["name"], "price": r["id"]} for r in orders(100)]
    answer = [{"name": f"{r['name']}.", "price": f"${r['price']}.01"} for r in target[::-1]]
    rules = [
        {"path": "name", "compare": "similar", "tolerance": 0.1},
        {"path": "price", "compare": "number", "tolerance": 0.01},
    ]
    assert fields(target, answer, fields=rules).value == 1


@given(RECORDS, RECORDS, st.sampled_from(["text", "number"]))
def test_both_ways_of_pairing_give_the_same_value(target, answer, compare):
    rules = [{"path": "a", "compare": compare, "weight": 2}]
    value = fields(target, answer, fields=rules).value
    with mock.patch("rewards.parsing.structured.alignment.FEW", 0):
        assert fields(target, answer, fields=rules).value == pytest.approx(value)


def test_published_extractions(public_data):
    rows = read_jsonl(public_data / "tasks/extraction/nerre_general_gpt3_run0.jsonl")
    found = [grade("json_fields", row["llm_completion"], row["completion"]) for row in rows]
    assert [measurement.status for measurement in found].count("ok") == 61
    equal = [
        row["llm_completion"].strip() == row["completion"].replace("END", "").strip()
        for row in rows
    ]
    assert [m.value for m, same in zip(found, equal, strict=True) if same] == [1] * 21
