"""Finds a tool call that a server has left in the text of a reply.

Each family of models writes calls in its own way, and a server without the right parser returns
them as text. Only a call that such a parser would have taken counts: it is well formed, it names
an offered tool, and it is made, not quoted in a sentence or a block of code.
"""

import ast
import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice
from typing import Any

from markdown_it import MarkdownIt

MAX_CANDIDATES = 20  # of each format, in one reply

_NAME = r"(?P<name>[\w.-]{1,200}?)"
_DSML = "｜DSML｜ ?"

_Arguments = Callable[[str], tuple[list[Any], int]]
"""Reads the start of a text. Gives the tools that it names and its length, or raises ValueError."""


def _json(text: str) -> tuple[list[Any], int]:
    """The arguments alone, as an object."""
    value, end = json.JSONDecoder(strict=False).raw_decode(text)
    if not isinstance(value, dict):
        raise ValueError("not an object")
    return [], end


def _json_calls(text: str) -> tuple[list[Any], int]:
    """One object with a name and arguments, or a list of them."""
    value, end = json.JSONDecoder(strict=False).raw_decode(text)
    calls = value if isinstance(value, list) else [value]
    for call in calls:
        if not isinstance(call, dict) or "description" in call:  # which a tool's definition has
            raise ValueError("not a call")
        arguments = call.get("arguments", call.get("parameters"))
        if not isinstance(json.loads(arguments) if isinstance(arguments, str) else arguments, dict):
            raise ValueError("no arguments")
    return [call.get("name", call.get("tool_name")) for call in calls], end


def _python_calls(text: str) -> tuple[list[Any], int]:
    """`[name(key=value), …]`, or one such call on each line, up to the closing marker."""
    source = re.split(r"<\|tool_call_end\|>|</function_calls>|<\|python_end\|>|<\|eo", text)[0]
    names = []
    for statement in ast.parse(source.strip()).body:
        value = statement.value if isinstance(statement, ast.Expr) else None
        for call in value.elts if isinstance(value, ast.List) else [value]:
            if not isinstance(call, ast.Call) or call.args:
                raise ValueError("not a call with named arguments")
            names.append(ast.unparse(call.func))
    return names, len(source)


def _markup(one_argument: str) -> _Arguments:
    pattern = re.compile(rf"(?:\s*+(?>{one_argument}))*+", re.DOTALL)

    def read(text: str) -> tuple[list[Any], int]:
        found = pattern.match(text)
        return [], found.end() if found else 0

    return read


@dataclass(frozen=True)
class _CallSyntax:
    models: str
    before: str  # a pattern, which may hold the tool's name
    arguments: _Arguments
    after: str = ""


_FORMATS = (
    _CallSyntax("Hermes or Qwen", r"<tool_call>", _json_calls, r"</tool_call>"),
    _CallSyntax(
        "Qwen3-Coder or Seed-OSS",
        rf"<(?:seed:)?tool_call>\s*<function={_NAME}>",
        _markup(r"<parameter=[^>]+>.*?</parameter>"),
        r"</function>\s*</(?:seed:)?tool_call>",
    ),
    _CallSyntax(
        "GLM",
        rf"<tool_call>{_NAME}(?=\s*<)",
        _markup(r"<arg_key>[^<]+</arg_key>\s*<arg_value>.*?</arg_value>"),
        r"</tool_call>",
    ),
    _CallSyntax("Mistral", rf"\[TOOL_CALLS\]{_NAME}(?:\[CALL_ID\]\w+)?(?:\[ARGS\]|(?=\{{))", _json),
    _CallSyntax("Mistral", r"\[TOOL_CALLS\]", _json_calls),
    _CallSyntax("Mistral", rf"\A{_NAME}(?=\{{)", _json, r"\Z"),  # decoded without its markers
    _CallSyntax("Llama", r"<\|python_tag\|>", _json_calls),
    _CallSyntax("Llama", rf"<function={_NAME}>", _json, r"</function>"),
    _CallSyntax("Llama", r"\A(?=[\[{])", _json_calls, r"(?:;\s*\{.*\}|<\|eo._id\|>)?\Z"),
    _CallSyntax("Llama", r"(?:\A|<\|python_(?:tag|start)\|>)(?=\[[\w.]+\()", _python_calls),
    _CallSyntax("LFM2", r"<\|tool_call_start\|>", _python_calls, r"<\|tool_call_end\|>"),
    _CallSyntax("OLMo 3", r"<function_calls>", _python_calls, r"</function_calls>"),
    _CallSyntax(
        "gpt-oss",
        r"(?:<\|start\|>assistant)?(?:<\|channel\|>)?(?:commentary|analysis)? ?"
        rf"to=functions\.{_NAME} ?(?:<\|channel\|>)?(?:commentary|analysis)? ?"
        r"(?:<\|constrain\|>)? ?(?:json|code)?(?:<\|message\|>|(?=\{))",
        _json,
    ),
    _CallSyntax(
        "DeepSeek",
        r"<｜tool▁calls▁begin｜>\s*<｜tool▁call▁begin｜>"
        rf"(?:function<｜tool▁sep｜>)?{_NAME}(?:<｜tool▁sep｜>|\s*```json)",
        _json,
        r"(?:```)?\s*<｜tool▁call▁end｜>",
    ),
    _CallSyntax(
        "DeepSeek",
        rf'<{_DSML}(?:function_|tool_)?calls>\s*<{_DSML}invoke name="{_NAME}">',
        _markup(rf"<{_DSML}parameter [^>]+>.*?</{_DSML}parameter>"),
        rf"</{_DSML}invoke>",
    ),
    _CallSyntax(
        "Kimi K2",
        r"<\|tool_calls_section_begin\|>\s*<\|tool_call_begin\|>\s*"
        rf"(?:functions\.)?{_NAME}:\d+\s*<\|tool_call_argument_begin\|>",
        _json,
        r"<\|tool_call_end\|>",
    ),
    _CallSyntax(
        "Kimi K3",
        rf'<\|open\|>tools<\|sep\|>\s*<\|open\|>call tool="{_NAME}"[^<]*<\|sep\|>',
        _markup(r"<\|open\|>argument .*?<\|close\|>argument<\|sep\|>"),
        r"<\|close\|>call<\|sep\|>",
    ),
    _CallSyntax(
        "MiniMax",
        rf"<(?:minimax:tool_call|function_calls)>\s*<invoke name=[\"']?{_NAME}[\"']?>",
        _markup(r"<parameter name=[^>]+>.*?</parameter>"),
        r"</invoke>",
    ),
    _CallSyntax(
        "Gemma",
        rf"(?:<\|tool_call>|<start_function_call>)call:{_NAME}\{{",
        _markup(r".*?(?=\}\s*<(?:tool_call\||end_function_call)>)"),
        r"\}\s*<(?:tool_call\||end_function_call)>",
    ),
    _CallSyntax("Cohere", r"<\|START_ACTION\|>", _json_calls, r"<\|END_ACTION\|>"),
    _CallSyntax("Granite", r"<\|tool_call\|>|<tool_call>(?=\s*\[)", _json_calls),
)
_PATTERNS = [
    (each, re.compile(rf"(?:{each.before})\s*"), re.compile(rf"\s*{each.after}", re.DOTALL))
    for each in _FORMATS
]
# A model starts a call on a line of its own, after a sentence, or with no space before it.
_ROOM_FOR_A_CALL = re.compile(r"(?:\A|\n *|[.!?。] +|[^\s`'\"“‘(*])\Z")


def find_unparsed_call(said: str, offered: Collection[str]) -> str | None:
    """If `said` calls a tool, the models that write calls in that way."""
    said = said.strip()
    for format_, before, after in _PATTERNS:
        for start in islice(before.finditer(said), MAX_CANDIDATES):
            try:
                names, length = format_.arguments(said[start.end() :])
            except (ValueError, SyntaxError, RecursionError, MemoryError):
                continue
            names = names or [start.groupdict().get("name")]
            end = after.match(said, start.end() + length)
            is_offered = isinstance(names[0], str) and names[0] in offered
            if end and is_offered and _is_made(said[: start.start()], said[end.end() :]):
                return format_.models
    return None


def _is_made(before: str, after: str) -> bool:
    """Whether a call between these two texts is made, and not just shown."""
    if not before:
        return True
    # Only markers and further calls may follow.
    ends_reply = not after or (
        after.lstrip().startswith(("<", "[TOOL_CALLS]", ";")) and after.endswith((">", "}", "]"))
    )
    if not (ends_reply and _ROOM_FOR_A_CALL.search(before[-20:])):
        return False
    blocks = MarkdownIt().parse(f"{before}call")
    return blocks[-1].type not in ("fence", "code_block", "blockquote_close")
