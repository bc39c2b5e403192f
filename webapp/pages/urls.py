from django.contrib.auth.views import LogoutView
from django.urls import path

from webapp.pages.views import deleting, home, imports, system, training
from webapp.pages.views.accounts import connections, signing_in, team
from webapp.pages.views.audits import audits, reward_tests
from webapp.pages.views.catalog import environments, reward, task_preparation, tasks
from webapp.pages.views.review import annotations, items, queues, search, statistics, taxonomy
from webapp.pages.views.runs import branching, changes, launch, replay, runs, unsolved
from webapp.pages.views.studio import comparing, preview, reviewer_agreement

_PROJECT = "projects/<int:pk>"
_ENVIRONMENT = "environments/<int:pk>"
_VERSION = f"{_ENVIRONMENT}/versions/<int:number>"

# fmt: off
urlpatterns = [
    path("", home.home, name="home"),
    path("healthz", home.health, name="health"),

    path("setup/<str:secret>/", signing_in.setup, name="setup"),
    path("join/<str:secret>/", signing_in.join, name="join"),
    path("sign-in/", signing_in.SignIn.as_view(), name="sign-in"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("account/", signing_in.account, name="account"),
    path("account/password/", signing_in.ChangePassword.as_view(), name="password"),
    path("reset/", signing_in.ForgotPassword.as_view(), name="forgot"),
    path("reset/<uidb64>/<token>/", signing_in.ResetPassword.as_view(), name="password_reset_confirm"),

    path("projects/new/", home.new_project, name="new-project"),
    path(f"{_PROJECT}/rename/", team.rename, name="rename-project"),
    path(f"{_PROJECT}/delete/", deleting.project, name="delete-project"),
    path(f"{_PROJECT}/team/", team.team, name="team"),
    path("members/<int:pk>/", team.change_member, name="member"),
    path("members/<int:pk>/reset-link/", team.reset_link, name="reset-link"),
    path("invitations/<int:pk>/withdraw/", team.withdraw, name="withdraw"),
    path(f"{_PROJECT}/tokens/", team.token_list, name="tokens"),
    path("tokens/<int:pk>/revoke/", team.revoke, name="revoke"),

    path(f"{_PROJECT}/system/", system.show, name="system"),
    path(f"{_PROJECT}/models/", connections.connection_list, name="models"),
    path(f"{_PROJECT}/models/new/", connections.add, name="new-model"),
    path("models/<int:pk>/", connections.edit, name="model"),
    path("models/<int:pk>/delete/", connections.delete, name="delete-model"),
    path("models/<int:pk>/test/", connections.test, name="test-model"),

    path(f"{_PROJECT}/environments/", environments.environment_list, name="environments"),
    path(f"{_PROJECT}/environments/new/", environments.new, name="new-environment"),
    path(f"{_PROJECT}/environments/from-framework/", environments.from_framework, name="from-framework"),
    path(f"{_PROJECT}/environments/import/", imports.choose_folder, name="import-environment"),
    path(f"{_ENVIRONMENT}/", tasks.task_list, name="tasks"),
    path(f"{_ENVIRONMENT}/task/", tasks.task, name="task"),
    path(f"{_ENVIRONMENT}/task/new/", tasks.new, name="new-task"),
    path(f"{_ENVIRONMENT}/unpack/", task_preparation.unpack, name="unpack"),
    path(f"{_ENVIRONMENT}/generate/", task_preparation.generate, name="generate"),
    path(f"{_ENVIRONMENT}/validate/", task_preparation.validate, name="validate"),
    path(f"{_ENVIRONMENT}/harness/", environments.harness, name="harness"),
    path(f"{_ENVIRONMENT}/reward/", reward.reward, name="reward"),
    path(f"{_ENVIRONMENT}/reward/draft/", reward.draft, name="reward-draft"),
    path(f"{_ENVIRONMENT}/reward/discard/", reward.discard, name="reward-discard"),
    path(f"{_ENVIRONMENT}/reward/rival/", reward.rival, name="reward-rival"),
    path(f"{_ENVIRONMENT}/reward/request/", reward.judge_request, name="judge-request"),
    path(f"{_ENVIRONMENT}/reward/study/", preview.study, name="study"),
    path(f"{_ENVIRONMENT}/reward/measure/", preview.measure, name="measure"),
    path(f"{_ENVIRONMENT}/reward/solved/", preview.file_solved, name="file-solved"),
    path(f"{_ENVIRONMENT}/reward/diff/", preview.diff, name="reward-diff"),
    path(f"{_ENVIRONMENT}/reward/reviewers/", reviewer_agreement.check, name="reward-check"),
    path("measurings/<int:pk>/cancel/", preview.cancel, name="cancel-measuring"),
    path(f"{_ENVIRONMENT}/settings/", environments.settings, name="environment-settings"),
    path(f"{_ENVIRONMENT}/delete/", deleting.environment, name="delete-environment"),
    path(f"{_ENVIRONMENT}/versions/", environments.version_list, name="versions"),
    path(f"{_VERSION}/", environments.version, name="version"),
    path(f"{_VERSION}/duplicate/", environments.duplicate, name="duplicate"),
    path(f"{_VERSION}/export/", environments.export, name="export"),

    path(f"{_ENVIRONMENT}/upload/tasks/", imports.choose_table, {"purpose": "tasks"}, name="upload-tasks"),
    path(f"{_ENVIRONMENT}/upload/attempts/", imports.choose_table, {"purpose": "attempts"}, name="upload-attempts"),
    path("uploads/<int:pk>/", imports.upload, name="upload"),
    path("uploads/<int:pk>/cancel/", imports.cancel, name="cancel-upload"),
    path("uploads/<int:pk>/delete/", deleting.upload, name="delete-upload"),
    path(f"{_ENVIRONMENT}/recordings/<int:recording_id>/delete/", deleting.recording, name="delete-recording"),

    path(f"{_PROJECT}/runs/", runs.run_list, name="runs"),
    path(f"{_PROJECT}/runs/import/", imports.choose_trajectories, name="import-run"),
    path(f"{_ENVIRONMENT}/runs/", runs.environment_runs, name="environment-runs"),
    path(f"{_ENVIRONMENT}/launch/", launch.launch, name="launch"),
    path("runs/<int:pk>/", runs.run, name="run"),
    path("runs/<int:pk>/reward/<slug:under>/", runs.run, name="run-under"),
    path("runs/<int:pk>/unsolved/", unsolved.show, name="unsolved"),
    path("runs/<int:pk>/unsolved/reward/<slug:under>/", unsolved.show, name="unsolved-under"),
    path(f"{_ENVIRONMENT}/compare/", comparing.compare, name="compare"),
    path("runs/<int:pk>/cancel/", runs.cancel, name="cancel-run"),
    path("runs/<int:pk>/retry/", runs.retry, name="retry-run"),
    path("runs/<int:pk>/regrade/", runs.regrade, name="regrade-run"),
    path("runs/<int:pk>/delete/", deleting.run, name="delete-run"),
    path("rollouts/<int:pk>/", replay.replay, name="replay"),
    path("rollouts/<int:pk>/reward/<slug:under>/", replay.replay, name="replay-under"),
    path("rollouts/<int:pk>/beside/<int:other>/", comparing.beside, name="beside"),
    path("rollouts/<int:pk>/changes/", changes.show, name="changes"),
    path("rollouts/<int:pk>/download/", replay.download, name="download-rollout"),
    path("rollouts/<int:pk>/fork/", branching.fork, name="fork"),
    path("rollouts/<int:pk>/play/", branching.play, name="play"),
    path("rollouts/<int:pk>/reference/", branching.save_as_reference, name="save-reference"),

    path(f"{_ENVIRONMENT}/audit/", audits.audit, name="audit"),
    path("runs/<int:pk>/findings/<int:number>/accept/", audits.accept, name="accept-finding"),
    path("acceptances/<int:pk>/withdraw/", audits.withdraw, name="withdraw-acceptance"),
    path(f"{_ENVIRONMENT}/reward/tests/", reward_tests.panel, name="reward-tests"),
    path("runs/<int:pk>/findings/<int:number>/test/", reward_tests.from_finding, name="test-finding"),
    path("rollouts/<int:pk>/test/", reward_tests.from_rollout, name="test-rollout"),
    path("annotations/<int:pk>/test/", reward_tests.from_annotation, name="test-annotation"),
    path("reward-tests/<int:pk>/delete/", reward_tests.delete, name="delete-reward-test"),

    path(f"{_ENVIRONMENT}/train/", training.train, name="train"),
    path(f"{_VERSION}/train/<str:name>", training.handout, name="handout"),
    path("trainings/<int:pk>/", training.watch, name="training"),
    path("trainings/<int:pk>/groups/", training.step, name="training-step"),
    path("trainings/<int:pk>/keep/", training.keep, name="keep-training"),
    path("trainings/<int:pk>/finish/", training.finish, name="finish-training"),
    path("trainings/<int:pk>/resume/", training.resume, name="resume-training"),

    path(f"{_PROJECT}/find/", search.find, name="find"),
    path(f"{_PROJECT}/find/act/", search.act, name="act-on-found"),
    path(f"{_PROJECT}/find/export/", search.export, name="export-rollouts"),
    path("views/<int:pk>/delete/", search.delete_view, name="delete-view"),
    path("rollouts/<int:pk>/annotations/", annotations.annotate, name="annotate"),
    path("annotations/<int:pk>/", annotations.show, name="annotation"),
    path(f"{_PROJECT}/inbox/", annotations.notices, name="inbox"),
    path(f"{_PROJECT}/review/import/", annotations.import_annotations, name="import-annotations"),
    path(f"{_PROJECT}/review/", queues.queue_list, name="review"),
    path(f"{_PROJECT}/review/new/", queues.new, name="new-queue"),
    path(f"{_PROJECT}/review/ask/", queues.ask, name="ask"),
    path(f"{_PROJECT}/review/failures/", statistics.failures, name="failures"),
    path(f"{_PROJECT}/review/agreement/", statistics.agreement, name="agreement"),
    path(f"{_PROJECT}/review/taxonomy/", taxonomy.labels, name="taxonomy"),
    path("labels/<int:pk>/merge/", taxonomy.merge, name="merge-label"),
    path("labels/<int:pk>/delete/", deleting.label, name="delete-label"),
    path("queues/<int:pk>/delete/", deleting.queue, name="delete-queue"),
    path("queues/<int:pk>/", queues.queue, name="queue"),
    path("queues/<int:pk>/next/", items.next_item, name="next-item"),
    path("items/<int:pk>/", items.item, name="item"),
]
# fmt: on
