"""Which task each imported record is an attempt at."""

from collections import Counter
from collections.abc import Iterable
from itertools import count

from environments import jsondata
from environments.formats.trajectories import Record
from environments.tasks import Task, User
from environments.text import excerpt
from webapp.runs.launching import MOST_IN_GROUP


class TaskBook:
    """A name is one task whatever its prompt. A number, or no id at all, goes by the prompt."""

    def __init__(self, present: Iterable[Task], is_mixed: bool) -> None:
        """Where several task sets are mixed, an id starts with its set's name."""
        self.is_mixed, self.new = is_mixed, list[Task]()
        self._prints = {task.id: _fingerprint(task) for task in present}
        self._by_print = {mark: key for key, mark in reversed(self._prints.items())}
        self._attempts, self._numbers = Counter[str](), map(str, count(1))

    def key(self, record: Record) -> str:
        task = _task(record)
        mark = _fingerprint(task)
        if record.task is None:
            key = self._by_print.get(mark) or next(
                n for n in self._numbers if n not in self._prints
            )
            self._by_print[mark] = key
        else:
            prefix = f"{excerpt(record.collection, 40)}/" * (
                self.is_mixed and bool(record.collection)
            )
            key = (prefix + record.task)[-180:]
            is_place = record.task.isdecimal() and not record.task_is_named
            key += f"-{mark[:6]}" * (is_place and self._prints.get(key, mark) != mark)
        overflow = self._attempts[key] // MOST_IN_GROUP
        self._attempts[key] += 1
        key += f" ({overflow + 1})" * bool(overflow)
        if key not in self._prints:
            self._prints[key] = mark
            self.new.append(task.model_copy(update={"id": key}))
        return key


def _task(record: Record) -> Task:
    talk = record.talk
    first_said = (step.user or "" for step in talk.steps[:1])
    texts = (record.statement, talk.prompt, *first_said, talk.system, "(No prompt was recorded.)")
    is_by_prompt = record.task is None and talk.system
    return Task(
        id="new",
        prompt=next(filter(str.strip, texts)),
        target=record.target,
        user=User(brief=record.brief),
        columns={"system_digest": jsondata.digest(talk.system)[:12]} if is_by_prompt else {},
    )


def _fingerprint(task: Task) -> str:
    return jsondata.digest([task.prompt, task.columns.get("system_digest")])
