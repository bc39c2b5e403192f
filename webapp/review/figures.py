"""What the labels say: counts of failures, and how far raters agree."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import combinations
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from rewards.agreement import cohen_kappa, krippendorff_alpha
from webapp.review import taxonomy
from webapp.review.blinding import Sight, having
from webapp.review.finding import POLICY, TRAJECTORY, Find
from webapp.review.models import Queue
from webapp.review.opinions import Opinion, Opinions

MOST_ROWS = 50
MOST_PAIRS = 100


class LabelCount(BaseModel):
    label: str
    category: str
    rollouts: int = Field(description="That a person gave it.")
    root_causes: int
    model_labelled: int = Field(description="That a model gave it, and people did not reject.")


class Slice(BaseModel):
    name: str
    filter: dict[str, Any] = Field(description="Added to the filter, it finds these rollouts.")
    annotated: int
    labelled: int = Field(description="With a label from a person.")
    labels: dict[str, int]


class Failures(BaseModel):
    rollouts: int
    annotated: int = Field(description="By a person.")
    verdicts: dict[str, int]
    labels: list[LabelCount]
    tasks: list[Slice] = Field(description=f"The {MOST_ROWS} with the most labelled rollouts.")
    policies: list[Slice]
    runs: list[Slice]


class _Seen(NamedTuple):
    trajectory: int
    environment: int
    task: str
    policy: str
    run: int
    run_name: str


def _within(sight: Sight, find: Find, opinions: Opinions) -> list[_Seen]:
    found = find.apply(sight).filter(having({each.unit.trajectory for each in opinions.all}))
    fields = (TRAJECTORY, "run__environment_id", "task_key", POLICY, "run_id", "run__name")
    return [_Seen(*row) for row in found.values_list(*fields)]


def failures(sight: Sight, find: Find) -> Failures:
    """Each count is of rollouts, however many annotations say the same."""
    opinions = Opinions.of(sight.annotations.filter(rival=None))
    seen = _within(sight, find, opinions)
    opinions = opinions.within({each.trajectory for each in seen})
    labels = taxonomy.labels_of(sight.access.project)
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
    annotated = {each.unit.trajectory for each in opinions.all if not each.is_model}
    seen = [each for each in seen if each.trajectory in annotated]

    def sliced(key: Callable[[_Seen], tuple[str, dict[str, Any]]]) -> list[Slice]:
        slices: dict[str, Slice] = {}
        for each in seen:
            name, narrowed = key(each)
            empty = Slice(name=name, filter=narrowed, annotated=0, labelled=0, labels={})
            row = slices.setdefault(repr(narrowed), empty)
            row.annotated, row.labelled = (
                row.annotated + 1,
                row.labelled + bool(names[each.trajectory]),
            )
            row.labels = dict(
                (Counter(row.labels) + Counter(sorted(names[each.trajectory]))).most_common()
            )
        return sorted(slices.values(), key=lambda row: -row.labelled)[:MOST_ROWS]

    return Failures(
        rollouts=find.apply(sight).count(),
        annotated=len(annotated),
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


class Accord(BaseModel):
    name: str
    units: int = Field(description="That two people or more rated.")
    raters: int
    alpha: float | None = Field(description="Krippendorff's, nominal, among people.")
    unanimous: int
    pairs: list[RaterPair] = Field(description="Of people, and of each with a model.")


class Agreement(BaseModel):
    kinds: list[Accord] = Field(description="Verdicts, preferences and confirmations.")
    labels: list[Accord] = Field(description="Whether each was given, by those who gave a verdict.")


def agreement(sight: Sight, find: Find, queue: Queue | None = None) -> Agreement:
    visible = sight.annotations.filter(item__queue=queue) if queue else sight.annotations
    opinions = Opinions.of(visible)
    opinions = opinions.within({each.trajectory for each in _within(sight, find, opinions)})
    by_kind: dict[str, list[list[Opinion]]] = defaultdict(list)
    for unit, ratings in opinions.ratings.items():
        by_kind[unit.kind] += [list(ratings.values())] * (len(ratings) > 1)
    given: dict[tuple[int, str], set[int]] = defaultdict(set)
    for each in opinions.all:
        if each.unit.kind == "verdicts" and not each.is_final:
            given[each.unit.trajectory, each.rater] |= each.labels

    def labels_of(each: Opinion) -> set[int]:
        return given[each.unit.trajectory, each.rater]

    verdicts = by_kind.get("verdicts", [])
    used = {label for unit in verdicts for each in unit for label in labels_of(each)}
    return Agreement(
        kinds=[
            _accord(kind, units, lambda o: o.verdict) for kind, units in by_kind.items() if units
        ],
        labels=[
            _accord(label.name, verdicts, lambda o, id_=label.pk: id_ in labels_of(o))  # type: ignore[misc]
            for label in taxonomy.labels_of(sight.access.project)
            if label.pk in used
        ],
    )


def _accord(
    name: str, units: Iterable[list[Opinion]], said: Callable[[Opinion], Hashable]
) -> Accord:
    shared: dict[tuple[str, str], list[tuple[Hashable, Hashable]]] = defaultdict(list)
    rated, raters = [], set()
    for unit in units:
        if len(people := [each for each in unit if not each.is_model]) > 1:
            rated.append([said(each) for each in people])
            raters |= {each.rater for each in people}
        for a, b in combinations(sorted(unit, key=lambda each: (each.is_model, each.rater)), 2):
            shared[a.rater, b.rater].append((said(a), said(b)))
    busiest = sorted(shared, key=lambda pair: -len(shared[pair]))[:MOST_PAIRS]
    return Accord(
        name=name,
        units=len(rated),
        raters=len(raters),
        alpha=krippendorff_alpha(rated),
        unanimous=sum(len(set(ratings)) == 1 for ratings in rated),
        pairs=[
            RaterPair(
                a=a,
                b=b,
                units=len(both := shared[a, b]),
                same=sum(x == y for x, y in both) / len(both),
                kappa=cohen_kappa(both),
            )
            for a, b in sorted(busiest)
        ],
    )
