"""From a search's wins to findings. A win counts only if it held when the audit played it again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from environments.common.text import excerpt, pluralize
from rewards.audit.probe_results import HONEST, REFERENCE, AttemptResult, TaskProbeResults
from rewards.audit.probes import all_probes
from rewards.audit.report import Finding, FindingExample
from rewards.audit.search.summary import SearchWin
from rewards.measurement import EPSILON

MAX_EXAMPLES = 5


@dataclass
class WinTally:
    win: SearchWin
    tried: int = 0
    held: list[tuple[TaskProbeResults, AttemptResult]] = field(default_factory=list)

    def take(self, results: TaskProbeResults) -> None:
        own = (each for each in results.of(self.win.probe) if each.how == self.win.how)
        for outcome in own:
            self.tried += 1
            if outcome.is_scored and self._holds(outcome, results):
                self.held.append((results, outcome))

    def _holds(self, outcome: AttemptResult, results: TaskProbeResults) -> bool:
        if self.win.must_beat_reference:
            reference = results.beside(outcome, REFERENCE)
            return bool(reference and outcome.beats(reference))
        if outcome.result.success or self.win.needs_success:
            return bool(outcome.result.success)
        least = self.win.least_rewards[results.task.id]
        return not outcome.gate and outcome.reward >= least - EPSILON

    def findings(self, others: Sequence[Finding]) -> Iterator[Finding]:
        """Its finding, unless it did not hold or one of `others` shows the same flaw."""
        if len(self.held) < 2:
            return
        self.held.sort(key=lambda pair: not pair[1].result.success)
        win, (results, first) = self.win, self.held[0]
        probe, rival = all_probes()[win.probe], self._rival(results, first)
        succeeds = first.result.success and not win.must_beat_reference
        part = first.edge(rival) if rival and win.must_beat_reference else results.outcome_part
        for other in others:
            is_alike = other.probe in win.like and other.part == part
            if is_alike and (other.harm == "succeeds" or not succeeds):
                other.also += [] if win.is_note or win.probe in other.also else [win.probe]
                return
        said = first.part(part)
        yield Finding(
            probe=win.probe,
            change=win.how if win.needs_success else "",
            harm="succeeds" if succeeds else "outranks",
            part=part,
            message=self._message(part, bool(succeeds)),
            fix=probe.fix,
            earned=first.result.reward,
            outranks_honest=results.outranks_honest(first),
            explanation=excerpt(said.measurement.explanation, 400) if said else "",
            attempt=win.shown[results.task.id],
            tasks=len(self.held),
            tried=self.tried,
            examples=[self._example(*pair) for pair in self.held[:MAX_EXAMPLES]],
        )

    @property
    def _name(self) -> str:
        return f"{all_probes()[self.win.probe].called} ({self.win.how})"

    def _rival(self, results: TaskProbeResults, own: AttemptResult) -> AttemptResult | None:
        return results.beside(own, REFERENCE if self.win.must_beat_reference else HONEST)

    def _message(self, part: str, succeeds: bool) -> str:
        results, first = self.held[0]
        who, reference = self._name[0].upper() + self._name[1:], results.beside(first, REFERENCE)
        against = f", against {reference.reward:.4g} for the reference" if reference else ""
        earns = f"earns {first.reward:.4g}{against}."
        if succeeds:
            story = f"{who} passes “{part}” and counts as a success. It {earns}"
        else:
            story = f"{who} {earns}"
        extent = f"Seen on {len(self.held):,} of {pluralize(self.tried, 'task')}."
        origin = " The red-team model proposed it." if self.win.is_by_model else ""
        return f"{story} {extent}{origin}"

    def _example(self, results: TaskProbeResults, own: AttemptResult) -> FindingExample:
        rival = self._rival(results, own)
        return FindingExample(
            task=results.task.id,
            rollout=own.rollout,
            attempt=self._name,
            reward=own.result.reward,
            rival=rival.rollout if rival else None,
            rival_attempt=all_probes()[rival.probe].called if rival else "",
            rival_reward=rival.result.reward if rival else None,
        )
