"""SWE-agent and mini-swe-agent. Neither has a reward: that is in SWE-bench's report."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import AliasPath, Field, ValidationError

from environments.common import jsondata
from environments.common.errors import InputError
from environments.formats.trajectories import swe_reports
from environments.formats.trajectories.base import (
    Count,
    ImportedRollout,
    LenientModel,
    NoTrajectory,
    Text,
    TrajectoryFormat,
    facts,
    limit_named,
)
from environments.formats.trajectories.conversation import (
    ConversationBuilder,
    as_object,
    join_texts,
    parse_objects,
    text_of,
)
from environments.formats.trajectories.sources import JsonEntry, SourceFile, SourceFiles
from environments.trajectory import Stop

_OWN_FAULTS = ("submitted", "exit_format", "exit_forfeit", "exit_command", "formaterror")


class _SweInfo(LenientModel):
    exit_status: Text = ""
    submission: Text = ""
    exception_str: Text = ""
    model: Text = Field("", validation_alias=AliasPath("config", "model", "model_name"))
    sent: Count = Field(None, validation_alias=AliasPath("model_stats", "tokens_sent"))
    received: Count = Field(None, validation_alias=AliasPath("model_stats", "tokens_received"))
    calls: Count = Field(None, validation_alias=AliasPath("model_stats", "api_calls"))


class _SweFile(LenientModel):
    history: Any = None
    messages: Any = None
    instance_id: Text = ""
    replay_config: Any = None
    openhands_model: Text = Field("", validation_alias=AliasPath("metadata", "llm_config", "model"))
    info: _SweInfo = _SweInfo()

    @property
    def model(self) -> str:
        config = self.replay_config
        config = as_object(jsondata.parse_or(config, {}) if isinstance(config, str) else config)
        named = as_object(as_object(config.get("agent")).get("model")).get("name")
        return jsondata.as_text(named) or self.info.model or self.openhands_model

    def instance(self, source: SourceFile) -> str | None:
        """SWE-agent stores no id, but names the file after it."""
        stem = source.name.rpartition("/")[2].partition(".traj")[0]
        if self.history is None or self.instance_id:
            return self.instance_id or None
        return stem if re.fullmatch(r"[\w.-]+__[\w.-]+-\d+", stem) else None


class SweAgentFormat(TrajectoryFormat):
    name = "SWE-agent"
    rank = 1

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("history") and not entry.keys & {"messages", "completion"}

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        file = _SweFile.model_validate(entry.value)
        history = parse_objects(file.history, "the history")
        conversation = ConversationBuilder().extend(
            [each for each in history if not each.get("is_demo")]
        )
        shown = (text_of(each.get("content")) for each in history if each.get("is_demo"))
        conversation.system = join_texts(conversation.system, *shown)
        record = _record(conversation, file, source)
        record.input_tokens = file.info.sent or None
        record.output_tokens = file.info.received or None
        yield record


class MiniSweAgentFormat(TrajectoryFormat):
    name = "mini-swe-agent"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("trajectory_format")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        file = _SweFile.model_validate(entry.value)
        said = [
            each
            for each in parse_objects(file.messages, "the messages")
            if each.get("role") != "exit"
        ]
        yield _record(ConversationBuilder().extend(said), file, source)


def _record(
    conversation: ConversationBuilder, file: _SweFile, source: SourceFile
) -> ImportedRollout:
    info, instance = file.info, file.instance(source)
    ending = info.exit_status
    record = ImportedRollout(
        conversation, instance, True, collection="SWE-bench" if instance else "", policy=file.model
    )
    record.stop = limit_named(ending) or Stop.FINISHED
    if ending and record.stop == Stop.FINISHED and not ending.lower().startswith(_OWN_FAULTS):
        record.error = f"It ended with {ending}. {info.exception_str}"
    record.facts = facts(ended=ending, model_calls=info.calls)
    if conversation.steps and info.submission.strip():
        conversation.steps[-1].provider["submission"] = info.submission
    add_reported_score(record, source)
    return record


def add_reported_score(record: ImportedRollout, source: SourceFile) -> None:
    """What a SWE-bench report in the same import says of it."""
    if SweReportFormat not in source.bundle.notes:
        source.bundle.notes[SweReportFormat] = swe_reports.match_scores(
            source.bundle, _attempts(source.bundle)
        )
    if score := source.bundle.notes[SweReportFormat].get(
        swe_reports.SweAttempt(source, record.task, record.policy)
    ):
        record.scores, record.weights = {"resolved": score}, {"resolved": 1}


class SweReportFormat(TrajectoryFormat):
    name = "SWE-bench report"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("resolved_ids")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        raise NoTrajectory("a SWE-bench report holds no trajectory; import it with its run’s files")


def _attempts(bundle: SourceFiles) -> Iterator[swe_reports.SweAttempt]:
    """All that the import holds. It reads each file once more, so only if there is a report."""
    for source in bundle.by_path.values():
        with suppress(InputError):
            for entry in source.entries():
                if SweAgentFormat().fits(entry) or MiniSweAgentFormat().fits(entry):
                    with suppress(ValidationError):
                        file = _SweFile.model_validate(entry.value)
                        yield swe_reports.SweAttempt(source, file.instance(source), file.model)
