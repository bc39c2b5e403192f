"""One of everything, for tests that go through every route."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction

from tests.standin import failure, reply
from webapp.accounts import projects, tokens
from webapp.accounts.access import Access
from webapp.audits import audits
from webapp.catalog.versions import SaveInfo
from webapp.imports.tables import uploads
from webapp.review.blinding import Visibility
from webapp.review.queues import model_labeling, queues
from webapp.review.search.filters import RolloutSearch
from webapp.suites import suites
from webapp.suites.models import SuiteRun
from webapp.suites.training import trainings as suite_trainings
from webapp.training import episodes, trainings
from webapp.training.schemas import ResetRequest
from webapp.webhooks import webhooks

TEST = {"name": "New", "task": 1, "completion": "A: 2", "at_least": 1}


def task_file():
    return SimpleUploadedFile("tasks.csv", b"prompt,target\nWhat is 9 plus 1?,10\n")


@pytest.fixture
def world(project, member, environment, make_environment, connection, standin, launch, work):
    """The ids, by name."""
    gameable = make_environment(reward={"parts": [{"name": "in", "grader": {"type": "contains"}}]})
    audit = work(audits.start(gameable, audits.AuditSettings(sample=1), None))
    standin.respond = lambda request: failure(400) if request.number == 1 else reply("A: 2")
    run, founder = work(launch(environment)), member("owner", "founder")
    made = {
        "project": project,
        "environment": environment,
        "connection": connection,
        "agent": project.agents.create(name="Own", settings={"command": "true"}),
        "run": run,
        "rollout": run.rollouts.filter(state="scored").first(),
        "member": member("viewer", "colleague").memberships.get(),
        "invitation": projects.invite(project, founder, projects.InvitationRequest())[0],
        "upload": uploads.receive(Access.of(founder, project), "tasks", environment, task_file()),
        "measuring": environment.backfills.create(
            runs=[],
            rewards=[],
            graders={},
            digests={},
            scope="all",
            for_draft=False,
            author=founder,
        ),
        "token": tokens.create(project, founder, "The founder's")[0],
    }
    visibility, first = (
        Visibility(Access.of(founder, project)),
        RolloutSearch(ids=[made["rollout"].pk]),
    )
    question = model_labeling.LabelingSettings(
        question="So?", label="Asked", connection=connection.pk
    )
    made |= {
        "view": project.views.create(name="Theirs", filter={}, author=founder),
        "annotation": (note := project.annotations.create(trajectory=first.ids[0], text="Hm.")),
        "comment": note.comments.create(text="Quite."),
        "recording": environment.recordings.create(name="Theirs", attempt_count=1),
        "unwanted": project.uploads.create(purpose="environment", state="failed", name="a.zip"),
        "queue": (queue := queues.create(visibility, first, queues.NewQueue(name="Check"))),
        "item": queue.items.get(),
        "asking": model_labeling.start(visibility, first, question).queue,
        "label": project.labels.first(),
        "other_label": project.labels.last(),
        "test": environment.reward_tests.create(data=TEST),
        "acceptance": environment.acceptances.create(data={"probe": "echo", "reason": "Known."}),
        "audit": audit,
        "training": (training := trainings.start(environment, trainings.TrainingSettings(), None)),
        "episode": episodes.start(training, ResetRequest(task=1)),
    }
    suite = suites.create(project, suites.SuiteDetails(name="All"), {environment.pk: 1}, SaveInfo())
    own = {"suite": suite, "version": suite.head, "name": "Theirs", "settings": {"policy": "model"}}
    made |= {
        "suite": suite,
        "suite_run": SuiteRun.objects.create(**own, kind="launch", state="finished"),
    }
    member_run = {"environment": environment, "version": environment.head, "weight": 1, "run": run}
    made["suite_run"].members.create(**member_run, state="ended")
    made["suite_training"] = suite_trainings.start(
        suite, suite_trainings.SuiteTrainingSettings(), None
    )
    hook = webhooks.WebhookSettings(name="Lab", url=f"{standin.url}/hook")
    made["webhook"] = webhooks.create(project, hook, "http://testserver")
    suite.overlap_searches.create(threshold=0.5, state="finished")
    return {name: each.pk for name, each in made.items()}


def undone(send, *arguments, **options):
    """Each request meets the same database."""
    with transaction.atomic():
        response = send(*arguments, **options)
        transaction.set_rollback(True)
    return response
