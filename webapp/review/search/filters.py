"""Finding rollouts across a project's runs. The same filter feeds queues, exports and counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlencode

from django.db.models import (
    BigIntegerField,
    Case,
    CharField,
    Exists,
    F,
    OuterRef,
    Q,
    QuerySet,
    Value,
    When,
)
from django.db.models.functions import Coalesce, NullIf
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.trajectory import Stop
from rewards.audit.flags import AnyFlag
from rewards.measurement import EPSILON
from webapp.database import batches
from webapp.review.blinding import Visibility, rollouts_with_trajectories
from webapp.review.labels import taxonomy
from webapp.review.labels.annotations import Severity
from webapp.review.labels.consensus import Opinion, Opinions
from webapp.review.models import Label
from webapp.runs.models import MeasurementRow, Rollout, Run, StepRow
from webapp.runs.storage import search

Id = Annotated[int, Field(ge=1, lt=2**63)]
Short = Annotated[str, Field(max_length=500)]
SHOWN_HITS = 3
REVIEW_TERMS = ("label", "reviewer", "by", "severity", "root_cause", "verdict", "among")

POLICY = Coalesce(NullIf("label", Value("")), "run__policy", output_field=CharField())
TRAJECTORY = Coalesce("original", "id", output_field=BigIntegerField())


class RolloutSearch(Config):
    q: Short = Field("", description="Words that one step holds. It takes quotes, *, OR and NOT.")
    environment: Id | None = None
    run: Id | None = Field(
        None,
        description="Without it, a re-grade stands for what it graded, and audits are left out.",
    )
    policy: Short = ""
    task: Short = ""
    outcome: Literal["success", "failure", "scored", "unscored"] | None = Field(
        None, description="By the run's reward."
    )
    unsolved: bool = Field(False, description="Failures of groups in which no attempt succeeds.")
    part: Short = Field("", description="Makes `low` and `high` concern its value.")
    low: float | None = Field(None, description="The least reward.")
    high: float | None = None
    tool: Short = Field("", description="One that it called.")
    stop: Stop | None = None
    flag: AnyFlag | None = Field(None, description="A sign of cheating.")
    label: Short = Field("", description="Of the taxonomy, by name; or * for any.")
    reviewer: Short = Field("", description="Who annotated it, or gave that label.")
    by: Literal["people", "model"] | None = None
    severity: Severity | None = None
    root_cause: bool = False
    verdict: Literal["success", "failure", "disputed", "none"] | None = Field(
        None, description="People's: the adjudicator's, or else the majority's."
    )
    thread: Literal["open", "resolved"] | None = None
    among: str = Field(
        "",
        max_length=2000,
        description="More terms about reviews, as a query string, such as label=Broke+a+rule. "
        "Another annotation may meet these.",
    )
    ids: list[Id] = Field([], max_length=10_000, description="Only these rollouts.")
    sort: Literal["id", "-id", "reward", "-reward"] | None = Field(
        None, description="By default the latest run first, and each in its own order."
    )

    def apply(self, visibility: Visibility) -> QuerySet[Rollout]:
        runs = visibility.access.project.runs.all()
        runs = runs.filter(environment=self.environment) if self.environment else runs
        runs = runs.filter(pk=self.run) if self.run else runs
        runs = runs if self.run or self.ids else runs.exclude(kind=Run.Kind.AUDIT)
        found = Rollout.objects.filter(run__in=runs).exclude(state__in=Rollout.OPEN)
        if not (self.run or self.ids) and runs.filter(kind=Run.Kind.REGRADE).exists():
            later = Rollout.objects.filter(
                original=Coalesce(
                    OuterRef("original"), OuterRef("id"), output_field=BigIntegerField()
                ),
                pk__gt=OuterRef("id"),
                run__deleted=False,
            )
            is_graded = Q(step_count__gt=0)  # not so where a re-grade was cancelled
            found = found.filter(is_graded | Q(original=None), ~Exists(later.filter(is_graded)))
        found = found.alias(policy=POLICY) if self.policy else found
        found = found.filter(*self._plain(), *self._annotated(visibility))
        if self.unsolved:  # which tells of a whole group's rewards
            found = found.exclude(run__in=visibility.hidden_runs)
        veil = rollouts_with_trajectories(visibility.hidden) if visibility.hidden else Q(pk__in=[])
        if paid := list(self._paid(runs)):
            found = found.filter(*paid).exclude(veil)
        if self.sort in ("reward", "-reward"):
            seen = Case(When(veil, then=None), default=F("reward"))
            order = seen.desc(nulls_last=True) if self.sort[0] == "-" else seen.asc(nulls_last=True)
            return found.order_by(order, "id")
        # A sum keeps the database from reading all in the index's order to find one task.
        own = F("id") + 0 if self.task else "id"
        return found.order_by(self.sort) if self.sort else found.order_by("-run_id", own)

    def to_narrow(self) -> dict[str, Any]:
        """The same filter, in a form that terms about reviews can be added to."""
        others = self.plain()
        terms = {name: others.pop(name) for name in REVIEW_TERMS if name in others}
        if list(terms) == ["among"]:
            return others | terms
        return others | {"among": urlencode(terms)} if terms else others

    def _plain(self) -> Iterator[Q]:
        exact = {"policy": self.policy, "task_key": self.task.strip(), "stop": self.stop}
        yield Q(**{name: value for name, value in {**exact, "pk__in": self.ids}.items() if value})
        if self.flag:
            yield ~Q(flags="") if self.flag == "any" else Q(flags__contains=self.flag)
        yield from (Q(pk__in=search.matching(each).values("rollout")) for each in self.searches())

    def searches(self) -> list[search.Query]:
        words = [search.parse_query(self.q)] if self.q.strip() else []
        return words + [[[search.SearchTerm([search.tool_word(self.tool)])]]] * bool(
            self.tool.strip()
        )

    def _paid(self, runs: QuerySet[Run]) -> Iterator[Q]:
        if self.outcome in ("success", "failure"):
            yield Q(success=self.outcome == "success")
        elif self.outcome:
            yield Q(state=self.outcome)
        if self.unsolved:
            rivals = Rollout.objects.filter(run=OuterRef("run"), group=OuterRef("group"))
            yield Q(~Exists(rivals.filter(success=True)), success=False)
        low = -1e300 if self.low is None else self.low - EPSILON
        high = 1e300 if self.high is None else self.high + EPSILON
        if self.part:
            yield self._with_part(runs, low, high)
        elif (self.low, self.high) != (None, None):
            yield Q(reward__range=(low, high))

    def _with_part(self, runs: QuerySet[Run], low: float, high: float) -> Q:
        alike: dict[tuple[tuple[str, ...], float], list[int]] = defaultdict(list)
        for run in runs.select_related("version__reward"):
            for part in (part for part in run.reward.spec.parts if part.name == self.part):
                keys = tuple(
                    then for then, now in run.grader_keys.items() if now == part.grader.key
                )
                alike[keys, part.worst].append(run.pk)
        if not alike:
            raise InputError(f"None of these runs has a part {quoted(self.part)}.")
        found = Q(pk__in=[])
        for (keys, worst), ids in alike.items():
            fits = Q(status="ok", value__range=(low, high))
            fits |= Q(status="failed") if low <= worst <= high else Q(pk__in=[])
            own = MeasurementRow.objects.filter(
                rollout=OuterRef("pk"), is_later=False, grader__in=keys
            )
            found |= Q(Exists(own.filter(fits)), run__in=ids)
        return found

    def _annotated(self, visibility: Visibility) -> Iterator[Q]:
        if self.among:
            terms = dict(parse_qsl(self.among))
            if not terms or terms.keys() - set(REVIEW_TERMS):
                raise InputError(f"“among” takes only these terms: {', '.join(REVIEW_TERMS)}.")
            yield from RolloutSearch.model_validate(terms)._annotated(visibility)
        if self.thread:
            threads = visibility.annotations.filter(resolved=self.thread == "resolved")
            threads = threads.filter(~Q(text="") | Q(comments__isnull=False), model="")
            yield rollouts_with_trajectories(threads.values_list("trajectory", flat=True))
        is_labelled = self.label or self.reviewer or self.by or self.severity or self.root_cause
        if not (is_labelled or self.verdict):
            return
        opinions = Opinions.of(visibility.annotations)
        if is_labelled:
            yield rollouts_with_trajectories(self._labelled(visibility, opinions))
        if self.verdict == "none":
            yield ~rollouts_with_trajectories(opinions.verdicts)
        elif self.verdict:
            yield rollouts_with_trajectories(
                id_ for id_, each in opinions.verdicts.items() if each == self.verdict
            )

    def _labelled(self, visibility: Visibility, opinions: Opinions) -> set[int]:
        """One annotation has to meet all that is asked."""
        names = [self.label] if self.label not in ("", "*") else []
        wanted = {label.pk for label in taxonomy.LabelLookup(visibility.access.project)(names)}
        reviewer = self.reviewer.strip().lower()

        def fits(each: Opinion) -> bool:
            return (
                (each.labels >= wanted and bool(each.labels or not self.label))
                and reviewer in ("", each.rater.lower(), each.rater.lower().rpartition(" (")[0])
                and self.by in (None, "model" if each.is_model else "people")
                and self.severity in (None, each.severity)
                and each.root_cause >= self.root_cause
            )

        asks_what_was_said = self.label or self.severity or self.root_cause
        candidates = opinions.standing() if asks_what_was_said and not reviewer else opinions.all
        return {id_ for each in candidates if fits(each) for id_ in each.unit.trajectories}


@dataclass(frozen=True)
class SearchHit:
    step: int
    pieces: list[str]  # every second one is a match


@dataclass(frozen=True)
class SearchResult:
    rollout: Rollout
    policy: str
    is_hidden: bool
    verdict: str
    labels: list[str]
    model_labels: list[str]  # that no person has given
    hits: list[SearchHit]
    more_hits: int


def search_results(
    visibility: Visibility, rollouts: Iterable[Rollout], query: str = ""
) -> list[SearchResult]:
    rollouts = list(rollouts)
    opinions = Opinions.of(
        visibility.annotations.filter(trajectory__in=[r.trajectory for r in rollouts])
    )
    names = dict(Label.objects.filter(project=visibility.access.project).values_list("id", "name"))
    given: dict[tuple[int, bool], set[int]] = defaultdict(set)
    for each in opinions.standing():
        given[each.unit.trajectory, each.is_model] |= each.labels
    hits = _hits(rollouts, query) if query.strip() else {}
    found = []
    for rollout in rollouts:
        own, guessed = (given[rollout.trajectory, is_model] for is_model in (False, True))
        is_hidden = rollout.trajectory in visibility.hidden
        found.append(
            SearchResult(
                visibility.masked(rollout) if is_hidden else rollout,
                rollout.label or rollout.run.policy,
                is_hidden,
                opinions.verdicts.get(rollout.trajectory, ""),
                [names[id_] for id_ in sorted(own)],
                [names[id_] for id_ in sorted(guessed - own)],
                *hits.get(rollout.pk, ([], 0)),
            )
        )
    return found


def _hits(rollouts: Sequence[Rollout], query: str) -> dict[int, tuple[list[SearchHit], int]]:
    wanted, numbers = search.parse_query(query), defaultdict(set)
    matching = search.matching_among(wanted, (rollout.pk for rollout in rollouts))
    for id_, number in matching.values_list("rollout_id", "step"):
        numbers[id_].add(number)
    shown = {id_: sorted(own)[:SHOWN_HITS] for id_, own in numbers.items()}
    steps = {
        (step.rollout_id, step.number): step
        for some in batches(shown, 100)
        for step in StepRow.objects.filter(
            Q(*(Q(rollout=id_, number__in=shown[id_]) for id_ in some), _connector=Q.OR)
        ).order_by()
    }

    def hit(rollout: Rollout, number: int) -> SearchHit:
        stored = steps.get((rollout.pk, number))
        text = "\n".join(search.searchable_texts(stored.step)) if stored else rollout.opening.prompt
        return SearchHit(number, search.snippet(text, wanted))

    return {
        rollout.pk: (
            [hit(rollout, number) for number in shown.get(rollout.pk, [])],
            max(0, len(numbers[rollout.pk]) - SHOWN_HITS),
        )
        for rollout in rollouts
    }
