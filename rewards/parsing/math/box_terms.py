"""What stands just outside a box and changes its value: a sign, factor, power, scale or unit."""

import re

from rewards.parsing.math.boxes import box_spans
from rewards.parsing.units import is_known, unit_name

NEARBY = 80  # characters on each side of a box in which its term can go on
MAX_STEPS = 10  # of growing one term

_GROUP = r"\{[^{}]*\}"
_CONSTANT = rf"(?:\\pi\b|π|\\sqrt{_GROUP}|\\sqrt ?\d|√\d+|\\[dt]?frac{_GROUP}{_GROUP})"
_OPERAND = rf"(?:\d+(?:\.\d+)?|{_CONSTANT})"
_TIMES = r"(?: ?(?:\\times|\\cdot|\\div|\\pm|[×·÷±]) ?|[*/^])"
_SPACE = r"(?: |\\[,;!])*"
_MATH_OPENS = r"(?:=|(?<![^\s(*])\$\$?|\\[(\[])\s*"
_MATH_CLOSES = r"[ .]*(?:\$|\\[)\]])"

# In prose, a dash between spaces is punctuation, and a number before a space may be a label.
_BEFORE = [
    re.compile(rf"{pattern}\Z")
    for pattern in (
        rf"{_MATH_OPENS}(?P<part>(?:{_OPERAND} ?[-+−]?|[-−]){_SPACE})",
        rf"(?<![\w.,])(?P<part>{_OPERAND}(?:{_TIMES}|[-+−])?)",
        r"(?<![\w*)\]}-])(?P<part>[-−])",
        r"(?P<part>(?:\\pm|\\mp|±) ?)",
    )
]
_AFTER = re.compile(
    rf"\^(?:\d|\{{-?[\d./]+\}})|[²³]|{_SPACE}{_CONSTANT}|[ixyz]\b"
    rf"|(?:{_TIMES}|[-+−]){_OPERAND}| [-+−/] {_OPERAND}(?={_MATH_CLOSES})"
)
_AROUND = [
    (re.compile(rf"(?:{before})\Z"), re.compile(after))
    for before, after in (
        (rf"\\sqrt(?:\[\d\])?\{{|\\[dt]?frac{_GROUP}\{{|(?:\d+|\be)\^\{{", r"\}"),
        (r"\\[dt]?frac\{", rf"\}}{_GROUP}"),
    )
]
_SIGN_OUTSIDE_MATH = re.compile(r"(?<!\S)(?:[-−]|minus |negative )(\\?\$|\\\() ?(?=\\boxed)")
_SIGN_IN_WORDS = re.compile(r"(?:\b(?:is|answer:) (?:minus|negative) |负)(?=\\boxed)", re.I)
_EQUATION_GOES_ON = re.compile(r" ?=")
_ASKS_FOR_PART = re.compile(
    r"\b(?:coefficient|exponent|numerator|denominator|blank|in the form|expressed as|written as)\b",
    re.IGNORECASE,
)

_BOXED_NUMBER = r"\\boxed\{(?P<number>-?[\d.,]{1,30})\}(?P<closing>\$|\\\)|) ?"
_SCALE_AFTER = re.compile(
    rf"{_BOXED_NUMBER}(?P<scale>\\?%|(?:thousand|[mb]illion|trillion)\b|[万亿])"
)
_UNIT_AFTER = re.compile(
    rf"{_BOXED_NUMBER}{_SPACE}(?P<unit>\\(?:text|mathrm)\{{(?P<name>[ A-Za-z/]+)\}}"
    r"(?:\^(?:\d|\{\d\}))?)(?= ?(?:[.$]|\\[)\]]|$))",
    re.MULTILINE,
)


def with_terms_inside_boxes(reply: str, question: str) -> str:
    """ "-\\boxed{7}" says -7, and "\\boxed{7}^2" says 49.

    A box stays as it is where the question asks for a part of a term, such as a coefficient.
    """
    if "\\boxed" not in reply or _ASKS_FOR_PART.search(question):
        return reply
    reply = _SIGN_OUTSIDE_MATH.sub(r"\1 -", reply)
    reply = _SIGN_IN_WORDS.sub(" -", reply)
    pieces, done = [], 0
    for start, end, content in box_spans(reply):
        if start < done or not re.search(r"\d|\\pi", content):
            continue
        before = reply[max(done, start - NEARBY) : start]
        left, right = _term_around(before, reply[end : end + NEARBY])
        fills_a_gap = _EQUATION_GOES_ON.match(reply, end + len(right))  # 2 × □ = 14
        is_said_twice = left.strip() == content  # 7 \boxed{7}
        if (left or right) and not (fills_a_gap or is_said_twice):
            pieces += [reply[done : start - len(left)], f"\\boxed{{{_term(left, content, right)}}}"]
            done = end + len(right)
    return "".join(pieces) + reply[done:]


def with_scale_inside_box(reply: str, target: str) -> str:
    """For graders of numbers: "\\boxed{25}%" says 25%, and "\\boxed{2} million" two million.

    A target of 2 is then itself in millions, since hardly any mistake is a factor of a million.
    A unit in \\text{} is moved too, if the target has one to compare it with.
    """
    if "\\boxed" not in reply:
        return reply

    def with_scale(box: re.Match[str]) -> str:
        is_in_that_scale = "%" not in box["scale"] and box["number"] == target
        return box[0] if is_in_that_scale else _boxed(box, box["scale"])

    def with_unit(box: re.Match[str]) -> str:
        return _boxed(box, box["unit"]) if is_known(unit_name(box["name"])) else box[0]

    if re.search(r"\d ?(?:\\text|\\mathrm|[a-z])", target):
        reply = _UNIT_AFTER.sub(with_unit, reply)
    return _SCALE_AFTER.sub(with_scale, reply)


def _boxed(box: re.Match[str], suffix: str) -> str:
    return f"\\boxed{{{box['number']} {suffix}}}{box['closing']}"


def _term_around(before: str, after: str) -> tuple[str, str]:
    """The end of `before` and the start of `after` that make one term with the box between."""
    start, end = len(before), 0
    for _ in range(MAX_STEPS):
        taken_before, taken_after = _next_parts(before[:start], after[end:])
        if not (taken_before or taken_after):
            break
        start -= len(taken_before)
        end += len(taken_after)
    return before[start:], after[:end]


def _next_parts(before: str, after: str) -> tuple[str, str]:
    for opening, closing in _AROUND:
        opened, closed = opening.search(before), closing.match(after)
        if opened and closed:
            return opened[0], closed[0]
    for pattern in _BEFORE:
        if found := pattern.search(before):
            return found["part"], ""
    found = _AFTER.match(after)
    return "", found[0] if found else ""


def _term(left: str, content: str, right: str) -> str:
    has_sign = re.search(r"[-+]", content)
    is_raised = right.startswith(("^", "²", "³")) and not content.isdigit()
    if has_sign or is_raised:
        content = f"({content})"
    if re.search(rf"\d{_SPACE}\Z", left) and content[0].isdigit():
        left += r" \times "
    return left + content + right
