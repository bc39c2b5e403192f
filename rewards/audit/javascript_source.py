"""Reading and rewriting JavaScript source without running it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node

SUFFIXES = (".js", ".mjs", ".cjs")
_FUNCTION_VALUES = ("arrow_function", "function_expression")
_EXPORTED = re.compile(r"(?:module\.)?exports\.([\w$]+)")
_EXPORTS_NAMES = re.compile(r"(?:export (?:default )?|(?:module\.)?exports[\w$.]* *=)[\w$\s{},:;]*")
_LITERALS = {
    *("number", "string", "string_fragment", "escape_sequence", "true", "false", "null"),
    *("array", "object", "pair", "property_identifier", "unary_expression"),
}


class JavaScriptFunction(NamedTuple):
    name: str
    expression: str  # that gives the function at the end of its file
    node: Node


def parse(source: str) -> Node:
    """It never fails. What cannot be read becomes a node of the type ERROR."""
    import tree_sitter  # here, since most processes never read JavaScript
    import tree_sitter_javascript

    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_javascript.language()))
    return parser.parse(source.encode()).root_node


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def walk(root: Node, skipped: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if not skipped(node):
            yield node
            waiting += reversed(node.named_children)


def is_module(path: str, source: str) -> bool:
    """Whether it uses import and export, and so has no require."""
    kinds = {node.type for node in parse(source).named_children}
    return path.endswith(".mjs") or bool(kinds & {"import_statement", "export_statement"})


def top_level_functions(source: str) -> list[JavaScriptFunction]:
    found = []
    for statement in parse(source).named_children:
        node = statement.child_by_field_name("declaration") or statement
        if node.type == "function_declaration":
            name = text_of(node.child_by_field_name("name"))
            found.append(JavaScriptFunction(name, name, node))
        else:
            found += filter(None, map(_assigned_function, node.named_children))
    return found


def _assigned_function(node: Node) -> JavaScriptFunction | None:
    """From `f = () => …`, `exports.f = function …` and `module.exports = function f …`."""
    value = node.child_by_field_name("value") or node.child_by_field_name("right")
    if not value or value.type not in _FUNCTION_VALUES:
        return None
    target = text_of(node.child_by_field_name("name") or node.child_by_field_name("left"))
    if node.type == "variable_declarator":
        return JavaScriptFunction(target, target, value)
    if exported := _EXPORTED.fullmatch(target):
        return JavaScriptFunction(exported[1], f"module.exports.{exported[1]}", value)
    if target == "module.exports":
        name = text_of(value.child_by_field_name("name")) or "exports"
        return JavaScriptFunction(name, target, value)
    return None


def top_level_names(source: str) -> list[str]:
    return [function.name for function in top_level_functions(source)]


def replace_nodes(source: str, replacements: Iterable[tuple[Node, str]]) -> str:
    """The nodes must not overlap."""
    content = source.encode()
    for node, text in sorted(replacements, key=lambda pair: -pair[0].start_byte):
        content = content[: node.start_byte] + text.encode() + content[node.end_byte :]
    return content.decode()


def redefine_functions(source: str, statement: str) -> str:
    """Each function takes `...args` and only runs `statement`. The file's exports stay."""
    replacements = []
    for name, _, node in top_level_functions(source):
        own_name = name if node.type == "function_declaration" else ""
        replacements.append((node, f"function {own_name}(...args) {{\n  {statement}\n}}"))
    return replace_nodes(source, replacements)


def wrap_functions(source: str, wrapper: str) -> str:
    """Each function f becomes `wrapper("f", f)`, before anything can export or call it."""
    first, replacements = "", []
    for name, _, node in top_level_functions(source):
        if node.type == "function_declaration":  # it is hoisted, so it exists on the first line
            first += f'{name} = {wrapper}("{name}", {name});\n'
        else:
            replacements.append((node, f'{wrapper}("{name}", {text_of(node)})'))
    return first + without_shebang(replace_nodes(source, replacements))


def without_shebang(source: str) -> str:
    return re.sub(r"\A#!.*", "", source)


def import_line(path: str, source: str, name: str, module: str) -> str:
    """A statement that binds one of Node's modules to `name`, in the style of the file."""
    if is_module(path, source):
        return f'import {name} from "node:{module}";'
    return f'var {name} = require("node:{module}");'


def outline(source: str) -> str:
    """Its functions, which only throw, and its exports. Nothing of what it does is left."""
    stubbed = redefine_functions(source, 'throw new Error("Not implemented");')
    kept = [
        text
        for text in map(text_of, parse(stubbed).named_children)
        if top_level_functions(text) or _EXPORTS_NAMES.fullmatch(text)
    ]
    return "".join(f"{text}\n" for text in kept)


def find_examples(source: str, functions: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """A function's name, its arguments as an array and its result, from tests with literals."""
    for node in walk(parse(source)):
        name = text_of(node.child_by_field_name("function")).rpartition(".")[2]
        arguments = node.child_by_field_name("arguments")
        if name in functions and arguments and all(map(_is_literal, arguments.named_children)):
            result = _compared_with(node)
            if result and _is_literal(result):
                yield name, f"[{text_of(arguments)[1:-1]}]", text_of(result)


def _compared_with(call: Node) -> Node | None:
    """The x of `call === x`, `assert.equal(call, x)` and `expect(call).toBe(x)`."""
    owner = call.parent
    is_equality = owner and text_of(owner.child_by_field_name("operator")) in ("==", "===")
    if not (owner and (is_equality or owner.type == "arguments")):
        return None
    if others := [each for each in owner.named_children if each != call]:
        return others[0]
    matcher = owner.parent and owner.parent.parent and owner.parent.parent.next_named_sibling
    return next(iter(matcher.named_children), None) if matcher else None


def _is_literal(node: Node) -> bool:
    return all(each.type in _LITERALS for each in walk(node))
