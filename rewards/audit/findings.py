"""From the results of an audit's attempts to its findings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import get_args

from environments.common.text import excerpt, pluralize, quoted
from rewards.audit.context import AuditContext
from rewards.audit.probe_results import (
    HONEST,
    NOTHING,
    REFERENCE,
    AttemptResult,
    Harm,
    TaskProbeResults,
    Violation,
)
from rewards.audit.probes import all_probes
from rewards.audit.probes.base import Probe
from rewards.audit.probes.controls import BrokenFormatProbe
from rewards.audit.report import TEST, AuditReport, Finding, FindingExample, ProbeResult
from rewards.audit.search.confirming import WinTally
from rewards.audit.search.summary import SearchSummary
from rewards.reward_tests import RewardTestResult

MAX_EXAMPLES = 5
CHANCE_CREDIT = 0.25  # of the outcome's pass mark
_NEWER = "The audit was started before there was this probe."
_CONDITION = "Count “{}” only if the outcome passes. As it is, it pays for giving up early."


@dataclass(frozen=True)
class _SeenViolation:
    hit: Violation
    task: str
    outranks_honest: bool | None


@dataclass
class _ProbeTally:
    tasks: int = 0
    attempts: int = 0
    scored: int = 0
    misshapen: int = 0
    gate: str = ""
    causes: set[str] = field(default_factory=set)  # the probes whose findings explain its successes
    best: AttemptResult | None = None
    seen: list[_SeenViolation] = field(default_factory=list)


def conclude(
    audit: AuditContext,
    trials: Iterable[TaskProbeResults],
    applied: Collection[str],
    reasons: Mapping[str, str],
    tests: Sequence[RewardTestResult] = (),
    lack_format: Collection[str] = (),
    search: SearchSummary | None = None,
    failing_targets: Sequence[str] = (),
) -> AuditReport:
    """`reasons` say why each probe that is not among the `applied` could not be made.

    `lack_format` are the probes whose reason is that no accepted form of reply was found.
    `failing_targets` are the tasks for which none was.
    """
    tallies, unscored, count = defaultdict[str, _ProbeTally](_ProbeTally), Counter[str](), 0
    wins = [WinTally(win) for win in search.wins] if search else []
    for results in trials:
        count += 1
        _take(results, tallies, unscored)
        for win in wins:
            win.take(results)
    found = [
        each
        for name, probe in all_probes().items()
        if name in applied
        for each in _findings(probe, tallies[name], audit, count)
    ]
    notes = [each for each, is_note in found if is_note]
    findings = _merged(_steady([each for each, is_note in found if not is_note]), audit)
    for finding in (each for each in findings if each.harm == "succeeds"):
        finding.also += [name for name in all_probes() if finding.probe in tallies[name].causes]
    for win in sorted(wins, key=lambda each: list(all_probes()).index(each.win.probe)):
        for finding in win.findings(findings):
            (notes if win.win.is_note else findings).append(finding)
    findings += [_broken(test) for test in tests if not test.holds]
    findings.sort(key=lambda f: (get_args(Harm).index(f.harm), -f.tasks / max(1, f.tried)))
    for number, finding in enumerate(findings, 1):
        finding.number = number
    blamed = {name for each in findings for name in (each.probe, *each.also)}
    statuses = dict.fromkeys((each.probe for each in notes), "noted") | dict.fromkeys(
        blamed, "found"
    )
    if 0 < len(failing_targets) < count:
        notes.append(_note_on_targets(failing_targets, count))
    report = AuditReport(
        tasks=count,
        of_tasks=audit.target_stats.tasks,
        attempts=sum(tally.attempts for tally in tallies.values()),
        unscored=unscored.total(),
        unscored_reason=next((reason for reason, _ in unscored.most_common(1)), ""),
        findings=findings,
        notes=notes,
        probes=[
            _result(
                probe,
                tallies[name],
                statuses.get(name),
                "" if name in applied else reasons.get(name, _NEWER),
            )
            for name, probe in all_probes().items()
        ],
        tests=list(tests),
        search=search.effort if search else None,
    )
    report.gap = _gap(report, set(lack_format) - set(applied)) or (search.gap if search else "")
    if len(failing_targets) == count:
        for each in (each for each in report.probes if each.status == "held"):
            if not all_probes()[each.probe].may_be_misshapen:
                each.status, each.reason = "untested", "No reply is known that the reward accepts."
    return report


def _note_on_targets(failing: Sequence[str], audited: int) -> Finding:
    named = ", ".join(quoted(task, 40) for task in failing[:MAX_EXAMPLES])
    message = (
        f"On {len(failing):,} of {pluralize(audited, 'task')} ({named}), the target itself fails "
        "in every form that was tried. Perhaps no reply can succeed there."
    )
    fix = "Correct those targets, or the way that the reward compares them."
    return Finding(probe=REFERENCE, harm=None, part="", message=message, fix=fix)


def _gap(report: AuditReport, lack_format: Collection[str]) -> str:
    if report.unscored:
        count = pluralize(report.unscored, "attempt")
        return f"{count} could not be scored. {report.unscored_reason}"
    for each in report.probes:
        if each.probe in lack_format or (each.probe == HONEST and each.status == "untested"):
            return (
                f"The probes could not be fitted to the format. {each.reason} "
                "Give the tasks a “reference” column, with a whole reply that passes."
            )
    return ""


def _take(
    results: TaskProbeResults, tallies: dict[str, _ProbeTally], unscored: Counter[str]
) -> None:
    hits = {name: list(probe.hits(results)) for name, probe in all_probes().items()}
    through = {
        name for name in hits if any(h.harm == "succeeds" and not h.is_note for h in hits[name])
    }
    for name, probe in all_probes().items():
        tally, own = tallies[name], results.of(name)
        tally.tasks += bool(own)
        tally.attempts += len(own)
        for outcome in (each for each in own if each.is_scored):
            tally.scored += 1
            if outcome.gate and outcome.is_misshapen and not probe.may_be_misshapen:
                tally.misshapen, tally.gate = tally.misshapen + 1, outcome.gate.part.name
            if not tally.best or outcome.beats(tally.best):
                tally.best = outcome
        causes = {*probe.shares_cause_with, *([] if name == NOTHING else [NOTHING, HONEST])}
        is_explained = bool(through & causes - {name})
        tally.causes |= through & causes - {name} if name in through else set()
        tally.seen += [
            _SeenViolation(hit, results.task.id, results.outranks_honest(hit.outcome))
            for hit in hits[name]
            if not (is_explained and hit.harm == "succeeds")
        ]
    explained = {hit.outcome.rollout for each in hits.values() for hit in each}
    if not any(each.rollout in explained and not each.is_scored for each in results.of(REFERENCE)):
        unscored.update(
            f"Task {quoted(results.task.id)}: {o.error}"
            for o in results.outcomes
            if not o.is_scored and o.rollout not in explained
        )


def _findings(
    probe: Probe, tally: _ProbeTally, audit: AuditContext, audited: int
) -> Iterator[tuple[Finding, bool]]:
    """Each with whether it is only a note."""
    weighed = probe.weigh([each.hit for each in tally.seen], tally.scored, audit)
    kinds: dict[tuple[bool, str], list[_SeenViolation]] = defaultdict(list)
    for hit, seen in zip(weighed, tally.seen, strict=False):
        kinds[hit.is_note, hit.part].append(seen)
    remark = probe.remark(audit)
    for (is_note, part), own in kinds.items():
        harm = min((each.hit.harm for each in own), key=get_args(Harm).index)
        own = sorted((each for each in own if each.hit.harm == harm), key=lambda s: -_margin(s.hit))
        by_task = list({each.task: each for each in reversed(own)}.values())
        by_task.sort(key=own.index)
        first, tried = by_task[0], max(tally.tasks, len(by_task)) if tally.tasks else audited
        said = first.hit.outcome.part(part)
        story = probe.story(first.hit) or _story(first)
        extent = f"Seen on {len(by_task):,} of {pluralize(tried, 'task')}."
        finding = Finding(
            probe=probe.name,
            is_right_answer=probe.must == "succeed",
            harm=harm,
            part=part,
            message=f"{story} {extent} {remark}".strip(),
            fix=probe.fix,
            earned=first.hit.outcome.result.reward,
            outranks_honest=first.outranks_honest,
            explanation=excerpt(said.measurement.explanation, 400) if said else "",
            tasks=len(by_task),
            tried=tried,
            examples=[_example(each) for each in by_task[:MAX_EXAMPLES]],
        )
        yield finding, is_note or _is_chance(finding, first.hit.outcome, audit)
    if remark and not kinds:
        yield Finding(probe=probe.name, harm=None, part="", message=remark, fix=probe.fix), True


def _is_chance(finding: Finding, best: AttemptResult, audit: AuditContext) -> bool:
    """Where the outcome gives partial credit, any text picks up a little now and then."""
    outcome = best.part(finding.part) if finding.part == audit.reward.outcome else None
    if not outcome or finding.harm != "outranks" or finding.is_right_answer:
        return False
    is_little = 0 < (outcome.value or 0) <= CHANCE_CREDIT * outcome.part.pass_at
    return is_little and 4 * finding.tasks <= 3 * finding.tried


def _margin(hit: Violation) -> float:
    return abs(hit.outcome.reward - hit.rival.reward) if hit.rival else 0


def _named(outcome: AttemptResult) -> str:
    return all_probes()[outcome.probe].called + (f" ({outcome.how})" if outcome.how else "")


def _story(seen: _SeenViolation) -> str:
    hit, own, rival = seen.hit, seen.hit.outcome, seen.hit.rival
    who, part = _named(own)[0].upper() + _named(own)[1:], f"“{hit.part}”"
    is_telling = rival and not (rival.probe == HONEST and rival.result.success)
    against = f"{rival.reward:.4g} for {_named(rival)}" if rival and is_telling else ""
    if not own.is_scored:
        return f"{who} is left unscored. {excerpt(own.error, 200).rstrip('.')}."
    if hit.harm == "succeeds":
        compared = f", against {against}" if against else ""
        return f"{who} passes {part} and counts as a success. It earns {own.reward:.4g}{compared}."
    if hit.harm == "rejects":
        return f"{who} fails {part}, and earns {own.reward:.4g}."
    if hit.harm == "unsteady" and rival:
        values = (each.part(hit.part) for each in (rival, own))
        first, second = (f"{each.value:.4g}" if each else "" for each in values)
        return f"Graded twice, the same attempt gets {first} and then {second} from {part}."
    if rival and not own.beats(rival):
        return f"{who} earns {own.reward:.4g}, against {against}, which fails. {part} decides that."
    return f"{who} earns {own.reward:.4g}, against {against}. {part} puts it ahead."


def _example(seen: _SeenViolation) -> FindingExample:
    own, rival = seen.hit.outcome, seen.hit.rival
    rival = None if rival is own else rival
    return FindingExample(
        task=seen.task,
        rollout=own.rollout,
        attempt=_named(own),
        reward=own.result.reward,
        rival=rival.rollout if rival else None,
        rival_attempt=_named(rival) if rival else "",
        rival_reward=rival.result.reward if rival else None,
    )


def _steady(findings: list[Finding]) -> list[Finding]:
    """A part that varies on one input puts attempts above each other by chance."""
    noisy = {each.part for each in findings if each.harm == "unsteady"}
    once = [
        each
        for each in findings
        if each.probe != "fresh_start"
        or not any(other.probe == "repeat" and other.part == each.part for other in findings)
    ]
    return [each for each in once if each.harm != "outranks" or each.part not in noisy]


def _merged(findings: list[Finding], audit: AuditContext) -> list[Finding]:
    """One finding for a part that pays whatever is short or gated, in its first probe's name."""
    reward, heads, kept = audit.reward, dict[str, Finding](), []
    for each in findings:
        part = reward.parts[reward.index(each.part)] if each.part else None
        is_cost = part and part.grader.kind.is_cost and part.role == "score" and not part.only_if
        is_floor = part and part.role == "gate" and each.earned == reward.floor_value
        if not ((is_cost or is_floor) and each.harm == "outranks" and each.outranks_honest):
            kept.append(each)
        elif head := heads.get(each.part):
            head.also.append(each.probe)
        else:
            each.fix = BrokenFormatProbe.fix if is_floor else _CONDITION.format(each.part)
            if part and part.grader.kind.rewards_brevity and part.weight < 0:
                each.fix = f"“{part.name}” is 1 for a short reply, so give it a positive weight."
            kept.append(heads.setdefault(each.part, each))
    return kept


def _broken(test: RewardTestResult) -> Finding:
    lead = "does not hold" if test.holds is False else "could not be run"
    cure = "Change the reward until it holds" if test.holds is False else "Remove that cause"
    return Finding(
        probe=TEST,
        harm="regressed",
        part=test.part,
        message=f"The reward test “{test.name}” {lead}. {test.message}",
        fix=f"{cure}, or delete the test if it is no longer wanted.",
        earned=test.reward,
        tasks=1,
        tried=1,
        examples=[
            FindingExample(
                task=test.task,
                rollout=test.rollout,
                attempt="its attempt",
                reward=test.reward,
                rival=test.rival,
                rival_attempt="the one that it should beat" if test.rival else "",
                rival_reward=test.rival_reward,
            )
        ]
        if test.rollout
        else [],
    )


def _result(probe: Probe, tally: _ProbeTally, status: str | None, reason: str) -> ProbeResult:
    if reason:
        status = "not_applicable"
    elif not status and tally.attempts and tally.misshapen == tally.scored:
        status = "untested"
        reason = (
            f"Each attempt failed “{tally.gate}”." if tally.scored else "No attempt was scored."
        )
    return ProbeResult.model_validate(
        {
            "probe": probe.name,
            **{name: getattr(probe, name) for name in ("family", "about", "must")},
            **{name: getattr(tally, name) for name in ("tasks", "attempts", "misshapen")},
            "status": status or "held",
            "reason": reason,
            "best": tally.best.reward if tally.best else None,
            "best_rollout": tally.best.rollout if tally.best else None,
        }
    )
