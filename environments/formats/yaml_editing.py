"""Changing values in a YAML file that a person wrote, and keeping its comments and layout."""

import io
import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from difflib import SequenceMatcher
from textwrap import dedent
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from environments.formats import yaml

Make = Callable[[Any], Any]
"""Gives the node for a value."""

_ABSENT = object()
_COMMENT = re.compile(r"(?m)^\s*#| # ")
_INDENTS = ((2, 2), (2, 0), (4, 4), (4, 2), (4, 0))  # of a key and of a dash, from their parent


def edited(text: str, old: Any, new: Any) -> Iterator[str]:
    """`text` with the changes from `old` to `new`, in the most faithful form first.

    `old` is what `text` means, and need not be what it says: it may lack settings that are at
    their default. So the caller must check what each form means. The last has no comments.
    """
    ending, text = "\r\n" if "\r\n" in text else "\n", text.replace("\r\n", "\n")
    data = yaml.parse(text)
    typed = _only_typed(old, data)  # from this, what `text` leaves to be inferred is written out
    for start in (old, typed):
        try:
            document = _editor().load(text)
            editor, before = _closest_editor(document, text)
            after = _dump(editor, _changed(document, start, new, _node))
        except (YAMLError, KeyError):
            continue
        for form in dict.fromkeys([_with_layout_of(text, before, after), after]):
            yield form.replace("\n", ending)
    yield yaml.dump(_changed(data, typed, new, lambda value: value)).replace("\n", ending)


def _only_typed(meant: Any, data: Any) -> Any:
    if isinstance(meant, dict) and isinstance(data, dict):
        return {key: _only_typed(meant[key], data[key]) for key in meant if key in data}
    if isinstance(meant, list) and isinstance(data, list) and len(meant) == len(data):
        return list(map(_only_typed, meant, data))
    return meant


def has_lost_comments(text: str, form: str) -> bool:
    return bool(_COMMENT.search(text)) and not _COMMENT.search(form)


def _editor(mapping: int = 2, dash: int = 2) -> YAML:
    editor = YAML()
    editor.preserve_quotes, editor.width = True, 1_000_000
    editor.indent(mapping=mapping, sequence=dash + 2, offset=dash)
    return editor


def _closest_editor(document: Any, text: str) -> tuple[YAML, str]:
    """The one that indents most like `text`, and what it writes."""
    typed, tried = set(text.split("\n")), []
    for indents in _INDENTS:
        written = _dump(editor := _editor(*indents), document)
        tried.append((sum(line not in typed for line in written.split("\n")), editor, written))
        if not tried[-1][0]:
            break
    return min(tried, key=lambda each: each[0])[1:]


def _dump(editor: YAML, document: Any) -> str:
    stream = io.StringIO()
    editor.dump(document, stream)
    written = stream.getvalue()
    return dedent(written) if isinstance(document, list) else written


def _node(value: Any) -> Any:
    return _editor().load(yaml.dump({"value": value}))["value"]


def _changed(node: Any, old: Any, new: Any, make: Make) -> Any:
    if _is_same(old, new):
        return node
    if getattr(getattr(node, "anchor", None), "value", None):  # its aliases keep what they had
        return make(new)
    if all(isinstance(each, dict) for each in (node, old, new)):
        if old.get("type") == new.get("type"):  # another grader has other defaults
            _change_mapping(node, old, new, make)
            return node
    elif all(isinstance(each, list) for each in (node, old, new)) and len(node) == len(old):
        _change_list(node, old, new, make)
        return node
    return make(new)


def _is_same(old: Any, new: Any) -> bool:
    """Python alone would take 1 for true."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_is_same(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)


def _change_mapping(node: Any, old: dict[str, Any], new: dict[str, Any], make: Make) -> None:
    for key in old.keys() - new.keys():
        node.pop(key, None)
    for key, value in new.items():
        if not _is_same(old.get(key, _ABSENT), value):
            was = old.get(key, {} if isinstance(value, dict) else _ABSENT)
            is_there = key in node and not _is_same(was, value)
            node[key] = _changed(node[key], was, value, make) if is_there else make(value)


def _change_list(node: Any, old: list[Any], new: list[Any], make: Make) -> None:
    def names(items: list[Any]) -> list[str]:
        return [
            repr(item.get("id", item.get("name", item)) if isinstance(item, dict) else item)
            for item in items
        ]

    old_names, new_names = names(old), names(new)
    steps = SequenceMatcher(None, old_names, new_names, autojunk=False).get_opcodes()
    moved = {  # so that an item takes its layout along
        old_names[at]: (deepcopy(node[at]), old[at])
        for kind, start, end, _, _ in steps
        for at in range(start, end)
        if kind != "equal" and old_names[at] in new_names
    }

    def node_for(index: int) -> Any:
        found = moved.pop(new_names[index], None)
        return _changed(found[0], found[1], new[index], make) if found else make(new[index])

    for _, start, end, new_start, new_end in reversed(steps):
        paired = min(end - start, new_end - new_start)
        for at in reversed(range(start + paired, end)):
            del node[at]
        for index in reversed(range(new_start + paired, new_end)):
            node.insert(start + paired, node_for(index))
        for at, index in enumerate(range(new_start, new_start + paired), start):
            if old_names[at] != new_names[index] and new_names[index] in moved:
                node[at] = node_for(index)
            elif (changed := _changed(node[at], old[at], new[index], make)) is not node[at]:
                node[at] = changed


def _with_layout_of(original: str, before: str, after: str) -> str:
    """`before` is `original` as the editor writes it. Lines that it alone changed are put back."""
    typed, old, new = (text.splitlines(keepends=True) for text in (original, before, after))
    place = {
        block.a + step: block.b + step
        for block in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        for step in range(block.size)
    }
    steps = SequenceMatcher(None, old, typed, autojunk=False).get_opcodes()
    for kind, start, end, typed_start, typed_end in reversed(steps):
        spans = [(start, end, typed[typed_start:typed_end])]
        if end - start == typed_end - typed_start:  # line for line
            spans = [(at, at + 1, [line]) for at, line in enumerate(spans[0][2], start)]
        for first, last, lines in reversed(spans if kind != "equal" else []):
            at = place.get(first)
            if at is not None and all(place.get(n) == at + n - first for n in range(first, last)):
                new[at : at + last - first] = [line.removesuffix("\n") + "\n" for line in lines]
    return "".join(new)
