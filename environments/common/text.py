"""Text as it enters Rewardlab, and short forms of it for lists and explanations."""

import re
from collections.abc import Iterable

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
TERMINAL_CODE = re.compile(r"\x1b(?:\[[\d;:?]{0,60}[A-Za-z]|\(B)")  # colours and cursor moves


def make_storable(text: str) -> str:
    """Swap, one for one, the characters that UTF-8 or PostgreSQL cannot hold for visible marks."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub(lambda found: "␀" if found[0] == "\x00" else "\ufffd", text)


def without_terminal_codes(text: str) -> str:
    return TERMINAL_CODE.sub("", text) if "\x1b" in text else text


def excerpt(text: str, length: int = 80) -> str:
    """The start of `text` on one line."""
    line = text[: length + 1]
    is_tidy = line.isprintable() and "  " not in f" {line} "
    if not is_tidy:
        line = " ".join(without_terminal_codes(text[: length * 4]).split())
    whole = len(line) <= length and len(text) <= length * 4
    return line if whole else line[: length - 1].rstrip() + "…"


def excerpt_both_ends(text: str, length: int = 80) -> str:
    """The start and the end of `text` on one line."""
    start = excerpt(text, length)
    if start == " ".join(text.split()):
        return start
    end = " ".join(text[-length:].split())[-length // 4 :]
    return f"{start[: length * 3 // 4].rstrip(' …')} … {end.lstrip()}"


def excerpt_end(text: str, length: int = 400) -> str:
    """The end of `text`, where a log gives the cause."""
    text = text.strip()
    return text if len(text) <= length else "…" + text[-length:].lstrip()


def join_names(items: Iterable[str], most: int = 5) -> str:
    names = [make_storable(excerpt(item, 100)) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def quoted(text: str, length: int = 60) -> str:
    return f"“{excerpt(text, length)}”"


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def holds_phrase(text: str, phrase: str) -> bool:
    """Whether `phrase` stands in `text` by itself: 11 is not in 711, -11, 1.11 or 11,000."""
    start = text.find(phrase) if phrase else -1
    while start >= 0:
        end = start + len(phrase)
        joined_before = _JOINED_BEFORE.search(text[max(0, start - 2) : start] + phrase[0])
        if not joined_before and not _JOINED_AFTER.match(text, end - 1, end + 2):
            return True
        start = text.find(phrase, start + 1)
    return False


# Scripts from U+2E80 up (Chinese, Japanese, Korean) and Thai put no spaces around a word.
_LETTER = r"[^\W\u0e00-\u0e7f\u2e80-\U0010ffff]"
_JOINED_BEFORE = re.compile(rf"(?:{_LETTER}{_LETTER}|\d[.,]\d|(?<!\w)[-−.]\d)\Z")
_JOINED_AFTER = re.compile(rf"{_LETTER}{_LETTER}|\d[.,]\d")
