"""A project's people and tokens."""

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from environments.common.errors import InputError
from webapp.accounts import people, projects, tokens
from webapp.accounts.access import ADMINISTRATOR
from webapp.accounts.models import Invitation, Membership, Project, Role, Token
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.base import ConfigForm
from webapp.pages.secret_messages import show_once
from webapp.review.queues import queues


@never_cache
@page(Project, get=Role.VIEWER, post=Role.OWNER)
def team(request: PageRequest, project: Project) -> HttpResponse:
    form = ConfigForm(projects.InvitationRequest, request)
    if form.posted:
        with form.checking():
            invitation, secret = projects.invite(project, request.user, form.settings())
            link = request.build_absolute_uri(reverse("join", args=[secret]))
            lasts = f"It works once, for {projects.INVITATION_DAYS} days"
            show_once(request, link, f"Send this link to the new {invitation.role}. {lasts}.")
            return redirect("team", project.pk)
    context = {
        "form": form,
        "members": project.memberships.select_related("user"),
        "invitations": projects.open_invitations().filter(project=project),
        "roles": Role.values,
        "may_delete_project": request.access.is_administrator
        and project != projects.default_project(),
    }
    return render(request, "accounts/team.html", context)


@page(Project, post=Role.OWNER)
def rename(request: PageRequest, project: Project) -> HttpResponse:
    projects.rename(project, projects.NameInput(name=request.POST.get("name", "")).name)
    return go(request, reverse("team", args=[project.pk]), "The project is renamed.")


@page(Membership, post=Role.OWNER)
def change_member(request: PageRequest, membership: Membership) -> HttpResponse:
    removing = "remove" in request.POST
    role = (
        None
        if removing
        else projects.RoleChoice.model_validate({"role": request.POST.get("role")}).role
    )
    try:
        projects.change_role(membership, role)
        queues.update_reviewers(membership.project)
    except InputError as error:
        messages.error(request, str(error))
    else:
        messages.success(
            request, f"{membership.user.username} is {f'now {role}' if role else 'removed'}."
        )
        if removing and membership.user == request.user:
            return redirect("home")
    return redirect("team", membership.project_id)


@page(Membership, post=ADMINISTRATOR)
def reset_link(request: PageRequest, membership: Membership) -> HttpResponse:
    link = request.build_absolute_uri(people.reset_path(membership.user))
    about = f"With this link, {membership.user.username} can set a new password. It works once."
    show_once(request, link, about)
    return redirect("team", membership.project_id)


@page(Invitation, post=Role.OWNER)
def withdraw(request: PageRequest, invitation: Invitation) -> HttpResponse:
    invitation.delete()
    return go(request, reverse("team", args=[invitation.project_id]), "The link no longer works.")


@never_cache
@page(Project, get=Role.VIEWER, post=Role.VIEWER)
def token_list(request: PageRequest, project: Project) -> HttpResponse:
    form = ConfigForm(projects.NameInput, request)
    if form.posted:
        with form.checking():
            _, secret = tokens.create(project, request.user, form.settings().name)
            show_once(request, secret, "This is your token.")
            return redirect("tokens", project.pk)
    context = {"form": form, "tokens": tokens.visible_to(request.access)}
    return render(request, "accounts/tokens.html", context)


@page(Token, post=Role.VIEWER)
def revoke(request: PageRequest, token: Token) -> HttpResponse:
    if not tokens.visible_to(request.access).filter(pk=token.pk).delete()[0]:
        raise Http404
    return go(request, reverse("tokens", args=[token.project_id]), "The token is revoked.")
