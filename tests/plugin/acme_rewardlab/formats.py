from collections.abc import Iterator

from pydantic import BaseModel

from environments.formats.trajectories.base import ImportedRollout, TrajectoryFormat
from environments.formats.trajectories.conversation import ConversationBuilder
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import Step


class QuizRow(BaseModel):
    quiz_id: str
    asked: str
    said: str
    points: float


class QuizLogFormat(TrajectoryFormat):
    name = "quiz_log"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("quiz_id")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        row = QuizRow.model_validate(entry.value)
        conversation = ConversationBuilder(prompt=row.asked, steps=[Step(row.said)])
        rollout = ImportedRollout(conversation, task=row.quiz_id)
        yield rollout.with_reward(row.points)
