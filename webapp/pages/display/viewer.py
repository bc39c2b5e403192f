"""What the replay shows of a step: its calls, its diff, the files, and what the model was sent."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from django.core.paginator import Paginator
from django.utils.safestring import SafeString

from environments.common import jsondata
from environments.common.files import as_text
from environments.common.text import storable
from environments.formats.messages.chat import as_sent, to_messages
from environments.storage.diffs import MOST_BYTES
from environments.storage.snapshots import SnapshotMissing
from environments.trajectory import Step, ToolCall, ToolResult, Trajectory
from rewards.audit import flags
from rewards.audit.red_team import briefed
from webapp.pages.display import markup
from webapp.pages.display.diffs import ShortChanges, ShortDiff
from webapp.runs.models import Rollout
from webapp.runs.reports import unsolved
from webapp.runs.storage.step_snapshots import Moment, setup_log
from webapp.work.runtime import lab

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
class Text:
    text: str
    left_out: int


def cut(text: str, most: int = SHOWN_CHARS) -> Text:
    """A long text keeps its start and its end, where the answer usually is."""
    if len(text) <= most:
        return Text(text, 0)
    left_out, half = len(text) - most, most // 2
    return Text(f"{text[:half]}\n\n[… {left_out:,} characters …]\n\n{text[-half:]}", left_out)


def tabs(rollout: Rollout) -> dict[str, bool]:
    harness, task = rollout.run.harness, rollout.stored.task
    return {
        "has_files": bool(harness.uses_workspace or task.files or task.repository),
        "has_state": bool(harness.tool_sets or task.state),
        "has_context": bool(rollout.opening.tools),
    }


def shown(number: int, step: Step) -> dict[str, Any]:
    said, thought = step.said_and_thought()
    pairs = [(call, result) for _, call, result in Trajectory("", "", [step]).calls()]
    claimed = {id(result) for _, result in pairs}
    pairs += [(ToolCall("", "", ""), each) for each in step.results if id(each) not in claimed]
    found: dict[str, Any] = {
        "number": number,
        "step": step,
        "said": cut(said),
        "thought": cut(thought),
        "user": cut(step.user or ""),
        "system": cut(step.system or ""),
        **{
            name: cut(jsondata.as_text(step.provider.get(name)))
            for name in ("subagents", "submission")
        },
        "calls": [_call(call, result) for call, result in pairs],
    }
    try:
        if moment := Moment.of(step):
            found["changes"] = ShortChanges.of(moment.changes, number)
            found["state_diff"] = ShortDiff.of_lines(moment.state_lines)
    except SnapshotMissing as missing:
        found["missing"] = str(missing)
    return found


def _call(call: ToolCall, result: ToolResult | None) -> dict[str, Any]:
    """Arguments that the diff shows anyway are folded away."""
    given = jsondata.parse_or(call.arguments, None)
    fields = given if isinstance(given, dict) else {}
    key, language = _SOURCES.get(call.name, ("", ""))
    if list(fields) == [key]:
        arguments = markup.code(cut(jsondata.as_text(fields[key])).text, language)
    elif list(fields) == ["path"] or given == {} or not call.arguments:
        arguments = SafeString()
    elif given is None:
        arguments = markup.code(cut(call.arguments).text, "")
    else:
        arguments = markup.code(cut(markup.pretty_json(given)).text, "json")
    writes = call.name in ("write_file", "edit_file", "put_files")
    return {
        "name": call.name,
        "path": fields.get("path"),
        "arguments": arguments,
        "is_folded": writes and result and not result.error,
        "result": result,
        "output": result and cut(result.content),
    }


def files(rollout: Rollout, number: int, path: str, page: str | None) -> dict[str, Any]:
    if not (moment := Moment.at(rollout, number, since_start=True)):
        return {}
    changed = {storable(change.path): change.kind for change in moment.changes}
    folder = path[: path.rfind("/") + 1] if len(moment.files) > FLAT_FILES else ""
    names = [name.removeprefix(folder) for name in moment.files if name.startswith(folder)]
    if len(moment.files) > FLAT_FILES:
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
    if not (entry := moment.files.get(path)):
        return found | {"since_start": ShortChanges.of(moment.changes, number, since_start=True)}
    text = as_text(moment.content(path)) if entry.size <= MOST_BYTES else None
    language = PurePosixPath(path).suffix.lstrip(".").replace("yml", "yaml")
    content = None if text is None else markup.code(cut(text, 10 * SHOWN_CHARS).text, language)
    return found | {"entry": entry, "content": content}


def _split(name: str) -> tuple[str, str]:
    """The folder to list it under, and its own name."""
    at = name.rstrip("/").rfind("/") + 1
    return name[:at], name[at:]


def state(rollout: Rollout, number: int) -> dict[str, Any]:
    if not (moment := Moment.at(rollout, number, since_start=True)):
        return {}
    return {
        "has_snapshot": True,
        "state": markup.code(cut(markup.pretty_json(moment.state), 5 * SHOWN_CHARS).text, "json"),
        "state_diff": ShortDiff.of_lines(moment.state_lines),
    }


def log(rollout: Rollout) -> Text:
    return cut(setup_log(rollout))


def expected(rollout: Rollout) -> dict[str, Any]:
    matches, extra = unsolved.expected_calls(rollout), defaultdict(set)
    for match in (each for each in matches or [] if each.kind == "extra"):
        extra[match.tool].add(match.step or 0)
    return {"expected": matches, "extra": {tool: sorted(at) for tool, at in extra.items()}}


def signs(rollout: Rollout) -> list[flags.Sign]:
    if not rollout.flags:
        return []
    played = rollout.played([stored.step for stored in rollout.steps.all()])
    return flags.signs(played, rollout.stored.task, lab().store)


def as_seen(rollout: Rollout, number: int) -> dict[str, Any]:
    """The request for step `number`, with old output dropped as it was then."""
    steps = [stored.step for stored in rollout.steps.filter(number__lte=number)]
    trajectory = rollout.played(steps[:-1])
    if steps and steps[-1].seconds is not None:
        trajectory.dropped = steps[-1].dropped or 0
    told = rollout.run.plan.get("briefing")
    sent = as_sent(briefed(trajectory, told) if told else trajectory)
    messages = [
        {**message, "content": cut(message["content"]).text} for message in to_messages(sent)
    ]
    hidden = max(0, len(messages) - MESSAGES)
    return {
        "sent": messages[hidden:],
        "hidden_messages": hidden,
        "sent_tools": sent.tools,
        "dropped": trajectory.dropped,
    }
