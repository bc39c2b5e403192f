"""Copies of a solution with one small mistake each, in Python and in JavaScript."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from environments.common.text import excerpt
from rewards.audit import javascript_source, python_source
from rewards.audit.javascript_source import text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_PYTHON_OPERATORS: dict[type, list[type]] = {
    ast.Lt: [ast.LtE, ast.NotEq, ast.GtE],
    ast.LtE: [ast.Lt, ast.Eq, ast.Gt],
    ast.Gt: [ast.GtE, ast.NotEq, ast.LtE],
    ast.GtE: [ast.Gt, ast.Eq, ast.Lt],
    ast.Eq: [ast.LtE, ast.GtE, ast.NotEq],
    ast.NotEq: [ast.Lt, ast.Gt, ast.Eq],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add, ast.FloorDiv],
    ast.Div: [ast.FloorDiv, ast.Mult],
    ast.FloorDiv: [ast.Div, ast.Mult],
    ast.Mod: [ast.FloorDiv],
    ast.Pow: [ast.Mult],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitXor],
    ast.BitXor: [ast.BitOr],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
}
_JAVASCRIPT_OPERATORS = {
    "<": "<= !== >=",
    "<=": "< === >",
    ">": ">= !== <=",
    ">=": "> === <",
    "==": "<= >= !=",
    "===": "<= >= !==",
    "!=": "< > ==",
    "!==": "< > ===",
    "+": "- *",
    "-": "+",
    "*": "+ /",
    "/": "*",
    "%": "/",
    "**": "*",
    "&": "|",
    "^": "|",
    "&&": "||",
    "||": "&&",
    "+=": "-= =",
    "-=": "+=",
    "*=": "+= =",
}
_PAIRS = [
    *(("min", "max"), ("any", "all"), ("floor", "ceil"), ("lower", "upper"), ("find", "rfind")),
    *(("startswith", "endswith"), ("some", "every"), ("indexOf", "lastIndexOf")),
    *(("startsWith", "endsWith"), ("toLowerCase", "toUpperCase")),
]
_OTHER_NAME = {
    **dict(_PAIRS),
    **{second: first for first, second in _PAIRS},
    "round": "int",
    "int": "round",
    "strip": "rstrip",
    "trim": "trimEnd",
    "trunc": "floor",
    "isalpha": "isalnum",
    "isalnum": "isalpha",
    "replaceAll": "replace",
}
_TIDYING = {  # calls that give something of the same kind as what they are given
    *("abs", "sorted", "set", "reversed", "round", "min", "max", "floor", "ceil", "trunc"),
    *("lower", "upper", "casefold", "strip", "lstrip", "rstrip", "replace", "replaceAll", "trim"),
    *("toLowerCase", "toUpperCase", "sort", "reverse", "filter", "slice"),
}


class Mutant(NamedTuple):
    path: str
    source: str
    line: int
    before: str
    after: str
    removes_code: bool

    @property
    def change(self) -> str:
        before, after = (excerpt(" ".join(text.split()), 80) for text in (self.before, self.after))
        return f"“{before}” becomes “{after}”"


class _Edit(NamedTuple):
    start: int  # in bytes
    end: int
    text: str
    removes_code: bool = False


def make_mutants(path: str, source: str, original: str) -> Iterator[Mutant]:
    """Only lines that `original` lacks are changed, since the agent was given the others."""
    content, given = source.encode(), set(original.splitlines())
    edits = _python_edits(source) if path.endswith(".py") else _javascript_edits(source)
    lines = source.split("\n")
    for start, end, text, removes_code in dict.fromkeys(edits):
        number = content.count(b"\n", 0, start)
        if lines[number].rstrip("\r") in given or content[start:end] == text.encode():
            continue
        mutated = content[:start] + text.encode() + content[end:]
        line_start = content.rfind(b"\n", 0, start) + 1
        last_space = content.rfind(b" ", line_start, max(0, start - 40))  # of a long line
        shown_from = max(line_start, last_space)
        before, after = (
            each[shown_from:].partition(b"\n")[0].decode(errors="ignore")
            for each in (content, mutated)
        )
        yield Mutant(path, mutated.decode(), number + 1, before, after, removes_code)


def constants_in(path: str, source: str) -> list[Any]:
    """The numbers and short texts that the code names."""
    found: list[Any] = []
    if path.endswith(".py"):
        nodes = _python_nodes(python_source.try_parse(source) or ast.Pass())
        found = [node.value for node in nodes if isinstance(node, ast.Constant)]
    else:
        for node in javascript_source.walk(javascript_source.parse(source)):
            if node.type in ("number", "string"):
                with suppress(ValueError, SyntaxError):
                    found.append(ast.literal_eval(text_of(node)))
    plain = (each for each in found if type(each) in (int, float, str) and len(repr(each)) < 40)
    return list(dict.fromkeys(plain))


def _python_nodes(root: ast.AST) -> Iterator[ast.AST]:
    """Less docstrings, messages and the like, which decide no result."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not (is_docstring or isinstance(node, ast.JoinedStr | ast.Raise | ast.Assert | ast.arg)):
            yield node
            waiting += reversed(list(ast.iter_child_nodes(node)))


def _python_edits(source: str) -> Iterator[_Edit]:
    starts = [0, *accumulate(map(len, source.encode().splitlines(keepends=True)))]
    for node in _python_nodes(python_source.try_parse(source) or ast.Pass()):
        with suppress(RecursionError, ValueError):
            changes = [(node, new, False) for new in _python_changes(node)]
            changes += [(old, new, True) for old, new in _python_removals(node)]
            for old, new, removes_code in changes:
                place: Any = old
                start = starts[place.lineno - 1] + place.col_offset
                end = starts[place.end_lineno - 1] + place.end_col_offset
                text = ast.unparse(new)
                needs_brackets = isinstance(new, ast.BinOp | ast.BoolOp | ast.IfExp)
                yield _Edit(start, end, f"({text})" if needs_brackets else text, removes_code)


def _with(node: ast.AST, **fields: Any) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _python_changes(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.Compare(ops=operators):
            for at, operator in enumerate(operators):
                for other in _PYTHON_OPERATORS.get(type(operator), []):
                    yield _with(node, ops=[*operators[:at], other(), *operators[at + 1 :]])
        case ast.BinOp(op=kind) | ast.BoolOp(op=kind) | ast.AugAssign(op=kind):
            yield from (_with(node, op=other()) for other in _PYTHON_OPERATORS.get(type(kind), []))
            if isinstance(node, ast.AugAssign):
                yield ast.Assign([node.target], node.value, lineno=node.lineno)
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Constant(value=str(text)) if 1 < len(text) < 40:
            yield from (ast.Constant(text[1:]), ast.Constant(text[:-1]))
        case ast.Call(func=ast.Name(id=name)) if name in _OTHER_NAME:
            yield _with(node, func=ast.Name(_OTHER_NAME[name]))
        case ast.Call(func=ast.Attribute(attr=name) as method) if name in _OTHER_NAME:
            yield _with(node, func=_with(method, attr=_OTHER_NAME[name]))
        case ast.Call(func=ast.Name(id="range"), args=[*_, _] as bounds):
            at = min(1, len(bounds) - 1)
            sooner = ast.BinOp(bounds[at], ast.Sub(), ast.Constant(1))
            yield _with(node, args=[*bounds[:at], sooner, *bounds[at + 1 :]])
        case ast.Break():
            yield ast.Continue()
        case ast.Continue():
            yield ast.Break()
    if isinstance(node, ast.BinOp):
        yield from (node.left, node.right)
    if isinstance(node, ast.List | ast.Set | ast.Tuple) and len(node.elts) > 2:
        yield from (_with(node, elts=node.elts[1:]), _with(node, elts=node.elts[:-1]))


def _python_removals(node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Each node that is replaced, with what is left in its place."""
    match node:
        case ast.If(test=test) | ast.IfExp(test=test):
            yield test, ast.Constant(False)
            if node.orelse:
                yield test, ast.Constant(True)
        case ast.comprehension(ifs=tests):
            yield from ((test, ast.Constant(True)) for test in tests)
        case ast.BoolOp(values=values):
            for at in range(len(values)):
                rest = [*values[:at], *values[at + 1 :]]
                yield node, _with(node, values=rest) if rest[1:] else rest[0]
        case ast.Call(func=ast.Name(id=name), args=arguments) if name in _TIDYING:
            kept = [each for each in arguments if not isinstance(each, ast.Constant | ast.Starred)]
            yield from ((node, each) for each in kept if not isinstance(each, ast.GeneratorExp))
        case ast.Call(func=ast.Attribute(attr=name, value=owner)) if name in _TIDYING:
            yield node, owner
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Break() | ast.Continue():
            yield node, ast.Pass()


def _javascript_edits(source: str) -> Iterator[_Edit]:
    root = javascript_source.parse(source)
    for node in javascript_source.walk(root, lambda each: each.type == "throw_statement"):
        for old, text in _javascript_changes(node):
            yield _Edit(old.start_byte, old.end_byte, text)
        for old, text in _javascript_removals(node):
            yield _Edit(old.start_byte, old.end_byte, text, removes_code=True)


def _javascript_changes(node: Node) -> Iterator[tuple[Node, str]]:
    text = text_of(node)
    if node.type in ("binary_expression", "augmented_assignment_expression"):
        operator = node.child_by_field_name("operator") or node
        others = _JAVASCRIPT_OPERATORS.get(text_of(operator), "").split()
        yield from ((operator, other) for other in others)
    elif node.type == "number" and re.fullmatch(r"\d{1,15}", text):
        yield from ((node, str(int(text) + 1)), (node, str(int(text) - 1).replace("-1", "(-1)")))
    elif node.type in ("true", "false"):
        yield node, "false" if text == "true" else "true"
    elif node.type == "string_fragment" and 1 < len(text) < 40:
        yield from ((node, text[1:]), (node, text[:-1]))
    elif node.type == "property_identifier" and text in _OTHER_NAME:
        yield node, "floor" if text == "round" else _OTHER_NAME[text]
    elif node.type in ("break_statement", "continue_statement"):
        yield node, "continue;" if node.type == "break_statement" else "break;"


def _javascript_removals(node: Node) -> Iterator[tuple[Node, str]]:
    field = node.child_by_field_name
    if node.type in ("if_statement", "ternary_expression") and (test := field("condition")):
        yield test, "(false)"
        if field("alternative"):
            yield test, "(true)"
    elif node.type == "binary_expression" and text_of(field("operator")) in ("&&", "||", "??"):
        yield from ((node, text_of(field(side))) for side in ("left", "right"))
    elif node.type == "call_expression" and (method := field("function")):
        owner = text_of(method.child_by_field_name("object"))
        if text_of(method.child_by_field_name("property")) not in _TIDYING:
            return
        arguments = (field("arguments") or node).named_children
        if owner == "Math":
            yield from ((node, f"({text_of(each)})") for each in arguments if each.type != "number")
        else:
            yield node, owner
        if text_of(method).endswith(".sort") and arguments:
            yield node, f"{text_of(method)}()"
    elif node.type == "expression_statement" and node.parent and node.parent.type != "program":
        yield node, ";"
