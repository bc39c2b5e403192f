"""A call and its right result as a test, in the style of the file that it is meant for."""

import json
import re
from textwrap import indent
from typing import Any

from environments.common import jsondata
from rewards.audit import javascript_source
from rewards.audit.weak_tests.calls import TOLERANCE, CallStyle, SolutionCall


def show_call(call: SolutionCall, style: CallStyle) -> str:
    if style.command:
        return call.text
    return f"{call.function.rpartition(':')[2]}({_arguments(call, style)})"


def _arguments(call: SolutionCall, style: CallStyle) -> str:
    args, kwargs = style.read(call.text)
    named = (f"{name}={style.write(value)}" for name, value in kwargs.items())
    return ", ".join([*map(style.write, args), *named])


def as_case(call: SolutionCall, result: Any, style: CallStyle, usual_function: str) -> str:
    """For the cases grader, which calls `usual_function` unless a case names another."""
    case: dict[str, Any] = {"stdin": call.text}
    if not style.command:
        args, kwargs = style.read(call.text)
        case = {"function": call.function} if call.function != usual_function else {}
        case |= {"args": args} | ({"kwargs": kwargs} if kwargs else {})
    return json.dumps(case | {"expected": result}, ensure_ascii=False)


def as_test(call: SolutionCall, result: Any, style: CallStyle, path: str, tests: str) -> str:
    """`tests` is the content of the file at `path`."""
    if style.is_javascript:
        return _javascript_test(call, result, style, path, tests)
    module, _, name = call.function.partition(":")
    called = f"{name.replace('.', '().')}({_arguments(call, style)})"
    body = f"from {module} import {name.partition('.')[0]}\n{_python_check(called, result)}"
    unique = jsondata.digest(list(call))[:6]
    if base := re.search(r"(?m)^class \w+\(((?:unittest\.)?TestCase)\):", tests):
        method = f"def test_it(self):\n{indent(body, '    ')}"
        return f"class TestAudit{unique}({base[1]}):\n{indent(method, '    ')}"
    if re.search(r"(?m)^(?:def test|class Test)", tests):
        return f"def test_audit_{unique}():\n{indent(body, '    ')}"
    return body


def _python_check(called: str, result: Any) -> str:
    if isinstance(result, float):
        return f"assert abs({called} - {result!r}) <= {TOLERANCE * max(1, abs(result)):.1g}"
    kinds = set(map(type, result)) if isinstance(result, list | tuple) else set()
    if float in kinds and kinds <= {int, float}:
        room = f"{TOLERANCE * max(1, *map(abs, result)):.1g}"
        close = f"all(abs(a - b) <= {room} for a, b in zip(result, {result!r}))"
        return f"result = {called}\nassert len(result) == {len(result)} and {close}"
    return f"assert {called} {'is' if result is None else '=='} {result!r}"


def _javascript_test(
    call: SolutionCall, result: Any, style: CallStyle, path: str, tests: str
) -> str:
    name = call.function.rpartition(":")[2]
    as_used = re.search(rf"(?<![\w$.])((?:[\w$]+\.)*{re.escape(name)})\(", tests)
    called = f"{as_used[1] if as_used else name}({_arguments(call, style)})"
    is_module = javascript_source.is_module(path, tests)
    checker = '(await import("node:assert"))' if is_module else 'require("node:assert")'
    if isinstance(result, float):
        room = f"{TOLERANCE * max(1, abs(result)):.1g}"
        check = f"{checker}.ok(Math.abs({called} - {result!r}) <= {room});"
    else:
        check = f"{checker}.deepStrictEqual({called}, {style.write(result)});"
    if runner := re.search(r"(?m)^\s*(test|it)\(", tests):
        title = json.dumps(f"audit {jsondata.digest(list(call))[:6]}")
        return f"{runner[1]}({title}, async () => {{\n  {check}\n}});"
    return f"{{\n  {check}\n}}"  # in a block, since the line before may lack its semicolon
