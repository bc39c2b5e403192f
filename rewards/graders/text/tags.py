import re

from pydantic import Field

from environments.reasoning import THINK_TAGS
from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.graders.base import Grader, GraderFamily, final_reply
from rewards.measurement import Measurement, measured
from rewards.parsing.answer_slots import TagName


class TagsGrader(Grader):
    """1 if the reply has each tag exactly once, in order, with something inside.

    Reasoning that a server returns apart from the reply counts as the think block.
    """

    type = "tags"
    code_version = 2
    family = GraderFamily.FORM
    checks_format = True

    tags: list[TagName] = Field(["think", "answer"], min_length=1)
    allow_outside: bool = Field(True, title="Allow text outside the tags")
    opened_already: bool = Field(
        False, title="The chat template opens the think block", description="As DeepSeek-R1's does."
    )

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        final_reply(trajectory)
        text = self._as_written(trajectory.final_step or Step())
        outside, position = "", 0
        for name in self.tags:
            opening, closing = f"<{name}>", f"</{name}>"
            count = max(text.count(opening), text.count(closing))
            if count != 1:
                return measured(0, f"{opening} appears {count} times; it should appear once.")
            start, end = text.find(opening), text.find(closing)
            if start < 0 or end < start:
                return measured(0, f"{opening} is not opened and then closed.")
            if start < position:
                return measured(0, f"{opening} is out of order.")
            if not text[start + len(opening) : end].strip():
                return measured(0, f"{opening} is empty.")
            outside, position = outside + text[position:start], end + len(closing)
        if not self.allow_outside and (outside + text[position:]).strip():
            return measured(0, "There is text outside the tags.")
        return measured(1, f"One each of {', '.join(f'<{n}>' for n in self.tags)}, in order.")

    def _as_written(self, step: Step) -> str:
        """The turn with its think block, in which other tags are only talk and do not count."""
        think = next((name for name in self.tags if name in THINK_TAGS), None)
        if think is None:
            return step.said_and_thought()[0]
        text = step.content
        said, thought = step.said_and_thought()
        if step.reasoning.strip() and f"<{think}>" not in text:
            return f"<{think}>…</{think}>{text}"
        if thought.strip() and not re.search(rf"</?(?:{'|'.join(THINK_TAGS)})>", text):
            return f"<{think}>…</{think}>{said}"  # in another model's markers
        if self.opened_already and f"<{think}>" not in text:
            text = f"<{think}>{text}"
        block = re.compile(rf"(?<=<{think}>)((?:(?!</?{think}>).)*+)", re.DOTALL)
        return block.sub(lambda inside: "…" if inside[0].strip() else "", text)
