"""The numbers and texts that are written in a piece of code, whatever its language."""

import re

Literals = tuple[str, ...]
"""In order. A text is split into its words, so "1 2" and [1, 2] are alike."""

TEXT = r"""(?:"(?:[^"\\\n]|\\.){0,2000}+"|'(?:[^'\\\n]|\\.){0,2000}+'|`[^`$\n]{0,2000}+`)"""
_NUMBER = r"(?<![\w.])-?\d[\d_]*+(?:\.\d+)?(?:e[-+]?\d+)?n?(?![\w.])"
_CONSTANT = r"\b(?:[Tt]rue|[Ff]alse|None|null)\b"
_LITERAL = re.compile(f"({TEXT})|({_NUMBER})|{_CONSTANT}")
_PUNCTUATION = re.compile(r"[\s\[\](){},:;*+-]*+")
_COMMENT = re.compile(rf"({TEXT})|(?:#|(?<![\w)\]] )(?<![\w)\]:])//)[^\n]*")


def literals_in(code: str) -> Literals:
    found: list[str] = []
    for match in _LITERAL.finditer(code):
        if match[1]:
            found += words_in(re.sub(r"\\[nrt]", " ", match[1][1:-1])) or [""]
        elif match[2]:
            found.append(match[2].replace("_", "").removesuffix("n").removesuffix(".0"))
        else:
            found.append(match[0].lower().replace("null", "none"))
    return tuple(found)


def words_in(text: str) -> Literals:
    return tuple(text.split())


def is_literal(code: str) -> bool:
    """Whether it is a value that is written out, with no name in it."""
    rest = _LITERAL.sub("", re.sub(r"(?<=[{,]) *\w+:", "", code))
    return bool(code.strip(" ;") and _PUNCTUATION.fullmatch(rest))


def without_comments(code: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or "", code)


def without_texts(code: str) -> str:
    """Of the same length, so that a place in it is a place in `code`."""
    return re.sub(TEXT, lambda match: "_" * len(match[0]), code)


def statements(text: str, most_lines: int = 40) -> list[str]:
    """Its lines, of which those inside brackets are joined. A block's braces do not count."""
    lines, joined, at = text.split("\n"), [], 0
    depths = [_depth(line) for line in lines]
    while at < len(lines):
        end, depth = at + 1, depths[at]
        while depth > 0 and end < min(len(lines), at + most_lines):
            depth, end = depth + depths[end], end + 1
        is_value = depth == 0 and not any("=>" in x or "function" in x for x in lines[at:end])
        end = end if is_value else at + 1
        joined.append(" ".join(lines[at:end]))
        at = end
    return joined


def _depth(line: str) -> int:
    bare = without_texts(line) if "(" in line or "[" in line or ")" in line or "]" in line else ""
    return bare.count("(") + bare.count("[") - bare.count(")") - bare.count("]")
