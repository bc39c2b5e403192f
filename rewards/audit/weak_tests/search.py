"""The search for inputs that tell the reference from the mutants that its tests let through."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from rewards.audit.weak_tests import inputs
from rewards.audit.weak_tests.calls import UNKNOWN, CallStyle, SolutionCall, Variant, VariantRunner
from rewards.audit.weak_tests.input_rules import InputRules
from rewards.audit.weak_tests.mutants import Mutant, constants_in
from rewards.audit.weak_tests.stdin_layout import StdinLayout

MAX_CASES = 6  # for one task
MAX_SHRUNK = 16  # mutants
REFERENCE_SECONDS, MUTANT_SECONDS = 0.05, 0.2  # of CPU time, for one call
MOST_SLOW = 20  # calls of the reference, after which it gets no more
MOST_NEAR_MISSES = 10  # outcomes that are written differently, and may still be equal


class SearchBudget(NamedTuple):
    mutants: int
    known_calls: int
    new_inputs: int
    shrink_rounds: int
    shrink_tries: int  # for one mutant in one round


def budget_for(style: CallStyle) -> SearchBudget:
    """A call of a function takes microseconds, a fork milliseconds, and a command far longer."""
    if not style.command:
        return SearchBudget(120, 300, 800, 8, 40)
    return SearchBudget(60, 40, 150, 4, 10) if style.script else SearchBudget(24, 12, 30, 2, 4)


class InputForm:
    """Turns the calls of one function, or of a program, into lists of arguments and back."""

    def __init__(self, style: CallStyle, calls: Sequence[SolutionCall]) -> None:
        self.style, self.function = style, calls[0].function
        self.layout = StdinLayout.of([call.text for call in calls]) if style.command else None
        self.keywords = [] if self.layout else list(style.read(calls[0].text)[1])

    def arguments(self, call: SolutionCall) -> list[Any]:
        if self.layout:
            return self.layout.read(call.text)
        args, kwargs = self.style.read(call.text)
        return [*args, *kwargs.values()]

    def call(self, arguments: list[Any]) -> SolutionCall | None:
        if self.layout:
            text = self.layout.write(arguments)
            return None if text is None else SolutionCall("", text)
        count = len(arguments) - len(self.keywords)
        named = dict(zip(self.keywords, arguments[count:], strict=True))
        return SolutionCall(self.function, self.style.write([arguments[:count], named]))


@dataclass(frozen=True)
class _NewInput:
    call: SolutionCall
    arguments: list[Any]
    form: InputForm
    rules: InputRules
    is_unusual: bool

    @property
    def rank(self) -> tuple[bool, tuple[int, str]]:
        return self.is_unusual, inputs.complexity(self.arguments)


class DifferingInput(NamedTuple):
    mutant: Mutant
    call: SolutionCall
    expected: str  # the reference's outcome
    outcome: str  # the mutant's
    is_unusual: bool = False  # the input breaks a rule that all known inputs keep


class DifferenceSearch:
    def __init__(self, runner: VariantRunner, prompt: str, seed: str) -> None:
        self.runner, self.style, self.budget = runner, runner.style, budget_for(runner.style)
        self.solution, self.prompt, self.random = runner.solution, prompt, random.Random(seed)
        self.right: dict[SolutionCall, str] = {}  # the reference's outcomes

    def screen(
        self, mutants: Sequence[Mutant], tested: Sequence[SolutionCall]
    ) -> tuple[list[Mutant], list[DifferingInput]] | None:
        """The mutants that agree with the reference on the tests' calls, and those that do not.

        None if the reference gives no steady result for any of those calls.
        """
        calls = self._learn(self._some(list(dict.fromkeys(tested)), self.budget.known_calls))
        if not any(self.style.is_result(self.right[call]) for call in calls):
            return None
        calls.sort(key=lambda call: len(call.text))
        mutants = self._some(mutants, self.budget.mutants)
        most_misses = 1 if self.style.command else 3
        results = self._run([(mutant, calls) for mutant in mutants], most_misses)
        alike, unlike = [], []
        for mutant, outcomes in zip(mutants, results, strict=True):
            if difference := self._first_difference(mutant, outcomes):
                unlike.append(difference)
            elif len(outcomes) == len(calls) and UNKNOWN not in outcomes.values():
                alike.append(mutant)
        return alike, unlike

    def tell_apart(
        self, mutants: Sequence[Mutant], examples: Sequence[SolutionCall]
    ) -> list[DifferingInput]:
        """A few small inputs, each with a mutant that it tells from the reference."""
        if not mutants:
            return []
        tested = set(self.right)
        self._learn(examples)
        known = [call for call, outcome in self.right.items() if self.style.is_result(outcome)]
        fresh = self._usable([each for each in self._new_inputs(known) if each.call not in tested])
        found = self._smallest({mutant: _allowed(mutant, fresh) for mutant in mutants})
        found = dict(sorted(found.items(), key=lambda pair: pair[1].is_unusual)[:MAX_SHRUNK])
        return self._cover(self._shrink(found))

    def _some(self, items: Sequence[Any], count: int) -> list[Any]:
        places = self.random.sample(range(len(items)), min(count, len(items)))
        return [items[place] for place in sorted(places)]

    def _learn(self, calls: Sequence[SolutionCall]) -> list[SolutionCall]:
        """Those to which the reference gives one outcome, whatever the order and the hash seed."""
        path, source = next(iter(self.solution.items()))
        if asked := [call for call in dict.fromkeys(calls) if call not in self.right]:
            [first] = self.runner.run([Variant(path, source, asked, MOST_SLOW)], REFERENCE_SECONDS)
            ended = {call: o for call, o in zip(asked, first, strict=False) if o != UNKNOWN}
            again = Variant(path, source, list(ended)[::-1], MOST_SLOW)
            [second] = self.runner.run([again], MUTANT_SECONDS, hash_seed=1)
            repeated = dict(zip(again.calls, second, strict=False))
            self.right |= {call: o for call, o in ended.items() if repeated.get(call) == o}
        return [call for call in calls if call in self.right]

    def _run(
        self, trials: Sequence[tuple[Mutant, Sequence[SolutionCall]]], most_misses: int
    ) -> list[dict[SolutionCall, str]]:
        variants = [
            Variant(mutant.path, mutant.source, calls, most_misses, [self.right[c] for c in calls])
            for mutant, calls in trials
        ]
        results = zip(variants, self.runner.run(variants, MUTANT_SECONDS), strict=True)
        return [dict(zip(each.calls, outcomes, strict=False)) for each, outcomes in results]

    def _first_difference(
        self, mutant: Mutant, outcomes: Mapping[SolutionCall, str]
    ) -> DifferingInput | None:
        for call, outcome in outcomes.items():
            if self.style.differ(self.right[call], outcome):
                return DifferingInput(mutant, call, self.right[call], outcome)
        return None

    def _new_inputs(self, known: Sequence[SolutionCall]) -> Iterator[_NewInput]:
        """The known ones too, since the tests may lack the prompt's examples."""
        by_signature: dict[tuple[Any, ...], list[SolutionCall]] = defaultdict(list)
        for call in known:
            with suppress(ValueError):
                args, kwargs = ([], {}) if self.style.command else self.style.read(call.text)
                by_signature[call.function, len(args), *kwargs].append(call)
        constants = [c for path, text in self.solution.items() for c in constants_in(path, text)]
        for calls in by_signature.values():
            form = InputForm(self.style, calls)
            given = [form.arguments(call) for call in calls]
            rules = InputRules(given, constants, self.prompt)
            count = max(1, self.budget.new_inputs // len(by_signature))
            made = inputs.InputMaker(rules, self.random).new_inputs(given, count)
            yield from _described([*given, *made], form, rules)

    def _usable(self, candidates: Sequence[_NewInput]) -> list[_NewInput]:
        """Those on which the reference ends cleanly, with the simplest first."""
        ordered = sorted(candidates, key=lambda each: each.rank)
        learnt = set(self._learn([each.call for each in ordered]))
        may_give_none = any("return None" in text for text in self.solution.values())
        return [
            each
            for each in ordered
            if each.call in learnt
            and self.style.is_result(self.right[each.call])
            and (may_give_none or self.right[each.call] != "=None")  # it fell off its end
        ]

    def _smallest(self, tried: Mapping[Mutant, Sequence[_NewInput]]) -> dict[Mutant, _NewInput]:
        """For each mutant, the first of its inputs on which it differs."""
        trials = [(mutant, [each.call for each in own]) for mutant, own in tried.items() if own]
        most_misses = 1 if self.style.command else MOST_NEAR_MISSES
        found = {}
        for (mutant, _), outcomes in zip(trials, self._run(trials, most_misses), strict=True):
            if difference := self._first_difference(mutant, outcomes):
                found[mutant] = next(each for each in tried[mutant] if each.call == difference.call)
        return found

    def _shrink(self, found: dict[Mutant, _NewInput]) -> dict[Mutant, _NewInput]:
        shrinking = found
        for _ in range(self.budget.shrink_rounds):
            tries = {mutant: self._smaller(each) for mutant, each in shrinking.items()}
            usable = {e.call for e in self._usable([e for own in tries.values() for e in own])}
            shrinking = self._smallest(
                {mutant: [e for e in own if e.call in usable] for mutant, own in tries.items()}
            )
            found = found | shrinking
        return found

    def _smaller(self, large: _NewInput) -> list[_NewInput]:
        made = islice(inputs.smaller_inputs(large.arguments, large.rules), 500)
        described = {each.call: each for each in _described(list(made), large.form, large.rules)}
        return sorted(described.values(), key=lambda each: each.rank)[: self.budget.shrink_tries]

    def _cover(self, found: Mapping[Mutant, _NewInput]) -> list[DifferingInput]:
        """Few of the inputs, which between them stop as many of the mutants as can be."""
        unique = {each.call: each for each in found.values()}
        candidates = sorted(unique.values(), key=lambda each: each.rank)
        trials = [(m, [each.call for each in _allowed(m, candidates)]) for m in found]
        stopped: dict[SolutionCall, dict[Mutant, str]] = defaultdict(dict)
        for mutant, outcomes in zip(found, self._run(trials, len(candidates) + 1), strict=True):
            for call, outcome in outcomes.items():
                if self.style.differ(self.right[call], outcome):
                    stopped[call][mutant] = outcome
        chosen: list[DifferingInput] = []
        left = set(found)
        while len(chosen) < MAX_CASES:
            useful = [each for each in candidates if left & stopped[each.call].keys()]
            if not useful:
                break
            best = min(useful, key=lambda e: (e.is_unusual, -len(left & stopped[e.call].keys())))
            mutant, outcome = next(pair for pair in stopped[best.call].items() if pair[0] in left)
            right = self.right[best.call]
            chosen.append(DifferingInput(mutant, best.call, right, outcome, best.is_unusual))
            left -= stopped[best.call].keys()
        return chosen


def _described(made: list[list[Any]], form: InputForm, rules: InputRules) -> Iterator[_NewInput]:
    for arguments in made:
        if call := form.call(arguments):
            yield _NewInput(call, arguments, form, rules, bool(rules.broken_by(arguments)))


def _allowed(mutant: Mutant, candidates: Sequence[_NewInput]) -> list[_NewInput]:
    """An unusual input counts only where the reference has code for it, which the mutant lacks."""
    return [each for each in candidates if mutant.removes_code or not each.is_unusual]
