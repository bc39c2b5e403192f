"""What the replay shows of a step: its calls, its diff, the files, and what the model was sent."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from django.core.paginator import Paginator
from django.utils.safestring import SafeString

from environments.common import images, jsondata
from environments.common.files import as_text
from environments.common.text import make_storable
from environments.formats.messages.chat import Message, as_sent, opening_messages, to_messages
from environments.formats.messages.prompts import parts_of
from environments.storage.diffs import MAX_BYTES
from environments.storage.snapshots import SnapshotMissing
from environments.trajectory import Step, ToolCall, ToolResult, Trajectory
from rewards.audit import flags
from rewards.audit.red_team import with_briefing
from webapp.pages.display import markup
from webapp.pages.display.diffs import ShortChanges, ShortDiff
from webapp.runs.models import Rollout
from webapp.runs.reports import unsolved
from webapp.runs.storage.step_snapshots import StepSnapshot, setup_log
from webapp.work.runtime import get_runtime

SHOWN_CHARS = 20_000  # of any one text; the download has it all
FLAT_FILES = 60  # more than these are listed a folder at a time
LISTED = 500
MESSAGES = 200
_SOURCES = {
    "put_files": ("patch", "diff"),
    "bash": ("command", "bash"),
    "python": ("code", "python"),
}


@dataclass(frozen=True)
class ShortenedText:
    text: str
    left_out: int


def shorten(text: str, most: int = SHOWN_CHARS) -> ShortenedText:
    """A long text keeps its start and its end, where the answer usually is."""
    if len(text) <= most:
        return ShortenedText(text, 0)
    left_out, half = len(text) - most, most // 2
    return ShortenedText(
        f"{text[:half]}\n\n[… {left_out:,} characters …]\n\n{text[-half:]}", left_out
    )


def opening_context(trajectory: Trajectory) -> dict[str, Any]:
    """What the policy is told before it acts."""
    messages = opening_messages(trajectory)
    return {
        "system": shorten(trajectory.system).text,
        "hidden_messages": max(0, len(messages) - MESSAGES),
        "messages": [message_context(message) for message in messages[-MESSAGES:]],
    }


def message_context(message: Message) -> dict[str, Any]:
    """An image at a web address is only named, since loading it would tell that server."""
    parts: list[dict[str, Any]] = []
    for part in parts_of(message):
        if part["type"] == "text":
            parts.append({"text": shorten(part["text"])})
        else:
            url = part["image_url"]["url"]
            parts.append({"address" if images.is_remote(url) else "image": url})
    return {**message, "parts": parts}


def tabs_context(rollout: Rollout) -> dict[str, bool]:
    harness, task = rollout.run.harness, rollout.stored.task
    return {
        "has_files": bool(
            harness.uses_workspace or task.files or task.repository or rollout.run.agent
        ),
        "has_state": bool(harness.tool_sets or task.state),
        "has_context": bool(rollout.opening.tools) or rollout.has_requests,
    }


def step_context(number: int, step: Step) -> dict[str, Any]:
    said, thought = step.said_and_thought()
    pairs = list(step.calls())
    claimed = {id(result) for _, result in pairs}
    pairs += [(ToolCall("", "", ""), each) for each in step.results if id(each) not in claimed]
    found: dict[str, Any] = {
        "number": number,
        "step": step,
        "said": shorten(said),
        "thought": shorten(thought),
        "user": shorten(step.user or ""),
        "system": shorten(step.system or ""),
        **{
            name: shorten(jsondata.as_text(step.provider.get(name)))
            for name in ("subagents", "submission")
        },
        "agent_output": shorten(step.agent_output or ""),
        "calls": [_call(call, result) for call, result in pairs],
    }
    try:
        if snapshot := StepSnapshot.of(step):
            found["changes"] = ShortChanges.of(snapshot.changes, number)
            found["state_diff"] = ShortDiff.of_lines(snapshot.state_lines)
    except SnapshotMissing as missing:
        found["missing"] = str(missing)
    return found


def _call(call: ToolCall, result: ToolResult | None) -> dict[str, Any]:
    """Arguments that the diff shows anyway are folded away."""
    given = jsondata.parse_or(call.arguments, None)
    fields = given if isinstance(given, dict) else {}
    key, language = _SOURCES.get(call.name, ("", ""))
    if list(fields) == [key]:
        arguments = markup.code_block(shorten(jsondata.as_text(fields[key])).text, language)
    elif list(fields) == ["path"] or given == {} or not call.arguments:
        arguments = SafeString()
    elif given is None:
        arguments = markup.code_block(shorten(call.arguments).text, "")
    else:
        arguments = markup.code_block(shorten(markup.pretty_json(given)).text, "json")
    writes = call.name in ("write_file", "edit_file", "put_files")
    return {
        "name": call.name,
        "path": fields.get("path"),
        "arguments": arguments,
        "is_folded": writes and result and not result.error,
        "result": result,
        "output": result and shorten(result.content),
    }


def files_context(rollout: Rollout, number: int, path: str, page: str | None) -> dict[str, Any]:
    if not (snapshot := StepSnapshot.at(rollout, number, since_start=True)):
        return {}
    changed = {make_storable(change.path): change.kind for change in snapshot.changes}
    folder = path[: path.rfind("/") + 1] if len(snapshot.files) > FLAT_FILES else ""
    names = [name.removeprefix(folder) for name in snapshot.files if name.startswith(folder)]
    if len(snapshot.files) > FLAT_FILES:
        names = list(dict.fromkeys("".join(name.partition("/")[:2]) for name in names))
    listed = Paginator(names, LISTED).get_page(page)
    found: dict[str, Any] = {
        "has_snapshot": True,
        "path": path,
        "folder": folder,
        "above": folder[: folder.rstrip("/").rfind("/") + 1],
        "entries": sorted(
            (*_split(name), folder + name, changed.get(folder + name)) for name in listed
        ),
        "listed": listed,
    }
    if not (entry := snapshot.files.get(path)):
        return found | {"since_start": ShortChanges.of(snapshot.changes, number, since_start=True)}
    text = as_text(snapshot.content(path)) if entry.size <= MAX_BYTES else None
    language = PurePosixPath(path).suffix.lstrip(".").replace("yml", "yaml")
    content = (
        None if text is None else markup.code_block(shorten(text, 10 * SHOWN_CHARS).text, language)
    )
    return found | {"entry": entry, "content": content}


def _split(name: str) -> tuple[str, str]:
    """The folder to list it under, and its own name."""
    at = name.rstrip("/").rfind("/") + 1
    return name[:at], name[at:]


def state_context(rollout: Rollout, number: int) -> dict[str, Any]:
    if not (snapshot := StepSnapshot.at(rollout, number, since_start=True)):
        return {}
    return {
        "has_snapshot": True,
        "state": markup.code_block(
            shorten(markup.pretty_json(snapshot.state), 5 * SHOWN_CHARS).text, "json"
        ),
        "state_diff": ShortDiff.of_lines(snapshot.state_lines),
    }


def shortened_setup_log(rollout: Rollout) -> ShortenedText:
    return shorten(setup_log(rollout))


def expected_calls_context(rollout: Rollout) -> dict[str, Any]:
    matches, extra = unsolved.expected_calls(rollout), defaultdict(set)
    for match in (each for each in matches or [] if each.kind == "extra"):
        extra[match.tool].add(match.step or 0)
    return {"expected": matches, "extra": {tool: sorted(at) for tool, at in extra.items()}}


def cheating_signs(rollout: Rollout) -> list[flags.CheatingSign]:
    if not rollout.flags:
        return []
    played = rollout.played([stored.step for stored in rollout.steps.all()])
    return flags.find_signs(played, rollout.stored.task, get_runtime().store)


def request_context(rollout: Rollout, number: int) -> dict[str, Any]:
    """The request for step `number`, with old output dropped as it was then."""
    steps = [stored.step for stored in rollout.steps.filter(number__lte=number)]
    trajectory = rollout.played(steps[:-1])
    if steps and steps[-1].seconds is not None:
        trajectory.dropped = steps[-1].dropped or 0
    told = rollout.run.plan.get("briefing")
    sent = as_sent(with_briefing(trajectory, told) if told else trajectory)
    messages = [message_context(message) for message in to_messages(sent)]
    hidden = max(0, len(messages) - MESSAGES)
    return {
        "sent": messages[hidden:],
        "hidden_messages": hidden,
        "sent_tools": sent.tools,
        "dropped": trajectory.dropped,
    }
