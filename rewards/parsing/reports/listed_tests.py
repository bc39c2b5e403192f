"""Finding the tests that a published list means. Each runner spells a test's name its own way."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

_UNITTEST = re.compile(r"(\w+) \(([\w.]+)\)(?: [(\[].*)?")


def normalize_test_name(name: str) -> str:
    """One spelling for `dir/a.py::Class::test`, `test (dir.a.Class)` and `dir.a.Class.test`."""
    if found := _UNITTEST.fullmatch(name):
        method, owner = found.groups()
        return f"{owner.removesuffix(f'.{method}')}.{method}"
    place, bracket, parameters = name.partition("[")
    place = re.sub(r"\.py(::?|$)|::|/", ".", place.removeprefix("./")).rstrip(".")
    return place + bracket + parameters


def find(listed: Collection[str], ran: Collection[str]) -> dict[str, list[str]]:
    """For each listed name, the tests that it can mean. There may be none, or several."""
    inexact = [name for name in listed if name not in ran]
    found = {name: [name] for name in listed}
    by_ending: dict[str, list[str]] = defaultdict(list)
    by_whole: dict[str, list[str]] = defaultdict(list)
    for test in ran if inexact else ():
        whole = normalize_test_name(test)
        for spelling in _as_listed(whole):
            by_whole[spelling].append(test)
        for spelling in {whole.partition("[")[0], *_as_listed(whole)}:
            for ending in _endings(spelling):
                by_ending[ending].append(test)
    for name in inexact:
        wanted = normalize_test_name(name)
        # The list may start from a folder further up than the runner, or further down.
        shorter = [ending for ending in _endings(wanted) if "." in ending.partition("[")[0]]
        candidates = [by_whole[wanted], by_ending[wanted], *(by_whole[each] for each in shorter)]
        found[name] = next(filter(None, candidates), [])
    return found


def _as_listed(name: str) -> set[str]:
    """SWE-bench keeps parameters only up to the first space, and of a path only the last name."""
    if "[" not in name:
        return {name}
    cut = name.partition(" ")[0]
    return {name, cut, re.sub(r"\[/.*/", "[/", cut, count=1)}


def _endings(name: str) -> list[str]:
    """`a.b.test[x]`, `b.test[x]` and `test[x]`."""
    place = name.partition("[")[0]
    return [name, *(name[dot.end() :] for dot in re.finditer(r"\.(?=.)", place))]


def find_described(
    lines: Collection[str], ran: Collection[str], sources: Iterable[tuple[str, bytes]]
) -> dict[str, list[str]]:
    """unittest shows a test by the first line of its docstring, so lists hold such lines too.

    `sources` gives test files' paths and contents. It is read only as far as is needed.
    """
    found: dict[str, list[str]] = {}
    for path, source in sources:
        for line, owner, function in _described_tests(source, lines):
            own = ".".join(filter(None, [normalize_test_name(path), owner, function]))
            inherited = [test for test in ran if normalize_test_name(test).endswith(f".{function}")]
            found.setdefault(line, []).extend(find([own], ran)[own] or inherited)
        if all(found.get(line) for line in lines):
            break
    return found


def _described_tests(source: bytes, lines: Collection[str]) -> list[tuple[str, str, str]]:
    """Each as its line, its class and its function."""
    found = []
    longest_words = (max(re.findall(r"\w+", line), key=len, default="") for line in lines)
    if any(word.encode() in source for word in longest_words):
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            module = ast.parse(source)
            classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
            for owner, body in [("", module.body), *((c.name, c.body) for c in classes)]:
                for node in body:
                    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                        line = (ast.get_docstring(node) or "").partition("\n")[0].strip()
                        found += [(line, owner, node.name)] if line in lines else []
    return found
