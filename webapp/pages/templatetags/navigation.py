"""Links, tabs and the attributes that keep a page up to date."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django import template
from django.template.context import RequestContext
from django.template.defaulttags import querystring
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from webapp.pages import sections
from webapp.runs.models import Rollout, Run

register = template.Library()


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
    change: dict[str, Any] = {name: number}
    return querystring(context, **change)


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
def replay_url(run: Run, rollout: int) -> str:
    return run.url_of("replay", rollout)


@register.inclusion_tag("components/sort_header.html", takes_context=True)
def sort_header(context: RequestContext, key: str, label: str, **options: Any) -> dict[str, Any]:
    present = context["filter"].sort
    href = querystring(context, sort=key if present == f"-{key}" else f"-{key}", page=None)
    order = {key: "ascending", f"-{key}": "descending"}.get(present)
    return {"label": label, "href": href, "order": order, **options}


@register.simple_tag(takes_context=True)
def reload_on(
    context: RequestContext, trigger: str, target: str = "#live", url: str = ""
) -> SafeString:
    """The htmx attributes with which an element fetches its page again and replaces itself."""
    return format_html(
        'hx-get="{}" hx-trigger="{}" hx-select="{}" hx-swap="outerHTML"',
        url or context.request.get_full_path(),
        trigger,
        target,
    )


@register.filter
def every(seconds: float) -> str:
    """A trigger for `reload_on`."""
    return f"every {seconds}s"


_SECTION_OF = {
    "uploads": "environments",
    "members": "settings",
    "agents": "settings",
    **dict.fromkeys([*sections.SETTINGS, *sections.FOR_ADMINISTRATORS], "settings"),
    "projects": "project-home",
    "start": "project-home",
    "queues": "review",
    "items": "review",
    "rollouts": "runs",
    "trainings": "runs",
    "suite-runs": "suites",
}


@register.simple_tag(takes_context=True)
def section(context: RequestContext) -> str:
    """The sidebar entry that the present page lies under."""
    upload = context.get("upload")
    if upload and upload.purpose == "trajectories":
        return "runs"
    if upload and upload.purpose == "suite":
        return "suites"
    segments = context.request.path.strip("/").split("/")
    first = segments[2] if segments[0] == "projects" and segments[2:] else segments[0]
    return _SECTION_OF.get(first, first)


# Each tab's routes. It links to the first.
_ENVIRONMENT_TABS = {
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
    "Reward": ("reward", "reward-draft", "reward-diff", "reward-check", "behaviours"),
    "Audit": ("audit",),
    "Runs": ("environment-runs", "launch", "upload-attempts", "compare"),
    "Train": ("train",),
    "Versions": ("versions", "version"),
    "Settings": ("environment-settings",),
}


@register.simple_tag(takes_context=True)
def environment_tabs(context: RequestContext) -> list[tuple[str, str, bool]]:
    """Each tab's route and label, and whether the present page lies under it."""
    match = context.request.resolver_match
    here = match.url_name if match else None
    if upload := context.get("upload"):
        here = f"upload-{upload.purpose}"
    return [(routes[0], label, here in routes) for label, routes in _ENVIRONMENT_TABS.items()]


_SUITE_TABS = {
    "Health": ("suite",),
    "Compare": ("suite-compare",),
    "Difficulty": ("suite-difficulty",),
    "Overlap": ("suite-overlap",),
    "Reward parts": ("suite-parts", "share-part"),
    "Runs": ("suite-runs", "launch-suite", "suite-run"),
    "Train": ("suite-train",),
    "Members": ("suite-members",),
    "Settings": ("suite-settings",),
}


@register.simple_tag(takes_context=True)
def suite_tabs(context: RequestContext) -> list[tuple[str, str, bool]]:
    match = context.request.resolver_match
    here = match.url_name if match else None
    return [(routes[0], label, here in routes) for label, routes in _SUITE_TABS.items()]


@register.simple_tag(takes_context=True)
def settings_tabs(context: RequestContext) -> list[tuple[str, str, bool]]:
    match = context.request.resolver_match
    here = match.url_name if match else None
    tabs = sections.settings_for(context["access"])
    return [(route, label, route == here) for route, label in tabs.items()]


_REVIEW_TABS = {
    "review": "Queues",
    "failures": "Failures",
    "agreement": "Agreement",
    "taxonomy": "Taxonomy",
}


@register.simple_tag(takes_context=True)
def review_tabs(context: RequestContext) -> list[tuple[str, str, bool]]:
    match = context.request.resolver_match
    here = match.url_name if match else None
    return [(route, label, route == here) for route, label in _REVIEW_TABS.items()]


@dataclass(frozen=True)
class ViewerTab:
    view: str
    label: str
    key: str  # on the keyboard
    href: str


@register.simple_tag(takes_context=True)
def viewer_tabs(context: RequestContext) -> list[ViewerTab]:
    """The views that the replay has of this rollout."""
    views = [
        ("step", "Step", "s", True),
        ("files", "Files", "w", context.get("has_files")),
        ("state", "State", "e", context.get("has_state")),
        ("transcript", "Transcript", "t", True),
        ("context", "As sent", "m", context.get("has_context")),
        ("raw", "Raw", "r", True),
    ]
    return [
        ViewerTab(view, label, key, _view_link(context, view))
        for view, label, key, is_offered in views
        if is_offered
    ]


def _view_link(context: RequestContext, view: str) -> str:
    values = context.request.GET.copy()
    values["view"] = view
    values.pop("request", None)
    if view == "step":  # the default
        del values["view"]
    if view != "transcript":
        values.pop("page", None)
    return f"?{values.urlencode()}"


@register.simple_tag
def step_links(steps: list[int], replay_url: str) -> SafeString:
    """Without a `replay_url`, the links move the replay on the present page."""
    link = (
        '<a href="{0}?step={1}">{1}</a>'
        if replay_url
        else '<a href="{0}?step={1}" data-step="{1}">{1}</a>'
    )
    return format_html_join(", ", link, ((replay_url, step) for step in steps))
