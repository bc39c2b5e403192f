"""The answer after a marker such as "Answer:", however the model dresses the marker."""

import re
from functools import lru_cache
from string import ascii_letters

_EMPHASIS = r"[*_]{0,3}"
_LINE_START = r"^[#>*_ \t-]*(?:(?:the|my) )?(?:(?:final|correct) )?"
_BLOCK = re.compile(
    r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|```(?:[\w+-]*[ \t]*\n)?(.+?)```",
    re.DOTALL,
)
_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)]) +(?=\S)")
_ALTERNATIVE = re.compile(r"\s*^[ \t(*]*or\b.*", re.IGNORECASE | re.MULTILINE)
_ONLY_MARKS = re.compile(r"[\s*_:：]*")


def after_marker(reply: str, marker: str) -> str | None:
    """The rest of the line after the last `marker`. Where that is blank, what stands below it."""
    matches = list(_pattern(marker).finditer(reply))
    if not matches:
        return None
    last = matches[-1]
    line_start = reply.rfind("\n", 0, last.start()) + 1
    rest = _without_closing_emphasis(reply[line_start : last.end()], reply[last.end() :])
    line, _, below = rest.partition("\n")
    if _ONLY_MARKS.fullmatch(line):
        return _first_block(below.strip())
    if line.strip() in ("$$", "\\[") or line.strip().startswith("```"):
        return _first_block(rest.strip())
    return _with_alternative(line, below)


@lru_cache(maxsize=256)
def _pattern(marker: str) -> re.Pattern[str]:
    word = marker.strip().rstrip(":：").rstrip()
    if not any(character.isalpha() for character in word):  # such as ####
        longer = f"(?!{re.escape(marker[-1])})" if marker[-1].strip() else ""
        return re.compile(re.escape(marker) + longer)
    has_colon = word != marker.strip()
    word = word.strip("*_: ")
    name = r"[*_]{0,3}[ \xa0][*_]{0,3}".join(map(re.escape, word.split()))
    if has_colon or marker.strip("*_ ").endswith(":"):
        ending = rf"\}}?{_EMPHASIS}[ \xa0]?[:：]"  # the brace closes \textbf{Answer}
    else:
        ending = r"(?![A-Za-z])" if word[-1] in ascii_letters else ""
        ending += rf"(?:{_EMPHASIS}[:：])?"
    start = r"(?<![A-Za-z])" if word[0] in ascii_letters else ""
    is_phrase = " " in word and not has_colon  # "The answer is" may stand inside a sentence
    forms = [f"(?i:{start}{name}{ending})" if is_phrase else start + name + ending]
    if start and len(word.split()) == 1:  # the same, but the search can skip to the word
        forms = [f"{name}(?<![A-Za-z]{name}){ending}"]
    if len(word) > 2:  # at the start of a line, also in another case, or as a heading
        forms.append(rf"(?i:{_LINE_START}{name}(?:{ending}|{_EMPHASIS}[ \t\r]*$))")
    return re.compile("|".join(forms), re.MULTILINE)


def _without_closing_emphasis(lead: str, rest: str) -> str:
    """Bold that opens before the marker closes after it, or after the answer."""
    line, newline, below = rest.partition("\n")
    lead = _ITEM.sub("", lead, count=1) if _ITEM.match(lead) else lead
    for mark in ("**", "__", "`"):
        if lead.count(mark) % 2:
            line = line.replace(mark, "", 1)
        lead = lead.replace(mark, "")
    for mark in ("*", "_"):
        if lead.lstrip().startswith(mark) and lead.count(mark) == 1:
            line = line[1:] if line.startswith(mark) else line.rstrip().removesuffix(mark)
    return line + newline + below


def _first_block(text: str) -> str:
    """Display math, fenced code, a whole list, or else one line."""
    if block := _BLOCK.match(text):
        line, _, below = text[block.end() :].partition("\n")
        inside = next(group for group in block.groups() if group)
        return _with_alternative(inside.strip() + line, below)
    if _ITEM.match(text):
        items = []
        for line in filter(str.strip, text.split("\n")):
            if not (bullet := _ITEM.match(line)):
                break
            items.append(line[bullet.end() :].strip())
        is_numbered_pick = len(items) == 1 and text[0].isdigit()  # "3. Paris"
        if not is_numbered_pick:
            return ", ".join(items)
    line, _, below = text.partition("\n")
    return _with_alternative(line.removeprefix("> "), below)


def _with_alternative(line: str, below: str) -> str:
    """A second guess on the next line is part of the answer."""
    alternative = _ALTERNATIVE.match(below)
    return f"{line.rstrip()} {alternative[0].strip()}" if alternative else line
