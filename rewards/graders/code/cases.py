import re
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, TypeAdapter, ValidationError

from environments.common import jsondata, limits, machine
from environments.common.config import Config
from environments.common.errors import InputError, explain_error
from environments.common.files import content_of, matches_patterns
from environments.common.text import excerpt, pluralize, quoted
from environments.sandboxes.base import MachineBusy
from environments.sandboxes.shell import CommandResult, Sandbox
from environments.storage.diffs import same_data
from environments.tasks import Task
from rewards.graders.code.base import CleanSandboxGrader, output_of
from rewards.graders.context import GradingContext
from rewards.measurement import GraderError, Measurement, measured

MAX_CASES = 10_000
REPORT_BYTES = 128 * limits.MB
RESULT_ROOM = 6  # times the longest expected result: escapes and spaces may lengthen a right one
_NUMBER = re.compile(r"(?<![\w.])(-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?)(?!\w|\.[0-9])")


def _is_function(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"([\w.]+:[\w.]+)?", text):
        raise ValueError("should be a module, a colon and a name, such as shop.cart:total")
    return text


Function = Annotated[str, AfterValidator(_is_function)]


class Case(Config):
    args: list[JsonValue] = Field([], title="Arguments")
    expected: JsonValue = None
    raises: str = Field("", title="Exception expected")
    function: Function = Field("", title="Its own function")
    kwargs: dict[str, JsonValue] = Field({}, title="Keyword arguments")
    stdin: str = Field("", title="Standard input")


_CASES: TypeAdapter[list[Case]] = TypeAdapter(
    Annotated[list[Case], Field(min_length=1, max_length=MAX_CASES)]
)


class CasesGrader(CleanSandboxGrader):
    """Sends inputs to the agent's code, and compares what comes back outside the sandbox.

    Only plain data comes back, and what is expected never goes in. It cannot stop code that has
    the answers to cases which the agent could see, so keep some cases hidden.
    """

    type = "cases"
    code_version = 2
    can_be_followed = True

    function: Function = Field(
        "",
        description="As module:name, such as shop.cart:total or solution:Solution.add. Code for "
        "a class Solution may use typing, collections and the like without importing them.",
    )
    run: str = Field(
        "",
        title="Command",
        description="In place of a function: it gets each case's stdin, and prints the answer.",
    )
    file: str = Field(
        "cases.json",
        title="Hidden file of cases",
        description='A JSON list such as [{"args": [2, 3], "expected": 5}]. A case may also have '
        "kwargs, raises, stdin and a function of its own.",
    )
    cases: list[Case] = Field([], max_length=MAX_CASES, description="In place of the file.")
    value: Literal["all", "share"] = Field("all", description="1 if all pass, or their share.")
    tolerance: float = Field(
        1e-9, ge=0, description="For decimals, returned or printed; relative above 1."
    )
    case_seconds: float = Field(10, gt=0, le=86_400, title="Seconds for each case")
    hidden_files: list[str] = Field(
        [],
        title="Hidden files to put in",
        description="Such as a helper to call. The code can read them, so none go in by default.",
    )

    def check(self, task: Task) -> None:
        if self.cases or self.file in task.hidden_files or not task.test_patch:
            file = task.hidden_files.get(self.file)
            for case in self.cases or self._parsed(None if file is None else content_of(file)):
                self._input(case)

    def function_in_reply(self) -> str:
        function = self.function or (self.cases[0].function if self.cases else "")
        return function.rpartition(":")[2].rpartition(".")[2]

    def cases_for(self, context: GradingContext) -> list[Case]:
        entry = context.setup.hidden.get(self.file)
        return self.cases or self._parsed(context.store.get(entry.digest) if entry else None)

    def examine(self, context: GradingContext) -> Measurement:
        cases = self.cases_for(context)
        inputs = [self._input(case) for case in cases]
        hidden = {
            path: entry
            for path, entry in context.setup.hidden.items()
            if path != self.file and matches_patterns(path, self.hidden_files)
        }
        longest = max(len(jsondata.dump(case.expected)) for case in cases)
        work = partial(self._run, inputs, 1 + RESULT_ROOM * longest // limits.MB)
        result, answers = context.in_sandbox(self.clean_tree(context), hidden, work)
        late = f"the {self.seconds:g} s were over" if result.stopped else "it gave no result"
        answers += [{"broken": late}] * (len(cases) - len(answers))
        faults = [self._fault(case, answer) for case, answer in zip(cases, answers, strict=False)]
        names = [f"{n}. {self._name(case)}" for n, case in enumerate(cases, 1)]
        wrong = [f"Case {n}: {fault}." for n, fault in zip(names, faults, strict=True) if fault]
        right = len(cases) - len(wrong)
        value = right / len(cases) if self.value == "share" else not wrong
        said = " ".join([f"{right} of {pluralize(len(cases), 'case')} passed.", *wrong[:1]])
        tests = {n: f"failed: {f}" if f else "passed" for n, f in zip(names, faults, strict=True)}
        return replace(measured(value, said), details={"tests": tests, **output_of(result)})

    def _parsed(self, content: bytes | None) -> list[Case]:
        if content is None:
            raise GraderError(f"The task has no hidden file {quoted(self.file)}.")
        try:
            text = content.decode("utf-8-sig", errors="replace")
            return _CASES.validate_python(jsondata.parse(text))
        except (InputError, ValidationError) as error:
            raise GraderError(f"{self.file}: {explain_error(error)}.") from error

    def _input(self, case: Case) -> dict[str, Any]:
        if function := case.function or self.function:
            return {"function": function, "args": case.args, "kwargs": case.kwargs}
        if not self.run:
            raise GraderError("Name a function or a command, in the grader or in each case.")
        return {"run": self.run, "stdin": case.stdin}

    def _name(self, case: Case) -> str:
        if not (function := case.function or self.function):
            return quoted(case.stdin)
        given = [*map(_shown, case.args), *(f"{k}={_shown(v)}" for k, v in case.kwargs.items())]
        return f"{function.rpartition(':')[2]}({excerpt(', '.join(given), 80)})"

    def _run(
        self, inputs: list[dict[str, Any]], result_mb: int, sandbox: Sandbox
    ) -> tuple[CommandResult, list[Any]]:
        job = {"cases": inputs, "seconds": self.case_seconds, "result_mb": result_mb}
        result, report = self.run_script(
            sandbox, "run_cases", {**job, "cores": machine.count_cores()}
        )
        lines = (sandbox.read(report, REPORT_BYTES) or b"").split(b"\n")[:-1]
        answers = [_answer(line) for line in lines[: len(inputs)]]
        if any(answer.get("starved") for answer in answers) and machine.is_overloaded():
            raise MachineBusy
        return result, answers

    def _fault(self, case: Case, answer: dict[str, Any]) -> str:
        kinds = answer.get("raised")
        if isinstance(kinds, list) and kinds:
            said = excerpt(f"{kinds[0]}: {answer.get('message')}", 120)
            return "" if case.raises and case.raises in kinds else f"it raised {said}"
        if "value" not in answer:
            return excerpt(str(answer.get("broken")), 200)
        given, expected = answer["value"], case.expected
        if case.raises:
            return f"it gave {_shown(given)}, and should raise {case.raises}"
        if case.function or self.function:
            is_right = same_data(given, expected, self.tolerance)
        else:
            given, expected = _trimmed(given), _trimmed(expected)
            is_right = _same_output(given, expected, self.tolerance)
        return "" if is_right else f"it gave {_shown(given)}, not {_shown(expected)}"


def _answer(line: bytes) -> dict[str, Any]:
    try:
        found = jsondata.parse(line.decode(errors="replace"))
    except InputError as error:
        return {"broken": f"its result is {error}"}
    return found if isinstance(found, dict) else {"broken": "it gave no result"}


def _trimmed(output: Any) -> str:
    return "\n".join(map(str.rstrip, jsondata.as_text(output).rstrip().split("\n")))


def _same_output(given: str, expected: str, tolerance: float) -> bool:
    """Where a decimal is expected, any number close enough will do. All else must be the same."""
    if given == expected:
        return True
    pieces, wanted = _NUMBER.split(given), _NUMBER.split(expected)
    if len(pieces) != len(wanted) or pieces[::2] != wanted[::2]:
        return False
    return all(
        one == other or (_is_decimal(other) and same_data(float(one), float(other), tolerance))
        for one, other in zip(pieces[1::2], wanted[1::2], strict=True)
    )


def _is_decimal(number: str) -> bool:
    return not number.lstrip("-").isdigit() and abs(float(number)) < 1e300


def _shown(value: Any) -> str:
    return excerpt(jsondata.dump(value), 80)
