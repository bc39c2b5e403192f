"""Endpoints for runs and rollouts."""

from functools import partial
from typing import Any

from pydantic import AliasPath, Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.tasks import Task
from environments.trajectory import without_verdicts
from rewards.analysis import calls
from webapp.accounts.models import Role
from webapp.api.catalog.environments import environment_of
from webapp.api.catalog.grading import PartRecord
from webapp.api.catalog.tasks import AtVersion
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.runs.launch import branching, control, launching, validation
from webapp.runs.models import Rollout, Run
from webapp.runs.reports import listing, unsolved
from webapp.runs.reports.results import results_of
from webapp.runs.reports.summary import RunBrief, RunSummary, make_brief, summarize
from webapp.studio import drafts, selection


class RunQuery(listing.RunFilter, Paging):
    pass


class RewardQuery(Config):
    reward_version: int | None = Field(None, description="To see it under. By default, its own.")


class RolloutQuery(listing.RolloutFilter, Paging, RewardQuery):
    pass


class UnsolvedQuery(Paging, RewardQuery):
    pass


class NewRun(launching.LaunchSettings):
    environment: int


class RolloutBrief(ApiOutput):
    id: int
    run: int = Field(validation_alias="run_id")
    task: str = Field(validation_alias="task_key")
    group: int
    attempt: int
    label: str
    parent: int | None = Field(description="The rollout that it forks or grades again.")
    state: Rollout.State
    reward: float | None
    success: bool | None
    reason: str = Field(description="Why it is unscored.")
    stop: str
    step_count: int
    tool_calls: int
    flags: list[str] = Field(validation_alias="flag_names", description="Signs of cheating.")
    input_tokens: int | None
    output_tokens: int | None
    seconds: float | None
    advantage: float | None = None
    parts: dict[str, PartRecord] = {}


class RolloutOut(RolloutBrief):
    system: str = Field(validation_alias=AliasPath("opening", "system"))
    prompt: str = Field(
        validation_alias=AliasPath("opening", "prompt"),
        description="An imported rollout's may differ from its task's.",
    )
    seed: int = Field(description="That its set-up script and tools got.")
    task_content: Task = Field(validation_alias=AliasPath("stored", "task"))
    steps: list[dict[str, Any]] = Field(validation_alias="step_bodies")
    expected_calls: list[calls.CallMatch] | None = Field(
        None, description="Its calls against those that the task expects, where it lists any."
    )


@endpoint(Role.VIEWER)
def list_runs(call: ApiRequest, query: RunQuery) -> Page[RunBrief]:
    runs = query.apply(call.access.project, call.visibility.hidden_runs)

    def show(run: Run) -> RunBrief:
        hidden = {"mean_reward": None} if run.pk in call.visibility.hidden_runs else {}
        return make_brief(run).model_copy(update=hidden)

    return Page[RunBrief].of(call, query, runs, lambda page: map(show, page))


@endpoint(Role.EDITOR, 201)
def launch_run(call: ApiRequest, body: NewRun) -> RunSummary:
    settings = launching.LaunchSettings(
        **{name: getattr(body, name) for name in launching.LaunchSettings.model_fields}
    )
    environment = environment_of(call, body.environment)
    return summarize(launching.launch(environment, settings, call.access.user))


@endpoint(Role.VIEWER)
def get_run(call: ApiRequest, id: int, query: RewardQuery) -> RunSummary:
    return summarize(seen(_run(call, id), query))


@endpoint(Role.EDITOR)
def cancel_run(call: ApiRequest, id: int) -> RunSummary:
    run = _run(call, id)
    control.cancel(run)
    return summarize(run)


@endpoint(Role.EDITOR)
def retry_run(call: ApiRequest, id: int) -> RunSummary:
    """Runs the unscored rollouts again. Where only a grader failed, the policy is not called."""
    run = _run(call, id)
    control.retry(run)
    return summarize(run)


@endpoint(Role.VIEWER)
def list_rollouts(call: ApiRequest, id: int, query: RolloutQuery) -> Page[RolloutBrief]:
    run = seen(_run(call, id), query)
    results = results_of(run)

    def show(positions: Any) -> list[RolloutBrief]:
        rows = listing.list_rollouts(results, positions, run)
        return [
            RolloutBrief.model_validate(row.rollout).model_copy(update=_scores(row)) for row in rows
        ]

    return Page[RolloutBrief].of(call, query, query.apply(results), show)


@endpoint(Role.VIEWER)
def get_signs(call: ApiRequest, id: int, query: RewardQuery) -> unsolved.UnsolvedOverview:
    """What failures show and successes seldom do: limits, flags, and calls unlike the expected."""
    return unsolved.make_overview(results_of(seen(_run(call, id), query)))


@endpoint(Role.VIEWER)
def list_unsolved(call: ApiRequest, id: int, query: UnsolvedQuery) -> Page[unsolved.UnsolvedTask]:
    """The groups in which no attempt succeeds, with what their attempts have in common."""
    results = results_of(seen(_run(call, id), query))
    groups = unsolved.unsolved_groups(results)
    return Page[unsolved.UnsolvedTask].of(
        call, query, groups, partial(unsolved.describe_tasks, results)
    )


@endpoint(Role.VIEWER)
def get_rollout(call: ApiRequest, id: int, query: RewardQuery) -> RolloutOut:
    """With its whole trajectory. While you review its run blind, it comes without a reward."""
    rollout = rollout_of(call, id, while_blind=True)
    if rollout.run_id in call.visibility.hidden_runs:
        shown = call.visibility.masked(RolloutOut.model_validate(rollout))
        steps = [without_verdicts(step) for step in shown.steps]
        return shown.model_copy(update={"steps": steps})
    rollout.run = seen(rollout.run, query)
    row, _ = listing.with_group(rollout)
    told = {**_scores(row), "expected_calls": unsolved.expected_calls(rollout)}
    return RolloutOut.model_validate(row.rollout).model_copy(update=told)


@endpoint(Role.EDITOR, 201)
def regrade_run(call: ApiRequest, id: int, body: AtVersion) -> RunSummary:
    """A new run that grades the same trajectories under another version. No policy is called."""
    return summarize(branching.regrade(_run(call, id), body.version, call.access.user))


@endpoint(Role.EDITOR, 201)
def validate_tasks(call: ApiRequest, id: int, body: validation.ValidationSettings) -> RunSummary:
    """Starts a run. Once it has ended, its `validation` says what was found and saved."""
    return summarize(validation.start(environment_of(call, id), body, call.access.user))


def rollout_of(call: ApiRequest, id: int, *, while_blind: bool = False) -> Rollout:
    rollouts = Rollout.objects.filter(run__in=call.access.project.runs.all())
    return call.load(rollouts, pk=id, while_blind=while_blind)


def seen(run: Run, query: RewardQuery) -> Run:
    if query.reward_version is None:
        return run
    viewed = run.under(drafts.reward_named(run.environment, query.reward_version, None))
    if count := selection.count_unmeasured(viewed):
        where = f"environments/{run.environment_id}/reward/measure/"
        raise InputError(f"Under this reward, {count:,} rollouts are not measured. Post to {where}")
    return viewed


def _scores(row: listing.ListedRollout) -> dict[str, Any]:
    parts = {name: PartRecord(**part) for name, part in row.breakdown.record()["parts"].items()}
    return {"advantage": row.advantage, "parts": parts}


def _run(call: ApiRequest, id: int) -> Run:
    return call.load(call.access.project.runs.select_related("version__reward"), pk=id)
