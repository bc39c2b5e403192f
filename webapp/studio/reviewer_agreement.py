"""A reward against reviewers: each part and the total against verdicts, criteria against labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from environments.common.columns import normalize_name
from rewards.analysis import fitting
from rewards.analysis.agreement import auc, cohen_kappa
from rewards.analysis.groups import Ints
from rewards.combine import CombinedRewards, Flags, Floats, ValueMatrix, combine
from rewards.graders.judges.rubric import RubricGrader
from rewards.measurement import EPSILON
from rewards.spec import Reward
from webapp.review.blinding import Visibility
from webapp.review.labels import taxonomy
from webapp.review.labels.consensus import Opinions
from webapp.runs.storage import measurement_arrays
from webapp.studio.backfill.gaps import StoredMeasurements

Cell = Literal["rewarded_good", "rewarded_bad", "unrewarded_good", "unrewarded_bad"]
_PREFERRED = {"a": 1.0, "b": 0.0, "tie": 0.5}


class Confusion(BaseModel):
    key: str
    name: str
    kind: Literal["total", "success", "part", "criterion"]
    part: str = ""
    rule: str = Field(description="What counts as rewarded, and as bad.")
    rollouts: dict[Cell, list[int]]
    unknown: int = Field(description="Reviewed, but unscored or not measured.")
    agreement: float | None
    kappa: float | None
    auc: float | None = Field(description="The chance that a good one outscores a bad one.")


class ReviewerCheck(BaseModel):
    good: int
    bad: int
    disputed: int = Field(description="With no majority. They count nowhere.")
    preferences: int = Field(description="For one of two scored rollouts, so ties aside.")
    preferred_alike: float | None = Field(
        description="The share of them that the total agrees with."
    )
    threshold: float
    rows: list[Confusion]
    unlinked: int = Field(description="Criteria that name no label of the taxonomy.")


@dataclass(frozen=True)
class ReviewedRollouts:
    """A reward on the rollouts of a selection that people have looked at."""

    visibility: Visibility
    reading: StoredMeasurements

    @cached_property
    def _everyone(self) -> Opinions:
        return Opinions.of(self.visibility.annotations)

    @cached_property
    def places(self) -> dict[int, int]:
        """By trajectory, in the selection. Of two gradings, the later run's."""
        if not self._everyone.all:
            return {}
        chosen = self.reading.selection
        units = [each.unit for each in self._everyone.all]
        trajectories = chosen.column("trajectories")
        named = list({id_ for unit in units for id_ in unit.trajectories})
        found = np.flatnonzero(np.isin(trajectories, named))
        found = found[np.argsort(chosen.ids[found])]
        return dict(zip(trajectories[found].tolist(), found.tolist(), strict=True))

    @cached_property
    def opinions(self) -> Opinions:
        return self._everyone.within(self.places)

    @cached_property
    def votes(self) -> tuple[Ints, Ints, Floats]:
        """Each preference's a and b in the selection, and 1 for a, 0 for b or 0.5 for a tie."""
        rows = [
            (self.places[unit.trajectory], self.places[unit.rival], _PREFERRED[vote.verdict])
            for unit in self.opinions.consensus
            if unit.rival and unit.rival in self.places
            for vote in self.opinions.votes(unit)
        ]
        a, b, preferred = np.array(rows, dtype=float).reshape(-1, 3).T
        return a.astype(np.int64), b.astype(np.int64), preferred

    def combined(self, places: Ints, reweighted: Reward | None = None) -> CombinedRewards:
        """NaN where it is unscored, or waits for a measurement."""
        reading = self.reading
        is_void = (reading.waiting | ~reading.selection.is_played)[places, None]
        values = np.where(is_void, np.nan, reading.matrix.values[places])
        return combine(
            reweighted or reading.reward,
            ValueMatrix(values, reading.matrix.failed[places] & ~is_void),
        )

    def check(self, threshold: float | None = None) -> ReviewerCheck:
        reward = self.reading.reward
        verdicts = self.opinions.verdicts
        decided = {id_: each == "success" for id_, each in verdicts.items() if each != "disputed"}
        places = np.array([self.places[id_] for id_ in decided], dtype=np.int64)
        is_good = np.array(list(decided.values()), dtype=bool)
        threshold = sum(reward.bounds) / 2 if threshold is None else threshold
        rows = list(self._against_verdicts(places, is_good, threshold)) if decided else []
        criteria = list(self._criteria())
        a, b, preferred = self.votes
        hits = fitting.correct_predictions(
            self.combined(a).totals - self.combined(b).totals, preferred
        )
        hits = hits[~np.isnan(hits)]
        return ReviewerCheck(
            preferences=len(hits),
            preferred_alike=hits.mean() if len(hits) else None,
            good=is_good.sum(),
            bad=(~is_good).sum(),
            disputed=len(verdicts) - len(decided),
            threshold=threshold,
            rows=[*rows, *filter(None, criteria)],
            unlinked=criteria.count(None),
        )

    def _against_verdicts(
        self, places: Ints, is_good: Flags, threshold: float
    ) -> Iterator[Confusion]:
        reward = self.reading.reward
        found = self.combined(places)
        ids = self.reading.selection.ids[places]
        high = found.totals >= threshold - EPSILON
        rule = f"Rewarded: a total of {threshold:g} or more."
        yield _confusion("total", "Total", "total", rule, ids, is_good, found.totals, high)
        if reward.outcome and reward.has_gates:
            rule = f"Rewarded: {reward.outcome} and every gate pass."
            yield _confusion(
                "success",
                "Success",
                "success",
                rule,
                ids,
                is_good,
                found.success,
                found.success == 1,
            )
        for index, part in enumerate(reward.parts):
            is_penalty = part.role == "score" and part.weight < 0
            values = found.values[:, index] * (-1 if is_penalty else 1)
            passes = (found.reached[:, index] == 1) != is_penalty
            rule = f"Rewarded: {'below' if is_penalty else 'at least'} {part.pass_at:g}."
            row = _confusion(
                f"part:{part.name}", part.name, "part", rule, ids, is_good, values, passes
            )
            yield row.model_copy(update={"part": part.name})

    def _criteria(self) -> Iterator[Confusion | None]:
        """None for one that has no label to be compared with."""
        rubrics = [
            part for part in self.reading.reward.parts if issubclass(part.grader.kind, RubricGrader)
        ]
        if not (rubrics and self.places):
            return
        labels = taxonomy.by_name(self.visibility.access.project)
        ids = {id_: int(self.reading.selection.ids[place]) for id_, place in self.places.items()}
        stored = measurement_arrays.load_latest_measurements(
            list(ids.values()), [part.grader.key for part in rubrics]
        )
        for part in rubrics:
            said: dict[tuple[str, str], dict[int, bool]] = {}
            for id_, row in zip(ids, stored, strict=True):
                found = row.get(part.grader.key)
                for each in found.details.get("criteria", []) if found else []:
                    favours = each["met"] == (each["weight"] > 0)
                    said.setdefault((each["text"], each.get("label", "")), {})[id_] = favours
            for number, ((text, name), favoured) in enumerate(said.items(), 1):
                if not (label := labels.get(normalize_name(name))):
                    yield None
                    continue
                votes = self.opinions.label_votes(label.pk)
                values = np.array([favoured.get(id_, np.nan) for id_ in votes], dtype=float)
                yield _confusion(
                    f"criterion:{number}:{part.name}",
                    text,
                    "criterion",
                    f"Rewarded: the judge found for the attempt. Bad: labelled {label.name}.",
                    np.array([ids[id_] for id_ in votes], dtype=np.int64),
                    ~np.array(list(votes.values()), dtype=bool),
                    values,
                    values == 1,
                ).model_copy(update={"part": part.name})


def _confusion(
    key: str,
    name: str,
    kind: Literal["total", "success", "part", "criterion"],
    rule: str,
    ids: Ints,
    is_good: Flags,
    values: Floats,
    is_rewarded: Flags,
) -> Confusion:
    known = ~np.isnan(values)
    ids = ids[known]
    good = is_good[known]
    values = values[known]
    paid = is_rewarded[known]
    cells: dict[Cell, Flags] = {
        "rewarded_good": paid & good,
        "rewarded_bad": paid & ~good,
        "unrewarded_good": ~paid & good,
        "unrewarded_bad": ~paid & ~good,
    }
    return Confusion(
        key=key,
        name=name,
        kind=kind,
        rule=rule,
        rollouts={cell: np.sort(ids[mask]).tolist() for cell, mask in cells.items()},
        unknown=(~known).sum(),
        agreement=float((paid == good).mean()) if len(ids) else None,
        kappa=cohen_kappa(list(zip(paid.tolist(), good.tolist(), strict=True))),
        auc=auc(values, good),
    )
