"""What the keyboard palette offers for the text that was typed."""

from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Case, F, Q, Sum, When
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from pydantic import Field

from environments.common.config import Config
from environments.common.text import excerpt
from webapp.accounts.access import Access
from webapp.accounts.models import Project, Role
from webapp.catalog.models import STILL_THERE, Version, VersionTask
from webapp.pages import sections
from webapp.pages.access import PageRequest, page
from webapp.pages.lists import filter_from

SHOWN = 6  # of each kind
MAX_PROMPTS_READ = 100_000  # in a larger project, tasks are found by their id alone


class _PaletteQuery(Config):
    q: str = Field("", max_length=200)
    environment: int | None = Field(None, ge=1, lt=2**63)  # whose page is open


class PaletteEntry(NamedTuple):
    kind: str
    title: str
    url: str
    detail: str = ""


@page(Project, get=Role.VIEWER)
def entries(request: PageRequest, project: Project) -> HttpResponse:
    asked = filter_from(request, _PaletteQuery)
    words = asked.q.split()[:8]
    found = [
        *_environments(project, words),
        *_pages(request.access, words),
        *_runs(project, words),
        *(_tasks(project, words, asked.environment) if words else ()),
    ]
    if words:
        url = reverse("find", args=[project.pk], query={"q": asked.q})
        found.append(PaletteEntry("Search", f"Rollouts that say “{asked.q.strip()}”", url))
    return render(request, "home/palette_entries.html", {"entries": found})


def _holds(words: list[str], *fields: str) -> Q:
    """Each word is in one of the fields."""
    in_any = ([(f"{field}__icontains", word) for field in fields] for word in words)
    return Q(*(Q(*tests, _connector=Q.OR) for tests in in_any))


def _environments(project: Project, words: list[str]) -> Iterator[PaletteEntry]:
    exact_first = Case(When(name__iexact=" ".join(words), then=0), default=1)
    found = project.environments.filter(_holds(words, "name"))
    for each in found.order_by("archived", exact_first, "-id")[:SHOWN]:
        detail = "archived" if each.archived else ""
        yield PaletteEntry("Environment", each.name, each.get_absolute_url(), detail)
    for suite in project.suites.filter(_holds(words, "name")).order_by(exact_first, "-id")[:SHOWN]:
        yield PaletteEntry("Suite", suite.name, suite.get_absolute_url())


def _pages(access: Access, words: list[str]) -> Iterator[PaletteEntry]:
    pages = {**sections.MAIN, "inbox": "Inbox", **sections.settings_for(access)}
    for route, label in pages.items():
        if words and all(word.casefold() in label.casefold() for word in words):
            yield PaletteEntry("Page", label, reverse(route, args=[access.project.pk]))


def _runs(project: Project, words: list[str]) -> Iterator[PaletteEntry]:
    """By name, or by number: 12, #12 or “run 12”."""
    runs = project.runs.select_related("environment")
    number = "".join(words).casefold().removeprefix("run").removeprefix("#")
    numbered = runs.filter(pk=int(number)) if number.isdecimal() and len(number) < 18 else ()
    named = runs.filter(_holds(words, "name", "environment__name"))[:SHOWN]
    for run in dict.fromkeys([*numbered, *named]):
        yield PaletteEntry(f"Run {run.pk}", run.name, run.home, run.environment.name)


def _tasks(project: Project, words: list[str], here: int | None) -> Iterator[PaletteEntry]:
    """By id, which words of its environment's name may come before, or by its prompt."""
    environments = project.environments.filter(archived=False)
    tasks = VersionTask.objects.filter(removed=STILL_THERE).select_related("environment", "stored")
    own, text = tasks.filter(environment__in=environments), " ".join(words)
    searches = [
        own.filter(key=text, environment=here or 0),
        own.filter(key=text),
        tasks.filter(
            key=words[-1], environment__in=environments.filter(_holds(words[:-1], "name"))
        ),
    ]
    heads = Version.objects.filter(
        environment__in=environments, number=F("environment__head_number")
    )
    if heads.aggregate(all=Sum("task_count", default=0))["all"] <= MAX_PROMPTS_READ:
        searches.append(own.filter(Q(key__icontains=text) | Q(stored__prompt__icontains=text)))
    found = dict.fromkeys(entry for search in searches for entry in search[:SHOWN])
    for entry in list(found)[:SHOWN]:
        url = reverse("task", args=[entry.environment_id], query={"id": entry.key})
        title = f"{entry.key}: {excerpt(entry.stored.prompt)}"
        yield PaletteEntry("Task", title, url, entry.environment.name)
