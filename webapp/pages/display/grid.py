"""A run's grid of tasks by attempts. Its cells are written here, as a template would take 60 ms."""

import html
from typing import Any

from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.safestring import mark_safe

from rewards.analysis.groups import Groups
from rewards.analysis.statistics import widened
from rewards.combine import nan_to_none
from webapp.pages.lists import page_of
from webapp.pages.templatetags.navigation import query
from webapp.pages.templatetags.numbers import figure
from webapp.runs.models import Run
from webapp.runs.reports.results import RunResults

CELLS = 1200
TALLEST_COLUMN = 16  # larger groups are drawn as rows

_TONES: dict[float | None, str] = {None: "neutral", 1: "good", 0: "bad"}
_HEAD = '<div><a class="clip" tabindex="-1" href="{}#rollouts" title="Task {key}">{key}</a>{}</div>'
_CELL = '<a class="cell {}" style="--shade: {}" tabindex="-1" href="{}" title="{}"></a>'


def grid_context(request: HttpRequest, results: RunResults, run: Run) -> dict[str, Any]:
    """One page of groups."""
    groups = results.once("groups", lambda: Groups(results.groups))
    tallest = int(groups.sizes.max(initial=1))
    page = page_of(request, range(groups.count), max(1, min(120, CELLS // tallest)), "grid")
    low, high = widened(results.reward.bounds, results.rewards)
    address = run.url_of("replay", 0)

    def cell(key: str, attempt: int, at: int) -> str:
        reward, success = nan_to_none(results.rewards[at]), nan_to_none(results.success[at])
        if reward is None:
            css_class, shade, said = results.states[at], 0, results.states[at]
        else:
            css_class, said = _TONES[success], figure(reward)
            shade = int((reward - low) / ((high - low) or 1) * 100)
        return _CELL.format(
            css_class,
            shade,
            address.replace("/0/", f"/{results.ids[at]}/", 1),
            html.escape(f"Task {key}, attempt {attempt}: {said}"),
        )

    def column(key: str, members: Any) -> str:
        cells = (cell(key, attempt, at) for attempt, at in enumerate(members, 1))
        return format_html(_HEAD, query(task=key), mark_safe("".join(cells)), key=key)

    keys = [results.task_keys[groups.first[n]] for n in page]
    longest = max(map(len, keys), default=0) if len(keys) <= 40 else 0
    return {
        "grid_column": min(110, max(26, 6 * longest)),
        "grid": list(map(column, keys, map(groups.members, page))),
        "grid_page": page,
        "grid_is_across": tallest > TALLEST_COLUMN,
    }
