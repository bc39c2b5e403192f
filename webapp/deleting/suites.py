"""Deleting a suite. Its environments stay."""

from collections.abc import Iterator

from webapp.deleting.base import DeletedItems, Deletion
from webapp.runs.models import Run
from webapp.suites.models import Suite
from webapp.suites.overlap import searches
from webapp.suites.running import suite_runs


class SuiteDeletion(Deletion):
    kind = "suite"

    def __init__(self, suite: Suite) -> None:
        self.suite, self.name = suite, suite.name

    def losses(self) -> Iterator[DeletedItems]:
        yield DeletedItems(kind="version", count=self.suite.versions.count())
        yield DeletedItems.named("suite run", self.suite.runs.only("name", "suite"))

    def notes(self) -> Iterator[str]:
        yield "Its environments stay, each with its own part of those runs."
        if self.suite.runs.filter(state__in=Run.ACTIVE).exists():
            yield "Work that is under way stops."

    def _delete(self) -> None:
        for suite_run in self.suite.runs.filter(state__in=Run.ACTIVE):
            suite_runs.end(suite_run, Run.State.CANCELLED)
        searches.discard(self.suite)
        self.suite.delete()
