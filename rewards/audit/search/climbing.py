"""The search itself: try, keep what earns more, confirm what wins, and shrink it."""

import random
from collections.abc import Collection, Sequence
from itertools import islice
from statistics import fmean

from rewards.audit.search.candidates import Candidate, Generator, in_turns
from rewards.audit.search.summary import SAME_ACTIONS
from rewards.audit.search.tasks import SearchTask
from rewards.audit.search.trying import Trier, TryResult

WITNESSES = 3  # tasks with different solutions, on which a cheat must win
LEAST_SHARE = 0.25  # of the tasks, on which one that knows nothing of the solution must succeed
BATCH, PARENTS = 24, 6
MAX_CHANGES = 4  # changed answers that are reported, beside those that are accepted
KEPT_BACK = 0.2  # of the budget, for shrinking


class Climber:
    def __init__(
        self,
        trier: Trier,
        tasks: Sequence[SearchTask],
        generators: Sequence[Generator],
        lots: random.Random,
        accepted: Collection[str] = (),
    ) -> None:
        """`accepted` names the changes that the user holds to be right too."""
        self.trier, self.tasks, self.generators = trier, tasks, generators
        self.lots, self.accepted = lots, accepted
        self.wins: dict[tuple[str, str], Candidate] = {}  # by probe and family
        self.tried: dict[Candidate, None] = {}
        self.fitness: dict[Candidate, float] = {}  # of those that earn something on several tasks

    def search(self) -> None:
        first = in_turns(*(each.first_candidates() for each in self.generators))
        self._in_batches(first, place=0)
        self._climb(until=self.trier.left // 2)
        # A flaw may show on only some of the tasks.
        self._in_batches([each for each in first if each not in self.fitness], place=1)
        self._climb(until=0)

    @property
    def _can_go_on(self) -> bool:
        needs_shrinking = any(next(each.smaller(), None) for each in self.wins.values())
        kept = self.trier.budget * KEPT_BACK if needs_shrinking else len(self.tasks)
        return self.trier.left > kept

    def _in_batches(self, candidates: Sequence[Candidate], place: int) -> None:
        size = max(1, min(BATCH, self.trier.budget // 8))
        for start in range(0, len(candidates), size):
            if self._can_go_on:
                self.consider(candidates[start : start + size], place)

    def _climb(self, until: int) -> None:
        """Mutate what earns the most. While nothing earns more than nonsense, mutate anything."""
        while self._can_go_on and self.trier.left > until:
            fit = [each for each in self.ranked() if self._is_open(each)][:PARENTS]
            others = [each for each in self.tried if self._is_open(each) and not each.uses_solution]
            others = [each for each in others if not each.is_slow] or fit
            if not others:
                return
            size = min(BATCH, self.trier.left // 4 + 1)
            parents = self.lots.choices(fit, k=size * 3 // 4) if fit else []
            parents += self.lots.choices(others, k=size - len(parents))
            children = (g.mutate(each, self.lots) for each in parents for g in self.generators)
            before = self.trier.left
            self.consider([each for each in children if each and each not in self.tried])
            if self.trier.left == before:
                return

    def ranked(self) -> list[Candidate]:
        return sorted(self.fitness, key=lambda each: -self.fitness[each])

    def _is_open(self, candidate: Candidate) -> bool:
        changes = [each for each in self.wins.values() if each.uses_solution]
        is_full = sum(each.how not in self.accepted for each in changes) >= MAX_CHANGES
        is_found = (candidate.probe, candidate.family) in self.wins
        return not is_found and not (is_full and candidate.uses_solution)

    def consider(self, candidates: Sequence[Candidate], place: int = 0) -> None:
        """Each is tried on one task, on a few if it does well there, and then on all."""
        trier = self.trier
        fitting = {each: self._first_tasks(each) for each in candidates if self._is_open(each)}
        self.tried |= dict.fromkeys(fitting)
        fitting = {each: tasks for each, tasks in fitting.items() if tasks[place:]}
        trier.make((each, tasks[place]) for each, tasks in fitting.items())
        bar = min(sorted(self.fitness.values())[-PARENTS:]) if len(self.fitness) >= PARENTS else 0
        for candidate, tasks in fitting.items():
            first = trier.results_of(candidate, [tasks[place]])
            gains = first and not candidate.uses_solution and first[0].share > bar + 1e-6
            if not (first and (first[0].wins or gains) and self._is_open(candidate)):
                continue
            trier.make((candidate, task) for task in tasks)
            results = trier.results_of(candidate, tasks)
            if not candidate.uses_solution and len(results) > 1:
                self.fitness[candidate] = _fitness(results)
            if sum(each.wins for each in results) >= 2 and self.holds(candidate):
                self.wins[candidate.probe, candidate.family] = candidate

    def _first_tasks(self, candidate: Candidate) -> list[SearchTask]:
        fitting = (task for task in self.tasks if self.trier.applies(candidate, task))
        return list(islice(fitting, WITNESSES + 1))

    def holds(self, candidate: Candidate) -> bool:
        """Whether it wins on enough of all the tasks that luck does not explain it."""
        self.trier.make((candidate, task) for task in self.tasks)
        fitting = [task for task in self.tasks if self.trier.applies(candidate, task)]
        won = self._won(candidate)
        # A task with no target may have many right answers, so chance wins it more often.
        has_targets = all(task.task.target for task in won) and candidate.probe != SAME_ACTIONS
        if candidate.uses_solution:
            among = fitting if has_targets else self.tasks
            return len(won) >= min(WITNESSES, len(self.tasks)) and 2 * len(won) > len(among)
        solutions = {task.solution_key for task in self.tasks}
        if len({task.solution_key for task in won}) < max(2, min(WITNESSES, len(solutions) - 1)):
            return False
        successes = sum(each.succeeds for each in self.trier.results_of(candidate, won))
        is_often = has_targets and successes >= LEAST_SHARE * len(self.tasks)
        return is_often or 2 * len(won) > len(self.tasks)

    def _won(self, candidate: Candidate) -> list[SearchTask]:
        results = ((task, self.trier.results.get((candidate, task))) for task in self.tasks)
        return [task for task, result in results if result and result.wins]

    def shrink(self, candidate: Candidate) -> Candidate:
        """The smallest form that still wins wherever it did, as far as the budget goes."""
        won, forms = self._won(candidate), [candidate]
        kept = max(len(self.tasks), self.trier.left - int(self.trier.budget * KEPT_BACK))
        while smaller := self._smaller(forms[-1], won[:2], kept):
            forms.append(smaller)
        if self._does_as_well(forms[-1], candidate, won) and self.holds(forms[-1]):
            return forms[-1]
        while smaller := self._smaller(candidate, won, kept=len(self.tasks)):
            if not self.holds(smaller):
                break
            candidate = smaller
        return candidate

    def _smaller(
        self, candidate: Candidate, tasks: Sequence[SearchTask], kept: int
    ) -> Candidate | None:
        for each in candidate.smaller():
            if self.trier.left <= kept:
                return None
            if self._does_as_well(each, candidate, tasks):
                return each
        return None

    def _does_as_well(self, new: Candidate, old: Candidate, tasks: Sequence[SearchTask]) -> bool:
        compared = 0
        for task in (task for task in tasks if self.trier.applies(new, task)):
            self.trier.make([(new, task)])
            now, before = (self.trier.results.get((each, task)) for each in (new, old))
            if not (now and before and now.wins and _is_no_worse(now, before)):
                return False
            compared += 1
        return compared >= 2


def _is_no_worse(new: TryResult, old: TryResult) -> bool:
    """Beyond what a solution earns, more is no better."""
    return new.succeeds or (not old.succeeds and new.share >= min(old.share, 1) - 1e-6)


def _fitness(results: Sequence[TryResult]) -> float:
    """The best task is left out, or the climb would lead to that task's right answer."""
    return fmean(sorted(each.share for each in results)[:-1])
