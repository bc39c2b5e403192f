"""The words on the pages of review queues and annotations."""

from typing import Any

from django import template

from environments.common import text
from webapp.review.models import Queue, QueueItem

register = template.Library()


@register.filter
def item_noun(queue: Queue) -> str:
    return {"pair": "pairs", "confirm": "a model’s labels"}.get(queue.mode, "rollouts")


@register.filter
def review_question(item: QueueItem) -> str:
    if item.rival:
        return "Which is better?"
    return "Is the model right?" if item.suggestion_id else "Did it do the task?"


@register.simple_tag
def submit_label(item: QueueItem, settles: bool, has_reviewed: bool) -> str:
    if settles:
        return "Settle it" if item.state == "disputed" else "Overrule"
    return "Change it" if has_reviewed else "Submit"


@register.filter
def revision_summary(content: dict[str, Any]) -> str:
    """What an annotation said at one point of its history."""
    pieces = [content.get("verdict"), ", ".join(content.get("labels", [])), content.get("severity")]
    if content.get("root_cause"):
        pieces.append("root cause")
    if content.get("text"):
        pieces.append(f"“{content['text']}”")
    return " ".join(piece for piece in pieces if piece)


@register.filter
def item_title(item: QueueItem) -> str:
    """Its task and its attempt, or both attempts of a pair."""
    title = f"{text.excerpt(item.rollout.task_key, 28)} · {item.rollout.attempt}"
    return f"{title} and {item.rival.attempt}" if item.rival else title
