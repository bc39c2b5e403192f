import re

import pytest
from django.test import Client
from django.utils import timezone

from environments.common.errors import InputError
from tests.webapp.conftest import PASSWORD
from webapp.accounts import people, projects, tokens
from webapp.accounts.models import Invitation, User

NEW = "another good password"


def sign_up(path, name):
    return Client().post(path, {"username": name, "password1": PASSWORD, "password2": PASSWORD})


def signs_in(name, password):
    return Client().post("/sign-in/", {"username": name, "password": password}).status_code


def set_password(path):
    client = Client()
    form = client.get(path).url
    return client.post(form, {"new_password1": NEW, "new_password2": NEW}).status_code


def test_the_setup_link_makes_one_administrator(project):
    link = f"/setup/{people.setup_secret()}/"
    assert sign_up("/setup/guess/", "guesser").status_code == 404
    assert sign_up(link, "first").status_code == 302
    assert sign_up(link, "second").status_code == 404
    assert list(
        project.memberships.values_list("user__username", "user__is_superuser", "role")
    ) == [("first", True, "owner")]


def test_an_invitation_works_once_and_then_expires(project, member):
    owner, request = member("owner"), projects.InvitationRequest(role="reviewer")
    link = f"/join/{projects.invite(project, owner, request)[1]}/"
    assert sign_up(link, "owner").status_code == 200  # the name is taken, and the link is not spent
    assert sign_up(link, "new").status_code == 302
    assert sign_up(link, "late").status_code == 404
    assert project.memberships.get(user__username="new").role == "reviewer"
    link = f"/join/{projects.invite(project, owner, request)[1]}/"
    Invitation.objects.update(expires=timezone.now())
    assert sign_up(link, "later").status_code == 404


def test_an_invitation_never_lowers_a_role(project, member, editor):
    secret = projects.invite(project, member("owner"), projects.InvitationRequest(role="viewer"))[1]
    assert editor.post(f"/join/{secret}/").status_code == 302
    assert project.memberships.get(user__username="editor").role == "editor"


def test_five_wrong_passwords_pause_that_account_until_it_is_reset(member):
    user, _ = member("viewer"), member("editor")
    assert [signs_in("viewer", "wrong") for _ in range(5)] == [200, 200, 200, 200, 429]
    assert (signs_in("viewer", PASSWORD), signs_in("editor", PASSWORD)) == (429, 302)
    user.identities.create(issuer="https://login.example.org", subject="whoever took it")
    link = people.reset_path(user)
    assert (set_password(link), user.identities.count()) == (302, 0)
    assert b"has been used" in Client().get(link).content
    assert signs_in("viewer", NEW) == 302


def test_a_password_is_changed_only_with_the_old_one(editor):
    form = {"old_password": "wrong", "new_password1": NEW, "new_password2": NEW}
    assert editor.post("/account/password/", form).status_code == 200
    assert editor.post("/account/password/", {**form, "old_password": PASSWORD}).status_code == 302
    assert signs_in("editor", NEW) == 302


def test_a_reset_link_comes_by_email_where_email_is_set_up(editor, settings, mailoutbox):
    form = {"email": "editor@example.com", "current_password": "a guess"}
    assert "not this account" in editor.post("/account/", form).text
    editor.post("/account/", {**form, "current_password": PASSWORD})
    Client().post("/reset/", {"email": "editor@example.com"})
    assert mailoutbox == []
    settings.CAN_SEND_EMAIL = True
    Client().post("/reset/", {"email": "editor@example.com"})
    set_password(re.search(r"/reset/\S+", mailoutbox[0].body)[0])
    assert signs_in("editor", NEW) == 302


def test_a_project_keeps_an_owner(member):
    membership = member("owner").memberships.get()
    for role in ("editor", None):
        with pytest.raises(InputError, match="needs an owner"):
            projects.change_role(membership, role)


def test_a_token_follows_its_user_s_role_and_ends_with_the_membership(project, member):
    user = member("editor")
    token, secret = tokens.create(project, user, "Trainer")
    assert secret not in str(vars(token))
    projects.change_role(user.memberships.get(), "viewer")
    assert tokens.authenticate(secret).rank == "viewer"
    projects.change_role(user.memberships.get(), None)
    assert tokens.authenticate(secret) is None
    assert User.objects.filter(pk=user.pk).exists()
