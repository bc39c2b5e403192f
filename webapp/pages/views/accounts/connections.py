"""Model connections."""

from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from environments.agents.presets import presets
from webapp.accounts import connections
from webapp.accounts.access import ADMINISTRATOR
from webapp.accounts.models import Connection, Project, Role
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.connection import ConnectionForm


@page(Project, get=Role.VIEWER)
def connection_list(request: PageRequest, project: Project) -> HttpResponse:
    context = {
        "connections": connections.list_connections(project),
        "agents": project.agents.all(),
        "presets": presets().values(),
    }
    return render(request, "accounts/models.html", context)


@page(Project, get=ADMINISTRATOR, post=ADMINISTRATOR)
def add(request: PageRequest, project: Project) -> HttpResponse:
    return _edit(request, Connection(project=project))


@page(Connection, get=ADMINISTRATOR, post=ADMINISTRATOR)
def edit(request: PageRequest, connection: Connection) -> HttpResponse:
    return _edit(request, _listed(connection))


def _edit(request: PageRequest, connection: Connection) -> HttpResponse:
    form = ConnectionForm(request, connection)
    if form.posted:
        with form.checking():
            connections.save(connection, form.settings())
            return go(
                request, reverse("models", args=[connection.project_id]), "Saved. Test it now."
            )
    return render(request, "accounts/model.html", {"form": form, "connection": connection})


@page(Connection, post=ADMINISTRATOR)
def delete(request: PageRequest, connection: Connection) -> HttpResponse:
    _listed(connection).delete()
    return go(
        request, reverse("models", args=[connection.project_id]), "The connection is deleted."
    )


@page(Connection, post=Role.EDITOR)
def test(request: PageRequest, connection: Connection) -> HttpResponse:
    check = connections.check(_listed(connection))
    return render(request, "accounts/model_check.html", {"check": check})


def _listed(connection: Connection) -> Connection:
    if not connection.listed:
        raise Http404
    return connection
