from django.contrib.auth.views import LogoutView
from django.urls import path

from webapp.pages.views import (
    branching,
    comparing,
    connections,
    environments,
    home,
    launch,
    preparing,
    replay,
    reward,
    runs,
    signing_in,
    studio,
    tasks,
    team,
    uploads,
)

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
    path(f"{_PROJECT}/team/", team.team, name="team"),
    path("members/<int:pk>/", team.change_member, name="member"),
    path("members/<int:pk>/reset-link/", team.reset_link, name="reset-link"),
    path("invitations/<int:pk>/withdraw/", team.withdraw, name="withdraw"),
    path(f"{_PROJECT}/tokens/", team.token_list, name="tokens"),
    path("tokens/<int:pk>/revoke/", team.revoke, name="revoke"),

    path(f"{_PROJECT}/models/", connections.connection_list, name="models"),
    path(f"{_PROJECT}/models/new/", connections.add, name="new-model"),
    path("models/<int:pk>/", connections.edit, name="model"),
    path("models/<int:pk>/delete/", connections.delete, name="delete-model"),
    path("models/<int:pk>/test/", connections.test, name="test-model"),

    path(f"{_PROJECT}/environments/", environments.environment_list, name="environments"),
    path(f"{_PROJECT}/environments/new/", environments.new, name="new-environment"),
    path(f"{_PROJECT}/environments/import/", uploads.choose_folder, name="import-environment"),
    path(f"{_ENVIRONMENT}/", tasks.task_list, name="tasks"),
    path(f"{_ENVIRONMENT}/task/", tasks.task, name="task"),
    path(f"{_ENVIRONMENT}/task/new/", tasks.new, name="new-task"),
    path(f"{_ENVIRONMENT}/unpack/", preparing.unpack, name="unpack"),
    path(f"{_ENVIRONMENT}/generate/", preparing.generate, name="generate"),
    path(f"{_ENVIRONMENT}/validate/", preparing.validate, name="validate"),
    path(f"{_ENVIRONMENT}/harness/", environments.harness, name="harness"),
    path(f"{_ENVIRONMENT}/reward/", reward.reward, name="reward"),
    path(f"{_ENVIRONMENT}/reward/draft/", reward.draft, name="reward-draft"),
    path(f"{_ENVIRONMENT}/reward/discard/", reward.discard, name="reward-discard"),
    path(f"{_ENVIRONMENT}/reward/request/", reward.judge_request, name="judge-request"),
    path(f"{_ENVIRONMENT}/reward/study/", studio.study, name="study"),
    path(f"{_ENVIRONMENT}/reward/measure/", studio.measure, name="measure"),
    path(f"{_ENVIRONMENT}/reward/solved/", studio.file_solved, name="file-solved"),
    path(f"{_ENVIRONMENT}/reward/diff/", studio.diff, name="reward-diff"),
    path("measurings/<int:pk>/cancel/", studio.cancel, name="cancel-measuring"),
    path(f"{_ENVIRONMENT}/settings/", environments.settings, name="environment-settings"),
    path(f"{_ENVIRONMENT}/versions/", environments.version_list, name="versions"),
    path(f"{_VERSION}/", environments.version, name="version"),
    path(f"{_VERSION}/duplicate/", environments.duplicate, name="duplicate"),
    path(f"{_VERSION}/export/", environments.export, name="export"),

    path(f"{_ENVIRONMENT}/upload/tasks/", uploads.choose_table, {"purpose": "tasks"}, name="upload-tasks"),
    path(f"{_ENVIRONMENT}/upload/attempts/", uploads.choose_table, {"purpose": "attempts"}, name="upload-attempts"),
    path("uploads/<int:pk>/", uploads.upload, name="upload"),
    path("uploads/<int:pk>/cancel/", uploads.cancel, name="cancel-upload"),

    path(f"{_PROJECT}/runs/", runs.run_list, name="runs"),
    path(f"{_ENVIRONMENT}/runs/", runs.environment_runs, name="environment-runs"),
    path(f"{_ENVIRONMENT}/launch/", launch.launch, name="launch"),
    path("runs/<int:pk>/", runs.run, name="run"),
    path("runs/<int:pk>/reward/<slug:under>/", runs.run, name="run-under"),
    path(f"{_ENVIRONMENT}/compare/", comparing.compare, name="compare"),
    path("runs/<int:pk>/cancel/", runs.cancel, name="cancel-run"),
    path("runs/<int:pk>/retry/", runs.retry, name="retry-run"),
    path("runs/<int:pk>/regrade/", runs.regrade, name="regrade-run"),
    path("runs/<int:pk>/delete/", runs.delete, name="delete-run"),
    path("rollouts/<int:pk>/", replay.replay, name="replay"),
    path("rollouts/<int:pk>/reward/<slug:under>/", replay.replay, name="replay-under"),
    path("rollouts/<int:pk>/beside/<int:other>/", comparing.beside, name="beside"),
    path("rollouts/<int:pk>/download/", replay.download, name="download-rollout"),
    path("rollouts/<int:pk>/fork/", branching.fork, name="fork"),
    path("rollouts/<int:pk>/play/", branching.play, name="play"),
    path("rollouts/<int:pk>/reference/", branching.save_as_reference, name="save-reference"),
]
# fmt: on
