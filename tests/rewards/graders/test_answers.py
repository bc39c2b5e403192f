"""Answers as models write them: those that must be paid, and those that must not."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.grader_spec import GraderSpec
from rewards.grading.measure import measure_here
from tests.agents import measure, task_with
from tests.samples import grade, read_jsonl

TABLES = Path(__file__).parent / "answers"


def test_every_reported_case_gives_its_right_value(runtime):
    misgraded = []
    for case in read_jsonl(TABLES / "reported.jsonl"):
        task = task_with(target=case["target"])
        spec = GraderSpec(**case["grader"])
        if spec.needs_context:
            found = measure(runtime, case["grader"], [Step(case["completion"])], task, tools=[])
        else:
            found = grade(spec.type, case["completion"], case["target"], **spec.settings)
        if found.status == "error" or (found.value or 0) != case["right"]:
            misgraded.append((case["kind"], case["completion"], found.explanation))
    assert misgraded == []


def read_table(name):
    """Lines of `target ¦ + or - ¦ answer ¦ answer …`. ⏎ is a line break."""
    for line in (TABLES / name).read_text().splitlines():
        if line.strip() and not line.startswith("# "):
            target, sign, *answers = (cell.strip().replace("⏎", "\n") for cell in line.split("¦"))
            yield from ((target, answer, sign == "+") for answer in answers)


def misread(name, grader, form="{}", **settings):
    found = []
    for target, answer, is_right in read_table(name):
        measurement = grade(grader, form.replace("{}", answer), target, **settings)
        if measurement.status == "error" or (measurement.value == 1) != is_right:
            found.append(f"{target} ¦ {answer} ¦ {measurement.explanation}")
    return "\n".join(found)


BOXED = "Some working, with 3 steps.\n\nThe answer is $\\boxed{{}}$."


@pytest.mark.parametrize(
    ("name", "grader", "form", "extract"),
    [
        ("numbers.txt", "number", "{}", None),
        ("numbers.txt", "math", "{}", None),
        ("numbers.txt", "number", BOXED, {"boxed": True}),
        ("numbers.txt", "math", BOXED, None),
        ("formulas.txt", "math", BOXED, None),
        ("formulas.txt", "math", "**Answer:** ${}$", {"after": "Answer:"}),
        ("boxes.txt", "math", "{}", None),
        ("boxes.txt", "math", "{}", {"boxed": True}),
        ("markers.txt", "number", "So 3 + 4 is 7.\n{}", {"after": "Answer:"}),
        ("markers.txt", "math", "{}", {"after": "Answer:"}),
        ("markers.txt", "exact", "{}", {"after": "Answer:"}),
        ("choices.txt", "choice", "{}", None),
        ("json.txt", "json_fields", "{}", None),
    ],
)
def test_answers_by_kind(name, grader, form, extract):
    assert not misread(name, grader, form, extract=extract)


@pytest.mark.parametrize("grader", ["number", "exact"])
def test_hedged_boxes_fail_in_any_grader(grader):
    for target, answer, is_right in read_table("boxes.txt"):
        if target == "7":
            found = grade(grader, answer, target, extract={"boxed": True})
            assert (found.value == 1) == is_right, answer


def asked(grader, prompt, reply, target, **settings):
    task = Task(id="1", prompt=prompt, target=target)
    trajectory = Trajectory("", prompt, [Step(reply)], "finished")
    return measure_here((GraderSpec(type=grader, **settings), task, trajectory))


@pytest.mark.parametrize(
    ("grader", "prompt", "reply", "target", "value"),
    [
        ("math", "Find $m + n$.", r"\boxed{m+n=12}", "12", 1),
        ("math", "If $m+n=12$ and $m=0$, find n.", r"\boxed{m+n=12}", "12", 0),
        ("math", "What is $x^2$?", r"\boxed{x^2 = 12}", "12", 1),
        ("math", "Solve $x^2 - 144 = 0$.", r"\boxed{x^2 = 12}", "12", 0),
        *((g, "What percent is lost?", "0.25%", "0.25", 1) for g in ("math", "number")),
        *((g, "What percent is lost?", "25%", "0.25", 0) for g in ("math", "number")),
        *((g, "How many dozen eggs?", "7 dozen", "7", 1) for g in ("math", "number")),
        *((g, "How many dozen eggs?", "84", "7", 0) for g in ("math", "number")),
        ("choice", "Pick.\n0) a\n1) b\n2) c", "Answer: 0", "0", 1),
        ("choice", "Pick.\nA) a\nB) b\nC) c", "Answer: C", "2", None),
    ],
)
def test_the_question_settles_what_an_answer_means(grader, prompt, reply, target, value):
    assert asked(grader, prompt, reply, target).value == value


@pytest.mark.parametrize(("reply", "value"), [("2", 1), ("Zinc", 1), ("2) Zinc", 1), ("1", 0)])
@pytest.mark.parametrize(("target", "kind"), [("2", "letter or text"), ("1", "index from 0")])
def test_numbered_options_with_texts(reply, value, target, kind):
    settings = {"options": ["Iron", "Zinc"], "target_is": kind}
    assert asked("choice", "Which?\n1. Iron\n2. Zinc", reply, target, **settings).value == value


def test_a_target_that_is_a_letter_and_another_options_text_is_ambiguous():
    groups = ["O", "A", "B", "AB"]
    found = grade("choice", "A", "A", options=groups)
    assert (found.status, "ambiguous" in found.explanation) == ("error", True)
    assert grade("choice", "A", "A", options=groups, target_is="letter").value == 1
    assert grade("choice", "B) A", "A", options=groups, target_is="text").value == 1
    assert grade("choice", "A) O", "A", options=groups, target_is="text").value == 0
    assert grade("choice", "A", "A", options=["A", "B"]).value == 1


@pytest.mark.parametrize(
    ("grader", "target", "right", "wrong"),
    [
        ("exact", ["NYC", "New York"], ["NYC", "New York", '["NYC", "New York"]'], ["NYC, Rome"]),
        ("exact", "['NYC', 'New York']", ["New York"], ["Boston"]),
        ("exact", [1, 2, 3], ["[1, 2, 3]"], ["1"]),
        ("contains", ["NYC", "New York", ""], ["It is New York."], ["Boston"]),
        ("similarity", ["NYC", "New York"], ["new york"], ["Rome"]),
        ("number", [2, 2.5], ["2", "2.50"], ["3", "2 or 2.5"]),
        ("number", ["1,000", "1024"], ["1000"], ["1"]),
        ("math", [r"\frac{1}{3}", "0.33"], ["1/3", "0.33"], ["0.3"]),
        ("math", [1, 2], ["[1, 2]", r"1 \le x \le 2"], ["1", "2"]),
        ("choice", ["A", "C"], ["A", "Answer: C"], ["B", "A or B"]),
        ("json_fields", ["a", "b"], ['["b", "a"]'], ['["a"]']),
    ],
)
def test_a_list_of_accepted_targets(grader, target, right, wrong):
    assert [reply for reply in right + wrong if grade(grader, reply, target).value == 1] == right


@pytest.mark.parametrize(
    "huge",
    [
        *("9^{9^{9^9}}", "10^{10^{10}}", "(10^{9})!", "2^{2^{100}}", "e^{e^{e^{100}}}"),
        *(r"\binom{100000000}{50000000}", r"\gcd(9^{9^9},3)", r"\sum_{k=1}^{10^9} k^k"),
        *(r"[1, 9^{9^9}] \cup \{0\}", r"(9^{9^9}, 1)", r"9^{9^9}\%", r"9^{9^9} \approx 6.67"),
    ],
)
def test_what_is_too_large_to_work_out_is_compared_as_written(huge):
    """In this process nothing limits the time, so working one out would hang."""
    for target in ("6.67", "x > 1", "(1, 1)"):
        found = grade("math", rf"\boxed{{{huge}}}", target)
        assert found.status == "failed" or found.value == 0
    assert grade("math", rf"\boxed{{{huge}}}", huge).value == 1


@given(st.lists(st.integers(-99, 99), min_size=2, max_size=4, unique=True), st.randoms())
def test_several_values_are_right_in_any_order_but_only_if_all_are_there(values, random):
    target = ", ".join(map(str, values))
    random.shuffle(values)
    boxes = [rf"$\boxed{{{value}}}$" for value in values]
    assert grade("math", " and ".join(boxes), target).value == 1
    assert grade("math", " and ".join(boxes[1:]), target).value == 0
    assert grade("math", " or ".join([r"$\boxed{100}$", *boxes]), target).value == 0


def test_right_answers_that_rule_checkers_are_known_to_miss(public_data):
    rows = json.loads((public_data / "tasks/math/hardverify_even.json").read_text())

    def paid(key):
        return sum(
            grade("math", f"\\boxed{{{r[key]}}}", r["ground_truth"]).value == 1 for r in rows
        )

    assert paid("fn_output") >= 95
    assert paid("tn_output") == 1  # that one is the target's set in another order


@pytest.mark.parametrize("grader", ["number", "math"])
@pytest.mark.parametrize(
    ("prompt", "reply", "value"),
    [
        ('Answer after "####".', "7 boxes of 22, less 2.\n#### 152", 1),
        ('Answer after "####".', "7 boxes of 22 make 152.\n#### 154", 0),
        ('Answer after "####".', "#### 151\n#### 152", 0),
        ('Answer after "####".', "#### 152\nOr rather 151.", 0),
        ("Give only the number.", "7 boxes of 22, less 2.\n#### 152", 0),
    ],
)
def test_a_mark_that_the_prompt_asks_for_is_read(grader, prompt, reply, value):
    assert asked(grader, prompt, reply, "152").value == value
