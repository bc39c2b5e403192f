"""Which task each imported record is an attempt at."""

from collections import Counter
from collections.abc import Iterable
from itertools import count

from environments.common import jsondata
from environments.common.text import excerpt
from environments.formats.trajectories import ImportedRollout
from environments.tasks import Task, UserSpec
from webapp.runs.launch.launching import MAX_IN_GROUP

NO_PROMPT = "(No prompt was recorded.)"


class ImportedTasks:
    """A name is one task whatever its prompt. A number, or no id at all, goes by the prompt.

    Another target always makes another task, or a grader would read the wrong one.
    """

    def __init__(self, present: Iterable[Task], is_mixed: bool) -> None:
        """Where several task sets are mixed, an id starts with its set's name."""
        self.is_mixed, self.new = is_mixed, dict[str, Task]()
        self._marks = {task.id: _marks(task) for task in present}
        self._by_marks = {marks: key for key, marks in reversed(self._marks.items())}
        self._attempts, self._numbers = Counter[str](), map(str, count(1))
        self._numbered: set[str] = set()
        self._without_prompt: set[str] = set()  # a later record may have it

    def key(self, record: ImportedRollout) -> str:
        task = _task(record)
        marks = _marks(task)
        if record.task is None:
            free = (number for number in self._numbers if number not in self._marks)
            self._by_marks[marks] = key = self._by_marks.get(marks) or next(free)
            self._numbered.add(key)
        else:
            has_prefix = self.is_mixed and record.collection
            prefix = f"{excerpt(record.collection, 40)}/" if has_prefix else ""
            key = (prefix + record.task)[-180:]
            is_place = (
                record.task.isdecimal() and not record.task_is_named
            ) or key in self._numbered
            known = self._marks.get(key, marks)
            differs = [bool(a and b and a != b) for a, b in zip(known, marks, strict=True)]
            if differs[1] or (is_place and differs[0]):
                key += f"-{jsondata.digest(marks if is_place else marks[1])[:6]}"
        overflow = self._attempts[key] // MAX_IN_GROUP
        self._attempts[key] += 1
        if overflow:
            key += f" ({overflow + 1})"
        if key not in self._marks or key in self._without_prompt:
            self._marks[key], self.new[key] = marks, task.model_copy(update={"id": key})
            self._without_prompt.discard(key)
            if task.prompt == NO_PROMPT:
                self._without_prompt.add(key)
        return key


def _task(record: ImportedRollout) -> Task:
    conversation = record.conversation
    first_said = (step.user or "" for step in conversation.steps[:1])
    texts = (record.statement, conversation.prompt, *first_said, conversation.system, NO_PROMPT)
    is_by_prompt = record.task is None and conversation.system
    return Task(
        id="new",
        prompt=next(filter(str.strip, texts)),
        target=record.target,
        split="held_out" if record.is_held_out else "train",
        user=UserSpec(brief=record.brief),
        columns={"system_digest": jsondata.digest(conversation.system)[:12]}
        if is_by_prompt
        else {},
    )


def _marks(task: Task) -> tuple[str, str]:
    """Of its prompt and its target. Each is empty where it is unknown."""
    prompt = jsondata.digest([task.prompt_text, task.columns.get("system_digest")])
    target = jsondata.digest(task.target) if task.target else ""
    return prompt * (task.prompt_text != NO_PROMPT), target
