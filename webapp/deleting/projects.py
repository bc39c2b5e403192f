"""Deleting a project, once its environments are gone."""

from collections.abc import Iterator

from environments.common.errors import InputError
from environments.common.text import pluralize
from webapp.accounts import connections, projects
from webapp.accounts.models import Project
from webapp.catalog.models import Environment
from webapp.deleting import uploads
from webapp.deleting.base import DeletedItems, Deletion
from webapp.review.queues import queues


class ProjectDeletion(Deletion):
    kind = "project"

    def __init__(self, project: Project) -> None:
        self.project = project
        self.name = project.name

    def check(self) -> None:
        if self.project == projects.default_project():
            raise InputError("The first project cannot be deleted, since the command line uses it.")
        if count := self.project.environments.count():
            raise InputError(
                f"It still has {pluralize(count, 'environment')}, counting any that are archived. "
                "Delete those first."
            )
        if Environment.with_deleted.filter(project=self.project).exists():
            raise InputError("A worker is still removing its environments. Try again in a moment.")

    def losses(self) -> Iterator[DeletedItems]:
        project = self.project
        yield DeletedItems(kind="membership", count=project.memberships.count())
        yield DeletedItems(kind="invitation", count=project.invitations.count())
        yield DeletedItems(kind="token", count=project.tokens.count())
        yield DeletedItems.named("model connection", connections.list_connections(project))
        yield DeletedItems.named("suite", project.suites.all())
        yield DeletedItems.named("agent", project.agents.all())
        yield DeletedItems.named("webhook", project.webhooks.all())
        yield DeletedItems.named("uploaded file", project.uploads.exclude(file=""))
        yield DeletedItems(kind="label", count=project.labels.count())
        yield DeletedItems.named("queue", project.queues.all())
        yield DeletedItems.named("saved view", project.views.all())

    def notes(self) -> Iterator[str]:
        yield "Its members keep their accounts."

    def _delete(self) -> None:
        for upload in self.project.uploads.all():
            uploads.discard(upload)
        for queue in self.project.queues.all():
            queues.delete(queue)
        self.project.delete()
