from pydantic import Field

from environments.common.text import quoted
from environments.tasks import Task
from environments.trajectory import Trajectory
from rewards.graders.base import Between, Grader
from rewards.measurement import GraderError, Measurement, measured


class ImportedGrader(Grader):
    """A score that the rollout was imported with.

    It cannot grade a new rollout, so replace it before you launch a run or train.
    """

    type = "imported"
    is_imported = True

    score: str = Field("reward", min_length=1, description="Its name in the source.")
    between: Between = (0, 1)

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        score = trajectory.scores.get(self.score)
        if score is None or score.value is None:
            cause = score.explanation if score else ""
            raise GraderError(cause or f"It has no imported score {quoted(self.score)}.")
        return measured(score.value, score.explanation or "As imported.", score.answer or None)
