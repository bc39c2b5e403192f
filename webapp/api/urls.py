from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from webapp.api import accounts, audits, deleting, studio, system
from webapp.api.catalog import environments, grading, tasks
from webapp.api.review import annotations, queues, search
from webapp.api.routing import route
from webapp.api.runs import rollouts, runs
from webapp.api.training import trainings

_ENVIRONMENT = "environments/<int:id>"
_VERSION = f"{_ENVIRONMENT}/versions/<int:number>"

# fmt: off
urlpatterns = [
    path("", SpectacularSwaggerSplitView.as_view(url_name="api-schema", template_name="api.html"), name="api"),
    path("schema/", SpectacularJSONAPIView.as_view(), name="api-schema"),

    route("system/", "system", get=system.get_system),
    route("system/clear/", "system", post=system.clear_store),

    route("environments/", "environments", get=environments.list_environments, post=environments.create_environment),
    route("environments/import/", "uploads", post=tasks.import_environment),
    route(f"{_ENVIRONMENT}/", "environments", get=environments.get_environment, patch=environments.describe_environment, delete=deleting.delete_environment),
    route(f"{_ENVIRONMENT}/deletion/", "environments", get=deleting.plan_environment_deletion),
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
    route("recordings/<int:id>/", "uploads", delete=deleting.delete_recording),
    route("recordings/<int:id>/deletion/", "uploads", get=deleting.plan_recording_deletion),
    route("uploads/<int:id>/", "uploads", get=tasks.get_upload, delete=deleting.delete_upload),
    route("uploads/<int:id>/preview/", "uploads", post=tasks.preview_import),
    route("uploads/<int:id>/import/", "uploads", post=tasks.start_import),
    route("uploads/<int:id>/cancel/", "uploads", post=tasks.cancel_import),

    route("runs/", "runs", get=runs.list_runs, post=runs.launch_run),
    route("runs/import/", "uploads", post=tasks.import_trajectories),
    route("runs/<int:id>/", "runs", get=runs.get_run, delete=deleting.delete_run),
    route("runs/<int:id>/deletion/", "runs", get=deleting.plan_run_deletion),
    route("runs/<int:id>/cancel/", "runs", post=runs.cancel_run),
    route("runs/<int:id>/retry/", "runs", post=runs.retry_run),
    route("runs/<int:id>/regrade/", "runs", post=runs.regrade_run),
    route("runs/<int:id>/signs/", "runs", get=runs.get_signs),
    route("runs/<int:id>/unsolved/", "runs", get=runs.list_unsolved),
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

    route(f"{_ENVIRONMENT}/audits/", "audits", get=audits.list_audits, post=audits.start_audit),
    route("audits/<int:id>/", "audits", get=audits.get_audit),
    route("audits/<int:id>/findings/<int:number>/accept/", "audits", post=audits.accept_finding),
    route(f"{_ENVIRONMENT}/acceptances/", "audits", get=audits.list_acceptances),
    route("acceptances/<int:id>/", "audits", delete=audits.withdraw_acceptance),
    route(f"{_ENVIRONMENT}/reward-tests/", "reward tests", get=audits.list_reward_tests, post=audits.create_reward_test),
    route(f"{_ENVIRONMENT}/reward-tests/run/", "reward tests", post=audits.run_reward_tests),
    route("reward-tests/<int:id>/", "reward tests", delete=audits.delete_reward_test),
    route("rollouts/<int:id>/reward-test/", "reward tests", post=audits.pin_rollout),
    route("annotations/<int:id>/reward-test/", "reward tests", post=audits.pin_annotation),
    route("audits/<int:id>/findings/<int:number>/reward-test/", "reward tests", post=audits.pin_finding),

    route(f"{_VERSION}/train/", "training", get=trainings.get_trainer_facts),
    route(f"{_VERSION}/train/<str:name>", "training", get=trainings.get_handout),
    route("trainings/", "training", get=trainings.list_trainings, post=trainings.start_training),
    route("trainings/<int:id>/", "training", get=trainings.get_training, patch=trainings.change_training),
    route("trainings/<int:id>/finish/", "training", post=trainings.finish_training),
    route("trainings/<int:id>/resume/", "training", post=trainings.resume_training),
    route("trainings/<int:id>/groups/", "training", get=trainings.list_training_groups),
    route("trainings/<int:id>/score/", "training", post=trainings.score_batch),
    route("trainings/<int:id>/episodes/", "training", post=trainings.reset_episode),
    route("episodes/<int:id>/step/", "training", post=trainings.step_episode),
    route("episodes/<int:id>/close/", "training", post=trainings.close_episode),

    route("rollouts/", "find", get=search.find_rollouts),
    route("rollouts/export/", "find", get=search.export_rollouts),
    route("rollouts/annotate/", "find", post=search.annotate_rollouts),
    route("failures/", "find", get=search.count_failures),
    route("agreement/", "find", get=search.measure_agreement),
    route("views/", "find", get=search.list_views, post=search.save_view),
    route("views/<int:id>/", "find", delete=search.delete_view),

    route("rollouts/<int:id>/annotations/", "annotations", get=annotations.list_annotations, post=annotations.annotate),
    route("rollouts/<int:id>/preferences/", "annotations", post=annotations.prefer),
    route("annotations/import/", "annotations", post=annotations.import_annotations),
    route("annotations/<int:id>/", "annotations", get=annotations.get_annotation, put=annotations.edit_annotation, delete=annotations.delete_annotation),
    route("annotations/<int:id>/comments/", "annotations", post=annotations.comment),
    route("annotations/<int:id>/comments/<int:comment_id>/", "annotations", delete=annotations.delete_comment),
    route("annotations/<int:id>/resolve/", "annotations", post=annotations.resolve_annotation),
    route("labels/", "annotations", get=annotations.list_labels, post=annotations.create_label),
    route("labels/<int:id>/", "annotations", put=annotations.change_label, delete=annotations.delete_label),
    route("labels/<int:id>/deletion/", "annotations", get=deleting.plan_label_deletion),
    route("labels/<int:id>/merge/", "annotations", post=annotations.merge_label),
    route("inbox/", "annotations", get=annotations.list_notices),
    route("inbox/read/", "annotations", post=annotations.read_notices),

    route("queues/", "queues", get=queues.list_queues, post=queues.create_queue),
    route("queues/ask/", "queues", post=queues.ask_model),
    route("queues/<int:id>/", "queues", get=queues.get_queue, patch=queues.change_queue, delete=queues.delete_queue),
    route("queues/<int:id>/deletion/", "queues", get=deleting.plan_queue_deletion),
    route("queues/<int:id>/items/", "queues", get=queues.list_items, post=queues.fill_queue),
    route("queues/<int:id>/next/", "queues", post=queues.take_item),
    route("queues/<int:id>/cancel/", "queues", post=queues.cancel_asking),
    route("queues/<int:id>/resume/", "queues", post=queues.resume_asking),
    route("items/<int:id>/review/", "queues", post=queues.review_item),
    route("items/<int:id>/skip/", "queues", post=queues.skip_item),
    route("items/<int:id>/settle/", "queues", post=queues.settle_item),

    route("project/", "project", get=accounts.get_project, patch=accounts.rename_project, delete=deleting.delete_project),
    route("project/deletion/", "project", get=deleting.plan_project_deletion),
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
