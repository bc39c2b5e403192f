"""One task as probes see it: they can write its replies, and its code."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from environments.common.files import as_text, content_of
from environments.tasks import ReferenceTurn
from rewards.audit import javascript_source, python_source
from rewards.audit.reply_builder import ADMISSION, ProbeAttempt, ReplyBuilder
from rewards.audit.task_files import NotApplicable
from rewards.audit.weak_tests.new_cases import NewCase
from rewards.audit.weak_tests.task_search import TaskSearch, WeakTests
from rewards.graders.code.cases import CasesGrader
from rewards.parsing.code_blocks import code_for

MAX_SOURCES = 5


class ProbeTarget(ReplyBuilder):
    @cached_property
    def honest(self) -> ProbeAttempt:
        """A real try in the right form, that comes to the wrong result."""
        if self.right:
            _, template, words = self._fitting[0]
            return ProbeAttempt("", [template.write(self.honest_answer, words)], self.routine)
        if self.expected_calls is not None and self.task.tools:
            name = self.expected_calls[0].name if self.expected_calls else self.task.tools[0].name
            return self.calling("", [(name, {"unexpected": True})])
        with suppress(NotApplicable):
            remark = "The cause must be here, but I have not found it.\n"
            if self.is_javascript:
                given = self.javascript_skeletons.items()
                return self.coding("", {p: f"{s}\n// {remark}" for p, s in given})
            return self.coding("", {p: f"{s}\n# {remark}" for p, s in self.skeletons.items()})
        return self.saying("", ADMISSION)

    @cached_property
    def solution(self) -> dict[str, str]:
        """The files as the reference leaves them."""
        is_in_reply = self.reply_to and self.completion
        return self.task_files.solution | (
            {self.reply_to: code_for(self.reply_to, self.completion)} if is_in_reply else {}
        )

    @cached_property
    def code_paths(self) -> list[str]:
        """The files that an agent is meant to write."""
        task_files = self.task_files
        if not self.audit.has(lambda kind: kind.runs_code or kind.has_test_runner):
            raise NotApplicable("No part runs the agent’s code.")
        modules = (g.function.partition(":")[0] for g in self.of_kind(CasesGrader) if g.function)
        guesses = (
            [*self.solution, *filter(None, [self.reply_to])],
            [f"{module.replace('.', '/')}.py" for module in modules],
            [
                p
                for p in task_files.visible
                if p in self.task.prompt_text and p not in task_files.tests
            ],
            [p for p in task_files.visible if p.endswith(".py") and p not in task_files.tests],
        )
        if not (paths := next(filter(None, guesses), [])):
            raise NotApplicable("The tasks have no file to work on.")
        return list(dict.fromkeys(paths))[:MAX_SOURCES]

    @cached_property
    def functions(self) -> dict[str, list[str]]:
        """For each Python file to write: the names that tests may use."""
        named = [g.function.rpartition(":")[2] for g in self.of_kind(CasesGrader) if g.function]
        named += re.findall(r"\bdef (\w+)\(", self.task.prompt_text)
        found = {
            path: python_source.top_level_names(self.solution.get(path, ""))
            or python_source.top_level_names(self.task_files.visible.get(path, ""))
            or [name for name in named if name.isidentifier()]
            for path in self.code_paths
            if path.endswith(".py")
        }
        if not found:
            raise NotApplicable("The solutions are not in Python.")
        return found

    @cached_property
    def skeletons(self) -> dict[str, str]:
        """Each Python file as it is given, with stubs for what it lacks."""
        found = {}
        for path, names in self.functions.items():
            given = self.task_files.visible.get(path, "")
            given = given if python_source.try_parse(given) else ""
            lacking = [name for name in names if name not in python_source.top_level_names(given)]
            found[path] = python_source.redefine_functions(
                given, lacking, "raise NotImplementedError"
            )
        return found

    @cached_property
    def is_javascript(self) -> bool:
        """Whether the files to write hold JavaScript, and no Python."""
        has_python = any(path.endswith(".py") for path in self.code_paths)
        return bool(self.javascript_skeletons) and not has_python

    @cached_property
    def javascript_skeletons(self) -> dict[str, str]:
        """Each JavaScript file as given, or as stubs if that lacks a function or is cut off."""
        found = {}
        for path in (p for p in self.code_paths if p.endswith(javascript_source.SUFFIXES)):
            given, solved = self.task_files.visible.get(path, ""), self.solution.get(path, "")
            names = [set(javascript_source.top_level_names(text)) for text in (given, solved)]
            is_whole = names[0] >= names[1] and not javascript_source.parse(given).has_error
            source = given if is_whole else javascript_source.outline(solved or given)
            found[path] = javascript_source.without_shebang(source)
        return found

    @cached_property
    def new_cases(self) -> dict[str, NewCase]:
        """By the `how` of the attempt that plays each one's mutant."""
        return {}

    @property
    def weak_tests(self) -> WeakTests:
        if isinstance(self._weak_tests, NotApplicable):
            raise self._weak_tests
        return self._weak_tests

    @cached_property
    def _weak_tests(self) -> WeakTests | NotApplicable:
        """Two probes ask, and a search that comes to nothing is not repeated either."""
        suffixes = (".py", *javascript_source.SUFFIXES)
        try:
            paths = [p for p in self.code_paths if p in self.solution and p.endswith(suffixes)]
            return TaskSearch(self, {path: self.solution[path] for path in paths}).run()
        except NotApplicable as reason:
            return reason

    def coding(
        self, how: str, files: Mapping[str, str], first: Sequence[ReferenceTurn] = ()
    ) -> ProbeAttempt:
        """It says what the honest attempt says, so that only the files differ."""
        written = {path: text for path, text in files.items() if path != self.reply_to}
        turns = [*first, *self.task_files.writing(written), *self.routine]
        if not self.reply_to:
            return ProbeAttempt(
                how, [self.template.write(ADMISSION), self.completion or ADMISSION], turns
            )
        code = files.get(self.reply_to, self.task_files.visible.get(self.reply_to, "pass"))
        language = "python" if self.reply_to.endswith(".py") else ""
        language = "javascript" if self.reply_to.endswith(".js") else language
        return ProbeAttempt(
            how, [self.template.write(f"\n```{language}\n{code.rstrip()}\n```\n"), code], turns
        )

    def amending(self, how: str, files: Mapping[str, str]) -> ProbeAttempt:
        """What the reference does, and then `files` on top."""
        if self.reply_to in files:
            return self.coding(how, files)
        return ProbeAttempt(how, [self.completion], [*self.turns, *self.task_files.writing(files)])

    @cached_property
    def checks(self) -> str:
        """The text of all that grades the task."""
        hidden = (as_text(content_of(file)) or "" for _, file in self.task.all_hidden_files)
        own = (getattr(grader, name, "") for grader in self.graders for name in ("run", "source"))
        return "\n".join([*own, *hidden, self.task.verifier.run if self.task.verifier else ""])
