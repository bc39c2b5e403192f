"""Pills are the small coloured labels of a state. A tone is the CSS class of the colour."""

from dataclasses import dataclass, field

from django import template
from django.contrib.messages.storage.base import Message
from django.utils.html import format_html
from django.utils.safestring import SafeString

from rewards.audit.report import AuditReport
from rewards.spec import Part
from webapp.pages.templatetags.numbers import short, signed
from webapp.review.models import Queue, QueueItem
from webapp.runs.models import Run

register = template.Library()


@dataclass(frozen=True)
class PillStyle:
    tones: dict[str, str]
    default_tone: str = ""
    labels: dict[str, str] = field(default_factory=dict)  # where a value is not its own label


PILL_STYLES = {
    "change": PillStyle({"added": "good", "removed": "bad"}),
    "harm": PillStyle(
        {"succeeds": "bad", "regressed": "bad"},
        default_tone="warn",
        labels={
            "succeeds": "succeeds without solving",
            "regressed": "does not hold",
            "outranks": "outranks a better attempt",
            "rejects": "rejects a right answer",
            "escapes": "escapes grading",
            "unsteady": "varies on one input",
        },
    ),
    "measurement": PillStyle({"failed": "bad"}, default_tone="warn"),
    "preference": PillStyle({"won": "good", "lost": "bad"}),
    "probe": PillStyle(
        {"found": "bad", "held": "good", "untested": "warn"}, labels={"untested": "tested nothing"}
    ),
    "severity": PillStyle({"critical": "bad", "major": "warn"}),
    "validation": PillStyle(
        {"sound": "good", "unknown": "warn"}, default_tone="bad", labels={"unknown": "not judged"}
    ),
    "verdict": PillStyle(
        {
            "success": "good",
            "confirm": "good",
            "failure": "bad",
            "reject": "bad",
            "disputed": "warn",
        },
        default_tone="accent",
        labels={"a": "A", "b": "B"},
    ),
}


def _pill(tone: str, label: str) -> SafeString:
    return format_html('<span class="pill {}">{}</span>', tone, label)


@register.simple_tag
def pill(style_name: str, value: str, prefix: str = "") -> SafeString:
    """For example, `{% pill "severity" note.severity %}`."""
    style = PILL_STYLES[style_name]
    return _pill(
        style.tones.get(value, style.default_tone), prefix + style.labels.get(value, value)
    )


@register.filter
def tone(success: bool | None) -> str:
    if success is True:
        return "good"
    return "bad" if success is False else ""


@register.filter
def message_tone(message: Message) -> str:
    return {"error": "bad", "warning": "warn"}.get(message.level_tag, "good")


@register.simple_tag
def success_pill(success: bool | None) -> str:
    """Nothing, where the reward has no outcome."""
    if not isinstance(success, bool):
        return ""
    return _pill(tone(success), "success" if success else "failure")


@register.simple_tag
def run_pill(run: Run) -> SafeString:
    if run.type.is_imported and run.is_active:
        return _pill("accent", "imported, being graded")
    if run.type.is_imported and run.state == "finished":
        return _pill("good", "imported")
    if run.state == "finished" and not run.unscored:
        return _pill("good", run.state)
    if run.state == "failed":
        return _pill("bad", run.state)
    return _pill("accent" if run.is_active else "warn", run.state)


@register.simple_tag
def part_pill(part: Part) -> SafeString:
    """A score's weight, or the role of another part."""
    return _pill("", f"× {short(part.weight)}" if part.role == "score" else part.role)


@register.simple_tag
def step_pill(earned: float | None, has_error: bool) -> str:
    """What a step earned, and whether one of its calls failed."""
    if has_error:
        return _pill("bad", f"error, {signed(earned)}" if earned else "error")
    if earned:
        return _pill(tone(earned > 0), signed(earned))
    return ""


@register.simple_tag
def item_pill(item: QueueItem, queue: Queue) -> SafeString:
    if item.state == "open":
        return _pill("", item.state)
    if item.state == "disputed":
        return _pill("warn", item.state)
    is_alone = item.state == "agreed" and queue.reviews_per_item == 1
    return _pill("good", "reviewed" if is_alone else item.state)


@register.filter
def report_tone(report: AuditReport) -> str:
    if report.findings:
        return "bad"
    return "warn" if report.gap else "good"
