"""A form that is sent twice acts once, and a refusal says why and leads back."""

import json
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from webapp.accounts import tokens
from webapp.catalog.models import Environment, Upload
from webapp.pages.models import FormSubmission
from webapp.runs.models import Run

HTMX = {"HX-Request": "true"}


def token_on(client, page):
    return re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', client.get(page).text)[1]


def send_twice(client, page, **form):
    form["csrfmiddlewaretoken"] = token_on(client, page)
    first, second = client.post(page, form), client.post(page, form)
    assert (second.status_code, second["Location"]) == (302, first["Location"])
    return second


def test_a_form_that_is_sent_twice_acts_once(
    project, environment, connection, editor, launch, work
):
    work(launch(environment))
    send_twice(editor, f"/projects/{project.pk}/environments/new/", name="Once")
    assert Environment.objects.filter(name="Once").count() == 1
    here = f"/environments/{environment.pk}"
    send_twice(editor, f"{here}/launch/", policy="model", connection=connection.pk)
    assert Run.objects.count() == 2
    send_twice(editor, f"{here}/task/new/", id="new", prompt="Once?", base=1)
    assert environment.versions.count() == 2
    send_twice(editor, f"/projects/{project.pk}/review/new/", name="Once", reviewers="editor")
    assert project.queues.count() == 1


def test_the_same_values_from_a_page_that_was_opened_anew_act_again(
    environment, connection, editor
):
    page = f"/environments/{environment.pk}/launch/"
    for _ in range(2):
        send_twice(editor, page, policy="model", connection=connection.pk)
    assert Run.objects.count() == 2


def test_files_of_one_name_differ_by_their_content(environment, editor):
    page = f"/environments/{environment.pk}/upload/tasks/"
    token = token_on(editor, page)
    for content in (b"prompt\nOne", b"prompt\nOne", b"prompt\nTwo"):
        file = SimpleUploadedFile("tasks.csv", content)
        editor.post(page, {"csrfmiddlewaretoken": token, "file": file})
    assert [upload.file.read() for upload in Upload.objects.order_by("pk")] == [
        b"prompt\nOne",
        b"prompt\nTwo",
    ]


def test_a_form_that_was_refused_can_be_sent_again(project, editor):
    page = f"/projects/{project.pk}/tokens/"
    form = {"csrfmiddlewaretoken": token_on(editor, page), "name": "x" * 500}
    for _ in range(2):
        assert editor.post(page, form).context["form"].fields["name"].error
    assert not FormSubmission.objects.exists()


def test_another_browser_never_gets_the_first_ones_answer(project, person):
    page = f"/projects/{project.pk}/tokens/"
    for name in ("ann", "bob"):
        browser = person(name).pages
        browser.get(page)
        shown = browser.post(page, {"submission_id": "1", "name": "Mine"}, follow=True)
        assert tokens.authenticate(shown.context["secret"]).user.username == name


@pytest.mark.parametrize(("page", "made"), [("tokens", "tokens"), ("team", "invitations")])
def test_a_secret_is_shown_once_and_a_reload_makes_no_other(project, person, page, made):
    owner, page = person("olga", "owner").pages, f"/projects/{project.pk}/{page}/"
    before = getattr(project, made).count()
    form = {"csrfmiddlewaretoken": token_on(owner, page), "name": "Mine", "role": "viewer"}
    owner.post(page, form)
    del owner.cookies["messages"]  # the second click dropped the first answer
    owner.post(page, form)
    assert "The secret" not in owner.get(page, headers=HTMX).text
    secret = owner.get(page).context["secret"]
    assert secret not in owner.get(page).text
    assert secret[-20:] not in json.dumps(FormSubmission.objects.get().outcome)
    assert getattr(project, made).count() == before + 1


def test_a_note_whose_answer_was_lost_is_not_added_twice(
    project, environment, editor, launch, work
):
    page = f"{work(launch(environment)).rollouts.first().get_absolute_url()}annotations/"
    editor.get("/account/")  # for the browser's cookie
    form = {"submission_id": "1", "text": "Once."}
    assert editor.post(page, form, headers=HTMX).status_code == 200
    assert "done already" in editor.post(page, form, headers=HTMX)["HX-Trigger"]
    assert project.annotations.count() == 1


@pytest.mark.parametrize(
    ("path", "status"), [("/rollouts/999/", 404), ("/projects/new/", 403), ("?version=9", 400)]
)
def test_a_refusal_leads_back_but_never_to_another_site(environment, editor, path, status):
    path = f"/environments/{environment.pk}/train/{path}" if status == 400 else path
    ours = editor.get(path, headers={"Referer": "http://localhost/runs/?a=1", "Host": "localhost"})
    assert ours.status_code == status
    assert 'href="http://localhost/runs/?a=1" data-back' in ours.text
    other = editor.get(path, headers={"Referer": "http://example.org/", "Host": "localhost"})
    assert "example.org" not in other.text


def test_a_part_of_a_page_that_is_refused_gives_its_reason(environment, person):
    viewer = person("vic", "viewer").pages
    denied = viewer.post(f"/environments/{environment.pk}/harness/", headers=HTMX)
    assert denied.status_code == 403
    assert "editor" in json.loads(denied["HX-Trigger"])["refused"]["cause"]


def test_a_form_whose_object_was_deleted_says_so_and_does_not_lead_to_itself(editor):
    headers = {"Referer": "http://localhost/items/999/", "Host": "localhost"}
    page = editor.post("/items/999/", headers=headers)
    assert "has been deleted meanwhile" in page.text
    assert "data-back" not in page.text
    assert "HX-Request" in page["Vary"]
