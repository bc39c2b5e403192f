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

from environments.common.errors import InputError
from webapp.database import batches
from webapp.review.blinding import Visibility, rollouts_with_trajectories
from webapp.review.labels import taxonomy
from webapp.review.labels.annotations import Severity
from webapp.review.labels.consensus import Opinion, Opinions
from webapp.review.models import Label
from webapp.runs.models import Rollout, Run, StepRow
from webapp.runs.reports.conditions import RolloutConditions
from webapp.runs.storage import search

Id = Annotated[int, Field(ge=1, lt=2**63)]
Short = Annotated[str, Field(max_length=500)]
SHOWN_HITS = 3
REVIEW_TERMS = ("label", "reviewer", "by", "severity", "root_cause", "verdict", "among")

POLICY = Coalesce(NullIf("label", Value("")), "run__policy", output_field=CharField())
TRAJECTORY = Coalesce("original", "id", output_field=BigIntegerField())


class RolloutSearch(RolloutConditions):
    q: Short = Field("", description="Words that one step holds. It takes quotes, *, OR and NOT.")
    environment: Id | None = None
    run: Id | None = Field(
        None,
        description="Without it, a re-grade stands for what it graded, and audits are left out.",
    )
    policy: Short = ""
    outcome: Literal["success", "failure", "scored", "unscored"] | None = Field(
        None, description="By the run's reward."
    )
    unsolved: bool = Field(False, description="Failures of groups in which no attempt succeeds.")
    tool: Short = Field("", description="One that it called.")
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
        runs = self._runs(visibility)
        found = Rollout.objects.filter(run__in=runs).exclude(state__in=Rollout.OPEN)
        if not (self.run or self.ids) and runs.filter(kind=Run.Kind.REGRADE).exists():
            found = _latest_gradings(found)
        if self.policy:
            found = found.alias(policy=POLICY).filter(policy=self.policy)
        if self.ids:
            found = found.filter(pk__in=self.ids)
        for query in self.searches():
            found = found.filter(pk__in=search.matching(query).values("rollout"))
        found = found.filter(*self.trajectory_queries(), *self._annotated(visibility))

        is_hidden = Q(pk__in=[])
        if visibility.hidden:
            is_hidden = rollouts_with_trajectories(visibility.hidden)
        by_reward = list(self.reward_queries(runs))
        if self.unsolved:  # which tells of a whole group's rewards
            group = Rollout.objects.filter(run=OuterRef("run"), group=OuterRef("group"))
            by_reward.append(Q(~Exists(group.filter(success=True)), success=False))
            found = found.exclude(run__in=visibility.hidden_runs)
        if by_reward:
            found = found.filter(*by_reward).exclude(is_hidden)
        return self._sorted(found, is_hidden)

    def _runs(self, visibility: Visibility) -> QuerySet[Run]:
        runs = visibility.access.project.runs.all()
        if self.environment:
            runs = runs.filter(environment=self.environment)
        if self.run:
            return runs.filter(pk=self.run)
        return runs if self.ids else runs.exclude(kind=Run.Kind.AUDIT)

    def _sorted(self, found: QuerySet[Rollout], is_hidden: Q) -> QuerySet[Rollout]:
        visible_reward = Case(When(is_hidden, then=None), default=F("reward"))
        if self.sort == "reward":
            return found.order_by(visible_reward.asc(nulls_last=True), "id")
        if self.sort == "-reward":
            return found.order_by(visible_reward.desc(nulls_last=True), "id")
        if self.sort:
            return found.order_by(self.sort)
        # A sum keeps the database from reading all in the index's order to find one task.
        return found.order_by("-run_id", F("id") + 0 if self.task else "id")

    def to_narrow(self) -> dict[str, Any]:
        """The same filter, in a form that terms about reviews can be added to."""
        others = self.plain()
        terms = {name: others.pop(name) for name in REVIEW_TERMS if name in others}
        if list(terms) == ["among"]:
            return others | terms
        return others | {"among": urlencode(terms)} if terms else others

    def searches(self) -> list[search.Query]:
        queries = []
        if self.q.strip():
            queries.append(search.parse_query(self.q))
        if self.tool.strip():
            queries.append([[search.SearchTerm([search.tool_word(self.tool)])]])
        return queries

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


def _latest_gradings(rollouts: QuerySet[Rollout]) -> QuerySet[Rollout]:
    """A re-grade stands for the rollout that it graded."""
    trajectory = Coalesce(OuterRef("original"), OuterRef("id"), output_field=BigIntegerField())
    later = Rollout.objects.filter(original=trajectory, pk__gt=OuterRef("id"), run__deleted=False)
    is_graded = Q(step_count__gt=0)  # not so where a re-grade was cancelled
    return rollouts.filter(is_graded | Q(original=None), ~Exists(later.filter(is_graded)))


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
    wanted = search.parse_query(query)
    numbers = defaultdict(set)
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
