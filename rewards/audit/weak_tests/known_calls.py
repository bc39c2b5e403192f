"""The calls that a task's tests make. Cases list them, and other tests are watched as they run."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress

from environments.common import limits
from environments.sandboxes.shell import Sandbox
from rewards.audit import javascript_source, python_source
from rewards.audit.weak_tests.calls import CallStyle, SolutionCall, write_files
from rewards.graders.code.base import fresh_path
from rewards.graders.code.cases import Case, CasesGrader
from rewards.graders.code.command import CommandGrader
from rewards.graders.code.tests import TestsGrader

MAX_RECORDED = 2000
LONGEST_CALL = 20_000  # characters

_PYTHON_RECORDER = """

def _record_calls(log, module, names, most, longest):
    import functools, json, random, types

    random.seed(0)  # so that tests with random inputs give the same ones in each audit
    state = {"depth": 0, "count": 0}

    def recorded(name, function, skipped):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            if not state["depth"] and state["count"] < most:
                state["count"] += 1
                text = repr([list(args[skipped:]), kwargs])
                if len(text) <= longest:
                    with open(log, "a") as file:
                        file.write(json.dumps([module + ":" + name, text]) + "\\n")
            state["depth"] += 1
            try:
                return function(*args, **kwargs)
            finally:
                state["depth"] -= 1

        return wrapper

    for name in names:
        found = globals()[name]
        if not isinstance(found, type):
            globals()[name] = recorded(name, found, 0)
        elif name == "Solution":
            for method, function in list(vars(found).items()):
                if isinstance(function, types.FunctionType) and not method.startswith("_"):
                    setattr(found, method, recorded(name + "." + method, function, 1))

"""
_JAVASCRIPT_RECORDER = """
function rewardlabRecorded(name, run) {
  const [log, path, most, longest] = SETTINGS;
  const state = (globalThis.rewardlabState ??= { depth: 0, count: 0 });
  return function (...args) {
    if (!state.depth && state.count++ < most) {
      try {
        const text = JSON.stringify([args, {}]);
        if (text.length <= longest && rewardlabUtil.isDeepStrictEqual(JSON.parse(text)[0], args)) {
          rewardlabFs.appendFileSync(log, JSON.stringify([path + ":" + name, text]) + "\\n");
        }
      } catch {}
    }
    state.depth += 1;
    try {
      return run.apply(this, args);
    } finally {
      state.depth -= 1;
    }
  };
}
"""


def module_of(path: str) -> str:
    """What stands before the colon in the names of that file's functions."""
    if not path.endswith(".py"):
        return path
    return path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def from_cases(grader: CasesGrader, cases: list[Case], style: CallStyle) -> list[SolutionCall]:
    calls = []
    for case in cases:
        function = case.function or grader.function
        if bool(function) != bool(style.command):
            text = style.write([case.args, case.kwargs]) if function else case.stdin
            calls.append(SolutionCall(function, text))
    return [call for call in calls if len(call.text) <= LONGEST_CALL]


def from_running(
    sandbox: Sandbox,
    grader: CommandGrader | TestsGrader,
    solution: Mapping[str, str],
    style: CallStyle,
) -> list[SolutionCall]:
    """It runs the tests on a copy of the solution that writes down each call from outside."""
    log = fresh_path(sandbox)
    write_files(sandbox, {path: _recording(path, source, log) for path, source in solution.items()})
    if isinstance(grader, TestsGrader):
        grader.run_tests(sandbox)
    else:
        sandbox.run(grader.run, grader.seconds, SCORE_FILE=fresh_path(sandbox))
    write_files(sandbox, solution)
    calls = []
    for line in (sandbox.read(log, 8 * limits.MB) or b"").splitlines():
        with suppress(ValueError, TypeError):
            call = SolutionCall(*map(str, json.loads(line)))
            style.read(call.text)  # only plain data can be sent again
            calls.append(call)
    return calls


def from_examples(text: str, functions: set[str], style: CallStyle) -> Iterator[SolutionCall]:
    """Those of a prompt or a docstring."""
    by_name = {each.rpartition(":")[2].rpartition(".")[2]: each for each in sorted(functions)}
    for name, args, kwargs, _ in python_source.find_examples(text, by_name):
        with suppress(TypeError):
            yield SolutionCall(by_name[name], style.write([args, kwargs]))


def _recording(path: str, source: str, log: str) -> str:
    if path.endswith(".py"):
        names = python_source.top_level_names(source)
        arguments = (log, module_of(path), names, MAX_RECORDED, LONGEST_CALL)
        return f"{source}{_PYTHON_RECORDER}\n_record_calls{arguments!r}\n"
    imports = (
        javascript_source.import_line(path, source, name, module)
        for name, module in (("rewardlabFs", "fs"), ("rewardlabUtil", "util"))
    )
    settings = json.dumps([log, path, MAX_RECORDED, LONGEST_CALL])
    wrapped = javascript_source.wrap_functions(source, "rewardlabRecorded")
    return "\n".join([*imports, wrapped, _JAVASCRIPT_RECORDER.replace("SETTINGS", settings)])
