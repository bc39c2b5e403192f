"""OpenHands' runs: its events alone, or a row of an evaluation's output that has them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from environments.common.errors import errors_at
from environments.formats.trajectories.agent_logs.openhands_events import OpenHandsRun, is_event
from environments.formats.trajectories.base import (
    Id,
    ImportedRollout,
    LenientModel,
    Text,
    TrajectoryFormat,
    facts,
    parse_number,
)
from environments.formats.trajectories.conversation import as_object, parse_objects, read_usage
from environments.formats.trajectories.logs import LogFormat, LogReader
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.formats.trajectories.swe import add_reported_score

_LISTS = ("history", "trajectory", "events")
_EVENT_FILE = re.compile(r"(event-.*|\d+)\.json")  # a stored conversation has a file for each
_REWARD_KEYS = ("resolved", "reward", "score", "success", "result")


class OpenHandsEventsFormat(LogFormat):
    name = "OpenHands events"

    def fits(self, entry: JsonEntry) -> bool:
        return is_event(entry.value)

    def reader(self) -> LogReader:
        return _EventReader()


class _EventReader(LogReader):
    def __init__(self) -> None:
        self.run, self.place, self.last_id = OpenHandsRun(), "", -1

    def add(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        number = entry.value.get("id")
        if type(number) is int and number >= 0:
            if number < self.last_id and number <= 1:  # another run follows in the same file
                yield from self.finish()
            self.last_id = number
        self.place = self.place or source.place_of(entry)
        self.run.add(entry.value)

    def take_files(self, source: SourceFile) -> Iterable[SourceFile]:
        is_one_event = self.place == source.name and _EVENT_FILE.fullmatch(source.path.name)
        return source.take_siblings(_EVENT_FILE) if is_one_event else ()

    def finish(self) -> Iterator[ImportedRollout]:
        run, place = self.run, self.place
        self.run, self.place = OpenHandsRun(), ""
        if not run.builder.is_empty:
            record = run.rollout()
            record.place = place
            yield record


class _EvaluationRow(LenientModel):
    instance_id: Id = ""
    instruction: Text = ""
    events: list[Any] = Field([], validation_alias=AliasChoices(*_LISTS))
    model: Text = Field(
        "",
        validation_alias=AliasChoices(
            AliasPath("metadata", "llm_config", "model"), AliasPath("metadata", "llm", "model")
        ),
    )
    dataset: Text = Field("", validation_alias=AliasPath("metadata", "dataset"))
    metrics: dict[str, Any] = {}
    test_result: Any = None
    report: Any = None
    error: Text = ""


class OpenHandsOutputFormat(TrajectoryFormat):
    name = "OpenHands"

    def fits(self, entry: JsonEntry) -> bool:
        if entry.has("instance_id", "test_result") and entry.keys & {"history", "error"}:
            return True
        lists = (as_object(entry.value).get(key) for key in _LISTS)
        return any(isinstance(each, list) and any(map(is_event, each[:1])) for each in lists)

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        row, run = _EvaluationRow.model_validate(entry.value), OpenHandsRun()
        # Older versions list pairs of an action and its observation.
        listed = [e for each in row.events for e in (each if isinstance(each, list) else [each])]
        for number, event in enumerate(parse_objects(listed, "the history"), 1):
            with errors_at(f"event {number}"):
                run.add(event)
        run.failure = row.error or run.failure
        record, result = run.rollout(), as_object(row.test_result)
        record.conversation.prompt = record.conversation.prompt or row.instruction
        record.task, record.task_is_named = row.instance_id or None, not row.instance_id.isdigit()
        record.policy, record.collection = row.model or record.policy, row.dataset[-100:]
        sent, received = read_usage(row.metrics.get("accumulated_token_usage"))
        record.input_tokens, record.output_tokens = sent or None, received or None
        record.facts |= facts(cost=row.metrics.get("accumulated_cost") or None)
        steps = record.conversation.steps
        if steps and isinstance(result.get("git_patch"), str) and result["git_patch"].strip():
            steps[-1].provider["submission"] = result["git_patch"]
        report = as_object(row.report) or as_object(result.get("report"))
        if report.get("error_eval"):
            record.error = record.error or "OpenHands could not run its tests."
        values = (parse_number((result | report).get(key)) for key in _REWARD_KEYS)
        record.with_reward(next((value for value in values if value is not None), None))
        if record.reward is None:
            add_reported_score(record, source)
        yield record
