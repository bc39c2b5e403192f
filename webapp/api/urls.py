from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from webapp.api import (
    accounts,
    annotations,
    environments,
    finding,
    grading,
    queues,
    rollouts,
    runs,
    studio,
    tasks,
)
from webapp.api.routing import route

_ENVIRONMENT = "environments/<int:id>"
_VERSION = f"{_ENVIRONMENT}/versions/<int:number>"

# fmt: off
urlpatterns = [
    path("", SpectacularSwaggerSplitView.as_view(url_name="api-schema", template_name="api.html"), name="api"),
    path("schema/", SpectacularJSONAPIView.as_view(), name="api-schema"),

    route("environments/", "environments", get=environments.list_environments, post=environments.create_environment),
    route("environments/import/", "uploads", post=tasks.import_environment),
    route(f"{_ENVIRONMENT}/", "environments", get=environments.get_environment, patch=environments.describe_environment),
    route(f"{_ENVIRONMENT}/score/", "environments", post=grading.score_attempts),
    route("tool-sets/", "environments", get=environments.list_tool_sets),
    route("graders/", "environments", get=grading.list_graders),

    route(f"{_ENVIRONMENT}/versions/", "versions", get=environments.list_versions, post=environments.save_version),
    route(f"{_VERSION}/", "versions", get=environments.get_version),
    route(f"{_VERSION}/diff/", "versions", get=environments.diff_version),
    route(f"{_VERSION}/restore/", "versions", post=environments.restore_version),
    route(f"{_VERSION}/duplicate/", "versions", post=environments.duplicate_version),
    route(f"{_VERSION}/export/", "versions", get=environments.export_version),

    route(f"{_ENVIRONMENT}/tasks/", "tasks", get=tasks.list_tasks),
    route(f"{_ENVIRONMENT}/tasks/overview/", "tasks", get=tasks.get_task_overview),
    route(f"{_ENVIRONMENT}/tasks/bulk/", "tasks", post=tasks.edit_tasks),

    route(f"{_ENVIRONMENT}/tasks/validate/", "tasks", post=runs.validate_tasks),
    route(f"{_ENVIRONMENT}/tasks/generate/", "tasks", post=tasks.generate_tasks),
    route(f"{_ENVIRONMENT}/tasks/generate/preview/", "tasks", post=tasks.preview_generator),
    route(f"{_ENVIRONMENT}/tasks/upload/", "uploads", post=tasks.upload_tasks),
    route(f"{_ENVIRONMENT}/recordings/", "uploads", get=tasks.list_recordings),
    route(f"{_ENVIRONMENT}/recordings/upload/", "uploads", post=tasks.upload_attempts),
    route("uploads/<int:id>/", "uploads", get=tasks.get_upload),
    route("uploads/<int:id>/preview/", "uploads", post=tasks.preview_import),
    route("uploads/<int:id>/import/", "uploads", post=tasks.start_import),
    route("uploads/<int:id>/cancel/", "uploads", post=tasks.cancel_import),

    route("runs/", "runs", get=runs.list_runs, post=runs.launch_run),
    route("runs/import/", "uploads", post=tasks.import_trajectories),
    route("runs/<int:id>/", "runs", get=runs.get_run, delete=runs.delete_run),
    route("runs/<int:id>/cancel/", "runs", post=runs.cancel_run),
    route("runs/<int:id>/retry/", "runs", post=runs.retry_run),
    route("runs/<int:id>/regrade/", "runs", post=runs.regrade_run),
    route("runs/<int:id>/rollouts/", "runs", get=runs.list_rollouts),
    route("rollouts/<int:id>/", "runs", get=runs.get_rollout),
    route("rollouts/<int:id>/snapshot/", "runs", get=rollouts.get_snapshot),
    route("rollouts/<int:id>/file/", "runs", get=rollouts.get_file),
    route("rollouts/<int:id>/log/", "runs", get=rollouts.get_setup_log),
    route("rollouts/<int:id>/fork/", "runs", post=rollouts.fork_rollout),
    route("rollouts/<int:id>/act/", "runs", post=rollouts.act),
    route("rollouts/<int:id>/reference/", "runs", post=rollouts.save_as_reference),

    route(f"{_ENVIRONMENT}/reward/preview/", "studio", post=studio.preview_reward),
    route(f"{_ENVIRONMENT}/reward/measure/", "studio", post=studio.measure_reward),
    route(f"{_ENVIRONMENT}/reward/solved/", "studio", post=studio.file_solved_tasks),
    route(f"{_ENVIRONMENT}/reward/request/", "studio", post=studio.preview_judge_request),
    route(f"{_ENVIRONMENT}/reward/check/", "studio", post=studio.check_reward),
    route(f"{_ENVIRONMENT}/reward/fit/", "studio", post=studio.fit_weights),
    route(f"{_ENVIRONMENT}/compare/", "studio", get=studio.compare_runs),
    route("measurings/<int:id>/", "studio", get=studio.get_measuring),
    route("measurings/<int:id>/cancel/", "studio", post=studio.cancel_measuring),
    route("rollouts/<int:id>/exchanges/", "studio", get=studio.get_exchanges),

    route("rollouts/", "find", get=finding.find_rollouts),
    route("rollouts/export/", "find", get=finding.export_rollouts),
    route("rollouts/annotate/", "find", post=finding.annotate_rollouts),
    route("failures/", "find", get=finding.count_failures),
    route("agreement/", "find", get=finding.measure_agreement),
    route("views/", "find", get=finding.list_views, post=finding.save_view),
    route("views/<int:id>/", "find", delete=finding.delete_view),

    route("rollouts/<int:id>/annotations/", "annotations", get=annotations.list_annotations, post=annotations.annotate),
    route("rollouts/<int:id>/preferences/", "annotations", post=annotations.prefer),
    route("annotations/import/", "annotations", post=annotations.import_annotations),
    route("annotations/<int:id>/", "annotations", get=annotations.get_annotation, put=annotations.edit_annotation, delete=annotations.delete_annotation),
    route("annotations/<int:id>/comments/", "annotations", post=annotations.comment),
    route("annotations/<int:id>/resolve/", "annotations", post=annotations.resolve_annotation),
    route("labels/", "annotations", get=annotations.list_labels, post=annotations.create_label),
    route("labels/<int:id>/", "annotations", put=annotations.change_label, delete=annotations.delete_label),
    route("inbox/", "annotations", get=annotations.list_notices),
    route("inbox/read/", "annotations", post=annotations.read_notices),

    route("queues/", "queues", get=queues.list_queues, post=queues.create_queue),
    route("queues/ask/", "queues", post=queues.ask_model),
    route("queues/<int:id>/", "queues", get=queues.get_queue, patch=queues.change_queue, delete=queues.delete_queue),
    route("queues/<int:id>/items/", "queues", get=queues.list_items, post=queues.fill_queue),
    route("queues/<int:id>/next/", "queues", post=queues.take_item),
    route("queues/<int:id>/cancel/", "queues", post=queues.cancel_asking),
    route("queues/<int:id>/resume/", "queues", post=queues.resume_asking),
    route("items/<int:id>/review/", "queues", post=queues.review_item),
    route("items/<int:id>/skip/", "queues", post=queues.skip_item),
    route("items/<int:id>/settle/", "queues", post=queues.settle_item),

    route("project/", "project", get=accounts.get_project, patch=accounts.rename_project),
    route("projects/", "project", post=accounts.create_project),
    route("members/", "project", get=accounts.list_members),
    route("members/<int:id>/", "project", patch=accounts.change_member, delete=accounts.remove_member),
    route("invitations/", "project", get=accounts.list_invitations, post=accounts.invite),
    route("invitations/<int:id>/", "project", delete=accounts.withdraw_invitation),
    route("tokens/", "project", get=accounts.list_tokens, post=accounts.create_token),
    route("tokens/<int:id>/", "project", delete=accounts.revoke_token),
    route("connections/", "models", get=accounts.list_connections, post=accounts.create_connection),
    route("connections/<int:id>/", "models", put=accounts.change_connection, delete=accounts.delete_connection),
    route("connections/<int:id>/test/", "models", post=accounts.test_connection),
]
# fmt: on
