"""Reading Python source without running it: its names, its worked examples, and its mutants."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from environments.code import Code
from environments.common.files import as_text, content_of

_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
_EXAMPLE = re.compile(
    r">>> *(.{1,500}\))[ \t]*\n[ \t]*(?!>>>)(.{1,500})"
    r"|(\b\w+\(.{0,500}?\)) *#? *(?:==>?|=>|->|➞|=|(?:should )?returns?) *(.{1,500})"
)
_OPPOSITES: dict[type, type] = {
    ast.Eq: ast.NotEq,
    ast.Lt: ast.GtE,
    ast.Gt: ast.LtE,
    ast.In: ast.NotIn,
    ast.Add: ast.Sub,
    ast.Mult: ast.FloorDiv,
    ast.And: ast.Or,
}
_OPPOSITES |= {after: before for before, after in _OPPOSITES.items()}

Example = tuple[str, list[Any], dict[str, Any], Any]
"""A function's name, its arguments, its keyword arguments and what it gives."""


def try_parse(source: str) -> ast.Module | None:
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    return None


def top_level_names(source: str) -> list[str]:
    """Of the functions and classes at its top level."""
    tree, kinds = try_parse(source), ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    return [node.name for node in tree.body if isinstance(node, kinds)] if tree else []


def redefine_functions(source: str, functions: Iterable[str], statement: str) -> str:
    """`source`, with those functions defined anew."""
    new = (f"\n\ndef {name}(*args, **kwargs):\n    {statement}\n" for name in functions)
    return source + "".join(new)


def find_examples(text: str, functions: Collection[str]) -> Iterator[Example]:
    """From doctests, comparisons with ==, assertEqual and lines such as `f(2) -> 4`."""
    pairs: list[tuple[ast.AST, ast.AST]] = []
    for node in ast.walk(try_parse(text) or ast.Pass()):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.Is):
            pairs.append((node.left, node.comparators[0]))
        elif isinstance(node, ast.Call) and _called(node) == "assertEqual" and node.args[1:]:
            pairs.append((node.args[0], node.args[1]))
        elif isinstance(node, ast.Assert):
            denied = node.test.operand if isinstance(node.test, ast.UnaryOp) else None
            pairs.append((denied or node.test, ast.Constant(denied is None)))
    for found in _EXAMPLE.finditer(text[:200_000]):
        sides = [try_parse(side.strip().rstrip(".,")) for side in filter(None, found.groups())]
        values = [n.value for s in sides if s for n in s.body[:1] if isinstance(n, ast.Expr)]
        pairs += [(values[0], values[1])] if values[1:] else []
    for call, result in (*pairs, *(pair[::-1] for pair in pairs)):
        if isinstance(call, ast.Call) and _called(call) in functions:
            with suppress(*_UNREADABLE):
                named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
                given = [ast.literal_eval(each) for each in call.args]
                yield _called(call), given, named, ast.literal_eval(result)


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def make_mutants(source: str, original: str, count: int) -> Iterator[tuple[str, str]]:
    """Each turns round one operator, on a line that `original` lacks. The first text says where.

    A function with a while loop is left alone, since its mutant might never end.
    """
    if not (tree := try_parse(source)):
        return
    old, lines = set(original.split("\n")), re.split("\r\n|[\r\n]", source)
    nodes = [
        node
        for top in tree.body
        if not any(isinstance(each, ast.While) for each in ast.walk(top))
        for node in ast.walk(top)
        if isinstance(node, ast.Compare | ast.BinOp | ast.BoolOp | ast.AugAssign)
        and lines[node.lineno - 1] not in old
        and type(_operator(node)) in _OPPOSITES
    ]
    for node in nodes[:: max(1, len(nodes) // count)][:count]:
        before = _operator(node)
        _set_operator(node, _OPPOSITES[type(before)]())
        yield f"line {node.lineno}, column {node.col_offset + 1}", ast.unparse(tree) + "\n"
        _set_operator(node, before)


def _operator(node: Any) -> Any:
    return node.ops[0] if isinstance(node, ast.Compare) else node.op


def _set_operator(node: Any, operator: Any) -> None:
    if isinstance(node, ast.Compare):
        node.ops[0] = operator
    else:
        node.op = operator


def constants_in(code: Code) -> Iterator[Any]:
    """Those that it compares something with come first. Docstrings are left out."""
    modules = (as_text(content_of(f)) for path, f in code.include.items() if path.endswith(".py"))
    for source in (code.source, *filter(None, modules)):
        nodes = list(ast.walk(try_parse(source) or ast.Pass()))
        docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        compared = (inner for n in nodes if isinstance(n, ast.Compare) for inner in ast.walk(n))
        for node in (*compared, *nodes):
            if isinstance(node, ast.Constant) and id(node) not in docstrings:
                yield node.value
            elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
                with suppress(ValueError):
                    yield ast.literal_eval(node)
