"""The replay's “As sent” view of an agent with its own loop: every request, and one in full."""

from collections.abc import Sequence
from typing import Any

from django.core.paginator import Paginator

from environments.common.errors import InputError
from environments.gateway.records import call_in
from environments.gateway.request_log import RequestLog
from environments.trajectory import Step
from webapp.pages.display import markup, viewer
from webapp.runs.reports.requests import SentRequest, sent_requests

LISTED = 100
_API_NAMES = {"openai": "chat completions", "responses": "Responses", "anthropic": "Messages"}
_CONVERSATION_KEYS = ("messages", "input", "system", "instructions", "tools")


def requests_context(
    steps: Sequence[Step], step_number: int, chosen: int | None, page: str | None
) -> dict[str, Any]:
    """By default, the request whose reply is the step."""
    sent, log = sent_requests(steps), RequestLog.of_steps(steps)
    of_step = next((each for each in sent if each.step == step_number), sent[0])
    shown = next((each for each in sent if each.number == chosen), of_step)
    listed = Paginator(sent, LISTED).get_page(page or sent.index(shown) // LISTED + 1)
    settings = {key: value for key, value in shown.body.items() if key not in _CONVERSATION_KEYS}
    try:
        call = call_in(log.records[shown.number], log)
        messages, tools = call.messages, call.tools
    except InputError:
        messages, tools, settings = [], [], shown.body
    hidden = max(0, len(messages) - viewer.MESSAGES)
    return {
        "request_rows": [(each, _outcome(each, steps)) for each in listed],
        "page": listed,
        "shown_request": shown,
        "api_name": _API_NAMES.get(shown.protocol, shown.protocol),
        "settings_html": markup.code_block(
            viewer.shorten(markup.pretty_json(settings)).text, "json"
        ),
        "sent": [viewer.message_context(message) for message in messages[hidden:]],
        "hidden_messages": hidden,
        "sent_tools": tools,
    }


def _outcome(request: SentRequest, steps: Sequence[Step]) -> str:
    if request.step is None:
        return "no reply"
    step = steps[request.step - 1]
    marks = {
        f"step {request.step}": True,
        f"side {step.thread}": step.thread,
        "unused": step.discarded,
        "rewritten": step.rewritten,
    }
    return ", ".join(mark for mark, holds in marks.items() if holds)
