"""One line of a Claude Code session, cut down to what a rollout needs."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import AliasChoices, Field

from environments.common.errors import InputError
from environments.formats.messages.finish_reasons import stop_for
from environments.formats.messages.normalize import standard_blocks
from environments.formats.trajectories.base import LenientModel, Text
from environments.formats.trajectories.conversation import (
    read_result,
    read_step,
    text_of,
)
from environments.trajectory import Step, Stop, ToolResult

_NO_MODEL = "<synthetic>"  # of a reply that Claude Code wrote itself


@dataclass(slots=True)
class ClaudeLine:
    id: str
    parent: str
    session: str
    timestamp: str
    thread: str  # empty in the main conversation
    is_sidechain: bool
    is_root: bool = False  # a session may begin here
    is_rewound: bool = False
    role: str = ""  # user, system, assistant, command, summary or error; empty for bookkeeping
    text: str = ""
    results: list[ToolResult] = field(default_factory=list)
    reply: Step | None = None
    message_id: str = ""
    stop: Stop | None = None
    about: dict[str, str] = field(default_factory=dict)


class _WrittenLine(LenientModel):
    type: Text = ""
    subtype: Text = ""
    uuid: Text = ""
    parent: Text = Field("", validation_alias=AliasChoices("parentuuid", "logicalparentuuid"))
    session: Text = Field("", validation_alias=AliasChoices("sessionid", "session_id"))
    timestamp: Text = ""
    is_sidechain: bool = Field(False, validation_alias="issidechain")
    agent: Text = Field("", validation_alias="agentid")
    parent_tool_use_id: Text = ""  # of a sub-agent, in the printed form
    is_meta: bool = Field(False, validation_alias=AliasChoices("ismeta", "issynthetic"))
    is_summary: bool = Field(False, validation_alias="iscompactsummary")
    is_error: bool = Field(False, validation_alias=AliasChoices("isapierrormessage", "is_error"))
    error: Any = None
    result: Text = ""
    message: Any = None
    attachment: dict[str, Any] = {}
    version: Text = ""
    cwd: Text = ""


def read_line(value: dict[str, Any]) -> ClaudeLine:
    given = _WrittenLine.model_validate(value)
    thread = given.agent if given.is_sidechain else given.parent_tool_use_id
    line = ClaudeLine(
        given.uuid, given.parent, given.session, given.timestamp, thread, given.is_sidechain
    )
    is_first = "parentUuid" in value and not (given.parent or given.is_sidechain)
    line.is_root = is_first or given.subtype == "init"
    if given.type in ("user", "assistant"):
        if not isinstance(given.message, dict) or "content" not in given.message:
            raise InputError("its “message” should be an object with “content”")
        (_read_user if given.type == "user" else _read_assistant)(line, given)
        line.about = {"claude_code": given.version, "folder": given.cwd}
    elif given.attachment.get("type") == "queued_command":  # typed while the agent worked
        line.role, line.text = "user", text_of(given.attachment.get("prompt"))
    elif given.type == "result" and (given.is_error or given.subtype.startswith("error")):
        line.role = "error"
        line.text = given.result or f"It ended with {given.subtype}."
    return line


def _read_user(line: ClaudeLine, given: _WrittenLine) -> None:
    blocks = standard_blocks(given.message["content"])
    line.results = [read_result(block) for block in blocks if block["type"] == "tool_result"]
    line.role, line.text = "user", text_of(blocks)
    if given.is_summary:
        line.role = "summary"
    elif given.is_meta or line.text.startswith("<local-command-"):
        line.role = "system"
    elif line.text.startswith(("<command-name>", "<command-message>")):
        line.role = "command"


def _read_assistant(line: ClaudeLine, given: _WrittenLine) -> None:
    message = given.message
    if given.is_error or given.error:
        line.role = "error"
        line.text = text_of(message["content"]) or "A request to the model failed."
    elif message.get("model") != _NO_MODEL:
        line.role, line.reply = "assistant", read_step(message)
        line.message_id = str(message.get("id") or "")
        line.stop = stop_for(message.get("stop_reason"), if_unknown=None)
        if isinstance(message.get("model"), str):
            line.reply.provider["model"] = message["model"]
