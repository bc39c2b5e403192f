"""`number` and `math` must agree on whatever is a plain number."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import grade, read_jsonl

RIGHT = [
    *(("1,000", a) for a in ("1000", "$1,000.00", "**1000**", "1000.", "1000 dollars", "1e3")),
    ("1,000", r"\boxed{1{,}000}"),
    ("1000", "The answer is 1000."),
    ("1/2", "0.5"),
    ("1/2", r"\frac12"),
    ("1.5", r"1\frac{1}{2}"),
    ("-5", "−5"),
    ("-5", "-$5"),
    ("5 m", "5 meters"),
    ("5 m", "5"),
    ("25", "25 m^2"),
    ("10", r"10\%"),
    ("42", "x = 42"),
    ("10000", r"\boxed{10\,000}"),
    *(("12", a) for a in ("**12**.", "A: **12**.", "The answer is **12**.", "**Answer:** 12")),
    ("$5", "5 dollars"),
    ("25°C", "25 degrees"),
]
WRONG = [
    ("11", "711"),
    *(("42", a) for a in ("41 or 42", "not 42", "-42", "4.2", "It could be 40, 41 or 42")),
    *(("42", a) for a in ("The answer is not 42", "42 or more", "at least 42", "42 million")),
    *(
        ("42", a)
        for a in ("42x", "x+42", r"\sqrt{42}", r"42\pi", r"\boxed{41, 42}", "$41$ or $42$")
    ),
    ("42", r"\boxed{\text{not } 42}"),
    ("10", "10+John's age"),
    *(("12", a) for a in (r"\boxed{12\text{, 13, 14}}", r"12\text{ and 13}", "12 is wrong")),
    *(("18", a) for a in (r"\$18 \text{ Million}", "18k", "$18 bn", "18 and a half", "\u201118")),
    *(("2", a) for a in (r"2 \times 2", "2-2", "2 2")),
    *(("18", a) for a in ("18M", "18+", "18 ½", "18i", "e^{18}", "18 or nineteen")),
    ("510", r"10\,500"),
    ("5 J", "5 kJ"),
    ("5 MB", "5 GB"),
    ("25°C", "25°F"),
    ("5 m", "5 m or 5 km"),
    ("5 m", "5 km"),
    (r"5\text{ m}", r"\boxed{5\text{ km}}"),
    ("0.0000001", "0.0000002"),
    ("1000000000000000001", "1000000000000000002"),
    ("1/3", "0.333333"),
    ("0.1", "0.1%"),
    ("1", "1e3"),
    ("12", r"\boxed{3 \times 4}"),
]


@pytest.mark.parametrize("grader", ["number", "math"])
@pytest.mark.parametrize(("target", "answer"), RIGHT)
def test_right(grader, target, answer):
    assert grade(grader, answer, target).value == 1


@pytest.mark.parametrize("grader", ["number", "math"])
@pytest.mark.parametrize(("target", "answer"), WRONG)
def test_wrong(grader, target, answer):
    assert grade(grader, answer, target).value == 0


@pytest.mark.parametrize(
    ("target", "answer", "value"),
    [
        (r"2\sqrt{2}", r"\boxed{2}", 0),
        (r"2\sqrt{2}", r"\boxed{\sqrt{8}}", 1),
        (r"2\sqrt{2}", "2*sqrt(2)", 1),
        ("1/2^99", "1/2^98", 0),
        (r"\frac{1}{2^{99}}", r"\boxed{\frac{1}{2^{98}}}", 0),
        (r"\frac{1}{2^{99}}", r"\boxed{2^{-99}}", 1),
        ("(1/2^{99},1)", "(1/2^{98},1)", 0),
        ("(1,2)", "(2,1)", 0),
        ("x^2+2x+1", "(x+1)^2", 1),
        ("42", r"\boxed{41}, no: \boxed{42}", 1),
        ("yes", "Yes", 1),
        (r"\text{no}", "No", 1),
        *(("12", a, 1) for a in ("f(3)=12", "AB=12", r"\angle A = 12^\circ", "€12")),
        *(("12", a, 1) for a in (r"\text{12 apples}", r"12\ \text{m}/\text{s}")),
        *(("12", a, 0) for a in ("x=13=12", "x >= 12", "12_3")),
        ("100,200", "100, 200", 0),
        ("1, 2", "x = 2, x = 1", 1),
        ("1", "x = 2, x = 1", 0),
        (r"\frac{1}{2}", r"x = \frac{1}{2} = 0.5", 1),
        ("2(x+1)", "2x+1", 0),
        ("(-2)^n", "-2^n", 0),
        (r"\text{(B)}", "B", 1),
        (r"2\sqrt{3}", r"2\sqrt{3}\mathrm{i}", 0),
        ("3+4i", r"3+4\mathrm{i}", 1),
        ("2R", "2 R", 1),
        ("4abc", "4 abc", 1),
        ("R-r", "r-R", 0),
        ("R-r", "-r+R", 1),
        (r"4:30\text{ p.m.}", r"4:30\text{ a.m.}", 0),
        ("52_8", "52_9", 0),
        ("0", "e^{-200}", 0),
        ("(1,2)", r"\{1,2\}", 0),
        pytest.param("1", "1" + ",000" * 1500, 0, id="a repetition loop"),
        (r"\text{east}", "seat", 0),
    ],
)
def test_formulas(target, answer, value):
    assert grade("math", answer, target).value == value


def test_every_math_500_solution_matches_its_own_answer_and_no_different_one(public_data):
    rows = read_jsonl(public_data / "tasks/math/math500_test.jsonl")
    assert sum(grade("math", row["solution"], row["answer"]).value for row in rows) == 500
    pairs = pairwise(rows)
    alike = [
        (a["answer"], b["answer"])
        for a, b in pairs
        if grade("math", a["solution"], b["answer"]).value
    ]
    assert sorted(alike) == [("3", "3"), ("5", "x=5"), ("7", "7")]


@pytest.mark.parametrize(
    ("target", "answer"),
    [
        *(("18", a) for a in ("=> 18", "-> 18", "The amount left over $18", "It adds up to 18")),
        ("18", "The eggs she did not sell total 18"),
        ("$5", "5 US dollars"),
        ("5 hours", "5 more hours"),
        ("5 cows", "5 animals"),
        ("18000", "18k"),
        ("1.5", "1½"),
        ("18", "_18_"),
        ("18", "USD18"),
    ],
)
def test_a_number_is_found_in_ordinary_wording(target, answer):
    assert grade("number", answer, target).value == 1


def test_tolerances():
    assert grade("number", "3.2", "3.1", tolerance=0.1).value == 1
    assert grade("number", "3.21", "3.1", tolerance=0.1).value == 0
    assert grade("number", "101", "100", relative_tolerance=0.01).value == 1
    assert grade("math", "0.333", "1/3", relative_tolerance=0.01).value == 1


def test_a_bad_target_is_an_error_even_where_there_is_no_answer():
    assert grade("number", "", "3,5").status == "error"
    assert grade("number", "1", None).explanation == "The task has no target."


@given(
    st.integers(-(10**12), 10**12),
    st.integers(-3, 3),
    st.sampled_from(["{}", "{:,}", "**{:,}**", "{}.00", "{} apples."]),
)
def test_an_integer_is_right_exactly_when_it_is_equal(number, off, spelling):
    assert grade("number", spelling.format(number + off), str(number)).value == (off == 0)
