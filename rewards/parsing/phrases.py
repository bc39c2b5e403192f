"""Comparing wording, whatever the spacing, the kind of apostrophe or the Unicode form."""

import unicodedata
from functools import lru_cache

from environments.common.text import holds_phrase


def normalize_text(text: str, ignore_case: bool = True) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).replace("’", "'").split())
    return text.casefold() if ignore_case else text


_last_text = lru_cache(maxsize=2)(normalize_text)  # a checklist seeks many phrases in one text


def has_phrase(text: str, phrase: str, ignore_case: bool = True, whole_words: bool = True) -> bool:
    text, phrase = _last_text(text, ignore_case), normalize_text(phrase, ignore_case)
    return holds_phrase(text, phrase) if whole_words else phrase in text
