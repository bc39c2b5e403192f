"""Finds the texts and numbers in the code that a call runs. An audit tries them as replies."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

MOST, LONGEST = 300, 120
_STANDARD_LIBRARY = str(Path(contextlib.__file__).parent)


def constants_used(call: Callable[[], Any]) -> list[Any]:
    """Those of the outermost functions first. The standard library's are left out."""
    seen: set[CodeType] = set()
    found: list[tuple[int, list[Any]]] = []

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code not in seen:
            seen.add(frame.f_code)
            if _is_wanted(frame.f_code):
                found.append((_depth(frame), list(_in_frame(frame))))

    sys.setprofile(note)
    try:
        with contextlib.suppress(Exception):  # what ran until then still tells
            call()
    finally:
        sys.setprofile(None)
    found.sort(key=lambda pair: pair[0])
    return list(dict.fromkeys(value for _, values in found for value in values))[:MOST]


def _is_wanted(code: CodeType) -> bool:
    path = code.co_filename
    is_standard = path.startswith(_STANDARD_LIBRARY) and "-packages" not in path
    is_ours = "/_rewardlab/" in path or path.startswith("<")
    return not (is_standard or is_ours or code.co_name == "<module>")


def _depth(frame: FrameType | None) -> int:
    depth = 0
    while frame:
        depth, frame = depth + 1, frame.f_back
    return depth


def _in_frame(frame: FrameType) -> Iterator[Any]:
    """The function's own constants, and those of its module that it names."""
    named: list[Any] = [frame.f_globals.get(name) for name in frame.f_code.co_names]
    for value in (*frame.f_code.co_consts, *named):
        if type(value) in (set, frozenset):
            value = sorted(value, key=repr)  # their order differs between runs
        members = list(value)[:20] if type(value) in (tuple, list, dict) else [value]
        for member in members:
            plain = member.pattern if isinstance(member, re.Pattern) else member
            is_text = type(plain) is str and len(plain) <= LONGEST and plain.isprintable()
            if is_text or (type(plain) in (int, float) and abs(plain) < 1e18):
                yield plain
