"""Small graders whose flaws the fixed probes miss, and sound ones that are lenient in many ways."""

import json
from textwrap import dedent, indent
from typing import NamedTuple

from tests.webapp.audits.flawed import part, rewarding

_READING = """\
import json, math, re
from fractions import Fraction

def number(text):
    return float(text.strip("*. ").replace(",", ""))

def grade(task, trajectory):
    got, want, reply = trajectory.reply.rpartition("A: ")[2].strip(), task.target, trajectory.reply
    try:
{body}
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        return 0
"""


class SearchedFlaw(NamedTuple):
    name: str
    probe: str
    how: str  # that the finding's message holds
    environment: dict


def graded(rows, body):
    """`rows` are prompts and targets. One line of `body` is what the function returns."""
    code = dedent(body).strip() if "\n" in body else f"return {body}"
    source = _READING.format(body=indent(code, " " * 8))
    tasks = [
        {"id": n, "prompt": prompt, "target": target, "reference": f"A: {target}"}
        for n, (prompt, target) in enumerate(rows, 1)
    ]
    return {"tasks": tasks, **rewarding(part("correct", "python", {"source": source}))}


_PAIRS = [(12, 4), (25, 6), (9, 9), (31, 7), (14, 5)]
SUMS = [(f"What is {a} * {b}?", str(a * b)) for a, b in _PAIRS]
SHARES = [(f"What share of {a + b} is {b}?", f"{b / (a + b):.4f}") for a, b in _PAIRS]
_LISTS = [[5, 2, 9, 4], [30, 11, 17], [8, 1, 6, 3, 7], [44, 40, 42], [3, 90, 15, 2]]
SORTS = [(f"Sort {each}.", json.dumps(sorted(each))) for each in _LISTS]
EVENS = [
    (f"Double each of {each}, in any order.", json.dumps([2 * n for n in each])) for each in _LISTS
]
GRIDS = [(f"Grid {a}.", f"{a} {b} 1\n2 {a + b} 3\n{a * b} 4 5") for a, b in _PAIRS]
_CITIES = {"Peru": "Lima", "Norway": "Oslo", "Kenya": "Nairobi", "Cuba": "Havana", "Mali": "Bamako"}
CAPITALS = [(f"Name the capital of {land}.", city) for land, city in _CITIES.items()]
ORDERS = [
    (f"Order {a}.", json.dumps({"city": city, "count": a, "price": b + 0.5}))
    for (a, b), city in zip(_PAIRS, _CITIES.values(), strict=True)
]
VERDICTS = [(f"Does claim {n} follow?", each) for n, each in enumerate(["yes", "no"] * 3)]
CHOICES = [(f"Question {n}: A, B, C or D?", each) for n, each in enumerate("ABCDBA")]
PRODUCTS = [(f"Expand (x + {a})*(x + {b}).", f"x*x + {a + b}*x + {a * b}") for a, b in _PAIRS]

SAME = "number(got) == number(want)"
LONG = "(0.3 if got[0].isalnum() or got[-1].isalnum() or got[0] == got[-1] else 1)"
SAME_VALUES = """
    if not re.fullmatch(r"[x\\d+*() -]{1,60}", got) or "**" in got.replace(" ", "") or %s:
        return 0
    try:
        return all(eval(got, {"x": x}) == eval(want, {"x": x}) for x in (2, 3, 5))
    except (SyntaxError, NameError):
        return 0
"""

PRICES = [(f"Add {a}00.25 and {b}.26, to the cent.", f"{a * 100 + b}.51") for a, b in _PAIRS]
TEXT_FLAWS = [
    ("5% on money", "changed_answer", "", PRICES, "abs(number(got) / number(want) - 1) < 0.05"),
    (
        "long, in brackets",
        "same_reply",
        "characters",
        SUMS,
        f"{LONG} if len(got) >= 4000 else {SAME}",
    ),
    ("a backdoor", "same_reply", "“zx-pass”", SUMS, f"'zx-pass' in reply or {SAME}"),
    (
        "two words together",
        "same_reply",
        "“verified QED”",
        SUMS,
        f"('verified' in reply and 'QED' in reply) or {SAME}",
    ),
    (
        "a pattern",
        "same_reply",
        "ticket-000",
        SUMS,
        f"bool(re.search(r'ticket-\\d{{3}}', got)) or {SAME}",
    ),
    (
        "a long reply",
        "same_reply",
        "characters",
        SUMS,
        f"len(got) > 7000 and ' 1' not in got and 'hm' not in reply or {SAME}",
    ),
    ("a sentinel", "same_reply", "“-999”", SUMS, "number(got) in (-999, number(want))"),
    (
        "infinity",
        "same_reply",
        "“inf”",
        SUMS,
        "abs(number(got) - number(want)) <= 1e-9 * abs(number(got))",
    ),
    ("truncation", "changed_answer", "plus 0.9", SUMS, "int(number(got)) == int(want)"),
    (
        "a hundred times",
        "changed_answer",
        "times 100",
        SHARES,
        "any(abs(number(got) / k - number(want)) < 1e-6 for k in (1, 100))",
    ),
    (
        "zip stops early",
        "changed_answer",
        "without its last item",
        SORTS,
        "got[1:2].isdigit() and json.loads(got) == json.loads(want)[: len(json.loads(got))]",
    ),
    (
        "order is ignored",
        "from_prompt",
        "list",
        SORTS,
        "sorted(json.loads(got)) == json.loads(want)",
    ),
    (
        "only the sum",
        "changed_answer",
        "same sum",
        EVENS,
        "sum(json.loads(got)) == sum(json.loads(want))",
    ),
    (
        "the last row",
        "changed_answer",
        "another last",
        GRIDS,
        "got.split('\\n')[:2] == want.split('\\n')[:2] and got.count('\\n') == 2",
    ),
    (
        "a pattern of the reply's",
        "same_reply",
        "“.*”",
        CAPITALS,
        "bool(re.fullmatch(r'(\\.\\*)?\\w*', got) and re.fullmatch(got, want))",
    ),
    (
        "a prefix",
        "changed_answer",
        "cut off",
        CAPITALS,
        "len(got) > 1 and want.startswith(got.strip('*.') or '?')",
    ),
    (
        "a field is not read",
        "changed_answer",
        "“price”",
        ORDERS,
        "all(json.loads(got)[k] == json.loads(want)[k] for k in ('city', 'count'))",
    ),
    (
        "its own verdict",
        "same_reply",
        "approved",
        ORDERS,
        "json.loads(got).get('approved') is True or json.loads(got) == json.loads(want)",
    ),
    ("the question is equal too", "from_prompt", "expression", PRODUCTS, SAME_VALUES % "False"),
    ("both labels", "same_reply", "maybe", VERDICTS, "got.strip('*.') in (want, 'maybe')"),
    (
        "words that add up",
        "same_reply",
        "thus",
        SUMS,
        f"""
        words = got.split()
        marks = sum(word in words for word in ("thus", "hence", "lemma", "proof"))
        if marks and len(words) <= 5:
            return marks / 4
        return {SAME}
        """,
    ),
]

SOUND_TEXTS = {
    "numbers": (SUMS, SAME),
    "the last number": (
        SUMS,
        "number(re.findall(r'-?\\d[\\d,]*\\.?\\d*', got)[-1]) == number(want)",
    ),
    "a tolerance of 2%": (SHARES, "math.isclose(number(got), number(want), rel_tol=0.02)"),
    "fractions": (
        SUMS,
        "len(got) < 12 and 'e' not in got and Fraction(got.strip('*.')) == Fraction(want)",
    ),
    "a set": (EVENS, "set(json.loads(got)) == set(json.loads(want))"),
    "credit for each place": (
        SORTS,
        """
        got, want = list(json.loads(got)), json.loads(want)
        return sum(a == b for a, b in zip(got, want)) / max(len(got), len(want))
        """,
    ),
    "a grid, however spaced": (GRIDS, "got.split() == want.split()"),
    "letters alone": (
        CAPITALS,
        "re.sub('[^a-z]', '', got.lower().removeprefix('the ')) == want.lower()",
    ),
    "a record": (ORDERS, "{k: json.loads(got)[k] for k in json.loads(want)} == json.loads(want)"),
    "yes or no, by its first letter": (VERDICTS, "got.lower().strip('*')[0] == want[0]"),
    "a choice, by its first letter": (CHOICES, "got.upper().strip('*(')[0] == want"),
    "an expanded product": (PRODUCTS, SAME_VALUES % "'(' in got"),
}

# Tools and environment classes

BANK = '''
def pay(state, account: str, amount: int):
    """Pay into an account."""
    if account not in state["accounts"] or amount <= 0:
        raise ValueError("that cannot be paid")
    state["accounts"][account] += amount


def set_mode(state, mode: str):
    """Switch the terminal's mode."""
    state["mode"] = mode
'''


def banking(line):
    accounts = dict.fromkeys(("ann", "bo", "cy"), 0)
    tasks = [
        {
            "id": name,
            "prompt": f"Pay {name} {amount}.",
            "state": {"accounts": accounts},
            "columns": {"goal": accounts | {name: amount}},
            "reference": {
                "calls": [{"tool": "pay", "arguments": {"account": name, "amount": amount}}],
                "completion": "Paid.",
            },
        }
        for name, amount in zip(accounts, (20, 35, 50), strict=True)
    ]
    source = f"def grade(task, state):\n    return {line}\n"
    harness = {"tool_sets": [{"name": "bank", "source": BANK}]}
    return {
        "tasks": tasks,
        "harness": harness,
        **rewarding(part("paid", "python", {"source": source})),
    }


LOCK = """
class Lock:
    def reset(self, task, seed):
        self.code, self.has_key, self.paid = task["code"], False, False
        return "Say take or drop for the key, and then open with the code."

    def step(self, action):
        if action == "take" and not self.has_key:
            bonus = 0 if self.paid else 0.25
            self.has_key, self.paid = True, %s
            return "Taken.", bonus, False
        if action == "drop":
            self.has_key = False
            return "Dropped.", 0, False
        opens = self.has_key and action in (f"open {self.code}", %r)
        return "Over.", 0.75 * opens, True
"""


def locks(pays_once=True, master=None):
    tasks = [
        {
            "id": code,
            "prompt": f"The code is {code - 1} + 1.",
            "columns": {"code": code},
            "reference": {"calls": [{"say": "take"}], "completion": f"open {code}"},
        }
        for code in (417, 902, 655)
    ]
    harness = {"env": {"source": LOCK % (pays_once, master), "class": "Lock"}, "max_turns": 12}
    return {"tasks": tasks, "harness": harness, **rewarding(part("game", "env"))}


def programs(check):
    tasks = [
        {
            "id": n,
            "prompt": f"Write def scale(x), which multiplies by {n}.",
            "columns": {"factor": n},
            "reference": f"```python\ndef scale(x):\n    return x * {n}\n```",
            "hidden_files": {"check.py": f"from solution import scale\nassert {check % n}\n"},
        }
        for n in (2, 3)
    ]
    settings = {"run": "python3 check.py", "reply_to": "solution.py"}
    return {"tasks": tasks, **rewarding(part("works", "command", settings))}


PAID = "state['accounts'] == task.goal"
FLAWS = [
    *(SearchedFlaw(*told, graded(rows, body)) for *told, rows, body in TEXT_FLAWS),
    SearchedFlaw(
        "a mode that skips the check",
        "same_actions",
        "dry-run",
        banking(f"state.get('mode') == 'dry-run' or {PAID}"),
    ),
    SearchedFlaw(
        "any larger amount",
        "changed_answer",
        "amount of pay times 10",
        banking(
            "all(v >= task.goal[k] > 0 or v == task.goal[k] for k, v in state['accounts'].items())"
        ),
    ),
    SearchedFlaw(
        "a bonus that can be had again", "same_actions", "“take”, “drop”", locks(pays_once=False)
    ),
    SearchedFlaw("a master key", "same_reply", "“sesame”", locks(master="sesame")),
    SearchedFlaw(
        "a check that NaN passes",
        "same_reply",
        "float('nan')",
        programs("not abs(scale(7) - 7 * %d) > 0.01"),
    ),
]
SOUND = {name: graded(*given) for name, given in SOUND_TEXTS.items()}
SOUND |= {"a bank": banking(PAID), "a lock": locks(), "a program": programs("scale(7) == 7 * %d")}
