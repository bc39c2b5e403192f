"""An answer as a list of statements, such as "x = 2" and "y = 1/3 ≈ 0.33"."""

import re
from dataclasses import dataclass
from itertools import product

from rewards.parsing.markup import TEXT_COMMAND
from rewards.parsing.math.notation import split_brackets, split_outside_brackets
from rewards.parsing.math.quantities import scaled_number

MAX_SIGNS = 4

_SEPARATOR = r"[,;] ?(?:(?:and|or)\b)?|(?<![\\\w])(?:and|or)\b|\\\\"
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_CONDITION_START = re.compile(
    r"[,;(]? ?(?:\\text\{[ ,(]*)?(?:\bfor\b|\bwhere\b|\\forall)|[,;(] ?[a-z] ?\\in\b"
)
_GENERAL_CONDITION = re.compile(
    r"(?:[\s,.;(){}]|\\text|\\forall|\\in\b|\\mathbb ?\{?[A-Z]\}?(?:[_^]\{?[+*0]\}?)?"
    r"|(?:>|\\ge) ?[01]\b|\b(?:for|all|any|every|each|some|where|is|are|an|and|arbitrary|positive"
    r"|non-?negative|natural|reals?|integers?|numbers?|constants?|[A-Za-z])\b)++"
)
_WORD_LABEL = re.compile(r"(?:\\text\{ ?)?([A-Za-z]{2}[A-Za-z' ]*?(?: \d)?) ?\}? ?: ?\}?(?!=)")
_PART_LABEL = re.compile(r"(?:\\text\{ ?)?\((?:[a-e]|i{1,3})\)(?: ?\}| (?=\d))")
_DENIAL = re.compile(r"\b(?:not?|never|neither|wrong|incorrect|except|maybe)\b", re.IGNORECASE)
_NAME_ORNAMENTS = re.compile(
    r"_(?:\{(?:[^{}]|\{[^{}]*\})*\}|\w)|\^\{?(?:-1|\*|\\prime|T)\}?|'"
    r"|(?<=[A-Za-z'}])(?<!\b[nxyz])\([^()]*\)|(?<=\b[nxyz])\([\d.txA-Z]+\)"
    r"|\\\||^\|(?=z\|$)|(?<=^\|z)\||(?<=^C_\d)\^\d"
    r"|(?<=[A-Z])\[[^\[\]]*\]|\|(?=[A-Z]|\\vec)|(?<=[A-Z}])\|"
)
_NOT_IN_A_NAME = re.compile(
    r"[\d+*^<>!|=-]|\\(?:sqrt|cdot|times|div|not|ne|le|ge|pi|pm|lfloor|lceil)(?![a-z])"
    r"|\\(?:sin|cos|tan|log|ln|exp) ?\(?x|^[a-z] ?[a-z]$"
)
_COLUMN_OR_ROW = re.compile(r"\\begin\{[pb]?matrix\}")


@dataclass(frozen=True)
class Statement:
    name: str  # what the value is called, if anything
    sides: tuple[str, ...]  # all said to be equal
    roughly: tuple[str, ...] = ()  # what follows "≈"

    @property
    def variable(self) -> str:
        """The name, however it is spaced."""
        return _compact(self.name)


def read_statements(text: str, question: str = "", every_comma: bool = False) -> list[Statement]:
    """With `every_comma`, 45,135 is two values. What `question` asks for counts as a name."""
    text = _without_general_condition(text)
    statements = [
        _statement(signed, question)
        for item in _items(text, every_comma)
        for signed in ([item] if item.endswith(r"\}") else _with_each_sign(item))
    ]
    if len(statements) == 1:
        return _unpacked(statements[0], question)
    return statements


def read_sequence(text: str) -> tuple[str, list[str]] | None:
    """The brackets and the members of a point, an interval or a vector."""
    if not (found := split_brackets(text)):
        return None
    opening, inside, closing = found
    if _COLUMN_OR_ROW.fullmatch(opening):
        if "&" in inside and "\\\\" in inside:
            return None
        return "()", [cell.strip() for cell in re.split(r"&|\\\\", inside) if cell.strip()]
    members = split_outside_brackets(inside, "[,;]")[::2]
    if len(members) < 2 or opening not in ("(", "[", r"\langle"):
        return None
    is_vector = opening == r"\langle" or (opening + closing == "[]" and len(members) > 2)
    return "()" if is_vector else opening + closing, members


def is_name(text: str) -> bool:
    """Such as x, a_1, f(3), \\angle A or "Area", but not 3x or x^2, which are not solved yet."""
    if sequence := read_sequence(text):
        return all(map(is_name, sequence[1]))
    words = re.sub(TEXT_COMMAND, r"\1", text).strip()
    if _DENIAL.search(words) or re.search(r"\\(?:sin|cos|tan|log|ln) ?\(.*[\dx]", words):
        return False
    core = _NAME_ORNAMENTS.sub("", words).strip()
    return bool(re.search(r"[^\W\d]", core)) and not _NOT_IN_A_NAME.search(core)


def _items(text: str, every_comma: bool) -> list[str]:
    if scaled_number(text):  # "2 and a half"
        return [text]
    if not every_comma:  # hide the commas inside numbers from the split
        text = _THOUSANDS.sub(lambda number: number[0].replace(",", "\0"), text)
    pieces = [piece.replace("\0", ",") for piece in split_outside_brackets(text, _SEPARATOR)[::2]]
    return [piece.removeprefix("either ") for piece in pieces if piece] or pieces[:1]


def _without_general_condition(text: str) -> str:
    """ "For all real x" and "k ∈ Z" add nothing to a formula."""
    start = _CONDITION_START.search(text, 1)
    if start and _GENERAL_CONDITION.fullmatch(text, start.start()):
        return text[: start.start()].strip()
    return text


def _with_each_sign(item: str) -> list[str]:
    pieces = re.split(r"\\(pm|mp)(?![a-z]) ?", item)
    marks = pieces[1::2]
    if not marks or len(marks) > MAX_SIGNS:
        return [item]
    choices = list(product("+-", repeat=len(marks)))
    if "mp" in marks:  # then the signs go together
        choices = [tuple(pair[mark == "mp"] for mark in marks) for pair in ("+-", "-+")]
    signed = []
    for signs in choices:
        pieces[1::2] = signs
        signed.append(re.sub(r"(^|[=(,{] ?)\+", r"\1", "".join(pieces)))
    return signed


def _statement(item: str, question: str) -> Statement:
    name = ""
    label = _WORD_LABEL.match(item)
    part = _PART_LABEL.match(item)
    if label and not _DENIAL.search(label[1]) and item[label.end() :]:
        name, item = label[1], item[label.end() :].strip()
    elif part and item[part.end() :]:
        item = item[part.end() :].strip()
    item = re.sub(r"^[A-Z] ?(?=\([^()]*,[^()]*\)$)", "", item)  # the point P(1, 2)
    parts = split_outside_brackets(item, r"(?<![<>!:])=|\\approx|\\in(?![a-z])")
    if len(parts) > 1:
        if not parts[0] or is_name(parts[0]) or _is_asked_for(parts[0], question):
            name, parts = parts[0], parts[2:]
        elif len(parts) == 3 and re.fullmatch(r"-?[\d.]+=[A-Za-z]", "".join(parts)):
            name, parts = parts[2], parts[:1]
    while len(parts) > 2 and parts[1] == "=" and name and _is_second_name(parts[0], parts[2]):
        parts = parts[2:]  # y = f(3) = 12
    rough_from = parts.index(r"\approx") if r"\approx" in parts[1:] else len(parts)
    return Statement(name, tuple(parts[:rough_from:2]), tuple(parts[rough_from + 1 :: 2]))


def _is_second_name(side: str, following: str) -> bool:
    return is_name(side) and not re.search(r"[A-Za-z]", re.sub(r"\\[a-z]+", "", following))


def _is_asked_for(side: str, question: str) -> bool:
    """As "m + n" is in "Find m + n", and not in "Solve m + n = 12"."""
    side, question = _compact(side), _compact(question)
    if not re.search("[A-Za-z]", side) or f"{side}=" in question:
        return False
    return bool(re.search(rf"(?<![-+=\d^]){re.escape(side)}(?![-+\d^<>])", question))


def _unpacked(statement: Statement, question: str) -> list[Statement]:
    """The members of a set, or the two statements of "(x, y) = (1, 2)"."""
    if len(statement.sides) > 1:
        return [statement]
    value = statement.sides[0]
    members = split_brackets(value)
    if members and members[0] in (r"\{", "{") and members[1] and not re.search("[|:]", value):
        items = _items(members[1], every_comma=", " not in members[1])
        return [_statement(each, question) for item in items for each in _with_each_sign(item)]
    names, values = read_sequence(statement.name), read_sequence(value)
    if names and values and len(names[1]) == len(values[1]):
        return [Statement(name, (each,)) for name, each in zip(names[1], values[1], strict=True)]
    return [statement]


def _compact(text: str) -> str:
    text = re.sub(r"\\[dt]frac", r"\\frac", re.sub(TEXT_COMMAND, r"\1", text))
    return re.sub(r"[\s{}]|\\left|\\right", "", text)
