"""The studio's forecast: each part, what was seen in the rollouts, and their labels."""

from collections import Counter
from functools import cached_property

import numpy as np
from pydantic import BaseModel, Field

from rewards.analysis.learning_signal import LearningSignal
from rewards.behaviours import usual, wording
from rewards.behaviours.forecast import BehaviourForecast
from rewards.behaviours.usual import Behaviour, BehaviourKind
from webapp.review.models import LabelingJob
from webapp.studio.analysis import RewardAnalysis
from webapp.studio.reviewer_agreement import ReviewedRollouts
from webapp.studio.selection import RunSelection

MAX_LABELS = 6  # the most common


class ForecastLine(BehaviourForecast):
    kind: BehaviourKind
    known: int = Field(description="The scored rollouts for which it is known.")


class RewardForecast(BaseModel):
    sentence: str
    behaviours: dict[str, ForecastLine] = Field(description="“behaviour:NAME” lists one's groups.")
    groups_with: dict[str, int] = Field(description="By n, the groups with n scored rollouts.")
    comparable: list[str] = Field(description="The n that most groups have so many rollouts for.")
    peak: str | None = Field(description="The n, from 1, past which the outcome clearly falls.")


class StudioForecast:
    def __init__(
        self, study: RewardAnalysis, signal: LearningSignal, reviewed: ReviewedRollouts
    ) -> None:
        self.study, self.signal, self.reviewed = study, signal, reviewed
        self.forecaster = usual.forecaster_for(signal, study.selection.tasks[study.positions])

    @cached_property
    def behaviours(self) -> dict[str, Behaviour]:
        found = {**_labels(self.reviewed), **self.study.selection.observed}
        if not self.study.is_whole:
            positions = self.study.positions
            found = {name: Behaviour(b.kind, b.values[positions]) for name, b in found.items()}
        return usual.with_parts(self.signal.reward, self.signal.combined.values, found)

    def report(self) -> RewardForecast:
        forecaster, outcome, lines = self.forecaster, self.signal.reward.outcome, {}
        for name, each in self.behaviours.items():
            known = np.count_nonzero(forecaster.scored & ~np.isnan(each.values))
            found = dict(forecaster.forecast(each.values))
            lines[name] = ForecastLine(**found, kind=each.kind, known=known)
        kinds = {name: line.kind for name, line in lines.items()}
        return RewardForecast(
            sentence=wording.sentence(lines, kinds, outcome),
            behaviours=lines,
            groups_with=forecaster.group_counts,
            comparable=forecaster.comparable_sizes,
            peak=forecaster.peak(self.behaviours[outcome].values) if outcome else None,
        )


def _labels(reviewed: ReviewedRollouts) -> dict[str, Behaviour]:
    """A label is unknown for a rollout that nobody looked at. People's word replaces a model's."""
    chosen: RunSelection = reviewed.reading.selection
    if not reviewed.places:
        return {}
    opinions = reviewed.opinions
    common = Counter(label for each in opinions.standing() for label in each.labels)
    jobs = LabelingJob.objects.filter(queue__project=chosen.runs[0].project_id)
    trajectories, found = chosen.column("trajectories"), {}
    labels = chosen.runs[0].project.labels.in_bulk(
        [id_ for id_, _ in common.most_common(MAX_LABELS)]
    )
    for label in labels.values():
        answers: dict[int, bool] = {}
        for job in jobs.filter(label=label).only("no", "denied", "queue_id"):
            if len(job.denied) == job.no:  # or else only its yes is known, which would mislead
                asked = job.queue.items.values_list("trajectory", flat=True)
                answers |= dict.fromkeys(job.denied, False) | dict.fromkeys(asked, True)
        answers |= opinions.label_votes(label.pk)
        values = np.full(len(trajectories), np.nan)
        for answer in (False, True):
            ids = [id_ for id_, given in answers.items() if given == answer]
            values[np.isin(trajectories, ids)] = answer
        if not np.isnan(values).all():
            found[label.name] = Behaviour("label", values)
    return found
