"""The reward under which imported rollouts earn just what their source gave them."""

from collections.abc import Iterator

from environments.common.text import excerpt
from environments.formats.trajectories import ImportedRollout
from environments.formats.trajectories.base import TOTAL
from environments.trajectory import ImportedScore
from rewards.grader_spec import GraderSpec
from rewards.graders.imported import ImportedGrader
from rewards.measurement import EPSILON
from rewards.spec import Part, Reward

MAX_PARTS = 50
SUCCESS = "success"


class ImportedRewardBuilder:
    """Sees every record, and then gives the reward."""

    def __init__(self) -> None:
        self.ranges: dict[str, tuple[float, float]] = {}
        self.weightings: set[tuple[tuple[str, float], ...]] = set()
        self.totals = (0.0, 1.0)
        self.needs_success = False

    def add(self, record: ImportedRollout) -> None:
        for name, score in record.scores.items():
            self.ranges[name] = _widened(self.ranges.get(name, (0.0, 1.0)), score.value)
        if record.weights:
            self.weightings.add(tuple(sorted(record.weights.items())))
        reward = record.reward
        self.totals = _widened(self.totals, reward)
        if reward is not None and record.success is not None:
            self.needs_success |= record.success != (reward >= 1 - EPSILON)

    @property
    def _weights(self) -> dict[str, float] | None:
        """None where no one weighting fits all, and each record's total has to stand as a part."""
        return dict(next(iter(self.weightings))) if len(self.weightings) == 1 else None

    def scores(self, record: ImportedRollout) -> dict[str, ImportedScore]:
        scores = dict(record.scores)
        if self._weights is None and self.ranges and TOTAL not in record.weights:
            scores[TOTAL] = ImportedScore(record.reward)
        if self.needs_success and record.reward is not None:
            has_passed = record.reward >= 1 - EPSILON if record.success is None else record.success
            scores[SUCCESS] = ImportedScore(float(has_passed))
        return scores

    def reward(self, earlier: Reward | None = None) -> Reward:
        """Ranges that `earlier` has are kept, so that two imports can share their graders."""
        parts = tuple(self._parts(earlier or Reward()))[:MAX_PARTS]
        return Reward(parts=parts, outcome=SUCCESS if self.needs_success else None)

    def _parts(self, earlier: Reward) -> Iterator[Part]:
        if not self.ranges:
            return
        weights = self._weights or {TOTAL: 1}
        ranges = self.ranges | ({} if self._weights else {TOTAL: self.totals})
        known = {
            part.grader.settings.get("score", TOTAL): part.grader.bounds
            for part in earlier.parts
            if part.grader.kind.is_imported
        }
        counted = [name for name in ranges if name in weights]
        taken = set()
        success = [SUCCESS] if self.needs_success else []
        for name in dict.fromkeys([*counted, *success, *ranges]):
            ends = ranges.get(name, (0.0, 1.0))
            for end in known.get(name, ()):
                ends = _widened(ends, end)
            shown = excerpt(name, 60)
            if shown and shown not in taken:
                taken.add(shown)
                yield Part(
                    name=shown,
                    grader=GraderSpec(type=ImportedGrader.type, score=name, between=ends),
                    role="score" if name in weights else "metric",
                    weight=weights.get(name, 1),
                )


def _widened(ends: tuple[float, float], value: float | None) -> tuple[float, float]:
    return ends if value is None else (min(ends[0], value), max(ends[1], value))
