"""SWE-agent and mini-swe-agent. Neither has a reward: that is in SWE-bench's report."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import AliasPath, Field

from environments import jsondata
from environments.errors import InputError
from environments.formats.tables.base import unpacked
from environments.formats.trajectories.base import (
    Count,
    Format,
    Loose,
    NoTrajectory,
    Record,
    Text,
    facts,
    limit_named,
)
from environments.formats.trajectories.conversation import (
    Conversation,
    as_object,
    joined,
    objects,
    text_of,
)
from environments.formats.trajectories.sources import Entry, Source
from environments.trajectory import Score, Stop

_OWN_FAULTS = ("submitted", "exit_format", "exit_forfeit", "exit_command", "formaterror")


class _Info(Loose):
    exit_status: Text = ""
    submission: Text = ""
    exception_str: Text = ""
    model: Text = Field("", validation_alias=AliasPath("config", "model", "model_name"))
    sent: Count = Field(None, validation_alias=AliasPath("model_stats", "tokens_sent"))
    received: Count = Field(None, validation_alias=AliasPath("model_stats", "tokens_received"))
    calls: Count = Field(None, validation_alias=AliasPath("model_stats", "api_calls"))


class _File(Loose):
    history: Any = None
    messages: Any = None
    instance_id: Text = ""
    replay_config: Any = None
    info: _Info = _Info()


class SweAgent(Format):
    name = "SWE-agent"
    rank = 1

    def fits(self, entry: Entry) -> bool:
        return entry.has("history") and not entry.keys & {"messages", "completion"}

    def read(self, entry: Entry, source: Source) -> Iterator[Record]:
        file = _File.model_validate(entry.value)
        history = objects(file.history, "the history")
        talk = Conversation().extend([each for each in history if not each.get("is_demo")])
        shown = (text_of(each.get("content")) for each in history if each.get("is_demo"))
        talk.system = joined(talk.system, *shown)
        config = file.replay_config
        config = as_object(jsondata.parse_or(config, {}) if isinstance(config, str) else config)
        model = as_object(as_object(config.get("agent")).get("model")).get("name")
        stem = source.name.rpartition("/")[2].partition(".traj")[0]
        is_instance = re.fullmatch(r"[\w.-]+__[\w.-]+-\d+", stem)  # it stores no id of its own
        record = _record(talk, file.info, stem if is_instance else None, source)
        record.policy = jsondata.as_text(model)
        record.input_tokens = file.info.sent or None
        record.output_tokens = file.info.received or None
        yield record


class MiniSweAgent(Format):
    name = "mini-swe-agent"

    def fits(self, entry: Entry) -> bool:
        return entry.has("trajectory_format")

    def read(self, entry: Entry, source: Source) -> Iterator[Record]:
        file = _File.model_validate(entry.value)
        said = [
            each for each in objects(file.messages, "the messages") if each.get("role") != "exit"
        ]
        yield _record(Conversation().extend(said), file.info, file.instance_id or None, source)


def _record(talk: Conversation, info: _Info, instance: str | None, source: Source) -> Record:
    ending = info.exit_status
    record = Record(
        talk, instance, True, collection="SWE-bench" * bool(instance), policy=info.model
    )
    record.stop = limit_named(ending) or Stop.FINISHED
    if ending and record.stop == Stop.FINISHED and not ending.lower().startswith(_OWN_FAULTS):
        record.error = f"It ended with {ending}. {info.exception_str}"
    record.facts = facts(ended=ending, model_calls=info.calls)
    if talk.steps and info.submission.strip():
        talk.steps[-1].provider["submission"] = info.submission
    for report, outcomes in _reports(source):
        if instance in outcomes:
            record.scores = {"resolved": Score(outcomes[instance], f"From {report.name}.")}
            record.weights = {"resolved": 1}
            source.bundle.notes[report] = True
    return record


class Report(Format):
    name = "SWE-bench report"

    def fits(self, entry: Entry) -> bool:
        return entry.has("resolved_ids")

    def read(self, entry: Entry, source: Source) -> Iterator[Record]:
        raise NoTrajectory("a SWE-bench report holds no trajectory; import it with its run’s files")


def _reports(source: Source) -> Iterator[tuple[Source, dict[Any, float]]]:
    """Those whose run's name is in the file's path. A sole one that names no file is for all."""
    bundle = source.bundle
    if Report not in bundle.notes:
        found = {each: _outcomes(each) for each in bundle.by_path.values()}
        reports = [each for each in found if found[each]]
        others = {word for each in found if not found[each] for word in _words(each.name)}
        bundle.notes[Report] = [
            (each, found[each], _words(each.name.rpartition("/")[2]) & others, len(reports) == 1)
            for each in reports
        ]
    for report, outcomes, names, is_sole in bundle.notes[Report]:
        if names & _words(source.name) if names else is_sole:
            yield report, outcomes


def _words(name: str) -> set[str]:
    return set(re.split(r"[./]", name)) - {"json", "gz", "report", ""}


def _outcomes(source: Source) -> dict[Any, float]:
    """An instance that met an error in the harness has none."""
    with suppress(InputError, OSError, EOFError, TypeError), unpacked(source.path) as file:
        if re.search(rb'"(total_instances|(completed|resolved)_ids)"', file.read(4096)):
            report = as_object(source.document())
            lists = {"empty_patch_ids": 0.0, "unresolved_ids": 0.0, "resolved_ids": 1.0}
            return {id_: value for key, value in lists.items() for id_ in report.get(key) or []}
    return {}
