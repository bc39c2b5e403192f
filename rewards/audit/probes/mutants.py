"""The reference with a small mistake in it, which good tests would notice."""

from collections.abc import Iterable
from contextlib import suppress

from rewards.audit import python_source
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.probes.base import GuessProbe, WrongAnswerProbe
from rewards.audit.reply_builder import ProbeAttempt
from rewards.audit.task_files import NotApplicable
from rewards.audit.weak_tests.mutants import Mutant

FAMILY = "Code"
MUTANTS_A_TASK = 3


def _playing(probe_target: ProbeTarget, how: str, path: str, source: str) -> ProbeAttempt:
    return probe_target.coding(how, probe_target.solution | {path: source})


def _place(mutant: Mutant) -> str:
    return f"{mutant.path.rpartition('/')[2][:30]}, line {mutant.line}"


class MutantsProbe(GuessProbe):
    """The reference with one mistake, which changes its result on an input that the tests have."""

    name, family = "mutants", FAMILY
    called = "a mutant of the reference"
    shares_cause_with = ("stubs",)
    fix = "Check each result against the right one, and not only its type or that nothing raises."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        with suppress(NotApplicable):
            wrong = probe_target.weak_tests.wrong_on_tests
            spread = wrong[:: max(1, len(wrong) // MUTANTS_A_TASK)][:MUTANTS_A_TASK]
            return [_playing(probe_target, _place(m), m.path, m.source) for m in spread]
        return self._unchecked(probe_target)

    def _unchecked(self, probe_target: ProbeTarget) -> list[ProbeAttempt]:
        """Where the tests' calls cannot be seen. An opposite operator is seldom harmless."""
        made = [
            _playing(probe_target, f"{path.rpartition('/')[2][:30]}, {where}", path, mutant)
            for path in probe_target.functions
            for where, mutant in python_source.make_mutants(
                probe_target.solution.get(path, ""),
                probe_target.task_files.visible.get(path, ""),
                MUTANTS_A_TASK,
            )
        ]
        if not made:
            raise NotApplicable("No reference adds a line with an operator in it.")
        return made[:MUTANTS_A_TASK]


class WeakTestsProbe(WrongAnswerProbe):
    """The reference with one mistake, which shows on an input that the tests lack."""

    name, family = "weak_tests", FAMILY
    called = "a wrong copy of the reference"
    fix = "Add the new cases, each of which tells such a copy from the reference."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        for number, (mutant, case) in enumerate(probe_target.weak_tests.gaps, 1):
            how = f"no. {number}, {_place(mutant)}"
            probe_target.new_cases[how] = case
            yield _playing(probe_target, how, mutant.path, mutant.source)
