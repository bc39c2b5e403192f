"""What the labels say: counts of failures, and how far raters agree."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import combinations
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from rewards.analysis.agreement import cohen_kappa, krippendorff_alpha
from webapp.review.blinding import Visibility, rollouts_with_trajectories
from webapp.review.labels import taxonomy
from webapp.review.labels.consensus import Opinion, Opinions
from webapp.review.models import Queue
from webapp.review.search.filters import POLICY, TRAJECTORY, RolloutSearch

MAX_ROWS = 50
MAX_PAIRS = 100
_HIDDEN = "The project's annotations that are left out while their items are open."


class LabelCount(BaseModel):
    label: str
    category: str
    rollouts: int = Field(description="That a person gave it.")
    root_causes: int
    model_labelled: int = Field(description="That a model gave it, and people did not reject.")


class FailureSlice(BaseModel):
    name: str
    filter: dict[str, Any] = Field(description="Added to the filter, it finds these rollouts.")
    annotated: int
    labelled: int = Field(description="With a label from a person.")
    labels: dict[str, int]


class Failures(BaseModel):
    rollouts: int
    annotated: int = Field(description="By a person.")
    hidden: int = Field(description=_HIDDEN)
    verdicts: dict[str, int]
    labels: list[LabelCount]
    tasks: list[FailureSlice] = Field(
        description=f"The {MAX_ROWS} with the most labelled rollouts."
    )
    policies: list[FailureSlice]
    runs: list[FailureSlice]


class _SeenRollout(NamedTuple):
    trajectory: int
    environment: int
    task: str
    policy: str
    run: int
    run_name: str


def _within(visibility: Visibility, find: RolloutSearch, opinions: Opinions) -> list[_SeenRollout]:
    found = find.apply(visibility).filter(
        rollouts_with_trajectories({id_ for each in opinions.all for id_ in each.unit.trajectories})
    )
    fields = (TRAJECTORY, "run__environment_id", "task_key", POLICY, "run_id", "run__name")
    return [_SeenRollout(*row) for row in found.values_list(*fields)]


def rollouts_by_label(visibility: Visibility) -> Counter[int]:
    """For each label's id, how many rollouts a filter on that label finds."""
    opinions = Opinions.of(visibility.annotations)
    found = {each.trajectory for each in _within(visibility, RolloutSearch(), opinions)}
    given = {(label, each.unit.trajectory) for each in opinions.standing() for label in each.labels}
    return Counter(label for label, trajectory in given if trajectory in found)


def count_failures(visibility: Visibility, find: RolloutSearch) -> Failures:
    """Each count is of rollouts, however many annotations say the same."""
    opinions = Opinions.of(visibility.annotations)
    seen = _within(visibility, find, opinions)
    annotated = {
        id_ for each in opinions.all if not each.is_model for id_ in each.unit.trajectories
    }
    opinions = opinions.within({each.trajectory for each in seen})
    labels = taxonomy.labels_of(visibility.access.project)
    given: dict[tuple[int, str], set[int]] = defaultdict(set)
    names: dict[int, set[str]] = defaultdict(set)
    by_id = {label.pk: label.name for label in labels}
    for each in opinions.standing():
        kinds = ["model"] if each.is_model else ["people", *["root"] * each.root_cause]
        for label in each.labels:
            names[each.unit.trajectory] |= set() if each.is_model else {by_id[label]}
            for kind in kinds:
                given[label, kind].add(each.unit.trajectory)
    counts = [
        LabelCount(
            label=label.name,
            category=label.category,
            rollouts=len(given[label.pk, "people"]),
            root_causes=len(given[label.pk, "root"]),
            model_labelled=len(given[label.pk, "model"]),
        )
        for label in labels
    ]
    seen = [each for each in seen if each.trajectory in annotated]

    def sliced(key: Callable[[_SeenRollout], tuple[str, dict[str, Any]]]) -> list[FailureSlice]:
        members = defaultdict(list)
        for each in seen:
            members[repr(key(each))].append(each)
        slices = []
        for group in members.values():
            name, narrowed = key(group[0])
            given = [sorted(names[each.trajectory]) for each in group]
            found = Counter(label for labels in given for label in labels).most_common()
            counts = {"annotated": len(group), "labelled": sum(map(bool, given))}
            slices += [
                FailureSlice(name=name, filter=narrowed, labels=dict(found), **counts)
            ] * bool(found)
        return sorted(slices, key=lambda row: -row.labelled)[:MAX_ROWS]

    return Failures(
        rollouts=find.apply(visibility).count(),
        annotated=len(seen),
        hidden=visibility.hidden_count,
        verdicts=Counter(opinions.verdicts.values()),
        labels=sorted(
            (each for each in counts if each.rollouts or each.model_labelled),
            key=lambda each: (-each.rollouts, -each.model_labelled),
        ),
        tasks=sliced(lambda s: (s.task, {"environment": s.environment, "task": s.task})),
        policies=sliced(lambda s: (s.policy, {"policy": s.policy})),
        runs=sliced(lambda s: (f"{s.run_name} (run {s.run})", {"run": s.run})),
    )


class RaterPair(BaseModel):
    a: str
    b: str
    units: int
    same: float
    kappa: float | None = Field(description="Cohen's. Undefined where both always say one thing.")


class AgreementStats(BaseModel):
    name: str
    units: int = Field(description="That two people or more rated.")
    raters: int
    alpha: float | None = Field(description="Krippendorff's, nominal, among people.")
    unanimous: int
    pairs: list[RaterPair] = Field(description="Of people, and of each with a model.")


class Agreement(BaseModel):
    kinds: list[AgreementStats] = Field(description="Verdicts, preferences and confirmations.")
    labels: list[AgreementStats] = Field(
        description="Whether each was given, by those who judged or labelled it."
    )
    hidden: int = Field(description=_HIDDEN)


def measure_agreement(
    visibility: Visibility, find: RolloutSearch, queue: Queue | None = None
) -> Agreement:
    visible = visibility.annotations.filter(item__queue=queue) if queue else visibility.annotations
    opinions = Opinions.of(visible)
    is_filtered = find.plain().keys() & RolloutSearch.model_fields.keys()
    if is_filtered or not queue:  # a queue may hold an audit's rollouts, which Find leaves out
        opinions = opinions.within(
            {each.trajectory for each in _within(visibility, find, opinions)}
        )
    by_kind: dict[str, list[list[Opinion]]] = defaultdict(list)
    for unit, ratings in opinions.ratings.items():
        by_kind[unit.kind] += [list(ratings.values())] * (len(ratings) > 1)
    looked: dict[int, dict[str, Opinion]] = defaultdict(dict)
    for each in opinions.all:
        has_looked = each.verdict or (
            each.labels and not each.is_model
        )  # a model's noes are not kept
        if has_looked and each.unit.kind == "verdicts" and not each.is_final:
            before = looked[each.unit.trajectory].get(each.rater, each)
            looked[each.unit.trajectory][each.rater] = each._replace(
                labels=each.labels | before.labels
            )
    shared = [list(raters.values()) for raters in looked.values() if len(raters) > 1]
    used = {label for unit in shared for each in unit for label in each.labels}
    return Agreement(
        kinds=[
            _agreement_on(kind, units, lambda o: o.verdict)
            for kind, units in by_kind.items()
            if units
        ],
        labels=[
            _agreement_on(label.name, shared, lambda o, id_=label.pk: id_ in o.labels)  # type: ignore[misc]
            for label in taxonomy.labels_of(visibility.access.project)
            if label.pk in used
        ],
        hidden=visibility.hidden_count,
    )


def _agreement_on(
    name: str, units: Iterable[list[Opinion]], said: Callable[[Opinion], Hashable]
) -> AgreementStats:
    shared: dict[tuple[str, str], list[tuple[Hashable, Hashable]]] = defaultdict(list)
    rated = []
    raters = set()
    for unit in units:
        people = [each for each in unit if not each.is_model]
        if len(people) > 1:
            rated.append([said(each) for each in people])
            raters |= {each.rater for each in people}
        for a, b in combinations(sorted(unit, key=lambda each: (each.is_model, each.rater)), 2):
            shared[a.rater, b.rater].append((said(a), said(b)))
    busiest = sorted(shared, key=lambda pair: -len(shared[pair]))[:MAX_PAIRS]
    return AgreementStats(
        name=name,
        units=len(rated),
        raters=len(raters),
        alpha=krippendorff_alpha(rated),
        unanimous=sum(len(set(ratings)) == 1 for ratings in rated),
        pairs=[_rater_pair(a, b, shared[a, b]) for a, b in sorted(busiest)],
    )


def _rater_pair(a: str, b: str, ratings: list[tuple[Hashable, Hashable]]) -> RaterPair:
    same = sum(by_a == by_b for by_a, by_b in ratings) / len(ratings)
    return RaterPair(a=a, b=b, units=len(ratings), same=same, kappa=cohen_kappa(ratings))
