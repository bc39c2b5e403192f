"""What the annotations that one may see add up to: verdicts, preferences and labels."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import QuerySet

from webapp.database import plain_rows
from webapp.review.models import Annotation, rater

_FIELDS = (
    *("id", "trajectory", "rival", "occasion", "answers_id", "author_name", "is_imported"),
    *("model", "is_final", "is_overruled", "verdict", "root_cause", "severity"),
)


class RatedUnit(NamedTuple):
    """What a verdict is about: a trajectory, a pair of them, or a model's label on one."""

    trajectory: int
    rival: int | None = None
    occasion: str = ""
    answers: int | None = None

    @property
    def trajectories(self) -> tuple[int, ...]:
        return (self.trajectory, self.rival) if self.rival else (self.trajectory,)

    @property
    def kind(self) -> str:
        if self.rival:
            return "preferences"
        return "confirmations" if self.answers else "verdicts"


class Opinion(NamedTuple):
    id: int
    unit: RatedUnit
    rater: str
    is_model: bool
    is_final: bool
    verdict: str
    labels: frozenset[int]
    root_cause: bool
    severity: str
    is_imported: bool
    is_overruled: bool


@dataclass(frozen=True)
class Opinions:
    all: list[Opinion]  # oldest first

    @classmethod
    def of(cls, annotations: QuerySet[Annotation]) -> "Opinions":
        rows = plain_rows(annotations.order_by("id").values_list(*_FIELDS))
        given = Annotation.labels.through.objects.filter(annotation__in=annotations.values("pk"))
        labels = defaultdict(set)
        for id_, label in (
            plain_rows(given.values_list("annotation_id", "label_id")) if rows else []
        ):
            labels[id_].add(label)
        return cls([_opinion(row, frozenset(labels[row[0]])) for row in rows])

    def within(self, trajectories: Collection[int]) -> "Opinions":
        return Opinions([each for each in self.all if each.unit.trajectory in trajectories])

    @cached_property
    def ratings(self) -> dict[RatedUnit, dict[str, Opinion]]:
        """Each rater's latest verdict. An adjudication is not a rating, since it saw the others."""
        found: dict[RatedUnit, dict[str, Opinion]] = defaultdict(dict)
        for each in self.all:
            if each.verdict and not each.is_final:
                found[each.unit][each.rater] = each
        return dict(found)

    @cached_property
    def finals(self) -> dict[RatedUnit, Opinion]:
        return {each.unit: each for each in self.all if each.is_final and not each.is_model}

    def votes(self, unit: RatedUnit) -> list[Opinion]:
        """People's. An adjudication replaces them all."""
        if unit in self.finals:
            return [self.finals[unit]]
        return [each for each in self.ratings.get(unit, {}).values() if not each.is_model]

    @cached_property
    def consensus(self) -> dict[RatedUnit, str]:
        """The verdict of more than half, or "disputed"."""
        found = {}
        for unit in [*self.ratings, *self.finals]:
            if counts := Counter(each.verdict for each in self.votes(unit)):
                [(verdict, count)] = counts.most_common(1)
                found[unit] = verdict if 2 * count > counts.total() else "disputed"
        return found

    @cached_property
    def verdicts(self) -> dict[int, str]:
        """By trajectory."""
        return {u.trajectory: v for u, v in self.consensus.items() if u.kind == "verdicts"}

    def standing(self) -> Iterator[Opinion]:
        """All whose labels count: not a review that was overruled, nor a rejected model's label."""
        for each in self.all:
            answer = (
                self.consensus.get(each.unit._replace(answers=each.id)) if each.is_model else ""
            )
            is_outvoted = each.unit.answers and self.consensus.get(each.unit) == "reject"
            if not (self._is_overruled(each) or is_outvoted or answer == "reject"):
                yield each

    def _is_overruled(self, opinion: Opinion) -> bool:
        """A ruling replaces its item's reviews and earlier rulings, and no other annotation.

        A file has no items, so an imported ruling replaces the verdicts imported before it.
        """
        ruling = self.finals.get(opinion.unit)
        if ruling is None or ruling is opinion:
            return False
        if opinion.is_overruled or opinion.is_final:
            return True
        are_imported = opinion.is_imported and ruling.is_imported
        return are_imported and bool(opinion.verdict) and opinion.id < ruling.id

    def label_votes(self, label: int) -> dict[int, bool]:
        """By trajectory: whether most of the people who looked at it gave the label.

        An even split is left out. Someone who only answered a model looked for that label alone.
        """
        about = {each.id for each in self.all if each.is_model and label in each.labels}
        votes: dict[int, dict[str, bool]] = defaultdict(dict)
        rulings = {}
        for each in self.all:
            has_looked = each.unit.answers in about or (
                each.unit.kind == "verdicts" and (each.verdict or each.labels)
            )
            if has_looked and not each.is_model:
                given = votes[each.unit.trajectory]
                given[each.rater] = given.get(each.rater, False) or label in each.labels
                if each.is_final:
                    rulings[each.unit.trajectory] = label in each.labels
        margins = {id_: 2 * sum(given.values()) - len(given) for id_, given in votes.items()}
        return {id_: margin > 0 for id_, margin in margins.items() if margin} | rulings


def _opinion(row: tuple[Any, ...], labels: frozenset[int]) -> Opinion:
    """A pair is one unit whichever way round it was shown, unless a file has numbered it."""
    id_, a, b, occasion, answers, name, is_imported, model = row[:8]
    is_final, is_overruled, verdict, root_cause, severity = row[8:]
    if b and b < a and not occasion:
        a, b, verdict = b, a, {"a": "b", "b": "a"}.get(verdict, verdict)
    return Opinion(
        id=id_,
        unit=RatedUnit(a, b, occasion, answers),
        rater=rater(name, is_imported, model),
        is_model=bool(model),
        is_final=bool(is_final),
        verdict=verdict,
        labels=labels,
        root_cause=bool(root_cause),
        severity=severity,
        is_imported=bool(is_imported),
        is_overruled=bool(is_overruled),
    )
