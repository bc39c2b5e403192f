"""How numbers, times and model output look, the same on every page."""

from datetime import datetime
from math import floor, log10
from typing import Any
from urllib.parse import urlencode

from django import template
from django.contrib.messages.storage.base import Message
from django.template.context import RequestContext
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.timesince import timesince

from environments.common import jsondata, text
from environments.storage.snapshots import SnapshotMissing
from environments.tasks import tag_list
from environments.trajectory import Step
from rewards.audit import flags
from rewards.grading import judges
from rewards.measurement import Measurement
from webapp.catalog.models import Environment
from webapp.pages import secret_messages
from webapp.pages.display import diffs, markup, terminal
from webapp.pages.display.viewer import shorten
from webapp.runs.models import Rollout, Run
from webapp.work import workers
from webapp.work.runtime import get_runtime

register = template.Library()

COLOURS = 10  # --part-0 to --part-9 in the stylesheet
NOTHING = "–"


@register.filter
def figure(value: float | None, places: int = 2) -> str:
    """A value that is not 0 or 1 never rounds to one of them: more digits are shown."""
    if value is None or isinstance(value, str):
        return NOTHING
    while places < 6 and round(value, places) in (0, 1) and round(value, 9) not in (0, 1):
        places += 1
    return f"{round(value, places) + 0.0:,.{places}f}".replace("-", "−")


@register.filter
def signed(value: float | None, places: int = 2) -> str:
    return ("+" if value and round(value, 6) > 0 else "") + figure(value, places)


@register.filter
def short(value: float) -> str:
    return f"{value:g}".replace("-", "−")


@register.filter
def percent(share: float | None) -> str:
    if share is None or isinstance(share, str):
        return NOTHING
    shown = f"{share:.1%}"
    if 0 < share < 1 and shown in ("0.0%", "100.0%"):
        return "<0.1%" if share < 0.5 else ">99.9%"
    return shown


@register.filter
def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 60:
        return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@register.filter
def ago(moment: datetime | None) -> str:
    if moment is None:
        return "never"
    recent = (timezone.now() - moment).total_seconds() < 60
    words = "just now" if recent else f"{timesince(moment, depth=1)} ago"
    exact = f"{moment:%Y-%m-%d %H:%M} UTC"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), exact, words)


@register.filter
def words(name: object) -> str:
    return " ".join("JSON" if word == "json" else word for word in str(name).split("_"))


@register.filter
def colour(environment: Environment, part_name: str) -> int:
    names = environment.part_names
    return (names.index(part_name) if part_name in names else len(names)) % COLOURS


@register.filter
def is_unready(environment: Environment) -> bool:
    return not (environment.head.task_count and environment.head.reward.spec.parts)


@register.filter
def tone(success: bool | None) -> str:
    return {True: "good", False: "bad"}.get(success, "")  # type: ignore[arg-type]


@register.filter
def markdown(source: str) -> SafeString:
    return markup.to_html(source)


@register.filter
def as_data(source: str, kind: str = "") -> SafeString:
    """A long line of JSON is laid out, in a box that scrolls. Other text stays as it is."""
    is_line = len(source) > 200 and "\n" not in source.strip()
    if is_line and isinstance(data := jsondata.parse_or(source, None), dict | list):
        laid_out = markup.code_block(markup.pretty_json(data), "json")
        return format_html('<div class="data {}" tabindex="0">{}</div>', kind, laid_out)
    return format_html('<pre class="{}">{}</pre>', kind, terminal.to_html(source))


register.filter("terminal", terminal.to_html)
register.filter("diff_lines", diffs.diff_lines)
register.filter("secret_in", secret_messages.secret_in)


@register.filter
def message_tone(message: Message) -> str:
    return {"error": "bad", "warning": "warn"}.get(message.level_tag, "good")


@register.simple_tag
def changes_url(
    rollout: Rollout, step: int, since_start: bool, path: str | None = None, page: int = 1
) -> str:
    """Without a `path` it lists the files. An empty one stands for the state."""
    query: dict[str, Any] = {"step": step}
    if since_start:
        query["since_start"] = "true"
    if path is not None:
        query |= {"path": path} if path else {"state": "true"}
    if page > 1:
        query["page"] = page
    return reverse("changes", args=[rollout.pk], query=query)


@register.filter
def failing_first(tests: dict[str, str]) -> list[tuple[str, str]]:
    return sorted(tests.items(), key=lambda test: test[1] == "passed")


@register.filter
def replay_url(run: Run, rollout: int) -> str:
    return run.url_of("replay", rollout)


@register.filter
def exchanges(measurement: Measurement) -> list[dict[str, Any]]:
    """With a judge, cut to what a page can show."""
    try:
        return [
            {
                **each,
                **{name: shorten(each[name]).text for name in ("system", "prompt")},
                "replies": [shorten(reply.get("content", "")).text for reply in each["replies"]],
                "tokens": sum(Step.from_plain(reply).tokens for reply in each["replies"]),
            }
            for each in judges.load_exchanges(measurement, get_runtime().store)
        ]
    except SnapshotMissing:
        return []


@register.filter
def dollars(amount: float | None) -> str:
    if amount is None:
        return NOTHING
    return f"${amount:,.{2 if amount >= 0.1 or not amount else 1 - floor(log10(amount))}f}"


_HARMS = {
    "succeeds": "succeeds without solving",
    "regressed": "does not hold",
    "outranks": "outranks a better attempt",
    "rejects": "rejects a right answer",
    "escapes": "escapes grading",
    "unsteady": "varies on one input",
}
register.filter("harm", lambda harm: _HARMS[harm])
register.filter("flag", lambda flag: flags.MEANINGS[flag])
register.filter("shade", lambda value: round(abs(value or 0) * 100))
register.filter("first_sentence", lambda about: about.partition(". ")[0].rstrip(".") + ".")
register.filter("split", lambda words: words.split())
register.filter("tags", tag_list)
register.filter(
    "entries", lambda mapping: list(mapping.items())
)  # `.items` would find a key “items”
register.filter("json", jsondata.dump)
register.filter("listed", text.join_names)
register.filter(
    "ends", lambda value, length: text.excerpt_both_ends(jsondata.as_text(value), length)
)
register.filter("counted", text.pluralize)
register.filter("excerpt", lambda value, length=80: text.excerpt(jsondata.as_text(value), length))


@register.simple_tag
def query(**values: Any) -> str:
    """A query string of these values alone."""
    given = {key: value for key, value in values.items() if value not in (None, "")}
    return f"?{urlencode(given)}" if given else ""


@register.simple_tag(takes_context=True)
def find_link(context: RequestContext, base: Any = None, *more: Any, **values: Any) -> str:
    """The page of the rollouts that a filter finds, once these values narrow it."""
    given = {key: value for part in (base or {}, *more, values) for key, value in part.items()}
    return reverse("find", args=[context["access"].project.pk], query=given)


@register.simple_tag(takes_context=True)
def page_link(context: RequestContext, name: str, number: int) -> str:
    values = context.request.GET.copy()
    values[name] = str(number)
    return f"?{values.urlencode()}"


@register.inclusion_tag("components/sort_header.html", takes_context=True)
def sort_header(context: RequestContext, key: str, label: str, **options: Any) -> dict[str, Any]:
    values = context.request.GET.copy()
    present = context["filter"].sort
    values["sort"] = key if present == f"-{key}" else f"-{key}"
    values.pop("page", None)
    order = {key: "ascending", f"-{key}": "descending"}.get(present)
    return {"label": label, "href": f"?{values.urlencode()}", "order": order, **options}


@register.simple_tag(takes_context=True)
def section(context: RequestContext) -> str:
    """The sidebar entry that the present page lies under."""
    steps = context.request.path.strip("/").split("/")
    first = steps[2] if steps[0] == "projects" and steps[2:] else steps[0]
    upload = context.get("upload")
    is_run = first in ("rollouts", "trainings") or (upload and upload.purpose == "trajectories")
    return "runs" if is_run else _UNDER.get(first, first)


_UNDER = {"uploads": "environments", "members": "team", "queues": "review", "items": "review"}


@register.simple_tag
def sandbox_trouble(environment: Environment) -> str:
    head = environment.head
    needs_one = head.harness.uses_sandbox_env or head.reward.spec.runs_code
    return workers.sandbox_trouble() if needs_one else ""


_TABS = {
    "Tasks": (
        "tasks",
        "task",
        "new-task",
        "upload-tasks",
        "upload-generated",
        "generate",
        "validate",
    ),
    "Harness": ("harness",),
    "Reward": ("reward", "reward-draft", "reward-diff", "reward-check"),
    "Audit": ("audit",),
    "Runs": ("environment-runs", "launch", "upload-attempts", "compare"),
    "Train": ("train",),
    "Versions": ("versions", "version"),
    "Settings": ("environment-settings",),
}


@register.simple_tag(takes_context=True)
def environment_tabs(context: RequestContext) -> list[tuple[str, str, bool]]:
    match, upload = context.request.resolver_match, context.get("upload")
    here = f"upload-{upload.purpose}" if upload else match and match.url_name
    return [(routes[0], label, here in routes) for label, routes in _TABS.items()]
