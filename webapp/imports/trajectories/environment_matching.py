"""Finding the environment that an import names, and the task in it that a rollout attempts."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import excerpt, join_names, quoted
from environments.formats.messages import prompts
from environments.formats.trajectories import ImportedRollout
from environments.tasks import Task
from webapp.accounts.models import Project
from webapp.catalog.models import Environment

SHORT_CHARS = 12  # a shorter text counts only where it has a line to itself
LONG_WORDS = 10  # a text of so many is not part of another by chance, so any words may surround it
_WORD = re.compile(r"\w+")
# What may stand on either side of a task's text. "1 + 1" is not the task of "1 + 1 + 5".
_ENDS_WRAPPER = re.compile(r"""(?:\n|[.:!?>\]"'`“#|] ?|\*\* ?)\Z""")
_STARTS_WRAPPER = re.compile(
    r"""\n| ?(?:<[/|｜A-Za-z]|["`”]|\[/|\*\*)|[.?!](?:\s|\Z)| [A-Z][a-z]"""
)
_CONTINUES = re.compile(r"\w|[.,]\d| ?[-+*/^=] ?\w")
_ENDS_SENTENCE = re.compile(r"""[.?!。？！]["')\]$]*\Z""")


def find_environment(project: Project, name: str) -> Environment | None:
    """By its name in any letter case, or else by its id."""
    if not (name := name.strip()):
        return None
    environments = project.environments.all()
    choices = [environments.filter(name=name), environments.filter(name__iexact=name)]
    if name.isascii() and name.isdecimal() and len(name) < 10:
        choices.append(environments.filter(pk=int(name)))
    found = next((list(choice) for choice in choices if choice), [])
    found = [each for each in found if not each.collection] or found
    found = [each for each in found if not each.archived] or found
    if len(found) > 1 and not found[0].collection:
        ids = join_names(str(each.pk) for each in found)
        raise InputError(f"Several environments are named {quoted(name)}. Give its id: {ids}.")
    return max(found, key=lambda each: each.pk, default=None)


def describe_unknown_name(project: Project, name: str) -> str:
    """For an import that makes an environment of that name, which may be a slip. Else empty."""
    if not name.strip() or find_environment(project, name):
        return ""
    names = project.environments.values_list("name", flat=True)
    by_lower_case = {each.lower(): each for each in names}
    said = f"No environment was called {quoted(name.strip())}, so the import made one."
    if near := get_close_matches(name.strip().lower(), by_lower_case, 1):
        said += f" If you meant {quoted(by_lower_case[near[0]])}, import again with that name."
    return said


class NoMatchingTask(InputError):
    """A rollout fits none of the tasks, or several."""


@dataclass(frozen=True, slots=True)
class _TaskTexts:
    id: str
    first: str  # of the user's messages
    later: tuple[str, ...]
    system: str
    target: str


class TaskMatcher:
    """Says which of an environment's tasks an imported rollout attempts. It never guesses."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._by_id = {task.id: _texts_of(task) for task in tasks}
        tasks_with = Counter(word for task in self._by_id.values() for word in _words(task.first))
        # A prompt is compared only with the tasks whose rarest word it has.
        self._by_word: dict[str, list[_TaskTexts]] = defaultdict(list)
        for task in self._by_id.values():
            rarest = min(sorted(_words(task.first)), key=tasks_with.__getitem__, default="")
            self._by_word[rarest].append(task)

    def match(self, record: ImportedRollout) -> str:
        """The task's id. Raises `NoMatchingTask` with the cause."""
        conversation = record.conversation
        replies = [_tidy(step.user or "") for step in conversation.steps]
        prompt = _tidy(conversation.prompt) or next(iter(replies), "")
        system = _tidy(conversation.system)
        openings = (prompt, _tidy(record.statement), system)
        found = next(filter(None, map(self._tasks_in, openings)), [])
        heard = "\n".join([*openings, *replies]).lower()
        found = [task for task in found if all(text.lower() in heard for text in task.later)]
        target = _tidy(jsondata.as_text(record.target))

        if named := self._by_id.get(record.task or ""):
            if record.task_is_named or not named.id.isdecimal():
                _check_agrees(named, [task for task in found if task.first == prompt], found)
                return named.id
            # A number may be only a row's place, counted from 0 or from 1, so it needs support.
            has_support = not any(openings) or (target and target == named.target)
            if not found and has_support:
                return named.id
        if not found:
            raise NoMatchingTask(_describe_miss(record, named, prompt or system))

        if len({task.first.lower() for task in found}) == 1:
            found = _prefer(found, lambda task: any(task.first in text for text in openings))
            found = _longest(found, lambda task: len(task.later))
            found = _longest(found, lambda t: len(t.system) if t.system.lower() in heard else -1)
            found = _prefer(found, lambda task: bool(target) and task.target == target)
        found = _prefer(found, lambda task: task is named)
        if len(found) > 1:
            ids = join_names((quoted(task.id) for task in found), 5)
            raise NoMatchingTask(f"its prompt fits several tasks: {ids}")
        return found[0].id

    def _tasks_in(self, text: str) -> list[_TaskTexts]:
        """Those whose text it holds, other than as a piece of another task's."""
        lowered = text.lower()
        if len(lowered) != len(text):  # "İ" grows, which would shift every place after it
            text = lowered
        candidates = (task for word in (*_words(text), "") for task in self._by_word.get(word, ()))
        spans = {
            task: places
            for task in candidates
            if (places := list(_places(task.first.lower(), lowered, text)))
        }
        everywhere = {span for places in spans.values() for span in places}

        def stands_alone(span: tuple[int, int]) -> bool:
            return not any(a <= span[0] and span[1] <= b for a, b in everywhere - {span})

        found = [task for task, places in spans.items() if any(map(stands_alone, places))]
        return sorted(found, key=lambda task: task.id)


def _texts_of(task: Task) -> _TaskTexts:
    said = [prompts.shown_text(each) for each in task.messages if each["role"] == "user"]
    first, *later = map(_tidy, said)
    target = _tidy(task.target or "")
    return _TaskTexts(task.id, first, tuple(later), _tidy(task.system_prompt), target)


def _tidy(text: str) -> str:
    """With single spaces, and without indents or empty lines, which wrappers change."""
    return "\n".join(" ".join(words) for line in text.splitlines() if (words := line.split()))


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def _places(task: str, lowered: str, text: str) -> Iterator[tuple[int, int]]:
    """Where the task's text stands in `text` as a whole."""
    task, lowered = task.replace("\n", " "), lowered.replace("\n", " ")
    start = lowered.find(task) if task else -1
    while start >= 0:
        end = start + len(task)
        before, after = text[max(0, start - 4) : start] or "\n", text[end : end + 4] or "\n"
        if _is_set_off(before, text[start:end], after):
            yield start, end
        start = lowered.find(task, start + 1)


def _is_set_off(before: str, task: str, after: str) -> bool:
    if before.endswith("\n") and after.startswith("\n"):
        return True
    is_long = len(task.split()) >= LONG_WORDS
    begins = _ENDS_WRAPPER.search(before) or (before[-1] == " " and (is_long or task[0].isupper()))
    ends = (
        _STARTS_WRAPPER.match(after)
        or (_ENDS_SENTENCE.search(task[-8:]) and not after[0].isdigit())
        or (is_long and not _CONTINUES.match(after))
    )
    return bool(len(task) >= SHORT_CHARS and begins and ends)


def _prefer(tasks: list[_TaskTexts], fits: Callable[[_TaskTexts], bool]) -> list[_TaskTexts]:
    return list(filter(fits, tasks)) or tasks


def _longest(tasks: list[_TaskTexts], length: Callable[[_TaskTexts], int]) -> list[_TaskTexts]:
    most = max(map(length, tasks))
    return [task for task in tasks if length(task) == most]


def _check_agrees(
    named: _TaskTexts, with_its_prompt: Sequence[_TaskTexts], found: Sequence[_TaskTexts]
) -> None:
    if with_its_prompt and named not in found:
        raise NoMatchingTask(
            f"it has the id of task {quoted(named.id)}, and the prompt of task "
            f"{quoted(with_its_prompt[0].id)}"
        )


def _describe_miss(record: ImportedRollout, named: _TaskTexts | None, prompt: str) -> str:
    shown = f"“{excerpt(prompt, 100)}”"
    if named:
        return f"task {quoted(named.id)} has another prompt, and no task has {shown}"
    if record.task is None:
        return f"no task has the prompt {shown}" if prompt else "it has no task id and no prompt"
    return f"no task has the id {quoted(record.task)}" + f" or the prompt {shown}" * bool(prompt)
