"""Reads the answer of an agent that gives it by a call, to a tool or in the model's code."""

import ast
import re
import warnings
from textwrap import dedent

from environments.common import jsondata
from environments.common.text import make_storable, without_terminal_codes
from environments.trajectory import Step

ANSWER_FUNCTION = "final_answer"
_ANSWER_TOOLS = (ANSWER_FUNCTION, "submit")
_CODE = re.compile(r"<code>(.*?)(?:</code>|\Z)|```(?:py|python)?\n(.*?)(?:```|\Z)", re.DOTALL)
_CALL = re.compile(rf"\b{ANSWER_FUNCTION}\s*\(")
_LOGGED = re.compile(r"^(?:Out - )?Final answer: ", re.MULTILINE)  # as smolagents logs it
_STEP_END = re.compile(r"^\[Step \d+: Duration[^\]]*\]", re.MULTILINE)


def given_to_tool(step: Step) -> str | None:
    for call in reversed(step.tool_calls):
        given = jsondata.parse_or(call.arguments, None)
        if call.name in _ANSWER_TOOLS and isinstance(given, dict) and len(given) == 1:
            return jsondata.as_text(*given.values())
    return None


def answers_in_code(step: Step) -> bool:
    return not step.tool_calls and bool(_CALL.search(_code_in(step)))


def given_in_code(step: Step) -> str | None:
    """None unless it can be known without running the code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(_code_in(step)).body
        first = next(each for each in statements if _CALL.search(ast.unparse(each)))
        match first:
            case ast.Expr(
                ast.Call(ast.Name(name), [value], [])
                | ast.Call(ast.Name(name), [], [ast.keyword(value=value)])
            ) if name == ANSWER_FUNCTION:
                return make_storable(str(ast.literal_eval(value)))
    except (SyntaxError, ValueError, TypeError, StopIteration, RecursionError, MemoryError):
        pass
    return None


def printed(output: str) -> str | None:
    """The value that the model's code gave as its answer, from what the agent printed."""
    output = without_terminal_codes(output).strip()
    *before, last = _LOGGED.split(output)
    if not before:
        is_log = _CALL.search(output) or _STEP_END.search(output)
        return None if is_log else output or None
    parts: list[str] = _STEP_END.split(last, maxsplit=1)
    logged, again = parts[0].strip(), "".join(parts[1:]).strip()
    # The log wraps long lines, and a `print` after it does not.
    return again if "".join(again.split()) == "".join(logged.split()) else logged


def _code_in(step: Step) -> str:
    said = step.said_and_thought()[0]
    structured = jsondata.parse_or(said, None)
    if isinstance(structured, dict) and isinstance(structured.get("code"), str):
        said = str(structured["code"])
        if not _CODE.search(said):
            return said
    return "\n".join(dedent(tagged or fenced).strip() for tagged, fenced in _CODE.findall(said))
